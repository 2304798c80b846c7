//! The table's invariants, on real processes that hold a plain file in place of a device.

use super::*;
use crate::host::devices::Devices;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

/// A shell that runs what it is told.
struct Shell(Child);

impl Shell {
    fn start() -> Self {
        let mut shell = Self(
            Command::new("sh")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        shell.run("true");
        shell
    }

    /// Returns once it is done, with the pid of the shell's last background job.
    fn run(&mut self, command: &str) -> Pid {
        writeln!(self.0.stdin.as_mut().unwrap(), "{command}\necho 0$!").unwrap();
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line.trim().parse().unwrap()
    }

    fn pid(&self) -> Pid {
        self.0.id()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.run("kill $! 2>/dev/null");
        self.0.wait().unwrap();
    }
}

struct Bench {
    folder: tempfile::TempDir,
    table: Table,
    doubted: BTreeSet<Pid>,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("nvidiactl"), "").unwrap();
        Self {
            folder,
            table: Table::default(),
            doubted: BTreeSet::new(),
        }
    }

    fn open_device(&self, shell: &mut Shell) {
        shell.run(&format!(
            "exec 7<{}/nvidiactl",
            self.folder.path().display()
        ));
    }

    fn scan(&mut self, depth: Depth, pids: &[Pid]) -> Found {
        let reader = Arc::new(Reader {
            devices: Devices::under(self.folder.path()),
            other_files: Default::default(),
            environment_keys: BTreeSet::new(),
            system_names: BTreeSet::new(),
            janitor: None,
        });
        let wanted = Wanted {
            depth,
            pids: &pids.iter().copied().collect(),
            doubted: &self.doubted,
            ignored: None,
        };
        self.table.scan(&reader, &wanted).unwrap()
    }

    fn remembered(&mut self, pid: Pid) -> &mut Process {
        &mut self.table.known.get_mut(&pid).unwrap().sighting.process
    }
}

#[test]
fn a_wanted_pid_is_found_at_every_depth_for_as_long_as_it_exists() {
    for depth in [
        Depth::Glance,
        Depth::Routine,
        Depth::Recheck,
        Depth::Quick,
        Depth::Full,
    ] {
        let (mut bench, shell) = (Bench::new(), Shell::start());
        let pid = shell.pid();
        assert!(
            bench.scan(depth, &[pid]).sightings.contains_key(&pid),
            "{depth:?}"
        );
        drop(shell);
        let found = bench.scan(depth, &[pid]);
        assert!(
            !found.sightings.contains_key(&pid) && !found.hidden.contains(&pid),
            "{depth:?}"
        );
    }
}

#[test]
fn a_holder_comes_with_its_ancestors_and_descendants() {
    let (mut bench, mut holder, stranger) = (Bench::new(), Shell::start(), Shell::start());
    bench.open_device(&mut holder);
    bench.scan(Depth::Routine, &[]);
    let child = holder.run("sleep 600 7<&- &");

    let found = bench.scan(Depth::Routine, &[]);
    for pid in [holder.pid(), child, std::process::id()] {
        assert!(found.sightings.contains_key(&pid), "pid {pid}");
    }
    assert!(!found.sightings.contains_key(&stranger.pid()));
}

#[test]
fn nothing_passes_to_a_newcomer_with_the_same_pid() {
    let (mut bench, shell) = (Bench::new(), Shell::start());
    bench.scan(Depth::Quick, &[shell.pid()]);
    // As if an older holder had had this pid.
    let earlier = bench.remembered(shell.pid());
    earlier.start_ticks = 1;
    earlier
        .descriptors
        .insert(janitor_domain::observe::Device::Control);

    let found = bench.scan(Depth::Routine, &[shell.pid()]);
    assert!(!found.sightings[&shell.pid()].process.is_holder());
}

#[test]
fn a_known_process_among_the_pids_given_out_lately_is_not_taken_for_a_new_one() {
    let mut bench = Bench::new();
    bench.scan(Depth::Routine, &[]);
    let shell = Shell::start();
    // As if it were old, and the kernel had passed over its pid after a wrap.
    let mut sighting = Sighting {
        process: outline(&Folder::of(shell.pid()).unwrap().stat().unwrap()),
        ..Sighting::default()
    };
    bench.table.note_whole(&mut sighting);

    assert!(!bench.table.count(false).unwrap().contains_key(&shell.pid()));
}

#[test]
fn a_quick_scan_carries_nothing_over() {
    let (mut bench, mut shell) = (Bench::new(), Shell::start());
    bench.open_device(&mut shell);
    bench.scan(Depth::Quick, &[]);
    bench.remembered(shell.pid()).arguments = vec!["stale".to_owned()];

    let found = bench.scan(Depth::Quick, &[]);
    assert_eq!(found.sightings[&shell.pid()].process.arguments, ["sh"]);
}

#[test]
fn a_recheck_reads_the_doubted_and_their_relatives_whole_and_every_holders_descriptors() {
    let (mut bench, mut doubted, mut other) = (Bench::new(), Shell::start(), Shell::start());
    bench.open_device(&mut doubted);
    bench.open_device(&mut other);
    bench.scan(Depth::Quick, &[]);
    let relatives = [doubted.pid(), std::process::id()];
    for pid in relatives {
        bench.remembered(pid).arguments = vec!["stale".to_owned()];
    }
    other.run("exec 8<&7");

    bench.doubted.insert(doubted.pid());
    let found = bench.scan(Depth::Recheck, &[]);
    for pid in relatives {
        assert_ne!(found.sightings[&pid].process.arguments, ["stale"]);
    }
    assert_eq!(found.sightings[&other.pid()].descriptors.len(), 2);
}

#[test]
fn a_full_scan_finds_an_old_process_that_has_opened_the_device() {
    let (mut bench, mut shell) = (Bench::new(), Shell::start());
    bench.scan(Depth::Full, &[]);
    bench.open_device(&mut shell);
    bench.remembered(shell.pid()).start_ticks = 1;

    assert!(
        bench.scan(Depth::Full, &[]).sightings[&shell.pid()]
            .process
            .is_holder()
    );
}
