//! Answers "where can I get 40 GB, or two whole GPUs?".

use crate::connect::{self, Place};
use crate::exit::{self, Exit};
use crate::host::claims::Claims;
use crate::show::list::{Cell, Format};
use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use janitor_domain::act::room::{Need, Room, When, rooms};
use janitor_domain::text;
use janitor_domain::text::units::Size;
use janitor_proto::v1;
use janitor_proto::v1::control_client::ControlClient;
use std::time::{Duration, Instant};
use tonic::transport::Channel;

const EXAMPLES: &str = "\
Memory that a parked job will want back is not counted as free. It exits with 3 if there are too few.

Examples:
  janitorctl free
  janitorctl free --memory 40GiB
  janitorctl free --count 2 --wait";

const COLUMNS: [&str; 9] = [
    "node",
    "gpu",
    "free_bytes",
    "after_reclaim_bytes",
    "after_parking_bytes",
    "total_bytes",
    "model",
    "uuid",
    "used_by",
];
const MOST_IN_TABLE: usize = 20;
const MOST_REMARKS: usize = 5;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Wanted {
    /// This much free memory on each GPU, which others may be using too
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// This many GPUs on one node. Without --memory, each must be used by nobody else [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    count: Option<u16>,
}

impl Wanted {
    pub fn need(&self) -> Option<Need> {
        (self.memory.is_some() || self.count.is_some()).then(|| Need {
            bytes: self.memory.map(|size| size.0),
            count: self.count.unwrap_or(1).into(),
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Such as node7 or node[01-08] [default: all]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    wanted: Wanted,
    /// Wait until there is room. Alone, it waits for one whole GPU
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

/// Best first.
#[derive(Default)]
struct Survey {
    rooms: Vec<Room>,
    left_out: Vec<String>,
    /// Those that only `--local` on that node reaches.
    relayed_nodes: Vec<String>,
}

pub async fn run(place: &Place, arguments: Arguments) -> Result<Exit> {
    let one_whole = Need {
        bytes: None,
        count: 1,
    };
    let need = arguments
        .wanted
        .need()
        .or(arguments.wait.then_some(one_whole));
    let request = place.with_fleet(v1::ListRequest {
        nodes: crate::names::nodes(place, &arguments.nodes).await?,
        brief: true,
        ..Default::default()
    });
    let mut control = place.control().await?;
    let mut survey = Survey::take(place, &mut control, request.clone()).await?;
    if place.is_local() && survey.rooms.is_empty() && !arguments.wait {
        bail!("{}", survey.left_out.join("; "));
    }
    let must_wait = |survey: &Survey| {
        let may_fit =
            |need: &Need| !survey.left_out.is_empty() || need.could_ever_fit(&survey.rooms);
        need.filter(|need| arguments.wait && need.met_by(&survey.rooms, When::Now).is_empty())
            .filter(may_fit)
    };
    if let Some(need) = must_wait(&survey) {
        remark!("waiting for {need}");
    }
    let mut pause = PAUSE;
    while must_wait(&survey).is_some() {
        tokio::time::sleep(pause).await;
        let started = Instant::now();
        match Survey::take(place, &mut control, request.clone()).await {
            Ok(newer) => survey = newer,
            Err(error) if exit::is_final(&error) => return Err(error),
            Err(_) => control = place.control().await.unwrap_or(control),
        }
        // A large fleet's view must not keep the controller busy.
        pause = PAUSE.max(started.elapsed() * 4);
    }
    survey.print(place, need, arguments.format)
}

impl Survey {
    async fn take(
        place: &Place,
        control: &mut ControlClient<Channel>,
        request: v1::ListRequest,
    ) -> Result<Self> {
        let (mut nodes, mut survey) = (connect::list(control, request).await?, Self::default());
        while let Some(node) = nodes.try_next().await? {
            let claims = match place.is_local() && !node.is_relayed {
                true => Claims::under(place.dev_root()).of_others(&node.report)?,
                false => Vec::new(),
            };
            let (rooms, left_out) = rooms(&node, &claims);
            survey.rooms.extend(rooms);
            survey.left_out.extend(left_out);
            survey.left_out.extend(
                node.report
                    .problems
                    .iter()
                    .filter(|it| it.starts_with(text::OTHERS_NOT_SHOWN))
                    .cloned(),
            );
            survey
                .relayed_nodes
                .extend(node.is_relayed.then_some(node.name));
        }
        survey.rooms.sort_unstable_by(Room::best_first);
        Ok(survey)
    }

    fn print(&self, place: &Place, need: Option<Need>, format: Format) -> Result<Exit> {
        let fitting = |when| {
            need.map_or_else(
                || self.rooms.iter().collect(),
                |it| it.met_by(&self.rooms, when),
            )
        };
        let now = fitting(When::Now);
        let later = When::ALL.iter().map(|when| (*when, fitting(*when)));
        let later = later
            .into_iter()
            .find(|(_, rooms)| now.is_empty() && !rooms.is_empty());
        // With too few, a person is shown what comes nearest.
        let shown = match (&later, now.is_empty() && format.is_table()) {
            (_, false) => now.clone(),
            (Some((_, rooms)), true) => rooms.clone(),
            (None, true) => self.rooms.iter().collect(),
        };
        let most = if format.is_table() {
            MOST_IN_TABLE
        } else {
            usize::MAX
        };
        let mut list = format.begin("gpus", COLUMNS)?;
        list.may_hide(&["uuid", "model", "total_bytes"]);
        list.add(
            &shown,
            shown.iter().take(most).map(|room| row(room, format)),
        )?;
        list.end(serde_json::json!({
            "enough": !now.is_empty(),
            "would_fit": later.as_ref().map(|(when, rooms)| serde_json::json!({ "when": when, "gpus": rooms })),
            "left_out": self.left_out,
        }));
        if shown.len() > most {
            remark!("showing the best {most} of {}: see --csv", shown.len());
        }
        self.left_out
            .iter()
            .take(MOST_REMARKS)
            .for_each(|why| remark!("left out: {why}"));
        if self.left_out.len() > MOST_REMARKS {
            remark!(
                "and {} more are left out: see --json",
                self.left_out.len() - MOST_REMARKS
            );
        }
        match need.filter(|_| now.is_empty()) {
            Some(need) => remark!("{}", self.shortage(place, need, later)),
            None if now.is_empty() => remark!("no GPU is to be seen"),
            None => return Ok(Exit::Done),
        }
        Ok(Exit::Refused)
    }

    fn shortage(&self, place: &Place, need: Need, later: Option<(When, Vec<&Room>)>) -> String {
        let Some((when, rooms)) = later else {
            return match need.could_ever_fit(&self.rooms) {
                true => format!("no node has {need} now; --wait waits for it"),
                false => format!("no node could give {need}, even if nobody used it"),
            };
        };
        let node = &rooms[0].node;
        let remedy = match when {
            When::AfterParking => "its idle jobs were parked",
            _ => "its leftovers were reclaimed",
        };
        let explain = match self.relayed_nodes.contains(node) {
            true => format!("janitorctl explain {node}"),
            false => place.command_for("explain", node),
        };
        format!("no node has {need} now, but {node} would if {remedy}: see `{explain}`")
    }
}

fn row(room: &Room, format: Format) -> [Cell; 9] {
    // A table shows a later figure only where it is more.
    let gain = |bytes: u64, before: u64| match format.is_table() && bytes == before {
        true => Cell::of(""),
        false => Cell::Bytes(Some(bytes)),
    };
    let mut users = room.users.clone();
    if format.is_table() {
        users.extend(
            (room.parked_bytes > 0)
                .then(|| format!("{} is kept for parked jobs", Size(room.parked_bytes))),
        );
        users.extend(
            (room.claimed_bytes > 0)
                .then(|| format!("{} is claimed by `run`", Size(room.claimed_bytes))),
        );
        if users.is_empty() {
            users.push(
                if room.whole.is_some() {
                    "nobody"
                } else {
                    "somebody who is not shown"
                }
                .to_owned(),
            );
        }
    }
    [
        Cell::of(&room.node),
        Cell::of(room.index),
        Cell::Bytes(Some(room.free_bytes)),
        gain(room.free_after_reclaim_bytes, room.free_bytes),
        gain(room.free_after_parking_bytes, room.free_after_reclaim_bytes),
        Cell::Bytes(Some(room.total_bytes)),
        Cell::of(&room.name),
        Cell::of(&room.uuid),
        Cell::many(users, ", ", 60),
    ]
}
