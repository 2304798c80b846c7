//! What `run` and `free` need of this machine. They signal only `run`'s own command: whatever it leaves
//! behind is the agent's to deal with.

pub mod claims;
pub mod family;
pub mod signals;
