//! Unpinning as people and rules ask for it.

use super::*;
use janitor_domain::report::Verdict;

const UNPIN_RULE: &str =
    "[[rule]]\nname = 'heirs'\nverdict = ['orphan', 'suspect']\nafter = '1s'\naction = 'unpin'\n";

fn fleet_with_a_hook() -> (Controller, Node, Receiver) {
    let hook = Receiver::http(0);
    let controller =
        Controller::configured(&format!("[[webhook]]\nurl = 'http://{}'", hook.address));
    let node = controller.node("n1", "");
    (controller, node, hook)
}

#[test]
fn a_busy_heir_is_offered_unpinned_and_then_left_in_peace() {
    let (controller, node, hook) = fleet_with_a_hook();
    let (heir, healthy) = (node.orphan(0, "spin"), node.nohup(0));
    until("it is busy", || {
        (group_of(&node.report(), &heir).busy == Some(true)).then_some(())
    });
    let command = format!("janitorctl unpin n1 --pid {}", heir.pid);
    controller
        .ctl("reclaim n1 --yes")
        .exits(3)
        .says("add --unpin")
        .says(&command);
    controller.ctl("explain n1").exits(0).says(&command);
    controller
        .apply("[[rule]]\nname = 'tell'\nverdict = 'orphan'\nafter = '0s'\naction = 'notify'")
        .exits(0);
    hook.wait_for(&format!("janitorctl --local unpin --pid {}", heir.pid));

    controller
        .ctl("unpin n1 --gpu 1 --yes")
        .exits(0)
        .says("nothing to unpin");
    controller
        .ctl("unpin n1 --gpu 0 --dry-run")
        .exits(0)
        .says("would unpin 1 process to free 4.0 GiB");
    controller
        .ctl("unpin n1 --gpu 0")
        .exits(3)
        .says("give --yes");
    assert!(has_gpu_descriptors(&heir));
    let done = controller
        .ctl("unpin n1 --gpu 0 --yes --reason ticket-7 --json")
        .exits(0)
        .json();
    let outcome = &done["orders"][0]["outcome"];
    assert_eq!(
        outcome["processes"],
        serde_json::json!([{"pid": heir.pid, "fate": "unpinned"}])
    );
    assert_eq!(
        (&outcome["status"], &outcome["freed_bytes"]),
        (&"freed".into(), &(4104u64 << 20).into())
    );
    assert_eq!(node.used_mib(0), 2056);
    assert!(has_gpu_descriptors(&healthy));

    hook.wait_for("was unpinned from a dead job's GPU memory, and runs on");
    controller
        .ctl("history n1")
        .says("unpinned by admin (order 1)");
    controller
        .ctl("order 1")
        .says("unpin on n1")
        .says("ticket-7")
        .says("unpinned");
    assert_eq!(controller.audit("unpin").len(), 1);
    controller
        .ctl("reset n1 --gpu 0 --dry-run")
        .exits(3)
        .says(&format!("pid {}", heir.pid));
    controller.ctl("check n1 --after 0s").exits(0);
    controller.ctl("explain n1").says("it holds only mappings");
    controller
        .ctl("unpin n1 --yes")
        .exits(0)
        .says("nothing to unpin");

    // The rule kills a later orphan, so it has had its chance at this one.
    let greedy = "mode = 'enforce'\n[[rule]]\nname = 'all'\nverdict = ['orphan', 'suspect']\nbusy = 'any'\nafter = '0s'\naction = 'reclaim'";
    controller
        .apply(greedy)
        .exits(0)
        .says("it selects no group");
    node.orphan(1, "").wait();
    assert!(heir.is_alive());
    assert_eq!(controller.audit("reclaim").len(), 1);
}

#[test]
fn reclaim_with_unpin_kills_the_quiet_and_unpins_the_rest_in_one_order() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    let heirs = ["", "spin", "setsid"].map(|steps| {
        let steps = format!("alloc=0:4096 fork[ {steps} as=heir ] as=job");
        let [job, heir] = node.start(&steps, ["job", "heir"]);
        node.report();
        job.kill();
        heir
    });
    until("the first is quiet", || {
        let plan = controller.ctl("reclaim n1 --unpin --dry-run").exits(0);
        plan.stderr
            .contains("kill 1 process and unpin 2 processes to free 12.0 GiB")
            .then_some(())
    });
    controller
        .ctl("reclaim n1 --unpin --yes")
        .exits(0)
        .says("freed 12.0 GiB")
        .says("unpinned 2 processes");
    assert_eq!(heirs.each_ref().map(Process::is_alive), [false, true, true]);
    assert_eq!(node.used_mib(0), 0);
    let history = controller.ctl("history n1").exits(0).stdout;
    let count = |ending: &str| {
        history
            .matches(&format!("{ending} by admin (order 1)"))
            .count()
    };
    assert_eq!([count("reclaimed"), count("unpinned")], [1, 2], "{history}");
    controller
        .ctl(&format!("audit --pid {}", heirs[2].pid))
        .says("freed 12.0 GiB");
    controller
        .ctl("reclaim n1 --gpu 0 --unpin --reset --yes")
        .exits(2);
}

#[test]
fn nothing_but_a_sure_heir_is_unpinned_even_by_force() {
    let node = Node::new();
    let [job, fork] = node.start("alloc=0:1024 fork[ as=fork ] as=job", ["job", "fork"]);
    let [first, own] = node.start(
        "alloc=1:512 fork[ alloc=1:512 as=own ] as=first",
        ["first", "own"],
    );
    first.kill();
    let monitor = node.monitor(0, "");
    let refusals = [
        (&job, "it has a live context"),
        (&fork, "it has a live context"),
        (&own, "it has a live context"),
        (&monitor, "it may not be an heir"),
    ];
    assert_eq!(group_of(&node.report(), &monitor).verdict, Verdict::Suspect);
    for (process, why) in refusals {
        node.ctl(&format!("unpin --pid {} --force --yes", process.pid))
            .exits(3)
            .says(why);
    }
    node.ctl("reclaim --unpin --dry-run")
        .says("nothing to reclaim");
    assert!(
        refusals
            .iter()
            .all(|(process, _)| has_gpu_descriptors(process))
    );
}

#[test]
fn keeps_exemptions_and_observe_only_protect_as_from_a_kill() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    let heir = node.orphan(0, "spin");
    let is_refused = |why: &str| {
        for command in ["unpin n1 --yes", "reclaim n1 --unpin --yes"] {
            controller.ctl(command).exits(3).says(why);
        }
        assert!(
            !controller
                .ctl("reclaim n1 --dry-run")
                .stderr
                .contains("unpin")
        );
        assert!(has_gpu_descriptors(&heir));
    };
    let owner = group_of(&node.report(), &heir).owner.clone();
    controller
        .apply(&format!("[[exempt]]\nname = 'staff'\nuser = '{owner}'"))
        .exits(0);
    is_refused("the policy exempts it");
    controller.apply("mode = 'observe'").exits(0);

    node.ctl(&format!("keep {} --for 1h", heir.pid)).exits(0);
    is_refused("asked to keep it");
    let observer = controller.node("n2", "--observe-only");
    observer.orphan(0, "");
    controller
        .ctl("unpin n2 --yes --force")
        .exits(3)
        .says("--observe-only");
    controller
        .ctl("unpin n1 --yes --force")
        .exits(0)
        .says("freed 4.0 GiB");
}

#[test]
fn an_unpin_rule_records_and_then_acts_before_a_later_rule_can_kill() {
    let (controller, node, hook) = fleet_with_a_hook();
    let heir = node.orphan(0, "");
    let rules = format!("{UNPIN_RULE}{}", crate::policy::RULE);
    controller.apply(&rules).exits(0);
    controller.wait_for_audit("would-unpin", 1);
    let backtest = format!(
        "policy backtest {} --since 1h",
        controller.folder.path().join("policy.toml").display()
    );
    until("the replay has it", || {
        controller
            .ctl(&backtest)
            .stderr
            .contains("unpinned up to 1 group")
            .then_some(())
    });
    assert!(has_gpu_descriptors(&heir));

    controller
        .apply(&format!("mode = 'enforce'\n{rules}"))
        .exits(0)
        .says("Right now it would:\n  unpin  n1");
    hook.wait_for("was unpinned");
    controller.ctl("history n1").says("unpinned by rule:heirs");
    assert_eq!((node.used_mib(0), heir.is_alive()), (0, true));
    assert_eq!(
        controller.audit("reclaim").len() + controller.audit("would-reclaim").len(),
        0
    );
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn owners_unpin_their_own_with_an_agent_or_without() {
        let mut node = Node::new();
        node.start_agent("");
        let [job, heir] = node.start(
            "uid=4321 alloc=0:4096 fork[ spin as=heir ] as=job",
            ["job", "heir"],
        );
        job.kill();
        node.ctl_as(4322, "unpin --yes")
            .exits(3)
            .says("it is another user's");
        node.ctl_as(4321, "mine")
            .says(&format!("janitorctl --local unpin --pid {}", heir.pid));
        node.ctl_as(4321, "unpin --yes")
            .exits(0)
            .says("freed 4.0 GiB");
        assert!(heir.is_alive());
        assert!(
            !node
                .ctl_as(4321, "mine --since 1h")
                .stdout
                .contains(&heir.pid.to_string())
        );

        let node = Node::new();
        let [job, heir] = node.start(
            "uid=4321 alloc=0:4096 fork[ spin as=heir ] as=job",
            ["job", "heir"],
        );
        job.kill();
        node.ctl_as(4321, "unpin --yes")
            .exits(0)
            .says("freed 4.0 GiB");
        assert!(heir.is_alive());
    }
}
