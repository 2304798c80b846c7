//! Each way in which a held process is woken. None of these has an agent running.

use super::jobs::{self, Job, ask, read_answer, request};
use super::*;
use rustix::process::Signal;
use std::io::Write;

fn parked(node: &Node, words: &str) -> Job {
    let job = Job::start(node, words);
    park_held(node, &job.process);
    job
}

/// Something that must not wake it has happened. A second job's parking gives it more than enough time to.
#[track_caller]
fn stays_parked(node: &Node, job: &Job) {
    let other = notebook(node, "");
    park_held(node, &other);
    other.kill();
    assert_eq!(node.sim.cuda_state(job.pid), CHECKPOINTED);
}

#[test]
fn a_server_wakes_for_a_connection_or_a_request_and_not_for_its_timers_or_a_client_that_leaves() {
    for manner in ["http jax", "http-in-a-thread jax"] {
        let node = roomy_node();
        let job = parked(&node, manner);
        let (mut kept, mut leaving) = (job.connect(), job.connect());
        request(&mut kept);
        request(&mut leaving);
        assert_eq!(node.used_mib(0), 8200);

        park_held(&node, &job.process);
        node.ctl("unpark --all").exits(0);
        park_held(&node, &job.process);
        drop(leaving);
        stays_parked(&node, &job);
        request(&mut kept);
        job.wait_for_uses(&["request"; 3]);
    }
}

#[test]
fn an_event_loop_wakes_for_its_unix_socket() {
    let node = roomy_node();
    let job = parked(&node, "unix");
    stays_parked(&node, &job);
    let _client = std::os::unix::net::UnixStream::connect(node.path("pids/socket")).unwrap();
    job.wait_for_uses(&["connection"]);
    park_again(&node, &job.process)
        .exits(3)
        .says("it is answering a client");
}

#[test]
fn input_on_a_pipe_wakes_it_whichever_thread_reads() {
    for manner in ["pipe", "pipe-in-a-thread"] {
        let node = roomy_node();
        let job = parked(&node, manner);
        put(&node, "pids/fifo", "a line\n");
        job.wait_for_uses(&["a line"]);
    }
}

#[test]
fn a_line_on_its_terminal_wakes_it_and_a_resize_does_not() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let (node, flags) = (
        roomy_node(),
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    );
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let terminal = ioctl_tiocgptpeer(&master, flags).unwrap();
    let job = Job::spawn(&node, jobs::command(&node, "terminal").stdin(terminal));
    park_held(&node, &job.process);
    job.process.signal(Signal::WINCH);
    stays_parked(&node, &job);
    let mut master = std::fs::File::from(master);
    master.write_all(b"typed\n").unwrap();
    job.wait_for_uses(&["typed"]);
}

#[test]
fn a_signal_wakes_it_and_reaches_its_main_thread_once() {
    for manner in ["rests handlers", "accept handlers"] {
        let node = roomy_node();
        let job = parked(&node, manner);
        job.process.signal(Signal::INT);
        job.wait_for_uses(&["SIGINT"]);
        park_held(&node, &job.process);
        job.process.signal(Signal::TERM);
        job.wait_for_uses(&["SIGINT", "SIGTERM"]);
    }
}

#[test]
fn term_with_no_handler_ends_it_even_if_there_is_no_room() {
    for manner in ["rests", "http"] {
        let node = roomy_node();
        let mut job = parked(&node, manner);
        node.start("alloc=0:78000 as=other", ["other"]);
        job.process.signal(Signal::TERM);
        assert_eq!(job.exit_signal(), Some(15));
    }
}

#[test]
fn a_signal_that_ends_it_does_so_after_one_that_it_would_handle() {
    for manner in ["rests handlers", "http handlers"] {
        let node = roomy_node();
        let terminal = Receiver::terminal(&node, rustix::process::getuid().as_raw());
        let mut job = parked(&node, manner);
        node.start("alloc=0:78000 as=other", ["other"]);
        job.process.signal(Signal::INT);
        terminal.wait_for("when there is room");
        job.process.signal(Signal::USR1);
        assert_eq!(job.exit_signal(), Some(10));
    }
}

#[test]
fn it_is_restored_after_the_drivers_libraries_have_gone() {
    let node = roomy_node();
    let job = parked(&node, "pipe");
    std::fs::remove_dir_all(node.path("lib")).unwrap();
    put(&node, "pids/fifo", "a line\n");
    job.wait_for_uses(&["a line"]);
}

#[test]
fn a_suspended_one_is_restored_and_then_stays_suspended() {
    for manner in ["pipe", "http"] {
        let node = roomy_node();
        let job = parked(&node, manner);
        job.process.signal(Signal::STOP);
        until("it is suspended", || {
            let report = node.report();
            let mut own = report.groups.iter().filter(|it| it.involves(job.pid));
            own.any(|it| it.verdict == Verdict::Stopped).then_some(())
        });
        assert_eq!(node.used_mib(0), 8200);
        job.process.signal(Signal::CONT);
        park_held(&node, &job.process);
    }
}

#[test]
fn the_end_of_its_sleep_wakes_it() {
    let node = roomy_node();
    let job = Job::start(&node, "sleep 8");
    // A sleep may end while it is being parked.
    until("it is parked", || {
        (park(&node, &job.process).code == 0).then_some(())
    });
    let before = job.uses().len();
    until("it has worked again", || {
        (job.uses().len() > before).then_some(())
    });
    assert_eq!(node.used_mib(0), 8200);
}

#[test]
fn the_end_of_its_child_wakes_it() {
    let node = roomy_node();
    let job = parked(&node, "child");
    stays_parked(&node, &job);
    node.process("child").kill();
    job.wait_for_uses(&["child"]);
}

#[test]
fn the_end_of_its_parent_wakes_it() {
    let node = roomy_node();
    let [shell, job] = node.start("ignore=SIGHUP parkable=0:8192 as=job", ["shell", "job"]);
    park_held(&node, &job);
    shell.kill();
    until("it is restored", || {
        (node.sim.cuda_state(job.pid) == RUNNING).then_some(())
    });
}

#[test]
fn two_that_wake_together_do_not_count_on_the_same_room() {
    let node = roomy_node();
    let terminal = Receiver::terminal(&node, rustix::process::getuid().as_raw());
    let first = parked(&node, "rests handlers");
    let second = parked(&node, "rests handlers");
    let [other] = node.start("alloc=0:70000 as=other", ["other"]);
    node.sim
        .change(|machine| machine.cuda_pauses = Some("Restore".to_owned()))
        .unwrap();
    first.process.signal(Signal::INT);
    node.process("paused");
    second.process.signal(Signal::TERM);
    node.ctl("ps").exits(0);
    node.sim
        .change(|machine| machine.cuda_pauses = None)
        .unwrap();

    terminal.wait_for("will be restored when there is room: it needs 8.2 GiB on GPU 0");
    first.wait_for_uses(&["SIGINT"]);
    assert_eq!(node.sim.cuda_state(second.pid), CHECKPOINTED);
    node.ctl("explain").says("it needs 8.2 GiB on GPU 0");
    other.kill();
    second.wait_for_uses(&["SIGINT", "SIGTERM"]);
}

#[test]
fn a_request_that_comes_during_the_checkpoint_is_answered() {
    let node = roomy_node();
    let job = Job::start(&node, "http");
    node.sim
        .change(|machine| machine.cuda_pauses = Some("Checkpoint".to_owned()))
        .unwrap();
    let mut command = node.command(&format!("park --pid {} --yes --force", job.pid));
    let mut parking = command.stdout(Stdio::null()).spawn().unwrap();
    until("the checkpoint has begun", || {
        // It is refused if it is caught between two waits.
        if parking.try_wait().unwrap().is_some() {
            parking = command.spawn().unwrap();
        }
        node.path("pids/paused").exists().then_some(())
    });
    let mut client = job.connect();
    ask(&mut client, "/");
    node.sim
        .change(|machine| machine.cuda_pauses = None)
        .unwrap();
    read_answer(&mut client);
    assert!(parking.wait().unwrap().success());
}

#[test]
fn what_could_be_stranded_is_refused() {
    for (manner, why) in [
        ("joins", "its main thread waits for another thread"),
        (
            "joins-and-exports",
            "its main thread waits for another thread",
        ),
        ("stuck", "it is in the middle of a transfer"),
        ("sleep 0.3", "its main thread wakes every moment"),
    ] {
        let node = roomy_node();
        let job = Job::start(&node, manner);
        park(&node, &job.process).exits(3).says(why);
        assert_eq!(verdict(&node, &job.process), Verdict::Active);
    }
    let node = roomy_node();
    let job = Job::start(&node, "http");
    let mut client = job.connect();
    ask(&mut client, "/slow");
    job.wait_for_uses(&["request"]);
    park(&node, &job.process)
        .exits(3)
        .says("it is answering a client");
}
