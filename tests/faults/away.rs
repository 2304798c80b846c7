//! What a node does while it cannot reach a controller, and what arrives afterwards.

use crate::database::Session;
use crate::jobs::{Job, Kind};
use crate::proxy::{Link, Proxy};
use crate::{enforce_after, holdings_of, jobs, outcomes};
use janitor_domain::record::event::News;
use janitor_domain::record::history::NodeGap;
use janitor_domain::report::Verdict;
use janitor_tests::*;

#[test]
fn the_agent_kills_nothing_alone_and_what_it_saw_arrives_once_and_in_order() {
    let controller = Controller::start();
    let proxy = Proxy::to(&[&controller]);
    let node = proxy.node(&controller, "n1", "");
    enforce_after(&controller, "1s");
    Job::orphan(&node, Kind::Leak).worker.process.wait();
    outcomes(&controller, 1);
    proxy.set(Link::Cut);

    // Nothing asks the agent to look while this one lives.
    let mut short = Job::start(&node, Kind::Training, 1);
    until("the agent has seen it by itself", || {
        jobs::spooled(&node).into_iter().find(|event| {
            let News::Change(change) = &event.news else {
                return false;
            };
            let mut groups = change.report.groups.iter();
            groups.any(|it| it.involves(short.worker.process.pid) && it.bytes() == Some(512 << 20))
        })
    });
    short.end();
    let mut leak = Job::start(&node, Kind::Leak, 0);
    node.report();
    leak.end();
    until("the orphan is long overdue", || {
        (group_of(&node.report(), &leak.worker.process).verdict_ms > 4000).then_some(())
    });
    assert!(!leak.worker.was_signalled());

    // The agent cannot tell whether what it sent has arrived, so the same spool comes twice.
    let (mut node, spool) = (node, |node: &Node| node.path("state/spool.jsonl"));
    node.agent.as_mut().unwrap().crash();
    let unacknowledged = std::fs::read(spool(&node)).unwrap();
    proxy.set(Link::Open);
    node.start_agent(&proxy.flags());
    outcomes(&controller, 2);
    node.agent = None;
    std::fs::write(spool(&node), unacknowledged).unwrap();
    node.start_agent(&proxy.flags());
    until("the spool is empty", || {
        jobs::spooled(&node).is_empty().then_some(())
    });

    let ([short], [leak]) = (
        &holdings_of(&controller, &short)[..],
        &holdings_of(&controller, &leak)[..],
    ) else {
        panic!("{}", controller.ctl("history").stdout)
    };
    assert!(short.id < leak.id && short.ended_at.is_some() && short.peak_bytes == Some(512 << 20));
    assert!(leak.segments.is_sorted_by_key(|segment| segment.started_at));
    assert_eq!(
        (leak.verdicts().as_str(), leak.order),
        ("active > orphan", Some(2))
    );
}

#[test]
fn a_full_spool_becomes_a_gap_and_loses_no_audit_event() {
    let controller = Controller::start();
    let proxy = Proxy::to(&[&controller]);
    let mut node = proxy.node(&controller, "n1", "spool_limit = '24KiB'");
    proxy.set(Link::Cut);
    let reclaim = |reason: &str| {
        let _job = Job::orphan(&node, Kind::Leak);
        node.ctl(&format!("reclaim --yes --reason {reason}"))
            .exits(0);
    };
    let overflow = || {
        let (before, mut last) = (jobs::last_overflow(&node), Vec::new());
        until("the spool overflows", || {
            last = (0..4)
                .map(|_| Job::start(&node, Kind::Training, 1))
                .collect();
            node.report();
            last.iter_mut().for_each(Job::end);
            assert!(
                node.path("state/spool.jsonl").metadata().unwrap().len() < 40 << 10,
                "the limit, and one event"
            );
            (jobs::last_overflow(&node) > before).then_some(())
        });
    };
    for reason in ["first", "second"] {
        reclaim(reason);
        overflow();
    }
    let lasting = Job::start(&node, Kind::Nohup, 0);
    overflow();
    proxy.set(Link::Open);
    node.agent.as_mut().unwrap().wait_for("trying again");
    until("the spool is empty", || {
        jobs::spooled(&node).is_empty().then_some(())
    });

    let audit = Session::open(&controller).audit();
    let of_orders = audit.iter().filter(|entry| entry.order.is_some());
    let told: Vec<_> = of_orders
        .map(|entry| format!("{} {}", entry.action, entry.reason))
        .collect();
    assert_eq!(
        told,
        [
            "reclaim first",
            "outcome first",
            "reclaim second",
            "outcome second"
        ]
    );
    let gaps: Vec<NodeGap> =
        serde_json::from_value(controller.ctl("history n1 --json").json()["gaps"].take()).unwrap();
    assert!(gaps.iter().any(|gap| gap.ended_at.is_some()), "{gaps:?}");
    let report = controller.report("n1");
    assert_eq!(
        (
            report.groups.len(),
            group_of(&report, &lasting.trainer.process).verdict
        ),
        (1, Verdict::Detached)
    );
}

#[test]
fn both_ends_notice_a_silent_link() {
    let controller = Controller::start();
    let proxy = Proxy::to(&[&controller]);
    let mut node = proxy.node(&controller, "n1", "");
    proxy.set(Link::Stalled);
    node.agent.as_mut().unwrap().wait_for("lost the controller");
    Session::open(&controller).wait_for("SELECT FROM nodes WHERE session IS NULL");
    proxy.set(Link::Open);
    controller.wait_for("n1", true);
}

/// As when a hello that a stalled link had held arrives at another controller, and then that link closes.
#[test]
fn a_link_that_has_lost_its_place_is_opened_again_though_nothing_happens_on_the_node() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    controller.report("n1");
    until("the spool is empty", || {
        jobs::spooled(&node).is_empty().then_some(())
    });
    let mut db = Session::open(&controller);
    assert_eq!(db.run("UPDATE nodes SET session = NULL"), 1);
    db.wait_for("SELECT FROM online_nodes");
}
