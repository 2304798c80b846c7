use super::run_job;
use janitor_domain::report::Verdict;
use janitor_tests::*;
use rustix::process::{Pid, Signal, kill_process_group};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

/// An heir that ignores TERM, and a daemon with a context of its own and no trace of where it came from.
const LEAKY: &str = "fork[ setsid fork[ adopted exec=python|serve.py alloc=1:1024 as=daemon ] exit ] \
                     alloc=0:4096 fork[ ignore=SIGTERM as=heir ] as=job";

fn start_leaky(node: &Node) -> (Child, [Process; 3]) {
    let names = ["job", "heir", "daemon"];
    names
        .iter()
        .for_each(|name| drop(std::fs::remove_file(node.path(&format!("pids/{name}")))));
    let mut command = run_job(node, "--grace 100ms", LEAKY);
    let child = command
        .process_group(0)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // `run` starts its second helper once the keeper has said that it is out of the job's group.
    let children = format!("/proc/{0}/task/{0}/children", child.id());
    until("the keeper is safe", || {
        (std::fs::read_to_string(&children)
            .ok()?
            .split_whitespace()
            .count()
            == 2)
            .then_some(())
    });
    (child, names.map(|name| node.process(name)))
}

fn parent(node: &Node, process: &Process) -> Process {
    let report = node.report();
    let mut members = group_of(&report, process).processes.iter();
    node.adopt(members.find(|it| it.pid == process.pid).unwrap().parent)
}

#[test]
fn what_a_job_leaves_is_freed_and_recorded_before_run_ends() {
    let controller = Controller::start();
    for (mut node, has_agent) in [(Node::new(), false), (Node::new(), true)] {
        if has_agent {
            controller.enrol(&mut node, "node7", "");
        }
        let (strangers_orphan, healthy) = (node.orphan(0, ""), node.nohup(1));
        let before = [node.used_mib(0), node.used_mib(1)];
        let (child, [job, heir, daemon]) = start_leaky(&node);
        assert_eq!(group_of(&node.report(), &job).verdict, Verdict::Active);
        job.kill();

        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.signal(), Some(9), "{said}");
        assert!(said.contains("freed 5.0 GiB"), "{said}");
        assert_eq!([node.used_mib(0), node.used_mib(1)], before);
        assert!(!heir.is_alive() && !daemon.is_alive());
        assert!(strangers_orphan.is_alive() && healthy.is_alive());
        let losses = node.ctl("mine --since 1h --json").json()["losses"].take();
        assert_eq!(losses.as_array().unwrap().len(), 2);
        assert_eq!(
            losses[0]["reason"],
            "left behind by a job of `janitorctl run`, which was ended by signal 9"
        );
    }
    assert_eq!(
        controller.wait_for_audit("reclaim", 1)[0].by,
        format!("{}@node7", super::no_certificate::own_name())
    );
}

#[test]
fn it_holds_when_run_or_its_group_or_its_keeper_is_killed() {
    let node = Node::new();
    for victim in ["run", "group", "keeper"] {
        let (mut child, processes) = start_leaky(&node);
        match victim {
            "run" => child.kill().unwrap(),
            "group" => kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap(),
            _ => {
                parent(&node, &processes[0]).kill();
                assert!(processes[0].is_alive() && child.try_wait().unwrap().is_none());
                processes[0].signal(Signal::TERM);
            }
        }
        let status = child.wait_with_output().unwrap().status;
        assert_eq!(
            status.signal(),
            Some(if victim == "keeper" { 15 } else { 9 }),
            "{victim}"
        );
        processes.iter().for_each(Process::wait);
        assert_eq!((node.used_mib(0), node.used_mib(1)), (0, 0), "{victim}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_working_heir_is_unpinned_and_a_kept_process_is_left_alone() {
    let mut node = Node::new();
    node.start_agent("");
    let steps = "fork[ setsid exec=python|serve.py alloc=1:1024 as=server ] alloc=0:4096 fork[ write as=writer ] as=job";
    let log = node.path("run.log");
    let mut running = Daemon::start(&mut run_job(&node, "", steps), &log);
    let [job, writer, server] = ["job", "writer", "server"].map(|name| node.process(name));
    node.ctl(&format!("keep {}", server.pid)).exits(0);
    let keeper = parent(&node, &job);
    job.kill();
    until("run has ended", || (!running.is_running()).then_some(()));
    assert!(writer.is_alive() && server.is_alive(), "{}", running.log());
    assert_eq!((node.used_mib(0), node.used_mib(1)), (0, 1032));
    assert!(
        running.log().contains("unpinned 1 process")
            && running.log().contains("as you asked with `keep`")
    );
    keeper.kill();
}

#[test]
fn a_worker_that_takes_a_gpu_only_after_its_job_has_failed_is_freed_too() {
    let node = Node::new();
    let script = r#"(while [ ! -e "$1" ] && [ -e "${1%/*}" ]; do sleep 0.1; done; exec "$0" "alloc=0:4096 as=late") >/dev/null 2>&1 & exit 7"#;
    let mut command = node.command("run -- sh -c");
    run(command
        .arg(script)
        .arg(program("sim-job").get_program())
        .arg(node.path("go")))
    .exits(7);
    std::fs::write(node.path("go"), "").unwrap();
    until("it is on record", || {
        let losses = node.ctl("mine --since 1h --json").json()["losses"].take();
        losses[0]["reason"]
            .as_str()?
            .ends_with("exited with 7")
            .then_some(())
    });
    assert_eq!(node.used_mib(0), 0);
}

#[test]
fn a_detached_run_is_still_a_detached_job() {
    let mut node = Node::new();
    node.start_agent("");
    let mut command = node.prepare(std::process::Command::new("sh"));
    let script = r#"setsid "$0" run -- "$1" "alloc=0:4096 as=job" >/dev/null 2>&1 & read -r line"#;
    command
        .args(["-c", script])
        .args(["janitorctl", "sim-job"].map(|it| program(it).get_program().to_owned()));
    let mut shell = command.stdin(Stdio::piped()).spawn().unwrap();
    let job = node.process("job");
    assert_eq!(group_of(&node.report(), &job).verdict, Verdict::Active);
    shell.wait().unwrap();
    until("it is detached", || {
        (group_of(&node.report(), &job).verdict == Verdict::Detached).then_some(())
    });
    let keeper = parent(&node, &job);
    job.kill();
    keeper.wait();
}

#[test]
fn jobs_that_start_together_never_share_a_room() {
    let node = Node::new();
    let start = |name: &str| {
        let script = format!(r#"echo "got $CUDA_VISIBLE_DEVICES"; exec "$0" as={name}"#);
        let mut command = node.command("run --memory 50GiB -- sh -c");
        command.arg(script).arg(program("sim-job").get_program());
        Daemon::start(&mut command, &node.path(name))
    };
    let mut jobs = Vec::from(["a", "b", "c"].map(start));
    let got = |job: &Daemon| {
        Some(
            job.log()
                .split_once("got ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    until("two have started, and one waits", || {
        let started = jobs.iter().filter_map(got).count();
        jobs.sort_by_cached_key(got);
        (started >= 2
            && jobs[0]
                .log()
                .contains("waiting for 1 GPU with 50.0 GiB free"))
        .then_some(())
    });
    let uuids = node
        .sim
        .machine()
        .unwrap()
        .gpus
        .into_iter()
        .map(|gpu| Some(gpu.uuid));
    assert_eq!(
        Vec::from_iter(jobs.iter().map(got)),
        [vec![None], uuids.collect()].concat()
    );
    node.ctl("free --memory 50GiB")
        .exits(3)
        .says("50.0 GiB is claimed by `run`");

    let freed = got(&jobs.pop().unwrap());
    assert_eq!(
        Some(until("the third has started", || got(&jobs[0]))),
        freed
    );
}

#[test]
fn a_claim_shrinks_as_its_job_takes_the_memory_and_a_narrowed_choice_is_kept_to() {
    let node = Node::new();
    let mut command = run_job(&node, "--memory 30GiB", "alloc=0:20480 as=job");
    let running = Daemon::start(
        command.env("CUDA_VISIBLE_DEVICES", "0"),
        &node.path("run.log"),
    );
    node.process("job");
    let children = format!("/proc/{0}/task/{0}/children", running.pid());
    until("the agent that chose the GPU has gone", || {
        let names = std::fs::read_to_string(&children).unwrap();
        let names = names
            .split_whitespace()
            .map(|pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default());
        (std::collections::BTreeSet::from_iter(names)
            == ["gpu-job-ear\n", "gpu-job-keeper\n"]
                .map(String::from)
                .into())
        .then_some(())
    });
    let gpus = node.ctl("free --json").json()["gpus"].take();
    assert_eq!(
        (&gpus[1]["index"], &gpus[1]["claimed_bytes"]),
        (&0.into(), &(10u64 << 30).into())
    );

    let whole = node
        .ctl("run --count 1 -- printenv CUDA_VISIBLE_DEVICES")
        .exits(0);
    assert_eq!(whole.stdout, "GPU-51b00000-0000-0000-0000-000000000001\n");
    node.ctl("run --count 3 -- true").complains(
        3,
        "can never give 3 whole GPUs: its GPUs have 79.6 GiB, 79.6 GiB",
    );
    run(node
        .command("run --count 1 -- true")
        .env("CUDA_VISIBLE_DEVICES", ""))
    .complains(3, "allows none");
}

#[test]
#[ignore = "needs root"]
fn numbers_count_only_the_gpus_that_the_job_can_open() {
    let mut node = Node::new();
    node.start_agent("");
    let minor = node.sim.machine().unwrap().gpus[0].minor;
    let forbidden = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(node.path(&format!("dev/nvidia{minor}")), forbidden).unwrap();
    let mut command = node.command_as(1234, "run --count 1 -- printenv CUDA_VISIBLE_DEVICES");
    let ran = run(command.env("CUDA_VISIBLE_DEVICES", "0")).exits(0);
    assert_eq!(ran.stdout, "GPU-51b00000-0000-0000-0000-000000000001\n");
}

#[test]
fn a_child_from_before_run_is_never_taken_for_the_jobs() {
    let node = Node::new();
    let (inner, mut shell) = (
        run_job(&node, "", "alloc=0:1024 as=job"),
        std::process::Command::new("sh"),
    );
    shell.args([
        "-c",
        r#""$0" 'alloc=1:1024 as=server' >/dev/null 2>&1 & exec "$@""#,
    ]);
    shell
        .arg(program("sim-job").get_program())
        .arg(inner.get_program())
        .args(inner.get_args());
    let mut running = Daemon::start(&mut node.prepare(shell), &node.path("run.log"));
    let (job, server) = (node.process("job"), node.process("server"));
    let keeper = parent(&node, &job);
    keeper.kill();
    job.kill();
    running.wait_for("nothing is cleaned up");
    assert!(server.is_alive());
}

#[test]
#[ignore = "needs root"]
fn a_keep_holds_when_the_running_agent_has_had_enough_of_the_users_orders() {
    let mut node = Node::new();
    node.start_agent("");
    std::fs::create_dir(node.path("bin")).unwrap();
    let mut copy = std::process::Command::new("cp");
    run(copy
        .arg(program("sim-job").get_program())
        .arg(node.path("bin")))
    .exits(0);
    let steps = "fork[ setsid exec=python|serve.py alloc=1:1024 as=server ] alloc=0:4096 fork[ as=heir ] as=job";
    let mut command = node.command_as(1234, "run --");
    let mut running = Daemon::start(
        command.arg(node.path("bin/sim-job")).arg(steps),
        &node.path("run.log"),
    );
    let [job, heir, server] = ["job", "heir", "server"].map(|name| node.process(name));
    let mut keeps = (0..100).map(|_| node.ctl_as(1234, &format!("keep {}", server.pid)));
    assert!(keeps.any(|kept| kept.stderr.contains("30 orders and keeps")));
    let keeper = parent(&node, &job);
    job.kill();
    running.wait_for("as you asked with `keep`");
    assert_eq!(
        [&heir, &server].map(Process::is_alive),
        [false, true],
        "{}",
        running.log()
    );
    keeper.kill();
}
