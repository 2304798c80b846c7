//! The web page, over plain HTTP and in headless Chromium.

use crate::chromium::Chromium;
use crate::past::{Held, Past};
use janitor_tests::fetch::{Browser, link};
use janitor_tests::*;

const PAGES: [&str; 6] = [
    "/",
    "/nodes/node7",
    "/orphans",
    "/history",
    "/usage",
    "/audit",
];

pub fn start() -> Controller {
    Controller::with(&["--web", "127.0.0.1:0"])
}

#[test]
fn a_link_logs_in_once_and_nothing_shows_without_it() {
    let controller = start();
    let _node = controller.node("node7", "");
    let (mut stranger, first) = (Browser::new(&controller), link(controller.ctl("web")));
    for cookie in [
        "",
        "janitor_session=",
        &first.replace("/login?link", "janitor_session"),
    ] {
        stranger.cookie = cookie.to_owned();
        for path in PAGES.into_iter().chain(["/users/root", "/orders/1"]) {
            assert!(
                !stranger
                    .get(path)
                    .shows(401, "janitorctl web")
                    .body
                    .contains("node7")
            );
        }
    }
    let preview = fetch::ask(&stranger.address, &format!("HEAD {first}"), "");
    assert_eq!(preview.status, 200);
    let browser = Browser::new(&controller).log_in(&first);
    for spent in [
        &first,
        "/login",
        &browser.cookie.replace("janitor_session", "/login?link"),
    ] {
        stranger.get(spent).shows(401, "has been used");
    }
    for path in PAGES {
        let page = browser.get(path).shows(200, "GPU Janitor");
        assert!(
            page.header("content-security-policy")
                .starts_with("default-src 'none'; style-src 'self';")
        );
        assert_eq!(
            [page.header("cache-control"), page.header("referrer-policy")],
            ["no-store", "no-referrer"]
        );
        assert!(
            !page.body.contains("<script") && !page.body.contains("//"),
            "{}",
            page.body
        );
        assert_eq!(
            fetch::ask(&browser.address, &format!("POST {path}"), &browser.cookie).status,
            405
        );
    }
    bad_addresses_get_a_page_that_names_the_cause(&browser);
    only_the_button_logs_out(&controller);
    browser.get("/nodes/node7?span=0s").shows(200, "GPU 1");
    browser
        .get("/audit?node=%00&user=%27")
        .shows(200, "No entry fits");

    let late = link(controller.ctl("web"));
    Past::of(&controller).run("UPDATE web_logins SET expires_at = now()");
    stranger.get(&late).shows(401, "has expired");
    browser.get("/").shows(401, "janitorctl web");
}

fn bad_addresses_get_a_page_that_names_the_cause(browser: &Browser) {
    for (path, status, cause) in [
        ("/nope", 404, "There is no such page"),
        ("/nodes/nope%00", 404, "There is no node"),
        ("/nodes/%ff", 400, "not valid UTF-8"),
        ("/history?node=nope", 404, "There is no node nope"),
        ("/users/nobody", 404, "No job of nobody"),
        ("/orders/1", 404, "There is no order 1"),
        ("/orders/first", 404, "There is no order first"),
        ("/?page=two", 400, "<kbd>two</kbd> is not a whole number"),
        ("/orphans?page=-1", 400, "is not a whole number"),
        ("/?page=1&page=2", 400, "twice"),
        ("/usage?month=soon", 400, "is not a month"),
        ("/usage?by=usr", 400, "did you mean <kbd>user</kbd>"),
        ("/nodes/node7?span=5", 400, "without a unit"),
        ("/nodes/node7?since=2999-01-01", 400, "is in the future"),
        ("/audit?usr=alice", 400, "did you mean <kbd>user</kbd>"),
        (
            "/audit?action=refsual",
            400,
            "did you mean <kbd>refusal</kbd>",
        ),
        (
            "/audit?before=18446744073709551615",
            400,
            "is not the number of a row",
        ),
        ("/history?at=03/04/2026", 400, "is ambiguous"),
        ("/history?at=1h&since=2h", 400, "Give either"),
        ("/history?since=1h&until=2h", 400, "is after the end"),
        ("/history?since=0000-01-01", 400, "is before 1970"),
    ] {
        browser
            .get(path)
            .shows(status, cause)
            .shows(status, "<nav>");
    }
}

fn only_the_button_logs_out(controller: &Controller) {
    let browser = Browser::new(controller).log_in(&link(controller.ctl("web")));
    let ask =
        |method, cookie: &str| fetch::ask(&browser.address, &format!("{method} /logout"), cookie);
    let from_elsewhere = format!("{}\r\nSec-Fetch-Site: same-site", browser.cookie);
    let attempts = [
        ("GET", &*browser.cookie),
        ("HEAD", &browser.cookie),
        ("POST", ""),
        ("POST", &from_elsewhere),
    ];
    assert_eq!(
        attempts.map(|(method, cookie)| ask(method, cookie).status),
        [405, 405, 401, 403]
    );
    browser.get("/").shows(200, "Log out");
    let page = ask("POST", &browser.cookie).shows(200, "You are logged out");
    assert!(page.header("set-cookie").contains("Max-Age=0"));
    browser.get("/").shows(401, "janitorctl web");
}

#[test]
fn a_busy_heir_is_shown_with_the_command_that_unpins_it() {
    let controller = start();
    let node = controller.node("node7", "");
    let heir = node.orphan(0, "spin");
    let browser = Browser::new(&controller).log_in(&link(controller.ctl("web")));
    let command = format!("janitorctl unpin node7 --pid {}", heir.pid);
    until("the page offers it", || {
        browser
            .get("/orphans")
            .body
            .contains(&command)
            .then_some(())
    });
}

#[test]
fn what_a_parked_job_gave_back_is_on_the_page_and_in_the_metrics() {
    let controller = start();
    let node = controller.node("node7", "");
    give_room_to_park(&node);
    let [job] = node.start("parkable=0:8192 as=job", ["job"]);
    controller
        .ctl(&format!("park node7 --pid {} --yes --force", job.pid))
        .exits(0);
    let browser = Browser::new(&controller).log_in(&link(controller.ctl("web")));
    browser
        .get("/")
        .shows(200, "8.0 GiB</b>given back by 1 parked job<");
    browser.get("/usage").shows(200, "Parked");
    until("the metrics have it", || {
        browser
            .get("/metrics")
            .body
            .contains("janitor_parked_bytes 8589934592")
            .then_some(())
    });
}

#[test]
fn revoking_a_person_ends_their_login() {
    let controller = start();
    let (token, config) = (
        controller.folder.path().join("token"),
        controller.folder.path().join("vera.toml"),
    );
    std::fs::write(&token, controller.ctl("user add vera").exits(0).stdout).unwrap();
    let vera = |verb| {
        run(program("janitorctl")
            .arg("--config")
            .arg(&config)
            .arg(verb)
            .stdin(std::fs::File::open(&token).unwrap()))
    };
    vera("login").exits(0);
    let [hers, admins] =
        [vera("web"), controller.ctl("web")].map(|it| Browser::new(&controller).log_in(&link(it)));
    hers.get("/").shows(200, "No node has joined yet");
    controller.ctl("user revoke vera").exits(0);
    hers.get("/").shows(401, "janitorctl web");
    admins.get("/audit").shows(200, "user-revoke");
}

#[test]
fn behind_a_proxy_the_link_is_the_proxys_and_the_cookie_needs_tls() {
    let controller = Controller::configured("web_url = \"https://gpus.example.org/\"");
    let ran = controller
        .ctl("web")
        .says("https://gpus.example.org/login?link=");
    let page = Browser::new(&controller).get(&link(ran));
    assert!(
        page.header("set-cookie")
            .ends_with("; HttpOnly; SameSite=Lax; Secure"),
        "{page:?}"
    );
}

#[test]
fn a_thousand_nodes_come_in_small_pages_with_the_worst_first() {
    let controller = start();
    let node = controller.node("model", "");
    node.orphan(0, "");
    controller.report("model");
    Past::of(&controller).run(
        "CREATE TEMP TABLE copies AS SELECT n, 'node' || n AS copy FROM generate_series(1, 999) n;
         INSERT INTO nodes (name, labels, session, last_seen)
             SELECT copy, jsonb_build_object('rack', (n / 10)::text), 'made up', now() + interval '1 h' FROM copies;
         INSERT INTO reports SELECT copy, boot_id, maintenance, gpus, gpus_needing_recovery, total_bytes, used_bytes, unexplained_bytes, body
             FROM copies, reports;
         INSERT INTO groups SELECT copy, id, verdict, bytes + n, observed_ms, body FROM copies, groups WHERE n > 900",
    );
    let browser = Browser::new(&controller).log_in(&link(controller.ctl("web")));
    let names = |path: &str| {
        let body = browser.get(path).shows(200, "").body;
        assert!(body.len() < 100_000, "{path} has {} bytes", body.len());
        let links = body.split("href=\"/nodes/").skip(1);
        links
            .map(|rest| rest.split('"').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    browser
        .get("/")
        .shows(200, "1000 online")
        .shows(200, "held by 100 orphans")
        .shows(200, "page 1 of 20");
    let all: Vec<_> = (1..=20)
        .flat_map(|page| names(&format!("/?page={page}")))
        .collect();
    let name = |number| format!("node{number}");
    let expected = (901..=999)
        .rev()
        .map(name)
        .chain(["model".to_owned()])
        .chain((1..=900).map(name));
    assert_eq!(all, expected.collect::<Vec<_>>());
    assert_eq!(
        [names("/orphans"), names("/orphans?page=2")].concat(),
        all[..100]
    );
    assert_eq!(names("/?find=node777"), ["node777"]);
    assert_eq!(
        names("/?find=rack%3D12"),
        (120..130).map(name).collect::<Vec<_>>()
    );
    assert_eq!(
        controller
            .ctl("nodes --csv")
            .exits(0)
            .stdout
            .lines()
            .count(),
        1001
    );
}

#[test]
fn a_plot_stacks_its_holders_and_each_keeps_its_colour_on_every_gpu() {
    let controller = start();
    let _node = controller.node("node7", "");
    let mut past = Past::of(&controller);
    let end = jiff::Timestamp::now()
        .duration_since(past.origin)
        .as_hours()
        + 2;
    for (owner, gpu, gib) in [
        ("alice", 0, 40),
        ("bob", 0, 20),
        ("alice", 1, 20),
        ("bob", 1, 40),
    ] {
        past.hold(Held {
            owner,
            on: ("node7", gpu),
            slurm: None,
            segments: &[(0, "active", gib)],
            end,
        });
    }
    past.run("UPDATE holdings SET uuid = (SELECT body->'gpus'->gpu->>'uuid' FROM reports)");
    let browser = Browser::new(&controller).log_in(&link(controller.ctl("web")));
    let page = browser.get("/nodes/node7");
    // Of 79.6 GiB, 40 are 50.22% and 60 are 75.33%. The top is at 0.
    let lower = r#"points="0,49.78 480,49.78 480,100.00 0,100.00""#;
    let upper = r#"points="0,24.67 480,24.67 480,49.78 0,49.78""#;
    let layers = page
        .body
        .split("<polygon class=")
        .skip(1)
        .map(|rest| rest.split(':').next().unwrap());
    let expected = [
        (0, lower, "alice"),
        (1, upper, "bob"),
        (1, lower, "bob"),
        (0, upper, "alice"),
    ];
    assert_eq!(
        layers.collect::<Vec<_>>(),
        expected
            .map(|(colour, points, owner)| format!("\"holder{colour}\" {points}><title>{owner}"))
    );

    past.run(
        "UPDATE memberships SET joined_at = now() - interval '2 d';
         UPDATE segments SET bytes = NULL, started_at = now() - interval '1 h' WHERE holding_id = 4;
         INSERT INTO holdings (node, boot_id, group_id, gpu, uuid, owner, command, pids, started_at, ended_at)
             SELECT node, '', n, gpu, uuid, 'carol', '', '{}', now() - interval '2 h', now()
             FROM holdings, generate_series(1, 300) n WHERE id = 1;
         INSERT INTO segments SELECT id, 1, started_at, 'active', NULL, NULL, 1000 FROM holdings WHERE id > 4",
    );
    browser
        .get("/nodes/node7")
        .shows(200, "<title>102 more, each too small to draw")
        .shows(200, "<title>size unknown");
}

#[test]
fn chromium_shows_a_hostile_command_line_as_text() {
    let controller = start();
    let node = controller.node("node7", "");
    let hostile = "\"></title><img~src=x><script>document.title='owned'</script>";
    let steps = format!(
        "env=JUPYTERHUB_USER=<marquee>eve exec={hostile} alloc=0:4096 fork[ as=heir ] as=job"
    );
    let [job, _] = node.start(&steps, ["job", "heir"]);
    controller.report("node7");
    job.kill();
    let mut refused = controller.command("reclaim node7 --yes --reason <iframe>");
    let [_, healthy] = node.start(&steps.replace("alloc=0", "alloc=1"), ["heir", "job"]);
    run(refused.args(["--pid", &healthy.pid.to_string()])).exits(3);

    let site = format!("http://{}", fetch::address(&controller.daemon));
    let mut tab = Chromium::start();
    let mut chromium = |url: &str| {
        tab.open(url);
        tab.html()
    };
    let fleet = chromium(controller.ctl("web").exits(0).stdout.trim());
    assert!(fleet.contains("held by 1 orphan<"), "{fleet}");
    let script = "&lt;script&gt;document.title='owned'&lt;/script&gt;";
    for (path, texts) in [
        ("/nodes/node7", [script, "<polygon class=\"orphan\""]),
        ("/orphans", [script, "janitorctl reclaim node7 --pid"]),
        ("/history", [script, "&lt;marquee&gt;eve"]),
        ("/users/%3Cmarquee%3Eeve", [script, "&lt;iframe&gt;"]),
        ("/usage", ["&lt;marquee&gt;eve", "GPU-hours"]),
        ("/audit", [script, "&lt;iframe&gt;"]),
    ] {
        let document = chromium(&format!("{site}{path}"));
        assert!(
            texts.iter().all(|text| document.contains(text)),
            "{path}: {document}"
        );
        assert!(
            !["<script", "<img", "<marquee", "<iframe"]
                .iter()
                .any(|tag| document.contains(tag)),
            "{document}"
        );
    }
}
