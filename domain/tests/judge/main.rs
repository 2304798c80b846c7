//! The judge, the planner and the guard, on recorded and on built snapshots.

mod broken;
mod containers;
mod guard;
mod heirs;
mod jobs;
mod launchers;
mod properties;
mod recordings;
mod strangers;
mod system;
mod unpin;
mod witnessed;
mod world;
