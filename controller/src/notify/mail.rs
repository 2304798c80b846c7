//! Sends a notice as plain-text mail.

use super::failure::Failure;
use super::letter::Letter;
use crate::config::Mail;
use janitor_domain::record::notice::Notice;
use janitor_domain::text;
use janitor_proto::secret;
use lettre::{AsyncTransport, Message, message::header::ContentType};
use std::error::Error;

pub fn addresses(settings: &Mail, notice: &Notice) -> Vec<String> {
    let Some(owner) = &notice.owner else {
        return settings
            .admins
            .iter()
            .map(|admin| admin.0.to_string())
            .collect();
    };
    // An owner's name can come from a label that the user set, and must not steer the mail elsewhere.
    let is_plain = owner
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let by_template = || {
        settings
            .address
            .as_ref()
            .filter(|_| is_plain)
            .map(|template| template.replace("{user}", owner))
    };
    settings
        .addresses
        .get(owner)
        .map(|listed| listed.0.to_string())
        .or_else(by_template)
        .into_iter()
        .collect()
}

pub async fn send(settings: &Mail, recipient: &str, letter: &Letter) -> Result<(), Failure> {
    // The notice is in the digest because another fleet, or a restored database, uses the same numbers.
    let digest = secret::short_digest(&format!("{recipient} {}", letter.digest));
    let message_id = format!(
        "<{}.{digest}@{}>",
        letter.id,
        settings.from.0.email.domain()
    );
    let mut message = Message::builder();
    if let Some(reply_to) = &settings.reply_to {
        message = message.reply_to(reply_to.0.clone());
    }
    let message = message
        .message_id(Some(message_id))
        .from(settings.from.0.clone())
        .to(recipient.parse()?)
        .subject(text::line(&letter.lines[0], 120))
        .header(ContentType::TEXT_PLAIN)
        .body(letter.lines.join("\n") + "\n")?;
    let Err(error) = settings.server.send(message).await else {
        return Ok(());
    };
    let answer = error.source().map(ToString::to_string).unwrap_or_default();
    if error.is_permanent() && says_no_such_mailbox(&answer) {
        return Err(Failure::NoSuchRecipient(answer));
    }
    Err(error.into())
}

/// Servers also answer 550 when they will not relay, dislike the sender or suspect spam, all of which an
/// admin can mend. So only the enhanced status code (RFC 3463) counts, or without one, plain words.
fn says_no_such_mailbox(answer: &str) -> bool {
    const WORDS: [&str; 4] = [
        "no such user",
        "no such mailbox",
        "user unknown",
        "unknown user",
    ];
    let answer = answer.to_lowercase();
    if answer.contains("sender") {
        return false;
    }
    match answer.split_whitespace().next() {
        Some(code) if code.starts_with("5.") => matches!(code, "5.1.1" | "5.1.6" | "5.1.10"),
        _ => WORDS.iter().any(|words| answer.contains(words)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_about_the_recipients_mailbox_is_final() {
        for (answer, is_final) in [
            (
                "5.1.1 <x@example.org>: Recipient address rejected: User unknown",
                true,
            ),
            ("No such user here", true),
            ("5.7.1 Relaying denied", false),
            ("5.7.1 unknown user, please authenticate", false),
            (
                "5.1.1 <janitor@example.org>: Sender address rejected: User unknown",
                false,
            ),
            ("Requested action not taken: mailbox unavailable", false),
        ] {
            assert_eq!(says_no_such_mailbox(answer), is_final, "{answer}");
        }
    }
}
