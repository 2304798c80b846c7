//! A viewer may not act through the controller, but like any user they may on their own jobs on this machine.

use crate::connect::{self, Place};
use anyhow::Result;
use janitor_domain::access::Role;
use janitor_domain::act::request::Request;
use janitor_proto::v1;

/// Where the request is to go. If that is this machine in place of the controller, it is narrowed to the caller's own.
pub async fn route(place: &Place, request: &mut Request) -> Result<Place> {
    if place.is_local()
        || request.all
        || request.nodes.len() > 1
        || place.role().await? != Some(Role::Viewer)
    {
        return Ok(place.clone());
    }
    if let Some(node) = request.nodes.first()
        && Some(node) != name_of_this_node(place).await.as_ref()
    {
        return Ok(place.clone());
    }
    remark!("your login is a viewer's, so this is for your own jobs on this machine");
    request.user.get_or_insert_with(crate::reader::account_name);
    request.nodes.clear();
    Ok(place.here())
}

/// As its running agent has it. With no agent, this machine is no node.
async fn name_of_this_node(place: &Place) -> Option<String> {
    let request = v1::ListRequest {
        at_once: true,
        ..Default::default()
    };
    let mut control = place.running_agent().await.ok()??;
    Some(connect::only_node(&mut control, request).await.ok()?.name)
}
