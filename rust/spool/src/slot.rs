//! Shares one spool directory between processes: each locks a subdirectory `slot-<n>` of its own.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::disk::real::{RealDisk, WithPath, open_or_create_private};
use crate::disk::traits::Disk;
use crate::layout::{
    FORMAT_FILE, JOURNAL_DIRECTORY, LOCK_FILE, OWNER_FILE, format_slot_name, parse_slot_name,
};
use crate::log::segment::list_segments;
use crate::slot_cleanup::delete_slot_content;

/// The version of everything inside a slot.
const FORMAT_VERSION: u32 = 1;
/// Another process locks a slot briefly to test whether it is free.
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(20);

/// A slot that this process has locked. The lock is released when the process ends.
pub struct Slot {
    pub path: PathBuf,
    _lock_file: File,
}

impl Slot {
    /// Returns `None` if another process holds the lock.
    pub fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        let lock_path = path.join(LOCK_FILE);
        let lock_file = open_or_create_private(&lock_path)?;
        match lock_file.try_lock() {
            Ok(()) => Ok(Some(Self { path: path.into(), _lock_file: lock_file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_path("lock", &lock_path),
        }
    }

    /// The node that held the slot last.
    pub fn read_owner(path: &Path) -> Option<String> {
        fs::read_to_string(path.join(OWNER_FILE)).ok()
    }

    /// Deletes the files that Keypulse has written, which frees the slot for reuse.
    pub fn clear(self) -> io::Result<()> {
        delete_slot_content(&RealDisk, &self.path)
    }

    fn claim(self, owner: &str) -> io::Result<Self> {
        write_if_changed(&self.path.join(FORMAT_FILE), &format!("{FORMAT_VERSION}\n"))?;
        write_if_changed(&self.path.join(OWNER_FILE), owner)?;
        if let Some(spool_directory) = self.path.parent() {
            RealDisk.fsync_directory(spool_directory)?;
        }
        Ok(self)
    }
}

/// The slots in a spool directory.
#[derive(Clone)]
pub struct Slots {
    directory: PathBuf,
}

impl Slots {
    /// Creates `directory` if it does not exist.
    pub fn create(directory: PathBuf) -> io::Result<Self> {
        RealDisk.create_directory(&directory)?;
        Ok(Self { directory })
    }

    /// For a command, which must not create a directory that the server could not use.
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// For a server: locks the slot that `owner` had, or else one that another has left, or else an empty one.
    pub fn acquire(&self, owner: &str) -> io::Result<Slot> {
        for path in self.list_newer()? {
            tracing::error!(
                slot = %path.display(),
                "Slot was written by a newer Keypulse and is left untouched; its events wait until that version runs again"
            );
        }
        let is_own = |path: &PathBuf| Slot::read_owner(path).is_some_and(|name| name == owner);
        let (own_paths, other_paths): (Vec<_>, Vec<_>) = self.list_readable()?.into_iter().partition(is_own);
        for path in own_paths.iter().chain(&other_paths) {
            let mut slot = Slot::try_lock(path)?;
            if slot.is_none() && own_paths.contains(path) {
                std::thread::sleep(LOCK_RETRY_DELAY);
                slot = Slot::try_lock(path)?;
            }
            if let Some(slot) = slot {
                return slot.claim(owner);
            }
        }
        self.acquire_empty(owner)
    }

    /// For a command such as `kc.sh import`, which must not take over another process's events.
    pub fn acquire_empty(&self, owner: &str) -> io::Result<Slot> {
        for number in 0..u32::MAX {
            let path = self.directory.join(format_slot_name(number));
            let is_name_taken = path.symlink_metadata().is_ok() && !path.is_dir();
            if is_name_taken {
                continue;
            }
            RealDisk.create_directory(&path)?;
            // Checked again under the lock, since another process may have used the slot in between.
            if read_format_version(&path).is_none()
                && let Some(slot) = Slot::try_lock(&path)?
                && read_format_version(&path).is_none()
            {
                return slot.claim(owner);
            }
        }
        unreachable!("some slot number is free")
    }

    /// Locks and returns the slots that hold a spool and have no process.
    pub fn lock_abandoned(&self) -> io::Result<Vec<Slot>> {
        self.list_readable()?.iter().filter_map(|path| Slot::try_lock(path).transpose()).collect()
    }

    /// The directories that are named exactly `slot-<n>`, in order of number.
    pub fn list_all(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = RealDisk.list_directories(&self.directory, |name| parse_slot_name(name).is_some())?;
        paths.sort_by_key(|path| parse_slot_name(path.file_name()?.to_str()?));
        Ok(paths)
    }

    /// The slots that hold a spool which this version can open.
    pub fn list_readable(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.list_all()?;
        paths.retain(|path| read_format_version(path).is_some_and(|version| version <= FORMAT_VERSION));
        Ok(paths)
    }

    /// The slots that a newer version has written.
    pub fn list_newer(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.list_all()?;
        paths.retain(|path| read_format_version(path).is_some_and(|version| version > FORMAT_VERSION));
        Ok(paths)
    }
}

/// Returns `None` for an empty slot. If `format` is missing or invalid but the journal has segments, version 1
/// is assumed; the records' checksums detect a mismatch.
fn read_format_version(slot: &Path) -> Option<u32> {
    if let Ok(text) = fs::read_to_string(slot.join(FORMAT_FILE))
        && let Ok(version) = text.trim().parse()
    {
        return Some(version);
    }
    let segments = list_segments(&RealDisk, &slot.join(JOURNAL_DIRECTORY));
    segments.is_ok_and(|segments| !segments.is_empty()).then_some(FORMAT_VERSION)
}

/// Writes only if the content differs, so that a node can start on a full volume.
fn write_if_changed(path: &Path, content: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|existing| existing == content) {
        return Ok(());
    }
    let mut file = open_or_create_private(path)?;
    file.write_all(content.as_bytes()).with_path("write", path)?;
    file.set_len(content.len() as u64).with_path("truncate", path)?;
    file.sync_all().with_path("fsync", path)
}
