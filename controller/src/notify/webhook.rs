//! Posts a notice as plain JSON, or in Slack's form.

use super::failure::Failure;
use super::letter::Letter;
use crate::config::{Format, Webhook};
use anyhow::anyhow;
use jiff::Timestamp;
use serde_json::json;
use std::time::Duration;

/// A notice is given up after a day, so a receiver cannot ask for all of that.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub async fn send(hook: &Webhook, letter: &Letter) -> Result<(), Failure> {
    let text = letter.lines.join("\n");
    let body = match hook.format {
        Format::Json => {
            let mut body = json!(letter.notice);
            // A receiver can tell a repeat by its id.
            (body["id"], body["text"]) = (letter.id.into(), text.into());
            body["late"] = letter.is_late.into();
            body
        }
        // A command line must not be able to mention a channel, or pass for a link or for our own words.
        Format::Slack => {
            let escaped = text
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;");
            json!({ "text": escaped, "mrkdwn": false, "unfurl_links": false })
        }
    };
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    // Plain HTTP must work on a host with no root certificates.
    let client = if hook.url.scheme() == "http" {
        client.tls_certs_only([])
    } else {
        client
    }
    .build()?;
    let answer = client
        .post(hook.url.clone())
        .json(&body)
        .send()
        .await
        .map_err(reqwest::Error::without_url)?;
    if answer.status().is_success() {
        return Ok(());
    }
    let header = answer.headers().get(reqwest::header::RETRY_AFTER);
    match header.and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now())) {
        Some(wait) => Err(Failure::RetryAfter(wait)),
        None => Err(anyhow!("it answered {}", answer.status()).into()),
    }
}

/// The header is a number of seconds, or a date.
fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let wait = match header.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = jiff::fmt::rfc2822::parse(header).ok()?;
            date.timestamp().duration_since(now).try_into().ok()?
        }
    };
    Some(Duration::from_secs(
        wait.min(LONGEST_PAUSE).as_secs_f64().ceil() as u64,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let now = "2026-12-25T12:00:00.5Z".parse().unwrap();
        for (header, seconds) in [
            ("120", Some(120)),
            ("Fri, 25 Dec 2026 12:01:30 GMT", Some(90)),
            ("99999999999", Some(3600)),
            ("Fri, 25 Dec 2026 11:00:00 GMT", None),
            ("soon", None),
        ] {
            assert_eq!(
                retry_after(header, now),
                seconds.map(Duration::from_secs),
                "{header}"
            );
        }
    }
}
