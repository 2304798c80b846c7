//! The agent's state folder, and its recordings.

use crate::samples::{self, Samples};
use janitor_tests::*;

pub struct Jobs {
    pub notebook: Process,
    pub orphan: Process,
}

/// Node7, with an orphan on GPU 0, and on GPU 1 a kept job, a server and a notebook that can be parked.
pub fn busy_node(controller: &Controller) -> (Node, Jobs) {
    let mut node = Node::new();
    give_room_to_park(&node);
    controller.enrol(&mut node, "node7", "--allow-reset");
    let [job, orphan] = node.start(
        "env=JUPYTERHUB_USER=alice exec=python|train.py alloc=0:4096 fork[ as=heir ] as=job",
        ["job", "heir"],
    );
    let [kept] = node.start(
        "env=SLURM_JOB_ID=42 exec=python|sweep.py alloc=1:2048 as=kept",
        ["kept"],
    );
    // Slurm is asked only about a job whose process has no parent.
    node.start(
        "fork[ env=SLURM_JOB_ID=42 exec=python|sweep.py open=nvidiactl as=left ] exit",
        ["left"],
    );
    let [notebook] = node.start("parkable=1:8192 as=notebook", ["notebook"]);
    controller.report("node7");
    job.kill();
    controller.report("node7");
    node.ctl(&format!("keep {} --for 1h --reason thesis", kept.pid))
        .exits(0);
    controller.wait_for_audit("keep", 1);
    (node, Jobs { notebook, orphan })
}

/// By force, since a process that has just started may still count as busy.
pub fn park(controller: &Controller, job: &Process) -> Ran {
    controller
        .ctl(&format!(
            "park node7 --pid {} --yes --force --json",
            job.pid
        ))
        .exits(0)
}

#[test]
#[ignore = "needs root"]
fn golden_state_is_still_written() {
    let mut controller = Controller::start();
    let (node, jobs) = busy_node(&controller);
    let mut samples = Samples::default();
    let text = |name: &str| std::fs::read_to_string(node.path(name)).unwrap();
    controller
        .apply("[[exempt]]\nname = 'demo'\nuser = 'bob'\nuntil = '2999-01-01T00:00:00Z'")
        .exits(0);
    until("the node has the exemption", || {
        text("state/holds.json").contains("demo").then_some(())
    });

    // A second agent is a system program for the first to remember.
    let mut other = node.program("janitor-agent");
    let other = other
        .args(["record", "--count", "1000"])
        .arg(node.path("other.jsonl"));
    let other = Daemon::start(other, &node.path("other.log"));
    let lineage = || Some(text("state/lineage.json")).filter(|it| it.contains(r#"["system""#));
    samples.add("lineage.json", until("the agent has seen it", lineage));
    drop(other);

    let recording = node.path("recording.jsonl");
    run(node
        .program("janitor-agent")
        .args(["record", "--count", "2"])
        .arg(&recording))
    .exits(0);
    samples.add("recording.jsonl", text("recording.jsonl"));
    let replayed = run(node.program("janitor-agent").arg("replay").arg(&recording)).exits(0);
    samples.add("replay.jsonl", replayed.stdout);
    park(&controller, &jobs.notebook);

    // With the controller away, all that follows stays in the spool.
    controller.daemon.crash();
    node.ctl(&format!("keep {} --for 1h", jobs.notebook.pid))
        .exits(0);
    node.ctl("reclaim --gpu 0 --yes --reason in-the-spool")
        .exits(0);
    assert!(!jobs.orphan.is_alive());
    let mut node = node;
    node.start_agent("");
    node.report();
    node.agent = None;
    let text = |name: &str| std::fs::read_to_string(node.path(name)).unwrap();
    for name in ["holds.json", "node.json", "parked.json", "spool.jsonl"] {
        samples.add(name, text(&format!("state/{name}")));
    }
    let journal = samples::files(&node.path("state/orders"));
    let entry = |file| std::fs::read_to_string(file).unwrap() + "\n";
    samples.add("journal.jsonl", journal.iter().map(entry).collect());
    samples.add("reset.json", undo_file_of_a_reset());
    samples.check("stored");
}

/// The file exists only while a simulated reset is under way, so the hook copies it, and stops the reset.
fn undo_file_of_a_reset() -> String {
    let node = Node::new();
    let (undo, copy) = (node.path("state/reset.json"), node.path("copy"));
    node.stand_in(
        "pre",
        &format!("cp {} {}; exit 1", undo.display(), copy.display()),
    );
    node.stand_in("systemctl", "true");
    node.stand_in("nvidia-smi", "exit 1");
    node.configure("[reset]\nservices = ['dcgm']\npre_hook = 'pre'");
    node.ctl("reset --gpu 0 --yes --allow-reset")
        .says("the pre-reset hook failed");
    std::fs::read_to_string(copy).unwrap()
}
