//! The pause before a node dials again.

use std::time::Duration;

pub const LONGEST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    last_cause: String,
}

impl Backoff {
    /// It doubles each time, and has jitter so that a fleet does not come back all at once.
    pub fn pause(&mut self) -> Duration {
        let ceiling = (Duration::from_millis(250) * (1 << self.failures.min(8))).min(LONGEST);
        self.failures += 1;
        ceiling.mul_f64(
            0.5 + f64::from(crate::secret::digest(crate::secret::random().as_bytes())[0]) / 510.0,
        )
    }

    /// After a connection, the next loss is news even if its cause is the same.
    pub fn forget_cause(&mut self) {
        self.last_cause.clear();
    }

    /// Logs the cause, unless it is the same as last time.
    pub async fn wait(&mut self, cause: &str) {
        if self.last_cause != cause {
            tracing::warn!("{cause}; trying again");
            self.last_cause = cause.to_owned();
        }
        tokio::time::sleep(self.pause()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_ten_seconds_and_differ() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..50).map(|_| backoff.pause()).collect();
        assert!(pauses[0] <= Duration::from_millis(250));
        assert!(
            pauses[6..]
                .iter()
                .all(|pause| (LONGEST / 2..=LONGEST).contains(pause))
        );
        assert!(pauses[7..].iter().any(|pause| *pause != pauses[6]));
    }
}
