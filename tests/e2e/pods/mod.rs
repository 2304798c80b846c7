//! Pods and containers, with real cgroups, and stand-ins for their runtimes and for the API server.

mod runtime;

use janitor_tests::*;
use runtime::{POD_UID, Runtime, container_id};

/// A controller that takes the receiver for its API server.
fn in_cluster(api: &Receiver, flag: &str) -> (Controller, tempfile::TempDir) {
    let account = scratch();
    std::fs::write(account.path().join("token"), "secret\n").unwrap();
    let url = format!("--kubernetes-url=http://{}", api.address);
    let folder = format!("--service-account={}", account.path().display());
    (Controller::with(&[flag, &url, &folder]), account)
}

#[test]
fn an_agent_is_ready_only_while_it_sees_a_gpu_and_logs_why_not() {
    let mut node = Node::new();
    let ready = |node: &Node| {
        run(node
            .program("janitor-agent")
            .args(["ready", "--socket"])
            .arg(node.path("agent.sock")))
    };
    ready(&node).exits(1).says("no agent answers");
    node.sim.change(|machine| machine.init_error = 9).unwrap();
    node.start_agent("");
    ready(&node).exits(1).says("the agent sees no GPU");
    node.agent
        .as_mut()
        .unwrap()
        .wait_for("the view is partial: ");

    node.sim
        .change(|machine| (machine.init_error, machine.gpus[0].lost) = (0, true))
        .unwrap();
    node.start_agent("");
    ready(&node).exits(0);
}

#[test]
fn holders_are_found_with_the_device_files_under_the_operators_root() {
    let node = Node::new();
    let heir = node.orphan(0, "");
    std::fs::create_dir_all(node.path("run/nvidia/driver")).unwrap();
    std::fs::rename(node.path("dev"), node.path("run/nvidia/driver/dev")).unwrap();
    std::fs::create_dir(node.path("dev")).unwrap();
    assert!(
        group_of(&node.report(), &heir).processes[0]
            .descriptors
            .contains(&"nvidiactl".to_owned())
    );
}

#[test]
fn controllers_whose_folders_do_not_last_are_one_admin_until_it_is_revoked() {
    let first = Controller::with(&["--shared-admin", "--web-url=http://127.0.0.1:7448"]);
    first.ctl("web").exits(0).says("http://127.0.0.1:7448/");
    let another = || Controller::with(&["--shared-admin", "--database-url", &first.database_url()]);
    let users = |controller: &Controller| {
        controller.ctl("user list --json").json()["users"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(users(&another()), 1);

    let mut recover = program("janitor-controller");
    run(recover
        .args(["recover-admin", "--data-dir"])
        .arg(first.folder.path().join("data")))
    .exits(0);
    let third = another();
    third.ctl("whoami").exits(0).says("you are admin-2");
    assert_eq!(users(&third), 3);
}

#[test]
fn a_controller_that_is_to_tell_a_cluster_and_has_none_says_so() {
    let (folder, mut serve) = (scratch(), program("janitor-controller"));
    serve
        .args(["serve", "--pod-events", "--data-dir"])
        .arg(folder.path());
    run(serve.env_remove("KUBERNETES_SERVICE_HOST"))
        .exits(1)
        .says("give --kubernetes-url");
}

#[test]
fn memory_that_stays_held_is_a_condition_of_the_node() {
    let api = Receiver::http(1);
    let (controller, _account) = in_cluster(&api, "--node-conditions");
    let node = controller.node("n1", "");
    let clear = r#""status":"False""#;
    assert!(api.wait_for(clear).contains(r#""type":"GPUMemoryHeld""#));
    node.sim
        .change(|machine| machine.gpus[0].leaks = true)
        .unwrap();
    node.start("alloc=0:2048 as=job", ["job"])[0].kill();
    assert!(
        api.wait_for(r#""status":"True""#)
            .contains("janitorctl explain n1")
    );
    controller.ctl("maintenance n1 on").exits(0);
    api.wait_for(r#""status":"Unknown""#);
    assert_eq!(api.with(clear).len(), 1);
}

mod as_root {
    use super::*;

    /// The innermost is first, and so is removed first.
    fn cgroups(top: &str, path: [&str; 2]) -> [Cgroup; 3] {
        let top = Cgroup::new(top);
        let middle = top.child(path[0]);
        [middle.child(path[1]), middle, top]
    }

    fn wait_for_job(node: &Node, process: &Process, label: &str) -> janitor_domain::report::Group {
        until(&format!("the job is {label}"), || {
            Some(group_of(&node.report(), process).clone())
                .filter(|it| it.job_label().is_some_and(|it| it == label))
        })
    }

    #[test]
    #[ignore = "needs root"]
    fn a_pod_is_named_everywhere_and_its_owner_gets_events() {
        let api = Receiver::http(0);
        let (controller, _account) = in_cluster(&api, "--pod-events");
        let mut node = Node::new();
        let _runtime = Runtime::start(&node);
        let pod = cgroups(
            "kubepods-named",
            [&format!("pod{POD_UID}"), &container_id()],
        );
        let [job, heir] = node.start("alloc=0:4096 fork[ as=heir ] as=job", ["job", "heir"]);
        for process in [&job, &heir] {
            pod[0].set("cgroup.procs", process.pid);
        }
        assert_eq!(
            wait_for_job(&node, &job, "pod:nlp/train-0/main").owner,
            "nlp"
        );
        run(node.program("janitor-agent").arg("doctor")).says("lists 1 pod");

        node.configure("owner_label = 'owner'\nowner_annotation = 'example.org/owner'");
        controller.enrol(&mut node, "n1", "");
        let listed = until("the owner is known", || {
            Some(controller.ctl("ps")).filter(|ran| ran.stdout.contains("chen"))
        });
        listed.says("pod:nlp/train-0/main");
        controller.ctl("ps --csv").says(&format!("pod:{POD_UID}"));
        job.kill();
        for name in ["nlp/train-0", POD_UID] {
            until("the plan has it", || {
                let plan = controller
                    .ctl(&format!("reclaim n1 --job {name} --dry-run"))
                    .stdout;
                (plan.contains("kill ") && plan.contains("in pod:nlp/train-0/main")).then_some(())
            });
        }
        let rule = "mode = 'enforce'\n[[rule]]\nname = 'r'\nverdict = 'orphan'\njob = 'nlp/*'\naction = 'reclaim'\nafter = '1s'\nwarn = '1h'";
        controller.apply(rule).exits(0);
        // A warning whose job has gone is dropped.
        api.wait_for("GPUReclaimPending");
        controller
            .ctl("reclaim n1 --job nlp/train-0 --yes")
            .exits(0);
        heir.wait();
        for reason in ["GPUReclaimPending", "GPUMemoryReclaimed"] {
            let event: serde_json::Value = serde_json::from_str(&api.wait_for(reason)).unwrap();
            let pod = &event["involvedObject"];
            assert_eq!(
                [&pod["namespace"], &pod["name"], &pod["uid"]],
                ["nlp", "train-0", POD_UID]
            );
        }
        controller
            .ctl("history --job train-0")
            .says("pod:nlp/train-0/main");
        controller
            .ctl("usage --by job --job nlp/train-0")
            .says("pod:nlp/train-0 ");
        controller
            .ctl("usage --by job --csv")
            .says(&format!("pod:{POD_UID}"));
    }

    #[test]
    #[ignore = "needs root"]
    fn a_process_that_outlives_its_container_is_suspected_at_once() {
        let node = Node::new();
        let runtime = Runtime::start(&node);
        let pod = cgroups(
            "kubepods-ended",
            [&format!("pod{POD_UID}"), &container_id()],
        );
        let job = node.nohup(0);
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid))
            .unwrap()
            .split_whitespace()
            .chain([&*job.pid.to_string()])
            .for_each(|pid| pod[0].set("cgroup.procs", pid));
        assert_eq!(
            summary(group_of(&node.report(), &job)),
            "detached 2p 2048M on 0"
        );
        runtime.end_container();
        // A scan does not wait long for the runtime. Each of these is a new agent's first.
        until("it is suspected", || {
            (summary(group_of(&node.report(), &job)) == "suspect/ended-job 2p 2048M on 0")
                .then_some(())
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn a_docker_container_has_its_name_its_owner_and_its_state() {
        let node = Node::new();
        let container = cgroups("engine", ["docker", &container_id()]);
        let [job] = node.start("alloc=0:1024 as=job", ["job"]);
        container[0].set("cgroup.procs", job.pid);
        node.configure("owner_label = 'owner'");
        for (status, verdict) in [("running", "active"), ("exited", "suspect/ended-job")] {
            let script = format!(
                r#"case $3 in *Labels*) echo '{{"owner":"bob"}}';; *) echo '["/web", "{status}"]';; esac"#
            );
            node.stand_in("docker", &script);
            let group = until("its owner is known", || {
                Some(wait_for_job(&node, &job, "docker:web")).filter(|it| it.owner == "bob")
            });
            assert_eq!(summary(&group), format!("{verdict} 1p 1024M on 0"));
            assert!(group.is_of_job("web") && group.is_of_job(&container_id()[..12]));
        }
    }
}
