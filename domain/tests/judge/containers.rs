//! Pods and containers: their names, their owners, their main processes and their end.

use crate::world::*;
use janitor_domain::act::terms::{Exemption, Terms};
use janitor_domain::observe::Pid;
use janitor_domain::observe::container::{Container, Over, Pod};

const UID: &str = "11111111-2222-3333-4444-555555555555";

fn id() -> String {
    "ab".repeat(32)
}

fn shim(world: &mut World) -> Pid {
    let shim = world.spawn(1, "containerd-shim");
    world.at(shim).cgroup = "/system.slice/containerd.service".into();
    world.subreapers.insert(shim);
    world.setsid(shim)
}

/// As the runtime starts a container's command, in a pid namespace that is `pid_depth` below the host's.
fn start(world: &mut World, shim: Pid, command: &str, pid_depth: u32) -> Pid {
    let runc = world.spawn(shim, "runc");
    let pid = world.spawn(runc, command);
    let process = world.at(pid);
    process.cgroup = format!("/kubepods/besteffort/pod{UID}/{}", id());
    process.pid_depth = pid_depth;
    world.look();
    world.kill(runc);
    world.setsid(pid)
}

fn named(world: &mut World) -> &mut Container {
    let pod = Pod {
        namespace: "nlp".into(),
        name: "train-0".into(),
        uid: UID.into(),
    };
    let container = Container {
        name: Some("main".into()),
        pod: Some(pod),
        over: None,
    };
    world.snapshot.containers.entry(id()).or_insert(container)
}

fn pod() -> (World, Pid) {
    let mut world = World::new();
    let shim = shim(&mut world);
    let main = start(&mut world, shim, "python|train.py", 1);
    world.at(main).namespace_init = true;
    world.allocate(main, 0);
    (world, main)
}

#[test]
fn a_pod_has_its_names_and_is_owned_by_its_label_or_else_its_namespace() {
    let (mut world, main) = pod();
    named(&mut world);
    let group = world.expect(main, "active");
    assert_eq!(group.job_label().unwrap(), "pod:nlp/train-0/main");
    assert_eq!((&*group.owner, group.container_init), ("nlp", Some(main)));
    for name in [
        UID,
        &format!("pod:{UID}"),
        "nlp/train-0",
        "pod:nlp/train-0/main",
        "train-0",
    ] {
        assert!(group.is_of_job(name), "{name}");
    }
    for name in ["main", "nlp", "slurm:train-0", "cv/train-0"] {
        assert!(!group.is_of_job(name), "{name}");
    }
    world
        .snapshot
        .container_owners
        .insert(UID.into(), "chen".into());
    assert_eq!(world.expect(main, "active").owner, "chen");
}

#[test]
fn an_exemption_by_name_holds_while_the_name_is_not_known() {
    let (mut world, main) = pod();
    let unnamed = world.expect(main, "active");
    named(&mut world);
    let named = world.expect(main, "active");
    for (job, covers_unnamed, covers_named) in [
        ("nlp/*", true, true),
        ("pod:nlp/train-0", true, true),
        ("cv/*", true, false),
        ("4242", false, false),
        ("slurm:*", false, false),
        ("docker:web", false, false),
        ("backup.service", false, false),
        ("99999999-2222-3333-4444-555555555555", false, false),
    ] {
        let exemption = Exemption {
            name: "x".into(),
            users: vec![],
            jobs: vec![job.into()],
            until: None,
        };
        let terms = Terms {
            exemptions: vec![exemption],
            ..Terms::default()
        };
        let covers = |group| terms.exemption(group, world.snapshot.at).is_some();
        assert_eq!(
            (covers(&unnamed), covers(&named)),
            (covers_unnamed, covers_named),
            "{job}"
        );
    }
}

#[test]
fn so_does_one_by_owner_or_by_container_and_a_uid_makes_no_pod_a_users() {
    let (mut world, main) = pod();
    let is_spared = |world: &mut World, users: &[&str], jobs: &[&str]| {
        let [users, jobs] = [users, jobs].map(|all| all.iter().map(|it| it.to_string()).collect());
        let exemption = Exemption {
            name: "x".into(),
            users,
            jobs,
            until: None,
        };
        let terms = Terms {
            exemptions: vec![exemption],
            ..Terms::default()
        };
        terms
            .exemption(&world.expect(main, "active"), world.snapshot.at)
            .is_some()
    };
    assert!(is_spared(&mut world, &["cv"], &[]));
    named(&mut world);
    assert!(!is_spared(&mut world, &["cv"], &[]));
    assert!(!is_spared(&mut world, &[], &["nlp/train-0/sidecar"]));
    named(&mut world).name = None;
    assert!(is_spared(&mut world, &[], &["nlp/train-0/sidecar"]));

    let group = world.expect(main, "active");
    assert!(group.is_of_user("nlp") && !group.is_of_user(&group.processes[0].user));
}

#[test]
fn what_the_runtime_has_started_has_a_parent() {
    for (command, pid_depth) in [
        ("python|a.py", 1),
        ("RANK=0|LOCAL_RANK=0|python|a.py", 1),
        ("python|a.py", 0),
    ] {
        let mut world = World::new();
        let shim = shim(&mut world);
        let pid = start(&mut world, shim, command, pid_depth);
        world.allocate(pid, 0);
        let group = world.expect(pid, "active");
        assert!(group.has_parent && group.container_init.is_none());
        world.forget();
        world.expect(pid, "active");
    }
}

#[test]
fn the_command_of_an_init_wrapper_is_the_main_process_and_what_it_adopts_is_not() {
    let mut world = World::new();
    let shim = shim(&mut world);
    let tini = start(&mut world, shim, "tini|--|python", 1);
    world.at(tini).namespace_init = true;
    let [main, daemon] = ["python|a.py", "python|b.py"].map(|command| {
        let pid = world.spawn(tini, command);
        world.setsid(pid);
        world.allocate(pid, 0)
    });
    assert_eq!(world.expect(main, "active").container_init, Some(main));
    assert_eq!(world.expect(daemon, "detached").container_init, None);
}

#[test]
fn with_the_hosts_pids_an_heir_that_the_shim_adopts_is_still_an_orphan() {
    let mut world = World::new();
    let shim = shim(&mut world);
    let job = start(&mut world, shim, "python|train.py", 0);
    world.allocate(job, 0);
    let heir = world.fork(job);
    world.look();
    world.kill(job);
    world.look();
    assert!(!world.expect(heir, "orphan/dead-allocator").has_parent);
}

#[test]
fn a_container_is_over_after_two_answers_over_a_minute_apart() {
    let (mut world, main) = pod();
    let now = world.snapshot.uptime_ms;
    for (first_asked_ms, last_asked_ms, verdict) in [
        (now, now, "suspect/ended-job"),
        (now, now + 60_000, "suspect/ended-job"),
        (now, now + 60_001, "orphan/ended-job"),
        // It has been started again under the same id.
        (0, now + 60_001, "active"),
    ] {
        named(&mut world).over = Some(Over {
            is_forgotten: false,
            first_asked_ms,
            last_asked_ms,
        });
        world.expect(main, verdict);
    }
}
