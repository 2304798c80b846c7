//! What a site may tell the judge: more marks, more system programs, and when a group is idle.

use super::marks::Mark;
use crate::observe::{Executable, file_name};
use crate::text::units::Span;
use std::collections::BTreeSet;

const SYSTEM_PROGRAMS: &[&str] = &[
    "janitor-agent",
    "nvidia-persistenced",
    "nvidia-powerd",
    "nvidia-gridd",
    "nvidia-topologyd",
    "nvidia-vgpu-mgr",
    "nvidia-imex",
    "nv-fabricmanager",
    "nv-hostengine",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-smi",
    "nvtop",
    "dcgm-exporter",
    "nvidia-device-plugin",
    "gpu-feature-discovery",
    "gpu-kubelet-plugin",
    "mps-control-daemon",
    "nvidia-mig-manager",
    "nvidia-mig-parted",
    "nvidia-validator",
    "gpud",
    "slurmd",
    "slurmstepd",
    "Xorg",
    "Xwayland",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
];

/// Where a program that is listed by bare name must be. Root's own jobs are root-owned too, so the
/// name and the owner together would still protect too much.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/usr/libexec",
    "/usr/lib/xorg",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/local/nvidia/bin",
];
/// The GPU Operator's driver container has those folders too, and shows them to the host here.
pub const DRIVER_ROOT: &str = "/run/nvidia/driver";

#[derive(Debug, Clone)]
pub struct Site {
    pub marks: Vec<Mark>,
    /// Absolute paths, or names in the usual system folders.
    pub system_programs: Vec<String>,
    pub idle_after: Span,
    pub stalled_after: Span,
    /// Whether a process's own environment may name its owner and its Slurm job.
    pub believe_claims: bool,
}

/// Who has called a program the system's.
pub(super) enum Listing {
    BuiltIn,
    BySite,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            marks: Mark::built_in(),
            system_programs: SYSTEM_PROGRAMS
                .iter()
                .map(|name| (*name).to_owned())
                .collect(),
            idle_after: Span::hours(1),
            believe_claims: true,
            stalled_after: Span::minutes(10),
        }
    }
}

impl Site {
    /// The only environment variables that are read into a snapshot.
    pub fn environment_keys(&self) -> BTreeSet<String> {
        let of_marks = self.marks.iter().flat_map(Mark::environment_keys);
        of_marks
            .chain(["SLURM_JOB_ID", "JUPYTERHUB_USER"])
            .map(str::to_owned)
            .collect()
    }

    /// The file names that a system program can have.
    pub fn system_names(&self) -> BTreeSet<String> {
        self.system_programs
            .iter()
            .map(|entry| file_name(entry).to_owned())
            .collect()
    }

    pub(super) fn listing(&self, executable: &Executable) -> Option<Listing> {
        let name = file_name(&executable.path);
        let in_system_folder = executable.path.rsplit_once('/').is_some_and(|(folder, _)| {
            SYSTEM_FOLDERS.contains(&folder.strip_prefix(DRIVER_ROOT).unwrap_or(folder))
        });
        let fits =
            |entry: &&String| **entry == executable.path || *entry == name && in_system_folder;
        let entries = self
            .system_programs
            .iter()
            .filter(|_| executable.root_owned)
            .filter(fits)
            .count();
        // The site's entries come on top of the built-in ones.
        let built_in = usize::from(in_system_folder && SYSTEM_PROGRAMS.contains(&name));
        if entries > built_in {
            Some(Listing::BySite)
        } else {
            (entries > 0 || executable.janitor).then_some(Listing::BuiltIn)
        }
    }
}
