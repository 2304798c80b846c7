//! Whose job a process is, going by its cgroup, and what the scheduler says of that job.

use super::Process;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

crate::words! {
    JobKind as "kind of job" {
        Slurm = "slurm",
        Pod = "pod",
        Docker = "docker",
        Podman = "podman",
        Unit = "unit",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub kind: JobKind,
    /// A Slurm job id or SLUID, a pod's uid, a container's id, or a unit's name.
    pub id: String,
}

/// The scheduler's answer about one job id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobAnswer {
    /// When the question was put, on the boot clock. It says nothing of a process that started later.
    pub asked_at_ms: u64,
    pub user: Option<String>,
    pub state: JobState,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Running,
    /// Requeued, and running again since then.
    Restarted(Timestamp),
    /// Finished or back in the queue, with the scheduler's word for it.
    Over(String),
    Forgotten,
    /// No answer, and why. Never the same as `Forgotten`.
    Unreachable(String),
}

/// The Slurm job that a process may belong to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SlurmClaim {
    pub id: String,
    /// Slurm on this host put it there. An environment can be stale, and a Slurm inside a container
    /// may serve another cluster.
    pub certain: bool,
}

impl SlurmClaim {
    pub fn of(process: &Process) -> Option<Self> {
        let parts: Vec<_> = process.cgroup.split('/').collect();
        if let Some((position, id)) = slurm(&parts) {
            let outer = &parts[..position];
            let certain =
                pod(outer).or_else(|| container(outer)).is_none() && !outer.contains(&"user.slice");
            return Some(Self { id, certain });
        }
        let id = Self::in_environment(process)?.to_owned();
        Some(Self { id, certain: false })
    }

    /// The job number that the process has in its environment.
    pub fn in_environment(process: &Process) -> Option<&str> {
        process.variable("SLURM_JOB_ID").filter(|id| is_number(id))
    }

    /// From Slurm 26.05 a job's cgroup is named by its SLUID, and not by its number.
    pub fn is_sluid(&self) -> bool {
        is_sluid(&self.id)
    }
}

impl Job {
    pub fn of_cgroup(path: &str) -> Option<Self> {
        let parts: Vec<_> = path.split('/').collect();
        let slurm = slurm(&parts).map(|(_, id)| Self {
            kind: JobKind::Slurm,
            id,
        });
        slurm
            .or_else(|| pod(&parts))
            .or_else(|| container(&parts))
            .or_else(|| unit(&parts))
    }

    /// Whether a person's `--job` means this one: its id, `kind:id`, or the start of a container's id.
    pub fn is_named(&self, name: &str) -> bool {
        let is_id = |id: &str| {
            id == self.id || self.is_container() && id.len() >= 12 && self.id.starts_with(id)
        };
        is_id(name)
            || name
                .strip_prefix(&format!("{}:", self.kind))
                .is_some_and(is_id)
    }

    pub fn is_container(&self) -> bool {
        matches!(self.kind, JobKind::Docker | JobKind::Podman)
    }

    /// A pod or a container, whose runtime knows its name.
    pub fn has_runtime(&self) -> bool {
        self.is_container() || self.kind == JobKind::Pod
    }

    /// For people: by the first of a pod's or container's other names, if it has any.
    pub fn label(&self, names: &[String]) -> String {
        match names.first().filter(|_| self.has_runtime()) {
            Some(name) => format!("{}:{name}", self.kind),
            None => self.to_string(),
        }
    }

    /// Whether a policy's `job` could be the name that this pod or container has in its runtime, and
    /// is not plainly an id, or of another kind of job.
    pub fn may_be_named(&self, pattern: &str) -> bool {
        let pattern = pattern.trim_end_matches('*');
        let name = pattern
            .strip_prefix(&format!("{}:", self.kind))
            .unwrap_or(pattern);
        let is_id = name.bytes().all(|byte| byte.is_ascii_digit())
            || is_sluid(name)
            || name.len() >= 12 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        self.has_runtime()
            && !is_id
            && !name.contains(':')
            && unit(&[name]).is_none()
            && (self.kind == JobKind::Pod || !name.contains('/'))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{:.*}",
            self.kind,
            if self.is_container() { 12 } else { 200 },
            self.id
        )
    }
}

/// The line of `/proc/PID/cgroup` that says most. Under cgroup v1 each controller has its own.
pub fn telling_cgroup(file: &str) -> &str {
    let paths = file.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let rank = |path: &&str| Job::of_cgroup(path).map_or(usize::MAX, |job| job.kind as usize);
    paths.rev().min_by_key(rank).unwrap_or("/")
}

fn is_number(text: &str) -> bool {
    (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_sluid(text: &str) -> bool {
    let digit = |c: char| c.is_ascii_digit() || c.is_ascii_uppercase() && !"ILOU".contains(c);
    text.strip_prefix('s')
        .is_some_and(|rest| rest.len() == 13 && rest.chars().all(digit))
}

fn slurm(parts: &[&str]) -> Option<(usize, String)> {
    let numbered = |part: &str| {
        part.strip_prefix("job_")
            .filter(|id| is_number(id))
            .map(str::to_owned)
    };
    (0..parts.len()).find_map(|position| {
        let id = match parts[position..] {
            [scope, job, ..] if scope.ends_with("slurmstepd.scope") => {
                numbered(job).or_else(|| is_sluid(job).then(|| job.to_owned()))
            }
            [top, user, job, ..]
                if (top == "slurm" || top.starts_with("slurm_")) && user.starts_with("uid_") =>
            {
                numbered(job)
            }
            _ => None,
        };
        Some((position, id?))
    })
}

fn pod(parts: &[&str]) -> Option<Job> {
    parts
        .iter()
        .skip_while(|part| !part.contains("kubepods"))
        .find_map(|part| {
            // A runtime that does not use systemd writes `POD.slice:cri-containerd:ID`.
            let (_, uid) = part.split(".slice").next()?.rsplit_once("pod")?;
            let is_uid = uid.len() >= 32
                && uid
                    .chars()
                    .all(|c| c.is_ascii_hexdigit() || c == '_' || c == '-');
            is_uid.then(|| Job {
                kind: JobKind::Pod,
                id: uid.replace('_', "-"),
            })
        })
}

fn container(parts: &[&str]) -> Option<Job> {
    parts.windows(2).find_map(|pair| {
        let name = pair[1].trim_end_matches(".scope");
        let (kind, id) = match name.split_once('-') {
            Some(("docker", id)) => (JobKind::Docker, id),
            Some(("libpod", id)) => (JobKind::Podman, id),
            None if pair[0] == "docker" => (JobKind::Docker, name),
            _ => return None,
        };
        (id.len() == 64 && id.chars().all(|c| c.is_ascii_hexdigit())).then(|| Job {
            kind,
            id: id.to_owned(),
        })
    })
}

fn unit(parts: &[&str]) -> Option<Job> {
    let name = parts
        .iter()
        .rev()
        .find(|part| part.ends_with(".service") || part.ends_with(".scope"))?;
    Some(Job {
        kind: JobKind::Unit,
        id: (*name).to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroups_name_their_jobs() {
        let id = "0123456789ab".repeat(5) + "cdef";
        let uid = "11111111-2222-3333-4444-555555555555";
        let pod = format!("pod:{uid}");
        for (path, job) in [
            (
                "/slurm/uid_1000/job_42/step_0/task_1".to_owned(),
                "slurm:42",
            ),
            (
                "/slurm_node7/uid_0/job_42/step_batch".to_owned(),
                "slurm:42",
            ),
            (
                "/system.slice/node7_slurmstepd.scope/job_42/step_extern/user/task_special"
                    .to_owned(),
                "slurm:42",
            ),
            (
                "/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0".to_owned(),
                "slurm:sEKNKTV3WPV500",
            ),
            (
                "/system.slice/slurmstepd.scope/system".to_owned(),
                "unit:slurmstepd.scope",
            ),
            (format!("/kubepods/burstable/pod{uid}/{id}"), &pod),
            (
                format!(
                    "/kubepods.slice/kubepods-pod{}.slice/docker-{id}.scope",
                    uid.replace('-', "_")
                ),
                &pod,
            ),
            (format!("/../../docker/{id}"), "docker:0123456789ab"),
            (
                format!("/system.slice/docker-{id}.scope"),
                "docker:0123456789ab",
            ),
            (
                format!("/machine.slice/libpod-{id}.scope/container"),
                "podman:0123456789ab",
            ),
            (
                "/user.slice/user-1000.slice/user@1000.service/app.slice/train.service".to_owned(),
                "unit:train.service",
            ),
        ] {
            assert_eq!(Job::of_cgroup(&path).unwrap().to_string(), job, "{path}");
        }
        assert_eq!(Job::of_cgroup("/my/job_42/step_0"), None);
    }

    #[test]
    fn an_id_may_begin_with_its_own_kind() {
        let job = Job::of_cgroup("/unit:a.scope").unwrap();
        assert_eq!(
            ["unit:a.scope", "unit:unit:a.scope", "a.scope"].map(|it| job.is_named(it)),
            [true, true, false]
        );
    }

    #[test]
    fn the_schedulers_hierarchy_wins_under_cgroup_v1() {
        let file = "9:name=systemd:/system.slice/slurmd.service\n6:freezer:/slurm/uid_1/job_7/step_0\n0::/\n";
        assert_eq!(telling_cgroup(file), "/slurm/uid_1/job_7/step_0");
    }
}
