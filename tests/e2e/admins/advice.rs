//! Advice works when it is followed, by whoever reads it.

use super::{job, login, orphan};
use janitor_tests::*;

fn commands(explained: Ran) -> Vec<String> {
    let steps = explained.json()["groups"][0]["next"].take();
    steps
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| Some(it["command"].as_str()?.to_owned()))
        .collect()
}

#[test]
fn it_names_only_what_the_reader_may_run_with_every_flag_that_it_takes() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    let (bobs, heir) = (job(&node, "bob", 1, 2048), orphan(&node, "chen", 0, "spin"));
    let (viewer, operator, bob) = (
        login(&controller, "vera", "viewer"),
        login(&controller, "otto", "operator"),
        login(&controller, "bob", "admin"),
    );
    let explain = |process: &Process| format!("explain n1 --json --pid {}", process.pid);

    assert_eq!(commands(viewer(&explain(&heir))), [""; 0]);
    assert_eq!(commands(operator(&explain(&bobs))), [""; 0]);
    viewer("ps").says("see `janitorctl explain n1`");
    operator("explain n1 --gpu 1").says("next: ask bob or an admin");
    let own = bob("explain n1 --gpu 1").says("if you no longer need it");
    assert!(!own.stdout.contains("ask bob"), "{}", own.stdout);
    let needs_pid = format!("it needs --pid too, such as --pid {}", bobs.pid);
    controller
        .ctl("reclaim n1 --gpu 1 --force --yes")
        .exits(0)
        .says(&needs_pid);

    node.ctl(&format!("keep {}", heir.pid)).exits(0);
    let plan = controller
        .ctl("reclaim n1 --gpu 0 --dry-run")
        .says("it is busy and kept: only with ");
    let flags = plan
        .stdout
        .split_once("only with ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    controller
        .ctl(&format!(
            "reclaim n1 --gpu 0 --yes --reason runaway {flags}"
        ))
        .exits(0);
    assert!(!heir.is_alive());
    assert!(
        controller.audit("reclaim")[0]
            .summary
            .starts_with("kill chen's orphan (pid")
    );

    let [command] = &commands(bob(&explain(&bobs)))[..] else {
        panic!()
    };
    bob(&format!(
        "{} --yes",
        command.trim_start_matches("janitorctl ")
    ))
    .exits(0);
    assert!(
        controller.audit("reclaim")[1]
            .summary
            .starts_with("kill bob's active job (pid")
    );

    let killed = format!("Pid {} was killed by admin at ", heir.pid);
    viewer(&format!("explain n1 --pid {}", heir.pid))
        .says(&killed)
        .says("(runaway)");
    assert_eq!(viewer(&explain(&bobs)).json()["killed"]["by"], "bob");
    node.ctl(&format!("explain --pid {}", heir.pid))
        .says(&killed);
}

#[test]
fn memory_that_could_be_booked_to_nobody_is_unknown_and_not_zero() {
    let node = Node::new();
    let [job, heir] = node.start(
        "alloc=0:4096 fork[ keep=nvidia-uvm as=heir ] as=job",
        ["job", "heir"],
    );
    job.kill();
    assert_eq!(group_of(&node.report(), &heir).bytes(), Some(0));
    node.ctl("explain")
        .exits(0)
        .says("(dead-allocator): ? MiB, ");
}
