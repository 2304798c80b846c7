use crate::text;
use janitor_domain::policy;
use janitor_domain::policy::{Action, Mode, Policy};
use janitor_domain::report::Verdict;
use janitor_domain::text::settings;
use janitor_domain::text::units::Span;

fn read(bytes: &[u8]) -> Result<Policy, String> {
    settings::decode(bytes)
        .and_then(|text| Policy::parse(&text))
        .map_err(|flaw| flaw.to_string())
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let typed = "\u{feff}Mode = 'ENFORCE'\r\n[[Rule]]\r\nNAME = 'r'\r\nverdict = ['Orphan']\r\nreason = 'Dead_Allocator'\r\nafter = '1 h 30 MIN'\r\nMin-Memory = '2 GB'\r\naction = 'Reclaim'";
    for bytes in [
        typed.as_bytes().to_vec(),
        typed.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        typed.replace("\r\n", "\r").into_bytes(),
    ] {
        let policy = read(&bytes).unwrap();
        let rule = policy.rules().next().unwrap();
        assert_eq!(
            (policy.mode, &rule.verdict[..], rule.after, rule.action),
            (
                Mode::Enforce,
                &[Verdict::Orphan][..],
                Span::minutes(90),
                Action::Reclaim
            )
        );
    }
}

#[test]
fn a_flaw_is_refused_with_its_place_and_a_way_out() {
    let second = |keys: &str| text(&format!("[[rule]]\nname = 's'\nafter = '1m'\n{keys}"));
    for (file, complaint) in [
        (
            text("wran = '1m'"),
            "line 7, column 1: unknown key `wran`: did you mean `warn`?",
        ),
        (
            text("warn = 10"),
            "line 7, column 8: `10` has a number without a unit: write a time",
        ),
        (
            text("warn = 10m"),
            "line 7, column 8: text needs quotes: write \"10m\"",
        ),
        (
            text("warn = “10m”"),
            "line 7, column 8: these are typographic quotes",
        ),
        (
            second("verdict = 'idle'\naction = 'unpin'"),
            "no rule can unpin a group that is idle",
        ),
        (
            second("verdict = 'suspect'\nreason = 'ended-job'\naction = 'unpin'"),
            "only a dead allocator's heirs can be unpinned",
        ),
        (
            second("verdict = 'suspect'\naction = 'unpin'\ngrace = '1s'"),
            "`grace` is for a reclaim, and this rule only unpins",
        ),
        (
            second("verdict = 'orphan'\nbusy = false\naction = 'unpin'"),
            "rule `s` can never apply, since `r` takes",
        ),
        (text("user = []"), "line 7, column 8: the list is empty"),
        (text("AFTER = '1m'"), "is given in two spellings"),
        (
            text("busy = 'maybe'"),
            "line 7, column 8: `busy` is true, false or \"any\"",
        ),
        (
            text("min_memory = '2GiB'\nmax_memory = '1GiB'"),
            "line 7, column 1: `min_memory` is above",
        ),
        (
            text("[limits]\nwindow = '0s'"),
            "line 8, column 10: a window of no length",
        ),
        (
            text("[[exempt]]\nname = 'x'"),
            "line 7, column 1: exemption `x` covers everything",
        ),
        (
            text("[[exempt]]\nname = 'x'\nuser = 'a'\nuntil = '01/02/2027'"),
            "line 10, column 9: write a day as",
        ),
        (
            text("").replace("orphan", "orphans"),
            "line 4, column 11: unknown verdict `orphans`: did you mean `orphan`?",
        ),
        (
            text("").replace("after = \"5m\"", ""),
            "missing field `after`",
        ),
        (
            second("  verdict = ['idle', 'detached']\naction = 'reclaim'"),
            "line 10, column 3: no rule can reclaim a group that is detached",
        ),
        (
            second("verdict = 'idle'\nreason = 'ended-job'\naction = 'notify'"),
            "line 11, column 1: a group that is idle has no reason",
        ),
        (
            second("verdict = 'idle'\nwarn = '1m'\naction = 'notify'"),
            "line 11, column 1: `warn` is for a reclaim",
        ),
        (
            second("verdict = 'orphan'\nuser = 'bob'\naction = 'reclaim'"),
            "line 8, column 1: rule `s` can never apply",
        ),
        (
            second("verdict = 'idle'\naction = 'notify'").replace("'s'", "'r'"),
            "line 8, column 1: two rules are called `r`",
        ),
        (" \n".to_owned(), "the file is empty"),
        (
            text("warn =\u{a0}'1m'"),
            "line 7, column 7: this is a no-break",
        ),
        (
            text("user = 'alice, bob'"),
            "line 7, column 8: write one name",
        ),
        ("#".repeat(300_000), "over the limit of 256 KiB"),
    ] {
        let found = read(file.as_bytes()).unwrap_err();
        assert!(
            found.contains(complaint),
            "{found}\ndoes not say\n{complaint}"
        );
    }
}

#[test]
fn no_rule_can_reclaim_a_wanted_or_unknown_group() {
    for verdict in ["system", "unknown", "active", "detached"] {
        assert!(
            read(text("").replace("orphan", verdict).as_bytes())
                .unwrap_err()
                .contains("no rule can reclaim")
        );
    }
}

#[test]
fn the_default_kills_nothing() {
    assert_eq!(
        Policy::parse(policy::DEFAULT).unwrap().summary(),
        "mode observe; 5 rules, of which 0 can kill; 0 exemptions"
    );
}

#[test]
fn the_default_needs_no_running_job_that_is_not_stalled() {
    let only_stalled = |more| {
        Policy::parse(&format!("{}{more}", policy::DEFAULT))
            .unwrap()
            .verdicts_only_if_stalled()
    };
    assert_eq!(only_stalled(""), [Verdict::Active, Verdict::Detached]);
    let rule = "[[rule]]\nname = 'all'\nverdict = 'detached'\nafter = '1h'\naction = 'notify'";
    assert_eq!(only_stalled(rule), [Verdict::Active]);
}

#[test]
fn the_default_only_shows_an_unpin_rule_which_works_once_it_is_turned_on() {
    let unpins = |text: &str| {
        let policy = Policy::parse(text).unwrap();
        policy.rules().position(|rule| rule.action == Action::Unpin)
    };
    let default = include_str!("../../src/policy/default.toml");
    let turn_on = |line| match str::strip_prefix(line, "# ") {
        Some(rest) if rest.starts_with("[[") || rest.contains(" = ") => rest,
        _ => line,
    };
    let turned_on: Vec<_> = default.lines().map(turn_on).collect();
    assert_eq!(
        [unpins(default), unpins(&turned_on.join("\n"))],
        [None, Some(0)]
    );
}
