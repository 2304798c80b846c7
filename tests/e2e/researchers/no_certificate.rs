use super::plain;
use crate::policy::RULE;
use janitor_tests::*;

pub fn own_name() -> String {
    let uid = nix::unistd::geteuid();
    nix::unistd::User::from_uid(uid).unwrap().unwrap().name
}

fn names(ran: Ran) -> Vec<String> {
    ran.nodes().into_iter().map(|node| node.name).collect()
}

#[test]
fn the_fleet_is_closed_to_a_nodes_users_by_default() {
    let controller = Controller::start();
    let (n1, _n2) = (controller.node("n1", ""), controller.node("n2", ""));
    assert_eq!(names(plain(&n1, "ps --json")), ["n1"]);
    assert_eq!(
        plain(&n1, "free --json").json()["gpus"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    plain(&n1, "ps n2").complains(1, "this is n1, not n2");
    for words in ["usage", "policy show"] {
        plain(&n1, words).complains(2, "`open_to_node_users = true`");
    }
}

#[test]
fn a_pending_kill_shows_with_its_deadline_and_a_keep_with_its_reason() {
    let controller = Controller::start();
    let node = controller.node("n1", "");
    let heir = node.orphan(0, "");
    controller
        .apply(&format!("mode = 'observe'\n{RULE}warn = '1h'"))
        .exits(0);
    assert_eq!(group_of(&controller.report("n1"), &heir).pending, None);
    controller
        .apply(&format!("mode = 'enforce'\n{RULE}warn = '1h'"))
        .exits(0);
    let warned_at = controller.wait_for_audit("warn", 1)[0].at;
    let pending = until("the node has been told", || {
        group_of(&node.report(), &heir).pending.clone()
    });
    assert_eq!((&*pending.action, &*pending.rule), ("reclaim", "orphans"));
    let minutes = pending.deadline.duration_since(warned_at).as_secs_f64() / 60.0;
    assert_eq!(minutes.round(), 60.0);

    let views = || {
        [
            node.ctl("mine"),
            node.ctl("ps"),
            node.ctl("explain"),
            controller.ctl("ps n1"),
            controller.ctl("explain n1"),
        ]
    };
    for view in views() {
        view.says("will be killed in ")
            .says("by rule `orphans` (deadline 20");
    }
    node.ctl(&format!("keep {} --reason debugging", heir.pid))
        .exits(0);
    for view in views() {
        let view = view.says("is kept until ").says("@n1: debugging");
        assert!(!format!("{view:?}").contains("killed"), "{view:?}");
    }
}

#[test]
fn a_viewer_cleans_up_their_own_jobs_on_this_machine_only() {
    let controller = Controller::start();
    let (n1, n2) = (controller.node("n1", ""), controller.node("n2", ""));
    let file = n1.path("credentials.toml").display().to_string();
    std::fs::write(
        n1.path("token"),
        controller.ctl("user add vera --role viewer").stdout,
    )
    .unwrap();
    let token = std::fs::File::open(n1.path("token")).unwrap();
    run(program("janitorctl")
        .args(["login", "--config", &file])
        .stdin(token))
    .exits(0);

    let elsewhere = n2.orphan(0, "");
    plain(&n1, &format!("--config {file} reclaim n2 --yes")).exits(3);
    for words in ["reclaim --yes", "reclaim n1 --yes"] {
        let own = n1.orphan(0, "");
        plain(&n1, &format!("--config {file} {words}"))
            .exits(0)
            .says("freed 4.0 GiB");
        assert!(!own.is_alive());
    }
    assert!(elsewhere.is_alive());
    assert_eq!(
        controller.wait_for_audit("reclaim", 2)[0].by,
        format!("{}@n1", own_name())
    );
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_user_reads_the_fleet_but_not_what_is_anothers() {
        let mut controller = Controller::configured("open_to_node_users = true");
        let (n1, n2) = (controller.node("n1", ""), controller.node("n2", ""));
        let leak = |uid: u32, script: &str| {
            let steps =
                format!("exec=python|{script} uid={uid} alloc=0:900 fork[ as=heir ] as=job");
            let [job, _] = n2.start(&steps, ["job", "heir"]);
            job.kill();
        };
        leak(4001, "mine.py");
        leak(4002, "secret.py");
        controller.report("n2");
        let ask = |words: &str| {
            let local = n1.command_as(4001, words);
            let mut command = std::process::Command::new(local.get_program());
            command.envs(
                local
                    .get_envs()
                    .filter_map(|(key, value)| Some((key, value?))),
            );
            std::os::unix::process::CommandExt::uid(&mut command, 4001);
            run(command.args(words.split_whitespace()))
        };

        until("n1 knows that the fleet is open", || {
            (names(ask("ps --json")) == ["n1", "n2"]).then_some(())
        });
        assert_eq!(names(ask("--local ps --json")), ["n1"]);
        assert_eq!(names(ask("ps n2 --json")), ["n2"]);
        for words in ["ps", "ps --json", "explain n2"] {
            let seen = ask(words).exits(0).says("mine.py").says("(another user's)");
            assert!(!seen.stdout.contains("secret.py"), "{}", seen.stdout);
        }
        ask("ps n9").exits(1).says("n9");
        assert_eq!(
            ask("free --json").json()["gpus"].as_array().unwrap().len(),
            4
        );
        ask("gauge n2").exits(0).says("1800 MiB orphaned");
        ask("policy show").exits(0).says("[[rule]]");
        ask("reclaim n2 --yes").exits(1).says("this is n1, not n2");

        controller.ctl("reclaim n2 --yes --reason tidy").exits(0);
        let losses = ask("mine --since 1h --json").json()["losses"].take();
        let loss = |it: &serde_json::Value| {
            format!("{} {} {}", it["node"], it["reason"], it["group"]["command"])
        };
        assert_eq!(
            Vec::from_iter(losses.as_array().unwrap().iter().map(loss)),
            [r#""n2" "tidy" "python mine.py""#]
        );
        let usage = ask("usage --json").json()["usage"].take();
        assert_eq!(
            Vec::from_iter(usage.as_array().unwrap().iter().map(|it| &it["name"])),
            ["4001"]
        );
        ask("history").exits(2);

        controller.daemon.crash();
        let alone = ask("ps").exits(0).says("the other nodes are not shown");
        assert!(!alone.stdout.contains("n2"));
        controller.restart();
    }
}
