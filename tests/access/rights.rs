//! People with limits, `whoami`, and keeps from afar. One fleet serves all of it.

use crate::steps::*;
use janitor_proto::v1;
use janitor_tests::*;
use serde_json::json;
use std::io::{Read, Write};
use tonic::Code;

#[test]
fn limits_bind_every_call_that_acts() {
    let controller = Controller::start();
    let (node7, node8) = (controller.node("node7", ""), controller.node("node8", ""));
    controller.ctl("node label node7 ring=canary").exits(0);
    let (orphan, healthy, elsewhere) = (node7.orphan(0, ""), node7.nohup(1), node8.orphan(0, ""));
    let otto = Person::with(
        &controller,
        "otto",
        "--role operator --only-orphans --labels ring=canary",
    );

    limits_are_shown(&controller, &otto, &node7);
    others_are_out_of_reach(&otto, &healthy);
    an_approval_is_checked_again(&controller, &otto);
    keeps_are_set_listed_and_ended(&controller, &otto, &node7, &orphan);
    otto.ctl("reclaim --all --yes")
        .exits(0)
        .says("freed 4.0 GiB");
    assert_eq!(
        [&orphan, &healthy, &elsewhere].map(Process::is_alive),
        [false, true, true]
    );
    an_admin_cannot_widen_their_limits(&controller);
    an_admin_of_orphans_forces_nothing_else(&controller, &healthy);
    rights_end_with_their_date(&controller, &otto);
}

fn limits_are_shown(controller: &Controller, otto: &Person, node: &Node) {
    let limits =
        json!({ "only_orphans": true, "nodes": [], "labels": { "ring": "canary" }, "until": null });
    let me = otto.ctl("whoami --json").json();
    assert_eq!(
        (&me["name"], &me["role"], &me["limits"]),
        (&json!("otto"), &json!("operator"), &limits)
    );
    otto.ctl("whoami")
        .exits(0)
        .says("only orphans; only on nodes with ring=canary");
    assert_eq!(
        controller.ctl("user list --json").json()["users"][1]["limits"],
        limits
    );
    controller.ctl("user list").exits(0).says("only orphans");
    let csv = controller.ctl("user list --csv").exits(0).stdout;
    assert_eq!(csv.lines().next(), Some("name,role,created_at,revoked_at"));
    assert_eq!(
        node.ctl("whoami --json").json()["uid"],
        nix::unistd::geteuid().as_raw()
    );

    for (flags, why) in [
        ("--until 2001-01-01", "has passed"),
        ("--nodes node[1-", "has a `[` with no `]`"),
        ("--nodes *", "`*` is every node"),
        ("", "say what to change"),
    ] {
        controller
            .ctl(&format!("user limit otto {flags}"))
            .complains(2, why);
    }
    controller
        .ctl("user limit nobody --only-orphans")
        .complains(1, "has no certificate");
    controller
        .ctl("user limit admin --until 1h")
        .complains(3, "the last admin without limits");
    controller
        .ctl("user add typo --nodes nod7")
        .exits(0)
        .says("no node fits");
    controller
        .ctl("user add bob --role boss")
        .exits(2)
        .says("choose from viewer, operator, admin");
}

fn others_are_out_of_reach(otto: &Person, healthy: &Process) {
    for (words, why) in [
        (
            "reclaim node8 --yes",
            "acting on node8 is beyond otto's limits",
        ),
        (
            "unpin node[7-8] --yes",
            "acting on node8 is beyond otto's limits",
        ),
        (
            "keep 1 --node node8",
            "acting on node8 is beyond otto's limits",
        ),
        (
            "reclaim node7 --include idle --yes",
            "--include idle is beyond otto's limits",
        ),
        (
            "pause",
            "pausing or resuming policy needs the role admin, and otto has operator",
        ),
        (
            "reset node7 --gpu 0 --yes",
            "resetting a GPU needs the role admin, and otto has operator",
        ),
    ] {
        otto.ctl(words).complains(3, why);
    }
    otto.ctl(&format!("keep {} --node node7", healthy.pid))
        .exits(3)
        .says("otto may act only on orphans");
    otto.ctl("ps node8").exits(0).says("orphan");
}

fn an_approval_is_checked_again(controller: &Controller, otto: &Person) {
    let made = otto.ctl("reclaim node7 --dry-run --json").json();
    let plan = made["plan"]["id"].as_str().unwrap().to_owned();
    controller.ctl("node label node7 ring=stable").exits(0);
    let refusal = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut control =
            v1::control_client::ControlClient::new(otto.credentials().dial().await.unwrap());
        control
            .approve(v1::ApproveRequest { plan })
            .await
            .unwrap_err()
    });
    assert_eq!(refusal.code(), Code::PermissionDenied, "{refusal:?}");
    controller
        .ctl("user limit otto --lift labels --nodes node7 --reason moved")
        .exits(0)
        .says("otto's limits: only orphans; only on node7");
    assert_eq!(controller.audit("user-limit")[0].reason, "moved");
}

fn keeps_are_set_listed_and_ended(
    controller: &Controller,
    otto: &Person,
    node: &Node,
    orphan: &Process,
) {
    let keep = |flags: &str| {
        otto.ctl(&format!("keep {} --node node7 {flags}", orphan.pid))
            .exits(0)
    };
    keep("--for 30d --reason evidence")
        .says("the policy allows at most 1d")
        .says(&format!("keeping pid {} for 1d", orphan.pid));
    for listed in [otto.ctl("keeps --json"), node.ctl("keeps --json")] {
        let keeps = listed.json()["keeps"].take();
        let [kept] = &keeps.as_array().unwrap()[..] else {
            panic!("{keeps}")
        };
        assert_eq!(
            json!([kept["node"], kept["pids"], kept["by"], kept["reason"]]),
            json!(["node7", [orphan.pid], "otto", "evidence"])
        );
        let until: jiff::Timestamp = kept["until"].as_str().unwrap().parse().unwrap();
        assert_eq!(until.duration_since(jiff::Timestamp::now()).as_hours(), 23);
    }
    otto.ctl("keeps --csv").exits(0).says("node7,online,");
    otto.ctl("reclaim node7 --yes")
        .exits(3)
        .says("asked to keep it");
    keep("--for 0s").says("not keeping");
    otto.ctl("keeps").exits(0).says("no job is kept");
    let entries = controller.audit("keep");
    assert!(
        entries.len() == 2 && entries.iter().all(|it| it.by == "otto"),
        "{entries:?}"
    );
    node.ctl("keep 1 --node node7")
        .complains(2, "--node needs a controller");
}

fn an_admin_cannot_widen_their_limits(controller: &Controller) {
    let ada = Person::with(controller, "ada", "--role admin");
    let way_back = ada.ctl("user add alias --role admin").exits(0).stdout;
    controller
        .ctl("user limit ada --nodes node[1-7] --until 1h")
        .exits(0)
        .says("revoked 1 token that ada had made");
    ada.login(&way_back, "--replace")
        .complains(3, "not known here");
    for words in [
        "user limit ada --lift all",
        "user limit ada --until 2h",
        "user limit ada --nodes node*",
        "user add ada --role admin --replace --nodes node8",
        "user add alias --role admin --until 2h",
        "user add admin --role viewer --replace",
        "user limit admin --only-orphans",
        "user revoke otto",
        "user grant otto park",
        "token create",
        "node label node8 ring=canary",
        "node remove node8 --yes",
        "maintenance node8 on",
        "pause",
        "pause node8",
        "ca rotate",
    ] {
        ada.ctl(words).complains(3, "is beyond ada's limits");
    }
    ada.ctl("pause node7").exits(0);
    ada.ctl("resume node7").exits(0);
    ada.ctl("pause node7").exits(0);
    ada.ctl("resume node7").exits(0);
    let token = ada
        .ctl("user add bea --role operator --nodes node7")
        .exits(0);
    let bea = Person(ada.0.with_file_name("bea.toml"));
    bea.login(&token.stdout, "").exits(0);
    let limits = |person: &Person| person.ctl("whoami --json").json()["limits"].take();
    assert_eq!(limits(&bea)["until"], limits(&ada)["until"]);
    ada.ctl("user revoke bea").exits(0);

    let before = limits(&ada);
    let token = controller
        .ctl("user add ada --role admin --replace")
        .exits(0);
    ada.login(&token.stdout, "--replace").exits(0);
    assert_eq!(limits(&ada), before);
}

fn an_admin_of_orphans_forces_nothing_else(controller: &Controller, healthy: &Process) {
    let olga = Person::with(controller, "olga", "--role admin --only-orphans");
    olga.ctl(&format!(
        "reclaim node7 --pid {} --force --yes",
        healthy.pid
    ))
    .exits(3)
    .says("olga may act only on orphans");
    for words in ["maintenance node7 on", "resume", "node remove node7 --yes"] {
        olga.ctl(words).complains(3, "is beyond olga's limits");
    }
    assert!(healthy.is_alive());
}

fn rights_end_with_their_date(controller: &Controller, otto: &Person) {
    let link = otto.ctl("web --print").exits(0).stdout;
    let (address, path) = link
        .trim()
        .trim_start_matches("http://")
        .split_once('/')
        .unwrap();
    let welcome = get(address, path, "");
    let cookie = welcome
        .split_once("set-cookie: ")
        .unwrap()
        .1
        .split(';')
        .next()
        .unwrap();
    assert!(get(address, "", cookie).starts_with("HTTP/1.0 200"));

    // On a busy machine the second can pass on the way, and the time is then refused.
    until("the end is set", || {
        (controller.ctl("user limit otto --until 1s").code == 0).then_some(())
    });
    until("the login has ended", || {
        get(address, "", cookie)
            .starts_with("HTTP/1.0 401")
            .then_some(())
    });
    for words in ["nodes", "web --print", "reclaim node7 --yes"] {
        otto.ctl(words).complains(3, "otto's rights ended at");
    }
    otto.ctl("whoami").exits(0).says("your rights have ended");
    controller
        .ctl("user limit otto --until 2999-01-31")
        .exits(0);
    otto.ctl("nodes").exits(0);
}

fn get(address: &str, path: &str, cookie: &str) -> String {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let request = format!("GET /{path} HTTP/1.0\r\nCookie: {cookie}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}
