//! The controller's config file.

use crate::kubernetes::Cluster;
use anyhow::{Context, Result, anyhow, ensure};
use janitor_domain::record::notice::{Kind, Notice};
use janitor_domain::record::usage::Key;
use janitor_domain::text::settings;
use janitor_domain::text::units::Span;
use lettre::{Address, AsyncSmtpTransport, Tokio1Executor, message::Mailbox};
use serde::{Deserialize, Deserializer, de::Error};
use std::{collections::BTreeMap, num::NonZeroU16, num::NonZeroUsize, path::Path};

pub const DEFAULT_FILE: &str = "/etc/gpu-janitor/controller.toml";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The admins hear of a node that has been silent for this long.
    pub silent_after: Span,
    pub terminals: bool,
    pub webhook: Vec<Webhook>,
    pub mail: Option<Mail>,
    pub keep_history: Span,
    pub certificate_lifetime: Span,
    /// Where people's browsers reach the web page, if that is through a proxy.
    #[serde(deserialize_with = "some_web_url")]
    pub web_url: Option<reqwest::Url>,
    /// Whether any user of any node may read a part of the fleet, with no certificate.
    pub open_to_node_users: bool,
    /// The site's own lines, at the end of every notice to an owner.
    pub notice_text: String,
    pub metrics: Metrics,
    pub limits: Limits,
    /// From the command line.
    #[serde(skip)]
    pub cluster: Cluster,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "metric_keys")]
    pub by: Vec<Key>,
    /// For each of those.
    pub most_names: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            by: Vec::new(),
            most_names: 100,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: NonZeroUsize,
    pub connections_per_address: NonZeroUsize,
    /// Each second, with one key, and from one address with none. A burst may be ten times as many.
    pub calls_per_key: NonZeroU16,
    pub calls_per_address: NonZeroU16,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |number| NonZeroUsize::new(number).expect("it is not 0");
        let rate = |number| NonZeroU16::new(number).expect("it is not 0");
        Self {
            connections: limit(30_000),
            connections_per_address: limit(1024),
            calls_per_key: rate(500),
            calls_per_address: rate(200),
        }
    }
}

janitor_domain::words! {
    #[derive(Default)]
    Format as "format" {
        #[default]
        Json = "json",
        Slack = "slack",
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    #[serde(deserialize_with = "web_url")]
    pub url: reqwest::Url,
    #[serde(default)]
    pub format: Format,
    /// Absent means both.
    to: Option<Audience>,
    /// None means all.
    #[serde(default, deserialize_with = "settings::one_or_many")]
    kinds: Vec<Kind>,
    /// Only the notices to these owners.
    #[serde(default, deserialize_with = "settings::one_or_many")]
    users: Vec<String>,
}

janitor_domain::words! {
    Audience as "audience" {
        Admins = "admins",
        Owners = "owners",
    }
}

impl Webhook {
    /// Its queue's name. The URL is often a secret, so that is not stored.
    pub fn channel(&self) -> String {
        let digest = janitor_proto::secret::short_digest(&format!("{} {}", self.format, self.url));
        format!("webhook {digest}")
    }

    pub fn takes(&self, notice: &Notice) -> bool {
        let owner = notice.owner.as_ref();
        self.to
            .is_none_or(|to| (to == Audience::Owners) == owner.is_some())
            && (self.kinds.is_empty()
                || self.kinds.contains(&notice.kind)
                || notice.kind == Kind::Test)
            && (self.users.is_empty() || owner.is_some_and(|owner| self.users.contains(owner)))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    #[serde(deserialize_with = "smtp_url")]
    pub server: AsyncSmtpTransport<Tokio1Executor>,
    pub from: Recipient,
    pub reply_to: Option<Recipient>,
    /// Such as `{user}@example.org`. Without it, only the owners in `addresses` get mail.
    #[serde(default, deserialize_with = "template")]
    pub address: Option<String>,
    #[serde(default)]
    pub addresses: BTreeMap<String, Recipient>,
    #[serde(default, deserialize_with = "settings::one_or_many")]
    pub admins: Vec<Recipient>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Recipient(pub Mailbox);

impl TryFrom<String> for Recipient {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| "this is not a mail address: write one such as \"ops@example.org\"")
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            silent_after: Span::minutes(5),
            terminals: true,
            webhook: Vec::new(),
            mail: None,
            keep_history: Span::hours(400 * 24),
            certificate_lifetime: Span::hours(365 * 24),
            web_url: None,
            open_to_node_users: false,
            notice_text: String::new(),
            metrics: Metrics::default(),
            limits: Limits::default(),
            cluster: Cluster::default(),
        }
    }
}

impl Config {
    /// "webhook 2" for the second in this file.
    pub fn channel_name(&self, channel: &str) -> String {
        match self
            .webhook
            .iter()
            .position(|hook| hook.channel() == channel)
        {
            Some(position) => format!("webhook {}", position + 1),
            None if channel.starts_with("webhook ") => "a former webhook".to_owned(),
            None => channel.to_owned(),
        }
    }

    pub fn lines_of(&self, notice: &Notice) -> Vec<String> {
        let own = self
            .notice_text
            .trim()
            .lines()
            .filter(|_| notice.owner.is_some());
        let own = own.map(|line| janitor_domain::text::line(line, 500));
        notice.lines().into_iter().chain(own).collect()
    }

    pub fn load(file: Option<&Path>) -> Result<Self> {
        // Fails only if there is a provider already.
        #[allow(
            deprecated,
            reason = "tonic and sqlx use ring too, and it builds with a C compiler alone"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let Some(file) = file.or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists())) else {
            return Ok(Self::default());
        };
        let bytes =
            std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let config: Self = settings::decode(&bytes)
            .and_then(|text| settings::parse(&text))
            .map_err(|flaw| anyhow!("{}, {flaw}", file.display()))?;
        // "6m" meant as months would delete history for good.
        ensure!(
            config.keep_history >= Span::hours(24),
            "{}: keep_history must be at least 1d",
            file.display()
        );
        ensure!(
            (Span::seconds(10)..=Span::hours(36_500 * 24)).contains(&config.certificate_lifetime),
            "{}: certificate_lifetime must be from 10s to 36500d",
            file.display()
        );
        Ok(config)
    }
}

fn metric_keys<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Key>, D::Error> {
    let keys = settings::one_or_many::<_, String>(from)?;
    let parse = |key: &String| {
        janitor_domain::text::words::parse("grouping", key, &[Key::User, Key::Team, Key::Job])
    };
    keys.iter()
        .map(parse)
        .collect::<Result<_, _>>()
        .map_err(D::Error::custom)
}

// These complaints never repeat the URL, which may hold a secret.

fn web_url<'de, D: Deserializer<'de>>(from: D) -> Result<reqwest::Url, D::Error> {
    let url = reqwest::Url::parse(&String::deserialize(from)?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| D::Error::custom("write a URL that starts with https:// or http://"))
}

fn some_web_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<reqwest::Url>, D::Error> {
    web_url(from).map(Some)
}

fn smtp_url<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<AsyncSmtpTransport<Tokio1Executor>, D::Error> {
    smtp_server(&String::deserialize(from)?).map_err(|_| {
        D::Error::custom(
            "write a server such as \"smtp://localhost:25\" or \"smtps://USER:PASSWORD@HOST\"",
        )
    })
}

/// With a password, a plain `smtp://` uses STARTTLS if the server offers it. Without one it does not,
/// since a local relay seldom has a certificate that can be verified.
fn smtp_server(text: &str) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
    let mut url = reqwest::Url::parse(text)?;
    let says_tls = url.scheme() != "smtp" || url.query_pairs().any(|(key, _)| key == "tls");
    if url.password().is_some() && !says_tls {
        // That option would change the default port to 587.
        let _ = url.set_port(url.port().or(Some(lettre::transport::smtp::SMTP_PORT)));
        url.query_pairs_mut().append_pair("tls", "opportunistic");
    }
    Ok(AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())?.build())
}

fn template<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(from)?;
    let is_sound =
        text.contains("{user}") && text.replace("{user}", "x").parse::<Address>().is_ok();
    if is_sound {
        Ok(Some(text))
    } else {
        Err(D::Error::custom(
            "write a template such as \"{user}@example.org\"",
        ))
    }
}
