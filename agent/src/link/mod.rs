//! The way to the controller: joining a fleet, the events that wait to be sent, and the link itself.

pub mod contact;
pub mod enrol;
pub mod spool;
pub mod uplink;
