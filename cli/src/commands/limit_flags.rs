//! The flags that narrow a person's role.

use crate::show;
use janitor_domain::access::Limits;
use janitor_domain::text::{self, units::Span};
use jiff::Timestamp;

#[derive(clap::Args)]
pub struct LimitFlags {
    /// They may reclaim, unpin and keep orphans, and act on nothing else
    #[arg(long)]
    only_orphans: bool,
    /// They may act only on these nodes, such as node[01-08] or gpu*; may be repeated
    #[arg(long, visible_alias = "node", value_name = "NODES")]
    nodes: Vec<String>,
    /// They may act only on nodes that have this label; may be repeated, and a node must have them all
    #[arg(long, visible_alias = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,
    /// All their rights end then: 2027-01-31 (that day counts whole), "2027-01-31 18:00", or 30d from now
    #[arg(long, value_name = "TIME", value_parser = end)]
    until: Option<Timestamp>,
}

impl LimitFlags {
    pub fn limits(self) -> Result<Limits, String> {
        let mut limits = Limits {
            only_orphans: self.only_orphans,
            nodes: self.nodes,
            until: self.until,
            ..Limits::default()
        };
        for (key, value) in self.labels {
            if limits.labels.insert(key.clone(), value).is_some() {
                let key = text::line(&key, 60);
                return Err(format!(
                    "the label `{key}` is given twice, and a node has only one value for it"
                ));
            }
        }
        limits.check(Timestamp::now())?;
        Ok(limits)
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn end(text: &str) -> Result<Timestamp, String> {
    let clock = show::clock();
    match text.parse::<Span>() {
        Ok(span) => {
            (clock.now.checked_add(span.duration())).map_err(|_| "that is too far away".to_owned())
        }
        Err(_) => (clock.read(text).map(|period| period.to)).map_err(|_| {
            "write a day as 2027-01-31, a time as \"2027-01-31 18:00\", or 30d".to_owned()
        }),
    }
}
