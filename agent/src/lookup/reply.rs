//! One answer of a container runtime, whichever it is.

use janitor_domain::observe::container::Pod;
use std::path::PathBuf;

#[derive(Debug, Clone)]
pub struct Reply {
    /// On the boot clock.
    pub asked_at_ms: u64,
    pub state: State,
    /// Who says so: a socket or a program. Only an absence can come from several.
    pub runtimes: Vec<PathBuf>,
    pub name: Option<String>,
    pub pod: Option<Pod>,
    /// The value of the pod's configured label or annotation.
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    /// Running, or in any state that is not plainly the end.
    NotOver,
    Exited,
    /// With `would_know`, the cgroup is surely one that this runtime has made.
    Absent {
        would_know: bool,
    },
}

impl Reply {
    pub fn new(runtime: impl Into<PathBuf>, asked_at_ms: u64, state: State) -> Self {
        Self {
            asked_at_ms,
            state,
            runtimes: vec![runtime.into()],
            name: None,
            pod: None,
            owner: None,
        }
    }
}
