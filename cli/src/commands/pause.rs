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
    Ok(Exit::Done)
}
