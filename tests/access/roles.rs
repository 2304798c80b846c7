//! Every call against every kind of caller.

use crate::{steps::*, wire};
use janitor_proto::v1;
use janitor_tests::*;
use prost::Message;
use tonic::{Code, transport::Channel};

const ANYONE: &str = "none agent viewer operator admin";
const PEOPLE: &str = "viewer operator admin";

/// Who gets through. It is written apart from the gate's own table, so that a change takes two edits.
fn admitted(call: &str) -> &'static str {
    match call.split_once('/').unwrap() {
        ("Enrolment", "Join" | "ShowTrust") => ANYONE,
        ("Enrolment", "Renew" | "ConfirmTrust") => "agent viewer operator admin",
        ("Agent", "Link" | "Identify") => "agent",
        ("Control", "List" | "Watch") | ("History", "Holdings" | "Audit" | "Usage") => PEOPLE,
        ("Policy", "Show" | "Versions" | "Preview" | "Backtest")
        | ("Access", "OpenWeb" | "WhoAmI") => PEOPLE,
        ("Control", "MakePlan" | "Approve") => "operator admin",
        ("Policy", "Apply" | "Pause" | "Rearm" | "Label") => "admin",
        ("Access", "CreateToken" | "ListTokens" | "RevokeToken" | "RemoveNodes" | "Grant") => {
            "admin"
        }
        ("Access", "AddUser" | "ListUsers" | "RevokeUser" | "LimitUser") => "admin",
        ("Ca", "Show" | "Rotate" | "Retire") => "admin",
        // Only an agent's socket serves these.
        ("Owner", "Mine" | "Keep" | "Usage" | "ShowPolicy") => "",
        ("Oversight", "Concerns" | "CheckNames" | "Deliveries") => PEOPLE,
        ("Oversight", "TestNotice") => "admin",
        // Only with `open_to_node_users`.
        ("Relay", "List" | "Losses" | "Usage" | "ShowPolicy") => "agent",
        _ => panic!("say here who may call {call}"),
    }
}

fn every_call() -> Vec<String> {
    let files = prost_types::FileDescriptorSet::decode(janitor_proto::DESCRIPTORS)
        .unwrap()
        .file;
    let services = files.iter().flat_map(|file| &file.service);
    services
        .flat_map(|it| {
            it.method
                .iter()
                .map(|method| format!("{}/{}", it.name(), method.name()))
        })
        .collect()
}

/// Whether an empty request reaches its handler, which may well find fault with it.
async fn gets_through(channel: &Channel, call: &str) -> bool {
    loop {
        let Err(status) = wire::call(channel, &format!("/janitor.v1.{call}"), Vec::new()).await
        else {
            return true;
        };
        match status.code() {
            Code::ResourceExhausted => {
                tokio::time::sleep(std::time::Duration::from_millis(200)).await
            }
            Code::PermissionDenied => {
                assert!(!status.message().contains(call), "{status:?}");
                return !status.message().contains("needs the role");
            }
            Code::Unauthenticated | Code::Unimplemented => return false,
            Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition | Code::Aborted => {
                return true;
            }
            _ => panic!("{call}: {status:?}"),
        }
    }
}

#[tokio::test]
async fn every_call_admits_its_roles_and_no_other() {
    let controller = Controller::configured("open_to_node_users = true");
    let mut callers = vec![
        ("none", wire::stranger(&controller).await),
        (
            "agent",
            wire::join(&controller, "node7").await.dial().await.unwrap(),
        ),
    ];
    for role in PEOPLE.split(' ') {
        let person = Person::added(&controller, &format!("an-{role}"), role);
        callers.push((role, person.credentials().dial().await.unwrap()));
    }
    let revoked = Person::added(&controller, "gone", "admin")
        .credentials()
        .dial()
        .await
        .unwrap();
    controller.ctl("user revoke gone").exits(0);

    let calls = every_call();
    assert!(calls.len() >= 29, "{calls:?}");
    for call in &calls {
        let mut through = Vec::new();
        for (role, channel) in &callers {
            through.extend(gets_through(channel, call).await.then_some(*role));
        }
        assert_eq!(through.join(" "), admitted(call), "{call}");
        assert_eq!(
            gets_through(&revoked, call).await,
            admitted(call) == ANYONE,
            "{call}, once revoked"
        );
    }
    for (_, channel) in &callers {
        assert!(!gets_through(channel, "Access/NotYetInvented").await);
    }
    assert!(
        controller
            .audit("refusal")
            .iter()
            .any(|entry| entry.by == "agent@node7")
    );
    health_and_reflection_answer(callers.remove(0).1).await;
}

async fn health_and_reflection_answer(stranger: Channel) {
    use tonic_health::pb::{self as health, health_check_response::ServingStatus};
    use tonic_reflection::pb::v1::{self as reflection, server_reflection_request::MessageRequest};
    let mut client = health::health_client::HealthClient::new(stranger.clone());
    // It does not serve while its database is slow.
    let serves = async {
        loop {
            let answer = client.check(health::HealthCheckRequest::default()).await;
            if answer.unwrap().into_inner().status() == ServingStatus::Serving {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(wire::DEADLINE, serves).await.unwrap();
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let question = reflection::ServerReflectionRequest {
        host: String::new(),
        message_request,
    };
    let mut client = reflection::server_reflection_client::ServerReflectionClient::new(stranger);
    let answers = client
        .server_reflection_info(tokio_stream::once(question))
        .await;
    assert!(
        format!("{:?}", answers.unwrap().into_inner().message().await)
            .contains("janitor.v1.Control")
    );
}

#[tokio::test]
async fn an_operator_reclaims_but_neither_forces_nor_resets() {
    let controller = Controller::start();
    let node = controller.node("node7", "--allow-reset");
    let (orphan, nohup) = (node.orphan(0, ""), node.nohup(1));
    let (viewer, operator) = (
        Person::added(&controller, "vera", "viewer"),
        Person::added(&controller, "otto", "operator"),
    );
    viewer.ctl("ps node7").exits(0).says("orphan");
    viewer
        .ctl("reclaim node7 --yes")
        .complains(3, "needs the role operator, and vera has viewer");
    let force = format!("reclaim node7 --pid {} --force --yes", nohup.pid);
    for words in [
        &force,
        "reset node7 --gpu 1 --yes",
        "maintenance node7 on",
        "maintenance node7 off",
        "pause",
    ] {
        operator
            .ctl(words)
            .complains(3, "needs the role admin, and otto has operator");
    }
    assert_eq!(
        controller
            .audit("refusal")
            .iter()
            .filter(|entry| entry.by == "otto")
            .count(),
        5
    );

    let mut control =
        v1::control_client::ControlClient::new(operator.credentials().dial().await.unwrap());
    let plain = v1::PlanRequest {
        action: v1::Action::Reclaim.into(),
        nodes: vec!["node7".to_owned()],
        ..Default::default()
    };
    let actions = (1..100).filter_map(|number| v1::Action::try_from(number).ok());
    let actions = actions.filter(|action| {
        ![v1::Action::Reclaim, v1::Action::Unpin, v1::Action::Keep].contains(action)
    });
    let on_one_gpu = v1::PlanRequest {
        gpus: vec!["1".to_owned()],
        ..plain.clone()
    };
    let on_one_process = v1::PlanRequest {
        pids: vec![nohup.pid],
        ..plain.clone()
    };
    for action in actions {
        let mut codes = Vec::new();
        for request in [&plain, &on_one_gpu, &on_one_process] {
            let request = v1::PlanRequest {
                action: action.into(),
                ..request.clone()
            };
            codes.push(control.make_plan(request).await.unwrap_err().code());
        }
        assert!(
            codes.contains(&Code::PermissionDenied),
            "{action:?}: {codes:?}"
        );
    }
    let unsaid = v1::PlanRequest {
        action: 0,
        ..plain.clone()
    };
    assert_eq!(
        control.make_plan(unsaid).await.unwrap_err().message(),
        "malformed message: action: missing"
    );
    let epilog = v1::PlanRequest {
        job: Some("7".to_owned()),
        job_is_over: true,
        ..plain
    };
    assert_eq!(
        control.make_plan(epilog).await.unwrap_err().code(),
        Code::PermissionDenied
    );

    let admins_plan = controller.ctl(&format!("{force} --dry-run --json")).json();
    let plan = admins_plan["plan"]["id"].as_str().unwrap().to_owned();
    assert_eq!(
        control
            .approve(v1::ApproveRequest { plan })
            .await
            .unwrap_err()
            .code(),
        Code::FailedPrecondition
    );

    operator
        .ctl("reclaim node7 --yes")
        .exits(0)
        .says("freed 4.0 GiB");
    assert_eq!((orphan.is_alive(), nohup.is_alive()), (false, true));
    assert_eq!(controller.audit("reclaim")[0].by, "otto");
}
