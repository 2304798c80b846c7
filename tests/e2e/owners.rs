//! What owners and admins are told, and what an ordinary user may do on a node.

use crate::policy::RULE;
use janitor_tests::*;

#[test]
fn every_channel_is_told_once_and_a_dead_receiver_holds_up_none() {
    let (dead, json, slack, smtp) = (
        Receiver::dead(),
        Receiver::http(2),
        Receiver::http(0),
        Receiver::smtp(),
    );
    let controller = Controller::configured(&format!(
        "silent_after = '1s'\n[[webhook]]\nurl = 'http://{}'\n[[webhook]]\nurl = 'http://{}'\n[[webhook]]\nurl = 'http://{}/hunter2'\nformat = 'Slack'\n\
         [mail]\nserver = 'smtp://{}'\nfrom = 'janitor@example.org'\naddress = '{{user}}@example.org'\nadmins = 'ops@example.org'\naddresses.Bob = 'robert@example.net'",
        dead.address, json.address, slack.address, smtp.address
    ));
    let mut node = controller.node("n1", "");
    let terminal = Receiver::terminal(&node, rustix::process::getuid().as_raw());
    let [alice, _, _] = [("alice", 0), ("Bob", 0), ("eve@evil.example,x", 1)].map(|(user, gpu)| {
        let steps = format!(
            "env=JUPYTERHUB_USER={user} exec=python|<!channel>\x1b[2J alloc={gpu}:900 fork[ as=heir ] as=job"
        );
        let [job, heir] = node.start(&steps, ["job", "heir"]);
        job.kill();
        heir
    });
    node.sim
        .change(|machine| machine.gpus[1].leaks = true)
        .unwrap();
    controller
        .apply(&format!("mode = 'enforce'\n{RULE}warn = '1h'"))
        .exits(0);

    let keep = format!(
        "To stop this, run on n1: janitorctl keep {} --for 8h",
        alice.pid
    );
    let warning: serde_json::Value = serde_json::from_str(&json.wait_for(&keep)).unwrap();
    assert_eq!(
        (&warning["kind"], &warning["owner"], &warning["pids"][0]),
        (&"warn".into(), &"alice".into(), &alice.pid.into())
    );
    assert!(
        slack
            .wait_for(&keep)
            .contains(r"python &lt;!channel&gt;\\u{1b}[2J")
    );
    let mail = smtp.wait_for(&keep);
    assert!(
        mail.contains("RCPT TO:<alice@example.org>")
            && mail.contains("text/plain")
            && mail.contains("Why: rule `orphans`"),
        "{mail}"
    );
    terminal.wait_for(&keep);
    smtp.wait_for("RCPT TO:<robert@example.net>");
    // A warning whose job has gone is dropped, so nothing is killed until all have arrived.
    for receiver in [&json, &slack] {
        until("all are warned", || {
            (receiver.with("will be killed").len() == 3).then_some(())
        });
    }
    controller.ctl("reclaim n1 --yes").says("still-held");
    terminal.wait_for(r"was killed: python <!channel>\u{1b}[2J");
    assert!(
        smtp.wait_for("GPU memory is still held on n1")
            .contains("RCPT TO:<ops@example.org>")
    );

    node.agent = None;
    for receiver in [&json, &slack] {
        until("all have arrived", || {
            (receiver.with("").len() >= 8).then_some(())
        });
        assert_eq!(
            [
                "will be killed",
                "was killed",
                "still held on",
                "fell silent: n1"
            ]
            .map(|text| receiver.with(text).len()),
            [3, 3, 1, 1]
        );
    }
    assert_eq!(
        (
            smtp.with("evil.example>").len(),
            terminal.with("\x1b").len()
        ),
        (0, 0)
    );
    assert!(!controller.daemon.log().contains("hunter2"));
}

#[test]
fn a_keep_needs_an_agent_to_hold_it() {
    let node = Node::new();
    let heir = node.orphan(0, "");
    node.ctl("mine")
        .exits(0)
        .says(&format!("pid {} is a leftover", heir.pid));
    node.ctl(&format!("keep {}", heir.pid))
        .complains(1, "no agent is running");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_user_sees_everybodys_memory_and_touches_only_their_own() {
        // Too large to be a pid, a port or a time that the output has by chance.
        const ME: u32 = 1_900_004_242;
        const OTHER: u32 = 1_900_004_243;
        let [my_plan, other_plan] = [ME, OTHER].map(|uid| format!("plan-of-{uid}"));
        let controller = Controller::start();
        let node = controller.node("n1", "");
        let terminals = [ME, OTHER].map(|uid| Receiver::terminal(&node, uid));
        let [own, other] = [ME, OTHER].map(|uid| {
            let [job, heir] = node.start(
                &format!("exec=python|plan-of-{uid} uid={uid} alloc=0:900 fork[ as=heir ] as=job"),
                ["job", "heir"],
            );
            job.kill();
            heir
        });
        for command in [
            "ps --json",
            "explain",
            "reclaim --dry-run --json",
            "mine --json",
        ] {
            let seen = node.ctl_as(ME, command).exits(0).says(&my_plan).stdout;
            assert!(
                !seen.contains(&other_plan)
                    && has_number(&seen, OTHER) != command.starts_with("mine"),
                "{command}: {seen}"
            );
        }
        node.ctl_as(ME, &format!("keep {}", other.pid))
            .complains(3, "another user's");
        node.ctl_as(ME, &format!("reclaim --pid {} --force --yes", other.pid))
            .exits(3)
            .says("only root may");
        node.ctl_as(ME, &format!("keep {} --for 1h", own.pid))
            .exits(0);
        node.ctl_as(ME, &format!("reclaim --pid {} --force --yes", own.pid))
            .exits(0)
            .says("freed 908 MiB");
        assert!(!own.is_alive() && other.is_alive());

        node.ctl("reclaim --yes --reason tidy").exits(0);
        let losses = node.ctl_as(OTHER, "mine --since 1h --json").json()["losses"].take();
        assert_eq!(
            (
                losses.as_array().unwrap().len(),
                &losses[0]["by"],
                &losses[0]["reason"]
            ),
            (1, &"root@n1".into(), &"tidy".into())
        );
        let by: Vec<_> = controller
            .wait_for_audit("reclaim", 2)
            .into_iter()
            .chain(controller.audit("keep"))
            .map(|entry| entry.by)
            .collect();
        let me = format!("{ME}@n1");
        assert_eq!(by, [&me, "root@n1", &me]);
        terminals[1].wait_for(&other_plan);
        assert_eq!(terminals[0].with(&other_plan).len(), 0);
    }
}
