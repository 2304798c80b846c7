//! A node with eight GPUs, a busy day behind it, and an order of many jobs: on the web page at a phone's
//! width and a desktop's, and in a terminal of 80 columns.
//!
//! If `JANITOR_SCREENSHOTS` names a folder, a picture of each page is left there.

use crate::chromium::Chromium;
use crate::conditions::make_stuck;
use crate::past::Past;
use crate::terminal::Terminal;
use crate::web::start;
use janitor_tests::fetch::{Browser, link};
use janitor_tests::*;

const JOBS: usize = 22;

/// 220 jobs one after another, with times in maintenance, without figures and not watched. And ten
/// minutes ago, ten small ones at once on GPU 0, of which `zoe`'s was the least.
const A_BUSY_DAY: &str = "
    UPDATE memberships SET joined_at = now() - interval '22 h';
    CREATE TEMP TABLE made AS
        SELECT gpu, 'run' || n AS name, (ARRAY['alice', 'bob', 'chen', 'dana', 'emeka'])[1 + (n / 3 + gpu) % 5] AS owner,
            (ARRAY['torchrun --nproc-per-node 4 train.py', 'python sweep.py --lr 3e-4', 'vllm serve llama-70b',
                'python -m ipykernel_launcher', 'deepspeed pretrain.py'])[1 + (n / 3 + gpu) % 5] AS command,
            now() - interval '21 h' + n * interval '40 min' AS started_at, interval '40 min' AS length,
            (15 + (n / 3 * 17 + gpu * 11) % 50)::bigint << 30 AS bytes
        FROM generate_series(0, 7) gpu, generate_series(0, 30) n
        WHERE n NOT IN (12, 13) AND (gpu, n / 2) <> (3, 10) AND NOT (gpu IN (4, 5) AND n > 25)
        UNION ALL
        SELECT 0, 'small' || n, CASE n WHEN 1 THEN 'zoe' ELSE 'student' || n END, 'python homework.py',
            now() - interval '15 min', interval '10 min', n::bigint << 30
        FROM generate_series(1, 10) n;
    INSERT INTO holdings (node, boot_id, group_id, gpu, uuid, owner, job, command, pids, started_at, ended_at, peak_bytes, ending)
        SELECT node, 'past', name, gpu, body->'gpus'->gpu->>'uuid', owner,
            jsonb_build_object('kind', 'slurm', 'id', (7000 + row_number() OVER (ORDER BY started_at, gpu, bytes))::text),
            command, '{}', started_at, started_at + length, bytes, 'released'
        FROM made, reports ORDER BY started_at, gpu, bytes;
    INSERT INTO segments SELECT id, 0, started_at, 'active', NULL, true, peak_bytes FROM holdings WHERE boot_id = 'past';
    INSERT INTO conditions (node, kind, gpu, uuid, started_at, ended_at)
        SELECT node, 'maintenance', NULL, NULL, now() - interval '13 h', now() - interval '11 h 40 min' FROM reports
        UNION ALL
        SELECT node, 'no-figures', 3, body->'gpus'->3->>'uuid', now() - interval '7 h 40 min', now() - interval '6 h 20 min' FROM reports;
    INSERT INTO gaps VALUES ('node7', now() - interval '17 h', now() - interval '16 h 30 min')";

/// Has the orphan on GPU 4 and the stuck memory on GPU 5 begin three hours earlier.
const OLD_LEAKS: &str = "
    WITH moved AS (UPDATE holdings SET started_at = started_at - interval '3 h' WHERE gpu = 4 AND ended_at IS NULL RETURNING id)
    UPDATE segments SET started_at = started_at - interval '3 h' FROM moved WHERE holding_id = id;
    WITH moved AS (UPDATE conditions SET started_at = started_at - interval '3 h' WHERE ended_at IS NULL RETURNING id)
    UPDATE condition_sizes SET started_at = started_at - interval '3 h' FROM moved WHERE condition_id = id";

/// A copy of the node that is offline, and one that is in maintenance.
const UNSEEN_NODES: &str = r#"
    INSERT INTO nodes (name, session, last_seen)
        VALUES ('node8', NULL, now() - interval '2 h'), ('node9', 'made up', now() + interval '1 h');
    INSERT INTO reports (node, boot_id, maintenance, gpus, gpus_needing_recovery, total_bytes, used_bytes, unexplained_bytes, body)
        SELECT 'node8', boot_id, false, 8, 0, total_bytes, used_bytes, unexplained_bytes, body FROM reports
        UNION ALL SELECT 'node9', boot_id, true, 8, 0, 0, 0, 0, body || '{"maintenance": true}' || jsonb_build_object('gpus', (
            SELECT jsonb_agg(gpu - '{total_bytes,used_bytes,unexplained_bytes}'::text[]) FROM jsonb_array_elements(body->'gpus') gpu
        )) FROM reports;
    INSERT INTO conditions (node, kind, gpu, uuid, started_at)
        SELECT 'node8', kind, gpu, uuid, started_at FROM conditions WHERE ended_at IS NULL
        UNION ALL SELECT 'node9', 'maintenance', NULL, NULL, now() - interval '9 h'"#;

/// Whatever reaches past the screen's right edge, or is cut off by a box around it.
const OVERFLOWING: &str = "[...document.querySelectorAll('body *:not(svg *)')]
    .filter(it => it.getBoundingClientRect().right > innerWidth + 1 || it.matches('main') && it.scrollWidth > it.clientWidth)
    .map(it => it.outerHTML.slice(0, 120))";

fn node_with_eight_gpus(controller: &Controller) -> Node {
    let mut node = Node::new();
    for index in 2..8 {
        let gpu = janitor_sim::Gpu {
            uuid: format!("GPU-51b00000-0000-0000-0000-00000000000{index}"),
            minor: index + 1,
            ..Default::default()
        };
        std::fs::copy(
            node.sim.device("nvidia0"),
            node.sim.device(&format!("nvidia{}", gpu.minor)),
        )
        .unwrap();
        node.sim.change(|machine| machine.gpus.push(gpu)).unwrap();
    }
    controller.enrol(&mut node, "node7", "");
    node
}

fn job_of(node: &Node, owner: &str, steps: &str) -> Process {
    let steps = format!(
        "env=JUPYTERHUB_USER={owner} exec=python|train.py|--config|configs/large.yaml {steps} as=job"
    );
    let [job] = node.start(&steps, ["job"]);
    job
}

/// Order 1 ends an orphan of each of `user1` to `user22`, whose Slurm jobs are 9001 to 9022.
fn reclaim_many(controller: &Controller, node: &Node) {
    let start = |number| {
        let steps = format!(
            "env=SLURM_JOB_ID={} exec=python|train.py alloc={}:1024 fork[ as=heir{number} ]",
            9000 + number,
            number % 4
        );
        let job = job_of(node, &format!("user{number}"), &steps);
        node.process(&format!("heir{number}"));
        job
    };
    let jobs: Vec<_> = (1..=JOBS).map(start).collect();
    controller.report("node7");
    jobs.iter().for_each(Process::kill);
    let reason =
        "the weekly clean-up of what the crashed sweep left behind, as agreed with its owners";
    run(controller
        .command("reclaim node7 --yes --reason")
        .arg(reason))
    .exits(0);
    assert_eq!(controller.audit("reclaim")[0].groups.len(), JOBS);
}

#[test]
fn a_crowded_node_can_be_read_at_every_width() {
    let controller = start();
    let node = node_with_eight_gpus(&controller);
    Past::of(&controller).run(A_BUSY_DAY);
    reclaim_many(&controller, &node);
    give_room_to_park(&node);
    let parked = job_of(&node, "alice", "parkable=1:8192");
    controller
        .ctl(&format!("park node7 --pid {} --yes --force", parked.pid))
        .exits(0);
    let kept = job_of(&node, "alice", "alloc=2:30000");
    node.ctl(&format!("keep {} --reason thesis", kept.pid))
        .exits(0);
    let crashed = job_of(&node, "alice", "alloc=4:20000 fork[ as=heir ]");
    node.process("heir");
    crashed.kill();
    make_stuck(&node, 5, 40_000);
    controller.report("node7");
    Past::of(&controller).run(OLD_LEAKS);

    let browser = Browser::new(&controller).log_in(&link(controller.ctl("web")));
    the_last_job_of_an_order_is_found(&controller, &browser);
    the_audit_page_has_every_filter(&browser);
    history_names_every_holder(&browser);
    a_terminal_breaks_no_word(&controller);
    Past::of(&controller).run(UNSEEN_NODES);
    every_page_fits_the_screen(&controller);
}

fn the_last_job_of_an_order_is_found(controller: &Controller, browser: &Browser) {
    let order = controller.audit("reclaim").remove(0);
    let last = &order.groups[JOBS - 1];
    let (owner, job) = (&last.owner, last.job.as_ref().unwrap());
    assert!(!order.summary.contains(owner), "{}", order.summary);
    for (name, value) in [
        ("user", owner.clone()),
        ("job", job.id.clone()),
        ("job", job.to_string()),
    ] {
        controller
            .ctl(&format!("audit --{name} {value}"))
            .says(&format!("1 of its {JOBS} jobs: {owner}'s orphan job {job}"))
            .says("outcome");
        let page = browser.get(&format!("/audit?{name}={value}"));
        let page = page.shows(200, &format!(">{owner}</a> · orphan · 1.0 GiB · {job}"));
        assert_eq!(page.body.matches("<details>").count(), 1);
    }
    let whole = format!("/audit?entry={}", order.id);
    browser
        .get("/audit")
        .shows(200, &format!("{whole}\">5 of its {JOBS} jobs shown"));
    assert_eq!(browser.get(&whole).body.matches("<details>").count(), JOBS);
    assert_eq!(
        browser
            .get("/orders/1")
            .body
            .matches("terminated: pid")
            .count(),
        JOBS
    );
    browser
        .get(&format!("/users/{owner}"))
        .shows(200, "href=\"/orders/1\">reclaimed by admin (order 1)");
}

fn the_audit_page_has_every_filter(browser: &Browser) {
    for (filter, expected) in [
        ("by=admin&node=node7", "outcome park outcome reclaim join"),
        ("by=nobody", ""),
        ("user=alice", "keep outcome park"),
        ("user=alice&job=9001", ""),
        ("action=keep&since=1h&until=&at=", "keep"),
        ("action=keep&at=now", "keep"),
        ("until=1h", ""),
        ("at=1h", ""),
    ] {
        let page = browser.get(&format!("/audit?{filter}")).shows(200, "");
        assert_eq!(
            page.each_after("<span class=\"tag\">", '<').join(" "),
            expected,
            "{filter}"
        );
    }
}

fn history_names_every_holder(browser: &Browser) {
    let then = browser
        .get("/history?node=node7&gpu=0&at=10m")
        .shows(200, "");
    let owners = then.each_after("href=\"/users/", '"');
    assert!(owners.len() == 10 && owners.contains(&"zoe"), "{owners:?}");

    let plot = browser
        .get("/nodes/node7?since=12m&until=8m")
        .shows(200, "");
    let tips = plot.each_after("<title>zoe: ", '<');
    let lines: Vec<_> = tips[0].lines().collect();
    assert!(
        lines[1].starts_with("job slurm:7") && lines[3].contains(" to 20"),
        "{lines:?}"
    );
    assert_eq!(
        [lines[0], lines[2]],
        ["python homework.py", "up to 1.0 GiB, active"]
    );

    browser
        .get("/nodes/node7?since=500d")
        .shows(200, "<title>no longer kept");

    // Each row comes on exactly one page.
    let (mut next, mut jobs, mut times_in_maintenance) =
        (Some("/history?until=1m".to_owned()), Vec::new(), 0);
    while let Some(path) = next {
        let page = browser.get(&path).shows(200, "");
        jobs.extend(
            page.each_after("\">slurm:7", '<')
                .into_iter()
                .map(|id| id.parse::<u32>().unwrap()),
        );
        times_in_maintenance += page.body.matches("tag maintenance").count();
        let older = page.each_after("<p class=\"pages\"><a href=\"", '"');
        next = older.first().map(|path| path.replace("&#38;", "&"));
    }
    jobs.sort();
    assert_eq!((jobs, times_in_maintenance), ((1..=230).collect(), 1));
}

fn a_terminal_breaks_no_word(controller: &Controller) {
    for words in ["history node7 --since 20m", "audit", "order 1"] {
        let unbounded = controller.ctl(words).exits(0).stdout;
        let shown = Terminal::show(controller.command(words).env("NO_COLOR", "1"), 80).rest();
        assert!(
            shown.lines().all(|line| line.chars().count() <= 80),
            "{shown}"
        );
        let whole: Vec<_> = unbounded.split_whitespace().collect();
        // Labels are only in paragraphs, and figures may change between the two runs.
        let is_text = |word: &&str| !word.ends_with(':') && word.contains(char::is_alphabetic);
        for word in shown.split_whitespace().filter(is_text) {
            assert!(
                whole.iter().any(|it| it.eq_ignore_ascii_case(word)),
                "{word} in\n{shown}"
            );
        }
        if words != "order 1" {
            let is_one_record =
                |text: &str| text.lines().filter(|line| !line.starts_with(' ')).count() == 1;
            assert!(shown.split("\n\n").all(is_one_record), "{shown}");
        }
    }
    for flags in ["--since monday", "--at 3am", "--since noon"] {
        controller.ctl(&format!("history {flags}")).exits(0);
    }
}

fn every_page_fits_the_screen(controller: &Controller) {
    let site = format!("http://{}", fetch::address(&controller.daemon));
    let mut tab = Chromium::start();
    tab.open(controller.ctl("web").exits(0).stdout.trim());
    for (name, path, texts) in [
        (
            "fleet",
            "/",
            &[
                "19.5 GiB held by 1 orphan",
                "39.1 GiB unexplained",
                "no figures for 8 GPUs",
            ][..],
        ),
        (
            "node",
            "/nodes/node7",
            &[
                "GPU 7",
                "8.0 GiB in RAM",
                "Kept by",
                ": thesis",
                "maintenance",
            ],
        ),
        (
            "leaks",
            "/orphans",
            &["janitorctl reclaim node7", "janitorctl explain node7"],
        ),
        ("history", "/history?node=node7&at=10m", &["zoe 1.0 GiB"]),
        (
            "user",
            "/users/alice",
            &["48.8 GiB held by 3 jobs", "19.5 GiB held by 1 orphan"],
        ),
        (
            "order",
            "/orders/1",
            &["22 jobs", "the weekly clean-up", "freed 22.2 GiB"],
        ),
        ("audit", "/audit", &["the weekly clean-up"]),
        ("usage", "/usage", &["alice"]),
        ("problem", "/history?since=soon", &["soon is not a time"]),
    ] {
        tab.open(&format!("{site}{path}"));
        for width in [390, 1280] {
            tab.set_width(width);
            if let Some(folder) = std::env::var_os("JANITOR_SCREENSHOTS") {
                tab.save_screenshot(
                    &std::path::Path::new(&folder).join(format!("{name}-{width}.png")),
                );
            }
            let shown = tab.text();
            assert!(
                texts.iter().all(|text| shown.contains(text)),
                "{path} at {width}: {shown}"
            );
            assert_eq!(
                tab.evaluate(OVERFLOWING),
                serde_json::json!([]),
                "{path} at {width}"
            );
        }
    }

    tab.open(&format!("{site}/nodes/node7"));
    tab.fill("at", "10m");
    tab.click("[action='/history'] button");
    tab.click("[href='/users/zoe']");
    assert!(tab.text().contains("python homework.py"));
    tab.click("nav button");
    assert!(tab.text().contains("You are logged out"));
    tab.open(&site);
    assert!(tab.text().contains("To log in"));
}
