//! Faults between a controller and its database, which must neither stop policy for good nor go unseen.

use crate::database::Session;
use crate::enforce_after;
use crate::jobs::{Job, Kind};
use crate::proxy::Proxy;
use janitor_tests::{Controller, program, run, until};
use std::io::{Read, Write};

/// The whole answer to a GET of the controller's web port.
fn get(controller: &Controller, path: &str) -> String {
    let log = controller.daemon.log();
    let address = log
        .split("metrics are on ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap();
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn policy_goes_on_after_every_connection_has_gone_silent() {
    let mut host = Controller::start();
    let link = Proxy::to_postgres(&host);
    let guest = Controller::with(&["--database-url", &link.database_url()]);
    let node = guest.node("n1", "");
    enforce_after(&guest, "0s");
    // The host's own policy loop must not do the work.
    host.daemon.signal(rustix::process::Signal::STOP);

    link.silence();
    let job = Job::orphan(&node, Kind::Leak);
    // Each silent connection costs its deadline, which together are longer than one wait.
    until("the silence is noticed", || {
        (guest.daemon.log().contains("WARN") || job.is_over()).then_some(())
    });
    until("the orphan is reclaimed", || job.is_over().then_some(()));
    host.daemon.signal(rustix::process::Signal::CONT);
}

#[test]
fn an_order_whose_wake_up_is_lost_is_still_sent() {
    let controller = Controller::start();
    let (node, mut db) = (controller.node("n1", ""), Session::open(&controller));
    let job = Job::orphan(&node, Kind::Leak);
    // The stand-in comes first on the search path, and tells nobody.
    db.run("CREATE FUNCTION public.pg_notify(text, text) RETURNS void LANGUAGE sql AS ''; ALTER DATABASE postgres SET search_path = public, pg_catalog");
    db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND datname = 'postgres'");
    until("a policy is applied", || {
        (controller.apply(&crate::enforcing("2s", "1s")).code == 0).then_some(())
    });
    until("the orphan is reclaimed", || job.is_over().then_some(()));
}

#[test]
fn a_slow_transaction_on_one_node_does_not_hold_up_the_heartbeats_of_others() {
    let controller = Controller::start();
    let _nodes = ["n1", "n2"].map(|name| controller.node(name, ""));
    let mut db = Session::open(&controller);
    db.run("BEGIN; SELECT FROM nodes WHERE name = 'n1' FOR NO KEY UPDATE");
    // `now()` is when the lock was taken. A heartbeat of n1 has come since, as there is one every 5 s.
    db.wait_for("SELECT FROM nodes WHERE name = 'n2' AND last_seen > now() + interval '7 s'");
    assert!(!controller.daemon.log().contains("cannot write heartbeats"));
}

#[test]
fn a_database_that_cannot_be_written_shows_in_readiness_and_the_metrics() {
    let controller = Controller::with(&["--web", "127.0.0.1:0"]);
    let mut db = Session::open(&controller);
    until("it is ready", || {
        get(&controller, "/readyz").contains(" 200 ").then_some(())
    });
    db.run("ALTER SYSTEM SET default_transaction_read_only = on");
    db.run("SELECT pg_reload_conf()");
    until("it is not ready", || {
        get(&controller, "/readyz")
            .contains("cannot be written")
            .then_some(())
    });
    assert!(get(&controller, "/metrics").contains("janitor_database_writable 0"));

    db.run("SET default_transaction_read_only = off");
    db.run("ALTER SYSTEM RESET default_transaction_read_only");
    db.run("SELECT pg_reload_conf()");
    until("it is ready", || {
        get(&controller, "/readyz").contains(" 200 ").then_some(())
    });
}

#[test]
fn a_stalled_policy_loop_shows_in_readiness_and_the_metrics() {
    let controller = Controller::with(&["--web", "127.0.0.1:0"]);
    Session::open(&controller).run("ALTER TABLE policies RENAME TO mislaid");
    until("it is not ready", || {
        get(&controller, "/readyz")
            .contains("the policy loop has stalled")
            .then_some(())
    });
    assert!(get(&controller, "/metrics").contains("janitor_loop_stalled{loop=\"policy\"} 1"));
}

#[test]
fn an_event_that_cannot_be_stored_is_set_aside_while_the_rest_flows() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    Session::open(&controller).run("ALTER TABLE audit ADD CHECK (reason <> 'unstorable')");
    let job = node.nohup(0);
    for reason in ["unstorable", "fine"] {
        node.ctl(&format!("keep {} --for 1h --reason {reason}", job.pid))
            .exits(0);
    }
    assert_eq!(controller.wait_for_audit("keep", 1)[0].reason, "fine");
    controller.ctl("ps n1").says("1 event could not be stored");

    let mut set_aside = program("janitor-controller");
    set_aside
        .args(["set-aside", "--dismiss", "--data-dir"])
        .arg(controller.folder.path().join("data"));
    run(&mut set_aside).exits(0).says("unstorable");
    assert!(controller.report("n1").problems.is_empty());
}
