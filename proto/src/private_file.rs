//! Files that only their owner may read, and that a crash never leaves half written.

use anyhow::{Context, Result};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::{fs, io::Write, path::Path};

pub fn create_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

pub fn check_writable(folder: &Path) -> Result<()> {
    tempfile::tempfile_in(folder)
        .map(drop)
        .with_context(|| format!("cannot write in {}", folder.display()))
}

pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    write_with(path, |mut draft| Ok(draft.write_all(content)?))
}

/// For what means nothing after a reboot. It does not wait for the disk.
pub fn write_for_this_boot(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, |mut draft| Ok(draft.write_all(content)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// `fill` writes a draft, which then takes the file's place. A file of the folder's owner stays theirs
/// when root replaces it.
pub fn write_with(path: &Path, fill: impl FnOnce(&fs::File) -> Result<()>) -> Result<()> {
    replace(path, |draft| {
        fill(draft).and_then(|()| Ok(draft.sync_all()?))
    })
    .and_then(|()| Ok(fs::File::open(folder_of(path))?.sync_all()?))
    .with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, fill: impl FnOnce(&fs::File) -> Result<()>) -> Result<()> {
    anyhow::ensure!(
        fs::metadata(path).ok().is_none_or(|old| old.is_file()),
        "it is not a plain file"
    );
    let draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
    if let Ok(old) = fs::symlink_metadata(path)
        && old.is_file()
        && old.uid() == fs::metadata(folder_of(path))?.uid()
    {
        let _ = std::os::unix::fs::fchown(draft.as_file(), Some(old.uid()), None);
    }
    fill(draft.as_file())?;
    draft.persist(path).map_err(|error| error.error)?;
    Ok(())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Takes a lock that lasts as long as the file stays open. `None` if another process has it.
pub fn lock(path: &Path) -> Result<Option<fs::File>> {
    use std::os::unix::fs::OpenOptionsExt;
    let file = fs::File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
        .with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}
