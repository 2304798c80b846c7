//! Metrics and logs.

use crate::past::Past;
use janitor_tests::*;
use std::collections::{BTreeMap, BTreeSet};

fn scrape(daemon: &Daemon) -> BTreeMap<String, u64> {
    let page = fetch::ask(&fetch::address(daemon), "GET /metrics", "").shows(200, "# EOF");
    let samples = page.body.lines().filter(|line| !line.starts_with('#'));
    let sample = |line: &str| {
        line.rsplit_once(' ')
            .map(|(series, it)| (series.to_owned(), it.parse().unwrap()))
    };
    samples.map(|line| sample(line).unwrap()).collect()
}

#[test]
fn the_metrics_are_those_listed_tell_the_truth_and_gain_no_series() {
    let controller = Controller::with(&["--web", "127.0.0.1:0"]);
    let when_empty = scrape(&controller.daemon);
    let node = controller.node("node7", "--metrics 127.0.0.1:0");
    let agent = node.agent.as_ref().unwrap();
    let both = || {
        scrape(&controller.daemon)
            .into_iter()
            .chain(scrape(agent))
            .collect::<BTreeMap<_, _>>()
    };
    // The agent has no figures until its first scan is over.
    node.report();
    let before = both();
    let names: BTreeSet<_> = before
        .keys()
        .map(|series| series.split('{').next().unwrap())
        .collect();
    assert_eq!(
        names,
        include_str!("../deploy/metrics.txt").lines().collect()
    );

    node.orphan(0, "");
    node.orphan(1, "");
    controller.ctl("reclaim node7 --gpu 0 --yes").exits(0);
    let after = both();
    for (series, value) in [
        ("janitor_database_up", 1),
        ("janitor_links", 1),
        ("janitor_gpus", 2),
        (r#"janitor_nodes{state="online"}"#, 1),
        (r#"janitor_groups{verdict="orphan"}"#, 1),
        (r#"janitor_held_bytes{verdict="orphan"}"#, 4 << 30),
        (r#"janitor_orders_total{status="freed"}"#, 1),
        ("janitor_open_orders", 0),
        ("janitor_agent_connected", 1),
        (r#"janitor_agent_held_bytes{gpu="0",verdict="orphan"}"#, 0),
        (
            r#"janitor_agent_held_bytes{gpu="1",verdict="orphan"}"#,
            4 << 30,
        ),
    ] {
        assert_eq!(after[series], value, "{series}");
    }
    assert_eq!(after["janitor_freed_bytes_total"] >> 30, 4);
    assert!(
        after.keys().eq(before.keys()) && scrape(&controller.daemon).keys().eq(when_empty.keys())
    );
}

#[test]
fn a_database_that_fails_is_a_metric_and_no_stale_figure_is_given() {
    let controller = Controller::with(&["--web", "127.0.0.1:0"]);
    Past::of(&controller).run("ALTER TABLE outcome_totals RENAME TO lost");
    let samples = scrape(&controller.daemon);
    assert_eq!(
        (samples["janitor_database_up"], samples.get("janitor_gpus")),
        (0, None)
    );
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let controller = Controller::with(&["--log-format", "json"]);
    let node = controller.node("node7", "--log-format json");
    node.orphan(0, "");
    run(controller
        .command("reclaim node7 --yes --reason")
        .arg("a \"quoted\" word"))
    .exits(0);
    for log in [controller.daemon.log(), node.agent.as_ref().unwrap().log()] {
        let whole = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        let lines: Vec<serde_json::Value> = whole
            .map(|line| serde_json::from_str(line).expect(line))
            .collect();
        let is_complete = |line: &serde_json::Value| {
            ["timestamp", "level", "message"]
                .iter()
                .all(|it| line[it].is_string())
        };
        assert!(!lines.is_empty() && lines.iter().all(is_complete), "{log}");
    }
}
