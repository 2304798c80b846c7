//! Parking by rule, and the right to park.

use super::jobs::{Job, request};
use super::*;
use janitor_domain::act::outcome::Status;

fn rule(more: &str) -> String {
    format!(
        "[[rule]]\nname = 'forgotten'\nverdict = ['idle', 'detached', 'active']\nidle_for = '1s'\nafter = '0s'\naction = 'park'\n{more}\n"
    )
}

fn fleet(config: &str) -> (Controller, Node) {
    let (controller, mut node) = (Controller::configured(config), roomy_node());
    controller.enrol(&mut node, "n1", "");
    (controller, node)
}

fn wait_until_parked(node: &Node, job: &Job) {
    until("a rule has parked it", || {
        (node.used_mib(0) == 0 && node.sim.cuda_state(job.pid) == CHECKPOINTED).then_some(())
    });
}

#[test]
fn a_rule_warns_parks_a_named_server_with_its_workers_and_backs_off_once_it_wakes() {
    let hook = Receiver::http(0);
    let (controller, mut node) = fleet(&format!("[[webhook]]\nurl = 'http://{}'", hook.address));
    let job = Job::start(&node, "http jax workers");
    let worker = node.process("worker");
    controller
        .apply(&format!("mode = 'enforce'\n{}", rule("")))
        .exits(0)
        .says("selects no group");
    let named = rule("command = 'job.py *jax'\nwarn = '1s'");
    controller.apply(&named).exits(0);
    controller.wait_for_audit("would-park", 1);
    let backtest = format!("policy backtest {} --since 1h", again(&controller, &named));
    until("the replay has it", || {
        controller
            .ctl(&backtest)
            .stderr
            .contains("made up to 1 parking")
            .then_some(())
    });
    // It may be caught between two waits, which is refused. Then the rule is to try again at once.
    controller
        .apply(&format!(
            "mode = 'enforce'\nparking.back_off = '0s'\n{named}"
        ))
        .exits(0);
    hook.wait_for("will be parked in RAM in 1s");
    let notice = hook.wait_for("was parked");
    controller
        .apply(&format!("mode = 'enforce'\n{named}"))
        .exits(0);
    let tries = controller.audit("park").len();
    let outcomes = controller.wait_for_audit("outcome", tries);
    let carried_out = outcomes
        .iter()
        .filter_map(|entry| entry.outcome.as_ref())
        .filter(|outcome| outcome.status != Status::Refused);
    assert_eq!(carried_out.count(), 1, "{outcomes:?}");
    assert!(
        notice.contains("restored by itself") && !notice.contains("synchronize"),
        "{notice}"
    );
    wait_until_parked(&node, &job);
    assert_eq!(
        summary(group_of(&controller.report("n1"), &worker)),
        "parked 3p 0M on 0"
    );

    controller
        .ctl("explain n1")
        .says("rule:forgotten parked it");
    node.agent.as_mut().unwrap().crash();
    request(&mut job.connect());
    node.start_agent("");
    let woken = controller.wait_for_audit("unpark", 1).remove(0);
    assert!(
        woken.by == "agent@n1" && woken.reason.starts_with("it has woken: input on port"),
        "{woken:?}"
    );
    until("the rule holds back", || {
        let preview = controller.ctl(&format!(
            "policy apply {} --dry-run",
            again(&controller, &named)
        ));
        preview
            .stdout
            .contains("it was parked or tried lately")
            .then_some(())
    });
    assert_eq!(
        (controller.audit("park").len(), worker.is_alive()),
        (tries, true)
    );
    let history = controller.ctl("history n1 --json").json();
    assert!(
        history["holdings"][0]["parked_gib_hours"].as_f64().unwrap() > 0.0,
        "{history}"
    );
    let usage = controller.ctl("usage --json").json();
    assert!(
        usage["usage"][0]["parked_gib_hours"].as_f64().unwrap() > 0.0,
        "{usage}"
    );

    controller
        .apply(&format!(
            "mode = 'enforce'\n[parking]\nback_off = '0s'\n{named}"
        ))
        .exits(0);
    wait_until_parked(&node, &job);
}

/// A file that differs from the policy in force only by a comment.
fn again(controller: &Controller, rules: &str) -> String {
    let file = controller.folder.path().join("again.toml");
    std::fs::write(&file, format!("# Again.\nmode = 'enforce'\n{rules}")).unwrap();
    file.display().to_string()
}

#[test]
fn the_node_refuses_an_untried_library_and_too_much_ram_until_the_site_allows_them() {
    let (controller, node) = fleet("");
    put(
        &node,
        "proc/meminfo",
        "MemTotal: 15728640 kB\nMemAvailable: 15728640 kB",
    );
    let job = Job::start(&node, "http tensorflow");
    let apply = |parking: &str| {
        let rule = rule("command = 'job.py'");
        controller.apply(&format!("mode = 'enforce'\n[limits]\nper_node = 100\n[parking]\nback_off = '0s'\n{parking}\n{rule}")).exits(0)
    };
    let wait_for_refusal = |why: &str| {
        until(why, || {
            controller
                .audit("outcome")
                .iter()
                .any(|it| it.summary.contains(why))
                .then_some(())
        });
        assert_eq!(node.used_mib(0), 8200);
    };
    apply("");
    wait_for_refusal("list \"tensorflow\" in the policy's");
    apply("libraries = 'TensorFlow'");
    wait_for_refusal("would take 8.0 GiB of the node's RAM, and may take 7.5 GiB");
    apply("libraries = 'TensorFlow'\nmax_ram = '8GiB'");
    wait_until_parked(&node, &job);
}

#[test]
fn an_operator_parks_only_once_it_is_granted() {
    let (controller, node) = fleet("");
    let job = Job::start(&node, "http");
    let (token, file) = (
        controller.ctl("user add olga --role operator").stdout,
        node.path("olga.toml"),
    );
    put(&node, "token", &token);
    let typed = std::fs::File::open(node.path("token")).unwrap();
    run(program("janitorctl")
        .args(["login", "--config"])
        .arg(&file)
        .stdin(typed))
    .exits(0);
    let as_olga = |words: &str| {
        run(program("janitorctl")
            .arg("--config")
            .arg(&file)
            .args(words.split(' ')))
    };
    let park = format!("park n1 --pid {} --yes", job.pid);
    as_olga(&park).complains(3, "needs the role admin");
    as_olga("user grant olga park").complains(3, "needs the role admin");
    controller
        .ctl("user grant admin park")
        .complains(1, "not an operator");

    controller.ctl("user grant olga park").exits(0);
    controller.ctl("user list").says("park");
    as_olga(&format!("{park} --force")).complains(3, "needs the role admin");
    until("it is quiet, and parked", || {
        (as_olga(&park).code == 0).then_some(())
    });
    as_olga("unpark n1 --all").exits(0).says("restored");
    controller.ctl("user ungrant olga park").exits(0);
    as_olga(&park).complains(3, "needs the role admin");
    assert_eq!(controller.audit("user-grant").len(), 2);
}
