//! Completions and man pages, made from a program's own command line.

use anyhow::{Context, Result};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Manual {
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

impl Manual {
    pub fn write(self, mut program: clap::Command) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                // The generator panics if a write fails.
                let (name, mut script) = (program.get_name().to_owned(), Vec::new());
                clap_complete::generate(shell, &mut program, name, &mut script);
                crate::output::write(&script)
            }
            Self::Manual { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(program, &folder))
                .with_context(|| format!("cannot write to {}", folder.display())),
        }
    }
}
