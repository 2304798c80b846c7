//! Asks others about the processes of a snapshot: NSS, Slurm, and the container runtimes.

mod cache;
mod containers;
pub mod cri;
mod engines;
mod reply;
mod slurm;
mod unix_groups;

use anyhow::Result;
use cache::Cache;
use containers::Containers;
use janitor_domain::observe::Snapshot;
use janitor_domain::observe::job::{JobAnswer, JobState};
use janitor_domain::text;
use nix::errno::Errno;
use std::collections::BTreeSet;
use std::time::Duration;

pub struct Lookups {
    users: Cache<u32, String>,
    unix_groups: Cache<String, Vec<String>>,
    /// `None` if the site has switched Slurm off.
    jobs: Option<Cache<String, slurm::Answer>>,
    containers: Containers,
}

impl Lookups {
    pub fn new(config: &crate::config::Config) -> Self {
        let long = Duration::from_secs(600);
        Self {
            users: Cache::new(long),
            unix_groups: Cache::new(long),
            jobs: config
                .ask_slurm
                .unwrap_or(true)
                .then(|| Cache::backing_off(Duration::from_secs(30), Duration::from_secs(300))),
            containers: Containers::new(config),
        }
    }

    /// The names of users, what is known of containers, and the owners' Unix groups.
    pub async fn add_names(&mut self, snapshot: &mut Snapshot) {
        let uids = snapshot
            .processes
            .iter()
            .flat_map(|process| [process.uid, process.login_uid])
            .flatten()
            .collect();
        let (users, ()) = tokio::join!(
            self.users.get(uids, user_name),
            self.containers.add_to(snapshot)
        );
        (snapshot.user_names, snapshot.unanswered_uids) = users;
        let owners = unix_groups::possible_owners(snapshot);
        snapshot.unix_groups = self.unix_groups.get(owners, unix_groups::of).await.0;
    }

    /// Slurm's word on these jobs.
    pub async fn add_jobs(&mut self, snapshot: &mut Snapshot, ids: &BTreeSet<String>) {
        let Some(jobs) = &mut self.jobs else {
            return;
        };
        let (answers, unanswered) = jobs
            .get(ids.clone(), |id| async { Ok(Some(slurm::ask(id).await)) })
            .await;
        for (id, answer) in answers {
            snapshot
                .job_numbers
                .extend(answer.number.map(|number| (id.clone(), number)));
            snapshot.jobs.insert(id, answer.job);
        }
        for id in unanswered {
            let state = JobState::Unreachable("squeue has not answered yet".to_owned());
            snapshot.jobs.insert(
                id,
                JobAnswer {
                    asked_at_ms: snapshot.uptime_ms,
                    user: None,
                    state,
                },
            );
        }
    }
}

/// Through NSS, so that LDAP works. That can hang, so it has a thread of its own.
pub async fn user_name(uid: u32) -> Result<Option<String>> {
    match tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(uid.into())).await? {
        // Some NSS modules say "no such user" in these ways.
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        user => Ok(user?.map(|user| text::line(&user.name, 64))),
    }
}
