//! Whatever keeps a node from being seen or from acting is shown to a person, with a way out.

use janitor_tests::*;

#[test]
fn a_gpu_that_leaves_the_list_ends_no_holding_even_across_a_blind_start() {
    let controller = Controller::start();
    let mut node = controller.node("n1", "");
    let job = node.nohup(1);
    controller.report("n1");
    let is_still_held = |node: &Node| {
        assert_eq!(
            group_of(&controller.report("n1"), &job).verdict.word(),
            "unknown"
        );
        node.ctl("check").exits(3);
        let history = controller.ctl("history --json").json();
        assert_eq!(history["holdings"].as_array().unwrap().len(), 1);
        assert!(history["holdings"][0]["ending"].is_null(), "{history}");
    };

    node.sim.change(|machine| drop(machine.gpus.pop())).unwrap();
    is_still_held(&node);
    node.ctl("check")
        .says("GPU 1: the driver no longer lists it");

    node.agent = None;
    controller.wait_for("n1", false);
    node.sim.change(|machine| machine.init_error = 9).unwrap();
    node.start_agent("");
    controller.wait_for("n1", true);
    is_still_held(&node);

    job.kill();
    node.sim.change(|machine| machine.init_error = 0).unwrap();
    node.ctl("maintenance on").exits(0);
    node.ctl("maintenance off").exits(0);
    node.ctl("check").exits(0);
}

#[test]
fn a_restart_is_a_gap_from_the_last_scan_and_not_from_the_last_change() {
    let controller = Controller::start();
    let mut node = controller.node("n1", "");
    let _job = node.nohup(0);
    until("the job's holding is stored", || {
        controller.ctl("history n1 --json").json()["holdings"]
            .get(0)
            .map(drop)
    });
    let last_scan = node.report().at;
    node.agent.as_mut().unwrap().crash();
    node.start_agent("");
    let time = |value: &serde_json::Value| value.as_str()?.parse::<jiff::Timestamp>().ok();
    // Until the agent tells of it, the gap has no end, and begins at the last heartbeat.
    let from = until("the gap is stored", || {
        let history = controller.ctl("history n1 --json").json();
        let mut gaps = history["gaps"].as_array()?.iter();
        time(&gaps.find(|gap| time(&gap["ended_at"]) > Some(last_scan))?["started_at"])
    });
    assert!(
        from.as_millisecond() >= last_scan.as_millisecond(),
        "{from} is before {last_scan}"
    );
}

#[test]
fn a_gpu_that_never_has_memory_figures_passes_the_check() {
    let node = Node::new();
    node.sim
        .change(|machine| machine.gpus[0].no_memory_figures = true)
        .unwrap();
    node.ctl("check").exits(0);
}

#[test]
fn one_command_waits_for_a_slow_driver_and_says_so() {
    let node = Node::new();
    node.orphan(0, "");
    node.sim.change(|machine| machine.hung = true).unwrap();
    let mut ps = Daemon::start(&mut node.command("ps"), &node.path("ps.log"));
    ps.wait_for("waiting up to 45 s for the NVIDIA driver");
    node.sim.change(|machine| machine.hung = false).unwrap();
    ps.wait_for("held by 1 orphan");
}

#[test]
fn events_that_cannot_be_read_back_are_kept_and_shown() {
    let controller = Controller::start();
    let mut node = controller.node("n1", "");
    node.agent = None;
    std::fs::write(
        node.path("state/spool.jsonl"),
        "1\n{\"number\":2,\"news\":\"of a later release\"}\n",
    )
    .unwrap();
    node.start_agent("");
    node.ctl("check").exits(1).says("spool.unreadable.jsonl");
    let kept = node.path("state/spool.unreadable.jsonl");
    assert!(
        std::fs::read_to_string(&kept)
            .unwrap()
            .contains("of a later release")
    );
    std::fs::remove_file(kept).unwrap();
    node.ctl("check").exits(0);
}

#[test]
fn a_damaged_identity_names_the_way_out_and_that_way_works() {
    let controller = Controller::start();
    let mut node = controller.node("n1", "");
    for (damaged, to_remove) in [
        ("credentials.toml", &[][..]),
        ("node.json", &["node.json", "credentials.toml"][..]),
    ] {
        node.agent = None;
        controller.wait_for("n1", false);
        std::fs::write(node.path("state").join(damaged), "\0\0\0").unwrap();
        run(&mut node.agent_command(""))
            .exits(1)
            .says(damaged)
            .says("token create --replace");
        for name in to_remove {
            std::fs::remove_file(node.path("state").join(name)).unwrap();
        }
        node.start_agent(&format!(
            "--node-name n1 --join {}",
            controller.token("--replace")
        ));
        controller.wait_for("n1", true);
    }
}

#[test]
fn a_small_policy_of_wide_ranges_is_matched_without_expanding_them() {
    let controller = Controller::start();
    let rule = |number| {
        format!(
            "[[rule]]\nname = 'r{number}'\nnode = 'gpu[00001-99999]'\nverdict = 'orphan'\nafter = '1h'\naction = 'notify'\n"
        )
    };
    controller
        .apply(&(0..60).map(rule).collect::<String>())
        .exits(0);
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", controller.daemon.pid())).unwrap();
    let peak_kib: u64 = status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    // Expanded, the names alone take over 300 MiB.
    assert!(peak_kib < 200 << 10, "{peak_kib} KiB");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_full_state_folder_is_shown_and_costs_neither_an_exemption_nor_an_event() {
        let (controller, mut node) = (Controller::start(), Node::new());
        let disk = SmallDisk::at(node.path("state"));
        controller.enrol(&mut node, "n1", "");
        let heir = node.orphan(0, "");
        disk.fill();
        controller
            .ctl("reclaim n1 --yes")
            .exits(3)
            .says("cannot write its journal");
        controller.ctl("nodes").says("cannot write");
        run(node
            .program("janitor-agent")
            .args(["doctor", "--state-dir"])
            .arg(node.path("state")))
        .exits(1)
        .says("FAIL  state");

        controller
            .apply("[[exempt]]\nname = 'deadline'\nuser = 'root'")
            .exits(0);
        until("the exemption is in force", || {
            node.ctl("reclaim --dry-run")
                .stdout
                .contains("exempts it")
                .then_some(())
        });
        disk.make_room();
        until("the exemption is on disk", || {
            std::fs::read_to_string(node.path("state/holds.json"))
                .ok()?
                .contains("deadline")
                .then_some(())
        });
        node.agent = None;
        node.ctl("reclaim --yes").exits(3).says("exempts it");
        assert!(heir.is_alive());
    }

    #[test]
    #[ignore = "needs root"]
    fn another_users_folder_under_ones_own_name_is_named_with_the_way_out() {
        let node = Node::new();
        let squatted = std::path::Path::new("/var/tmp/gpu-janitor-54329");
        std::fs::create_dir_all(squatted).unwrap();
        std::os::unix::fs::chown(squatted, Some(54328), None).unwrap();
        let mut command = node.command_as(54329, "ps");
        let ran = run(command.env_remove("JANITOR_STATE_DIR"));
        std::fs::remove_dir(squatted).unwrap();
        ran.exits(1)
            .says("belongs to another user: set JANITOR_STATE_DIR");
    }
}
