//! Reset and maintenance, against the stand-in nvidia-smi only.

use janitor_sim::{Gpu, Reset, Settings};
use janitor_tests::*;

const SETTINGS: Settings = Settings {
    persistence: true,
    exclusive: true,
    power_limit_watts: Some(350),
};

/// A node whose GPU 0 has settings, a service, hooks, and 4 GiB that nothing holds. Every command that
/// the agent runs is logged, and waits while `pause` has its words.
fn stuck_node() -> Node {
    let node = Node::new();
    let folder = node.path("").display().to_string();
    let smi = format!(
        "exec {} \"$@\"",
        program("sim-nvidia-smi").get_program().display()
    );
    let systemctl = format!(
        "case $1 in is-active) [ $2 = dcgm ] && [ ! -e {folder}/stopped ];; stop) touch {folder}/stopped;; start) rm -f {folder}/stopped;; esac"
    );
    for (name, does) in [
        ("nvidia-smi", smi.as_str()),
        ("systemctl", &systemctl),
        ("pre", "true"),
        ("post", "true"),
    ] {
        let wait = format!(
            "while [ -e {folder}/pause ] && echo \"{name} $*\" | grep -qFf {folder}/pause; do sleep 0.05; done"
        );
        node.stand_in(
            name,
            &format!("echo \"{name} $*\" >> {folder}/commands\n{wait}\n{does}"),
        );
    }
    node.configure(
        "[reset]\nservices = ['dcgm', 'not-running']\npre_hook = 'pre'\npost_hook = 'post'",
    );
    change(&node, |gpu| (gpu.leaks, gpu.settings) = (true, SETTINGS));
    node.orphan(0, "").kill();
    node
}

fn change(node: &Node, change: impl FnOnce(&mut Gpu)) {
    node.sim
        .change(|machine| change(&mut machine.gpus[0]))
        .unwrap();
}

fn gpu(node: &Node) -> Gpu {
    node.sim.machine().unwrap().gpus.remove(0)
}

fn commands(node: &Node) -> String {
    std::fs::read_to_string(node.path("commands"))
        .unwrap_or_default()
        .replace(&gpu(node).uuid, "UUID")
}

#[track_caller]
fn assert_restored(node: &Node) {
    assert_eq!(
        (
            gpu(node).settings,
            node.path("stopped").exists(),
            commands(node).lines().last()
        ),
        (SETTINGS, false, Some("post UUID"))
    );
}

#[test]
fn a_dry_run_names_every_blocker_and_changes_nothing() {
    let node = stuck_node();
    let [elsewhere] = node.start("open=nvidia2 alloc=1:900 as=job", ["job"]);
    let [apart] = node.start("alloc=1:900 as=job", ["job"]);
    let [monitor] = node.start("open=nvidiactl open=nvidia2 as=job", ["job"]);
    let (mapped, orphan) = (node.orphan(0, "keep=none"), node.orphan(0, ""));
    change(&node, |gpu| {
        (gpu.display, gpu.mig, gpu.generation, gpu.link) =
            (true, true, Some(7), Some("00000000:00:00.0".into()))
    });
    for folder in ["nvidia/holders/nvidia_drm", "nvidia_drm/parameters"] {
        std::fs::create_dir_all(node.path("sys/module").join(folder)).unwrap();
    }
    std::fs::write(node.path("sys/module/nvidia_drm/parameters/modeset"), "Y\n").unwrap();

    let mut ran = node.ctl("reset --gpu 0 --dry-run").exits(3);
    for text in [
        &format!("pid {}, active) works on GPU 1", elsewhere.pid),
        &format!("pid {}, active) has the device open", monitor.pid),
        &format!("pid {}, suspect) has the device mapped", mapped.pid),
        &format!("reclaim it with --pid {}", orphan.pid),
        "drives a display",
        "MIG is on",
        "modprobe -r nvidia_drm",
        "NVLink peers (GPU 1)",
        "turn persistence mode off",
        "needs --allow-reset",
    ] {
        ran = ran.says(text);
    }
    assert!(!ran.stdout.contains(&format!("pid {},", apart.pid)));
    assert_eq!(
        (
            commands(&node).as_str(),
            gpu(&node).settings,
            node.path("state").exists()
        ),
        ("", SETTINGS, false)
    );
}

#[test]
fn links_block_only_where_one_gpu_cannot_be_reset_alone() {
    let (peer, switch) = ("00000000:00:00.0", "00000000:C0:00.0");
    for (generation, link, blocked) in [
        (7, peer, true),
        (8, peer, false),
        (8, switch, true),
        (9, switch, false),
    ] {
        let node = Node::new();
        change(&node, |gpu| {
            (gpu.generation, gpu.link) = (Some(generation), Some(link.into()))
        });
        assert_eq!(
            node.ctl("reset --gpu 0 --dry-run")
                .stdout
                .contains("would have to be reset with it"),
            blocked,
            "{generation} {link}"
        );
    }
}

#[test]
fn without_allow_reset_nothing_runs() {
    let controller = Controller::start();
    let mut node = stuck_node();
    node.ctl("reset --gpu 0 --yes").exits(3);
    controller.enrol(&mut node, "n1", "");
    node.ctl("reset --gpu 0 --yes --allow-reset").exits(3);
    controller
        .ctl("reset n1 --gpu 0 --yes")
        .exits(3)
        .says("not reset: resets are off here");
    controller.ctl("reclaim n1 --reset").exits(2);
    controller
        .ctl("reclaim n1 --gpu 0,1 --reset")
        .complains(2, "exactly one GPU");
    assert_eq!(commands(&node), "");
}

#[test]
fn the_drivers_own_request_is_shown() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    change(&node, |gpu| gpu.recovery = 2);
    controller
        .ctl("explain n1")
        .exits(0)
        .says("GPU 0: the driver asks for a recovery action: reboot");
    controller.ctl("nodes").exits(0).says("GPU 0 needs reboot");
}

#[test]
fn maintenance_lets_go_of_the_driver_and_picks_up_a_new_one() {
    let controller = Controller::start();
    let mut node = controller.node("n1", "");
    let heir = node.orphan(0, "");
    assert!(node.sim.is_held("nvidia0", 0));
    controller
        .ctl("maintenance n1 on")
        .exits(0)
        .says(&format!("pid {}, unknown) holds the driver open", heir.pid));
    node.agent = None;
    controller.wait_for("n1", false);
    node.start_agent("");
    controller.wait_for("n1", true);
    controller
        .ctl(&format!("reclaim n1 --pid {} --force --yes", heir.pid))
        .exits(3)
        .says("in maintenance");
    assert!(!node.sim.is_held("nvidia0", 0));
    node.sim
        .change(|machine| machine.driver = "590.0-simulated".into())
        .unwrap();
    controller
        .ctl("maintenance n1 off")
        .exits(0)
        .says("with driver 590.0-simulated");
    controller
        .ctl("reclaim n1 --yes")
        .exits(0)
        .says("freed 4.0 GiB");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_reset_goes_step_by_step_is_on_record_and_then_cools_down() {
        let controller = Controller::start();
        let mut node = stuck_node();
        let [neighbour] = node.start("alloc=1:900 as=job", ["job"]);
        controller.enrol(&mut node, "n1", "--allow-reset");
        controller.ctl("reset n1 --gpu 0 --dry-run").exits(0);
        controller
            .ctl("reset n1 --gpu 0")
            .exits(3)
            .says("give --yes");
        node.ctl_as(4242, "reset --gpu 0 --yes")
            .exits(3)
            .says("only root");
        assert_eq!(commands(&node), "");
        controller
            .ctl("reset n1 --gpu 0 --yes --reason stuck")
            .exits(0)
            .says("reset: freed 4.0 GiB");
        let expected = [
            "systemctl is-active dcgm",
            "systemctl is-active not-running",
            "pre UUID",
            "systemctl stop dcgm",
            "nvidia-smi -i UUID -pm 0",
            "nvidia-smi --gpu-reset -i UUID",
            "nvidia-smi -i UUID -pm 1",
            "nvidia-smi -i UUID -c EXCLUSIVE_PROCESS",
            "nvidia-smi -i UUID -pl 350",
            "systemctl start dcgm",
            "post UUID",
        ];
        assert_eq!(commands(&node).lines().collect::<Vec<_>>(), expected);
        assert_restored(&node);
        assert_eq!(
            (
                node.used_mib(0),
                summary(group_of(&node.report(), &neighbour)).as_str()
            ),
            (0, "active 1p 900M on 1")
        );
        assert_eq!(controller.audit("reset")[0].reason, "stuck");
        assert!(
            controller.audit("outcome")[0]
                .summary
                .contains("was successfully reset")
        );

        controller
            .ctl("reset n1 --gpu 0 --yes")
            .exits(3)
            .says("the cool-down is 10m");
        controller
            .apply("[limits]\nreset_cooldown = '0s'\nresets_per_fleet = 1")
            .exits(0);
        controller
            .ctl("reset n1 --gpu 0 --yes")
            .exits(3)
            .says("limit of resets");
        assert_eq!(gpu(&node).resets, 1);
    }

    #[test]
    #[ignore = "needs root"]
    fn however_it_ends_all_is_restored() {
        for (behaviour, code, status, output) in [
            (Reset::Works, 0, "reset", "successfully reset"),
            (Reset::Busy, 3, "blocked", "In use by another client"),
            (Reset::Unsupported, 3, "unsupported", "is not supported"),
            (Reset::Hangs, 1, "failed", "did not finish in 5 s"),
            (Reset::Silent, 1, "failed", "successfully reset"),
            (Reset::LosesGpu, 1, "needs-reboot", "successfully reset"),
        ] {
            let node = stuck_node();
            node.configure(
                &(std::fs::read_to_string(node.path("agent.toml")).unwrap() + "\ndeadline = '5s'"),
            );
            change(&node, |gpu| gpu.reset = behaviour);
            let printed: serde_json::Value = serde_json::from_str(
                &node
                    .ctl("reset --gpu 0 --yes --json --allow-reset")
                    .exits(code)
                    .stdout,
            )
            .unwrap();
            let outcome = &printed["orders"][0]["outcome"];
            assert!(
                outcome["status"] == status
                    && outcome["reset_output"].as_str().unwrap().contains(output),
                "{outcome}"
            );
            assert_restored(&node);
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn the_stand_in_refuses_while_our_own_nvml_child_has_the_device() {
        let mut node = Node::new();
        node.start_agent("");
        node.report();
        run(node
            .program("sim-nvidia-smi")
            .args(["--gpu-reset", "-i", &gpu(&node).uuid]))
        .exits(255);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_holder_stops_it_before_or_after_the_preflight_and_so_does_a_failing_hook() {
        let mut node = stuck_node();
        node.start_agent("--allow-reset");
        std::fs::write(node.path("pause"), "-pm 0").unwrap();
        let mut reset = Daemon::start(
            &mut node.command("reset --gpu 0 --yes"),
            &node.path("reset.log"),
        );
        until("persistence is being turned off", || {
            commands(&node).contains("-pm 0").then_some(())
        });
        let [late] = node.start("alloc=0:900 as=job", ["job"]);
        std::fs::remove_file(node.path("pause")).unwrap();
        reset.wait_for(&format!("pid {}, unknown) has the device open", late.pid));
        assert_restored(&node);

        let before = commands(&node);
        node.ctl("reset --gpu 0 --yes")
            .exits(3)
            .says("has memory on it");
        assert!(late.is_alive() && commands(&node) == before);
        late.kill();
        node.stand_in("pre", "echo not now; exit 1");
        node.ctl("reset --gpu 0 --yes")
            .exits(1)
            .says("the pre-reset hook failed")
            .says("not now");
        assert!(!commands(&node).contains("--gpu-reset"));
    }

    #[test]
    #[ignore = "needs root"]
    fn an_agent_killed_at_any_step_restores_at_its_next_start_and_never_resets_again() {
        let controller = Controller::start();
        controller.apply("[limits]\nresets_per_fleet = 20").exits(0);
        let steps = [
            ("pre ", 0),
            ("systemctl stop", 0),
            ("-pm 0", 0),
            ("--gpu-reset", 1),
            ("-pm 1", 1),
            ("-c EXCL", 1),
            ("-pl 350", 1),
            ("systemctl start", 1),
            ("post ", 1),
        ];
        for (number, (step, resets)) in steps.into_iter().enumerate() {
            let mut node = stuck_node();
            controller.enrol(&mut node, &format!("n{number}"), "--allow-reset");
            std::fs::write(node.path("pause"), step).unwrap();
            let mut reset = Daemon::start(
                &mut controller.command(&format!("reset n{number} --gpu 0 --yes")),
                &node.path("reset.log"),
            );
            until(step, || commands(&node).contains(step).then_some(()));
            node.agent.as_mut().unwrap().crash();
            // The dead agent's command is still at work when the next agent starts.
            node.start_agent("--allow-reset");
            std::fs::remove_file(node.path("pause")).unwrap();
            reset.wait_for("interrupted");
            assert!(
                controller.wait_for_audit("reset-undo", number + 1)[number]
                    .summary
                    .contains("are restored")
            );
            assert_restored(&node);
            assert_eq!(
                (
                    gpu(&node).resets,
                    commands(&node).matches("--gpu-reset").count()
                ),
                (resets, resets as usize),
                "{step}"
            );
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_reclaim_resets_only_if_memory_is_still_held() {
        for (leaks, unified, said, resets) in [
            (false, false, "freed 4.0 GiB", 0),
            (true, false, "reset: freed 4.0 GiB", 1),
            (true, true, "freed 0 MiB", 0),
        ] {
            let node = stuck_node();
            std::fs::remove_dir_all(node.path("allocations"))
                .and_then(|()| std::fs::create_dir(node.path("allocations")))
                .unwrap();
            change(&node, |gpu| (gpu.leaks, gpu.unified) = (leaks, unified));
            let heir = node.orphan(0, "");
            node.ctl("reclaim --gpu 0 --reset --yes --allow-reset")
                .exits(0)
                .says(said);
            assert_eq!((heir.is_alive(), gpu(&node).resets), (false, resets));
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn a_reclaim_that_killed_is_not_on_record_as_refused_when_its_reset_is() {
        let node = stuck_node();
        change(&node, |gpu| gpu.leaks = true);
        let heir = node.orphan(0, "");
        let ran = node.ctl("reclaim --gpu 0 --reset --yes --json").exits(3);
        ran.says(r#""status": "still-held""#)
            .says("not reset: resets are off");
        assert!(!heir.is_alive());
    }

    #[test]
    #[ignore = "needs root"]
    fn policy_resets_only_when_it_says_so() {
        let controller = Controller::start();
        let mut node = stuck_node();
        controller.enrol(&mut node, "n1", "--allow-reset");
        for (round, (escalate, summary)) in
            [("", "still-held"), ("escalate = 'reset'", "reset: freed")]
                .into_iter()
                .enumerate()
        {
            controller
                .apply(&format!(
                    "mode = 'enforce'\n{}{escalate}",
                    crate::policy::RULE
                ))
                .exits(0);
            node.orphan(0, "");
            assert!(
                controller.wait_for_audit("outcome", round + 1)[round]
                    .summary
                    .starts_with(summary)
            );
            assert_eq!(gpu(&node).resets, round as u32);
        }
    }
}
