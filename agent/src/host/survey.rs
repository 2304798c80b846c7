//! Reads many processes on threads that can be abandoned. Reading `maps` or `cmdline` takes a lock of
//! the target's, and waits for as long as that process is stuck.

use super::folder::is_runnable;
use janitor_domain::observe::Pid;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

const MOST_WORKERS: usize = 4;
const LEAST_PER_WORKER: usize = 48;
const MOST_ABANDONED: usize = 256;
/// How often patience is renewed for workers that only lack a CPU.
const MOST_DELAYS: usize = 10;

#[derive(Clone)]
pub struct Surveyor {
    /// Pids that some thread is reading now. One that is still stuck is not read again.
    in_progress: Arc<Mutex<BTreeSet<Pid>>>,
    patience: Duration,
    workers: usize,
}

impl Default for Surveyor {
    fn default() -> Self {
        let workers = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_WORKERS);
        Self {
            in_progress: Arc::default(),
            patience: Duration::from_millis(500),
            workers,
        }
    }
}

impl Surveyor {
    /// The pids that are missing from the answer blocked.
    pub fn read<J: Send + 'static, T: Send + 'static>(
        &self,
        mut jobs: Vec<(Pid, J)>,
        read: impl Fn(Pid, J) -> T + Send + Sync + 'static,
    ) -> BTreeMap<Pid, T> {
        jobs.retain(|(pid, _)| !self.in_progress.lock().contains(pid));
        let (wanted, queue, read) = (jobs.len(), Arc::new(Mutex::new(jobs)), Arc::new(read));
        let (found, (sender, idle)) = (Arc::new(Mutex::new(BTreeMap::new())), mpsc::channel());
        let crew = Crew::default();
        let start_worker = || {
            let (queue, read, found) = (queue.clone(), read.clone(), found.clone());
            let (sender, in_progress) = (sender.clone(), self.in_progress.clone());
            let thread_id = crew.add();
            let work = move || {
                thread_id.get_or_init(|| rustix::thread::gettid().as_raw_pid() as Pid);
                while let Some((pid, job)) = { queue.lock().pop() } {
                    in_progress.lock().insert(pid);
                    let result = read(pid, job);
                    in_progress.lock().remove(&pid);
                    found.lock().insert(pid, result);
                }
                let _ = sender.send(());
            };
            // Without a thread the pids go unread, which the caller reports.
            let _ = std::thread::Builder::new()
                .name("survey".to_owned())
                .spawn(work);
        };
        (0..self.workers.min(wanted.div_ceil(LEAST_PER_WORKER))).for_each(|_| start_worker());

        let (mut done, mut delays) = (0, 0);
        while done < wanted {
            let has_stalled = idle.recv_timeout(self.patience).is_err();
            if std::mem::replace(&mut done, found.lock().len()) < done || !has_stalled {
                continue;
            }
            if delays < MOST_DELAYS && crew.wants_a_cpu() {
                delays += 1;
                continue;
            }
            // Every worker is stuck. Doubling them gets through a whole job on a dead mount quickly.
            let stuck = self.in_progress.lock().len();
            if queue.lock().is_empty() || stuck == 0 || stuck >= MOST_ABANDONED {
                break;
            }
            (0..stuck.min(MOST_ABANDONED - stuck)).for_each(|_| start_worker());
        }
        queue.lock().clear();
        std::mem::take(&mut *found.lock())
    }
}

/// The thread ids of one read's workers. Each fills its own in when it begins.
#[derive(Default)]
struct Crew(Mutex<Vec<Arc<OnceLock<Pid>>>>);

impl Crew {
    fn add(&self) -> Arc<OnceLock<Pid>> {
        let thread_id = Arc::<OnceLock<Pid>>::default();
        self.0.lock().push(thread_id.clone());
        thread_id
    }

    /// On an overloaded node a worker can wait long for its turn. That says nothing of the process it reads.
    fn wants_a_cpu(&self) -> bool {
        let threads = self.0.lock();
        threads
            .iter()
            .any(|id| id.get().is_none_or(|id| is_runnable(*id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_can_run_is_told_from_one_that_sleeps() {
        let crew = Crew::default();
        let own = crew.add();
        assert!(crew.wants_a_cpu(), "it has not begun");
        let (wake, woken) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            own.get_or_init(|| rustix::thread::gettid().as_raw_pid() as Pid);
            woken.recv()
        });
        while crew.wants_a_cpu() {
            std::thread::yield_now();
        }
        crew.add()
            .get_or_init(|| rustix::thread::gettid().as_raw_pid() as Pid);
        assert!(crew.wants_a_cpu(), "this thread runs");
        drop(wake);
    }

    #[test]
    fn a_read_that_blocks_stops_nothing_and_is_not_repeated() {
        let surveyor = Surveyor::default();
        let attempts = Arc::new(Mutex::new(0));
        for _ in 0..2 {
            let attempts = attempts.clone();
            let found = surveyor.read((1..=6).map(|pid| (pid, ())).collect(), move |pid, ()| {
                if pid % 3 == 0 {
                    *attempts.lock() += 1;
                    std::thread::sleep(Duration::MAX);
                }
            });
            assert_eq!(found.into_keys().collect::<Vec<_>>(), [1, 2, 4, 5]);
        }
        assert_eq!(*attempts.lock(), 2);
    }
}
