//! Limits, keeps from afar and a rotation of the CA, with programs that know of none of them.

use crate::Version::Released;
use crate::leak;
use crate::upgrade::log_in;
use janitor_proto::credentials::Credentials;
use janitor_tests::*;
use std::path::Path;

fn released_ctl(config: &Path, words: &str) -> Ran {
    Released.runs(|| {
        run(program("janitorctl")
            .arg("--config")
            .arg(config)
            .args(words.split(' ')))
    })
}

/// Returns once a released agent, started afresh, has its link.
fn start_released(node: &mut Node, flags: &str) {
    Released.runs(|| node.start_agent(flags));
    node.agent
        .as_mut()
        .unwrap()
        .wait_for("connected to the controller");
}

#[test]
fn released_programs_obey_limits_and_work_through_a_rotation() {
    let controller = Controller::start();
    let (mut upgraded, mut forgotten) = (Node::new(), Node::new());
    let token = controller.token("");
    start_released(&mut upgraded, &format!("--node-name node7 --join {token}"));
    start_released(&mut forgotten, &format!("--node-name node8 --join {token}"));
    let token = controller
        .ctl("user add otto --role admin --nodes node7")
        .stdout;
    let otto = Released.runs(|| log_in(&controller, &token));
    for words in ["reclaim node8 --yes", "token create"] {
        released_ctl(&otto, words).complains(3, "is beyond otto's limits");
    }
    released_ctl(&otto, "user add ada --role admin").exits(0);
    let tokens = controller.ctl("token list --json").json();
    assert_eq!(tokens["tokens"][1]["limits"]["nodes"][0], "node7");
    let orphan = leak(&upgraded, "alice", 0);
    controller
        .ctl(&format!("keep {} --node node7", orphan.pid))
        .complains(1, "node7's agent is too old to set or end a keep");

    controller.ctl("ca rotate").exits(0);
    renews_under_the_old_pin(&mut upgraded);
    released_ctl(&otto, "reclaim node7 --yes")
        .exits(0)
        .says("freed 4.0 GiB");
    controller
        .ctl("ca status")
        .exits(0)
        .says("node7 (node): its agent is too old to learn a new CA: upgrade it")
        .says("otto runs `janitorctl whoami` with an up-to-date janitorctl");
    controller
        .ctl("ca retire")
        .complains(3, "still needed by node7, node8, otto");

    upgraded.start_agent("");
    run(program("janitorctl")
        .arg("--config")
        .arg(&otto)
        .arg("whoami"))
    .exits(0);
    until("only node8 is left", || {
        let left = controller.ctl("ca status --json").json()["left"].take();
        (left.as_array().unwrap().len() == 1).then_some(())
    });
    controller
        .ctl("ca retire --force")
        .exits(0)
        .says("node8 (node): restart its agent with a token");
    controller.wait_for("node8", false);
    released_ctl(&otto, "ps node7").exits(0);
    start_released(
        &mut forgotten,
        &format!("--join {}", controller.token("--replace")),
    );
}

/// It takes a certificate from the new CA, and connects with that, while it still pins the old one.
fn renews_under_the_old_pin(node: &mut Node) {
    let file = node.path("state/credentials.toml");
    node.agent = None;
    let old = Credentials {
        renew_after: None,
        ..Credentials::load(&file).unwrap()
    };
    old.save(&file).unwrap();
    start_released(node, "");
    let renewed = until("it has renewed", || {
        Credentials::load(&file)
            .ok()
            .filter(|now| now.certificate != old.certificate)
    });
    assert_eq!(renewed.ca, old.ca);
    start_released(node, "");
}
