//! Slips in names and files are caught, with the nearest match.

use super::job;
use janitor_tests::*;

#[test]
fn a_name_that_the_fleet_does_not_have_gets_a_warning() {
    let controller = Controller::start();
    let (node, other) = (controller.node("gpu02", ""), controller.node("gpu03", ""));
    let (_small, _large, _bobs) = (
        job(&node, "chen", 0, 1000),
        job(&other, "chen", 1, 3000),
        job(&node, "bob", 1, 2000),
    );
    controller.ctl("ps gpu*").exits(0).says("bob.py");
    controller
        .ctl("node label gpu* ring=canary")
        .exits(0)
        .says("2 nodes");

    let exempt = |keys: &str| {
        controller
            .apply(&format!(
                "[teams]\nvision = 'chen'\n[[exempt]]\nname = 'paper'\n{keys}"
            ))
            .exits(0)
    };
    for (keys, warning) in [
        (
            "user = 'Chen'",
            "no user `Chen` has held a GPU in this fleet: did you mean `chen`?",
        ),
        (
            "user = '@nlp'",
            "for a team or a Unix group, write team = \"nlp\"",
        ),
        ("team = 'vison'", "did you mean `vision`?"),
        (
            "node = 'gpu2'",
            "there is no node `gpu2`: did you mean `gpu02`?",
        ),
        (
            "node = 'gup*'",
            "no node's name begins with `gup`: did you mean `gpu`?",
        ),
        (
            "labels = { rign = 'canary' }",
            "no node has the label `rign=canary`: did you mean `ring=canary`?",
        ),
        (
            "user = 'chen'\nuntil = 2020-01-31",
            "it ended at 2020-02-01T00:00:00Z, so it protects nobody",
        ),
    ] {
        exempt(keys)
            .says("warning: exemption `paper`: ")
            .says(warning);
    }
    let sound = exempt(
        "user = 'ch*'\nteam = 'vision'\nnode = 'gpu[01-08]'\nlabels = { ring = 'canary' }\nuntil = 2999-01-01",
    );
    assert_eq!(sound.stderr, "");
    let rule = "[[rule]]\nname = 'r'\nverdict = 'idle'\nafter = '2h'\nwarn = '1h'\naction = 'reclaim'\nwait_for_delivery = 'mail'";
    controller
        .apply(rule)
        .exits(0)
        .says("adds to each node's `idle_after`")
        .says("it will never act");

    for command in [
        "ps",
        "history",
        "audit",
        "usage",
        "notice list",
        "reclaim --all --dry-run",
        "unpin gpu02 --dry-run",
    ] {
        controller
            .ctl(&format!("{command} --user Chen"))
            .exits(0)
            .says("did you mean `chen`?");
        assert!(
            !controller
                .ctl(&format!("{command} --user chen"))
                .stderr
                .contains("warning")
        );
    }
    node.ctl("ps --user chne")
        .exits(0)
        .says("did you mean `chen`?");
    node.ctl("reclaim --user chne --dry-run")
        .exits(0)
        .says("did you mean `chen`?");

    let rows = |flags: &str| {
        let csv = controller
            .ctl(&format!("ps gpu02,gpu03 --csv {flags}"))
            .exits(0)
            .stdout;
        let row = |line: &str| line.split(',').take(2).collect::<Vec<_>>().join(":");
        csv.lines().skip(1).map(row).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(rows("--sort memory"), "gpu03:1 gpu02:1 gpu02:0");
    assert_eq!(rows("--sort owner"), "gpu02:1 gpu03:1 gpu02:0");
    assert_eq!(rows("--user chen --gpu 1"), "gpu03:1");
    controller
        .ctl("ps gpu02 --gpu 7")
        .complains(1, "gpu02 has no GPU 7");
    controller
        .ctl("pause cpu*")
        .complains(1, "there is no node cpu*");

    controller.ctl("maintenance gpu[02-03] on").exits(0);
    assert!(
        controller
            .ctl("nodes --json")
            .nodes()
            .iter()
            .all(|node| node.report.maintenance)
    );
    controller
        .ctl("gauge gpu02")
        .exits(0)
        .says("? MiB orphaned")
        .says("is in maintenance");
    assert!(controller.ctl("gauge gpu02 --json").json()["gpus"][0]["orphaned_bytes"].is_null());
    assert!(!controller.ctl("nodes").stdout.contains("0 MiB"));
    drop(other);
    controller.wait_for("gpu03", false);
    controller
        .ctl("maintenance gpu* off")
        .exits(3)
        .says("not done on gpu03");
    assert!(!controller.report("gpu02").maintenance);
    let csv = controller.ctl("ps --csv").stdout;
    assert!(
        csv.lines()
            .skip(1)
            .all(|row| row.starts_with("gpu03") == row.contains("node offline")),
        "{csv}"
    );
}

#[test]
fn check_says_in_plain_words_what_is_wrong_with_a_config() {
    let folder = scratch();
    let check = |name: &str, text: &str| {
        let file = folder.path().join("config.toml");
        std::fs::write(&file, text).unwrap();
        run(program(name).arg("check").arg(file))
    };
    for (text, complaint) in [
        (
            "[webhook]\nurl = 'http://localhost'",
            "line 1, column 1: there may be several of these, so it takes double brackets: write [[webhook]]",
        ),
        (
            "[[limits]]\nconnections = 5",
            "so it takes single brackets: write [limits]",
        ),
        (
            "[limits]\nconnections = '5'",
            "line 2, column 15: a number takes no quotes: write 5",
        ),
        (
            "[limits]\ncalls_per_key = 0",
            "write a whole number above 0",
        ),
        (
            "[metrics]\nmost_names = 1.5",
            "write a whole number, such as 5",
        ),
        ("[metrics]\nby = 'users'", "did you mean `user`?"),
        ("terminals = 'true'", "write true or false, with no quotes"),
    ] {
        check("janitor-controller", text).exits(1).says(complaint);
    }
    check("janitor-agent", "[mark]\nname = 'x'")
        .exits(1)
        .says("write [[mark]]");
    check("janitor-agent", "idle_afer = '1h'")
        .exits(1)
        .says("did you mean `idle_after`?");
    check("janitor-agent", "[reset]\npre_hook = '/no/such'")
        .exits(0)
        .says("is sound")
        .says("/no/such is not on this machine");
    check(
        "janitor-controller",
        "[[webhook]]\nurl = 'http://localhost'",
    )
    .exits(0)
    .says("is sound, with 1 webhook and no mail");
    run(program("janitor-controller").args(["check", "/no/such.toml"]))
        .exits(1)
        .says("cannot read /no/such.toml");
}
