//! Wall clocks that jump, on the node and on the machine of the controller and its Postgres.

use crate::database::Session;
use crate::jobs::{Job, Kind};
use crate::{database, enforcing, outcomes};
use janitor_domain::act::outcome::Status;
use janitor_tests::*;
use jiff::{SignedDuration, Timestamp};
use std::path::PathBuf;

struct Clock(tempfile::TempDir);

impl Clock {
    fn new() -> Self {
        let folder = scratch();
        std::fs::write(folder.path().join("skew.c"), include_str!("skew.c")).unwrap();
        let mut cc = std::process::Command::new("cc");
        run(cc
            .args(["-shared", "-fPIC", "-o", "skew.so", "skew.c"])
            .current_dir(&folder))
        .exits(0);
        Self(folder)
    }

    fn environment(&self) -> [(&'static str, PathBuf); 2] {
        [
            ("LD_PRELOAD", self.0.path().join("skew.so")),
            ("SKEW_FILE", self.0.path().join("hours")),
        ]
    }

    fn set_ahead(&self, hours: usize) {
        std::fs::write(self.0.path().join("hours"), vec![0; hours]).unwrap();
    }
}

fn is_ahead(at: Timestamp, hours: i64) -> bool {
    at.duration_since(Timestamp::now()) > SignedDuration::from_mins(hours * 60 - 10)
}

#[test]
fn no_jump_of_a_clock_brings_a_kill_forward() {
    let (central, local) = (Clock::new(), Clock::new());
    let mut controller = Controller::start();
    database::relaunch(&mut controller, |command| {
        command.envs(central.environment())
    });
    controller.daemon.wait_for("listening on");
    let mut node = Node::new();
    node.environment.extend(local.environment());
    controller.enrol(&mut node, "n1", "");
    let tell = "[[rule]]\nname = 'tell'\nverdict = 'orphan'\nafter = '1s'\naction = 'notify'";
    controller.apply(&(enforcing("1h", "1s") + tell)).exits(0);

    // The notice of each new orphan shows that policy has run since the jump.
    let mut jobs = Vec::new();
    for (central_hours, local_hours) in [(0, 0), (0, 3), (7, 3), (7, 0)] {
        central.set_ahead(central_hours);
        local.set_ahead(local_hours);
        jobs.push(Job::orphan(&node, Kind::Leak));
        let notices = controller.wait_for_audit("notify", jobs.len());
        assert!(
            notices
                .iter()
                .any(|notice| is_ahead(notice.at, central_hours as i64))
        );
        assert!(is_ahead(node.report().at, local_hours as i64));
    }
    assert_eq!(controller.audit("reclaim").len(), 0);

    // Even if the controller's count were wrong, the node counts again. A job that has just started may
    // count as busy, and would be refused for that first.
    until("every job is quiet", || {
        let groups = node.report().groups;
        groups.iter().all(|it| it.quiet_ms > 2000).then_some(())
    });
    let mut db = Session::open(&controller);
    until("policy is misled", || {
        db.run("UPDATE groups SET observed_ms = 0, body = body || '{\"verdict_ms\": 7200000, \"quiet_ms\": 7200000}'");
        (db.run("SELECT FROM orders") > 0).then_some(())
    });
    let refusal = outcomes(&controller, 1).remove(0);
    assert!(
        refusal.status == Status::Refused && refusal.notes[0].contains("has waited only"),
        "{refusal:?}"
    );
    assert!(jobs.iter().all(|job| !job.worker.was_signalled()));
}

#[test]
fn a_jump_of_the_nodes_clock_does_not_empty_its_journal() {
    let (controller, clock, mut node) = (Controller::start(), Clock::new(), Node::new());
    node.environment.extend(clock.environment());
    controller.enrol(&mut node, "n1", "");
    let job = Job::orphan(&node, Kind::StubbornLeak);
    let _waiting = Daemon::start(
        &mut controller.command("reclaim n1 --yes --grace 5m"),
        &node.path("log"),
    );
    until("the order runs", || (job.worker.terms() > 0).then_some(()));
    node.agent.as_mut().unwrap().crash();
    clock.set_ahead(100 * 24);
    node.start_agent("");
    assert_eq!(
        (outcomes(&controller, 1)[0].status, job.worker.terms()),
        (Status::Interrupted, 1)
    );
}
