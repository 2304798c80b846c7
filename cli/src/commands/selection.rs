//! The flags that choose the groups of a reclaim or an unpin.

use crate::connect::Place;
use crate::exit::BadUsage;
use crate::names;
use anyhow::Result;
use janitor_domain::act::request::Request;
use janitor_domain::observe::Pid;
use janitor_proto::v1;

#[derive(clap::Args)]
pub struct Selection {
    /// Such as node7 or node[01-08]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Every node of the fleet, in one plan
    #[arg(long)]
    all: bool,
    /// Only groups on this GPU: an index or a UUID; may be repeated
    #[arg(long, value_delimiter = ',')]
    gpu: Vec<String>,
    /// Only the group with this process or allocator; may be repeated
    #[arg(long, value_delimiter = ',')]
    pid: Vec<Pid>,
    /// Only the groups that this user owns, or that run as this user
    #[arg(long)]
    user: Option<String>,
    /// Only this Slurm job, pod, container or unit
    #[arg(long)]
    job: Option<String>,
}

impl Selection {
    /// A request with these filters, and nothing else.
    pub async fn request(self, place: &Place) -> Result<Request> {
        let nodes = names::nodes(place, &self.nodes).await?;
        names::warn_of_unknown(place, self.user.as_deref(), None).await;
        if let Some(user) = self.user.as_ref().filter(|_| place.is_local()) {
            let glance = v1::ListRequest {
                at_once: true,
                ..Default::default()
            };
            names::warn_of_unknown_here(user, &place.nodes(glance).await?);
        }
        if self.all && place.is_local() {
            let why = "--all means the fleet: give --config, or leave it out for this machine";
            return Err(BadUsage(why.to_owned()).into());
        }
        Ok(Request {
            nodes,
            all: self.all,
            gpus: self.gpu,
            pids: self.pid,
            user: self.user,
            job: self.job,
            ..Request::default()
        })
    }
}
