//! Asks each holder's runtime for its container's names and state, and remembers the answers.

use super::cache::Cache;
use super::reply::{Reply, State};
use super::{cri, engines};
use crate::config::Config;
use janitor_domain::observe::Snapshot;
use janitor_domain::observe::container::{Container, Over, Placement};
use janitor_domain::observe::job::JobKind;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub struct Containers {
    runtimes: Arc<cri::Runtimes>,
    pods: Cache<Placement, Reply>,
    /// Each question to Docker or Podman starts a program, so they are asked less often.
    others: Cache<Placement, Reply>,
    owner_label: Option<String>,
    labels: Cache<Placement, String>,
    known: BTreeMap<Placement, Known>,
}

/// A runtime forgets a container's names with the container, and its leftovers still need them.
#[derive(Default)]
struct Known {
    container: Container,
    owner: Option<String>,
    listed_by: Option<PathBuf>,
}

impl Containers {
    pub fn new(config: &Config) -> Self {
        Self {
            runtimes: Arc::new(cri::Runtimes::new(config)),
            pods: Cache::new(Duration::from_secs(10)),
            others: Cache::backing_off(Duration::from_secs(16), Duration::from_secs(64)),
            owner_label: config.owner_label.clone(),
            labels: Cache::new(Duration::from_secs(600)),
            known: BTreeMap::new(),
        }
    }

    pub async fn add_to(&mut self, snapshot: &mut Snapshot) {
        let holders = snapshot.processes.iter().filter(|it| it.is_holder());
        let all = BTreeSet::from_iter(holders.filter_map(|it| Placement::of_cgroup(&it.cgroup)));
        self.known.retain(|placement, _| all.contains(placement));
        let (pods, others): (BTreeSet<_>, BTreeSet<_>) =
            all.into_iter().partition(|it| it.kind == JobKind::Pod);
        let labelled = others.iter().filter(|_| self.owner_label.is_some());
        let labelled = labelled.cloned().collect();
        let label = self.owner_label.clone().unwrap_or_default();

        let ((pods, unanswered_pods), (others, _), (owners, unanswered_labels)) = tokio::join!(
            self.pods.get(pods, |it| self.runtimes.clone().ask(it)),
            self.others.get(others, engines::ask),
            self.labels
                .get(labelled, |it| engines::label(it, label.clone())),
        );
        for (placement, reply) in pods.into_iter().chain(others) {
            self.known.entry(placement).or_default().learn(reply);
        }
        for (placement, known) in &self.known {
            snapshot
                .containers
                .insert(placement.key().to_owned(), known.container.clone());
        }
        let of_pods = self.known.iter();
        let of_pods = of_pods.filter_map(|(it, known)| Some((it.clone(), known.owner.clone()?)));
        let owners = owners.into_iter().chain(of_pods);
        snapshot.container_owners = owners.map(|(it, owner)| (it.job_id, owner)).collect();
        let unanswered = unanswered_pods.into_iter().chain(unanswered_labels);
        snapshot.unanswered_containers = unanswered.map(|it| it.job_id).collect();
    }
}

impl Known {
    fn learn(&mut self, reply: Reply) {
        let is_forgotten = match reply.state {
            State::NotOver => None,
            State::Exited => Some(false),
            // Containers run on while their runtime is stopped, and another runtime may answer meanwhile.
            State::Absent { would_know } => {
                let by_its_own = self
                    .listed_by
                    .as_ref()
                    .map(|own| reply.runtimes.contains(own));
                by_its_own.unwrap_or(would_know).then_some(true)
            }
        };
        let Container { name, pod, over } = &mut self.container;
        let first_asked_ms = over
            .as_ref()
            .map_or(reply.asked_at_ms, |it| it.first_asked_ms);
        *over = is_forgotten.map(|is_forgotten| Over {
            is_forgotten,
            first_asked_ms,
            last_asked_ms: reply.asked_at_ms,
        });
        if !matches!(reply.state, State::Absent { .. }) {
            self.listed_by = reply.runtimes.first().cloned();
            *name = reply.name.or(name.take());
            *pod = reply.pod.or(pod.take());
            self.owner = reply.owner.or(self.owner.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(states: &[State]) -> Container {
        let mut known = Known::default();
        for (asked_at_ms, state) in (0..).zip(states) {
            known.learn(Reply {
                name: (*state == State::NotOver).then(|| "train".to_owned()),
                ..Reply::new("k3s", asked_at_ms, *state)
            });
        }
        known.container
    }

    fn over(states: &[State]) -> Option<(u64, u64)> {
        after(states)
            .over
            .map(|it| (it.first_asked_ms, it.last_asked_ms))
    }

    const UNSURE: State = State::Absent { would_know: false };

    #[test]
    fn absence_counts_only_from_a_runtime_that_would_know_or_has_known() {
        assert_eq!(over(&[UNSURE, UNSURE]), None);
        assert_eq!(over(&[State::Absent { would_know: true }]), Some((0, 0)));
        assert_eq!(over(&[State::NotOver, UNSURE, UNSURE]), Some((1, 2)));
        assert_eq!(after(&[State::NotOver, UNSURE]).name.unwrap(), "train");
    }

    #[test]
    fn no_other_runtime_can_say_that_a_listed_container_has_gone() {
        for would_know in [false, true] {
            let mut known = Known::default();
            known.learn(Reply::new("k3s", 0, State::NotOver));
            known.learn(Reply::new("containerd", 1, State::Absent { would_know }));
            assert_eq!(known.container.over, None);
        }
    }

    #[test]
    fn a_container_that_runs_again_starts_the_count_anew() {
        let (exited, runs) = (State::Exited, State::NotOver);
        assert_eq!(over(&[exited, exited, runs]), None);
        assert_eq!(over(&[exited, runs, exited, UNSURE]), Some((2, 3)));
    }
}
