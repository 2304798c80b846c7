use super::{job, orphan};
use crate::policy::RULE;
use janitor_tests::*;

#[test]
fn a_quota_tells_once_and_kills_nothing() {
    let hook = Receiver::http(0);
    let controller =
        Controller::configured(&format!("[[webhook]]\nurl = 'http://{}'", hook.address));
    let (n1, n2) = (controller.node("n1", ""), controller.node("n2", ""));
    let jobs = [
        job(&n1, "alice", 0, 1024),
        job(&n1, "alice", 0, 1024),
        job(&n2, "alice", 1, 1024),
        job(&n2, "bob", 0, 4096),
    ];
    controller.ctl("ps n1 n2").exits(0);
    let policy = "mode = 'enforce'\n[teams]\nNLP = ['alice', 'bob']\n\
        [[quota]]\nname = 'fair-share'\nmax_gpus = 1\nafter = '1s'\n\
        [[quota]]\nname = 'one-a-node'\nmax_gpus = 1\nscope = 'node'\n\
        [[quota]]\nname = 'patient'\nmax_gpus = 1\nafter = '1h'\n\
        [[quota]]\nname = 'lab'\nteam = 'NLP'\nmax_memory = '6GiB'";
    controller.apply(policy).exits(0);
    let mut told: Vec<_> = controller
        .wait_for_audit("notify", 2)
        .into_iter()
        .map(|it| format!("{}: {}", it.by, it.summary))
        .collect();
    told.sort();
    assert_eq!(
        told,
        [
            "quota:fair-share: alice holds 2 GPUs in the fleet, and the quota `fair-share` allows 1",
            "quota:lab: team NLP holds 7.0 GiB in the fleet, and the quota `lab` allows 6.0 GiB",
        ]
    );
    let owners = until("the team and the admins have been told", || {
        let owner = |body: &String| {
            serde_json::from_str::<serde_json::Value>(body).unwrap()["owner"].to_string()
        };
        Some(
            hook.with("team NLP holds")
                .iter()
                .map(owner)
                .collect::<Vec<_>>(),
        )
        .filter(|all| all.len() == 3)
    });
    assert_eq!(owners, ["\"alice\"", "\"bob\"", "null"]);
    controller.ctl("status").says("alice holds 2 GPUs");
    assert!(jobs.iter().all(Process::is_alive));

    jobs[2].kill();
    until("it is over", || {
        (!controller.ctl("status").stdout.contains("holds")).then_some(())
    });
    assert_eq!(controller.audit("notify").len(), 2);
    controller
        .apply("[[quota]]\nname = 'q'")
        .complains(1, "caps nothing");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_unix_group_is_a_team() {
        let controller = Controller::start();
        let mut node = Node::new();
        let passwd =
            "root:x:0:0::/:\nchen:x:5001:5001::/:\ndana:x:5002:6000::/:\nerik:x:5003:5003::/:\n";
        std::fs::write(node.path("passwd"), passwd).unwrap();
        std::fs::write(
            node.path("group"),
            "sudo:x:27:chen,erik\nchen:x:5001:\nerik:x:5003:\nnlp:x:6000:chen\n",
        )
        .unwrap();
        let agent = node.agent_command(&format!("--node-name n1 --join {}", controller.token("")));
        let script = r#"mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group && exec "$@""#;
        let mut command = node.prepare(std::process::Command::new("unshare"));
        command
            .args(["--mount", "sh", "-c", script])
            .arg(node.path(""))
            .arg(agent.get_program())
            .args(agent.get_args());
        node.agent = Some(Daemon::start(&mut command, &node.path("agent.log")));
        controller.wait_for("n1", true);

        let [chens, danas, eriks] =
            ["chen", "dana", "erik"].map(|owner| orphan(&node, owner, 0, ""));
        let report = controller.report("n1");
        assert_eq!(
            [&chens, &danas, &eriks].map(|it| group_of(&report, it).unix_groups.join(" ")),
            ["nlp", "nlp", ""]
        );
        let applied = controller.apply(&format!(
            "mode = 'enforce'\n{RULE}[[exempt]]\nname = 'deadline'\nteam = 'nlp'"
        ));
        assert_eq!(applied.exits(0).stderr, "");
        eriks.wait();
        node.ctl("reclaim --yes")
            .exits(3)
            .says("the policy exempts it (`deadline`)");
        assert!(chens.is_alive() && danas.is_alive());
        controller
            .ctl(&format!("explain n1 --pid {}", chens.pid))
            .says(&format!("reclaim n1 --pid {} --force", chens.pid));

        let usage = controller.ctl("usage --by team,user --json").json()["usage"].take();
        let mut names = Vec::from_iter(
            usage
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["name"].as_str().unwrap()),
        );
        names.sort();
        assert_eq!(names, [", erik", "nlp, chen", "nlp, dana"]);
    }
}
