//! Stuck memory, maintenance, times without figures and offline nodes, in history and on the web page.
//! None of them may look like an empty GPU.

use crate::past::Past;
use crate::web::start;
use janitor_domain::report::holding::Condition;
use janitor_tests::fetch::{Browser, link};
use janitor_tests::*;

const MIGRATION: &str = include_str!("../../migrations/0005_conditions.sql");

/// Such as "unexplained 0 4104M open, maintenance ended".
fn conditions(controller: &Controller, flags: &str) -> String {
    let mut answer = controller.ctl(&format!("history --json {flags}")).json();
    let all: Vec<Condition> = serde_json::from_value(answer["conditions"].take()).unwrap();
    let words = |it: &Condition| {
        let words = [
            Some(it.kind.to_string()),
            it.gpu.map(|gpu| gpu.to_string()),
            it.peak_bytes.map(|bytes| format!("{}M", bytes >> 20)),
            Some(it.ended_at.map_or("open", |_| "ended").to_owned()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    all.iter().map(words).collect::<Vec<_>>().join(", ")
}

/// A job's memory on this GPU stays used after the job has gone.
pub fn make_stuck(node: &Node, gpu: usize, mib: u64) {
    node.sim
        .change(|machine| machine.gpus[gpu].leaks = true)
        .unwrap();
    let [job] = node.start(&format!("alloc={gpu}:{mib} as=job"), ["job"]);
    job.kill();
}

#[test]
fn what_nobody_holds_is_recorded_and_never_shown_as_an_empty_gpu() {
    let mut controller = start();
    let (small, mut node) = (controller.node("node1", ""), controller.node("node7", ""));
    let browser = Browser::new(&controller).log_in(&link(controller.ctl("web")));
    browser
        .get("/nodes/node7")
        .shows(200, "Nobody holds a GPU here");
    let [job, _] = small.start("alloc=0:1024 fork[ as=heir ] as=job", ["job", "heir"]);
    job.kill();
    controller.report("node1");

    make_stuck(&node, 0, 4096);
    controller.report("node7");
    stuck_memory_is_a_leak(&controller, &browser);
    make_stuck(&node, 0, 2048);
    node.sim
        .change(|machine| machine.gpus[1].no_memory_figures = true)
        .unwrap();
    controller.report("node7");
    a_gpu_without_figures_is_unknown(&controller, &browser);
    controller.ctl("maintenance node7 on").exits(0);
    maintenance_is_unknown(&controller, &browser);
    controller.ctl("maintenance node7 off").exits(0);

    node.agent = None;
    controller.wait_for("node7", false);
    an_offline_nodes_figures_are_old(&browser);
    drop(small);
    controller.wait_for("node1", false);
    browser
        .get("/")
        .shows(200, "? MiB</b>held by orphans")
        .shows(200, "? MiB</b>used");

    // An upgrade finds what the nodes last reported.
    let mut past = Past::of(&controller);
    past.run(
        "DROP TABLE conditions, condition_sizes CASCADE; DROP FUNCTION owners_and_jobs CASCADE",
    );
    past.run(MIGRATION);
    let open = "unexplained 0 6160M open, no-figures 1 open";
    assert_eq!(conditions(&controller, "node7"), open);

    controller.ctl("node remove node7 --yes").exits(0);
    assert_eq!(
        conditions(&controller, "node7"),
        open.replace("open", "ended")
    );
    controller
        .ctl("history node7 --at now")
        .says("(not in the fleet)");
    past.run(
        "UPDATE conditions SET started_at = '2001-01-01', ended_at = '2001-01-02' WHERE gpu = 0",
    );
    controller.restart();
    let mut past = Past::of(&controller);
    until("the old condition is dropped", || {
        (past.count("condition_sizes JOIN conditions ON id = condition_id WHERE node = 'node7'")
            == 0)
            .then_some(())
    });
    assert_eq!(conditions(&controller, "node7"), "no-figures 1 ended");
}

fn stuck_memory_is_a_leak(controller: &Controller, browser: &Browser) {
    assert_eq!(
        conditions(controller, "node7 --at now"),
        "unexplained 0 4104M open"
    );
    for other in ["node7 --gpu 1", "--user root", "--until 1h"] {
        assert_eq!(conditions(controller, other), "", "{other}");
    }
    let table = controller
        .ctl("history node7 --since 1h")
        .says("(not in the fleet)");
    let has_row = |line: &str| line.contains("4.0 GiB") && line.contains("(unexplained)");
    assert!(table.stdout.lines().any(has_row), "{}", table.stdout);
    assert!(
        !controller
            .ctl("history --csv --since 1h")
            .exits(0)
            .stdout
            .contains("unexplained")
    );
    controller
        .ctl("history --conditions --csv")
        .says(&format!(",{},(unexplained),", 4104_u64 << 20));

    browser
        .get("/nodes/node7?span=1m")
        .shows(200, "<polygon class=\"unexplained\"")
        .shows(200, "<title>not in the fleet")
        .shows(200, "janitorctl explain node7 --gpu 0")
        .lacks("Nobody holds");
    let fleet = browser
        .get("/")
        .shows(200, "4.0 GiB</b>unexplained, on 1 GPU<");
    assert_eq!(fleet.linked_nodes(), ["node7", "node1"]);
    let leaks = browser
        .get("/orphans")
        .shows(200, "janitorctl explain node7 --gpu 0");
    assert_eq!(leaks.linked_nodes(), ["node7", "node1"]);
}

fn a_gpu_without_figures_is_unknown(controller: &Controller, browser: &Browser) {
    let now = conditions(controller, "node7 --at now");
    assert_eq!(now, "unexplained 0 6160M open, no-figures 1 open");
    browser
        .get("/")
        .shows(
            200,
            "on 3 GPUs<small>no figures for 1 GPU on 1 online node<",
        )
        .shows(200, "data-label=\"used\">≥ 6.0 GiB<")
        .shows(200, "title=\"GPU 1: no figures\"");
    browser.get("/orphans").shows(200, "There may be more");
    let page = browser.get("/nodes/node7").shows(200, "<title>no figures");
    assert_eq!(page.body.matches("class=\"band no-figures\"").count(), 1);
}

fn maintenance_is_unknown(controller: &Controller, browser: &Browser) {
    assert_eq!(conditions(controller, "node7 --at now"), "maintenance open");
    assert!(conditions(controller, "node7 --gpu 0").contains("unexplained 0 6160M ended"));
    controller
        .ctl("history node7")
        .says("(maintenance)")
        .says("(no-figures)");
    browser
        .get("/")
        .shows(
            200,
            "2 online</b>0 offline<small>1 online node in maintenance",
        )
        .shows(200, "data-label=\"used\">? MiB<")
        .shows(200, "data-label=\"orphaned\">? MiB<");
    let page = browser
        .get("/nodes/node7")
        .lacks("Nobody holds")
        .lacks("used now");
    assert_eq!(page.body.matches("class=\"band maintenance\"").count(), 2);
}

fn an_offline_nodes_figures_are_old(browser: &Browser) {
    browser
        .get("/nodes/node7")
        .shows(200, "6.0 GiB used when last seen")
        .shows(200, "Holders when it was last seen")
        .shows(200, "data-label=\"to\">at least 20")
        .shows(200, "<title>not watched")
        .lacks("used now")
        .lacks("janitorctl explain");
    let fleet = browser
        .get("/")
        .shows(
            200,
            "1.0 GiB</b>held by 1 orphan<small>and 6.0 GiB leaked on offline nodes",
        )
        .shows(200, "offline; as it was <time>at ")
        .lacks("</b>unexplained");
    assert_eq!(fleet.linked_nodes(), ["node1", "node7"]);
    let leaks = browser
        .get("/orphans")
        .shows(200, "On offline nodes, as last seen");
    assert_eq!(leaks.linked_nodes(), ["node1", "node7"]);
}
