//! Every `--json` of `janitorctl`, and the reports of `janitor-agent replay`.

use crate::samples::Samples;
use crate::stored::{busy_node, park};
use janitor_tests::*;

const POLICY: &str =
    "[[rule]]\nname = 'orphans'\nverdict = 'orphan'\nafter = '1s'\naction = 'reclaim'\n";

#[test]
#[ignore = "needs root"]
fn golden_json_is_still_printed() {
    let controller = Controller::start();
    let (node, jobs) = busy_node(&controller);
    let mut samples = Samples::default();
    let mut add = |name: &str, ran: Ran| {
        assert!([0, 3].contains(&ran.code), "{name}: {ran:?}");
        samples.add(&format!("{name}.json"), ran.stdout);
    };
    let ctl = |words: &str| controller.ctl(&format!("{words} --json"));
    controller.ctl("node label node7 ring=canary").exits(0);
    controller.ctl("user add alice --role operator").exits(0);
    controller.token("--uses 2");
    controller.apply(POLICY).exits(0);
    controller.wait_for_audit("would-reclaim", 1);
    controller.ctl("pause node7 --reason demo").exits(0);

    add("park", park(&controller, &jobs.notebook));
    add("ps", ctl("ps node7"));
    add("ps-local", node.ctl("ps --json"));
    add("nodes", ctl("nodes"));
    add("free", ctl("free"));
    add("status", ctl("status"));
    add("explain", ctl("explain node7"));
    add("whoami", ctl("whoami"));
    add("keeps", ctl("keeps"));
    add("unpin-dry-run", ctl("unpin node7 --dry-run"));
    add("gauge", node.ctl("gauge --json"));
    add("mine", node.ctl("mine --json"));
    add("reset-dry-run", ctl("reset node7 --gpu 0 --dry-run"));
    let policy = controller.folder.path().join("policy.toml");
    let backtest = format!("policy backtest {} --since 1h", policy.display());
    add(
        "policy-backtest",
        until("the backtest has the orphan", || {
            Some(ctl(&backtest)).filter(|ran| ran.stdout.contains("orphans"))
        }),
    );
    add("reclaim-dry-run", ctl("reclaim node7 --dry-run"));
    add(
        "reclaim",
        ctl("reclaim node7 --gpu 0 --yes --reason ticket-12"),
    );
    add(
        "unpark",
        ctl(&format!("unpark node7 --pid {} --yes", jobs.notebook.pid)),
    );
    add("order", ctl("order 2"));
    add("mine-since", node.ctl("mine --since 1h --json"));

    // So that history has a gap.
    drop(node);
    controller.wait_for("node7", false);
    for list in [
        "history",
        "audit",
        "usage",
        "policy history",
        "token list",
        "user list",
    ] {
        add(&list.replace(' ', "-"), ctl(list));
    }
    samples.check("printed");
}
