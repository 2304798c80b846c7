//! The node's own settings. Nothing that the controller sends can change them.

use anyhow::{Context, Result, anyhow, ensure};
use janitor_domain::judge::marks::Mark;
use janitor_domain::judge::site::Site;
use janitor_domain::text::settings;
use janitor_domain::text::units::{Size, Span};
use serde::Deserialize;
use std::path::{Path, PathBuf};

pub const DEFAULT_FILE: &str = "/etc/gpu-janitor/agent.toml";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub idle_after: Option<Span>,
    pub stalled_after: Option<Span>,
    /// Whether the kernel is asked to tell of every fork, exec and exit.
    pub process_events: Option<bool>,
    #[serde(deserialize_with = "settings::one_or_many")]
    pub system_programs: Vec<String>,
    /// The label that names the owner of a pod, or of a Docker or Podman container.
    pub owner_label: Option<String>,
    /// The annotation that does, for a pod without that label.
    pub owner_annotation: Option<String>,
    /// The socket of the kubelet's container runtime, if it is in no usual place.
    pub runtime_socket: Option<PathBuf>,
    /// Whether a process's own environment may name its owner and its Slurm job.
    pub believe_claims: Option<bool>,
    /// Whether `squeue` is run at all.
    pub ask_slurm: Option<bool>,
    /// How long a command that runs no service waits for the driver's first answer.
    pub attach_deadline: Option<Span>,
    pub mark: Vec<Checked>,
    pub reset: ResetConfig,
    pub parking_deadline: Option<Span>,
    pub spool_limit: Option<Size>,
    #[serde(skip)]
    pub dev_root: PathBuf,
    #[serde(skip)]
    pub allow_reset: bool,
    #[serde(skip)]
    pub tracer_socket: Option<PathBuf>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResetConfig {
    /// Systemd units to stop for a reset.
    #[serde(deserialize_with = "settings::one_or_many")]
    pub services: Vec<String>,
    pub pre_hook: Option<PathBuf>,
    pub post_hook: Option<PathBuf>,
    /// The programs that `pre_hook` stops, so that the preflight lets them pass.
    #[serde(deserialize_with = "settings::one_or_many")]
    pub hook_stops: Vec<String>,
    /// For each command.
    pub deadline: Span,
}

impl Default for ResetConfig {
    fn default() -> Self {
        Self {
            services: Vec::new(),
            pre_hook: None,
            post_hook: None,
            hook_stops: Vec::new(),
            deadline: Span::minutes(2),
        }
    }
}

/// Checked while it is read, so that a complaint has a line number.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Mark")]
pub struct Checked(Mark);

impl TryFrom<Mark> for Checked {
    type Error = String;
    fn try_from(mark: Mark) -> Result<Self, String> {
        mark.check().map(|()| Self(mark))
    }
}

impl Config {
    pub fn load(file: Option<&Path>, dev_root: PathBuf) -> Result<Self> {
        ensure!(
            dev_root.is_dir(),
            "--dev-root {} is not a folder",
            dev_root.display()
        );
        let Some(file) = file.or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists())) else {
            return Ok(Self {
                dev_root,
                ..Self::default()
            });
        };
        let bytes =
            std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let config = settings::decode(&bytes).and_then(|text| settings::parse(&text));
        Ok(Self {
            dev_root,
            ..config.map_err(|flaw| anyhow!("{}, {flaw}", file.display()))?
        })
    }

    /// What it names that this machine does not have.
    pub fn doubts(&self) -> Vec<String> {
        let hooks = [&self.reset.pre_hook, &self.reset.post_hook]
            .into_iter()
            .flatten();
        let missing = hooks.filter(|hook| hook.is_absolute() && !hook.is_file());
        missing
            .map(|hook| format!("the hook {} is not on this machine", hook.display()))
            .collect()
    }

    pub fn spool_bytes(&self) -> usize {
        self.spool_limit.map_or(16 << 20, |limit| limit.0 as usize)
    }

    /// Attaching to eight GPUs without persistence mode can take half a minute.
    pub fn attach_deadline(&self) -> std::time::Duration {
        self.attach_deadline.unwrap_or(Span::seconds(45)).duration()
    }

    /// For each move of a process's memory.
    pub fn parking_deadline(&self) -> std::time::Duration {
        self.parking_deadline.unwrap_or(Span::minutes(5)).duration()
    }

    pub fn site(&self) -> Site {
        let mut site = Site::default();
        site.marks
            .splice(0..0, self.mark.iter().map(|checked| checked.0.clone()));
        site.system_programs
            .extend(self.system_programs.iter().cloned());
        site.idle_after = self.idle_after.unwrap_or(site.idle_after);
        site.stalled_after = self.stalled_after.unwrap_or(site.stalled_after);
        site.believe_claims = self.believe_claims.unwrap_or(site.believe_claims);
        site
    }
}
