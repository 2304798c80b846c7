//! How things look on a terminal.

pub mod ask;
pub mod bar;
pub mod keys;
pub mod list;
pub mod plan;
mod table;

pub use janitor_domain::act::advice::activity;
pub use janitor_domain::act::advice::standing;
use janitor_domain::report::{Gpu, Node};
use janitor_domain::text::moment::Clock;
use janitor_domain::text::units::{Size, Span};
use jiff::Timestamp;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

pub fn write(text: &str) {
    let mut stdout = std::io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Ok(()) => {}
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Relaxed)
        }
        Err(error) => {
            remark!("janitorctl: cannot write the output: {error}");
            std::process::exit(crate::exit::Exit::Failed as i32);
        }
    }
}

/// Nobody reads any more, so a long list may stop.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Relaxed)
}

/// Rows and columns, if the output is a terminal. `COLUMNS` sets the width.
pub fn screen() -> Option<(usize, usize)> {
    let (rows, columns) = console::Term::stdout().size_checked()?;
    Some((
        rows.into(),
        std::env::var("COLUMNS")
            .ok()
            .and_then(|it| it.parse().ok())
            .unwrap_or(columns.into()),
    ))
}

/// The reader's.
pub fn clock() -> Clock {
    Clock {
        now: Timestamp::now(),
        zone: jiff::tz::TimeZone::system(),
    }
}

pub fn time(at: Timestamp) -> String {
    clock().show(at)
}

pub fn since(at: Timestamp, now: Timestamp) -> Span {
    Span(now.duration_since(at).as_millis().try_into().unwrap_or(0)).rough()
}

/// "node7 GPU 0 (NVIDIA H100): 13.0 GiB of 79.6 GiB used".
pub fn gpu_heading(node: &str, gpu: &Gpu) -> String {
    let usage = match gpu.used_bytes.zip(gpu.total_bytes) {
        Some((used, total)) => format!("{} of {} used", Size(used), Size(total)),
        None => "memory figures unavailable".to_owned(),
    };
    let name = if gpu.name.is_empty() {
        String::new()
    } else {
        format!(" ({})", gpu.name)
    };
    format!("{node} GPU {}{name}: {usage}", gpu.index)
}

/// Says on stderr what may be missing from a node's report.
pub fn caveats(node: &Node) {
    caveats_of(node).iter().for_each(|line| remark!("{line}"));
}

pub fn caveats_of(
    Node {
        name,
        online,
        last_seen,
        report,
        ..
    }: &Node,
) -> Vec<String> {
    let when = || {
        last_seen.map_or("has never reported".to_owned(), |at| {
            format!("is shown as it was at {}", time(at))
        })
    };
    let offline = (!online).then(|| format!("{name} is offline, and {}", when()));
    let lead = if report.partial {
        "the view is partial: "
    } else {
        ""
    };
    let problems = report
        .problems
        .iter()
        .map(|problem| format!("{name}: {lead}{problem}"));
    let maintenance = report
        .maintenance
        .then(|| format!("{name} is in maintenance"));
    let recoveries = report.gpus.iter().filter_map(|gpu| {
        Some(format!(
            "{name} GPU {}: the driver asks for a recovery action: {}",
            gpu.index, gpu.recovery?
        ))
    });
    offline
        .into_iter()
        .chain(problems)
        .chain(maintenance)
        .chain(recoveries)
        .collect()
}

/// What policy is about to do to the group, or that its owner has asked to keep it.
pub fn prospect(group: &janitor_domain::report::Group) -> Option<String> {
    if let Some(keep) = &group.keep {
        let reason = if keep.reason.is_empty() {
            "no reason was given"
        } else {
            &keep.reason
        };
        return Some(format!(
            "is kept until {} by {}: {reason}",
            time(keep.until),
            keep.by
        ));
    }
    let pending = group.pending.as_ref()?;
    let left = match since(Timestamp::now(), pending.deadline) {
        Span(0..1000) => "any moment now".to_owned(),
        left => format!("in {left}"),
    };
    Some(format!(
        "will be {} {left} by rule `{}` (deadline {})",
        pending.fate(),
        pending.rule,
        time(pending.deadline)
    ))
}

/// With the account that it runs as, if its environment makes a claim that does not fit that.
pub fn owner(group: &janitor_domain::report::Group) -> String {
    match (&group.unfit_claim, group.processes.first()) {
        (Some(_), Some(eldest)) if eldest.user != group.owner => {
            format!("{} (as {})", group.owner, eldest.user)
        }
        _ => group.owner.clone(),
    }
}
