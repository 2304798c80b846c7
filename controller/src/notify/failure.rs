use std::time::Duration;

/// Why a notice was not delivered, which decides when it is tried again.
pub enum Failure {
    /// Never. This has the server's answer.
    NoSuchRecipient(String),
    /// The receiver wants nothing at all for this long.
    RetryAfter(Duration),
    /// After a pause that grows with each attempt.
    Other(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::NoSuchRecipient(answer) => write!(out, "{answer}"),
            Self::RetryAfter(wait) => write!(out, "it asks for a pause of {} s", wait.as_secs()),
            Self::Other(error) => write!(out, "{}", error.root_cause()),
        }
    }
}
