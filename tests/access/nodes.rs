//! A node's identity: removal, clones, a new address, and whom it may speak for.

use crate::steps::*;
use crate::wire;
use crate::wire::Link;
use janitor_domain::act::order::Order;
use janitor_domain::act::outcome::{Outcome, Status};
use janitor_domain::record::event::{AuditNote, Finished, News};
use janitor_domain::report::Report;
use janitor_domain::report::holding::Ending;
use janitor_tests::*;

#[test]
fn a_removed_node_loses_its_link_keeps_its_history_and_can_join_again() {
    let controller = Controller::start();
    let mut node = controller.node("node7", "");
    let orphan = node.orphan(0, "");
    group_of(&controller.report("node7"), &orphan);
    controller.ctl("node remove node7").exits(3).says("--yes");
    controller
        .ctl("node remove node7 node9 --yes")
        .complains(1, "node9");
    controller
        .ctl("node remove node7 --yes --reason sold")
        .exits(0)
        .says("removed 1 node");
    agent(&mut node).wait_for("to join again, restart the agent with a new token");
    assert_eq!(controller.ctl("nodes --json").nodes(), []);
    assert_eq!(
        holdings(controller.ctl("history node7 --json"))
            .last()
            .unwrap()
            .ending,
        Some(Ending::NodeRemoved)
    );
    assert_eq!(controller.audit("node-remove")[0].reason, "sold");
    group_of(&node.report(), &orphan);

    let old_key = credentials_of(&node).key;
    controller.enrol(&mut node, "node7", "");
    assert_ne!(credentials_of(&node).key, old_key);
    controller
        .ctl("reclaim node7 --yes")
        .exits(0)
        .says("freed 4.0 GiB");
}

fn on_board(uuid: &str) -> Node {
    let node = Node::new();
    std::fs::create_dir_all(node.path("sys/class/dmi/id")).unwrap();
    std::fs::write(node.path("sys/class/dmi/id/product_uuid"), uuid).unwrap();
    node
}

#[test]
fn a_cloned_state_folder_is_noticed() {
    let controller = Controller::start();
    let mut original = on_board("1111\n");
    controller.enrol(&mut original, "node7", "");
    let (elsewhere, mut twin) = (on_board("2222\n"), on_board("1111\n"));
    for clone in [&elsewhere, &twin] {
        std::fs::create_dir(clone.path("state")).unwrap();
        for file in ["state/credentials.toml", "state/node.json"] {
            copy(&original.path(file), &clone.path(file));
        }
    }
    agent_fails(&elsewhere, "", "joined as node7 on another machine");

    let bystander = twin.orphan(0, "");
    twin.start_agent("");
    agent(&mut twin).wait_for("this state folder is a clone");
    assert_eq!(controller.audit("cloned-node").len(), 1);
    let orphan = original.orphan(0, "");
    controller.ctl("reclaim node7 --yes").exits(0);
    assert_eq!((orphan.is_alive(), bystander.is_alive()), (false, true));
}

#[test]
fn the_controllers_address_changes_and_nobody_enrols_again() {
    let mut old = Controller::start();
    let (mut told, mut away) = (old.node("told", ""), old.node("away", ""));
    let alice = Person::added(&old, "alice", "viewer");
    away.agent = None;
    let database = Controller::with(&["--database-url", &old.database_url()]);
    let new_address = database.address.clone();
    serve_again(&mut old, &format!("--advertise {new_address}"));
    until("the agent has learnt it", || {
        (credentials_of(&told).addresses[0] == new_address).then_some(())
    });

    drop(database);
    old.address = new_address.clone();
    serve_again(&mut old, "");
    away.start_agent(&format!("--controller {new_address}"));
    ["told", "away"]
        .iter()
        .for_each(|name| old.wait_for(name, true));
    assert!(agent(&mut told).is_running());
    alice
        .ctl("nodes")
        .complains(1, "cannot reach the controller");
    alice
        .ctl(&format!("nodes --controller {new_address}"))
        .exits(0)
        .says("told");
    assert_eq!(old.audit("join").len(), 3);
}

#[tokio::test]
async fn an_agent_speaks_only_for_its_own_node() {
    let controller = Controller::start();
    let node = controller.node("node7", "");
    let steps = "alloc=0:4096 fork[ as=obedient ] fork[ ignore=SIGTERM as=stubborn ] as=job";
    let [job, obedient, stubborn] = node.start(steps, ["job", "obedient", "stubborn"]);
    job.kill();
    let _reclaim = Daemon::start(
        &mut controller.command("reclaim node7 --yes --grace 5m"),
        &node.path("ctl.log"),
    );
    obedient.wait();
    let pool = sqlx::PgPool::connect(&controller.database_url())
        .await
        .unwrap();
    let key: String = sqlx::query_scalar("SELECT key FROM orders")
        .fetch_one(&pool)
        .await
        .unwrap();

    let mut link = Link::open(&wire::join(&controller, "rogue").await).await;
    let text = str::to_owned;
    let order = Order {
        node: text("node7"),
        by: text("admin"),
        key: text("own"),
        ..Order::default()
    };
    let deed = AuditNote {
        by: text("root@node7"),
        action: text("keep"),
        reason: text(""),
        summary: text(""),
        groups: Vec::new(),
    };
    let finished = Finished {
        key,
        outcome: Outcome::undone(Status::Refused, "forged"),
    };
    for news in [
        wire::baseline(Report::default()),
        News::Started(order),
        News::Audit(deed),
        News::Finished(finished),
    ] {
        link.tell(news).await.unwrap();
    }

    let entries = [
        controller.audit("reclaim"),
        controller.audit("keep"),
        controller.audit("outcome"),
    ]
    .concat();
    let mut said: Vec<_> = entries
        .iter()
        .map(|it| format!("{} on {}", it.by, it.node.as_ref().unwrap()))
        .collect();
    said.sort();
    assert_eq!(
        said,
        [
            "admin on node7",
            "admin@rogue on rogue",
            "root@rogue on rogue"
        ]
    );
    group_of(&controller.report("node7"), &stubborn);
    stubborn.kill();
}
