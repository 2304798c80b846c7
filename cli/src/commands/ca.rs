use crate::connect::Place;
use crate::exit::Exit;
use crate::show;
use crate::show::list::aligned;
use anyhow::Result;
use janitor_domain::access::{CaStatus, LeftBehind, Role};
use janitor_domain::text;
use janitor_proto::v1::ca_client::CaClient;
use janitor_proto::{MOST_MESSAGE_BYTES, Wire, v1};
use tonic::transport::Channel;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the CA, who still needs the old one, and the certificates that are near their end
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Sign with a new CA, and trust both. Nodes move by themselves, and people with their next command
    ///
    /// With a site's own CA, first put the new one in the files of --ca-cert and --ca-key on every
    /// controller, and restart nothing.
    Rotate(super::Why),
    /// Stop trusting the old CA. It is refused while somebody still needs that
    Retire {
        /// Revoke the keys of those who are left. They must then join again
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        why: super::Why,
    },
}

/// Connecting also brings the caller's own credentials up to date with the CA.
async fn client(place: &Place) -> Result<CaClient<Channel>> {
    Ok(CaClient::new(place.controller().await?).max_decoding_message_size(MOST_MESSAGE_BYTES))
}

pub async fn run(place: &Place, command: Command) -> Result<Exit> {
    let mut ca = client(place).await?;
    match command {
        Command::Status { json } => {
            let status = CaStatus::from_wire(ca.show(v1::ShowCaRequest {}).await?.into_inner())?;
            match json {
                true => say!("{}", serde_json::to_string_pretty(&status)?),
                false => print(&status),
            }
        }
        Command::Rotate(super::Why { reason }) => {
            let status = ca.rotate(v1::RotateCaRequest { reason }).await?;
            let status = CaStatus::from_wire(status.into_inner())?;
            say!("the new CA signs from now on: {}", status.fingerprint);
            remark!(
                "take a backup now; `janitorctl ca status` says when the old CA can be retired"
            );
            drop(client(place).await);
        }
        Command::Retire { force, why } => {
            let reason = why.reason;
            let retired = ca.retire(v1::RetireCaRequest { force, reason }).await?;
            print_retirement(retired.into_inner())?;
            drop(client(place).await);
        }
    }
    Ok(Exit::Done)
}

fn print(status: &CaStatus) {
    match status.is_sites_own {
        true => say!(
            "the site's CA signs, and ends at {}",
            show::time(status.expires_at)
        ),
        false => say!("the fleet's own CA signs"),
    }
    say!("  {}", status.fingerprint);
    if let Some((at, old)) = status.rotated_at.zip(status.old_fingerprint.as_ref()) {
        say!(
            "the old CA was replaced at {}, and is still trusted\n  {old}",
            show::time(at)
        );
        if status.left.is_empty() {
            say!("nobody needs it any more: run `janitorctl ca retire`");
        } else {
            say!("{} left on it:", status.left.len());
            print_remedies(&status.left);
        }
        if status.old_tokens > 0 {
            let tokens = text::count(status.old_tokens as usize, "token");
            say!("retiring it revokes {tokens} from before the rotation");
        }
    }
    if !status.near_their_end.is_empty() {
        say!("certificates near their end, or past it:");
    }
    let rows = status.near_their_end.iter().map(|it| {
        let kind = it.role.map_or("", kind);
        [it.name.clone(), kind.to_owned(), show::time(it.expires_at)]
    });
    aligned(rows).iter().for_each(|line| say!("  {line}"));
}

fn print_retirement(retired: v1::RetireCaResponse) -> Result<()> {
    say!("the old CA is no longer trusted");
    if retired.tokens_revoked > 0 {
        let tokens = text::count(retired.tokens_revoked as usize, "token");
        say!("revoked {tokens} from before the rotation");
    }
    let revoked = Vec::<LeftBehind>::from_wire(retired.revoked)?;
    if !revoked.is_empty() {
        say!(
            "revoked {}; to let them in again:",
            text::count(revoked.len(), "key")
        );
        print_remedies(&revoked);
    }
    remark!(
        "take a backup now: nobody trusts a controller that is restored from before the rotation"
    );
    Ok(())
}

fn print_remedies(left: &[LeftBehind]) {
    for LeftBehind { role, name, remedy } in left {
        say!("  {name} ({}): {remedy}", kind(*role));
    }
}

fn kind(role: Role) -> &'static str {
    match role {
        Role::Agent => "node",
        role => role.word(),
    }
}
