//! Which container a process is in, and what that container's runtime says of it.

use super::job::{Job, JobKind};
use serde::{Deserialize, Serialize};

/// A container, as a cgroup names it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    /// `Pod`, `Docker` or `Podman`.
    pub kind: JobKind,
    /// A pod's uid, or a container's id.
    pub job_id: String,
    /// Absent for a process in the pod's own cgroup, as under a runtime that starts virtual machines.
    pub container_id: Option<String>,
    /// The pod is of this machine's own kubelet, and not of one that runs in a container.
    pub is_top_level: bool,
}

/// What a runtime has said of a container.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: Option<String>,
    pub pod: Option<Pod>,
    pub over: Option<Over>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// An unbroken run of answers which say that a container is over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Over {
    /// The runtime no longer knows it. Otherwise it has exited.
    pub is_forgotten: bool,
    /// When the first and the last of those questions were put, on the boot clock.
    pub first_asked_ms: u64,
    pub last_asked_ms: u64,
}

impl Placement {
    pub fn of_cgroup(path: &str) -> Option<Self> {
        let job = Job::of_cgroup(path).filter(Job::has_runtime)?;
        // Seen from a cgroup namespace, a path begins with `/../..`.
        let mut parts = path.split('/').filter(|part| !["", ".."].contains(part));
        let is_top_level = parts.clone().next()?.starts_with("kubepods");
        let container_id = match job.kind {
            JobKind::Pod => parts
                .find(|part| part.replace('_', "-").contains(&job.id))
                .and_then(|pod| id_at_end_of(pod).or_else(|| id_at_end_of(parts.next()?))),
            _ => Some(job.id.clone()),
        };
        Some(Self {
            kind: job.kind,
            job_id: job.id,
            container_id,
            is_top_level,
        })
    }

    /// Its key among a snapshot's containers.
    pub fn key(&self) -> &str {
        self.container_id.as_ref().unwrap_or(&self.job_id)
    }
}

/// Of `ID`, `cri-containerd-ID.scope`, or `POD.slice:cri-containerd:ID`.
fn id_at_end_of(part: &str) -> Option<String> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.to_owned())
}

impl Container {
    /// What `--job` takes for it, the fullest first.
    pub fn job_names(&self) -> Vec<String> {
        let Some(Pod {
            namespace, name, ..
        }) = &self.pod
        else {
            return self.name.iter().cloned().collect();
        };
        let pod = format!("{namespace}/{name}");
        let container = self.name.iter().map(|own| format!("{pod}/{own}"));
        container.chain([pod.clone(), name.clone()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_container_is_the_one_just_below_its_pod() {
        let (id, inner) = ("a".repeat(64), "b".repeat(64));
        let uid = "11111111-2222-3333-4444-555555555555";
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (path, container, is_top_level) in [
            (
                format!("/kubepods/burstable/pod{uid}/{id}"),
                Some(&id),
                true,
            ),
            (
                format!("/kubepods/pod{uid}/{id}/docker/{inner}"),
                Some(&id),
                true,
            ),
            (
                format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"),
                Some(&id),
                true,
            ),
            (
                format!("/../../{slice}/crio-{id}.scope/container"),
                Some(&id),
                true,
            ),
            (
                format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
                Some(&id),
                false,
            ),
            (format!("/kubepods/pod{uid}"), None, true),
            (
                format!("/docker/{inner}/kubepods/pod{uid}/{id}"),
                Some(&id),
                false,
            ),
        ] {
            let found = Placement::of_cgroup(&path).expect(&path);
            assert_eq!(
                (
                    &*found.job_id,
                    found.container_id.as_ref(),
                    found.is_top_level
                ),
                (uid, container, is_top_level),
                "{path}"
            );
        }
        assert_eq!(Placement::of_cgroup("/system.slice/a.service"), None);
    }
}
