//! Asks the controller about the fleet, for a user of this node who has no certificate.

use super::Local;
use janitor_proto::v1::relay_client::RelayClient;
use janitor_proto::{MOST_MESSAGE_BYTES, Stream};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming, transport::Channel};

pub const MOST_AT_ONCE: usize = 16;
/// So that a user who does not read their answer cannot keep a turn.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Relay {
    pub client: RelayClient<Channel>,
    _turn: OwnedSemaphorePermit,
}

impl Local {
    /// On a connection of its own, so that a slow reader cannot hold up the node's orders.
    pub(super) async fn relay(&self) -> Result<Relay, Status> {
        if self.spool.is_none() {
            return Err(Status::failed_precondition("this machine is in no fleet"));
        }
        let away = || Status::unavailable("this node's agent cannot reach the controller");
        let credentials = self.contact.credentials().ok_or_else(away)?;
        if !self.contact.is_open_to_users() {
            return Err(Status::failed_precondition(
                "the controller's config does not have `open_to_node_users = true`",
            ));
        }
        let turn = self.relay_turns.clone().try_acquire_owned();
        let turn = turn.map_err(|_| {
            Status::resource_exhausted("too many users are asking at once: try again")
        })?;
        let channel = credentials.dial().await.map_err(|_| away())?;
        Ok(Relay {
            client: RelayClient::new(channel).max_decoding_message_size(MOST_MESSAGE_BYTES),
            _turn: turn,
        })
    }
}

impl Relay {
    pub fn pass_on<T: Send + 'static>(self, mut answers: Streaming<T>) -> Stream<T> {
        let (sender, passed) = mpsc::channel(16);
        tokio::spawn(async move {
            let pass = async {
                while let Some(answer) = answers.message().await? {
                    if sender.send(Ok(answer)).await.is_err() {
                        break;
                    }
                }
                Ok(())
            };
            let too_slow = || Err(Status::deadline_exceeded("the answer took over a minute"));
            let ended = tokio::time::timeout(DEADLINE, pass).await;
            drop((self, answers));
            if let Err(status) = ended.unwrap_or_else(|_| too_slow()) {
                let _ = sender.send(Err(status)).await;
            }
        });
        Box::pin(ReceiverStream::new(passed))
    }
}
