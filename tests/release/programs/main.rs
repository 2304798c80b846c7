//! The first release's programs and data, against today's programs, on the simulated GPU.
//!
//! `tests/release/run` builds that release. The mixes are those that `docs/operate.md` allows: the
//! controller is never older than its agents or than `janitorctl`.

mod access;
mod mixed;
mod settings;
mod upgrade;

use janitor_tests::*;
use std::path::PathBuf;

const RULE: &str =
    "[[rule]]\nname = 'orphans'\nverdict = 'orphan'\nafter = '1s'\naction = 'reclaim'\n";

/// What `tests/release/run` adds to the release's version.
const SUFFIX: &str = "+released";

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Released,
    Today,
}

impl Version {
    /// The programs that `work` starts are of this version.
    fn runs<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Released => with_programs_from(&release_folder().join("target/debug"), work),
            Self::Today => work(),
        }
    }
}

/// The release's sources, with its programs below them.
fn release_folder() -> PathBuf {
    std::env::var_os("JANITOR_FIRST_RELEASE")
        .expect("run this through tests/release/run")
        .into()
}

/// An orphan that the agent saw with its allocator, and whose owner is `user`.
fn leak(node: &Node, user: &str, gpu: usize) -> Process {
    let steps = format!(
        "env=JUPYTERHUB_USER={user} exec=python|train.py alloc={gpu}:4096 fork[ as=heir ] as=job"
    );
    let [job, heir] = node.start(&steps, ["job", "heir"]);
    node.report();
    job.kill();
    heir
}

/// A policy reaches the nodes a moment after it is applied.
fn wait_for_exemption(node: &Node) {
    until("the node has the exemption", || {
        node.ctl("reclaim --dry-run")
            .stdout
            .contains("exempts")
            .then_some(())
    });
}

#[test]
fn the_released_programs_are_not_todays() {
    for name in ["janitorctl", "janitor-agent", "janitor-controller"] {
        let version = || run(program(name).arg("--version")).exits(0).stdout;
        assert!(Version::Released.runs(version).contains(SUFFIX));
        assert!(!Version::Today.runs(version).contains(SUFFIX));
    }
}
