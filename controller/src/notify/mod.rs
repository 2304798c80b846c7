//! Delivers notices. Each receiver has a queue and a loop of its own, so a dead one holds up nothing.
//! Delivery is at least once: a crash just after sending repeats that one message.

mod failure;
mod letter;
mod mail;
mod pod_event;
mod webhook;

use crate::config::Config;
use crate::fleet::counts::Counts;
use crate::fleet::repeat::repeat;
use crate::store::notices::{Delivery, MAIL, POD_EVENT, TERMINAL};
use crate::store::{Pool, notices};
use anyhow::{Result, anyhow, bail};
use failure::Failure;
use janitor_domain::record::notice::{Kind, Notice};
use janitor_domain::record::receipt::{Fate, Receipt};
use jiff::Timestamp;
use letter::Letter;
use std::collections::BTreeSet;
use std::time::Duration;

const SEND_DEADLINE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(500);

/// The channel and the recipient of each.
pub fn receivers(config: &Config, notice: &Notice) -> Vec<(String, String)> {
    let webhooks = config.webhook.iter().filter(|hook| hook.takes(notice));
    let addresses = config
        .mail
        .iter()
        .flat_map(|settings| mail::addresses(settings, notice));
    let is_for_terminals = config.terminals
        && notice.owner.is_some()
        && notice.pod.is_none()
        && notice.kind != Kind::Parking;
    let pod = notice.pod.as_ref().filter(|_| config.cluster.pod_events);
    let node = notice.node.clone().filter(|_| is_for_terminals);
    let all = webhooks
        .map(|hook| (hook.channel(), String::new()))
        .chain(addresses.map(|address| (MAIL.to_owned(), address)))
        .chain(pod.map(|pod| {
            (
                POD_EVENT.to_owned(),
                format!("{}/{}", pod.namespace, pod.name),
            )
        }))
        .chain(node.map(|node| (TERMINAL.to_owned(), node)));
    BTreeSet::from_iter(all).into_iter().collect()
}

/// Never returns.
pub async fn deliver(pool: &Pool, config: &Config, counts: &Counts) {
    let webhooks = config.webhook.iter().map(|hook| hook.channel());
    let mail = config.mail.as_ref().map(|_| MAIL.to_owned());
    let pod_events = config.cluster.pod_events.then(|| POD_EVENT.to_owned());
    let channels = BTreeSet::from_iter(webhooks.chain(mail).chain(pod_events));
    let loops = channels.iter().map(|channel| async move {
        let task = match channel.as_str() {
            MAIL => "deliver to the mail server".to_owned(),
            POD_EVENT => "write Events on pods".to_owned(),
            webhook => format!("deliver to {}", config.channel_name(webhook)),
        };
        repeat(PAUSE, &task, || drain(pool, config, counts, channel)).await;
    });
    futures_util::future::join_all(loops).await;
    std::future::pending().await
}

/// Sends a notice straight to each receiver of such an owner's, or of the admins', whatever kinds it takes.
pub async fn test(config: &Config, by: &str, owner: Option<String>) -> Vec<Receipt> {
    let words = [
        "this is a test notice".to_owned(),
        format!("{by} asked for it"),
        "nothing".to_owned(),
    ];
    let notice = Notice {
        owner,
        ..Notice::for_admins(Kind::Test, None, words, Timestamp::now())
    };
    let letter = Letter::new(config, 0, &notice);
    let receipt = |channel: &str, recipient: &str, fate: Fate, detail: String| Receipt {
        at: notice.when,
        channel: config.channel_name(channel),
        recipient: recipient.to_owned(),
        kind: notice.kind.to_string(),
        owner: notice.owner.clone(),
        what: notice.what.clone(),
        result: fate.to_string(),
        detail,
    };
    let receivers = receivers(config, &notice);
    let sending = receivers.iter().map(async |(channel, recipient)| {
        match send(config, channel, recipient, &letter).await {
            Ok(()) => receipt(channel, recipient, Fate::Delivered, String::new()),
            Err(failure) => receipt(channel, recipient, Fate::Failed, failure.to_string()),
        }
    });
    let mut all = futures_util::future::join_all(Vec::from_iter(sending)).await;
    if config.mail.is_some() && receivers.iter().all(|(channel, _)| channel != MAIL) {
        all.push(receipt(
            MAIL,
            "",
            Fate::Failed,
            "[mail] gives no address for them".to_owned(),
        ));
    }
    all
}

async fn send(
    config: &Config,
    channel: &str,
    recipient: &str,
    letter: &Letter,
) -> Result<(), Failure> {
    let hook = config.webhook.iter().find(|hook| hook.channel() == channel);
    let sending = async {
        match (hook, &config.mail) {
            _ if channel == POD_EVENT => pod_event::send(&config.cluster, letter).await,
            (Some(hook), _) => webhook::send(hook, letter).await,
            (None, Some(settings)) => mail::send(settings, recipient, letter).await,
            (None, None) => Err(anyhow!("the config has no such receiver").into()),
        }
    };
    let sent = tokio::time::timeout(SEND_DEADLINE, sending).await;
    sent.unwrap_or_else(|_| Err(anyhow!("no answer in {} s", SEND_DEADLINE.as_secs()).into()))
}

/// Sends what is due on one channel, until a delivery fails.
async fn drain(pool: &Pool, config: &Config, counts: &Counts, channel: &str) -> Result<()> {
    while let Some(delivery) = notices::claim(pool, channel, SEND_DEADLINE * 2).await? {
        let Delivery { id, recipient, .. } = &delivery;
        let Some(letter) = Letter::of_delivery(config, channel, &delivery) else {
            notices::close(
                pool,
                *id,
                recipient,
                Fate::Dropped,
                "its job had gone before it could be sent",
            )
            .await?;
            continue;
        };
        let Err(failure) = send(config, channel, recipient, &letter).await else {
            let fate = if letter.is_late {
                Fate::Late
            } else {
                Fate::Delivered
            };
            notices::close(pool, *id, recipient, fate, "").await?;
            continue;
        };
        if let Failure::NoSuchRecipient(answer) = &failure {
            notices::give_up(pool, channel, &delivery, answer).await?;
            counts.gave_up_notices(1);
            continue;
        }
        if let Failure::RetryAfter(wait) = failure {
            notices::pause_channel(pool, channel, wait).await?;
        }
        notices::postpone(pool, *id, &failure.to_string()).await?;
        bail!("{failure}");
    }
    Ok(())
}
