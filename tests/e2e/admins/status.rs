use super::{login, orphan};
use crate::policy::RULE;
use janitor_tests::*;

/// Such as "blind n1".
fn concerns(controller: &Controller) -> Vec<String> {
    let all = controller.ctl("status --json").json()["concerns"].take();
    let name = |it: &serde_json::Value| {
        format!(
            "{} {}",
            it["kind"].as_str().unwrap(),
            it["node"].as_str().unwrap_or("-")
        )
    };
    // The tests may run in a container, or without root.
    all.as_array()
        .unwrap()
        .iter()
        .map(name)
        .filter(|it| !it.starts_with("partial"))
        .collect()
}

#[track_caller]
fn wait_for(controller: &Controller, expected: &[&str]) {
    until(&format!("the concerns are {expected:?}"), || {
        (concerns(controller) == expected).then_some(())
    });
}

#[test]
fn it_lists_what_needs_a_person_and_its_commands_mend_it() {
    let hook = Receiver::http(0);
    let controller = Controller::configured(&format!(
        "silent_after = '1s'\n[[webhook]]\nurl = 'http://{}'\nto = 'admins'",
        hook.address
    ));
    let (mut gone, blind, leaky) = (
        controller.node("n1", ""),
        controller.node("n2", ""),
        controller.node("n3", ""),
    );
    wait_for(&controller, &[]);

    gone.agent = None;
    blind
        .sim
        .change(|machine| machine.gpus[0].lost = true)
        .unwrap();
    leaky
        .sim
        .change(|machine| machine.gpus[1].leaks = true)
        .unwrap();
    super::job(&leaky, "bob", 1, 2048).kill();
    let heirs = [
        orphan(&leaky, "alice", 0, ""),
        orphan(&leaky, "alice", 0, ""),
    ];
    controller.ctl("pause n3").exits(0);
    wait_for(
        &controller,
        &[
            "offline n1",
            "blind n2",
            "stuck-memory n3",
            "leak n3",
            "paused n3",
        ],
    );
    controller
        .ctl("status")
        .says("the policy's mode is `observe`");
    controller
        .ctl("resume")
        .exits(0)
        .says("until `janitorctl resume n3`");
    hook.wait_for("fell silent: n1");
    assert!(
        hook.wait_for("went blind: n2")
            .contains("fallen off the bus")
    );
    let shown = controller
        .ctl("status")
        .exits(0)
        .says("2 nodes online")
        .says("2.0 GiB is stuck on n3 GPU 1");
    for command in shown
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("    janitorctl "))
    {
        controller.ctl(command).exits(0);
    }
    leaky
        .ctl("status")
        .exits(0)
        .says("janitorctl --local explain --gpu 1");

    controller
        .apply(&format!("mode = 'enforce'\n[limits]\nbreaker = 1\n{RULE}"))
        .exits(0);
    controller.wait_for_audit("breaker-trip", 1);
    controller.ctl("pause").exits(0);
    gone.start_agent("");
    blind
        .sim
        .change(|machine| machine.gpus[0].lost = false)
        .unwrap();
    wait_for(
        &controller,
        &["breaker -", "stuck-memory n3", "leak n3", "paused -"],
    );
    let viewers = login(&controller, "vera", "viewer")("status")
        .exits(0)
        .says("ask an admin");
    assert!(!viewers.stdout.contains("rearm"), "{}", viewers.stdout);
    hook.wait_for("came back: n1");
    hook.wait_for("can see again: n2");

    controller.ctl("policy rearm --yes").exits(0);
    controller.ctl("resume").exits(0);
    heirs.iter().for_each(Process::wait);
    wait_for(&controller, &["stuck-memory n3"]);
    assert_eq!(
        ["went blind", "came back", "was killed"].map(|text| hook.with(text).len()),
        [1, 1, 0]
    );
}
