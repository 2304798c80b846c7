//! Calls as another program would make them, in plain bytes.

use janitor_domain::record::event::{Change, Event, News};
use janitor_domain::report::Report;
use janitor_proto::credentials::Credentials;
use janitor_proto::token::Token;
use janitor_proto::v1::downward::Kind as Down;
use janitor_proto::v1::upward::Kind as Up;
use janitor_proto::{Wire, credentials, v1};
use janitor_tests::Controller;
use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use std::time::Duration;
use tokio::sync::mpsc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Status, Streaming, transport::Channel};

/// Only keeps a failure from hanging.
pub const DEADLINE: Duration = Duration::from_secs(60);

struct Plain;

impl Codec for Plain {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Plain {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, to: &mut EncodeBuf<'_>) -> Result<(), Status> {
        to.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Plain {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}

async fn open(
    channel: &Channel,
    path: &str,
    messages: impl tokio_stream::Stream<Item = Vec<u8>> + Send + 'static,
) -> Result<Streaming<Bytes>, Status> {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client
        .ready()
        .await
        .map_err(|error| Status::from_error(error.into()))?;
    Ok(client
        .streaming(Request::new(messages), path.parse().unwrap(), Plain)
        .await?
        .into_inner())
}

/// The first answer, if there is one.
pub async fn call(
    channel: &Channel,
    path: &str,
    message: Vec<u8>,
) -> Result<Option<Bytes>, Status> {
    let answer = async {
        open(channel, path, tokio_stream::once(message))
            .await?
            .message()
            .await
    };
    tokio::time::timeout(DEADLINE, answer).await.unwrap()
}

/// With no certificate.
pub async fn stranger(controller: &Controller) -> Channel {
    let Credentials { addresses, ca, .. } = Credentials::load(&controller.config()).unwrap();
    credentials::Controller { addresses, ca }
        .dial(None)
        .await
        .unwrap()
}

/// A node's credentials, with no agent behind them.
pub async fn join(controller: &Controller, node: &str) -> Credentials {
    let (token, key) = (
        Token::decode(&controller.token("")).unwrap(),
        credentials::new_key().unwrap(),
    );
    let signing_request = credentials::signing_request(&key).unwrap();
    let request = v1::JoinRequest {
        secret: token.secret,
        node: node.to_owned(),
        signing_request,
    };
    let mut client =
        v1::enrolment_client::EnrolmentClient::new(token.controller.dial(None).await.unwrap());
    Credentials::granted(
        token.controller,
        key,
        client.join(request).await.unwrap().into_inner(),
    )
    .unwrap()
}

/// The test plays the agent.
pub struct Link {
    upward: mpsc::UnboundedSender<Vec<u8>>,
    downward: Streaming<Bytes>,
    last_event: u64,
}

impl Link {
    /// With a Hello that has no instance.
    pub async fn open(credentials: &Credentials) -> Self {
        let hello = v1::Hello {
            agent_version: "0.0.1".to_owned(),
            ..Default::default()
        };
        let (upward, outgoing) = mpsc::unbounded_channel();
        upward
            .send(
                v1::Upward {
                    kind: Some(Up::Hello(hello)),
                }
                .encode_to_vec(),
            )
            .unwrap();
        let outgoing = tokio_stream::wrappers::UnboundedReceiverStream::new(outgoing);
        let downward = open(
            &credentials.dial().await.unwrap(),
            "/janitor.v1.Agent/Link",
            outgoing,
        )
        .await;
        let mut link = Self {
            upward,
            downward: downward.unwrap(),
            last_event: 0,
        };
        link.last_event = link.acknowledged().await.unwrap();
        link
    }

    pub fn send(&self, bytes: Vec<u8>) {
        self.upward.send(bytes).unwrap();
    }

    pub fn event(&mut self, news: News) -> Vec<u8> {
        self.last_event += 1;
        let event = Event {
            number: self.last_event,
            at: jiff::Timestamp::now(),
            news,
        };
        v1::Upward {
            kind: Some(Up::Event(event.into_wire())),
        }
        .encode_to_vec()
    }

    /// Returns once the controller has committed it, or has closed the link.
    pub async fn tell(&mut self, news: News) -> Result<u64, Status> {
        let event = self.event(news);
        self.send(event);
        self.acknowledged().await
    }

    pub async fn acknowledged(&mut self) -> Result<u64, Status> {
        loop {
            let message = tokio::time::timeout(DEADLINE, self.downward.message())
                .await
                .unwrap()?;
            let message = message.ok_or_else(|| Status::unknown("closed without a word"))?;
            if let Some(Down::Acknowledged(number)) = v1::Downward::decode(message).unwrap().kind {
                return Ok(number);
            }
        }
    }
}

pub fn baseline(report: Report) -> News {
    let report = Report {
        boot_id: "boot".to_owned(),
        at: jiff::Timestamp::now(),
        ..report
    };
    News::Change(Change {
        report,
        baseline: true,
        ended: Vec::new(),
    })
}
