//! The task that dials the controller: events and heartbeats go up, orders come down.

use super::contact::Contact;
use super::enrol::CREDENTIALS_FILE;
use super::spool::Spool;
use crate::act::executor::Executor;
use crate::act::restraints::Restraints;
use crate::host::state::StateDir;
use crate::watch::Depth;
use crate::watch::observer::{Look, Observer};
use anyhow::{Context, Result, anyhow};
use janitor_domain::act::order::Order;
use janitor_domain::judge::FULL_WINDOW_MS;
use janitor_domain::report::capability::Capabilities;
use janitor_proto::backoff::Backoff;
use janitor_proto::credentials::Credentials;
use janitor_proto::v1::downward::Kind as Down;
use janitor_proto::v1::upward::Kind as Up;
use janitor_proto::{Wire, backoff, credentials, v1};
use std::path::Path;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

const HEARTBEAT: Duration = Duration::from_secs(5);
const GREETING_DEADLINE: Duration = Duration::from_secs(60);
const RENEWAL_PAUSE: Duration = Duration::from_secs(600);
const TRUST_PAUSE: Duration = Duration::from_secs(20);
const MOST_ADDRESSES: usize = 8;

pub struct Uplink<'a> {
    pub credentials: Credentials,
    /// From `--controller`. They take the place of those in the credentials.
    pub addresses: &'a [String],
    pub state: &'a StateDir,
    pub dev_root: &'a Path,
    pub observer: &'a Observer,
    pub restraints: &'a Restraints,
    pub executor: &'a Executor,
    pub spool: &'a Spool,
    pub contact: &'a Contact,
    /// That of the controller on the last link.
    pub controller_version: Option<Vec<u8>>,
}

/// The controller no longer takes this node's certificate.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0}: to join again, restart the agent with a new token from `janitorctl token create --replace`"
)]
struct Rejected(String);

fn lost(status: tonic::Status) -> anyhow::Error {
    let cause = janitor_proto::cause(&status);
    if status.code() == tonic::Code::Unauthenticated || cause.contains("CertificateExpired") {
        return Rejected(cause).into();
    }
    anyhow!("lost the controller: {cause}")
}

impl Uplink<'_> {
    /// Returns only if the certificate is rejected, and there is a new token to try.
    pub async fn run(mut self, has_new_token: bool) {
        let (mut backoff, instance) = (Backoff::default(), janitor_proto::secret::random());
        for attempt in 0.. {
            let started = Instant::now();
            let Err(error) = self.link(attempt, &instance).await;
            if self.contact.is_connected() {
                backoff.forget_cause();
            }
            self.contact.set_credentials(None);
            if has_new_token && error.is::<Rejected>() {
                return;
            }
            if started.elapsed() > 3 * backoff::LONGEST {
                backoff = Backoff::default();
            }
            backoff.wait(&format!("{error:#}")).await;
        }
    }

    /// Each attempt begins at the next address, since one may answer and yet not serve.
    fn addresses_in_turn(&self, attempt: usize) -> Vec<String> {
        let mut addresses = if self.addresses.is_empty() {
            &self.credentials.addresses
        } else {
            self.addresses
        }
        .to_vec();
        let first = attempt % addresses.len().max(1);
        addresses.rotate_left(first);
        addresses
    }

    async fn dial(&self, attempt: usize) -> Result<Channel> {
        let dialled = self
            .credentials
            .dial_at(self.addresses_in_turn(attempt))
            .await;
        dialled.map_err(|error| {
            if error.wrong_pin {
                Rejected(error.to_string()).into()
            } else {
                error.into()
            }
        })
    }

    async fn link(&mut self, attempt: usize, instance: &str) -> Result<Infallible> {
        let channel = self.dial(attempt).await?;
        let mut client = v1::agent_client::AgentClient::new(channel.clone())
            .max_decoding_message_size(janitor_proto::MOST_MESSAGE_BYTES);
        let (upward, outgoing) = mpsc::channel(16);
        let link = Link {
            upward,
            sent: 0,
            beat_at: Instant::now(),
            uptime_ms: 0,
        };
        link.send(Up::Hello(v1::Hello {
            agent_version: crate::VERSION.to_owned(),
            instance: instance.to_owned(),
            capabilities: Capabilities::ours().into_wire(),
        }))
        .await?;
        let greeting = async {
            let answer = client.link(ReceiverStream::new(outgoing)).await?;
            self.note_version(answer.metadata());
            let mut downward = answer.into_inner();
            Ok((
                downward.message().await?.and_then(|message| message.kind),
                downward,
            ))
        };
        let Ok(greeting) = tokio::time::timeout(GREETING_DEADLINE, greeting).await else {
            anyhow::bail!("the controller did not greet us")
        };
        let (Some(Down::Acknowledged(cursor)), downward) = greeting.map_err(lost)? else {
            anyhow::bail!("the controller did not greet us")
        };
        tracing::info!("connected to the controller");
        self.contact.set_credentials(Some(Credentials {
            addresses: self.addresses_in_turn(attempt),
            ..self.credentials.clone()
        }));
        self.spool.acknowledge(cursor);
        self.converse(link, downward, channel).await
    }

    /// An older controller has dropped the fields that it did not know, so its successor is told everything.
    fn note_version(&mut self, metadata: &tonic::metadata::MetadataMap) {
        let version = metadata.get(janitor_proto::VERSION_HEADER);
        let version = version.map_or(Vec::new(), |it| it.as_bytes().to_vec());
        if self
            .controller_version
            .replace(version.clone())
            .is_some_and(|last| last != version)
        {
            let observer = self.observer.clone();
            tokio::spawn(async move { observer.tell_all().await });
        }
    }

    async fn converse(
        &mut self,
        mut link: Link,
        mut downward: tonic::Streaming<v1::Downward>,
        channel: Channel,
    ) -> Result<Infallible> {
        let (executor, observer, spool) = (self.executor, self.observer, self.spool);
        let (looked, mut looks) = mpsc::unbounded_channel();
        let look_again = |number: u64, depth| {
            let (observer, looked) = (observer.clone(), looked.clone());
            tokio::spawn(async move {
                let look = match depth {
                    Depth::Full => observer.full_look_for_controller().await,
                    _ => observer.measured(depth, FULL_WINDOW_MS).await,
                };
                looked.send((number, look))
            });
        };
        look_again(0, Depth::Routine);
        let (mut updates, mut renew_at) = (observer.updates(), Instant::now());
        // What the controller last said of its CAs, until the credentials agree with it.
        let (mut trust, mut follow_at) = (None, Instant::now());
        loop {
            tokio::select! {
                message = downward.message() => match message.map_err(lost)?.context("the controller closed the link")?.kind {
                    Some(Down::Acknowledged(number)) => spool.acknowledge(number),
                    Some(Down::Look(number)) => look_again(number, Depth::Quick),
                    Some(Down::FullLook(number)) => look_again(number, Depth::Full),
                    Some(Down::Order(order)) => relay(executor, order, link.upward.clone()),
                    Some(Down::Terms(terms)) => self.restraints.set_terms(Wire::from_wire(terms)?),
                    Some(Down::Message(message)) => tell(self.dev_root, message, link.upward.clone()),
                    Some(Down::Addresses(told)) => warn(self.learn(told.addresses)),
                    Some(Down::ForUsers(told)) => self.contact.learn(told.is_open, Wire::from_wire(told.countdowns).unwrap_or_default()),
                    Some(Down::Trust(told)) => (trust, follow_at) = (Some(told), Instant::now()),
                    None => {}
                },
                () = spool.grown.notified() => link.flush(spool).await?,
                Some((number, look)) = looks.recv() => link.beat(spool, &look, number).await?,
                // Policy's waiting times advance with the heartbeat.
                () = link.beat_is_due(&mut updates) => link.beat(spool, &observer.latest(), 0).await?,
                () = tokio::time::sleep_until(renew_at) => renew_at = Instant::now() + self.renew(channel.clone()).await,
                () = tokio::time::sleep_until(follow_at), if trust.is_some() => follow_at = self.follow(channel.clone(), &mut trust).await,
            }
        }
    }

    /// Returns how long to wait before the next try.
    async fn renew(&mut self, channel: Channel) -> Duration {
        let renewed = self
            .credentials
            .renew(channel)
            .await
            .and_then(|renewed| if renewed { self.save() } else { Ok(()) });
        let due_in = self
            .credentials
            .renew_after
            .and_then(|due| due.duration_since(jiff::Timestamp::now()).try_into().ok());
        warn(renewed.context("cannot renew the certificate"));
        due_in
            .unwrap_or(RENEWAL_PAUSE)
            .clamp(Duration::from_secs(1), RENEWAL_PAUSE)
    }

    /// Clears `trust` once it has been followed. Returns when to try again otherwise.
    async fn follow(&mut self, channel: Channel, trust: &mut Option<v1::Trust>) -> Instant {
        if let Some(told) = trust {
            let file = self.state.path(CREDENTIALS_FILE);
            let save = |moved: &Credentials| {
                moved.save(&file)?;
                tracing::info!("saved the controller's change of CA");
                Ok(())
            };
            match self.credentials.follow(channel, told, save).await {
                Ok(()) => *trust = None,
                Err(error) => tracing::warn!("cannot follow the change of CA: {error:#}"),
            }
            self.share_credentials();
        }
        Instant::now() + TRUST_PAUSE
    }

    /// Earlier addresses stay as a last resort, since a controller may be told a wrong one.
    fn learn(&mut self, mut addresses: Vec<String>) -> Result<()> {
        addresses.retain(|address| credentials::parse_address(address).is_ok());
        let earlier = self
            .credentials
            .addresses
            .iter()
            .filter(|old| !addresses.contains(old))
            .cloned()
            .collect::<Vec<_>>();
        addresses.extend(earlier);
        addresses.truncate(MOST_ADDRESSES);
        if std::mem::replace(&mut self.credentials.addresses, addresses)
            == self.credentials.addresses
        {
            Ok(())
        } else {
            self.save()
        }
    }

    fn save(&self) -> Result<()> {
        self.share_credentials();
        self.credentials.save(&self.state.path(CREDENTIALS_FILE))
    }

    fn share_credentials(&self) {
        let in_use = self.contact.credentials().map(|it| Credentials {
            addresses: it.addresses,
            ..self.credentials.clone()
        });
        self.contact.set_credentials(in_use);
    }
}

fn warn(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("{error:#}");
    }
}

struct Link {
    upward: mpsc::Sender<v1::Upward>,
    sent: u64,
    beat_at: Instant,
    /// Of the last heartbeat.
    uptime_ms: u64,
}

impl Link {
    async fn beat_is_due(&self, updates: &mut watch::Receiver<Arc<Look>>) {
        let urgent = updates
            .wait_for(|look| look.is_urgent() && look.report.uptime_ms > self.uptime_ms + 500);
        let _ = tokio::time::timeout_at(self.beat_at + HEARTBEAT, urgent).await;
    }

    async fn send(&self, kind: Up) -> Result<()> {
        self.upward
            .send(v1::Upward { kind: Some(kind) })
            .await
            .map_err(|_| anyhow!("lost the controller"))
    }

    async fn flush(&mut self, spool: &Spool) -> Result<()> {
        loop {
            let events = spool.after(self.sent, 64);
            let Some(last) = events.last() else {
                return Ok(());
            };
            self.sent = last.number;
            for event in events {
                self.send(Up::Event(event.into_wire())).await?;
            }
        }
    }

    async fn beat(&mut self, spool: &Spool, look: &Look, number: u64) -> Result<()> {
        self.flush(spool).await?;
        (self.beat_at, self.uptime_ms) = (Instant::now(), look.report.uptime_ms);
        let Look {
            report, last_event, ..
        } = look;
        self.send(Up::Heartbeat(v1::Heartbeat {
            last_event: *last_event,
            uptime_ms: report.uptime_ms,
            observed_ms: report.observed_ms,
            look: number,
        }))
        .await
    }
}

/// The outcome itself travels through the spool, which outlasts this link.
fn relay(executor: &Executor, order: v1::Order, upward: mpsc::Sender<v1::Upward>) {
    let key = janitor_domain::text::line(&order.key, 200);
    let order = match Order::from_wire(order) {
        Ok(order) => order,
        // To drop the link would only make the controller send the order again.
        Err(error) => {
            let why = format!("this node's agent cannot read the order ({error}): upgrade it");
            return drop(executor.refuse(&key, why));
        }
    };
    let mut progress = executor.submit(order);
    tokio::spawn(async move {
        while progress.changed().await.is_ok() {
            let now = progress.borrow_and_update().clone();
            if now.outcome.is_some()
                || upward
                    .send(v1::Upward {
                        kind: Some(Up::Progress(now.into_wire())),
                    })
                    .await
                    .is_err()
            {
                return;
            }
        }
    });
}

fn tell(dev_root: &Path, message: v1::Message, upward: mpsc::Sender<v1::Upward>) {
    let dev_root = dev_root.to_owned();
    tokio::task::spawn_blocking(move || {
        crate::host::terminals::tell(&dev_root, &message.owner, message.uids, &message.lines);
        let _ = upward.blocking_send(v1::Upward {
            kind: Some(Up::Told(message.id)),
        });
    });
}
