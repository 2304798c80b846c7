use super::orphan;
use janitor_tests::*;

/// Such as "warn alice delivered", for mail only.
fn mails(controller: &Controller) -> Vec<String> {
    let all = controller.ctl("notice list --json").json()["notices"].take();
    let by_mail = all
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["channel"] == "mail");
    by_mail
        .map(|it| {
            ["kind", "owner", "result"]
                .map(|key| it[key].as_str().unwrap_or("-"))
                .join(" ")
        })
        .collect()
}

#[test]
fn with_the_mail_server_down_a_rule_waits_and_no_warning_comes_after_its_kill() {
    let (smtp, warnings, bobs) = (Receiver::smtp(), Receiver::http(0), Receiver::http(0));
    let controller = Controller::configured(&format!(
        "notice_text = 'Questions? Room 101.'\n\
         [[webhook]]\nurl = 'http://{}'\nkinds = 'warn'\n[[webhook]]\nurl = 'http://{}'\nusers = 'bob'\n\
         [mail]\nserver = 'smtp://{}'\nfrom = 'janitor@example.org'\nreply_to = 'help@example.org'\n\
         address = '{{user}}@example.org'\nadmins = 'ops@example.org'",
        warnings.address, bobs.address, smtp.address
    ));
    let tested = controller.ctl("notice test").exits(0);
    assert_eq!(
        tested.stdout,
        "mail to ops@example.org: delivered\nwebhook 1: delivered\n"
    );
    smtp.wait_for("this is a test notice");
    smtp.set_down(true);
    controller
        .ctl("notice test --user bob")
        .exits(1)
        .says("mail to bob@example.org: failed: ")
        .says("webhook 2: delivered");

    let node = controller.node("n1", "");
    let [alices, bobs_heir, carols] =
        ["alice", "bob", "carol"].map(|owner| orphan(&node, owner, 0, ""));
    let rule = |name: &str, more: &str| {
        format!(
            "[[rule]]\nname = '{name}'\nuser = '{name}'\nverdict = 'orphan'\nafter = '0s'\nwarn = '1s'\naction = 'reclaim'\n{more}\n"
        )
    };
    let rules = [
        rule("alice", "wait_for_delivery = 'mail'"),
        rule("bob", ""),
        rule("carol", ""),
    ];
    controller
        .apply(&format!("mode = 'enforce'\n{}", rules[..2].concat()))
        .exits(0);
    bobs_heir.wait();
    let first_deadline_is_past = jiff::Timestamp::now();
    // Carol's whole period passes after Alice's would have.
    controller
        .apply(&format!("mode = 'enforce'\n{}", rules.concat()))
        .exits(0);
    carols.wait();
    warnings.wait_for("what alice's ended job left on n1");
    assert!(alices.is_alive());
    controller
        .ctl("status")
        .says("cannot be delivered by mail")
        .says("janitorctl notice list");
    assert!(mails(&controller).contains(&"warn alice waiting".to_owned()));

    controller.wait_for_audit("outcome", 2);
    smtp.set_down(false);
    let warning = smtp.wait_for("RCPT TO:<alice@example.org>");
    alices.wait();
    let warning = smtp.with("will be killed").pop().unwrap_or(warning);
    for part in [
        "Reply-To: help@example.org",
        "Questions? Room 101.",
        "what alice's ended job left on n1",
    ] {
        assert!(warning.contains(part), "{warning}");
    }
    let deadline: jiff::Timestamp = warning.split_once("Deadline: ").unwrap().1[..20]
        .parse()
        .unwrap();
    assert!(deadline > first_deadline_is_past, "{warning}");
    let all = until("all mail has been dealt with", || {
        Some(mails(&controller))
            .filter(|all| all.len() == 6 && all.iter().all(|it| !it.ends_with("waiting")))
    });
    for expected in [
        "warn alice delivered",
        "warn bob dropped",
        "warn carol dropped",
    ] {
        assert!(all.contains(&expected.to_owned()), "{all:?}");
    }
    assert_eq!(smtp.with("will be killed").len(), 1);
    assert!(!controller.ctl("status").stdout.contains("delivered"));

    bobs.wait_for("was killed");
    assert_eq!(
        (bobs.with("alice").len(), warnings.with("was killed").len()),
        (0, 0)
    );
}

#[test]
fn a_warning_that_is_overdue_for_a_job_that_still_runs_is_marked_late() {
    let hook = Receiver::http(0);
    hook.set_down(true);
    let controller =
        Controller::configured(&format!("[[webhook]]\nurl = 'http://{}'", hook.address));
    let node = controller.node("n1", "");
    let heir = orphan(&node, "alice", 0, "");
    let rule =
        "[[rule]]\nname = 'r'\nverdict = 'orphan'\nafter = '0s'\nwarn = '1s'\naction = 'reclaim'";
    controller
        .apply(&format!(
            "mode = 'enforce'\n{rule}\nwait_for_delivery = 'mail'"
        ))
        .exits(0);
    let warned_at = controller.wait_for_audit("warn", 1)[0].at;
    until("the deadline has passed", || {
        (jiff::Timestamp::now().duration_since(warned_at).as_secs() >= 2).then_some(())
    });
    hook.set_down(false);
    let late: serde_json::Value = serde_json::from_str(&hook.wait_for("[late] ")).unwrap();
    assert!(
        late["late"] == true
            && late["text"]
                .as_str()
                .unwrap()
                .contains("its deadline has passed"),
        "{late}"
    );
    controller
        .ctl("status")
        .says("the config has no receiver for alice, so rule `r` waits");
    assert!(heir.is_alive());
}
