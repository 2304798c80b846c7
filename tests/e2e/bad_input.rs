//! Each mistake gets one line that says what to do.

use janitor_tests::*;

#[test]
fn unknown_names_list_the_valid_ones_and_absent_peers_say_what_to_do() {
    let mut controller = Controller::start();
    let mut node = controller.node("node7", "");
    for command in [
        "reclaim node9 --gpu 0",
        "ps node9",
        "history node9",
        "explain node9",
    ] {
        controller
            .ctl(command)
            .complains(1, "there is no node node9; the nodes are node7");
    }
    controller
        .ctl("reclaim node7 --gpu 2")
        .complains(1, "node7 has no GPU 2; it has 0 (GPU-51b");
    controller
        .ctl("reclaim node7 --pid 1")
        .complains(1, "pid 1 is in no group");
    controller
        .ctl("reclaim --gpu 0")
        .complains(2, "name a node");
    controller
        .ctl("reclaim node[7- --gpu 0")
        .complains(2, "no `]`");
    controller
        .ctl("reclaim node7 --grace 10")
        .exits(2)
        .says("without a unit");
    controller
        .ctl("reclaim node7 --include suspects")
        .exits(2)
        .says("did you mean `suspect`?");
    run(node.program("janitor-agent").arg("doctor"))
        .says("it knows this node as node7")
        .says("580.0-simulated, 2 GPUs");

    node.agent = None;
    controller.wait_for("node7", false);
    controller
        .ctl("reclaim node7 --gpu 0 --yes")
        .complains(1, "node7 is offline since");
    controller
        .ctl("ps node7")
        .exits(0)
        .says("node7 is offline, and is shown as it was");
    controller.daemon.crash();
    controller.ctl("nodes").complains(
        1,
        &format!("cannot reach the controller at {}", controller.address),
    );
    run(node.program("janitor-agent").arg("doctor"))
        .exits(1)
        .says("FAIL  controller");
}

#[test]
fn a_controller_without_its_database_says_what_to_do() {
    let folder = scratch();
    let serve = || {
        let mut command = program("janitor-controller");
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--data-dir"])
            .arg(folder.path());
        command
    };
    run(serve().env("JANITOR_POSTGRES_BIN", folder.path()))
        .complains(1, "Postgres is not installed: run `apt install");
    let absent = format!(
        "postgres://me:hunter2@localhost/x?host={}",
        folder.path().display()
    );
    for (url, cause) in [
        (absent.as_str(), "cannot use Postgres at"),
        ("mysql://me:hunter2@db", "is not like postgres://"),
    ] {
        let ran = run(serve().args(["--database-url", url]));
        assert!(!ran.stderr.contains("hunter2"));
        ran.complains(1, cause);
    }
    let running = Controller::start();
    run(program("janitor-controller")
        .args(["serve", "--data-dir"])
        .arg(running.folder.path().join("data")))
    .complains(1, "another controller is running");
}

#[test]
fn a_token_that_will_not_do_ends_the_agent_with_the_reason() {
    let (controller, other) = (Controller::start(), Controller::start());
    let once = controller.token("--uses 1");
    let mut first = Node::new();
    first.start_agent(&format!("--node-name node7 --join {once}"));
    controller.wait_for("node7", true);
    let mut wrong_pin = janitor_proto::token::Token::decode(&other.token("")).unwrap();
    wrong_pin.controller.addresses = vec![controller.address.clone()];
    for (name, token, cause) in [
        ("node8", once[..40].to_owned(), "not a whole join token"),
        ("node8", format!("{once}x"), "not known here"),
        ("node8", once, "used up"),
        ("node8", controller.token("--expires 0s"), "has expired"),
        (
            "node8",
            wrong_pin.encode(),
            "not the one that made this token",
        ),
        ("node7", controller.token(""), "that name is taken"),
        ("../etc", controller.token(""), "not a node name"),
    ] {
        run(&mut Node::new().agent_command(&format!("--node-name {name} --join {token}")))
            .complains(1, cause);
    }
    let mut reimaged = Node::new();
    reimaged.start_agent(&format!(
        "--node-name node7 --join {}",
        controller.token("--replace")
    ));
    first.agent.as_mut().unwrap().wait_for("has been revoked");
}

#[test]
fn the_services_commands_do_not_complain_of_a_reader_that_has_gone() {
    let node = Node::new();
    let unread = |name: &str, words: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = node.program(name);
        command.current_dir(node.path("")).stdout(writer);
        command.args(words.split(' '));
        command
    };
    run(&mut unread("janitor-agent", "record recording --count 1")).exits(0);
    for (name, words) in [
        ("janitor-agent", "replay recording"),
        ("janitor-agent", "check /dev/null"),
        ("janitor-agent", "doctor"),
        ("janitor-controller", "check /dev/null"),
    ] {
        assert_eq!(run(&mut unread(name, words)).stderr, "", "{words}");
    }

    // The NVML child shares the log of its agent, which may end between a question and the answer.
    std::fs::write(node.path("question"), "\"Pids\"\n").unwrap();
    let question = std::fs::File::open(node.path("question")).unwrap();
    let child = run(unread("janitor-agent", "nvml").stdin(question)).exits(0);
    assert_eq!(child.stderr, "");
}

#[test]
fn a_flawed_config_names_its_line_and_column() {
    let node = Node::new();
    for (toml, complaint) in [
        (
            "\nidle_afetr = \"1h\"",
            "line 2, column 1: unknown key `idle_afetr`: did you mean `idle_after`?",
        ),
        (
            "idle_after = 60",
            "line 1, column 14: `60` has a number without a unit",
        ),
        ("[[mark]]\nname = \"all\"", "would fit every process"),
    ] {
        node.configure(toml);
        run(&mut node.agent_command("")).complains(1, complaint);
    }
}
