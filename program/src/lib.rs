//! What the three programs share as programs. Nothing here knows about GPUs.

pub mod logging;
pub mod manual;
pub mod metrics;
pub mod output;
pub mod service;
