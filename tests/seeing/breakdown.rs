//! Usage by other keys, and metrics by name.

use crate::past::Past;
use janitor_tests::*;
use serde_json::Value;

/// Such as "bob=12", with each row's GPU-hours.
fn hours(report: &Value) -> String {
    let row = |it: &Value| {
        format!(
            "{}={:.0}",
            it["name"].as_str().unwrap(),
            it["gpu_hours"].as_f64().unwrap()
        )
    };
    Vec::from_iter(report["usage"].as_array().unwrap().iter().map(row)).join("; ")
}

/// The figures are those that `usage.rs` works out by hand for hours 22 to 50.
#[test]
fn usage_takes_teams_gpus_two_keys_and_filters() {
    let controller = Controller::start();
    let mut past = Past::of(&controller);
    past.small_fleet();
    controller
        .apply("[teams]\nnlp = ['alice', 'bob']\nvision = 'bob'")
        .exits(0);
    let times = format!("--since {} --until {}", past.hour(22), past.hour(50));
    let usage = |flags: &str| controller.ctl(&format!("usage {times} {flags}"));
    let json = |flags: &str| usage(&format!("--json {flags}")).json();

    let teams = json("--by team");
    assert_eq!(hours(&teams), "nlp=22; vision=12");
    assert_eq!(teams["total"]["gpu_hours"].as_f64().unwrap().round(), 22.0);
    assert_eq!(
        hours(&json("--by user,node")),
        "alice, a=10; bob, a=8; bob, b=4"
    );
    assert_eq!(
        hours(&json("--by team,user --team vision")),
        "vision, bob=12"
    );
    assert_eq!(hours(&json("--by node --user bob")), "a=8; b=4");
    assert_eq!(hours(&json("--by user --node b")), "bob=4");
    assert_eq!(hours(&json("--by user --job 2")), "alice=4");
    let of_b = json("--by gpu --node b");
    assert_eq!(hours(&of_b), "b GPU 0=4");
    let share = of_b["usage"][0]["share_of_capacity"].as_f64().unwrap();
    assert_eq!(
        (
            of_b["capacity_gpu_hours"].as_f64().unwrap().round(),
            (share * 28.0).round()
        ),
        (56.0, 4.0)
    );

    let earlier = controller
        .ctl(&format!(
            "usage --json --since {} --until {}",
            past.hour(-6),
            past.hour(22)
        ))
        .json();
    let alice = |report: &Value| {
        report["usage"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "alice")
            .unwrap()
            .clone()
    };
    assert_eq!(
        alice(&json(""))["gpu_hours_before"],
        alice(&earlier)["gpu_hours"]
    );
    usage("--by team")
        .exits(0)
        .says("TOTAL")
        .says("SHARE")
        .says("BEFORE");
    assert!(
        usage("--by user,node --csv")
            .stdout
            .starts_with("user,node,gpu_hours,")
    );
    usage("--by user,user").complains(2, "two different ones");
}

#[test]
fn metrics_by_name_are_bounded() {
    let folder = scratch();
    let config = folder.path().join("controller.toml");
    std::fs::write(
        &config,
        "[metrics]\nby = ['user', 'team', 'job']\nmost_names = 2",
    )
    .unwrap();
    let controller =
        Controller::with(&["--web", "127.0.0.1:0", "--config", config.to_str().unwrap()]);
    controller.apply("[teams]\nnlp = ['bob', 'carol']").exits(0);
    let node = controller.node("n1", "");
    for (owner, gpu, mib) in [
        ("al\"ice", 0, 4096),
        ("bob", 0, 3072),
        ("carol", 1, 2048),
        ("dana", 1, 1024),
    ] {
        node.start(&format!("env=JUPYTERHUB_USER={owner} env=SLURM_JOB_ID={mib} exec=python alloc={gpu}:{mib} as=job"), ["job"]);
    }
    controller.report("n1");
    let page = fetch::ask(&fetch::address(&controller.daemon), "GET /metrics", "");
    let mut series: Vec<_> = page
        .body
        .lines()
        .filter(|it| it.starts_with("janitor_user_held") || it.starts_with("janitor_team_gpus"))
        .collect();
    series.sort();
    assert_eq!(
        series,
        [
            r#"janitor_team_gpus{team="nlp"} 2"#,
            r#"janitor_user_held_bytes{user="(others)"} 3221225472"#,
            r#"janitor_user_held_bytes{user="al_ice"} 4294967296"#,
            r#"janitor_user_held_bytes{user="bob"} 3221225472"#,
        ]
    );
    page.shows(200, r#"janitor_job_gpus{gpu_job="slurm:4096"} 1"#);
}
