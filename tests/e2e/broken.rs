//! A broken driver, a partial view and hostile text: holders are still listed, and nobody is accused.

use janitor_sim::Machine;
use janitor_tests::*;

fn assert_blind(node: &Node, heir: &Process, problem: &str) {
    let report = node.report();
    assert_eq!(group_of(&report, heir).verdict.word(), "unknown");
    assert!(
        report.partial && report.problems[0].contains(problem),
        "{:?}",
        report.problems
    );
}

#[test]
fn without_nvml_holders_are_listed_and_none_is_reclaimed() {
    type Fault = fn(&mut Machine);
    let faults: [(Fault, &str); 3] = [
        (|machine| machine.init_error = 9, "driver is not loaded"),
        (|machine| machine.init_error = 18, "different versions"),
        (|machine| machine.hung = true, "does not answer"),
    ];
    for (fault, problem) in faults {
        let node = Node::new();
        let heir = node.orphan(0, "");
        node.sim.change(fault).unwrap();
        if node.sim.machine().unwrap().hung {
            node.configure("attach_deadline = '2s'");
        }
        assert_blind(&node, &heir, problem);
        node.ctl("reclaim --gpu 0 --yes").complains(1, problem);
        assert!(heir.is_alive());
    }
}

#[test]
fn a_library_that_does_not_load_says_what_to_install() {
    let node = Node::new();
    let heir = node.orphan(0, "");
    // An empty file, so that a real driver on this machine is not found in its place.
    std::fs::write(node.path("lib/libnvidia-ml.so.1"), "").unwrap();
    assert_blind(&node, &heir, "install the NVIDIA driver");
}

#[test]
fn an_agent_rides_out_a_hang_and_keeps_its_proof() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    let [job, heir] = node.start(
        "alloc=0:900 fork[ keep=nvidia-uvm as=heir ] as=job",
        ["job", "heir"],
    );
    node.report();
    node.sim.change(|machine| machine.hung = true).unwrap();
    job.kill();
    assert_blind(&node, &heir, "does not answer");
    controller
        .ctl("ps node7")
        .exits(0)
        .says("unknown")
        .says("does not answer");
    node.sim.change(|machine| machine.hung = false).unwrap();
    until("it is an orphan", || {
        (summary(group_of(&node.report(), &heir)) == "orphan/dead-allocator 1p 900M on 0")
            .then_some(())
    });
}

#[test]
fn a_gpu_off_the_bus_leaves_the_other_in_service() {
    let node = Node::new();
    let (on_good, on_lost) = (node.orphan(0, ""), node.orphan(1, ""));
    node.sim
        .change(|machine| machine.gpus[1].lost = true)
        .unwrap();
    assert_blind(&node, &on_lost, "GPU 1: the GPU has fallen off the bus");
    node.ctl("reclaim --yes").exits(0).says("freed 4.0 GiB");
    assert!(on_lost.is_alive() && !on_good.is_alive());
}

#[test]
fn missing_figures_are_never_zero() {
    let node = Node::new();
    let heir = node.orphan(0, "");
    let [on_mig] = node.start("alloc=1:900 as=job", ["job"]);
    node.sim
        .change(|machine| (machine.gpus[0].no_memory_figures, machine.gpus[1].mig) = (true, true))
        .unwrap();
    let report = node.report();
    assert_eq!(
        (
            summary(group_of(&report, &heir)).as_str(),
            report.gpus[0].used_bytes
        ),
        ("orphan/dead-allocator 1p ?M on 0", None)
    );
    assert_eq!(
        (
            group_of(&report, &on_mig).busy,
            group_of(&report, &on_mig).allocations[0].mig_instance
        ),
        (None, Some(3))
    );
    node.ctl("reclaim --yes")
        .exits(0)
        .says("freed an unknown amount");
}

#[test]
fn hostile_names_and_secrets_do_not_leave_the_node() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    let arguments = format!(
        "=cmd()\x1b[2J|--api-key=hunter2|postgres://u:hunter2@db|{}",
        "x".repeat(100_000)
    );
    let [job, heir] = node.start(
        &format!("env=SECRET=hunter2 exec={arguments} name=a)~Z~1~(\x1b alloc=0:900 fork[ as=heir ] as=job"),
        ["job", "heir"],
    );
    job.kill();
    assert_eq!(
        summary(group_of(&controller.report("node7"), &heir)),
        "orphan/dead-allocator 1p 900M on 0"
    );
    run(node
        .program("janitor-agent")
        .args(["record", "--count", "1"])
        .arg(node.path("recording")))
    .exits(0);
    let outputs = [
        "ps node7",
        "ps --json",
        "explain node7",
        "reclaim node7 --yes",
        "history --csv",
        "audit --json",
    ]
    .map(|command| controller.ctl(command).exits(0).stdout);
    assert!(
        outputs[4].contains(r",'=cmd()\u{1b}[2J --api-key=*** postgres://u:***@db"),
        "{}",
        outputs[4]
    );
    for output in outputs
        .into_iter()
        .chain([std::fs::read_to_string(node.path("recording")).unwrap()])
    {
        assert!(
            !output.contains("hunter2")
                && !output.contains('\x1b')
                && !output.contains(&"x".repeat(600)),
            "{output}"
        );
    }
}

#[test]
fn without_pidfd_and_kcmp_the_right_processes_are_still_killed() {
    let node = Node::new();
    let (heir, nohup) = (node.orphan(0, "fork[ ]"), node.nohup(0));
    let old_kernel = |name: &str, words: &str| {
        run(node
            .program("sim-old-kernel")
            .arg(program(name).get_program())
            .args(words.split(' ')))
    };
    old_kernel("janitor-agent", "doctor")
        .says("note  pidfd")
        .says("note  kcmp");
    old_kernel("janitorctl", "--local reclaim --yes")
        .exits(0)
        .says("freed 4.0 GiB");
    assert!(!heir.is_alive() && nohup.is_alive());
}

#[test]
fn a_slurm_that_does_not_answer_is_asked_once_and_accuses_nobody() {
    let mut node = Node::new();
    node.stand_in(
        "squeue",
        &format!(
            "echo asked >> {}; exec sleep 60",
            node.path("asked").display()
        ),
    );
    node.start_agent("");
    let [job] = node.start(
        "fork[ adopted setsid env=SLURM_JOB_ID=42 exec=python alloc=0:900 as=job ] exit",
        ["job"],
    );
    for _ in 0..3 {
        assert_eq!(
            summary(group_of(&node.report(), &job)),
            "detached 1p 900M on 0"
        );
    }
    let asked = until("Slurm is asked", || {
        std::fs::read_to_string(node.path("asked"))
            .ok()
            .filter(|it| !it.is_empty())
    });
    assert_eq!(asked, "asked\n");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn without_root_a_user_reclaims_their_own_and_is_told_that_the_view_is_partial() {
        let node = Node::new();
        let [job, own] = node.start(
            "uid=4242 alloc=0:900 fork[ as=heir ] as=job",
            ["job", "heir"],
        );
        job.kill();
        let (roots, healthy) = (node.orphan(0, ""), node.nohup(0));
        let report = node
            .ctl_as(4242, "ps --json")
            .says("not running as root")
            .nodes()
            .remove(0)
            .report;
        assert_eq!(
            [&own, &healthy].map(|process| summary(group_of(&report, process))),
            [
                "orphan/dead-allocator 1p 900M on 0",
                "unknown 1p 2048M on 0"
            ]
        );
        node.ctl_as(4242, "reclaim --yes")
            .exits(0)
            .says("freed 908 MiB");
        assert!(!own.is_alive() && roots.is_alive() && healthy.is_alive());
    }

    #[test]
    #[ignore = "needs root"]
    fn inside_a_container_it_reclaims_what_it_sees_and_says_so() {
        let node = Node::new();
        let script =
            r#""$1" 'setpgid alloc=0:900 fork[ ] exit'; "$2" --local reclaim --gpu 0 --yes"#;
        let mut container = std::process::Command::new("unshare");
        container
            .args(["--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"])
            .arg(program("sim-job").get_program())
            .arg(program("janitorctl").get_program());
        container.envs(
            node.program("janitorctl")
                .get_envs()
                .filter_map(|(key, value)| Some((key, value?))),
        );
        run(&mut container)
            .exits(0)
            .says("inside a container's pid namespace")
            .says("freed 908 MiB");
    }
}
