//! What a warden says of its process. An older warden may still be at work after an upgrade, so fields and
//! phases may be added here, and never changed.

use anyhow::Result;
use janitor_domain::observe::ProcessId;
use janitor_proto::private_file;
use serde::{Deserialize, Serialize};
use std::path::Path;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Parking,
    Parked,
    /// It is wanted, and there is no room.
    Waiting,
    /// The driver did not restore it, or did not unlock it.
    Troubled,

    // The warden has finished.
    /// The driver was never asked to move it.
    Refused,
    /// The driver did not park it, and it runs as before.
    Failed,
    Restored,
    /// The process has ended, or the driver has given up on it.
    Lost,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WardenStatus {
    pub warden: ProcessId,
    pub phase: Phase,
    /// What it waits for, or what went wrong.
    pub why: String,
    /// What woke it, unless that was an order.
    pub cause: Option<String>,
    /// How many requests for a restore have been dealt with.
    pub requests: u32,
    /// From its waking until it ran.
    pub restore_ms: u64,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::Refused | Self::Failed | Self::Restored | Self::Lost
        )
    }

    /// The process is wanted, and cannot be given back yet.
    pub fn is_delayed(self) -> bool {
        matches!(self, Self::Waiting | Self::Troubled)
    }

    /// The process has its memory, and runs.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Refused | Self::Failed | Self::Restored)
    }
}

impl WardenStatus {
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    /// A slow disk must not keep the warden from its watch.
    pub fn write(&self, file: &Path) -> Result<()> {
        private_file::write_for_this_boot(file, &serde_json::to_vec(self)?)
    }
}
