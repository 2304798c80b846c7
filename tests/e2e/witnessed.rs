//! Verdicts from how a parent ended, and idle and stalled jobs.

use janitor_domain::report::{Group, Verdict};
use janitor_tests::{Controller, Node, Process, until};
use std::io::Write;
use std::net::TcpStream;

fn group(node: &Node, process: &Process) -> Group {
    node.report()
        .groups
        .into_iter()
        .find(|group| group.involves(process.pid))
        .unwrap()
}

fn configured(controller: &Controller, config: &str) -> Node {
    let mut node = Node::new();
    node.configure(config);
    controller.enrol(&mut node, "n1", "");
    node
}

#[test]
fn a_crashed_parent_alone_is_out_of_reach_of_rules_and_of_a_bare_include() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    let [parent, worker] = node.start(
        "fork[ exec=python alloc=0:900 as=worker ] as=parent",
        ["parent", "worker"],
    );
    node.report();
    parent.kill();
    let seen = group(&node, &worker);
    assert_eq!((seen.verdict, seen.only_by_pid), (Verdict::Suspect, true));
    assert!(
        seen.evidence[0].contains("died of signal 9"),
        "{:?}",
        seen.evidence
    );

    let rule = |action| {
        format!(
            "[[rule]]\nname = '{action}'\nverdict = 'suspect'\nafter = '0s'\naction = '{action}'\n"
        )
    };
    controller
        .apply(&format!(
            "mode = 'enforce'\n{}{}",
            rule("reclaim"),
            rule("notify")
        ))
        .exits(0);
    controller.wait_for_audit("notify", 1);
    controller
        .ctl("reclaim n1 --include suspect,busy --yes")
        .says("it takes --pid");
    assert!(worker.is_alive() && controller.audit("reclaim").is_empty());
    controller
        .ctl(&format!(
            "reclaim n1 --pid {} --include suspect,busy --yes",
            worker.pid
        ))
        .exits(0);
    worker.wait();
}

#[test]
#[ignore = "needs root, for the kernel's process events"]
fn an_allocator_that_no_scan_saw_is_judged_by_how_it_ended() {
    let mut node = Node::new();
    node.start_agent("");
    node.report();
    for (end, verdict, words) in [
        ("crash", Verdict::Orphan, "died of signal 9"),
        ("exit", Verdict::Suspect, "exited with 0"),
    ] {
        let [heir] = node.start(
            &format!("fork[ exec=python alloc=0:900 fork[ as={end} ] {end} ]"),
            [end],
        );
        let seen = until("the allocator's end is known", || {
            Some(group(&node, &heir)).filter(|it| it.evidence.concat().contains(words))
        });
        assert_eq!(seen.verdict, verdict, "{:?}", seen.evidence);
    }
}

#[test]
fn a_plan_says_when_the_parents_end_was_not_seen() {
    let node = Node::new();
    node.orphan(0, "");
    node.ctl("reclaim --dry-run")
        .says("was not seen: no agent was watching");
}

#[test]
fn a_stalled_orphan_is_busy_unless_stalled_jobs_are_included() {
    let controller = Controller::start();
    let node = configured(&controller, "stalled_after = '2s'");
    let [_, hung, working] = ["spinning as=live", "spinning as=hung", "working as=working"].map(|steps| {
        let name = steps.split_once('=').unwrap().1;
        let worker = format!("fork[ env=TORCHELASTIC_RUN_ID={name} setsid exec=python alloc=0:900:{steps} ] as=launcher-{name}");
        let [launcher, rank] = node.start(&worker, [&format!("launcher-{name}"), name]);
        node.report();
        if name != "live" {
            launcher.kill();
        }
        rank
    });
    until("two are stalled", || {
        let groups = controller.report("n1").groups;
        (groups.iter().filter(|it| it.stalled_ms.is_some()).count() == 2).then_some(())
    });
    controller.ctl("ps").says("stalled");
    controller
        .ctl("reclaim n1 --yes")
        .says("add --include stalled");
    let plan = controller
        .ctl("reclaim n1 --include stalled --dry-run --json")
        .json();
    let targets = plan["plan"]["nodes"][0]["targets"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(targets.iter().map(|it| &it["processes"][0]["pid"])),
        [hung.pid]
    );

    let policy = janitor_domain::policy::DEFAULT
        .replace("\"observe\"", "\"enforce\"")
        .replace("warn = \"30m\"", "warn = \"1s\"");
    controller.apply(&policy).exits(0);
    hung.wait();
    assert_eq!(controller.wait_for_audit("warn", 1).len(), 1);
    assert_eq!(
        controller.wait_for_audit("notify", 1)[0].by,
        "rule:stalled-jobs"
    );
    assert!(working.is_alive() && node.process("live").is_alive());
}

#[test]
fn a_server_is_idle_only_without_traffic_and_a_rule_finds_a_forgotten_nohup_job() {
    let controller = Controller::start();
    let node = configured(&controller, "idle_after = '4s'");
    node.start("alloc=0:900 as=server serve=tcp", []);
    let server = node.process("server");
    let port: u16 = until("it listens", || {
        std::fs::read_to_string(node.sim.0.join("pids/tcp-service"))
            .ok()?
            .parse()
            .ok()
    });
    let forgotten = node.nohup(1);
    controller.apply("[[rule]]\nname = 'forgotten'\nverdict = 'detached'\nidle_for = '5s'\nafter = '0s'\naction = 'notify'").exits(0);

    let mut lasting = TcpStream::connect(("127.0.0.1", port)).unwrap();
    until("the quiet job has idled for twice the limit", || {
        let sent = std::time::Instant::now();
        lasting.write_all(b"request").unwrap();
        // If this test itself was held up, the server has rightly become idle.
        let verdict = group(&node, &server).verdict;
        assert!(
            verdict == Verdict::Active || sent.elapsed().as_secs() >= 3,
            "{verdict}"
        );
        (group(&node, &forgotten).idle_ms > 8000).then_some(())
    });
    assert_eq!(
        controller.wait_for_audit("notify", 1)[0].by,
        "rule:forgotten"
    );
    until("the server is idle", || {
        (group(&node, &server).verdict == Verdict::Idle).then_some(())
    });
}
