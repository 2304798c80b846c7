//! The short cuts that a large fleet needs give the same answers as the long way.

use crate::past::Past;
use janitor_domain::act::room::rooms;
use janitor_tests::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

fn ids(holdings: &Value) -> Vec<u64> {
    let all = holdings["holdings"].as_array().unwrap().iter();
    all.map(|it| it["id"].as_u64().unwrap()).collect()
}

#[test]
fn the_fleet_at_a_time_has_holdings_of_every_length_however_far_apart_their_ids_are() {
    let controller = Controller::start();
    let mut past = Past::of(&controller);
    past.join("a", -30_000);
    let at = past.hour(0);
    // Of each length, one ends at that moment, one begins then, and two just miss it.
    past.run(&format!(
        "INSERT INTO holdings (id, node, boot_id, group_id, gpu, uuid, owner, command, pids, started_at, ended_at)
        OVERRIDING SYSTEM VALUE
        SELECT n * n, 'a', '', n, 0, 'GPU-0', 'alice', '', '{{}}', start, CASE WHEN n % 50 > 0 THEN start + length END
        FROM generate_series(1, 1400) n,
            LATERAL (SELECT make_interval(secs => 2 ^ (n / 4 % 26) + n % 3 - 1) AS length) it,
            LATERAL (SELECT '{at}'::timestamptz + (ARRAY[-length, '0', -length - '2 s', '2 s']::interval[])[1 + n % 4] AS start) begun"
    ));
    let touching =
        format!("holdings WHERE started_at <= '{at}' AND coalesce(ended_at, 'infinity') >= '{at}'");
    let listed = |words: &str| {
        ids(&controller
            .ctl(&format!("history {words} --at {at} --json"))
            .json())
    };
    let of_node = listed("a");
    assert!(of_node.len() > 600 && of_node.len() as i64 == past.count(&touching));
    assert_eq!(listed(""), of_node);
    assert_eq!(listed("--limit 600"), of_node[of_node.len() - 600..]);
}

#[test]
fn a_large_fleets_month_ends_at_its_last_sums_and_says_so() {
    let mut controller = Controller::start();
    let mut past = Past::of(&controller);
    let began = Timestamp::now() - SignedDuration::from_mins(30);
    past.run(&format!(
        "WITH open AS (
            INSERT INTO holdings (node, boot_id, group_id, gpu, uuid, owner, command, pids, started_at)
            SELECT 'a', '', n, n % 2, n % 2, 'alice', '', '{{}}', '{began}' FROM generate_series(1, 10000) n RETURNING id
        ) INSERT INTO segments SELECT id, 1, '{began}', 'active', NULL, true, 1024 FROM open"
    ));
    // Last, since days may be summed as soon as there is a fleet.
    past.join("a", 0);
    controller.restart();
    let mut past = Past::of(&controller);
    until("today has sums", || {
        (past.count("usage_so_far WHERE sums IS NOT NULL") == 1).then_some(())
    });

    let alices_hours = |report: &Value| {
        let mut rows = report["usage"].as_array().unwrap().iter();
        rows.find(|it| it["name"] == "alice").unwrap()["gpu_hours"]
            .as_f64()
            .unwrap()
    };
    let minutes_left_out = |words: &str| {
        let report = controller.ctl(&format!("usage --json {words}")).json();
        let until: Timestamp = report["until"].as_str().unwrap().parse().unwrap();
        let hours = until.duration_since(began).as_secs_f64() / 3600.0;
        assert!(
            (alices_hours(&report) - 2.0 * hours).abs() < 1e-5,
            "{report}"
        );
        (began + SignedDuration::from_mins(30))
            .duration_since(until)
            .as_mins()
    };
    assert!(minutes_left_out("") >= 5);
    assert!(minutes_left_out("--since 2d") <= 0);
    assert!(minutes_left_out(&format!("--until {:.0}", Timestamp::now())) <= 0);

    // The end of a node is news of the time since it was last seen.
    past.run(&format!(
        "INSERT INTO nodes (name, last_seen) VALUES ('a', '{began}')"
    ));
    controller.ctl("node remove a --yes").exits(0);
    assert_eq!(past.count("usage_so_far"), 0);
}

#[test]
fn a_month_that_is_over_is_counted_to_its_end() {
    let controller = Controller::start();
    let last_month = || {
        let mut usage = controller.command("usage --month last --json");
        run(usage.env("TZ", "UTC")).json()["until"].take()
    };
    let end = last_month();
    Past::of(&controller).run(&format!(
        "INSERT INTO usage_so_far VALUES ('{}'::timestamptz - interval '5 minutes', '[]')",
        end.as_str().unwrap()
    ));
    assert_eq!(last_month(), end);
}

#[test]
fn a_brief_list_gives_the_same_rooms_as_a_whole_one() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    node.start(
        "env=JUPYTERHUB_USER=ann exec=python alloc=0:900 alloc=1:100 as=both",
        ["both"],
    );
    let [ending] = node.start(
        "env=JUPYTERHUB_USER=bob exec=python alloc=1:500 as=ending",
        ["ending"],
    );
    node.orphan(0, "");
    for users in [json!(["ann", "bob"]), json!(["ann"])] {
        until("both ways agree", || {
            let whole = rooms(&controller.ctl("nodes --json").nodes()[0], &[]).0;
            let brief = controller.ctl("free --json").json()["gpus"].take();
            let has_orphan = whole[0].free_after_reclaim_bytes > whole[0].free_bytes;
            (has_orphan && brief[0]["users"] == users && brief == json!([whole[1], whole[0]]))
                .then_some(())
        });
        ending.signal(rustix::process::Signal::KILL);
    }
}

#[test]
fn postgres_expects_nodes_to_be_online_however_old_its_statistics_are() {
    let controller = Controller::start();
    let mut past = Past::of(&controller);
    past.run("INSERT INTO nodes (name, last_seen) SELECT n, now() - interval '1 minute' FROM generate_series(1, 1000) n; ANALYZE nodes");
    let plan = past.plan("SELECT FROM online_nodes");
    assert!(plan.contains("rows=500 "), "{plan}");
}
