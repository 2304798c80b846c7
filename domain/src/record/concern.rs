//! What needs a person now. `janitorctl status` and the web page list these.

use crate::act::reset::is_held;
use crate::report::{Group, Node, Verdict};
use crate::text;
use crate::text::units::{Size, size_or_unknown};
use serde::Serialize;

crate::words! {
    /// The most urgent first.
    Kind as "kind of concern" {
        Breaker = "breaker",
        Controller = "controller",
        Offline = "offline",
        Blind = "blind",
        Recovery = "recovery",
        StuckMemory = "stuck-memory",
        CannotWrite = "cannot-write",
        Notices = "notices",
        Certificate = "certificate",
        Leak = "leak",
        Paused = "paused",
        Maintenance = "maintenance",
        Partial = "partial",
        Quota = "quota",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Concern {
    /// A `Kind`. It is text, since a newer controller has more.
    pub kind: String,
    pub node: Option<String>,
    pub what: String,
    pub command: String,
    /// Only an admin may run the command.
    pub needs_admin: bool,
}

impl Concern {
    pub fn new(kind: Kind, what: String, command: impl Into<String>) -> Self {
        Self {
            kind: kind.to_string(),
            node: None,
            what,
            command: command.into(),
            needs_admin: false,
        }
    }

    pub fn on(self, node: &str) -> Self {
        let node = Some(node.to_owned());
        Self { node, ..self }
    }

    pub fn for_admins(self) -> Self {
        Self {
            needs_admin: true,
            ..self
        }
    }

    pub fn rank(&self) -> Option<Kind> {
        self.kind.parse().ok()
    }
}

/// Why an online node shows nothing of one or all of its GPUs, though it should.
pub fn blindness(node: &Node) -> Option<String> {
    let report = &node.report;
    let unread = report
        .gpus
        .iter()
        .find(|gpu| gpu.used_bytes.is_none() && (report.partial || gpu.problem.is_some()));
    let is_blind = node.online
        && !report.maintenance
        && (unread.is_some() || report.gpus.is_empty() && report.partial);
    let cause =
        unread.and_then(|gpu| Some(format!("GPU {}: {}", gpu.index, gpu.problem.as_ref()?)));
    is_blind.then(|| {
        cause
            .or(report.problems.first().cloned())
            .unwrap_or("the driver gives no figures".to_owned())
    })
}

/// Of its groups, only the orphans matter.
pub fn of_node(node: &Node) -> Vec<Concern> {
    let (name, report) = (&node.name, &node.report);
    let explain = format!("janitorctl explain {name}");
    let mut all = Vec::new();
    if node.paused {
        all.push(
            Concern::new(
                Kind::Paused,
                format!("policy is paused on {name}"),
                format!("janitorctl resume {name}"),
            )
            .for_admins(),
        );
    }
    if !node.online {
        let since = node
            .last_seen
            .map_or("and has never reported".to_owned(), |at| {
                format!("since {at:.0}")
            });
        let what = format!("{name} is offline {since}: check janitor-agent there");
        all.push(Concern::new(
            Kind::Offline,
            what,
            format!("janitorctl ps {name}"),
        ));
    } else if report.maintenance {
        let what = format!("{name} is in maintenance, so nothing is watched there");
        all.push(
            Concern::new(
                Kind::Maintenance,
                what,
                format!("janitorctl maintenance {name} off"),
            )
            .for_admins(),
        );
    } else {
        if let Some(why) = &report.cannot_write {
            all.push(Concern::new(
                Kind::CannotWrite,
                format!("{name} refuses every order, since it cannot write: {why}"),
                &explain,
            ));
        }
        if let Some(why) = blindness(node) {
            all.push(Concern::new(
                Kind::Blind,
                format!("{name} is blind: {why}"),
                &explain,
            ));
        } else if let Some(why) = report.problems.first().filter(|_| report.partial) {
            all.push(Concern::new(
                Kind::Partial,
                format!("{name} sees only a part: {why}"),
                &explain,
            ));
        }
        all.extend(of_gpus(node).into_iter().chain(of_orphans(node)));
    }
    all.into_iter().map(|concern| concern.on(name)).collect()
}

fn of_gpus(node: &Node) -> Vec<Concern> {
    let mut all = Vec::new();
    for gpu in &node.report.gpus {
        let (place, explain) = (
            format!("{} GPU {}", node.name, gpu.index),
            format!("janitorctl explain {} --gpu {}", node.name, gpu.index),
        );
        if let Some(recovery) = gpu.recovery {
            all.push(Concern::new(
                Kind::Recovery,
                format!("the driver asks for a recovery action on {place}: {recovery}"),
                &explain,
            ));
        }
        if is_held(gpu) {
            let size = Size(gpu.unexplained_bytes.unwrap_or(0));
            all.push(Concern::new(
                Kind::StuckMemory,
                format!("{size} is stuck on {place}, with no process to account for it"),
                explain,
            ));
        }
    }
    all
}

/// Those that policy is counting down to, or that their owner keeps, need nobody.
fn of_orphans(node: &Node) -> Option<Concern> {
    let is_left = |it: &&Group| {
        it.verdict == Verdict::Orphan
            && it.bytes() != Some(0)
            && it.pending.is_none()
            && it.keep.is_none()
    };
    let left: Vec<_> = node.report.groups.iter().filter(is_left).collect();
    let size = size_or_unknown(left.iter().copied().map(Group::bytes).sum());
    let exemption = left.iter().find_map(|it| it.exemption.as_ref());
    let exemption = exemption.map_or(String::new(), |name| {
        format!("; the exemption `{name}` applies there")
    });
    let what = format!(
        "{size} is held by {} on {}, which no rule is going to free{exemption}",
        text::count(left.len(), "orphan"),
        node.name
    );
    (!left.is_empty()).then(|| {
        Concern::new(
            Kind::Leak,
            what,
            format!("janitorctl explain {}", node.name),
        )
    })
}
