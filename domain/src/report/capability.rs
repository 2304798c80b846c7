//! What a program can do beyond the first release.
//!
//! A program of the first release fails on an enum value that it does not know, and silently ignores
//! a field that it does not know. So each agent states its capabilities, each plan and order states
//! those that it requires, and an order goes only to a node that has them all.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

crate::words! {
    Capability as "capability" {
        /// Refuses an order whose action or requirement it does not know, and stays connected.
        Requirements = "requirements",
        /// Tells a job id that Slurm's cgroup gives from one that only an environment claims.
        JobProof = "job-proof",
        /// Tells a stalled job from one that works.
        Stalls = "stalls",
        /// Tells which groups are surely heirs, and makes them let go.
        Unpin = "unpin",
        /// Holds a parked process's threads, and checks a rule's terms for parking.
        HeldParking = "held-parking",
        /// Sets and ends a keep on the controller's order.
        RemoteKeep = "remote-keep",
        /// Learns a new CA over its link.
        CaRotation = "ca-rotation",
    }
}

/// A set of capabilities. They are kept as text, since a newer peer has some that we do not know.
/// The first release has none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Capabilities(BTreeSet<String>);

impl Capability {
    /// Completes the sentence "it cannot …".
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Requirements => "check what an order requires",
            Self::HeldParking => "park safely",
            Self::Unpin => "unpin",
            Self::RemoteKeep => "set or end a keep remotely",
            Self::CaRotation => "learn a new CA",
            Self::Stalls => "tell which jobs are stalled",
            Self::JobProof => "tell a job's own processes from those with a stale job id",
        }
    }
}

impl Capabilities {
    /// Those of this build.
    pub fn ours() -> Self {
        Capability::ALL.iter().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.0.contains(capability.word())
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Says what `peer` cannot do, if it lacks one of these. `who` names it, as in "node7's agent".
    pub fn unmet_by(&self, peer: &Self, who: &str) -> Option<String> {
        let lacking = self.0.difference(&peer.0).next()?;
        Some(match lacking.parse::<Capability>() {
            Ok(known) => format!("{who} is too old to {}: upgrade it", known.meaning()),
            Err(_) => format!("{who} is too old for `{lacking}`: upgrade it"),
        })
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities.into_iter().map(|it| it.to_string()).collect()
    }
}

impl FromIterator<String> for Capabilities {
    fn from_iter<I: IntoIterator<Item = String>>(words: I) -> Self {
        Self(words.into_iter().collect())
    }
}
