//! One controller under a fleet. This process is the load, and shares the machine with it.

use crate::history;
use crate::measure::{children, cpu_percent, megabytes, percentile, timed};
use crate::pretender::{Pretender, Tally, name};
use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt};
use janitor_domain::text::units::Span;
use janitor_proto::credentials::Credentials;
use janitor_proto::token::Token;
use janitor_proto::{credentials, v1};
use janitor_tests::Controller;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;

const HISTORY_BYTES: &str =
    "SELECT pg_total_relation_size('holdings') + pg_total_relation_size('segments')";
const TOO_OLD: &str = "SELECT count(*) FROM holdings WHERE ended_at < now() - interval '397 days'";
const MEMORY_SAMPLES: u32 = 6;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 10_000)]
    nodes: usize,
    /// With none, no report is timed
    #[arg(long, default_value_t = 10_000_000)]
    holdings: usize,
    /// How long the fleet is held
    #[arg(long, default_value = "10m")]
    hold: Span,
}

pub fn run(
    &Arguments {
        nodes,
        holdings,
        hold,
    }: &Arguments,
) -> Result<()> {
    println!("\n{nodes} simulated nodes, and {holdings} holdings in history");
    let config = format!("limits.connections_per_address = {}", 2 * nodes + 100);
    let mut controller = Controller::configured_with(&config, &["--web", "127.0.0.1:0"]);
    let (runtime, url, tally) = (
        Runtime::new()?,
        controller.database_url(),
        Arc::new(Tally::default()),
    );
    let number = |query| runtime.block_on(history::number(&url, query)).unwrap();
    if holdings > 0 {
        let (took, filled) = timed(|| runtime.block_on(history::fill(&url, holdings, nodes)));
        filled?;
        println!(
            "history was written in {took:.0?}, and takes {} bytes a holding",
            number(HISTORY_BYTES) / holdings as i64
        );
        let (too_old, file) = (
            number(TOO_OLD),
            controller.folder.path().join("controller.toml"),
        );
        std::fs::write(file, format!("keep_history = '397d'\n{config}"))?;
        controller.restart();
        let (took, ()) = timed(|| wait(|| number(TOO_OLD) < 100));
        println!("the oldest {too_old} holdings were dropped in {took:.1?}");
        let (took, ()) = timed(|| {
            wait(|| number("SELECT count(*) FROM usage_days WHERE day > current_date - 66") >= 64)
        });
        println!(
            "65 days were summed in {took:.0?}, in {} bytes a day",
            number("SELECT pg_total_relation_size('usage') / 65")
        );
    }

    let are_linked = || tally.linked.load(Relaxed) == nodes;
    let (took, enrolled) = timed(|| {
        runtime
            .block_on(enrol(&controller, nodes, &tally))
            .map(|()| wait(are_linked))
    });
    enrolled?;
    println!(
        "all had joined and reported after {took:.0?}, with {} links dropped",
        tally.drops.swap(0, Relaxed)
    );

    let (pid, events, bytes) = (
        controller.daemon.pid(),
        tally.events.load(Relaxed),
        number(HISTORY_BYTES),
    );
    let postgres: Vec<_> = children(pid).into_iter().flat_map(children).collect();
    let mut delays = Ok(Vec::new());
    let memory = std::thread::spawn(move || {
        let sample = |turn| {
            std::thread::sleep(hold.duration() / MEMORY_SAMPLES * u32::from(turn > 0));
            format!("{:.0}", megabytes(pid, "VmRSS"))
        };
        Vec::from_iter((0..=MEMORY_SAMPLES).map(sample)).join(", ")
    });
    let [own, database, load] = cpu_percent([&[pid], &postgres, &[std::process::id()]], || {
        delays = runtime.block_on(order(&controller, nodes, hold.duration(), &tally));
    });
    let (delays, seconds, online) = (
        delays?,
        hold.duration().as_secs_f64(),
        number("SELECT count(*) FROM online_nodes"),
    );
    println!(
        "held for {hold}: {} links dropped, {online} online, {:.0} events a second",
        tally.drops.load(Relaxed),
        (tally.events.load(Relaxed) - events) as f64 / seconds
    );
    println!("of a core: controller {own:.0}%, Postgres {database:.0}%, this load {load:.0}%");
    println!(
        "the controller's resident memory, from start to end: {} MB, at most {:.0}",
        memory.join().expect("the controller runs"),
        megabytes(pid, "VmHWM")
    );
    let [median, p99, slowest] = [50, 99, 100].map(|percent| percentile(&delays, percent));
    println!(
        "approval to agent: median {median:.1?}, p99 {p99:.1?}, slowest {slowest:.1?} of {}",
        delays.len()
    );
    println!(
        "history grew by {:.0} kB a node and day",
        (number(HISTORY_BYTES) - bytes) as f64 / 1000.0 / nodes as f64 * 86_400.0 / seconds
    );

    if holdings > 0 {
        history::read(&controller, nodes);
    }
    let drops = tally.drops.load(Relaxed);
    let (took, ()) = timed(|| {
        controller.restart();
        wait(|| tally.drops.load(Relaxed) >= drops + nodes && are_linked());
    });
    println!(
        "after kill -9 of the controller, all were back in {took:.0?}, with at most {:.0} MB",
        megabytes(controller.daemon.pid(), "VmHWM")
    );
    runtime.shutdown_background();
    Ok(())
}

fn wait(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(
            started.elapsed() < Duration::from_secs(900),
            "gave up waiting"
        );
        std::thread::sleep(Duration::from_millis(200));
    }
}

async fn enrol(controller: &Controller, nodes: usize, tally: &Arc<Tally>) -> Result<()> {
    let token = &Token::decode(&controller.token(""))?;
    let client = &v1::enrolment_client::EnrolmentClient::new(token.controller.dial(None).await?);
    let join = async |number| {
        let key = credentials::new_key()?;
        let request = v1::JoinRequest {
            secret: token.secret.clone(),
            node: name(number),
            signing_request: credentials::signing_request(&key)?,
        };
        let grant = loop {
            match client.clone().join(request.clone()).await {
                Err(status) if status.code() == tonic::Code::ResourceExhausted => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                answer => break answer?.into_inner(),
            }
        };
        tokio::spawn(
            Pretender::new(number, tally.clone()).run(Credentials::granted(
                token.controller.clone(),
                key,
                grant,
            )?),
        );
        anyhow::Ok(())
    };
    futures_util::stream::iter(0..nodes)
        .map(Ok)
        .try_for_each_concurrent(2, join)
        .await
}

/// Two orders a second. Each is timed from the start of its approval until its node has it.
async fn order(
    controller: &Controller,
    nodes: usize,
    hold: Duration,
    tally: &Tally,
) -> Result<Vec<Duration>> {
    let control = &v1::control_client::ControlClient::new(
        Credentials::load(&controller.config())?.dial().await?,
    );
    let one = async |turn: usize| {
        let request = v1::PlanRequest {
            action: v1::Action::Reclaim.into(),
            nodes: vec![name(turn * 7919 % nodes)],
            pids: vec![1000],
            force: true,
            ..Default::default()
        };
        let plan = control.clone().make_plan(request).await?.into_inner().id;
        let approved_at = Instant::now();
        let orders = control
            .clone()
            .approve(v1::ApproveRequest { plan })
            .await?
            .into_inner()
            .orders;
        loop {
            if let Some(arrived_at) = tally.orders.lock().unwrap().remove(&orders[0]) {
                return Ok(arrived_at - approved_at);
            }
            ensure!(
                approved_at.elapsed() < Duration::from_secs(60),
                "order {} never arrived",
                orders[0]
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    // By the clock and not one after another, so that a stall counts against every order that it holds up.
    let ticks = tokio_stream::wrappers::IntervalStream::new(tokio::time::interval(
        Duration::from_millis(500),
    ));
    ticks
        .take(2 * hold.as_secs() as usize)
        .enumerate()
        .map(|(turn, _)| one(turn))
        .buffer_unordered(60)
        .try_collect()
        .await
}
