//! Who is let in, and what outlasts a lost machine: the real programs on the simulated GPU.

mod authority;
mod backup;
mod limits;
mod nodes;
mod people;
mod releases;
mod reports;
mod rights;
mod roles;
mod rotation;
mod secrets;
mod steps;
mod tokens;
mod wire;
