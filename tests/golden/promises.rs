//! What a piece of JSON promises to its readers, in a form that is the same from run to run.
//!
//! Each field promises its place and its type. Fixed words and amounts of memory promise their values
//! too. Pids, times and sentences do not, and a null promises only that the field is there.

use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The fields whose values are the same in every run.
const FIXED: [&str; 20] = [
    "action",
    "bytes",
    "descriptors",
    "ending",
    "fate",
    "freed_bytes",
    "gpu",
    "index",
    "kind",
    "mappings",
    "peak_bytes",
    "reason",
    "reserved_bytes",
    "role",
    "status",
    "total_bytes",
    "unexplained_bytes",
    "used_bytes",
    "uuid",
    "verdict",
];

/// The promises of `then` that `now` does not keep.
pub fn broken(then: &[Value], now: &[Value]) -> Vec<String> {
    promises(then).difference(&promises(now)).cloned().collect()
}

fn promises(documents: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for document in documents {
        collect("", "", document, &mut all);
    }
    all
}

fn collect(place: &str, field: &str, value: &Value, all: &mut BTreeSet<String>) {
    all.insert(format!("{place} is there"));
    // Only some machines have a process that root cannot read.
    if ["unread", "unread_pids"].contains(&field) {
        return;
    }
    let kind = match value {
        Value::Null => return,
        Value::Object(fields) => {
            for (name, inner) in fields {
                // A key that starts with a digit is data, such as a pid.
                let is_data = name.starts_with(|first: char| first.is_ascii_digit());
                let step = if is_data { "*" } else { name };
                collect(&format!("{place}.{step}"), name, inner, all);
            }
            "an object".to_owned()
        }
        Value::Array(items) => {
            for item in items {
                collect(&format!("{place}[]"), field, item, all);
            }
            "a list".to_owned()
        }
        _ if FIXED.contains(&field) && !is_sentence(value) => value.to_string(),
        Value::Bool(_) => "true or false".to_owned(),
        Value::Number(number) if number.is_f64() => "a fraction".to_owned(),
        Value::Number(_) => "a whole number".to_owned(),
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => "a time".to_owned(),
        Value::String(_) => "text".to_owned(),
    };
    all.insert(format!("{place} is {kind}"));
}

fn is_sentence(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains(' '))
}

#[test]
fn only_an_addition_keeps_every_promise() {
    let with = |change: fn(&mut Value)| {
        let then = json!({ "verdict": "orphan", "bytes": 4096, "pid": 7, "at": "2026-01-01T00:00:00Z", "job": null });
        let mut now = then.clone();
        change(&mut now);
        broken(
            &[json!({ "groups": [then] })],
            &[json!({ "groups": [now] })],
        )
    };
    assert_eq!(with(|it| it["idle_ms"] = json!(0)), [""; 0]);
    assert_eq!(with(|it| it["pid"] = json!(8)), [""; 0]);
    assert_eq!(
        with(|it| it["pid"] = json!("7")),
        [".groups[].pid is a whole number"]
    );
    assert_eq!(
        with(|it| it["pid"] = json!(null)),
        [".groups[].pid is a whole number"]
    );
    assert_eq!(
        with(|it| it["bytes"] = json!(4)),
        [".groups[].bytes is 4096"]
    );
    assert_eq!(
        with(|it| it["verdict"] = json!("Orphan")),
        [r#".groups[].verdict is "orphan""#]
    );
    assert_eq!(
        with(|it| it["at"] = json!("1 January")),
        [".groups[].at is a time"]
    );
    assert_eq!(
        with(|it| drop(it.as_object_mut().unwrap().remove("job"))),
        [".groups[].job is there"]
    );
}
