//! Orders are durable, expire, and take effect at most once.

use crate::database::Session;
use crate::jobs::{Job, Kind};
use crate::outcomes;
use crate::proxy::{Link, Proxy};
use janitor_domain::act::outcome::Status;
use janitor_domain::act::request::Request;
use janitor_proto::credentials::Credentials;
use janitor_proto::{Wire, v1};
use janitor_tests::*;

/// A plan for node n1, to approve when the test chooses.
struct Planned {
    id: String,
    runtime: tokio::runtime::Runtime,
}

type Control = v1::control_client::ControlClient<tonic::transport::Channel>;

async fn control(controller: &Controller) -> Control {
    Control::new(
        Credentials::load(&controller.config())
            .unwrap()
            .dial()
            .await
            .unwrap(),
    )
}

impl Planned {
    fn new(controller: &Controller, grace_ms: u64) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let request: v1::PlanRequest = Request {
            nodes: vec!["n1".to_owned()],
            grace_ms: Some(grace_ms),
            ..Request::default()
        }
        .into_wire();
        let plan = runtime.block_on(async { control(controller).await.make_plan(request).await });
        Self {
            id: plan.unwrap().into_inner().id,
            runtime,
        }
    }

    fn approve(&self, controller: &Controller) -> Vec<u64> {
        let request = v1::ApproveRequest {
            plan: self.id.clone(),
        };
        let answer = self
            .runtime
            .block_on(async { control(controller).await.approve(request).await });
        answer.unwrap().into_inner().orders
    }
}

#[test]
fn an_order_outlasts_crashes_of_both_sides_and_runs_once_however_often_it_is_approved_and_sent() {
    let mut controller = Controller::start();
    let mut node = controller.node("n1", "");
    let job = Job::orphan(&node, Kind::StubbornLeak);
    let plan = Planned::new(&controller, 300_000);
    node.agent.as_mut().unwrap().crash();
    assert_eq!(plan.approve(&controller), [1]);
    controller.restart();
    assert_eq!(plan.approve(&controller), [1]);
    node.start_agent("");
    until("the order runs", || (job.worker.terms() > 0).then_some(()));

    // Each new link sends the open order again, to the agent that is running it and then to its successor.
    controller.restart();
    node.agent.as_mut().unwrap().wait_for("lost the controller");
    until("the node answers", || {
        (controller.ctl("reclaim n1 --dry-run").code == 0).then_some(())
    });
    node.agent.as_mut().unwrap().crash();
    node.start_agent("");
    assert_eq!(outcomes(&controller, 1)[0].status, Status::Interrupted);

    // As in a database that is restored from before the outcome.
    assert_eq!(
        Session::open(&controller).run("UPDATE orders SET outcome = NULL"),
        1
    );
    node.start_agent("");
    assert_eq!(outcomes(&controller, 2)[1].status, Status::Interrupted);
    assert_eq!(
        (job.worker.terms(), job.worker.process.is_alive()),
        (1, true)
    );
    assert_eq!(controller.audit("reclaim").len(), 1);
}

/// The stored order is changed in place of a wait of two minutes, and of a reboot.
#[test]
fn an_order_that_is_late_or_for_an_earlier_boot_signals_nothing() {
    let controller = Controller::start();
    let (proxy, mut db) = (Proxy::to(&[&controller]), Session::open(&controller));
    let mut node = proxy.node(&controller, "n1", "");
    let job = Job::orphan(&node, Kind::Leak);
    let plans = [(); 3].map(|()| Planned::new(&controller, 0));
    proxy.set(Link::Cut);
    controller.wait_for("n1", false);
    assert_eq!(plans.map(|plan| plan.approve(&controller)), [[1], [2], [3]]);
    db.run(
        "UPDATE orders SET created_at = created_at - interval '121 s' WHERE id = 1;
         UPDATE orders SET body = body || jsonb_build_object('expires_uptime_ms', (body->'expires_uptime_ms')::bigint - 120000) WHERE id = 2;
         UPDATE orders SET body = body || jsonb_build_object('boot_id', 'earlier') WHERE id = 3",
    );
    outcomes(&controller, 1);
    proxy.set(Link::Open);
    node.start_agent(&proxy.flags());
    let mut endings: Vec<_> = outcomes(&controller, 3)
        .iter()
        .map(|it| format!("{}: {}", it.status, it.notes[0]))
        .collect();
    endings.sort();
    assert_eq!(
        endings,
        [
            "expired: the node was offline, and never had the order",
            "expired: the order reached the node too late: plan again",
            "refused: the node has rebooted since the plan"
        ]
    );
    assert!(!job.worker.was_signalled());
}

#[test]
fn policy_orders_again_when_a_crash_of_the_agent_has_left_the_orphan_alive() {
    let controller = Controller::start();
    let mut node = controller.node("n1", "");
    crate::enforce_with_grace(&controller, "1s", "5m");
    let job = Job::orphan(&node, Kind::StubbornLeak);
    until("the order runs", || (job.worker.terms() > 0).then_some(()));
    node.agent.as_mut().unwrap().crash();
    // The agent forgets what it had counted of an `after`, if it is slow to come back.
    crate::enforce_with_grace(&controller, "0s", "8s");
    node.start_agent("");
    let statuses: Vec<_> = outcomes(&controller, 2)
        .iter()
        .map(|outcome| outcome.status)
        .collect();
    assert_eq!(
        (statuses, job.worker.terms()),
        (vec![Status::Interrupted, Status::Freed], 2)
    );
}
