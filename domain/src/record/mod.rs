//! What is kept and told afterwards: a node's events, history, usage, and notices to people.

pub mod breakdown;
pub mod changes;
pub mod concern;
pub mod event;
pub mod history;
pub mod notice;
pub mod receipt;
pub mod usage;
