//! Today's code reads what each release stored, and loses nothing of it.

use crate::samples::{files, read, releases};
use janitor_domain::act::order::Order;
use janitor_domain::act::outcome::Outcome;
use janitor_domain::act::terms::Terms;
use janitor_domain::judge::AgentState;
use janitor_domain::judge::lineage::Lineage;
use janitor_domain::observe::Snapshot;
use janitor_domain::record::event::Event;
use janitor_domain::report::{Group, Parked, Report, Setup};
use janitor_tests::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

/// A line of a recording. By itself serde cannot read flattened maps whose keys are numbers.
#[derive(Serialize, Deserialize)]
#[serde(from = "Value")]
struct Recorded {
    #[serde(flatten)]
    snapshot: Snapshot,
    agent: Option<AgentState>,
}

impl From<Value> for Recorded {
    fn from(line: Value) -> Self {
        Self {
            snapshot: Snapshot::deserialize(&line).unwrap(),
            agent: Option::deserialize(&line["agent"]).unwrap(),
        }
    }
}

/// Whether `now` has all of `then`, with the same values.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .all(|(name, then)| now.get(name).is_some_and(|now| includes(now, then))),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

/// Reads what is at `pointer` in each value of the file as a `T`, and writes it again. A field that was
/// renamed would be read as its default, with no error.
#[track_caller]
fn survives<T: Serialize + DeserializeOwned>(name: &str, pointer: &str) {
    for release in releases() {
        let documents = read(&release.join("stored").join(name));
        let parts = documents
            .iter()
            .filter_map(|document| document.pointer(pointer));
        let parts: Vec<_> = parts.filter(|part| part.is_object()).collect();
        assert!(!parts.is_empty(), "{name} has no {pointer}");
        for then in parts {
            let now = serde_json::to_value(T::deserialize(then).expect(name)).unwrap();
            assert!(
                includes(&now, then),
                "{name}{pointer} was\n{then}\nand is read as\n{now}"
            );
        }
    }
}

#[test]
fn golden_state_is_read_without_loss() {
    survives::<Recorded>("recording.jsonl", "");
    survives::<Report>("replay.jsonl", "");
    survives::<Event>("spool.jsonl", "");
    survives::<Lineage>("lineage.json", "/lineage");
    survives::<Order>("journal.jsonl", "/order");
    survives::<Outcome>("journal.jsonl", "/outcome");
    survives::<Terms>("holds.json", "/terms");
    survives::<Group>("parked.json", "/0/group");
    survives::<Parked>("parked.json", "/0/parked");
    survives::<Setup>("reset.json", "/setup");
}

#[test]
fn golden_recordings_replay() {
    for release in releases() {
        let mut replay = program("janitor-agent");
        let reports = run(replay
            .arg("replay")
            .arg(release.join("stored/recording.jsonl")))
        .exits(0)
        .stdout;
        let last: Report = serde_json::from_str(reports.lines().last().unwrap()).unwrap();
        let groups: Vec<_> = last.groups.iter().map(summary).collect();
        assert!(
            groups.contains(&"orphan/dead-allocator 1p 4096M on 0".to_owned()),
            "{groups:?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn golden_state_is_taken_up_by_an_agent() {
    for release in releases() {
        let (controller, mut node) = (Controller::start(), Node::new());
        let stored = release.join("stored");
        std::fs::create_dir_all(node.path("state/orders")).unwrap();
        for file in files(&stored) {
            std::fs::copy(&file, node.path("state").join(file.file_name().unwrap())).unwrap();
        }
        for mut entry in read(&stored.join("journal.jsonl")) {
            // Or else it would be pruned, once the release is old enough.
            entry["at"] = jiff::Timestamp::now().to_string().into();
            let name = janitor_proto::secret::short_digest(entry["order"]["key"].as_str().unwrap());
            std::fs::write(
                node.path(&format!("state/orders/{name}.json")),
                entry.to_string(),
            )
            .unwrap();
        }
        // The unfinished reset is undone, which must reach only stand-ins.
        node.stand_in("systemctl", "true");
        node.stand_in("nvidia-smi", "true");

        controller.enrol(&mut node, "node7", "");
        controller.wait_for_audit("reset-undo", 1);
        until("the spool has arrived", || {
            let outcomes = controller.audit("outcome");
            outcomes
                .iter()
                .any(|entry| entry.reason == "in-the-spool")
                .then_some(())
        });
        node.ctl("mine --since 1h").exits(0).says("in-the-spool");
        let log = node.agent.as_ref().unwrap().log();
        assert!(!log.contains("damaged"), "{log}");
    }
}
