use crate::connect::Place;
use crate::exit::Exit;
use crate::show;
use anyhow::Result;
use janitor_domain::access::{Limits, Role};
use janitor_proto::{Wire, v1};
use jiff::Timestamp;
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(place: &Place, Arguments { json }: Arguments) -> Result<Exit> {
    if place.is_local() {
        on_this_machine(json);
        return Ok(Exit::Done);
    }
    let answer = place.access().await?.who_am_i(v1::WhoAmIRequest {}).await;
    let answer = answer?.into_inner();
    let (name, role) = (
        String::from_wire(answer.name)?,
        Role::from_wire(answer.role)?,
    );
    let limits = Limits::from_wire(answer.limits)?;
    let certificate_until = Option::<Timestamp>::from_wire(answer.certificate_until)?;
    let has_ended = limits.ended(Timestamp::now()).is_some();
    if json {
        let all = json!({
            "name": name, "local": false, "role": role, "may_park": answer.may_park, "limits": limits,
            "has_ended": has_ended, "certificate_until": certificate_until,
        });
        say!("{all:#}");
        return Ok(Exit::Done);
    }
    say!("you are {name}, with the role {role}");
    if answer.may_park {
        say!("you may also park and unpark");
    }
    if !limits.is_none() {
        say!("your limits: {}", limits.describe(show::time));
    }
    if has_ended {
        say!(
            "your rights have ended: ask an admin for `janitorctl user limit {name} --until TIME`"
        );
    }
    if let Some(until) = certificate_until {
        say!(
            "your certificate lasts until {}, and is renewed as you use it",
            show::time(until)
        );
    }
    Ok(Exit::Done)
}

/// The agent knows a caller by the effective uid.
fn on_this_machine(json: bool) {
    let uid = nix::unistd::geteuid();
    let name = crate::reader::account_name();
    let host = nix::unistd::gethostname().unwrap_or_default();
    let host = host.to_string_lossy();
    if json {
        let all =
            json!({ "name": name, "local": true, "role": null, "uid": uid.as_raw(), "host": host });
        return say!("{all:#}");
    }
    say!("you are {name} (uid {uid}) on {host}, and use no certificate");
    if uid.is_root() {
        say!("you may act on every job of this machine");
    } else {
        say!("you may see this machine's GPUs, and keep, reclaim, unpin and park your own jobs");
    }
}
