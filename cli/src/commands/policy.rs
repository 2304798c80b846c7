use crate::connect::{Place, needs_certificate};
use crate::exit::Exit;
use crate::show;
use crate::show::ask::confirm;
use crate::show::list::{Cell, Format, aligned, say_wrapped};
use anyhow::{Context, Result, anyhow, ensure};
use janitor_domain::policy::Policy;
use janitor_domain::policy::decide::{Forecast, Step};
use janitor_domain::record::history::PolicyVersion;
use janitor_domain::text;
use janitor_domain::text::settings;
use janitor_domain::text::units::size_or_unknown;
use janitor_proto::{Wire, v1};
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the policy in force, or an earlier version
    Show { version: Option<u32> },
    /// Check a file. This needs no controller
    Check { file: PathBuf },
    /// Show the difference and what the file would do right now, ask, and put it in force
    Apply {
        file: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the versions
    History(Format),
    /// Put an earlier version in force again, as a new version
    Rollback {
        /// [default: the one before this]
        version: Option<u32>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Replay stored history through a file, as if it had been enforced
    Backtest(super::backtest::Arguments),
    /// Show what is waiting on a tripped breaker, ask, and let policy reclaim again
    Rearm(Consent),
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Why, for the history and the audit log
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        value_name = "TEXT"
    )]
    reason: String,
}

type Client = v1::policy_client::PolicyClient<tonic::transport::Channel>;

pub async fn run(place: &Place, command: Command) -> Result<Exit> {
    match command {
        Command::Check { file } => {
            let (policy, _) = read(&file)?;
            say!("{}", policy.summary());
            warn(&policy, &[]);
        }
        Command::Show { version } => {
            let request = v1::ShowRequest { version };
            let shown = match place.relay().await? {
                Some(mut agent) => agent
                    .show_policy(request)
                    .await
                    .map_err(needs_certificate)?,
                None => place.policy().await?.show(request).await?,
            };
            let v1::ShowResponse {
                version,
                text,
                switches,
            } = shown.into_inner();
            let version = PolicyVersion::from_wire(version)?;
            show::write(&text);
            remark!(
                "version {}, by {} at {}",
                version.version,
                version.by,
                show::time(version.at)
            );
            remark_on(switches)?;
        }
        Command::History(format) => {
            let versions: Vec<PolicyVersion> = Wire::from_wire(
                place
                    .policy()
                    .await?
                    .versions(v1::VersionsRequest {})
                    .await?
                    .into_inner()
                    .versions,
            )?;
            let row = |it: &PolicyVersion| {
                [
                    Cell::of(it.version),
                    Cell::Time(Some(it.at)),
                    Cell::of(&it.by),
                    Cell::of(&it.reason),
                ]
            };
            format.print(
                "versions",
                &versions,
                ["version", "at", "by", "reason"],
                versions.iter().map(row),
            )?;
        }
        Command::Apply { file, consent } => {
            let (_, text) = read(&file)?;
            return apply(&mut place.policy().await?, text, consent).await;
        }
        Command::Rollback { version, consent } => {
            return rollback(&mut place.policy().await?, version, consent).await;
        }
        Command::Backtest(arguments) => return super::backtest::run(place, arguments).await,
        Command::Rearm(consent) => return rearm(&mut place.policy().await?, consent).await,
    }
    Ok(Exit::Done)
}

pub fn read(file: &Path) -> Result<(Policy, String)> {
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(file).and_then(|opened| {
        opened
            .take(settings::MOST_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    opened.with_context(|| format!("cannot read {}", file.display()))?;
    settings::decode(&bytes)
        .and_then(|text| Ok((Policy::parse(&text)?, text)))
        .map_err(|flaw| anyhow!("{}, {flaw}", file.display()))
}

pub fn remark_on(switches: Option<v1::Switches>) -> Result<()> {
    let switches = switches.unwrap_or_default();
    if switches.paused {
        remark!("policy is paused for the fleet, until an admin runs `janitorctl resume`");
    }
    if let Some(at) = Wire::from_wire(switches.tripped_at)? {
        remark!(
            "the breaker tripped at {}, so policy reclaims nothing until an admin runs `janitorctl policy rearm`",
            show::time(at)
        );
    }
    Ok(())
}

async fn fetch(
    client: &mut Client,
    version: Option<u32>,
) -> Result<(PolicyVersion, String, Option<v1::Switches>)> {
    let shown = client.show(v1::ShowRequest { version }).await?.into_inner();
    Ok((Wire::from_wire(shown.version)?, shown.text, shown.switches))
}

async fn apply(client: &mut Client, text: String, consent: Consent) -> Result<Exit> {
    let (current, old, switches) = fetch(client, None).await?;
    if old == text {
        remark!(
            "this is the policy in force already, version {}",
            current.version
        );
        let preview = client
            .preview(v1::PreviewRequest { text: text.clone() })
            .await?;
        warn(
            &Policy::parse(&text)?,
            &Vec::from_wire(preview.into_inner().warnings)?,
        );
        return Ok(Exit::Done);
    }
    say!(
        "{}",
        similar::TextDiff::from_lines(&old, &text)
            .unified_diff()
            .missing_newline_hint(false)
            .header(&format!("version {}", current.version), "new")
    );
    forecast(client, &text).await?;
    remark_on(switches)?;
    if let Some(exit) =
        consent.withheld(&format!("Apply it ({})?", Policy::parse(&text)?.summary()))?
    {
        return Ok(exit);
    }
    let applied = client
        .apply(v1::ApplyRequest {
            text,
            reason: consent.reason,
            replaces: current.version,
        })
        .await?
        .into_inner();
    say!("version {} is in force", applied.version);
    Ok(Exit::Done)
}

async fn rollback(client: &mut Client, version: Option<u32>, mut consent: Consent) -> Result<Exit> {
    let version = version.unwrap_or(fetch(client, None).await?.0.version - 1);
    ensure!(version > 0, "there is no earlier version");
    let (_, text, _) = fetch(client, Some(version)).await?;
    consent.reason = format!(
        "rollback to version {version}{}{}",
        if consent.reason.is_empty() { "" } else { ": " },
        consent.reason
    );
    apply(client, text, consent).await
}

async fn rearm(client: &mut Client, consent: Consent) -> Result<Exit> {
    let (_, text, switches) = fetch(client, None).await?;
    if switches.is_none_or(|switches| switches.tripped_at.is_none()) {
        remark!("the breaker has not tripped");
        return Ok(Exit::Done);
    }
    forecast(client, &text).await?;
    if let Some(exit) =
        consent.withheld("Re-arm the breaker, and let policy reclaim what waits on it?")?
    {
        return Ok(exit);
    }
    let switches = client
        .rearm(v1::RearmRequest {
            reason: consent.reason,
        })
        .await?
        .into_inner();
    say!("the breaker is armed");
    remark_on(Some(switches)).map(|()| Exit::Done)
}

async fn forecast(client: &mut Client, text: &str) -> Result<()> {
    let preview = client
        .preview(v1::PreviewRequest {
            text: text.to_owned(),
        })
        .await?
        .into_inner();
    let forecasts: Vec<Forecast> = Wire::from_wire(preview.forecasts)?;
    say!(
        "{}",
        if forecasts.is_empty() {
            "Right now it selects no group."
        } else {
            "Right now it would:"
        }
    );
    let row = |Forecast {
                   node,
                   group,
                   rule,
                   step,
                   why,
               }: Forecast| {
        let step = if matches!(
            step,
            Step::WouldReclaim | Step::WouldUnpin | Step::WouldPark
        ) {
            "only record".to_owned()
        } else {
            step.to_string()
        };
        [
            step,
            node,
            group.owner.clone(),
            size_or_unknown(group.bytes()),
            show::standing(&group),
            text::pids(group.pids()),
            format!("rule {rule}"),
            why,
        ]
    };
    aligned(forecasts.into_iter().map(row))
        .iter()
        .for_each(|line| say_wrapped(&format!("  {line}")));
    if preview.trips {
        say!("  and trip the breaker, since so many come due at once");
    }
    warn(&Policy::parse(text)?, &Vec::from_wire(preview.warnings)?);
    Ok(())
}

/// `of_fleet` is what only the controller can know.
fn warn(policy: &Policy, of_fleet: &[String]) {
    policy
        .reminders()
        .iter()
        .for_each(|it| remark!("note: {it}"));
    for doubt in policy
        .doubts_at(jiff::Timestamp::now())
        .iter()
        .chain(of_fleet)
    {
        remark!("warning: {doubt}");
    }
}

impl Consent {
    /// The exit code, if the change is not to be made.
    fn withheld(&self, question: &str) -> Result<Option<Exit>> {
        if self.dry_run {
            return Ok(Some(Exit::Done));
        }
        Ok((!confirm(question, self.yes)?).then_some(Exit::Refused))
    }
}
