//! A fleet in the middle of an upgrade.

use crate::Version::{self, Released, Today};
use crate::{RULE, SUFFIX, leak, wait_for_exemption};
use janitor_tests::*;

/// Today's controller, with a node7 whose agent is of this version.
fn fleet(agent: Version) -> (Controller, Node) {
    let (controller, mut node) = (Controller::start(), Node::new());
    give_room_to_park(&node);
    let flags = format!("--node-name node7 --join {}", controller.token(""));
    agent.runs(|| node.start_agent(&flags));
    controller.wait_for("node7", true);
    assert_eq!(
        controller.ctl("nodes --csv").stdout.contains(SUFFIX),
        agent == Released
    );
    (controller, node)
}

fn through_the_controller(agent: Version, janitorctl: Version) {
    let (controller, node) = fleet(agent);
    let ctl = |words: &str| janitorctl.runs(|| controller.ctl(words)).exits(0);
    let (orphan, healthy) = (leak(&node, "alice", 0), node.nohup(0));
    let [notebook] = node.start("parkable=1:8192 as=notebook", ["notebook"]);

    ctl("ps node7").says("orphan").says("detached");
    let explained = ctl("explain node7 --gpu 0").stdout;
    assert!(has_number(&explained, orphan.pid), "{explained}");
    ctl("reclaim node7 --gpu 0 --yes --reason ticket-12").says("freed 4.0 GiB");
    assert!(!orphan.is_alive() && healthy.is_alive());
    ctl("history node7").says("reclaimed by admin (order 1)");
    ctl("order 1").says("ticket-12").says("freed 4.0 GiB");

    ctl(&format!("park node7 --pid {} --yes --force", notebook.pid));
    assert_eq!(node.used_mib(1), 0);
    ctl("ps node7").says("parked");
    ctl(&format!("unpark node7 --pid {} --yes", notebook.pid));
    assert_eq!(node.used_mib(1), 8200);

    janitorctl
        .runs(|| controller.ctl("reset node7 --gpu 0 --dry-run"))
        .exits(3)
        .says(&format!("pid {}", healthy.pid));
    ctl("maintenance node7 on");
    assert!(node.report().maintenance);
    ctl("maintenance node7 off");
    ctl("audit").says("ticket-12").says("unpark");
    ctl("usage").says("alice");
}

#[test]
fn todays_janitorctl_commands_a_released_agent() {
    through_the_controller(Released, Today);
}

#[test]
fn the_released_janitorctl_commands_todays_agent() {
    through_the_controller(Today, Released);
}

#[test]
fn the_released_janitorctl_commands_a_released_agent_through_todays_controller() {
    through_the_controller(Released, Released);
}

fn on_the_local_socket(agent: Version, janitorctl: Version) {
    let mut node = Node::new();
    agent.runs(|| node.start_agent(""));
    let ctl = |words: &str| janitorctl.runs(|| node.ctl(words));
    let (orphan, kept, healthy) = (
        leak(&node, "alice", 0),
        leak(&node, "bob", 1),
        node.nohup(0),
    );

    assert_eq!(
        summary(group_of(&janitorctl.runs(|| node.report()), &orphan)),
        "orphan/dead-allocator 1p 4096M on 0"
    );
    ctl("gauge").exits(0).says("4096 MiB orphaned");
    ctl("check").exits(2).says("GPU CRITICAL");
    ctl(&format!("keep {} --for 1h", kept.pid)).exits(0);
    ctl("reclaim --gpu 1 --yes")
        .exits(3)
        .says("asked to keep it");
    ctl("reclaim --gpu 0 --yes --reason tidy")
        .exits(0)
        .says("freed 4.0 GiB");
    assert_eq!(
        [&orphan, &kept, &healthy].map(Process::is_alive),
        [false, true, true]
    );
    ctl("mine --since 1h").exits(0).says("tidy");
}

#[test]
fn todays_janitorctl_uses_a_released_agents_socket() {
    on_the_local_socket(Released, Today);
}

#[test]
fn the_released_janitorctl_uses_todays_agents_socket() {
    on_the_local_socket(Today, Released);
}

#[test]
fn policy_reclaims_on_a_released_agent_and_its_exemptions_bind_there() {
    let (controller, node) = fleet(Released);
    let (exempt, healthy) = (leak(&node, "bob", 1), node.nohup(0));
    let policy =
        format!("mode = 'enforce'\n{RULE}warn = '1s'\n[[exempt]]\nname = 'demo'\nuser = 'bob'");
    controller.apply(&policy).exits(0);
    wait_for_exemption(&node);

    let orphan = leak(&node, "alice", 0);
    let outcome = controller.wait_for_audit("outcome", 1).remove(0);
    assert!(
        outcome.by == "rule:orphans" && outcome.summary.starts_with("freed 4.0 GiB"),
        "{outcome:?}"
    );
    Released
        .runs(|| node.ctl("reclaim --yes"))
        .exits(3)
        .says("exempts");
    assert_eq!(
        [&orphan, &exempt, &healthy].map(Process::is_alive),
        [false, true, true]
    );
}

#[test]
fn the_released_janitorctl_runs_todays_fleet() {
    let (controller, node) = fleet(Today);
    let ctl = |words: &str| Released.runs(|| controller.ctl(words)).exits(0);
    ctl("policy show").says("[[rule]]");
    ctl("node label node7 ring=canary");
    ctl("pause node7");
    ctl("nodes").says("ring=canary").says("paused");
    ctl("resume node7");

    let orphan = leak(&node, "alice", 0);
    Released
        .runs(|| controller.apply(&format!("mode = 'enforce'\n{RULE}")))
        .exits(0);
    controller.wait_for_audit("outcome", 1);
    assert!(!orphan.is_alive());
    let policy = controller.folder.path().join("policy.toml");
    ctl(&format!("policy backtest {} --since 1h", policy.display()));
    // The first version is today's default, which has keys that the released program cannot check.
    Released
        .runs(|| controller.ctl("policy rollback 1 --yes"))
        .exits(1)
        .says("unknown key `stalled`");
    Released.runs(|| controller.apply(RULE)).exits(0);
    ctl("policy rollback --yes --reason done");
    ctl("policy history").says("done");
    ctl("audit").says("rule:orphans");

    let token = ctl("user add alice --role viewer").stdout;
    Released.runs(|| crate::upgrade::log_in(&controller, &token));
    ctl("user list").says("alice");
    ctl("token create --uses 1");
    ctl("token list").says("admin");
}

#[test]
fn a_released_agent_is_never_asked_to_unpin() {
    let (controller, node) = fleet(Released);
    let orphan = leak(&node, "alice", 0);
    for command in ["unpin node7 --yes", "reclaim node7 --unpin --yes"] {
        controller.ctl(command).complains(1, "too old to unpin");
        node.ctl(&command.replace(" node7", ""))
            .complains(1, "too old to unpin");
    }
    let rule = RULE.replace("'reclaim'", "'unpin'");
    controller
        .apply(&format!("mode = 'enforce'\n{rule}"))
        .exits(0)
        .says("too old to unpin");
    assert!(orphan.is_alive() && node.used_mib(0) > 0);
}

#[test]
fn the_released_janitorctl_reads_the_record_of_an_unpin() {
    let (controller, node) = fleet(Today);
    let orphan = leak(&node, "alice", 0);
    controller.ctl("unpin node7 --yes").exits(0);
    let ctl = |words: &str| Released.runs(|| controller.ctl(words)).exits(0);
    ctl("history node7").says("released by admin (order 1)");
    ctl("order 1").says("unpin on node7").says("freed 4.0 GiB");
    ctl("audit").says("unpin");
    assert!(orphan.is_alive());
}

#[test]
fn todays_agent_restores_what_the_released_one_parked() {
    let mut node = Node::new();
    give_room_to_park(&node);
    Released.runs(|| node.start_agent(""));
    let [notebook] = node.start("parkable=0:8192 as=notebook", ["notebook"]);
    node.ctl(&format!("park --pid {} --yes --force", notebook.pid))
        .exits(0)
        .says("synchronize()");
    node.start_agent("");
    node.ctl("ps").says("parked");
    node.ctl("maintenance on")
        .exits(0)
        .says("restored 1 parked job");
    assert_eq!(node.used_mib(0), 8200);
}

/// A Helm upgrade replaces both at once, so the agent may come first.
#[test]
fn what_the_released_controller_dropped_is_sent_again_to_todays() {
    let (mut controller, mut node) = (Released.runs(Controller::start), Node::new());
    let token = Released.runs(|| controller.token(""));
    node.start("alloc=0:1024 as=job", ["job"]);
    node.start_agent(&format!("--node-name node7 --join {token}"));
    let stored_group = |controller: &Controller| {
        controller
            .ctl("ps --json")
            .nodes()
            .pop()?
            .report
            .groups
            .pop()
    };
    until(
        "the released controller has it, with all that will change",
        || {
            Released
                .runs(|| stored_group(&controller))
                .filter(|group| group.busy.is_some())
        },
    );
    controller.restart();
    until("today's knows of its parent", || {
        stored_group(&controller).filter(|group| group.has_parent)
    });
}
