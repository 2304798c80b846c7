//! Says whose a group is, and of which job.
//!
//! The kernel gives the uid and the cgroup. `JUPYTERHUB_USER` and `SLURM_JOB_ID` are only claims, since
//! anyone can set their own environment. They are believed unless the site says otherwise, because a hub
//! whose users share one uid has nothing else to go by.

use super::grouping::DraftGroup;
use super::node_view::NodeView;
use super::{containers, slurm};
use crate::observe::job::{Job, JobKind, SlurmClaim};
use crate::observe::{FIRST_PERSONAL_UID, Process};
use crate::report::Group;
use crate::text;

const NOBODY: u32 = 65534;

/// Fills in the group's owner and job.
pub fn attribute(node: &NodeView, draft: &DraftGroup, group: &mut Group) {
    let eldest = draft.members[0];
    name_job(node, eldest, group);
    group.owner = text::line(&owner(node, eldest, group.job.as_ref()), 64);
    let unix_groups = node.snapshot.unix_groups.get(&group.owner);
    group.unix_groups_known = unix_groups.is_some();
    group.unix_groups = unix_groups.cloned().unwrap_or_default();
    // A uid in a pod says nothing of who started it.
    group.unfit_claim = unfit_claim(node, eldest).filter(|_| group.pod.is_none());

    let mut uids = draft
        .members
        .iter()
        .flat_map(|member| [member.uid, member.login_uid])
        .flatten();
    group.owner_unsure = uids.any(|uid| node.snapshot.unanswered_uids.contains(&uid))
        || group
            .job
            .as_ref()
            .is_some_and(|job| node.snapshot.unanswered_containers.contains(&job.id));
}

fn name_job(node: &NodeView, process: &Process, group: &mut Group) {
    let believes = node.site.believe_claims;
    group.job = Job::of_cgroup(&process.cgroup);
    if let Some(container) = containers::of(node.snapshot, process) {
        (group.job_names, group.pod) = (container.job_names(), container.pod.clone());
    }
    let is_in_container = group
        .job
        .as_ref()
        .is_some_and(|job| !matches!(job.kind, JobKind::Slurm | JobKind::Unit));
    let Some(claim) = SlurmClaim::of(process).filter(|_| !is_in_container) else {
        return;
    };
    if !claim.certain {
        group.claimed_jobs.push(claim.id.clone());
        if believes {
            group.job = Some(Job {
                kind: JobKind::Slurm,
                id: claim.id.clone(),
            });
        }
    }
    if !claim.is_sluid() {
        return;
    }
    if let Some(number) = slurm::number_of(node, process, &claim.id).filter(|_| claim.certain) {
        group.job_names.push(number);
    } else if let Some(number) = SlurmClaim::in_environment(process) {
        group.claimed_jobs.push(number.to_owned());
        group.job_names.extend(believes.then(|| number.to_owned()));
    }
}

fn owner(node: &NodeView, process: &Process, job: Option<&Job>) -> String {
    let by_scheduler = SlurmClaim::of(process)
        .filter(|claim| claim.certain)
        .and_then(|claim| node.snapshot.jobs.get(&claim.id)?.user.clone());
    by_scheduler
        .or_else(|| node.snapshot.container_owners.get(&job?.id).cloned())
        .or_else(|| {
            hub_user(process)
                .filter(|_| node.site.believe_claims)
                .map(str::to_owned)
        })
        .or_else(|| {
            Some(
                containers::of(node.snapshot, process)?
                    .pod
                    .as_ref()?
                    .namespace
                    .clone(),
            )
        })
        .unwrap_or_else(|| account(node, process))
}

fn hub_user(process: &Process) -> Option<&str> {
    process
        .variable("JUPYTERHUB_USER")
        .filter(|name| !name.is_empty())
}

/// The user that it runs as or, under sudo, the one who logged in.
fn account(node: &NodeView, process: &Process) -> String {
    let personal = process
        .uid
        .filter(|uid| *uid >= FIRST_PERSONAL_UID && *uid != NOBODY);
    user_name(node, personal.or(process.login_uid).or(process.uid))
}

pub fn user_name(node: &NodeView, uid: Option<u32>) -> String {
    uid.map_or("?".to_owned(), |uid| {
        node.snapshot
            .user_names
            .get(&uid)
            .cloned()
            .unwrap_or_else(|| uid.to_string())
    })
}

fn unfit_claim(node: &NodeView, process: &Process) -> Option<String> {
    let account = account(node, process);
    // The Littlest JupyterHub gives each user an account with this prefix.
    let fits = |name: &str| name == account || account.strip_prefix("jupyter-") == Some(name);
    if let Some(name) = hub_user(process).filter(|name| !fits(name)) {
        return Some(format!(
            "its JUPYTERHUB_USER says {}, and it runs as {account}",
            text::line(name, 64)
        ));
    }
    let claim = SlurmClaim::of(process).filter(|claim| !claim.certain)?;
    let user = node
        .snapshot
        .jobs
        .get(&claim.id)?
        .user
        .as_ref()
        .filter(|user| !fits(user))?;
    Some(format!(
        "it claims Slurm job {}, which is {user}'s, and it runs as {account}",
        claim.id
    ))
}
