//! A thousand heirs compute checksums under a rain of signals, and one order unpins them all.
//!
//! Two cores cannot keep 3,000 threads at work. So they rest between signals, and the rain falls on the few
//! that the tracer takes next.

use super::*;
use rustix::process::Signal;
use std::process::Stdio;

const HEIRS: usize = 1000;
const IN_THE_RAIN: usize = 3;

#[test]
fn a_thousand_heirs_under_a_rain_of_signals() {
    let node = Node::new();
    let heirs = working_heirs(&node, HEIRS, "ignore=SIGHUP", "checksum:rests");
    #[allow(unsafe_code)]
    // SAFETY: the C library leaves this real-time signal to programs.
    let counted = unsafe { Signal::from_raw_unchecked(nix::libc::SIGRTMIN()) };
    let rain = [
        counted,
        Signal::USR1,
        Signal::STOP,
        Signal::CONT,
        Signal::SYS,
        Signal::WINCH,
    ];

    let output = std::fs::File::create(node.path("output")).unwrap();
    let mut command = node.command("unpin --yes");
    let mut unpin = command
        .stdout(output)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut sent, mut next) = (vec![0; HEIRS], 0);
    while unpin.try_wait().unwrap().is_none() {
        next += heirs[next..]
            .iter()
            .take_while(|it| !has_gpu_descriptors(it))
            .count();
        for (heir, sent) in heirs.iter().zip(&mut sent).skip(next).take(IN_THE_RAIN) {
            rain.iter().for_each(|signal| heir.signal(*signal));
            *sent += 1;
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }

    let output = std::fs::read_to_string(node.path("output")).unwrap();
    let has_all = output.contains("freed 4.0 GiB") && output.contains("unpinned 1000 processes");
    assert!(has_all && node.used_mib(0) == 0, "{output}");
    // They must be woken to see that the work is over.
    std::fs::write(node.path("pids/finish"), "").unwrap();
    heirs.iter().for_each(|heir| heir.signal(Signal::USR1));
    // Real-time signals queue, so none may be lost or come twice.
    assert_eq!(finish(&node, &heirs), sent);
    let in_the_rain = sent.iter().filter(|count| **count > 0).count();
    println!(
        "{} signals fell on {in_the_rain} heirs",
        sent.iter().sum::<u64>() * rain.len() as u64
    );
}
