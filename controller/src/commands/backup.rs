//! Dumps and restores the private Postgres, as plain SQL that any later Postgres reads.

use crate::store;
use crate::store::audit::AuditRow;
use crate::store::postgres::{self, Private};
use anyhow::{Context, Result, ensure};
use janitor_domain::record::history::AuditAction;
use std::fs::File;
use std::io::{IsTerminal, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const SECRET: &str = "it holds the CA's key unless the site has its own, so keep it secret";

#[derive(clap::Args)]
pub struct Dump {
    #[arg(long, env = "JANITOR_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// The dump. With `-`, backup writes to standard output, and restore reads standard input
    pub file: PathBuf,
}

fn is_stream(file: &Path) -> bool {
    file.as_os_str() == "-"
}

pub async fn backup(Dump { data_dir, file }: &Dump) -> Result<()> {
    if is_stream(file) {
        ensure!(
            !std::io::stdout().is_terminal(),
            "the dump is a secret, and standard output is a terminal: pipe it, or name a file"
        );
        dump_to(&Private::reach(data_dir).await?, Stdio::inherit())?;
        eprintln!("wrote the dump to standard output; {SECRET}");
        return Ok(());
    }
    // The dump takes the name's place, which must not happen to such as /dev/stdout.
    let is_plain = std::fs::symlink_metadata(file)
        .ok()
        .is_none_or(|old| old.is_file());
    ensure!(
        is_plain,
        "{} is not a plain file: name one, or give - for standard output",
        file.display()
    );
    let private = Private::reach(data_dir).await?;
    janitor_proto::private_file::write_with(file, |draft| {
        dump_to(&private, draft.try_clone()?.into())
    })?;
    eprintln!("wrote {}; {SECRET}", file.display());
    Ok(())
}

fn dump_to(private: &Private, output: Stdio) -> Result<()> {
    run(private
        .client("pg_dump")
        .args(["--no-owner", "--no-privileges"])
        .stdout(output))
}

/// Into a draft folder first, so that a failure leaves nothing that could pass for the fleet.
pub async fn restore(Dump { data_dir, file }: &Dump) -> Result<()> {
    let (dump, source) = if is_stream(file) {
        (copy_of_input(data_dir)?, "standard input".to_owned())
    } else {
        let dump = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        (dump, file.display().to_string())
    };
    ensure!(
        is_whole(&dump).unwrap_or(false),
        "{source} is not a whole dump from `janitor-controller backup`"
    );
    let _lock = postgres::lock_data_folder(data_dir)?
        .with_context(|| format!("a controller is running on {}", data_dir.display()))?;
    let target = data_dir.join(postgres::FOLDER);
    ensure!(
        !target.exists(),
        "{} exists: move it away, or choose a new --data-dir",
        target.display()
    );
    let draft = data_dir.join("restoring");
    let _ = std::fs::remove_dir_all(&draft);
    let filled = fill(&draft, dump, &source)
        .await
        .and_then(|()| Ok(std::fs::rename(draft.join(postgres::FOLDER), target)?));
    let _ = std::fs::remove_dir_all(&draft);
    filled?;
    eprintln!(
        "restored; revoke again whoever was revoked since the dump, and see that the policy and people's limits are those you want"
    );
    Ok(())
}

/// In a file with no name, since the dump's end must be seen before any of it is loaded.
fn copy_of_input(data_dir: &Path) -> Result<File> {
    ensure!(
        !std::io::stdin().is_terminal(),
        "standard input is a terminal: pipe the dump in, or name its file"
    );
    janitor_proto::private_file::create_folder(data_dir)?;
    let path = data_dir.join(format!("input-{}", janitor_proto::secret::random()));
    let copy = || {
        let mut file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
        std::fs::remove_file(&path)?;
        std::io::copy(&mut std::io::stdin(), &mut file)?;
        file.rewind().map(|()| file)
    };
    copy().with_context(|| format!("cannot copy standard input to {}", data_dir.display()))
}

/// A dump that was cut between two statements would load without complaint.
fn is_whole(dump: &File) -> Result<bool> {
    let length = dump.metadata()?.len();
    let mut tail = vec![0; length.min(512) as usize];
    std::os::unix::fs::FileExt::read_exact_at(dump, &mut tail, length.saturating_sub(512))?;
    Ok(String::from_utf8_lossy(&tail).contains("database dump complete"))
}

async fn fill(data_dir: &Path, dump: File, source: &str) -> Result<()> {
    let private = Private::start(data_dir).await?;
    let flags = [
        "--no-psqlrc",
        "--quiet",
        "--single-transaction",
        "--set=ON_ERROR_STOP=1",
        "--file=-",
        "--command=ANALYZE",
    ];
    run(private
        .client("psql")
        .args(flags)
        .stdin(dump)
        .stdout(Stdio::null()))?;
    let pool = store::setup::connect(private.options()).await?.main;
    // What the nodes reported after the dump is lost, and they will not tell it again.
    let mut db = pool.acquire().await?;
    for node in store::nodes::names(&pool).await? {
        store::nodes::close_silence(&mut db, &node).await?;
    }
    let summary = format!(
        "the database was restored from {}; all that happened after that dump is lost",
        janitor_domain::text::line(source, 300)
    );
    let entry = AuditRow::new("controller", AuditAction::Restore.word(), &summary);
    entry.write(&mut db).await
}

fn run(command: &mut Command) -> Result<()> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command
        .stderr(Stdio::piped())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        said.lines().next().unwrap_or("it says nothing")
    );
    Ok(())
}
