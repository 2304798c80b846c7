//! Unpinning real processes from the simulated GPU.

mod commands;
mod refusals;
mod stress;
mod tracer;
mod unharmed;

use janitor_tests::*;

/// The heirs of a job that took 4 GiB and was killed, eldest first. Each does this `work` of `sim-job`,
/// after the `steps`.
fn working_heirs(node: &Node, count: usize, steps: &str, work: &str) -> Vec<Process> {
    let [job] = node.start(
        &format!("alloc=0:4096 fork[ {steps} copies={count} work={work} ] as=job"),
        ["job"],
    );
    let ready = || {
        let names = std::fs::read_dir(node.path("pids")).unwrap().flatten();
        let pid = |name: &str| name.strip_prefix("ready-")?.parse().ok();
        let pids: Vec<u32> = names
            .filter_map(|it| pid(it.file_name().to_str()?))
            .collect();
        (pids.len() == count).then_some(pids)
    };
    let mut pids = until("the heirs are at work", ready);
    // Pids may have wrapped.
    pids.sort_by_key(|pid| pid.wrapping_sub(job.pid));
    job.kill();
    pids.into_iter().map(|pid| node.adopt(pid)).collect()
}

/// Ends the work, checks that no heir was harmed, and returns how many real-time signals each has had.
#[track_caller]
fn finish(node: &Node, heirs: &[Process]) -> Vec<u64> {
    std::fs::write(node.path("pids/finish"), "").unwrap();
    let result = |heir: &Process| {
        let result: String = until("an heir has finished", || {
            assert!(heir.is_alive(), "pid {} has died", heir.pid);
            let text = std::fs::read(node.path(&format!("pids/result-{}", heir.pid))).ok()?;
            serde_json::from_slice(&text).ok()
        });
        let signals = result.strip_prefix("ok ");
        signals.expect(&result).parse().unwrap()
    };
    heirs.iter().map(result).collect()
}

/// Where its descriptors lead, by their numbers.
fn descriptors(process: &Process) -> Vec<(String, String)> {
    let entries = std::fs::read_dir(format!("/proc/{}/fd", process.pid)).unwrap();
    let link = |entry: std::fs::DirEntry| {
        let target = entry.path().read_link().ok()?;
        Some((
            entry.file_name().into_string().ok()?,
            target.display().to_string(),
        ))
    };
    entries.flatten().filter_map(link).collect()
}

fn has_gpu_descriptors(process: &Process) -> bool {
    descriptors(process)
        .iter()
        .any(|(_, target)| target.contains("/dev/nvidia"))
}

/// A line of its `status`, without the key.
fn status(process: &Process, key: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
    value.unwrap().trim().to_owned()
}

fn wait_for_state(process: &Process, state: char) {
    until(&format!("it is in {state} state"), || {
        status(process, "State").starts_with(state).then_some(())
    });
}

/// `pids/fifo`, for the work `writes`. A process cannot open it until the test has.
fn fifo(node: &Node) -> std::thread::JoinHandle<std::fs::File> {
    let path = node.path("pids/fifo");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::thread::spawn(move || std::fs::File::open(path).unwrap())
}

/// Reads for as long as anybody writes, and checks that no byte is lost or doubled.
fn drain(fifo: std::fs::File) -> std::thread::JoinHandle<()> {
    use std::io::Read;
    std::thread::spawn(move || {
        let (mut page, mut fifo) = ([0; 4096], std::io::BufReader::new(fifo));
        for number in 0u64.. {
            if fifo.read_exact(&mut page).is_err() {
                return assert_eq!(number % 256, 0, "a write is incomplete");
            }
            assert!(page == [number as u8; 4096], "page {number} is wrong");
            // The writer must often wait. On a busy machine any sleep is long, so there are few.
            if number % 16 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        }
    })
}
