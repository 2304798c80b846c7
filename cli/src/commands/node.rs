use crate::connect::Place;
use crate::exit::{BadUsage, Exit};
use janitor_domain::text;
use janitor_proto::v1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set or remove labels, by which policy rules select nodes
    Label {
        /// Such as node7 or node[01-08]
        node: String,
        /// KEY=VALUE sets a label, and KEY- removes it
        #[arg(required = true, value_name = "LABEL")]
        labels: Vec<String>,
    },
    /// Take nodes out of the fleet, and revoke their keys. Their history stays
    Remove {
        /// Such as node7 or node[01-08]
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        why: super::Why,
    },
}

pub async fn run(place: &Place, command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Label { node, labels } => label(place, node, labels).await,
        Command::Remove { nodes, yes, why } => {
            remove(
                place,
                crate::names::nodes(place, &nodes).await?,
                yes,
                why.reason,
            )
            .await
        }
    }
}

async fn remove(
    place: &Place,
    nodes: Vec<String>,
    yes: bool,
    reason: String,
) -> anyhow::Result<Exit> {
    let (mut access, count) = (place.access().await?, text::count(nodes.len(), "node"));
    if !crate::show::ask::confirm(
        &format!("Remove {count}? Each must join again to come back."),
        yes,
    )? {
        return Ok(Exit::Refused);
    }
    access
        .remove_nodes(v1::RemoveNodesRequest { nodes, reason })
        .await?;
    say!("removed {count}");
    Ok(Exit::Done)
}

async fn label(place: &Place, node: String, labels: Vec<String>) -> anyhow::Result<Exit> {
    let mut request = v1::LabelRequest {
        nodes: crate::names::nodes(place, &[node]).await?,
        ..Default::default()
    };
    for label in labels {
        match (label.split_once('='), label.strip_suffix('-')) {
            (Some((key, value)), _) => drop(request.set.insert(key.to_owned(), value.to_owned())),
            (None, Some(key)) => request.remove.push(key.to_owned()),
            (None, None) => {
                return Err(BadUsage(format!(
                    "`{}` is neither KEY=VALUE nor KEY-; several nodes are written as one word, such as node2,node3",
                    text::line(&label, 60)
                ))
                .into());
            }
        }
    }
    let labelled = text::count(request.nodes.len(), "node");
    place.policy().await?.label(request).await?;
    say!("labelled {labelled}");
    Ok(Exit::Done)
}
