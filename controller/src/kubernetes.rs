//! The cluster's API server, to which the controller only writes.

use anyhow::{Context, Result};
use reqwest::{Client, Method, StatusCode};
use serde_json::Value;
use std::path::PathBuf;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Cluster {
    /// Write an Event on a pod for each warning and action
    #[arg(long, env = "JANITOR_POD_EVENTS", value_parser = clap::builder::BoolishValueParser::new())]
    pub pod_events: bool,
    /// Set the condition GPUMemoryHeld on each node
    #[arg(long, env = "JANITOR_NODE_CONDITIONS", value_parser = clap::builder::BoolishValueParser::new())]
    pub node_conditions: bool,
    /// The API server [default: that of the pod's cluster]
    #[arg(long, env = "JANITOR_KUBERNETES_URL", value_name = "URL")]
    kubernetes_url: Option<reqwest::Url>,
    /// The folder with the files `token` and `ca.crt`
    #[arg(
        long,
        env = "JANITOR_SERVICE_ACCOUNT",
        default_value = "/var/run/secrets/kubernetes.io/serviceaccount",
        value_name = "DIR"
    )]
    service_account: PathBuf,
}

pub struct Api {
    client: Client,
    url: String,
    token: String,
}

/// A refusal, in the server's words.
#[derive(Debug, thiserror::Error)]
#[error("the API server answered {status}: {message}")]
pub struct Refused {
    pub status: StatusCode,
    pub message: String,
}

impl Cluster {
    /// Fails if a feature is on and cannot work.
    pub fn check(&self) -> Result<()> {
        if self.pod_events || self.node_conditions {
            self.api()
                .context("--pod-events and --node-conditions need a cluster")?;
        }
        Ok(())
    }

    /// Reads the files anew, since the kubelet replaces them.
    pub fn api(&self) -> Result<Api> {
        let read = |name| {
            let file = self.service_account.join(name);
            std::fs::read_to_string(&file)
                .with_context(|| format!("cannot read {}", file.display()))
        };
        let url = self.url()?;
        let roots = match url.starts_with("http:") {
            true => Vec::new(),
            false => reqwest::Certificate::from_pem_bundle(read("ca.crt")?.as_bytes())?,
        };
        let client = Client::builder().tls_certs_only(roots).no_proxy();
        Ok(Api {
            client: client.timeout(DEADLINE).user_agent("gpu-janitor").build()?,
            url,
            token: read("token")?.trim().to_owned(),
        })
    }

    fn url(&self) -> Result<String> {
        if let Some(url) = &self.kubernetes_url {
            return Ok(url.as_str().trim_end_matches('/').to_owned());
        }
        let variable = |name| std::env::var(name).context("this is no pod: give --kubernetes-url");
        let (host, port) = (
            variable("KUBERNETES_SERVICE_HOST")?,
            variable("KUBERNETES_SERVICE_PORT")?,
        );
        Ok(match host.contains(':') {
            true => format!("https://[{host}]:{port}"),
            false => format!("https://{host}:{port}"),
        })
    }
}

impl Api {
    pub async fn create(&self, path: &str, body: Value) -> Result<Result<(), Refused>> {
        self.send(Method::POST, "application/json", path, body)
            .await
    }

    /// Merges into lists by their keys, and so leaves what others have written.
    pub async fn patch(&self, path: &str, body: Value) -> Result<Result<(), Refused>> {
        self.send(
            Method::PATCH,
            "application/strategic-merge-patch+json",
            path,
            body,
        )
        .await
    }

    async fn send(
        &self,
        method: Method,
        kind: &str,
        path: &str,
        body: Value,
    ) -> Result<Result<(), Refused>> {
        let request = self
            .client
            .request(method, format!("{}/api/v1/{path}", self.url));
        let request = request
            .bearer_auth(&self.token)
            .header("content-type", kind);
        let answer = request.body(body.to_string()).send().await?;
        let status = answer.status();
        if status.is_success() {
            return Ok(Ok(()));
        }
        let body: Value = answer.json().await.unwrap_or_default();
        let message = janitor_domain::text::line(body["message"].as_str().unwrap_or_default(), 300);
        Ok(Err(Refused { status, message }))
    }
}

/// Names come from nodes, and go into a URL. This is the widest form that Kubernetes allows.
pub fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    text.bytes().next().is_some_and(is_plain)
        && text
            .bytes()
            .all(|byte| is_plain(byte) || b".-".contains(&byte))
}
