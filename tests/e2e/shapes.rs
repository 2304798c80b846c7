//! The recorded shapes and the traps, with real processes. The stand-in must agree with the recordings.

use janitor_tests::*;
use rustix::process::Signal;

pub const SPAWN: &str =
    "exec=python|-c|from~multiprocessing.spawn~import~spawn_main|--multiprocessing-fork";

/// Starts the steps, kills the process called `dies`, and judges the one called `it`: by an agent that
/// saw it all, and by one that comes afterwards.
#[track_caller]
fn shape(steps: &str, seen: &str, unseen: &str) -> Node {
    let mut node = Node::new();
    node.start_agent("");
    let [dies, it] = node.start(steps, ["dies", "it"]);
    let running = summary(group_of(&node.report(), &it));
    assert!(
        !running.contains("orphan") && !running.contains("suspect"),
        "while it ran: {running}"
    );
    dies.kill();
    assert_eq!(summary(group_of(&node.report(), &it)), seen, "seen");
    node.agent = None;
    assert_eq!(summary(group_of(&node.report(), &it)), unseen, "unseen");
    node
}

macro_rules! shapes {
    ($($name:ident: $steps:literal => $seen:literal $(, unseen $unseen:literal)?;)+) => {$(
        #[test]
        fn $name() {
            shape(&$steps.replace("SPAWN", SPAWN), $seen, [$($unseen,)? $seen][0]);
        }
    )+};
}

shapes! {
    heir_with_only_nvidiactl: "alloc=1:900 fork[ keep=nvidiactl as=it ] as=dies" => "orphan/dead-allocator 1p 900M on 1";
    heir_with_only_the_gpu_node: "alloc=0:900 fork[ keep=nvidia2 as=it ] as=dies" => "orphan/dead-allocator 1p 900M on 0";
    heir_with_only_uvm: "alloc=0:900 fork[ keep=nvidia-uvm as=it ] as=dies" => "orphan/dead-allocator 1p 900M on 0", unseen "suspect/dead-allocator 1p 0M on 0";
    heir_with_only_mappings: "alloc=0:900 fork[ keep=none as=it ] as=dies" => "orphan/dead-allocator 1p 0M on 0", unseen "suspect/dead-allocator 1p 0M on 0";
    heir_on_two_gpus: "alloc=0:900 alloc=1:100 fork[ as=it ] as=dies" => "orphan/dead-allocator 1p 1000M on 0,1";
    heir_of_a_scripts_job: "fork[ exec=python alloc=0:900 fork[ as=it ] as=dies ]" => "orphan/dead-allocator 1p 900M on 0";
    heir_under_an_unknown_subreaper: "subreaper fork[ exec=python alloc=0:900 fork[ as=it ] as=dies ]" => "orphan/dead-allocator 1p 900M on 0";
    heir_that_ignores_hangup_and_spins: "ignore=SIGHUP alloc=0:900 fork[ spin as=it ] as=dies" => "orphan/dead-allocator 1p 900M on 0";
    heir_with_a_daemons_name: "alloc=0:900 fork[ name=nvidia-persistenced as=it ] as=dies" => "orphan/dead-allocator 1p 900M on 0";
    heir_whose_leader_is_a_zombie: "alloc=0:900 fork[ leader-exits as=it ] as=dies" => "orphan/dead-allocator 1p 900M on 0";
    heir_that_left_the_session: "alloc=0:900 fork[ setsid write as=it ] as=dies" => "suspect/dead-allocator 1p 900M on 0";
    spawn_worker: "fork[ SPAWN alloc=0:900 as=it ] as=dies" => "orphan/lost-launcher 1p 900M on 0";
    spawn_worker_under_a_shell_subreaper: "subreaper name=bash fork[ setpgid exec=python fork[ SPAWN alloc=0:900 as=it ] as=dies ]" => "orphan/lost-launcher 1p 900M on 0";
    fork_server: "fork[ exec=python|-c|from~multiprocessing.forkserver~import~main fork[ alloc=0:900 as=it ] ] as=dies" => "orphan/lost-launcher 2p 900M on 0";
    fork_worker: "fork[ alloc=0:900 as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    torchrun_rank: "open=nvidiactl fork[ setsid env=TORCHELASTIC_RUN_ID=none exec=python alloc=0:900:working as=it ] as=dies" => "orphan/lost-launcher 1p 900M on 0", unseen "suspect/lost-launcher 1p 900M on 0";
    engine_above_its_worker: "fork[ name=VLLM::EngineCore fork[ name=VLLM::Worker alloc=0:900 as=it ] ] as=dies" => "orphan/lost-launcher 2p 900M on 0", unseen "suspect/lost-launcher 2p 900M on 0";
    kernel_without_its_server: "fork[ setsid exec=python|-m|ipykernel_launcher alloc=0:900 as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    worker_with_a_tcp_client: "fork[ exec=client connect=tcp ] fork[ SPAWN alloc=0:900 serve=tcp as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    weight_cache_with_a_unix_client: "fork[ exec=client connect=unix ] fork[ SPAWN alloc=0:900 serve=unix as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    worker_whose_child_has_a_client: "fork[ SPAWN alloc=0:900 fork[ exec=front serve=tcp ] as=it ] connect=tcp fork[ ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    weight_cache_between_clients: "fork[ exec=client connect=unix exit ] fork[ SPAWN alloc=0:900 serve=unix as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    worker_whose_tcp_client_is_its_own: "fork[ SPAWN alloc=0:900 fork[ connect=tcp ] serve=tcp as=it ] as=dies" => "orphan/lost-launcher 2p 900M on 0";
    worker_whose_unix_client_is_its_own: "fork[ SPAWN alloc=0:900 fork[ connect=unix ] serve=unix as=it ] as=dies" => "orphan/lost-launcher 2p 900M on 0";
    nohup_job: "name=bash fork[ setpgid ignore=SIGHUP exec=python alloc=0:900 fork[ ] as=it ] as=dies" => "detached 2p 900M on 0";
    setsid_job: "fork[ setsid exec=python alloc=0:900 as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0", unseen "detached 1p 900M on 0";
    daemon_that_forks_twice: "fork[ setsid fork[ adopted alloc=0:900 as=it ] exit ] as=dies" => "detached 1p 900M on 0";
    launcher_with_no_parent: "fork[ setsid exec=torchrun open=nvidiactl fork[ setsid env=TORCHELASTIC_RUN_ID=1 exec=python alloc=0:900 as=it ] ] as=dies" => "suspect/lost-launcher 2p 900M on 0", unseen "detached 2p 900M on 0";
    job_in_tmux_after_logout: "fork[ setsid exec=tmux name=tmux:~server fork[ setsid exec=bash name=bash fork[ setpgid exec=python alloc=0:900 as=it ] ] ] as=dies" => "active 1p 900M on 0";
    rank_variables_set_by_hand: "name=bash fork[ setpgid env=RANK=0 env=LOCAL_RANK=0 exec=python alloc=0:900 as=it ] as=dies" => "detached 1p 900M on 0";
    server_with_a_workers_environment: "env=TORCHELASTIC_RUN_ID=1 exec=rank fork[ setsid exec=server alloc=0:900 as=it ] as=dies" => "suspect/lost-launcher 1p 900M on 0";
    job_that_holds_every_node: "fork[ as=dies ] open=nvidia2 alloc=1:900 as=it" => "active 1p 900M on 1";
    monitor: "fork[ as=dies ] open=nvidiactl open=nvidia2 as=it" => "active 1p 0M on 0";
    job_whose_leader_is_a_zombie: "fork[ as=dies ] alloc=0:900 leader-exits as=it" => "active 1p 900M on 0";
}

#[test]
fn a_child_that_called_exec_holds_nothing() {
    let node = Node::new();
    node.orphan(0, "exec=sleep");
    assert_eq!((node.report().groups.len(), node.used_mib(0)), (0, 0));
}

#[test]
fn a_site_can_add_a_mark_and_set_the_idle_time() {
    let mut node = Node::new();
    node.configure(
        "\u{feff}Idle-After = \"1 sec\"\r\n[[mark]]\r\nname = \"ours\"\r\nargs = \"--our-worker\"\r\n",
    );
    node.start_agent("");
    let [launcher, worker] = node.start(
        "fork[ exec=w|--our-worker alloc=0:900 as=worker ] as=launcher",
        ["launcher", "worker"],
    );
    let [notebook] = node.start("alloc=1:612 as=notebook", ["notebook"]);
    let [training] = node.start("alloc=1:900:working as=training", ["training"]);
    launcher.kill();
    let report = until("the notebook is idle", || {
        Some(node.report())
            .filter(|report| summary(group_of(report, &notebook)) == "idle 1p 612M on 1")
    });
    assert_eq!(
        [&worker, &training].map(|process| summary(group_of(&report, process))),
        ["orphan/lost-launcher 1p 900M on 0", "active 1p 900M on 1"]
    );
    node.ctl("explain --gpu 1")
        .exits(0)
        .says("about the size of a bare CUDA context")
        .says("--include idle");
    node.ctl("reclaim --gpu 1 --include idle --yes")
        .exits(0)
        .says("freed 620 MiB");
    assert!(training.is_alive() && worker.is_alive());
}

#[test]
fn a_stopped_job_is_taken_only_when_asked_for_and_gets_to_handle_term() {
    let node = Node::new();
    let [job] = node.start("alloc=0:900 as=job", ["job"]);
    job.signal(Signal::STOP);
    until("it has stopped", || {
        (group_of(&node.report(), &job).verdict.word() == "stopped").then_some(())
    });
    node.ctl("reclaim --yes")
        .exits(0)
        .says("only with --include stopped");
    let done = node
        .ctl("reclaim --include stopped --yes --json --grace 30s")
        .json();
    assert_eq!(
        done["orders"][0]["outcome"]["processes"][0]["fate"],
        "terminated"
    );
}

#[test]
fn explain_finds_a_dead_pid_and_balances_the_books() {
    let node = Node::new();
    let [job, heir] = node.start(
        "alloc=0:4096 fork[ fork[ ] as=heir ] as=job",
        ["job", "heir"],
    );
    job.kill();
    let ran = node
        .ctl(&format!("explain --pid {}", job.pid))
        .exits(0)
        .says(&format!("pid {}, which is dead", job.pid))
        .says("└ ");
    let ran = ran.says(&format!(
        "next: janitorctl --local reclaim --pid {}",
        heir.pid
    ));
    let figures: Vec<u64> = ran
        .stdout
        .lines()
        .filter_map(|line| line.split_once(" MiB  ")?.0.trim().parse().ok())
        .collect();
    assert_eq!(figures, [480, 4096, 8, 81_559 - 480 - 4096 - 8, 81_559]);
}

#[test]
fn a_recording_replays_to_the_same_verdict() {
    let node = Node::new();
    let heir = node.orphan(0, "");
    let file = node.path("recording.jsonl");
    run(node
        .program("janitor-agent")
        .args(["record", "--count", "2"])
        .arg(&file))
    .exits(0);
    heir.kill();
    let replayed = run(program("janitor-agent").arg("replay").arg(&file))
        .exits(0)
        .stdout;
    let last = serde_json::from_str(replayed.lines().nth(1).unwrap()).unwrap();
    assert_eq!(
        summary(group_of(&last, &heir)),
        "orphan/dead-allocator 1p 4096M on 0"
    );
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_launcher_may_be_pid_1_of_a_container_whose_init_adopts_orphans() {
        let node = Node::new();
        let steps = format!(
            "new-pid-namespace fork[ exec=python fork[ {SPAWN} alloc=0:900 as=worker ] fork[ exec=job alloc=1:900 fork[ as=heir ] as=job ] as=init ]"
        );
        let [init, worker, job, heir] = node.start(&steps, ["init", "worker", "job", "heir"]);
        job.kill();
        node.ctl("reclaim --yes").exits(0).says("freed 908 MiB");
        assert_eq!(
            [&init, &worker, &heir].map(Process::is_alive),
            [true, true, false]
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn a_device_file_made_by_mknod_elsewhere_counts_by_its_number() {
        let node = Node::new();
        // The number is /dev/full's, which nothing else keeps open.
        for (path, minor) in [
            ("dev/nvidia-modeset", "7"),
            ("pids/nvidia-modeset", "7"),
            ("lib/nvidia-modeset", "5"),
        ] {
            run(std::process::Command::new("mknod")
                .arg(node.path(path))
                .args(["c", "1", minor]))
            .exits(0);
        }
        let [same] = node.start("open=../pids/nvidia-modeset as=same", ["same"]);
        let [other] = node.start("open=../lib/nvidia-modeset as=other", ["other"]);
        let report = node.report();
        assert_eq!(
            group_of(&report, &same).processes[0].descriptors,
            ["nvidia-modeset"]
        );
        assert!(!report.groups.iter().any(|group| group.involves(other.pid)));
    }

    #[test]
    #[ignore = "needs root"]
    fn a_listed_root_owned_program_is_never_reclaimed() {
        let node = Node::new();
        node.configure(&format!(
            "system_programs = {:?}",
            program("sim-job").get_program()
        ));
        let heir = node.orphan(0, "");
        node.ctl(&format!("reclaim --pid {} --force --yes", heir.pid))
            .exits(3)
            .says("system programs are never reclaimed");
        assert!(heir.is_alive());
    }
}
