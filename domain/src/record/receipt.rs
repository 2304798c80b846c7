//! What has become of a notice on its way to one receiver.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

crate::words! {
    Fate as "result" {
        /// It is being tried again.
        Waiting = "waiting",
        Delivered = "delivered",
        /// Delivered, with a line that says how late.
        Late = "late",
        /// A warning whose job had gone before it could be sent.
        Dropped = "dropped",
        Failed = "failed",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub at: Timestamp,
    pub channel: String,
    pub recipient: String,
    pub kind: String,
    pub owner: Option<String>,
    pub what: String,
    /// A `Fate`. It is text, since a newer controller may have more.
    pub result: String,
    pub detail: String,
}
