//! From a wish to its result: a `request` becomes a `plan`, an approved plan becomes an `order`, the
//! `guard` checks it once more on the node, and the `outcome` is measured afterwards.
//!
//! Each action has one module, with its `rules` for a plan and its guard: `reclaim`, `unpin`, `park`,
//! `reset`, `maintenance` and `keep`.

pub mod action;
pub mod advice;
pub mod guard;
mod keep;
mod maintenance;
pub mod measurement;
pub mod members;
pub mod note;
pub mod order;
pub mod outcome;
pub mod park;
mod park_terms;
pub mod permit;
pub mod plan;
pub mod preflight;
pub mod reclaim;
pub mod refusal;
pub mod request;
pub mod reset;
pub mod room;
mod rules;
pub mod terms;
pub mod unpin;
