use crate::connect::Place;
use crate::exit::Exit;
use crate::names;
use crate::show::list::{Cell, Format};
use janitor_domain::record::receipt::{Fate, Receipt};
use janitor_proto::v1::oversight_client::OversightClient;
use janitor_proto::{Wire, v1};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what has become of notices: waiting, delivered, late, dropped or failed
    List {
        /// Only the notices to this owner
        #[arg(long)]
        user: Option<String>,
        /// Only the newest N
        #[arg(long, default_value_t = 100, value_name = "N")]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Send a test notice to each mail address and webhook, and say how that went
    Test {
        /// Send it as if to this owner [default: to the admins]
        #[arg(long)]
        user: Option<String>,
    },
}

pub async fn run(place: &Place, command: Command) -> anyhow::Result<Exit> {
    let mut client = OversightClient::new(place.controller().await?);
    match command {
        Command::List {
            user,
            limit,
            format,
        } => {
            names::warn_of_unknown(place, user.as_deref(), None).await;
            let answer = client
                .deliveries(v1::DeliveriesRequest { user, limit })
                .await?;
            let mut receipts = Vec::<Receipt>::from_wire(answer.into_inner().receipts)?;
            receipts.reverse();
            let mut list = format.begin(
                "notices",
                [
                    "at",
                    "result",
                    "channel",
                    "recipient",
                    "kind",
                    "detail",
                    "what",
                ],
            )?;
            list.may_hide(&["kind", "recipient"]);
            list.wrap_last_column();
            list.add(&receipts, receipts.iter().map(row))?;
            list.end(serde_json::json!({}));
            Ok(Exit::Done)
        }
        Command::Test { user } => {
            let answer = client.test_notice(v1::TestNoticeRequest { user }).await?;
            let receipts = Vec::<Receipt>::from_wire(answer.into_inner().receipts)?;
            for Receipt {
                channel,
                recipient,
                result,
                detail,
                ..
            } in &receipts
            {
                let to = if recipient.is_empty() {
                    String::new()
                } else {
                    format!(" to {recipient}")
                };
                say!(
                    "{channel}{to}: {result}{}{detail}",
                    if detail.is_empty() { "" } else { ": " }
                );
            }
            let has_failed = receipts.iter().any(|it| it.result == Fate::Failed.word());
            Ok(if has_failed { Exit::Failed } else { Exit::Done })
        }
    }
}

fn row(it: &Receipt) -> [Cell; 7] {
    [
        Cell::Time(Some(it.at)),
        Cell::of(&it.result),
        Cell::of(&it.channel),
        Cell::of(&it.recipient),
        Cell::of(&it.kind),
        Cell::Long(it.detail.clone(), 60),
        Cell::of(&it.what),
    ]
}
