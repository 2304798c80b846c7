//! Checks the config file, and starts nothing.

use crate::config::Config;
use anyhow::Result;
use janitor_program::output;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Check {
    /// [default: that of --config]
    file: Option<PathBuf>,
    /// Settings in TOML [default: /etc/gpu-janitor/controller.toml]
    #[arg(long, env = "JANITOR_CONTROLLER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(Check { file, config }: Check) -> Result<()> {
    let file = file
        .or(config)
        .unwrap_or(crate::config::DEFAULT_FILE.into());
    let config = Config::load(Some(&file))?;
    let webhooks = janitor_domain::text::count(config.webhook.len(), "webhook");
    let mail = if config.mail.is_some() {
        "mail"
    } else {
        "no mail"
    };
    output::line(&format!(
        "{} is sound, with {webhooks} and {mail}",
        file.display()
    ))?;
    if config
        .mail
        .as_ref()
        .is_some_and(|mail| mail.admins.is_empty())
    {
        eprintln!("warning: [mail] has no `admins`, so no admin gets mail");
    }
    if config
        .mail
        .as_ref()
        .is_some_and(|mail| mail.address.is_none() && mail.addresses.is_empty())
    {
        eprintln!("warning: [mail] has no `address`, so no owner gets mail");
    }
    Ok(())
}
