//! What goes on beside a leak, and must neither be harmed by its reclaim nor confuse it.

use janitor_tests::*;

#[test]
fn a_background_monitor_is_never_given_a_dead_jobs_memory() {
    for has_agent in [false, true] {
        let mut node = Node::new();
        let heir = node.orphan(0, "");
        if has_agent {
            node.start_agent("");
        }
        let monitor = node.monitor(0, "");
        node.ctl("reclaim --yes").exits(0).says("freed 4.0 GiB");
        node.ctl("reclaim --yes")
            .exits(0)
            .says("nothing to reclaim");
        assert!(monitor.is_alive() && !heir.is_alive());
        assert_eq!(group_of(&node.report(), &monitor).bytes(), Some(0));
    }
}

#[test]
fn memory_that_leaks_during_a_reclaim_is_not_blamed_on_its_target() {
    let mut node = Node::new();
    node.start_agent("");
    let target = node.orphan(0, "witness=target");
    let mut reclaim = Daemon::start(
        &mut node.command("reclaim --yes --grace 5m"),
        &node.path("reclaim.log"),
    );
    until("the target has had TERM", || {
        (node.path("pids/target.signals").metadata().ok()?.len() > 0).then_some(())
    });
    // With two possible heirs, this memory is booked to neither.
    node.start(
        "fork[ alloc=0:3000 fork[ adopted as=other ] exit ]",
        ["other"],
    );
    node.monitor(0, "");
    target.kill();
    reclaim.wait_for("freed 4.0 GiB");
    assert!(!reclaim.log().contains("reset"), "{}", reclaim.log());
}

#[test]
fn a_socket_with_any_bytes_in_its_name_hides_no_orphan() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};
    let name = [
        b"\xff\xfe\nno line of the table ",
        std::process::id().to_string().as_bytes(),
    ]
    .concat();
    let _socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();

    let node = Node::new();
    let steps = "fork[ exec=python|-c|from~multiprocessing.spawn~import~spawn_main|--multiprocessing-fork alloc=0:900 fork[ connect=tcp ] serve=tcp as=worker ] as=launcher";
    let [launcher, worker] = node.start(steps, ["launcher", "worker"]);
    launcher.kill();
    assert_eq!(group_of(&node.report(), &worker).verdict.word(), "orphan");
}

#[test]
fn a_reset_is_blocked_while_holders_cannot_be_seen() {
    let node = Node::new();
    let job = node.nohup(0);
    std::fs::remove_file(node.path("dev/nvidia2")).unwrap();
    node.ctl("reset --gpu 0 --dry-run")
        .exits(3)
        .says("cannot see the GPU's holders");
    assert!(job.is_alive());
}

#[test]
fn policy_finishes_off_an_orphan_that_forks_during_its_grace() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    let steps = "alloc=0:4000 fork[ respawn[ witness=worker obey as=worker ] ignore=SIGTERM as=manager ] as=job";
    let [job, _, _] = node.start(steps, ["job", "manager", "worker"]);
    job.kill();
    controller.apply("mode = 'enforce'\n[[rule]]\nname = 'o'\nverdict = 'orphan'\nbusy = 'any'\nafter = '0s'\ngrace = '8s'\naction = 'reclaim'").exits(0);
    controller.wait_for_audit("outcome", 2);
    assert_eq!(node.used_mib(0), 0);
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_users_full_scans_take_no_room_in_the_spool() {
        let mut controller = Controller::start();
        let node = controller.node("n1", "");
        let [job] = node.start("uid=4321 alloc=0:900 as=job", ["job"]);
        controller.report("n1");
        controller.daemon.crash();

        for _ in 0..3 {
            node.ctl_as(4321, "reset --gpu 0 --dry-run").says("blocked");
        }
        let spool = std::fs::read_to_string(node.path("state/spool.jsonl")).unwrap();
        assert!(spool.matches("\"baseline\":true").count() <= 1, "{spool}");
        node.ctl_as(4321, &format!("keep {} --for 1h", job.pid))
            .exits(0);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_frozen_cgroup_is_named_and_no_reboot_is_advised() {
        let cgroup = std::path::PathBuf::from(format!(
            "/sys/fs/cgroup/freezer/janitor-test-{}",
            std::process::id()
        ));
        if std::fs::create_dir(&cgroup).is_err() {
            return eprintln!(
                "skipped: only the freezer of cgroup v1 holds SIGKILL back, and there is none"
            );
        }
        let node = Node::new();
        let heir = node.orphan(0, "");
        std::fs::write(cgroup.join("cgroup.procs"), heir.pid.to_string()).unwrap();
        std::fs::write(cgroup.join("freezer.state"), "FROZEN").unwrap();
        let ran = node.ctl("reclaim --yes --grace 0s");
        std::fs::write(cgroup.join("freezer.state"), "THAWED").unwrap();
        heir.wait();
        until("the cgroup is empty", || std::fs::remove_dir(&cgroup).ok());
        assert!(
            !ran.exits(3)
                .says("write THAWED to")
                .stdout
                .contains("reboot")
        );
    }
}
