//! One agent's link: commits its events, acknowledges them, and passes down its orders.

use super::gate::Caller;
use super::{Answer, Api, trouble};
use crate::access::limits;
use crate::store;
use crate::store::events::Received;
use crate::store::notices::Message;
use crate::store::sessions::{Beat, Opening, Waiting};
use crate::store::{audit, notices, sessions};
use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use janitor_domain::act::order::Progress;
use janitor_domain::record::event::{Event, News};
use janitor_domain::record::history::AuditAction;
use janitor_domain::record::notice::{Kind, Notice};
use janitor_domain::report::capability::Capabilities;
use janitor_domain::report::pending::Countdown;
use janitor_domain::report::{Node, bounds};
use janitor_domain::text;
use janitor_proto::v1::downward::Kind as Down;
use janitor_proto::v1::upward::Kind as Up;
use janitor_proto::{Stream, Wire, secret, v1};
use std::{collections::BTreeMap, time::Duration};
use tokio::sync::{Notify, mpsc};
use tonic::{Code, Request, Response, Status, Streaming};

const MOST_IN_BATCH: usize = 128;
const HELLO_DEADLINE: Duration = Duration::from_secs(10);
/// How long the link that a node has already gets to show that it lives.
const RIVAL_DEADLINE: Duration = Duration::from_secs(7);

struct Session {
    api: Api,
    node: String,
    id: String,
    /// In boxes, since a channel sets room aside for dozens.
    downward: mpsc::Sender<Box<Result<v1::Downward, Status>>>,
    orders_sent: Vec<i64>,
    messages_sent: Vec<i64>,
    /// The policy's version and the labels, from which the terms follow.
    terms_sent: Option<(i32, BTreeMap<String, String>)>,
    countdowns_sent: Option<Vec<Countdown>>,
    trust_sent: Option<v1::Trust>,
    look_sent: i64,
    capabilities: Capabilities,
}

impl Api {
    /// Two agents with one key are copies of one state folder. The one that was here first stays.
    async fn refuse_clone(&self, node: &str, instance: &str) -> Result<(), Status> {
        let has_rival = async || {
            let _turn = self.limiter.links.acquire().await;
            sessions::has_rival(&self.pool, node, instance)
                .await
                .map_err(trouble)
        };
        if !has_rival().await?
            || self
                .look(&[node.to_owned()], false, RIVAL_DEADLINE)
                .await?
                .is_empty()
            || !has_rival().await?
        {
            return Ok(());
        }
        let what = format!("a second agent speaks as {node}, and is refused");
        let why = "its state folder is a clone, or the node's key was stolen".to_owned();
        let tell = async {
            let mut db = self.pool.begin().await?;
            if !audit::is_recent(&mut db, node, AuditAction::ClonedNode.word()).await? {
                audit::AuditRow {
                    node: Some(node),
                    reason: &why,
                    ..audit::AuditRow::new("controller", AuditAction::ClonedNode.word(), &what)
                }
                .write(&mut db)
                .await?;
                let words = [what, why.clone(), format!("janitorctl audit {node}")];
                notices::add(
                    &mut db,
                    &Notice::for_admins(
                        Kind::ClonedNode,
                        Some(node),
                        words,
                        jiff::Timestamp::now(),
                    ),
                )
                .await?;
            }
            anyhow::Ok(db.commit().await?)
        };
        tell.await.map_err(trouble)?;
        Err(Status::already_exists(format!(
            "another agent is connected as {node}, so this state folder is a clone: empty it, and join under this machine's own name"
        )))
    }
}

#[tonic::async_trait]
impl v1::agent_server::Agent for Api {
    type LinkStream = Stream<v1::Downward>;

    async fn link(&self, request: Request<Streaming<v1::Upward>>) -> Answer<Self::LinkStream> {
        let Caller {
            name: node,
            key_digest,
            ..
        } = Caller::of(&request)?;
        let mut upward = super::upward::messages(request);
        let first = tokio::time::timeout(HELLO_DEADLINE, upward.try_next())
            .await
            .unwrap_or(Ok(None))?;
        let Some(Up::Hello(hello)) = first.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument("a link begins with Hello"));
        };
        let (id, agent_version, instance) = (
            secret::random(),
            &text::line(&hello.agent_version, 40),
            &text::line(&hello.instance, 40),
        );
        let capabilities = Capabilities::from_wire(hello.capabilities)?;
        self.refuse_clone(&node, instance).await?;
        let turn = self.limiter.links.acquire().await;
        let opening = Opening {
            node: &node,
            session: &id,
            key_digest: &key_digest,
            instance,
            agent_version,
            capabilities: &capabilities,
        };
        let last_event = sessions::open(&self.pool, opening).await.map_err(trouble)?;
        drop(turn);
        let (downward, outgoing) = mpsc::channel(16);
        let mut session = Session {
            api: self.clone(),
            node,
            id,
            downward,
            orders_sent: Vec::new(),
            messages_sent: Vec::new(),
            terms_sent: None,
            countdowns_sent: None,
            trust_sent: None,
            look_sent: 0,
            capabilities,
        };
        tokio::spawn(async move {
            let wake = session.api.links.open(&session.node, &session.id);
            if let Err(error) = session.run(last_event, upward, &wake).await {
                tracing::info!(node = session.node, "link closed: {error:#}");
                let _ = session
                    .downward
                    .try_send(Box::new(Err(Status::aborted(error.to_string()))));
            }
            session.api.links.close(&session.node, &session.id);
            // If this fails, the node is offline once its heartbeats are missed.
            let _turn = session.api.limiter.links.acquire().await;
            let _ = sessions::close(&session.api.pool, &[(session.node, session.id)]).await;
        });
        let mut answer = Response::<Self::LinkStream>::new(Box::pin(
            tokio_stream::wrappers::ReceiverStream::new(outgoing).map(|message| *message),
        ));
        let version = tonic::metadata::MetadataValue::from_static(env!("CARGO_PKG_VERSION"));
        answer
            .metadata_mut()
            .insert(janitor_proto::VERSION_HEADER, version);
        Ok(answer)
    }

    async fn identify(
        &self,
        request: Request<v1::IdentifyRequest>,
    ) -> Answer<v1::IdentifyResponse> {
        Ok(Response::new(v1::IdentifyResponse {
            node: Caller::of(&request)?.name,
        }))
    }
}

impl Session {
    async fn run(
        &mut self,
        last_event: u64,
        upward: impl futures_util::Stream<Item = Result<v1::Upward, Status>> + Unpin,
        wake: &Notify,
    ) -> Result<()> {
        self.send(Down::Acknowledged(last_event)).await?;
        if self.api.is_advertised {
            self.send(Down::Addresses(v1::Addresses {
                addresses: self.api.addresses.clone(),
            }))
            .await?;
        }
        let (mut upward, rate) = (upward.fuse(), limits::message_rate());
        // The work is boxed, so that a link at rest keeps no room for it.
        loop {
            tokio::select! {
                first = upward.next() => match first {
                    Some(first) => {
                        let arrived = std::iter::from_fn(|| upward.next().now_or_never()?);
                        let batch = Vec::from_iter([first].into_iter().chain(arrived).take(MOST_IN_BATCH));
                        // An agent that floods is only slowed down, since its spool must arrive whole.
                        for _ in &batch {
                            rate.until_ready().await;
                        }
                        Box::pin(self.receive(batch)).await?;
                    }
                    None => return Ok(()),
                },
                () = wake.notified() => Box::pin(self.pass_down()).await?,
            }
        }
    }

    async fn send(&self, kind: Down) -> Result<()> {
        let sent = self
            .downward
            .send_timeout(
                Box::new(Ok(v1::Downward { kind: Some(kind) })),
                HELLO_DEADLINE,
            )
            .await;
        sent.ok().context("the agent hung up, or does not read")
    }

    async fn receive(&mut self, batch: Vec<Result<v1::Upward, Status>>) -> Result<()> {
        let pool = &self.api.pool;
        let (mut events, mut heartbeat, mut look) = (Vec::new(), None, 0);
        for message in batch {
            let message = match message {
                Err(status) if status.code() == Code::OutOfRange => bail!("{}", status.message()),
                message => message.ok().context("the agent hung up")?,
            };
            match message.kind {
                Some(Up::Event(event)) => events.push(decode(event)?),
                Some(Up::Heartbeat(beat)) => (heartbeat, look) = (Some(beat), look.max(beat.look)),
                Some(Up::Progress(progress)) => {
                    let progress = Progress::from_wire(progress)?;
                    store::orders::set_stage(pool, &self.node, progress.order, progress.stage)
                        .await?;
                }
                Some(Up::Told(id)) => {
                    store::notices::delivered(pool, id as i64, &self.node).await?
                }
                Some(Up::Hello(_)) | None => {}
            }
        }
        if !events.is_empty() {
            self.api.counts.received(events.len());
            let turn = self.api.limiter.writers.acquire().await;
            let committed = store::events::commit(pool, &self.node, &self.id, &events).await?;
            drop(turn);
            self.send(Down::Acknowledged(committed)).await?;
        }
        let Some(heartbeat) = heartbeat else {
            return Ok(());
        };
        // One agent's wild figure must not spoil the statement that writes everybody's.
        let beat = Beat {
            node: self.node.clone(),
            session: self.id.clone(),
            last_event: u64::from_wire(heartbeat.last_event)?,
            uptime_ms: u64::from_wire(heartbeat.uptime_ms)?,
            observed_ms: u64::from_wire(heartbeat.observed_ms)?,
        };
        match u64::from_wire(look)? {
            0 => ensure!(
                self.api.links.beat(beat),
                "another link speaks for the node now"
            ),
            look => {
                let _turn = self.api.limiter.links.acquire().await;
                sessions::has_looked(pool, &beat, look).await?;
            }
        }
        Ok(())
    }

    async fn pass_down(&mut self) -> Result<()> {
        let api = self.api.clone();
        let turn = api.limiter.links.acquire().await;
        let messages = self.gather().await?;
        drop(turn);
        for message in messages {
            self.send(message).await?;
        }
        Ok(())
    }

    /// What waits for the node, and has not been sent on this link.
    async fn gather(&mut self) -> Result<Vec<Down>> {
        let (pool, mut all) = (&self.api.pool, Vec::new());
        let waiting = sessions::waiting(pool, &self.node, &self.id).await?;
        let Waiting {
            look_wanted,
            look_full,
            look_done,
            labels,
            policy_version,
            countdowns: sqlx::types::Json(countdowns),
            has_messages,
            has_orders,
        } = waiting
            .context("this key has been revoked, or another link speaks for the node now")?;
        if look_wanted > look_done.max(self.look_sent) {
            self.look_sent = look_wanted;
            let number = look_wanted as u64;
            all.push(if look_full > look_done {
                Down::FullLook(number)
            } else {
                Down::Look(number)
            });
        }
        let terms_follow_from = Some((policy_version, labels.0.clone()));
        if self.terms_sent != terms_follow_from {
            self.terms_sent = terms_follow_from;
            let node = Node {
                name: self.node.clone(),
                labels: labels.0,
                ..Node::default()
            };
            all.push(Down::Terms(
                store::policies::in_force(pool)
                    .await?
                    .terms(&node)
                    .into_wire(),
            ));
        }
        if self.countdowns_sent.as_ref() != Some(&countdowns) {
            self.countdowns_sent = Some(countdowns.clone());
            all.push(Down::ForUsers(v1::ForUsers {
                is_open: self.api.config.open_to_node_users,
                countdowns: countdowns.into_wire(),
            }));
        }
        let trust = self.api.authority.signer().trust();
        if self.trust_sent.as_ref() != Some(&trust) {
            self.trust_sent = Some(trust.clone());
            all.push(Down::Trust(trust));
        }
        if has_messages {
            for Message {
                id,
                body: sqlx::types::Json(body),
            } in notices::for_terminals(pool, &self.node, &self.messages_sent).await?
            {
                self.messages_sent.push(id);
                let (lines, owner) = (
                    self.api.config.lines_of(&body),
                    body.owner.unwrap_or_default(),
                );
                all.push(Down::Message(v1::Message {
                    id: id as u64,
                    owner,
                    uids: body.uids,
                    lines,
                }));
            }
        }
        if has_orders {
            for order in
                store::orders::take_open(pool, &self.node, &self.orders_sent, &self.capabilities)
                    .await?
            {
                self.orders_sent.push(order.id as i64);
                all.push(Down::Order(order.into_wire()));
            }
        }
        Ok(all)
    }
}

/// Fails only for what no agent sends, however new or old: that ends the link.
fn decode(wire: v1::Event) -> Result<Received> {
    let number = u64::from_wire(wire.number)?;
    let event = match Event::from_wire(wire.clone()) {
        Ok(event) => event,
        Err(error) => {
            return Ok(Received::Malformed {
                number,
                cause: error.to_string(),
                text: format!("{wire:?}"),
            });
        }
    };
    if let News::Change(change) = &event.news {
        bounds::check(&change.report).map_err(anyhow::Error::msg)?;
    }
    Ok(Received::Event(Box::new(event)))
}
