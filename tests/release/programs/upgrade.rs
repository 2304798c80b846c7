//! Today's programs take over from the released ones, while the jobs run on.

use crate::Version::Released;
use crate::{RULE, SUFFIX, leak, wait_for_exemption};
use janitor_tests::*;
use rustix::process::Signal;
use sqlx::Connection;
use std::path::PathBuf;

/// Returns the person's new config.
pub fn log_in(controller: &Controller, token: &str) -> PathBuf {
    let [file, config] = ["token", "person.toml"].map(|name| controller.folder.path().join(name));
    std::fs::write(&file, token).unwrap();
    let mut login = program("janitorctl");
    run(login
        .arg("--config")
        .arg(&config)
        .arg("login")
        .stdin(std::fs::File::open(file).unwrap()))
    .exits(0);
    config
}

#[test]
fn a_controller_keeps_its_history_policy_people_tokens_and_nodes() {
    let (mut controller, node, alice, token) = Released.runs(|| {
        let controller = Controller::start();
        let node = controller.node("node7", "");
        leak(&node, "alice", 0);
        controller
            .ctl("reclaim node7 --yes --reason before")
            .exits(0);
        controller.ctl("node label node7 ring=canary").exits(0);
        controller.ctl("pause --reason upgrade").exits(0);
        controller
            .apply(&format!("mode = 'enforce'\n{RULE}labels.ring = 'canary'"))
            .exits(0);
        let alice = log_in(
            &controller,
            &controller.ctl("user add alice --role viewer").stdout,
        );
        let token = controller.token("");
        (controller, node, alice, token)
    });
    let (orphan, healthy) = (leak(&node, "bob", 0), node.nohup(1));
    Released.runs(|| controller.report("node7"));

    controller.daemon.signal(Signal::TERM);
    until("it has stopped", || {
        (!controller.daemon.is_running()).then_some(())
    });
    controller.restart();
    until("the node answers", || {
        (controller.ctl("reclaim node7 --dry-run").code == 0).then_some(())
    });

    let as_alice = |words: &str| {
        run(program("janitorctl")
            .arg("--config")
            .arg(&alice)
            .args(words.split(' ')))
    };
    as_alice("nodes").exits(0).says("ring=canary").says(SUFFIX);
    as_alice("history node7")
        .exits(0)
        .says("reclaimed by admin (order 1)");
    as_alice("order 1")
        .exits(0)
        .says("before")
        .says("freed 4.0 GiB");
    as_alice("usage").exits(0).says("alice");
    assert_ne!(as_alice("resume").code, 0);
    assert!(orphan.is_alive());

    controller.ctl("resume").exits(0);
    assert_eq!(
        controller.wait_for_audit("outcome", 2)[1].by,
        "rule:orphans"
    );
    assert!(!orphan.is_alive() && healthy.is_alive());
    let holdings = controller.ctl("history node7 --user bob --json").json()["holdings"].take();
    assert!(
        holdings[0]["ending"] == "reclaimed" && holdings.get(1).is_none(),
        "{holdings}"
    );

    let mut newcomer = Node::new();
    newcomer.start_agent(&format!("--node-name node8 --join {token}"));
    controller.wait_for("node8", true);
}

#[test]
fn an_agent_keeps_its_proof_keeps_exemptions_parked_jobs_and_unsent_events() {
    let (mut controller, mut node) = (Controller::start(), Node::new());
    give_room_to_park(&node);
    Released.runs(|| controller.enrol(&mut node, "node7", ""));
    controller
        .apply("[[exempt]]\nname = 'demo'\nuser = 'bob'")
        .exits(0);
    let (exempt, kept) = (leak(&node, "bob", 1), leak(&node, "carol", 1));
    wait_for_exemption(&node);
    // The driver stops listing this allocator, so that only the agent's memory can prove the leak.
    let [job, unlisted] = node.start(
        "alloc=0:900 fork[ keep=nvidia-uvm as=heir ] as=job",
        ["job", "heir"],
    );
    let [notebook] = node.start("parkable=1:8192 as=notebook", ["notebook"]);
    node.report();
    job.kill();
    controller.daemon.crash();
    let reclaimed = leak(&node, "alice", 0);
    Released.runs(|| {
        node.ctl(&format!("keep {} --for 1h", kept.pid)).exits(0);
        node.ctl(&format!("park --pid {} --yes --force", notebook.pid))
            .exits(0);
        node.ctl(&format!(
            "reclaim --pid {} --yes --reason unsent",
            reclaimed.pid
        ))
        .exits(0);
    });

    node.start_agent("");
    let report = node.report();
    assert_eq!(
        [&unlisted, &notebook].map(|it| summary(group_of(&report, it))),
        ["orphan/dead-allocator 1p 900M on 0", "parked 1p 0M on 1"]
    );
    node.ctl("reclaim --gpu 1 --yes")
        .exits(3)
        .says("exempts")
        .says("asked to keep it");
    assert!(exempt.is_alive() && kept.is_alive());
    node.ctl("mine --since 1h").exits(0).says("unsent");
    node.ctl("unpark --all").exits(0).says("restored");

    controller.restart();
    let outcomes = controller.wait_for_audit("outcome", 3);
    assert_eq!(
        outcomes
            .iter()
            .filter(|entry| entry.reason == "unsent")
            .count(),
        1
    );
    assert!(
        !controller
            .ctl("nodes --csv")
            .exits(0)
            .stdout
            .contains(SUFFIX)
    );
    controller
        .ctl("reclaim node7 --gpu 0 --yes")
        .exits(0)
        .says("freed 908 MiB");
}

#[test]
fn an_order_that_the_upgrade_cut_short_says_so_and_is_not_resumed() {
    let (controller, mut node) = (Controller::start(), Node::new());
    Released.runs(|| controller.enrol(&mut node, "node7", ""));
    let [job, obedient, stubborn] = node.start(
        "alloc=0:4096 fork[ as=obedient ] fork[ ignore=SIGTERM as=stubborn ] as=job",
        ["job", "obedient", "stubborn"],
    );
    job.kill();
    let mut reclaim = Daemon::start(
        &mut controller.command("reclaim node7 --yes --grace 5m"),
        &node.path("reclaim.log"),
    );
    obedient.wait();
    node.agent.as_mut().unwrap().crash();
    node.start_agent("");
    reclaim.wait_for("interrupted (order 1)");
    assert!(stubborn.is_alive());
}

#[test]
fn a_migration_that_deadlocks_with_a_released_controller_starts_again() {
    let released = Released.runs(Controller::start);
    let (url, runtime) = (
        released.database_url(),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let mut db = runtime.block_on(sqlx::PgConnection::connect(&url)).unwrap();
    let mut run = |sql: &'static str| {
        runtime
            .block_on(sqlx::raw_sql(sql).execute(&mut db))
            .unwrap()
            .rows_affected()
    };
    // This stands in for one of its transactions. The migration is the first to look for a deadlock.
    run("ALTER ROLE janitor SET deadlock_timeout = '10s'");
    run(
        "BEGIN; SET deadlock_timeout = '1h'; SET lock_timeout = '2min'; LOCK nodes IN ROW EXCLUSIVE MODE",
    );
    let today = std::thread::spawn(move || Controller::with(&["--database-url", &url]));
    until("the migration waits", || {
        (run("SELECT FROM pg_locks WHERE NOT granted AND relation = 'nodes'::regclass") > 0)
            .then_some(())
    });
    run("LOCK holdings IN ROW EXCLUSIVE MODE; COMMIT");
    assert!(today.join().unwrap().daemon.log().contains("starts again"));
}
