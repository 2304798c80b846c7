//! Past a limit comes a refusal, and the others are still served.

use crate::{steps::*, wire};
use janitor_proto::v1;
use janitor_tests::*;
use prost::Message;
use std::os::unix::net::UnixStream;
use tonic::{Code, Status, transport::Channel, transport::Endpoint};

const HEALTH: &str = "/grpc.health.v1.Health/Check";
const LIST: &str = "/janitor.v1.Control/List";
const WATCH: &str = "/janitor.v1.Control/Watch";

/// One field of text, which has the number 1.
fn of_size(bytes: usize) -> Vec<u8> {
    v1::ApproveRequest {
        plan: "x".repeat(bytes),
    }
    .encode_to_vec()
}

/// Calls until it is refused for its rate, and returns how many calls were answered before.
async fn flood(channel: &Channel, path: &str, at_once: usize) -> usize {
    let is_refused = |answer: &Result<_, Status>| {
        answer.as_ref().is_err_and(|it| {
            it.code() == Code::ResourceExhausted && it.message().contains("too many calls")
        })
    };
    for round in 0..5000 / at_once {
        let calls = (0..at_once).map(|_| wire::call(channel, path, Vec::new()));
        if futures_util::future::join_all(calls)
            .await
            .iter()
            .any(is_refused)
        {
            return round * at_once;
        }
    }
    panic!("{path} was never refused");
}

#[tokio::test]
async fn a_caller_who_sends_too_much_or_too_often_is_refused_alone() {
    let controller = Controller::configured("[limits]\ncalls_per_key = 20\ncalls_per_address = 5");
    let (node, stranger) = (
        controller.node("node7", ""),
        wire::stranger(&controller).await,
    );
    let viewer = Person::added(&controller, "vera", "viewer")
        .credentials()
        .dial()
        .await
        .unwrap();
    let rogue = wire::join(&controller, "rogue").await.dial().await.unwrap();
    for (channel, path, bytes) in [
        (&stranger, "/janitor.v1.Enrolment/Join", 16 << 10),
        (&stranger, HEALTH, 16 << 10),
        (
            &stranger,
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
            16 << 10,
        ),
        (&viewer, LIST, 4 << 20),
    ] {
        let answer = wire::call(channel, path, of_size(bytes)).await;
        // Reflection just ends its stream.
        assert!(
            matches!(
                answer.as_ref().map_err(Status::code),
                Err(Code::OutOfRange) | Ok(None)
            ),
            "{path}: {answer:?}"
        );
    }
    assert!(flood(&rogue, "/janitor.v1.Agent/Identify", 1).await >= 30);
    assert!(flood(&stranger, HEALTH, 1).await >= 40);
    for _ in 0..40 {
        let refusal = wire::call(&viewer, "/janitor.v1.Access/ListUsers", Vec::new())
            .await
            .unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied);
    }
    assert!(flood(&viewer, "/janitor.v1.Control/NotYetInvented", 10).await >= 140);
    assert!(controller.audit("refusal").len() < 25);
    node.orphan(0, "");
    controller
        .ctl("reclaim node7 --yes")
        .exits(0)
        .says("freed 4.0 GiB");
}

#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let controller =
        Controller::configured("[limits]\nconnections = 100\nconnections_per_address = 8");
    let mut held = Vec::new();
    for _ in 0..200 {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        held.push(
            socket
                .connect(controller.address.parse().unwrap())
                .await
                .unwrap(),
        );
    }
    let _node = controller.node("node7", "");

    let mut channels = Vec::new();
    for _ in 0..8 {
        channels.push(wire::stranger(&controller).await);
    }
    controller
        .ctl("nodes")
        .complains(1, "limits.connections_per_address is 8");
    drop(channels);
    // The connections close only while this task waits.
    tokio::task::spawn_blocking(move || {
        until("there is room", || {
            (controller.ctl("nodes").code == 0).then_some(())
        })
    })
    .await
    .unwrap();
}

/// The kernel takes the caller from the thread that connects.
fn as_user<T: Send + 'static>(uid: u32, work: impl FnOnce() -> T + Send + 'static) -> T {
    let changed = move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap();
        work()
    };
    std::thread::spawn(changed).join().unwrap()
}

fn connect_as(uid: u32, node: &Node, count: usize) -> Vec<UnixStream> {
    let socket = node.path("agent.sock");
    as_user(uid, move || {
        (0..count)
            .map(|_| UnixStream::connect(&socket).unwrap())
            .collect()
    })
}

/// With no program in between: on a busy machine, programs start too slowly to outrun a limit.
fn call_as<T: Send + 'static>(
    uid: u32,
    node: &Node,
    calls: impl AsyncFnOnce(Channel) -> T + Send + 'static,
) -> T {
    let socket = format!("unix://{}", node.path("agent.sock").display());
    as_user(uid, move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let agent = Endpoint::from_shared(socket).unwrap().connect().await;
            calls(agent.unwrap()).await
        })
    })
}

#[test]
#[ignore = "needs root"]
fn one_local_user_cannot_starve_the_rest() {
    let mut node = Node::new();
    node.start_agent("");
    let _held = connect_as(61_001, &node, 32);
    node.ctl_as(61_001, "gauge")
        .complains(1, "too many connections");
    let _far_more = connect_as(61_001, &node, 600);
    node.ctl_as(61_002, "gauge").exits(0);

    let name = "x".repeat(70_000);
    node.ctl_as(61_002, &format!("reclaim --dry-run --job {name}"))
        .complains(1, "too large");
    let answered = call_as(61_002, &node, async |agent| flood(&agent, WATCH, 10).await);
    assert!(answered >= 80);
    node.ctl_as(61_003, "gauge").exits(0);

    let _everybody: Vec<_> = (61_010..61_030)
        .map(|uid| connect_as(uid, &node, 32))
        .collect();
    node.orphan(0, "");
    node.ctl("reclaim --yes").exits(0).says("freed 4.0 GiB");
}

#[test]
#[ignore = "needs root"]
fn a_user_who_asks_for_too_many_scans_of_every_process_is_refused() {
    let mut node = Node::new();
    node.start_agent("");
    let reset = v1::PlanRequest {
        action: v1::Action::Reset.into(),
        gpus: vec!["0".to_owned()],
        // It counts against the limit, and then fails before the scan.
        nodes: vec!["elsewhere".to_owned()],
        ..Default::default()
    };
    let (allowed, refusal) = call_as(61_001, &node, async move |agent| {
        for allowed in 0..90 {
            let plan = wire::call(
                &agent,
                "/janitor.v1.Control/MakePlan",
                reset.encode_to_vec(),
            );
            let status = plan.await.unwrap_err();
            if status.code() != Code::NotFound {
                return (allowed, status);
            }
        }
        panic!("it was never refused");
    });
    assert!(refusal.message().contains("too many plans"), "{refusal}");
    assert!(allowed >= 30, "{allowed}");
}

#[test]
#[ignore = "needs root"]
fn a_users_loop_does_not_cost_them_their_keep() {
    let mut node = Node::new();
    node.start_agent("");
    let [job] = node.start("uid=61001 alloc=0:900 as=job", ["job"]);
    let keep = v1::KeepRequest {
        pid: job.pid,
        for_ms: 3_600_000,
        ..Default::default()
    };
    let answers = call_as(61_001, &node, async move |agent| {
        flood(&agent, WATCH, 10).await;
        // Several at once, since the limit on other calls lets one through now and then.
        let keep = |_| wire::call(&agent, "/janitor.v1.Owner/Keep", keep.encode_to_vec());
        futures_util::future::join_all((0..5).map(keep)).await
    });
    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
}
