//! What a scheduler runs on a node: the epilog, with a stand-in for Slurm, and the health check.

use janitor_tests::*;
use rustix::process::Signal;
use std::process::Command;

fn check(node: &Node, flags: &str, code: i32, text: &str) {
    let ran = node.ctl(&format!("check {flags}")).exits(code).says(text);
    assert_eq!(ran.stdout.lines().count(), 1, "{}", ran.stdout);
}

#[test]
#[ignore = "needs root"]
fn the_check_gives_the_codes_of_nagios_and_kills_nothing() {
    let mut node = Node::new();
    node.start_agent("");
    node.nohup(1);
    check(&node, "", 0, "GPU OK - ");
    node.ctl("check --after soon").exits(3).says("--after");

    let heir = node.orphan(0, "");
    check(&node, "", 2, "| orphaned=4294967296B suspect=0B");
    check(&node, "--after 1h", 1, "GPU WARNING - 4.0 GiB orphaned");
    assert!(heir.is_alive());
    heir.kill();
    check(&node, "", 0, "orphaned=0B");

    node.sim
        .change(|machine| machine.gpus[0].leaks = true)
        .unwrap();
    check(&node, "", 1, "4.0 GiB unexplained");
    node.sim
        .change(|machine| machine.gpus[0].recovery = 1)
        .unwrap();
    check(&node, "", 2, "GPU CRITICAL - ");
}

#[test]
fn a_check_that_cannot_see_is_unknown() {
    let mut node = Node::new();
    node.sim.change(|machine| machine.init_error = 9).unwrap();
    check(&node, "", 3, "GPU UNKNOWN - ");
    node.start_agent("");
    node.agent.as_mut().unwrap().signal(Signal::STOP);
    check(&node, "--deadline 1s", 3, "no answer in 1s");
    node.agent.as_mut().unwrap().crash();
    check(&node, "", 3, "no agent answers");
}

/// The script as Slurm runs it when root's job 41 has ended.
fn epilog(node: &Node) -> Command {
    let mut script = node.prepare(Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../deploy/slurm/epilog"
    )));
    script.env("JANITORCTL", program("janitorctl").get_program());
    script
        .env("JANITOR_AGENT_CONFIG", "/dev/null")
        .env_remove("JANITOR_SOCKET")
        .env_remove("PATH");
    script
        .env("SLURM_JOB_ID", "41")
        .env("SLURM_JOB_USER", "root");
    if node.agent.is_some() {
        script.env("JANITOR_SOCKET", node.path("agent.sock"));
    }
    script
}

#[test]
fn the_janitors_own_trouble_never_fails_the_epilog() {
    let mut node = Node::new();
    run(epilog(&node).env("JANITORCTL", "/nonexistent"))
        .exits(0)
        .says("code 127");
    run(epilog(&node).arg("--no-such-flag"))
        .exits(0)
        .says("code 2");
    run(epilog(&node).env_remove("SLURM_JOB_ID"))
        .exits(0)
        .says("code 2");
    run(epilog(&node).env("JANITOR_EPILOG_SECONDS", "soon"))
        .exits(0)
        .says("was not checked");
    for (script, seconds, code) in [
        ("exit 1", "60", "code 1"),
        ("kill -SEGV $$", "60", "code 139"),
        ("exec sleep 600", "3", "code 124"),
    ] {
        node.stand_in("broken", script);
        run(epilog(&node)
            .env("JANITORCTL", node.path("lib/broken"))
            .env("JANITOR_EPILOG_SECONDS", seconds))
        .exits(0)
        .says(code);
    }

    node.start_agent("");
    node.agent.as_mut().unwrap().signal(Signal::STOP);
    node.ctl("epilog --job 41 --deadline 1s")
        .exits(0)
        .says("not checked in 1s");
    node.agent.as_mut().unwrap().crash();
    run(&mut epilog(&node)).exits(0).says("no agent answers");
}

mod as_root {
    use super::*;

    /// A node whose Slurm says that job 41 is ending and that all others run.
    fn shared_node() -> Node {
        let mut node = Node::new();
        node.stand_in(
            "squeue",
            "echo 41 COMPLETING 0 100 root; echo 410 RUNNING 0 100 root",
        );
        node.start_agent("");
        node
    }

    /// A process of the job whose parent has gone.
    fn job(node: &Node, id: u32, steps: &str) -> Process {
        let steps =
            format!("fork[ env=SLURM_JOB_ID={id} exec=python|job.py {steps} as=job ] as=step");
        let [step, job] = node.start(&steps, ["step", "job"]);
        step.kill();
        job
    }

    #[test]
    #[ignore = "needs root"]
    fn a_stale_job_id_alone_does_not_condemn_a_job_with_a_parent() {
        let node = shared_node();
        let [under_tmux] = node.start(
            "env=SLURM_JOB_ID=41 exec=python|job.py alloc=0:500 as=job",
            ["job"],
        );
        run(&mut epilog(&node)).exits(0);
        assert!(under_tmux.is_alive());
    }

    #[test]
    #[ignore = "needs root"]
    fn slurm_is_asked_only_about_a_job_that_may_have_ended_and_only_if_allowed() {
        let mut node = Node::new();
        let log = node.path("squeue.log");
        node.stand_in("squeue", &format!("echo \"$*\" >> {}", log.display()));
        node.start(
            "env=SLURM_JOB_ID=7 exec=python|job.py alloc=0:500 as=job",
            ["job"],
        );
        job(&node, 41, "alloc=0:500");
        node.configure("ask_slurm = false");
        node.report();
        assert!(!log.exists());

        node.configure("");
        node.start_agent("");
        until("Slurm is asked", || {
            node.report();
            log.exists().then_some(())
        });
        node.report();
        let asked = std::fs::read_to_string(log).unwrap();
        assert!(
            asked
                .lines()
                .all(|line| line.contains("--local") && line.ends_with("--jobs=41")),
            "{asked}"
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn the_epilog_takes_all_of_the_ending_job_and_nothing_else() {
        let node = shared_node();
        let busy = job(&node, 41, "ignore=SIGTERM alloc=0:1000:working spin");
        let stopped = job(&node, 41, "alloc=1:500");
        stopped.signal(Signal::STOP);
        let steps = "env=SLURM_JOB_ID=41 exec=python|job.py alloc=0:700 fork[ as=heir ] as=parent";
        let [parent, heir] = node.start(steps, ["parent", "heir"]);
        parent.kill();
        let others = [
            job(&node, 410, "alloc=0:2000:working"),
            node.orphan(0, ""),
            node.nohup(1),
        ];

        run(epilog(&node).args(["--grace", "100ms"]))
            .exits(0)
            .says("freed 2.2 GiB");
        assert!(![busy, stopped, heir].iter().any(Process::is_alive));
        assert_eq!(run(&mut epilog(&node)).exits(0).stdout, "");
        assert!(others.iter().all(Process::is_alive));
    }

    #[test]
    #[ignore = "needs root"]
    fn another_users_process_with_the_jobs_id_is_spared() {
        let node = shared_node();
        let (own, strangers) = (
            job(&node, 41, "alloc=0:500"),
            job(&node, 41, "uid=4321 alloc=0:900"),
        );
        run(&mut epilog(&node)).exits(0).says("freed 508 MiB");
        assert!(!own.is_alive() && strangers.is_alive());
    }

    #[test]
    #[ignore = "needs root"]
    fn memory_that_stays_held_fails_the_epilog() {
        let node = shared_node();
        node.sim
            .change(|machine| machine.gpus[0].leaks = true)
            .unwrap();
        job(&node, 41, "alloc=0:1000");
        run(&mut epilog(&node)).exits(1).says("still held");
    }

    #[test]
    #[ignore = "needs root"]
    fn an_agent_that_may_not_or_cannot_act_does_not_fail_the_epilog() {
        let mut node = shared_node();
        let leftover = job(&node, 41, "alloc=0:1000");
        node.start_agent("--observe-only");
        run(&mut epilog(&node)).exits(0).says("--observe-only");
        node.agent = None;
        run(&mut epilog(&node)).exits(0).says("--observe-only");
        node.sim.change(|machine| machine.init_error = 9).unwrap();
        run(&mut epilog(&node)).exits(0).says("not checked");
        assert!(leftover.is_alive());
    }
}
