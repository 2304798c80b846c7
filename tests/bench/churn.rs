//! Short commands at a steady rate, as on a node that builds software.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const THREADS: u32 = 4;

/// They stop when this is dropped.
pub struct Churn {
    started: Instant,
    count: Arc<AtomicU32>,
}

impl Churn {
    pub fn start(each_second: u32) -> Self {
        let (started, count) = (Instant::now(), Arc::new(AtomicU32::new(0)));
        for _ in 0..THREADS {
            let count = Arc::downgrade(&count);
            std::thread::spawn(move || {
                while let Some(turn) = count.upgrade().map(|it| it.fetch_add(1, Relaxed)) {
                    let due = Duration::from_secs(1) / each_second * turn;
                    std::thread::sleep(due.saturating_sub(started.elapsed()));
                    let status = Command::new("/bin/true").stdout(Stdio::null()).status();
                    assert!(status.unwrap().success());
                }
            });
        }
        Self { started, count }
    }

    /// How many have really started each second.
    pub fn rate(&self) -> f64 {
        f64::from(self.count.load(Relaxed)) / self.started.elapsed().as_secs_f64()
    }
}
