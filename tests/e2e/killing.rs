//! What a reclaim signals, what it spares, and what it reports afterwards.

use janitor_proto::v1::{self, control_client::ControlClient};
use janitor_tests::*;

#[test]
fn one_server_needs_no_daemon() {
    let node = Node::new();
    let (heir, nohup) = (node.orphan(0, ""), node.nohup(0));
    let listed = node.ctl("ps --json").json()["nodes"][0].take();
    assert_eq!(
        (
            &listed["gpus"][0]["unexplained_bytes"],
            &listed["groups"][0]["memory"][0]["bytes"]
        ),
        (&(16 << 20).into(), &(4096u64 << 20).into())
    );
    assert_eq!(
        (
            &listed["groups"][0]["reason"],
            &listed["groups"][0]["processes"][0]["pid"]
        ),
        (&"dead-allocator".into(), &heir.pid.into())
    );
    node.ctl("reclaim --gpu 0 --dry-run").exits(0);
    assert!(heir.is_alive());
    node.ctl("reclaim --gpu 0 --yes")
        .exits(0)
        .says("freed 4.0 GiB");
    assert!(!heir.is_alive() && nohup.is_alive());
}

#[test]
fn what_ignores_term_gets_kill_after_the_grace() {
    let node = Node::new();
    node.orphan(0, "ignore=SIGTERM");
    let outcome =
        node.ctl("reclaim --yes --json --grace 100ms").json()["orders"][0]["outcome"].take();
    assert_eq!(
        (&outcome["status"], &outcome["processes"][0]["fate"]),
        (&"freed".into(), &"killed".into())
    );
}

#[test]
fn a_hundred_and_twenty_workers_are_one_group() {
    let node = Node::new();
    let [job] = node.start(
        &format!(
            "alloc=0:4096 {} as=job",
            "fork[ name=pt_data_worker ] ".repeat(120)
        ),
        ["job"],
    );
    job.kill();
    assert_eq!(
        node.report().groups.iter().map(summary).collect::<Vec<_>>(),
        ["orphan/dead-allocator 120p 4096M on 0"]
    );
    node.ctl("reclaim --include busy --yes")
        .exits(0)
        .says("freed 4.0 GiB");
}

#[test]
fn a_busy_orphan_is_spared_until_it_is_asked_for() {
    for labour in ["spin", "write"] {
        let node = Node::new();
        let heir = node.orphan(0, labour);
        node.ctl("reclaim --yes")
            .exits(3)
            .says("only with --include busy");
        assert!(heir.is_alive());
        node.ctl("reclaim --yes --include busy")
            .exits(0)
            .says("freed");
    }
}

#[test]
fn a_wanted_job_takes_force_and_never_falls_for_another_gpu() {
    let node = Node::new();
    let [job] = node.start("alloc=0:900 alloc=1:900 as=job", ["job"]);
    node.ctl(&format!("reclaim --pid {} --yes", job.pid))
        .exits(3)
        .says("only by --pid, with --force");
    node.ctl(&format!("reclaim --gpu 0 --pid {} --force --yes", job.pid))
        .exits(3)
        .says("live work on GPU 1");
    assert!(job.is_alive());
    node.ctl(&format!("reclaim --pid {} --force --yes", job.pid))
        .exits(0)
        .says("freed 1.8 GiB");
}

#[test]
fn user_and_job_narrow_a_plan() {
    let node = Node::new();
    let start = |variable| {
        node.start(
            &format!("env={variable} exec=python alloc=0:900 fork[ as=heir ] as=job"),
            ["job", "heir"],
        )
    };
    let heirs = [
        "JUPYTERHUB_USER=alice",
        "SLURM_JOB_ID=42",
        "JUPYTERHUB_USER=bob",
    ]
    .map(start)
    .map(|[job, heir]| {
        job.kill();
        heir
    });
    node.ctl("reclaim --user alice --yes").exits(0);
    assert_eq!(heirs.each_ref().map(Process::is_alive), [false, true, true]);
    node.ctl("reclaim --job 42 --yes").exits(0);
    assert_eq!(
        heirs.each_ref().map(Process::is_alive),
        [false, false, true]
    );
}

#[test]
fn an_mps_client_is_shown_and_refused() {
    let node = Node::new();
    let [client] = node.start("alloc=0:900:mps as=client", ["client"]);
    node.ctl("ps").exits(0).says("MPS");
    node.ctl(&format!("reclaim --pid {} --force --yes", client.pid))
        .exits(3)
        .says("terminate_client");
    assert!(client.is_alive());
}

#[test]
fn memory_that_stays_is_still_held() {
    let node = Node::new();
    node.sim
        .change(|machine| machine.gpus[0].leaks = true)
        .unwrap();
    node.orphan(0, "");
    node.ctl("reclaim --yes")
        .exits(3)
        .says("still-held: freed 0 MiB")
        .says("reset is the next step");
    node.ctl("reclaim --yes")
        .exits(0)
        .says("nothing to reclaim");
    node.ctl("ps").says("4.0 GiB is unexplained");
}

#[test]
fn respawns_and_new_orphans_are_reported() {
    let node = Node::new();
    // The second process keeps the order open until the launcher has had time to respawn.
    let [rank] = node.start("respawn[ setpgid exec=rank alloc=0:900 as=rank ]", ["rank"]);
    let steps = "alloc=1:900 ignore=SIGTERM fork[ setsid exec=python|-m|ipykernel_launcher alloc=1:100 as=below ] as=launcher";
    let [launcher, below] = node.start(steps, ["launcher", "below"]);
    std::fs::remove_file(node.path("pids/rank")).unwrap();
    let mut reclaim = node.command(&format!(
        "reclaim --pid {},{} --force --yes --grace 1m",
        rank.pid, launcher.pid
    ));
    let reclaim = std::thread::spawn(move || run(&mut reclaim));
    node.process("rank");
    launcher.kill();
    reclaim
        .join()
        .unwrap()
        .exits(0)
        .says("respawned as pid")
        .says(&format!("new suspect: pid {}", below.pid));
}

/// Plans a reclaim of node7, lets `meanwhile` happen, approves, and returns the outcome.
async fn plan_then_approve(controller: &Controller, meanwhile: impl FnOnce()) -> v1::Outcome {
    let channel = janitor_proto::credentials::Credentials::load(&controller.config())
        .unwrap()
        .dial()
        .await
        .unwrap();
    let mut control = ControlClient::new(channel);
    let plan = control
        .make_plan(v1::PlanRequest {
            action: v1::Action::Reclaim.into(),
            nodes: vec!["node7".into()],
            ..Default::default()
        })
        .await
        .unwrap()
        .into_inner();
    assert_eq!(plan.nodes[0].targets.len(), 1);
    meanwhile();
    let orders = control
        .approve(v1::ApproveRequest {
            plan: plan.id.clone(),
        })
        .await
        .unwrap()
        .into_inner()
        .orders;
    assert_eq!(
        control
            .approve(v1::ApproveRequest { plan: plan.id })
            .await
            .unwrap()
            .into_inner()
            .orders,
        orders
    );
    let mut updates = control
        .watch(v1::WatchRequest { order: orders[0] })
        .await
        .unwrap()
        .into_inner();
    loop {
        if let Some(outcome) = updates.message().await.unwrap().unwrap().outcome {
            return outcome;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphan_that_came_after_the_plan_is_not_touched() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    let (planned, mut later) = (node.orphan(0, ""), None);
    let outcome = plan_then_approve(&controller, || later = Some(node.orphan(0, ""))).await;
    assert_eq!(
        (
            outcome.status(),
            planned.is_alive(),
            later.unwrap().is_alive()
        ),
        (v1::Status::Freed, false, true)
    );
}

mod as_root {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs root"]
    async fn a_newcomer_with_a_planned_pid_survives() {
        let controller = Controller::start();
        let node = controller.node("node7", "");
        let (planned, mut newcomer) = (node.orphan(0, ""), None);
        let outcome = plan_then_approve(&controller, || {
            planned.kill();
            until("the pid is free", || {
                (!std::path::Path::new(&format!("/proc/{}", planned.pid)).exists()).then_some(())
            });
            // The hardest case: an orphan too, with the same command, so that only its start differs.
            let [job, heir] = node.start(
                &format!(
                    "alloc=0:4096 next-pid={} fork[ as=heir ] as=job",
                    planned.pid
                ),
                ["job", "heir"],
            );
            job.kill();
            newcomer = Some(heir);
        });
        let status = outcome.await.status();
        let newcomer = newcomer.unwrap();
        assert_eq!(
            (status, newcomer.pid, newcomer.is_alive()),
            (v1::Status::AlreadyGone, planned.pid, true)
        );
    }
}
