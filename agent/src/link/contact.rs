//! What the link shares with the node's socket: how to reach the controller, and what it last said for
//! the node's users.

use janitor_domain::report::pending::Countdown;
use janitor_proto::credentials::Credentials;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Contact(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// With the address in use first. `None` while the link is down.
    credentials: Option<Credentials>,
    is_open_to_users: bool,
    countdowns: Vec<Countdown>,
}

impl Contact {
    pub fn is_connected(&self) -> bool {
        self.0.lock().credentials.is_some()
    }

    pub fn credentials(&self) -> Option<Credentials> {
        self.0.lock().credentials.clone()
    }

    pub fn set_credentials(&self, credentials: Option<Credentials>) {
        self.0.lock().credentials = credentials;
    }

    /// It stands while the link is down, since policy goes on where it left off once the link is back.
    pub fn learn(&self, is_open_to_users: bool, countdowns: Vec<Countdown>) {
        let mut known = self.0.lock();
        (known.is_open_to_users, known.countdowns) = (is_open_to_users, countdowns);
    }

    pub fn is_open_to_users(&self) -> bool {
        self.0.lock().is_open_to_users
    }

    pub fn countdowns(&self) -> Vec<Countdown> {
        self.0.lock().countdowns.clone()
    }
}
