//! The JSON that a release printed and stored, which later versions may add to and never change.
//!
//! Each folder here holds what one release wrote on the simulated GPU. Never edit one: if a test fails,
//! the code has broken an upgrade or somebody's script. `JANITOR_WRITE_GOLDEN=1 tests/run golden_`
//! writes the folder of a new version. A recording has the test's own ancestors, so read it before you commit it.

mod printed;
mod promises;
mod read;
mod samples;
mod stored;
