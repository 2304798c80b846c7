use crate::connect::Place;
use crate::exit::Exit;
use janitor_proto::v1;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as node7 or node[01-08] [default: the fleet]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    why: super::Why,
}

pub async fn run(
    place: &Place,
    Arguments {
        nodes,
        why: super::Why { reason },
    }: Arguments,
    paused: bool,
) -> anyhow::Result<Exit> {
    let scope = if nodes.is_empty() {
        "the fleet".to_owned()
    } else {
        nodes.join(" ")
    };
    let switches = place
        .policy()
        .await?
        .pause(v1::PauseRequest {
            nodes: crate::names::nodes(place, &nodes).await?,
            paused,
            reason,
        })
        .await?
        .into_inner();
    say!(
        "policy is {} for {scope}",
        if paused { "paused" } else { "resumed" }
    );
    if !paused {
        super::policy::remark_on(Some(switches))?;
    }
    if !paused && nodes.is_empty() {
        remark_on_paused_nodes(place).await?;
    }
    Ok(Exit::Done)
}

/// A pause by name is apart from the fleet's.
async fn remark_on_paused_nodes(place: &Place) -> anyhow::Result<()> {
    let request = v1::ListRequest {
        verdicts: vec![v1::Verdict::Orphan as i32],
        ..Default::default()
    };
    let nodes = place.nodes(request).await?.into_iter();
    let names = Vec::from_iter(nodes.filter(|node| node.paused).map(|node| node.name)).join(" ");
    if !names.is_empty() {
        remark!("what was paused by name stays so, until `janitorctl resume {names}`");
    }
    Ok(())
}
