use janitor_sim::{MIB, OVERHEAD_MIB, RESERVED_MIB, TOTAL_MIB};
use janitor_tests::*;
use serde_json::Value;

const EMPTY_MIB: u64 = TOTAL_MIB - RESERVED_MIB;

/// Such as "n1:0 n2:1".
fn places(gpus: &Value) -> String {
    let place = |gpu: &Value| format!("{}:{}", gpu["node"].as_str().unwrap(), gpu["index"]);
    Vec::from_iter(gpus.as_array().unwrap().iter().map(place)).join(" ")
}

fn refused(ran: Ran) -> Value {
    serde_json::from_str(&ran.exits(3).stdout).unwrap()
}

#[test]
fn it_finds_room_in_the_fleet_and_says_what_a_reclaim_would_free() {
    let controller = Controller::start();
    let (n1, n2) = (controller.node("n1", ""), controller.node("n2", ""));
    let mut gone = controller.node("n3", "");
    gone.agent = None;
    controller.wait_for("n3", false);
    let (orphan, _healthy) = (n1.orphan(0, ""), n2.start("alloc=1:60000 as=big", ["big"]));
    until("both nodes have reported", || {
        let gpus = controller.ctl("free --json").json()["gpus"].take();
        let gains = gpus[2]["free_after_reclaim_bytes"] != gpus[2]["free_bytes"];
        (places(&gpus) == "n1:1 n2:0 n1:0 n2:1" && gains).then_some(())
    });

    let roomy = controller.ctl("free --memory 40GB --json").json();
    assert_eq!(places(&roomy["gpus"]), "n1:1 n2:0 n1:0");
    assert_eq!(
        roomy["gpus"][0]["uuid"],
        "GPU-51b00000-0000-0000-0000-000000000001"
    );
    assert_eq!(roomy["gpus"][0]["free_bytes"], EMPTY_MIB * MIB);
    assert_eq!(
        roomy["gpus"][2]["free_after_reclaim_bytes"],
        (EMPTY_MIB - OVERHEAD_MIB) * MIB
    );
    assert_eq!(roomy["left_out"][0], "n3 is offline");
    let pair = controller.ctl("free --memory 40GB --count 2 --json").json();
    assert_eq!(places(&pair["gpus"]), "n1:1 n1:0");

    // Each node has one whole GPU, and a job cannot span two nodes.
    let whole = refused(controller.ctl("free --count 2 --json"));
    assert_eq!(places(&whole["gpus"]), "");
    assert_eq!(whole["would_fit"]["when"], "after-reclaim");
    assert_eq!(places(&whole["would_fit"]["gpus"]), "n1:1 n1:0");
    let advice = "n1 would if its leftovers were reclaimed: see `janitorctl explain n1`";
    controller.ctl("free --count 2").exits(3).says(advice);
    controller
        .ctl("free n1 --memory 1TiB --wait")
        .exits(3)
        .says("even if nobody used it");
    controller.ctl("free --memory 40").exits(2).says("40");
    controller.ctl("free --count 0").exits(2);

    let log = n1.path("waiting.log");
    let mut waiting = Daemon::start(&mut controller.command("free --count 2 --wait"), &log);
    waiting.wait_for("waiting for 2 whole GPUs");
    orphan.kill();
    until("it has found room", || {
        (!waiting.is_running()).then_some(())
    });
    assert_eq!(
        waiting.log().matches("nobody").count(),
        2,
        "{}",
        waiting.log()
    );

    let gauge = controller.ctl("gauge n2 --json").json();
    assert_eq!(
        gauge["gpus"][1]["free_bytes"],
        (EMPTY_MIB - 60000 - OVERHEAD_MIB) * MIB
    );
    controller.ctl("gauge n3").exits(0).says("n3 is offline");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn what_a_parked_job_will_want_back_is_not_free() {
    let mut node = Node::new();
    give_room_to_park(&node);
    node.configure("idle_after = '1s'");
    node.start_agent("");
    let [notebook] = node.start("parkable=0:60000 as=notebook", ["notebook"]);
    let [_] = node.start("alloc=1:60000:working as=busy", ["busy"]);
    let later = until("the notebook is idle", || {
        Some(refused(node.ctl("free --memory 40GiB --json"))["would_fit"].take())
            .filter(|it| !it.is_null())
    });
    assert_eq!(
        (&later["when"], &later["gpus"][0]["index"]),
        (&"after-parking".into(), &0.into())
    );

    let park = format!("park --pid {} --yes --force", notebook.pid);
    until("it is parked", || (node.ctl(&park).code == 0).then_some(()));
    assert_eq!(
        node.ctl("gauge --json").json()["gpus"][0]["free_bytes"],
        EMPTY_MIB * MIB
    );
    node.ctl("free --memory 40GiB")
        .exits(3)
        .says("58.6 GiB is kept for parked jobs");
    let best = node.ctl("free --json").json()["gpus"][0].take();
    assert_eq!(
        (&best["free_bytes"], &best["whole"]),
        (&((EMPTY_MIB - 60000) * MIB).into(), &Value::Null)
    );
}
