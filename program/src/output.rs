//! Standard output, whose reader may stop reading: `head`, or a parent that has ended.

use anyhow::{Context, Result};
use std::io::{ErrorKind, Write};

/// A reader that has gone is no failure. So this is not for output that must arrive, such as a backup.
pub fn write(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// As [`write`], and it ends the line.
pub fn line(text: &str) -> Result<()> {
    write(format!("{text}\n").as_bytes())
}
