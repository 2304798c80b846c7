use crate::policy;
use janitor_domain::act::outcome::Status;
use janitor_domain::policy::Policy;
use janitor_domain::policy::decide::{Past, Situation, Step, decide};
use janitor_domain::report::capability::Capabilities;
use janitor_domain::report::{Group, Keep, Node, Reason};
use jiff::{SignedDuration, Timestamp};

const MINUTE: u64 = 60_000;

struct Fleet {
    policy: Policy,
    nodes: Vec<Node>,
    past: Vec<Past>,
    now: Timestamp,
    armed_at: Timestamp,
    tripped: bool,
}

fn orphan(number: usize) -> Group {
    let group = serde_json::json!({
        "id": number.to_string(), "verdict": "orphan", "reason": "dead-allocator", "evidence": [], "busy": false,
        "quiet_ms": 0, "verdict_ms": 0, "started_at": Timestamp::UNIX_EPOCH, "owner": "alice", "command": "python",
        "job": {"kind": "slurm", "id": "42"}, "memory": [{"gpu": 0, "uuid": "u", "bytes": 1u64 << 31}],
        "allocations": [], "processes": [], "mps_client": false,
    });
    serde_json::from_value(group).unwrap()
}

impl Fleet {
    /// With so many new orphans on each node.
    fn new(policy: Policy, orphans: &[usize]) -> Self {
        let node = |(number, count): (usize, &usize)| {
            let mut node = Node {
                name: format!("node{number}"),
                online: true,
                labels: [("ring".into(), "a".into())].into(),
                ..Default::default()
            };
            node.report.groups = (0..*count).map(orphan).collect();
            node
        };
        let now = "2027-01-01T00:00:00Z".parse().unwrap();
        Self {
            policy,
            nodes: orphans.iter().enumerate().map(node).collect(),
            past: Vec::new(),
            now,
            armed_at: Timestamp::UNIX_EPOCH,
            tripped: false,
        }
    }

    fn group(&mut self) -> &mut Group {
        &mut self.nodes[0].report.groups[0]
    }

    /// Lets minutes pass, for the nodes that are online too, and runs one round.
    fn after(&mut self, minutes: u64) -> String {
        self.now += SignedDuration::from_mins(minutes as i64);
        for node in self.nodes.iter_mut().filter(|node| node.online) {
            node.report.observed_ms += minutes * MINUTE;
            node.report.groups = node
                .report
                .groups
                .drain(..)
                .map(|group| group.aged(minutes * MINUTE))
                .collect();
        }
        let situation = Situation {
            now: self.now,
            nodes: &self.nodes,
            past: &self.past,
            paused: false,
            tripped: self.tripped,
            armed_at: self.armed_at,
        };
        let decisions = decide(&self.policy, &situation);
        let taken: Vec<_> = decisions
            .all
            .iter()
            .filter(|it| it.step != Step::Wait)
            .map(|it| it.record(self.now))
            .collect();
        self.tripped |= decisions.trips;
        let shown: Vec<_> = taken
            .iter()
            .filter(|past| past.step != Step::Due)
            .map(|past| past.step.word())
            .collect();
        self.past.extend(taken);
        shown.join(" ")
    }
}

#[test]
fn it_warns_waits_and_reclaims_once() {
    let mut fleet = Fleet::new(policy("warn = '10m'"), &[1]);
    assert_eq!(
        [4, 1, 9, 1, 60].map(|minutes| fleet.after(minutes)),
        ["", "warn", "", "reclaim", ""]
    );
}

#[test]
fn an_old_orphan_gets_the_whole_warning_period_and_silence_does_not_count() {
    let mut fleet = Fleet::new(policy("warn = '10m'"), &[1]);
    assert_eq!(fleet.after(600), "warn");
    fleet.nodes[0].online = false;
    assert_eq!(fleet.after(30), "");
    fleet.nodes[0].online = true;
    assert_eq!([9, 1].map(|minutes| fleet.after(minutes)), ["", "reclaim"]);
}

#[test]
fn a_group_that_worked_after_its_warning_is_warned_again() {
    let mut fleet = Fleet::new(policy("warn = '10m'"), &[1]);
    assert_eq!([5, 9].map(|minutes| fleet.after(minutes)), ["warn", ""]);
    fleet.group().quiet_ms = 0;
    assert_eq!(
        [4, 1, 10].map(|minutes| fleet.after(minutes)),
        ["", "warn", "reclaim"]
    );
}

#[test]
fn each_selector_has_a_twin_that_does_not_fire() {
    for (fires, twin) in [
        ("reason = 'dead-allocator'", "reason = 'ended-job'"),
        ("busy = 'any'", "busy = true"),
        ("min_memory = '2GiB'", "min_memory = '2.1GiB'"),
        ("max_memory = '2GiB'", "max_memory = '2GB'"),
        ("node = 'node[0-3]'", "node = 'node[1-3]'"),
        ("node = 'no*'", "node = 'gpu*'"),
        ("labels = { ring = 'a' }", "labels = { Ring = 'a' }"),
        ("user = ['bob', 'alice']", "user = 'Alice'"),
        ("job = 'slurm:*'", "job = '4'"),
        (
            "[[exempt]]\nname = 'x'\nuser = 'alice'\nuntil = 2026-12-31",
            "[[exempt]]\nname = 'x'\nuser = 'alice'\nuntil = 2027-01-01",
        ),
        (
            "[[exempt]]\nname = 'x'\nuser = 'alice'\nnode = 'node1'",
            "[[exempt]]\nname = 'x'\njob = '42'",
        ),
    ] {
        assert_eq!(
            [fires, twin].map(|keys| Fleet::new(policy(keys), &[1]).after(5)),
            ["reclaim", ""],
            "{fires}"
        );
    }
}

#[test]
fn an_owner_who_could_not_be_looked_up_may_be_the_exempt_one() {
    for (keys, step) in [("user = 'zoe'", ""), ("user = 'zoe'\njob = '7'", "reclaim")] {
        let mut fleet = Fleet::new(policy(&format!("[[exempt]]\nname = 'x'\n{keys}")), &[1]);
        fleet.group().owner_unsure = true;
        assert_eq!(fleet.after(5), step, "{keys}");
    }
}

#[test]
fn what_is_busy_kept_paused_or_unmeasured_is_left_alone() {
    let changes: [fn(&mut Fleet); 5] = [
        |fleet| fleet.group().busy = Some(true),
        |fleet| fleet.group().busy = None,
        |fleet| fleet.group().mps_client = true,
        |fleet| fleet.nodes[0].paused = true,
        |fleet| {
            fleet.group().keep = Some(Keep {
                by: "alice".into(),
                until: Timestamp::MAX,
                reason: String::new(),
            })
        },
    ];
    for change in changes {
        let mut fleet = Fleet::new(policy(""), &[1]);
        change(&mut fleet);
        assert_eq!(fleet.after(60), "");
    }
}

#[test]
fn observing_and_notifying_happen_once() {
    let rules = "mode = 'observe'\n[[rule]]\nname = 'n'\nverdict = 'orphan'\nafter = '1m'\naction = 'notify'";
    let mut fleet = Fleet::new(policy(rules), &[1]);
    assert_eq!(
        [1, 4, 60].map(|minutes| fleet.after(minutes)),
        ["notify", "would-reclaim", ""]
    );
}

#[test]
fn only_an_order_that_signalled_nothing_or_was_cut_short_is_tried_again_and_not_for_ever() {
    for (status, tries) in [
        (Status::Refused, 3),
        (Status::Unkillable, 1),
        (Status::Interrupted, 3),
    ] {
        let mut fleet = Fleet::new(policy(""), &[1]);
        let round = |_: &u32| {
            fleet
                .past
                .iter_mut()
                .for_each(|past| past.status = Some(status));
            fleet.after(5) == "reclaim"
        };
        assert_eq!((0..50).filter(round).count(), tries, "{status}");
    }
}

#[test]
fn a_refused_order_is_tried_again_soon_and_then_late() {
    let mut fleet = Fleet::new(policy(""), &[1]);
    let rounds = [5, 0, 1, 19, 1].map(|minutes| {
        let refuse = |past: &mut Past| past.status = Some(Status::Refused);
        fleet.past.iter_mut().for_each(refuse);
        fleet.after(minutes)
    });
    assert_eq!(rounds, ["reclaim", "", "reclaim", "", "reclaim"]);
}

#[test]
fn an_unpin_rule_takes_busy_heirs_and_leaves_only_other_orphans_to_a_later_rule() {
    let first =
        "[[rule]]\nname = 'u'\nverdict = 'orphan'\nafter = '1m'\nwarn = '4m'\naction = 'unpin'\n";
    let text = crate::text("").replacen("[[rule]]", &format!("{first}[[rule]]"), 1);
    let steps = |change: fn(&mut Node)| {
        let mut fleet = Fleet::new(Policy::parse(&text).unwrap(), &[1]);
        fleet.nodes[0].capabilities = Capabilities::ours();
        fleet.group().surely_heirs = true;
        change(&mut fleet.nodes[0]);
        [1, 4].map(|minutes| fleet.after(minutes))
    };
    assert_eq!(
        steps(|node| node.report.groups[0].busy = Some(true)),
        ["warn", "unpin"]
    );
    assert_eq!(
        steps(|node| node.capabilities = Capabilities::default()),
        ["", ""]
    );
    assert_eq!(
        steps(|node| node.report.groups[0].surely_heirs = false),
        ["", ""]
    );
    let lost_launcher = |node: &mut Node| {
        let group = &mut node.report.groups[0];
        (group.surely_heirs, group.reason) = (false, Some(Reason::LostLauncher));
    };
    assert_eq!(steps(lost_launcher), ["", "reclaim"]);
}

#[test]
fn past_a_limit_reclaims_wait_for_the_window_and_a_node_has_one_order_at_a_time() {
    let mut fleet = Fleet::new(policy("[limits]\nper_node = 2\nper_fleet = 3"), &[3, 2]);
    assert_eq!(
        [5, 0].map(|minutes| fleet.after(minutes)),
        ["reclaim reclaim", ""]
    );
    let rounds = [0, 0, 59, 1].map(|minutes| {
        fleet
            .past
            .iter_mut()
            .for_each(|past| past.status = Some(Status::Freed));
        fleet.after(minutes)
    });
    assert_eq!(rounds, ["reclaim", "", "", "reclaim reclaim"]);
}

#[test]
fn a_new_policy_keeps_the_old_ones_promise() {
    for shorter in ["warn = '1m'", ""] {
        let mut fleet = Fleet::new(policy("warn = '1h'"), &[1]);
        fleet.after(5);
        fleet.policy = policy(shorter);
        assert_eq!(
            [58, 1, 1].map(|minutes| fleet.after(minutes)),
            ["", "", "reclaim"]
        );
    }
}

#[test]
fn after_a_keep_the_owner_is_warned_again() {
    let mut fleet = Fleet::new(policy("warn = '10m'"), &[1]);
    fleet.after(5);
    fleet.group().keep = Some(Keep {
        by: "alice".into(),
        until: Timestamp::MAX,
        reason: String::new(),
    });
    assert_eq!([1, 20].map(|minutes| fleet.after(minutes)), ["kept", ""]);
    fleet.group().keep = None;
    assert_eq!(
        [1, 9, 1].map(|minutes| fleet.after(minutes)),
        ["warn", "", "reclaim"]
    );
}

#[test]
fn what_waited_unwarned_on_the_breaker_does_not_trip_it_again() {
    let mut fleet = Fleet::new(policy("warn = '1m'\n[limits]\nbreaker = 1"), &[1, 1]);
    fleet.tripped = true;
    assert_eq!(fleet.after(5), "");
    (fleet.tripped, fleet.armed_at) = (false, fleet.now);
    assert_eq!(
        [0, 1].map(|minutes| fleet.after(minutes)),
        ["warn warn", "reclaim reclaim"]
    );
}

#[test]
fn a_burst_trips_the_breaker_before_any_of_it_is_killed_and_not_again_once_re_armed() {
    let limits = "[limits]\nbreaker = 2";
    assert_eq!(
        Fleet::new(policy(limits), &[1, 1]).after(5),
        "reclaim reclaim"
    );
    let mut fleet = Fleet::new(policy(limits), &[1, 1, 1]);
    assert_eq!(
        (fleet.after(5), fleet.after(1), fleet.tripped),
        (String::new(), String::new(), true)
    );
    (fleet.tripped, fleet.armed_at) = (false, fleet.now);
    assert_eq!(
        (fleet.after(0).as_str(), fleet.tripped),
        ("reclaim reclaim reclaim", false)
    );
}

#[test]
fn one_node_cannot_trip_the_fleets_breaker() {
    let mut fleet = Fleet::new(policy(""), &[500]);
    assert_eq!(fleet.after(5), "reclaim");
    assert!(!fleet.tripped);
}

#[test]
fn empty_orphans_neither_trip_the_breaker_nor_use_up_the_limit() {
    let mut fleet = Fleet::new(policy(""), &[20; 10]);
    for group in fleet
        .nodes
        .iter_mut()
        .flat_map(|node| &mut node.report.groups)
    {
        group.memory[0].bytes = Some(0);
    }
    for minutes in [5].into_iter().chain([0; 20]) {
        fleet.after(minutes);
        fleet
            .past
            .iter_mut()
            .for_each(|past| past.status = Some(Status::Freed));
    }
    assert!(!fleet.tripped);
    assert_eq!(fleet.past.len(), 50);
    fleet.nodes[0].report.groups.push(orphan(99));
    assert_eq!(fleet.after(5), "reclaim");
}

#[test]
fn a_group_that_forks_while_it_is_reclaimed_is_tried_again_within_a_bound() {
    let mut fleet = Fleet::new(policy(""), &[1]);
    let steps = [5, 0, 0, 0, 0, 0].map(|minutes| {
        fleet
            .past
            .iter_mut()
            .for_each(|past| past.status = Some(Status::PartlyFreed));
        fleet.after(minutes)
    });
    assert_eq!(
        steps,
        ["reclaim", "reclaim", "reclaim", "reclaim", "reclaim", ""]
    );
}

#[test]
fn a_rule_that_waits_for_delivery_counts_its_warning_from_then() {
    let mut fleet = Fleet::new(policy("warn = '10m'\nwait_for_delivery = 'mail'"), &[1]);
    assert_eq!([5, 30].map(|minutes| fleet.after(minutes)), ["warn", ""]);
    let deliver = |fleet: &mut Fleet, step| {
        let (at, observed_ms) = (fleet.now, fleet.nodes[0].report.observed_ms);
        fleet.past.push(Past {
            step,
            at,
            observed_ms,
            warn_ms: 0,
            ..fleet.past[0].clone()
        });
    };
    deliver(&mut fleet, Step::Posted);
    assert_eq!(fleet.after(20), "");
    deliver(&mut fleet, Step::Mailed);
    assert_eq!([9, 1].map(|minutes| fleet.after(minutes)), ["", "reclaim"]);
}

#[test]
fn a_team_is_exempt_and_so_is_whoever_may_be_in_it() {
    let exempt = "[[exempt]]\nname = 'e'\nteam = '@nlp'";
    for (groups, expected) in [(Some("nlp"), ""), (None, ""), (Some("vision"), "reclaim")] {
        let mut fleet = Fleet::new(policy(exempt), &[1]);
        fleet.group().unix_groups = groups.iter().map(|it| it.to_string()).collect();
        fleet.group().unix_groups_known = groups.is_some();
        assert_eq!(fleet.after(5), expected, "{groups:?}");
    }
}

#[test]
fn a_rule_selects_only_who_is_surely_in_its_team_and_what_no_scheduler_placed() {
    let after = |rest: &str, change: fn(&mut Group)| {
        let mut fleet = Fleet::new(policy(rest), &[1]);
        change(fleet.group());
        fleet.after(5)
    };
    assert_eq!(after("team = 'nlp'", |_| {}), "");
    assert_eq!(
        after("team = 'nlp'", |it| it.unix_groups = vec!["nlp".into()]),
        "reclaim"
    );
    assert_eq!(
        after("team = 'lab'\n[teams]\nlab = ['alice', '@nlp']", |_| {}),
        "reclaim"
    );
    assert_eq!(after("scheduled = false", |_| {}), "");
    assert_eq!(after("scheduled = false", |it| it.job = None), "reclaim");
}

#[test]
fn a_group_that_is_idle_on_the_gpu_and_busy_on_the_cpu_is_said_to_be_so() {
    let group = Group {
        verdict: "idle".parse().unwrap(),
        busy: Some(true),
        verdict_ms: 41_000,
        ..orphan(0)
    };
    assert_eq!(
        janitor_domain::act::advice::standing(&group),
        "no GPU work for 41s, CPU busy"
    );
}
