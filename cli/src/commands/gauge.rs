use crate::connect::{Place, named, only_node};
use crate::exit::Exit;
use crate::show;
use crate::show::bar;
use anyhow::bail;
use janitor_domain::act::outcome::UNEXPLAINED_FLOOR_BYTES;
use janitor_domain::report::{Gpu, Report, Verdict};
use janitor_domain::text::units::MIB;
use janitor_proto::v1;

const EXAMPLES: &str = "\
For this machine it needs no root, certificate or daemon. \"0+ MiB orphaned\" means that some holders could
not be seen.

Examples:
  janitorctl gauge
  janitorctl gauge node7
  !janitorctl gauge       in a notebook's cell";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// [default: this machine]
    node: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(place: &Place, Arguments { node, json }: Arguments) -> anyhow::Result<Exit> {
    let place = if node.is_some() {
        place.clone()
    } else {
        place.here()
    };
    let request = place.with_fleet(v1::ListRequest {
        at_once: true,
        ..named(node.into_iter().collect())
    });
    let node = only_node(&mut place.control().await?, request).await?;
    let report = &node.report;
    if !node.online || report.maintenance {
        show::caveats(&node);
    }
    if report.gpus.is_empty() {
        bail!(
            "no GPU is to be seen{}",
            report
                .problems
                .first()
                .map_or(String::new(), |problem| format!(": {problem}"))
        );
    }
    let orphaned = |gpu: &Gpu| {
        let is_known = !report.maintenance && gpu.used_bytes.is_some();
        Some(report.bytes_of(Verdict::Orphan, Some(&gpu.uuid)))
            .filter(|bytes| is_known || *bytes > 0)
    };
    if json {
        let entry = |gpu: &Gpu| {
            let percent = percent(gpu).map(|percent| (percent * 10.0).round() / 10.0);
            serde_json::json!({ "index": gpu.index, "uuid": gpu.uuid, "name": gpu.name, "used_bytes": gpu.used_bytes,
                "total_bytes": gpu.total_bytes, "percent": percent, "orphaned_bytes": orphaned(gpu),
                "unexplained_bytes": gpu.unexplained_bytes, "free_bytes": gpu.free_bytes })
        };
        let gpus: Vec<_> = report.gpus.iter().map(entry).collect();
        say!(
            "{:#}",
            serde_json::json!({ "gpus": gpus, "partial": report.partial, "problems": report.problems,
                "node": node.name, "online": node.online, "maintenance": report.maintenance })
        );
    } else {
        report
            .gpus
            .iter()
            .for_each(|gpu| say!("{}", line(report, gpu, orphaned(gpu))));
    }
    Ok(Exit::Done)
}

fn percent(gpu: &Gpu) -> Option<f64> {
    Some(100.0 * gpu.used_bytes? as f64 / gpu.total_bytes?.max(1) as f64)
}

/// Where some processes cannot be seen, more may be orphaned than is known.
fn line(report: &Report, gpu: &Gpu, orphaned: Option<u64>) -> String {
    let mib = |bytes: Option<u64>| bytes.map_or("?".to_owned(), |bytes| (bytes / MIB).to_string());
    let percent = percent(gpu).map_or("?".to_owned(), |percent| format!("{percent:.0}"));
    let is_unsure = orphaned.is_some()
        && report.partial
        && gpu.unexplained_bytes.unwrap_or(0) + report.bytes_of(Verdict::Unknown, Some(&gpu.uuid))
            > UNEXPLAINED_FLOOR_BYTES;
    let orphaned = format!(
        "{}{} MiB orphaned",
        mib(orphaned),
        if is_unsure { "+" } else { "" }
    );
    let width = show::screen().map_or(20, |(_, columns)| columns.saturating_sub(54).clamp(5, 20));
    let bar = bar::draw(report, gpu, width);
    format!(
        "GPU {} {bar} {:>6} / {} MiB {percent:>3}%  {orphaned}",
        gpu.index,
        mib(gpu.used_bytes),
        mib(gpu.total_bytes)
    )
}
