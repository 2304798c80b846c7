//! What needs a person now, each with its command.

use crate::connect::{Place, only_node};
use crate::exit::Exit;
use crate::reader::Reader;
use crate::show::list::say_wrapped;
use anyhow::Result;
use janitor_domain::record::concern::{self, Concern};
use janitor_domain::text;
use janitor_proto::v1::oversight_client::OversightClient;
use janitor_proto::{MOST_MESSAGE_BYTES, Wire, v1};

/// Of each kind, so that an outage of many nodes does not bury the rest.
const MOST_OF_A_KIND: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Status {
    concerns: Vec<Concern>,
    nodes_online: u64,
    gpus: u64,
}

pub async fn run(place: &Place, Arguments { json }: Arguments) -> Result<Exit> {
    let status = if place.is_local() {
        of_this_machine(place).await?
    } else {
        of_the_fleet(place).await?
    };
    if json {
        say!("{:#}", serde_json::json!(status));
        return Ok(Exit::Done);
    }
    let headline = match status.concerns.len() {
        0 => "nothing needs a person".to_owned(),
        1 => "1 thing needs a person".to_owned(),
        count => format!("{count} things need a person"),
    };
    let (nodes, gpus) = (
        text::count(status.nodes_online as usize, "node"),
        text::count(status.gpus as usize, "GPU"),
    );
    say!("{nodes} online, with {gpus}; {headline}");
    let is_admin = Reader::of(place).await.is_admin();
    for of_a_kind in status.concerns.chunk_by(|a, b| a.kind == b.kind) {
        for concern in of_a_kind.iter().take(MOST_OF_A_KIND) {
            say!("");
            say_wrapped(&concern.what);
            match concern.needs_admin && !is_admin {
                true => say!("    ask an admin"),
                false => say!("    {}", concern.command),
            }
        }
        if of_a_kind.len() > MOST_OF_A_KIND {
            say!(
                "\nand {} more like these: see --json",
                of_a_kind.len() - MOST_OF_A_KIND
            );
        }
    }
    Ok(Exit::Done)
}

async fn of_the_fleet(place: &Place) -> Result<Status> {
    let mut client = OversightClient::new(place.controller().await?)
        .max_decoding_message_size(MOST_MESSAGE_BYTES);
    let answer = client.concerns(v1::ConcernsRequest {}).await?.into_inner();
    Ok(Status {
        concerns: Vec::from_wire(answer.concerns)?,
        nodes_online: answer.nodes_online,
        gpus: answer.gpus,
    })
}

async fn of_this_machine(place: &Place) -> Result<Status> {
    let node = only_node(&mut place.control().await?, v1::ListRequest::default()).await?;
    let mut concerns = concern::of_node(&node);
    concerns.sort_by_key(Concern::rank);
    for concern in &mut concerns {
        // The command's third word is the node's name, in whose place it takes `--local`.
        let mut words: Vec<_> = concern.command.split(' ').collect();
        words.remove(2);
        words.insert(1, "--local");
        concern.command = words.join(" ");
    }
    Ok(Status {
        concerns,
        nodes_online: 1,
        gpus: node.report.gpus.len() as u64,
    })
}
