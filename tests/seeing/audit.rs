//! Who did what, and why.

use crate::past::Past;
use janitor_tests::*;

fn actions(controller: &Controller, flags: &str) -> String {
    let answer = controller.ctl(&format!("audit --json {flags}")).json();
    let entries = answer["entries"].as_array().unwrap().iter();
    entries
        .map(|entry| entry["action"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn every_deed_is_on_record_and_can_be_found() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    let [job, heir] = node.start(
        "env=JUPYTERHUB_USER=alice exec=python alloc=0:4096 fork[ as=heir ] as=job",
        ["job", "heir"],
    );
    let healthy = node.nohup(1);
    job.kill();
    controller
        .ctl("reclaim node7 --gpu 0 --yes --reason ticket-12")
        .exits(0);
    controller
        .ctl(&format!("reclaim node7 --pid {} --yes", healthy.pid))
        .exits(3);
    node.ctl(&format!("keep {} --reason thesis", healthy.pid))
        .exits(0);
    assert_eq!(controller.wait_for_audit("keep", 1)[0].reason, "thesis");
    controller.apply("mode = \"observe\"").exits(0);

    for (flags, expected) in [
        ("node7", "join reclaim outcome refusal keep"),
        ("--user alice", "reclaim outcome"),
        ("--verdict orphan", "reclaim outcome"),
        ("--gpu 1", "refusal keep"),
        (&format!("--pid {}", job.pid), "reclaim outcome"),
        ("--action policy-apply --by admin", "policy-apply"),
        ("--action policy-apply --by alice", ""),
        ("--job 7", ""),
        ("--since 1h --limit 2", "keep policy-apply"),
        ("--until 1h", ""),
        ("--at now --action policy-apply", "policy-apply"),
        ("--at 1h", ""),
    ] {
        assert_eq!(actions(&controller, flags), expected, "{flags}");
    }
    controller
        .ctl("audit --action pause")
        .exits(0)
        .says("no entry fits");
    controller
        .ctl("audit --action refsual")
        .exits(2)
        .says("did you mean `refusal`");

    let order = controller
        .ctl("order 1")
        .exits(0)
        .says("by admin")
        .says("reason: ticket-12");
    let order = order
        .says(&format!("pid {} allocated this memory", job.pid))
        .says("freed 4.0 GiB");
    assert!(
        order
            .stdout
            .lines()
            .any(|it| has_number(it, heir.pid) && it.contains("terminated"))
    );
    let order = controller.ctl("order 1 --json").json();
    assert!(
        order["outcome"]["status"] == "freed" && order["groups"][0]["owner"] == "alice",
        "{order}"
    );
    controller
        .ctl("order 2")
        .complains(1, "there is no order 2");

    Past::of(&controller).run(
        "INSERT INTO orders (node, key, local, body) SELECT node, 'key', true, jsonb_build_object(
            'targets', '[]'::jsonb, 'permit', jsonb_build_object('gpus', jsonb_build_array(body->'gpus'->1->'uuid'))
         ) FROM reports;
         INSERT INTO audit (at, by, action, node, order_id, reason, summary, groups)
            VALUES (now(), 'admin', 'reset', 'node7', (SELECT max(id) FROM orders), '', '', '[]')",
    );
    assert_eq!(actions(&controller, "--gpu 1"), "refusal keep reset");
    assert_eq!(actions(&controller, "--gpu 0"), "reclaim outcome");
    assert_eq!(actions(&controller, "--gpu 1 --user alice"), "");
}

#[test]
fn the_database_rejects_every_change_to_the_log() {
    let controller = Controller::start();
    let mut past = Past::of(&controller);
    for change in [
        "UPDATE audit SET by = 'nobody'",
        "DELETE FROM audit",
        "TRUNCATE audit",
        "TRUNCATE orders CASCADE",
    ] {
        let error = past.attempt(change).unwrap_err().to_string();
        assert!(error.contains("append-only"), "{change}: {error}");
    }
    assert_eq!(actions(&controller, "--by controller"), "user-add");
}
