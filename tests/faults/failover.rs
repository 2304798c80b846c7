//! Two controllers on one Postgres.

use crate::database::{Session, guest};
use crate::jobs::{Job, Kind};
use crate::proxy::{Link, Proxy};
use crate::{enforce_with_grace, outcomes};
use janitor_tests::*;
use rustix::process::Signal;

#[test]
fn the_agent_and_a_waiting_command_go_on_with_the_other_controller() {
    let host = Controller::start();
    let [mut first, second] = [guest(&host), guest(&host)];
    let both = format!("--controller {},{}", first.address, second.address);
    let node = host.node("n1", &both);
    let job = Job::orphan(&node, Kind::StubbornLeak);
    let mut waiting = Daemon::start(
        &mut host.command(&format!("reclaim n1 --yes --grace 5m {both}")),
        &node.path("log"),
    );
    until("the order runs", || (job.worker.terms() > 0).then_some(()));
    first.daemon.crash();
    job.worker.process.kill();
    waiting.wait_for("(order 1)");

    let next = Job::orphan(&node, Kind::Leak);
    host.ctl(&format!("reclaim n1 --yes {both}"))
        .exits(0)
        .says("(order 2)");
    assert_eq!([job.worker.terms(), next.worker.terms()], [1, 1]);
}

#[test]
fn a_plan_is_made_again_if_its_controller_dies_meanwhile() {
    let host = Controller::start();
    let (mut first, mut db) = (guest(&host), Session::open(&host));
    let node = host.node("n1", "");
    let _job = Job::orphan(&node, Kind::Leak);
    db.run("BEGIN; LOCK plans");
    let words = format!(
        "reclaim n1 --yes --controller {},{}",
        first.address, host.address
    );
    let mut waiting = Daemon::start(&mut host.command(&words), &node.path("log"));
    Session::open(&host)
        .wait_for("SELECT FROM pg_stat_activity WHERE query LIKE 'INSERT INTO plans%'");
    first.daemon.crash();
    db.run("COMMIT");
    waiting.wait_for("(order 1)");
}

#[test]
fn a_waiting_command_rides_out_a_second_outage_long_after_the_first() {
    let controller = Controller::start();
    let (node, proxy) = (controller.node("n1", ""), Proxy::to(&[&controller]));
    let job = Job::orphan(&node, Kind::StubbornLeak);
    let words = format!("reclaim n1 --yes --grace 5m {}", proxy.flags());
    let mut waiting = Daemon::start(&mut controller.command(&words), &node.path("log"));
    until("the order runs", || (job.worker.terms() > 0).then_some(()));
    // The first pause is longer than the command's patience with one outage.
    for seconds in [22, 0] {
        [Link::Cut, Link::Open]
            .into_iter()
            .for_each(|link| proxy.set(link));
        std::thread::sleep(std::time::Duration::from_secs(seconds));
    }
    job.worker.process.kill();
    waiting.wait_for("(order 1)");
}

#[test]
fn policy_acts_once_though_every_controller_runs_it_at_the_same_moment() {
    let first = Controller::start();
    let second = guest(&first);
    let nodes = [first.node("n1", ""), second.node("n2", "")];
    enforce_with_grace(&first, "1s", "8s");
    let mut db = Session::open(&first);
    // Both rounds are held where they would write, or before, while the orphans come due.
    db.run("BEGIN; LOCK steps");
    let jobs = nodes
        .each_ref()
        .map(|node| Job::orphan(node, Kind::StubbornLeak));
    for (node, job) in nodes.iter().zip(&jobs) {
        until("it is due", || {
            (group_of(&node.report(), &job.worker.process).verdict_ms > 3000).then_some(())
        });
    }
    db.wait_for("SELECT FROM pg_locks WHERE NOT granted HAVING count(*) >= 2");
    db.run("COMMIT");
    jobs.iter().for_each(|job| job.worker.process.wait());
    assert_eq!(
        (outcomes(&second, 2).len(), first.audit("reclaim").len()),
        (2, 2)
    );
    assert_eq!(jobs.each_ref().map(|job| job.worker.terms()), [1, 1]);
}

#[test]
fn a_controller_that_freezes_with_the_policys_lock_does_not_stop_the_other() {
    let mut host = Controller::start();
    let mut db = Session::open(&host);
    db.run("SELECT pg_advisory_lock(hashtext('janitor policy'))");
    db.wait_for("SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    host.daemon.signal(Signal::STOP);
    db.run("SELECT pg_advisory_unlock_all()");
    db.wait_for("SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted");

    let other = guest(&host);
    let node = other.node("n1", "");
    let job = Job::orphan(&node, Kind::Leak);
    std::fs::write(node.path("policy.toml"), crate::enforcing("1s", "1s")).unwrap();
    let _applying = Daemon::start(
        other
            .command("policy apply --yes")
            .arg(node.path("policy.toml")),
        &node.path("log"),
    );
    job.worker.process.wait();
}
