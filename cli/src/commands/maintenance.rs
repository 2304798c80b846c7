use super::orders;
use crate::connect::Place;
use crate::exit::{self, BadUsage, Exit};
use janitor_domain::act::action::Action;
use janitor_domain::act::request::Request;

#[derive(clap::Args)]
#[command(override_usage = "janitorctl maintenance [NODE]... <on|off> [OPTIONS]")]
pub struct Arguments {
    #[arg(required = true, hide = true)]
    words: Vec<String>,
    #[command(flatten)]
    why: super::Why,
}

pub async fn run(
    place: &Place,
    Arguments {
        mut words,
        why: super::Why { reason },
    }: Arguments,
) -> anyhow::Result<Exit> {
    let action = match words.pop().unwrap_or_default().to_lowercase().as_str() {
        "on" => Action::MaintenanceOn,
        "off" => Action::MaintenanceOff,
        _ => {
            return Err(BadUsage(
                "end with `on` or `off`, as in `janitorctl maintenance node7 on`".to_owned(),
            )
            .into());
        }
    };
    let set = async |nodes| {
        let reason = reason.clone();
        let request = Request {
            action,
            nodes,
            reason,
            ..Request::default()
        };
        let (control, plan) = orders::make_plan(place, request).await?;
        anyhow::Ok(orders::carry_out(place, control, &plan, false).await?.0)
    };
    let nodes = crate::names::nodes(place, &words).await?;
    if nodes.len() < 2 {
        return set(nodes).await;
    }
    // One node's failure must not leave the rest as they were.
    let mut undone = Vec::new();
    for node in &nodes {
        say!("{node}:");
        match set(vec![node.clone()]).await {
            Ok(Exit::Done) => continue,
            Ok(_) => {}
            Err(error) => remark!("janitorctl: {}", exit::describe(&error).1),
        }
        undone.push(node.as_str());
    }
    if undone.is_empty() {
        return Ok(Exit::Done);
    }
    remark!("not done on {}", undone.join(", "));
    Ok(Exit::Refused)
}
