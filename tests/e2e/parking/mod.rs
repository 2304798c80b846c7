//! Parking, on the stand-in `libcuda`.

mod containers;
mod jobs;
mod rules;
mod unheld;
mod waking;

use janitor_domain::report::Verdict;
use janitor_sim::{CHECKPOINTED, Machine, RUNNING};
use janitor_tests::*;
use std::process::Stdio;

fn roomy_node() -> Node {
    let node = Node::new();
    give_room_to_park(&node);
    node
}

fn put(node: &Node, name: &str, text: &str) {
    std::fs::write(node.path(name), text).unwrap();
}

fn notebook(node: &Node, steps: &str) -> Process {
    let [notebook] = node.start(
        &format!("parkable=0:8192 {steps} as=notebook"),
        ["notebook"],
    );
    notebook
}

/// By force, since a process that has just started may still count as busy. One that is caught between two
/// waits is refused, and is then tried again.
fn park(node: &Node, process: &Process) -> Ran {
    let is_caught = |ran: &Ran| {
        ["it has just", "is at work"]
            .iter()
            .any(|why| ran.stdout.contains(why))
    };
    until("it is not caught at work", || {
        Some(node.ctl(&format!("park --pid {} --yes --force", process.pid)))
            .filter(|ran| !is_caught(ran))
    })
}

/// A process that has been woken runs a moment before its warden says so.
fn park_again(node: &Node, process: &Process) -> Ran {
    until("its last parking is over", || {
        Some(park(node, process)).filter(|ran| !ran.stdout.contains("parked already"))
    })
}

#[track_caller]
fn park_held(node: &Node, process: &Process) {
    let said = park_again(node, process)
        .exits(0)
        .says("its threads are held")
        .stdout;
    assert!(!said.contains("synchronize()"), "{said}");
    assert_eq!(node.sim.cuda_state(process.pid), CHECKPOINTED);
}

fn verdict(node: &Node, process: &Process) -> Verdict {
    group_of(&node.report(), process).verdict
}

#[test]
fn a_parked_job_stays_in_view_blocks_a_reset_and_comes_back() {
    let hook = Receiver::http(0);
    let controller =
        Controller::configured(&format!("[[webhook]]\nurl = 'http://{}'", hook.address));
    let mut node = roomy_node();
    controller.enrol(&mut node, "n1", "");
    let (job, terminal) = (
        notebook(&node, ""),
        Receiver::terminal(&node, rustix::process::getuid().as_raw()),
    );
    until("it is quiet", || {
        (group_of(&node.report(), &job).quiet_ms > 0).then_some(())
    });
    controller
        .ctl(&format!("park n1 --pid {}", job.pid))
        .exits(3)
        .says("hold its threads")
        .says("give --yes");
    controller
        .ctl(&format!("park n1 --pid {} --yes", job.pid))
        .exits(0)
        .says("parked: freed 8.0 GiB");
    assert_eq!((node.used_mib(0), job.is_alive()), (0, true));
    for receiver in [&terminal, &hook] {
        receiver.wait_for(&format!("janitorctl --local unpark --pid {}", job.pid));
    }

    node.agent.as_mut().unwrap().crash();
    controller.wait_for("n1", false);
    node.start_agent("");
    controller.wait_for("n1", true);
    assert_eq!(
        summary(group_of(&controller.report("n1"), &job)),
        "parked 1p 0M on 0"
    );
    node.ctl("mine").exits(0).says("parked");
    controller
        .ctl("reset n1 --gpu 0 --dry-run")
        .exits(3)
        .says("is parked, and must come back");
    controller
        .ctl("reclaim n1 --include suspect,idle,stopped,busy --yes")
        .exits(0)
        .says("nothing to reclaim");
    park(&node, &job).exits(3).says("parked already");

    controller
        .ctl(&format!("unpark n1 --pid {}", job.pid))
        .exits(0)
        .says("restored");
    assert_eq!(
        (node.used_mib(0), node.sim.cuda_state(job.pid)),
        (8200, RUNNING)
    );
    until("history has it all", || {
        controller
            .ctl("history n1")
            .stdout
            .contains("active > parked > active")
            .then_some(())
    });
    assert_eq!(
        [
            controller.audit("park").len(),
            controller.audit("unpark").len()
        ],
        [1, 1]
    );
}

#[test]
fn a_wait_for_room_goes_on_record_and_a_restore_waits_behind_no_order() {
    let (controller, mut node) = (Controller::start(), roomy_node());
    controller.enrol(&mut node, "n1", "");
    let job = jobs::Job::start(&node, "rests handlers");
    park_held(&node, &job.process);
    let [other] = node.start("alloc=0:73000 as=other", ["other"]);
    node.ctl("unpark --all")
        .exits(3)
        .says("it needs 8.2 GiB on GPU 0, and 7.9 GiB is free");
    job.process.signal(rustix::process::Signal::INT);
    controller.wait_for_audit("unpark-wait", 1);

    let stubborn = node.orphan(1, "witness=stubborn");
    let mut slow = node.command("reclaim --gpu 1 --grace 10m --include busy --yes");
    let mut slow = slow.stdout(Stdio::null()).spawn().unwrap();
    until("the long order runs", || {
        (node.path("pids/stubborn.signals").metadata().ok()?.len() > 0).then_some(())
    });
    other.kill();
    job.wait_for_uses(&["SIGINT"]);
    controller.wait_for_audit("unpark", 1);
    assert!(stubborn.is_alive());
    stubborn.kill();
    slow.wait().unwrap();
}

#[test]
fn maintenance_restores_parked_jobs_first_or_stays_off() {
    let mut node = roomy_node();
    node.start_agent("");
    let job = notebook(&node, "");
    park_held(&node, &job);
    let [other] = node.start("alloc=0:73000 as=other", ["other"]);
    node.ctl("maintenance on")
        .exits(3)
        .says("maintenance stays off")
        .says("it needs 8.2 GiB");
    assert!(!node.report().maintenance);
    other.kill();
    node.ctl("maintenance on")
        .exits(0)
        .says("restored 1 parked job");
    assert_eq!(
        (node.sim.cuda_state(job.pid), node.report().maintenance),
        (RUNNING, true)
    );
}

#[test]
fn a_warden_that_is_told_to_stop_restores_first_and_one_that_is_killed_is_made_up_for() {
    let mut node = roomy_node();
    node.start_agent("");
    let job = notebook(&node, "");
    for signal in [rustix::process::Signal::TERM, rustix::process::Signal::KILL] {
        park_held(&node, &job);
        let status = std::fs::read_to_string(format!("/proc/{}/status", job.pid)).unwrap();
        let tracer = status
            .lines()
            .find_map(|line| line.strip_prefix("TracerPid:"))
            .unwrap();
        let warden = node.adopt(tracer.trim().parse().unwrap());
        warden.signal(rustix::process::Signal::HUP);
        warden.signal(signal);
        warden.wait();
        assert!(signal != rustix::process::Signal::TERM || node.sim.cuda_state(job.pid) == RUNNING);
        until("it is active", || {
            (verdict(&node, &job) == Verdict::Active).then_some(())
        });
        assert_eq!(node.sim.cuda_state(job.pid), RUNNING);
    }
}

#[test]
fn with_no_agent_running_unpark_all_works() {
    let node = roomy_node();
    let jobs = [
        notebook(&node, ""),
        notebook(&node, ""),
        notebook(&node, ""),
    ];
    for job in &jobs {
        park_held(&node, job);
    }
    jobs[2].kill();
    assert_eq!((node.used_mib(0), node.report().groups.len()), (0, 2));
    node.ctl("unpark --all").exits(0).says("restored");
    assert_eq!(node.used_mib(0), 2 * 8200);
    node.ctl("unpark --all").exits(0).says("nothing to unpark");
    node.ctl(&format!("unpark --pid {}", jobs[0].pid))
        .complains(1, "is not parked");
}

#[test]
fn what_the_driver_cannot_move_is_refused_with_the_reason() {
    let as_it_is: fn(&mut Machine) = |_| {};
    for (steps, change, why) in [
        (
            "map=dev/nvidia-uvm map=dev/nvidia-uvm",
            as_it_is,
            "managed memory",
        ),
        ("map=cuda.shm.0.1", as_it_is, "CUDA IPC"),
        ("map=nccl-a1", as_it_is, "NCCL"),
        (
            "env=WATCHDOG_USEC=1 exec=python parkable=0:100",
            as_it_is,
            "watchdog would kill it",
        ),
        ("fork[ alloc=0:100 as=rank ]", as_it_is, "several processes"),
        ("alloc=0:100:mps", as_it_is, "MPS"),
        ("alloc=0:100:working", as_it_is, "it is busy"),
        (
            "",
            |machine| machine.driver = "565.57".to_owned(),
            "needs driver 570",
        ),
        ("", |machine| machine.gpus[0].mig = true, "MIG"),
        (
            "",
            |machine| machine.gpus[0].unified = true,
            "also the system's",
        ),
    ] {
        let node = roomy_node();
        node.sim.change(change).unwrap();
        let job = notebook(&node, steps);
        let _rank = steps.contains("rank").then(|| node.process("rank"));
        let force = if why == "it is busy" { "" } else { "--force" };
        node.ctl(&format!("park --pid {} --yes {force}", job.pid))
            .exits(3)
            .says(why);
        assert!(
            !node.path(&format!("pids/cuda-{}", job.pid)).exists(),
            "{why}: the driver was called"
        );
    }
}

#[test]
fn parking_never_takes_the_last_of_the_ram() {
    let node = roomy_node();
    let job = notebook(&node, "");
    limit_cgroup(&node, (9 << 30) - 1);
    park(&node, &job)
        .exits(3)
        .says("it needs 9.0 GiB of RAM with the margin, and its cgroup has");
    limit_cgroup(&node, 9 << 30);
    put(&node, "proc/meminfo", "MemAvailable: 8912896 kB");
    park(&node, &job).exits(3).says("the host has 8.5 GiB");
    put(&node, "proc/meminfo", "MemAvailable: 9437184 kB");
    park(&node, &job).exits(0);
}

#[test]
fn a_step_that_fails_leaves_it_running_or_parked() {
    let node = roomy_node();
    let job = notebook(&node, "");
    let fail = |call: &str| {
        node.sim
            .change(|machine| machine.cuda_fails = Some((call.to_owned(), 801)))
            .unwrap()
    };
    for call in ["Lock", "Checkpoint"] {
        fail(call);
        park(&node, &job)
            .exits(1)
            .says("CUDA error 801")
            .says("it is running as before");
        assert_eq!(
            (node.sim.cuda_state(job.pid), verdict(&node, &job)),
            (RUNNING, Verdict::Active)
        );
    }
    fail("Restore");
    park(&node, &job).exits(0);
    node.ctl("unpark --all").exits(1).says("it is still parked");
    node.ctl("explain").exits(0).says("its restore failed");
    fail("Unlock");
    node.ctl("unpark --all")
        .exits(1)
        .says("keeps trying to unlock it");
    fail("none");
    node.ctl("unpark --all").exits(0);
    assert_eq!(
        (node.sim.cuda_state(job.pid), verdict(&node, &job)),
        (RUNNING, Verdict::Active)
    );
}

/// `ends` has, for each step, whether the process is parked in the end.
fn crash_at_each_step(kills_agent: bool, kills_child: bool, ends: [bool; 4]) {
    let mut node = roomy_node();
    node.start_agent("");
    for (call, ends_parked) in ["Lock", "Checkpoint", "Restore", "Unlock"]
        .into_iter()
        .zip(ends)
    {
        let (job, parks) = (notebook(&node, ""), ["Lock", "Checkpoint"].contains(&call));
        if !parks {
            park(&node, &job).exits(0);
        }
        node.sim
            .change(|machine| machine.cuda_pauses = Some(call.to_owned()))
            .unwrap();
        let words = format!(
            "{} --pid {} --yes",
            if parks { "park --force" } else { "unpark" },
            job.pid
        );
        let mut command = node
            .command(&words)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let child = node.process("paused");
        if kills_agent {
            node.agent.as_mut().unwrap().crash();
        }
        if kills_child {
            child.kill();
        }
        if kills_agent {
            node.start_agent("");
        }
        node.sim
            .change(|machine| machine.cuda_pauses = None)
            .unwrap();
        command.wait().unwrap();
        let wanted = if ends_parked {
            (CHECKPOINTED, Verdict::Parked)
        } else {
            (RUNNING, Verdict::Active)
        };
        until(&format!("it is {wanted:?} after a crash at {call}"), || {
            Some(()).filter(|()| {
                node.sim.cuda_state(job.pid) == wanted.0 && verdict(&node, &job) == wanted.1
            })
        });
        job.kill();
        std::fs::remove_file(node.path("pids/paused")).unwrap();
    }
}

#[test]
fn the_warden_finishes_when_the_agent_dies() {
    crash_at_each_step(true, false, [true, true, false, false]);
}

#[test]
fn the_agent_restores_when_the_warden_dies() {
    crash_at_each_step(false, true, [false; 4]);
}

#[test]
fn the_next_agent_restores_when_both_die() {
    crash_at_each_step(true, true, [false; 4]);
}

#[test]
fn a_driver_that_hangs_is_given_up_and_the_process_unlocked() {
    let node = roomy_node();
    node.configure("parking_deadline = '6s'");
    let job = notebook(&node, "");
    node.sim
        .change(|machine| machine.cuda_pauses = Some("Checkpoint".to_owned()))
        .unwrap();
    park(&node, &job)
        .exits(1)
        .says("the driver did not answer")
        .says("running as before");
    assert_eq!(node.sim.cuda_state(job.pid), RUNNING);
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn owners_park_and_unpark_only_their_own() {
        let mut node = roomy_node();
        node.start_agent("");
        let job = notebook(&node, "uid=4321");
        let as_user = |uid, verb| node.ctl_as(uid, &format!("{verb} --pid {} --yes", job.pid));
        as_user(4322, "park").exits(3).says("another user's");
        as_user(4321, "park --force").exits(0);
        as_user(4322, "unpark").exits(3).says("another user's");
        as_user(4321, "unpark").exits(0);
    }
}

#[test]
fn no_newcomer_is_given_a_parked_groups_id() {
    let mut node = Node::new();
    give_room_to_park(&node);
    node.start_agent("");
    // The group is named after the parent, which lets go of the device and later opens it again.
    let steps = "open=nvidiactl fork[ keep=none parkable=0:1000 as=child ] as=parent serve=unix keep=none as=closed serve=tcp open=nvidiactl as=reopened";
    let [_, child] = node.start(steps, ["parent", "child"]);
    node.report();
    node.start("connect=unix as=first", ["first", "closed"]);
    node.ctl(&format!("park --pid {} --yes --force", child.pid))
        .exits(0);
    node.start("connect=tcp as=second", ["second", "reopened"]);
    node.ctl("reset --gpu 1 --dry-run");

    let groups = node.report().groups;
    assert_eq!(groups.len(), 2);
    assert_ne!(groups[0].id, groups[1].id);
}
