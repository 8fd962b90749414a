//! A file that is appended to and rotated by size.
//!
//! Each append opens and locks the file anew. So several routes and processes can share one path, and a file that
//! another program has moved or deleted is created again.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, access};

/// Events hold personal data, so only the owner and the group may read them.
const FILE_MODE: u32 = 0o640;
const DIRECTORY_MODE: u32 = 0o750;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A rotated file's name ends in a dot and the time in milliseconds since the epoch.
const TIMESTAMP_DIGITS: usize = 13;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RotatingFile {
    /// Absolute.
    pub path: PathBuf,
    pub max_size: u64,
    pub max_rotated_files: Option<u32>,
}

impl RotatingFile {
    /// `lines` must end in a line break.
    pub fn append_and_fsync(&self, lines: &[u8]) -> io::Result<()> {
        loop {
            let file = self.open_and_lock()?;
            let size = file.metadata()?.len();
            if size == 0 {
                self.fsync_directory()?;
            } else if size + lines.len() as u64 > self.max_size {
                self.rotate()?;
                continue;
            }
            return append_lines(&file, size, lines).inspect_err(|_| {
                // The retry must not follow a partial line.
                if let Err(error) = file.set_len(size) {
                    tracing::debug!(%error, "Cannot truncate the file after a failed write");
                }
            });
        }
    }

    /// Creates nothing.
    pub fn check_writable(&self) -> io::Result<()> {
        if self.path.exists() {
            require_regular_file(&fs::metadata(&self.path)?)?;
            access(&self.path, Access::READ_OK | Access::WRITE_OK)?;
        }
        let existing_directory =
            self.directory().ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
        Ok(access(existing_directory.join("."), Access::WRITE_OK)?)
    }

    fn directory(&self) -> &Path {
        self.path.parent().expect("the path is absolute, and names a file")
    }

    fn open_and_lock(&self) -> io::Result<File> {
        create_directories(self.directory())?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while Instant::now() < deadline {
            let file =
                OpenOptions::new().read(true).append(true).create(true).mode(FILE_MODE).open(&self.path)?;
            let metadata = file.metadata()?;
            require_regular_file(&metadata)?;
            match file.try_lock() {
                // The previous holder of the lock may have rotated the file.
                Ok(()) if fs::metadata(&self.path).is_ok_and(|current| current.ino() == metadata.ino()) => {
                    return Ok(file);
                }
                Ok(()) | Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "another process holds its lock"))
    }

    /// The caller holds the lock. Timestamps only rise, even if the clock is set back, so no file is overwritten.
    fn rotate(&self) -> io::Result<()> {
        let mut timestamps = self.list_rotated_timestamps()?;
        let next_free = timestamps.last().map_or(0, |newest| newest + 1);
        let timestamp = keypulse_event::current_time_millis().max(next_free);
        fs::rename(&self.path, self.format_rotated_path(timestamp))?;
        timestamps.push(timestamp);
        let Some(max_count) = self.max_rotated_files else { return Ok(()) };
        for &oldest in &timestamps[..timestamps.len().saturating_sub(max_count as usize)] {
            let path = self.format_rotated_path(oldest);
            if let Err(error) = fs::remove_file(&path) {
                tracing::warn!(path = %path.display(), %error, "Cannot delete a rotated file");
            }
        }
        Ok(())
    }

    /// In ascending order.
    fn list_rotated_timestamps(&self) -> io::Result<Vec<i64>> {
        let mut timestamps = Vec::new();
        for entry in fs::read_dir(self.directory())? {
            let path = entry?.path();
            if let Some(timestamp) = path.extension().and_then(|text| text.to_str()?.parse().ok())
                && path == self.format_rotated_path(timestamp)
            {
                timestamps.push(timestamp);
            }
        }
        timestamps.sort_unstable();
        Ok(timestamps)
    }

    fn format_rotated_path(&self, timestamp: i64) -> PathBuf {
        self.path.with_added_extension(format!("{timestamp:0TIMESTAMP_DIGITS$}"))
    }

    /// Makes a new or renamed file's name durable.
    fn fsync_directory(&self) -> io::Result<()> {
        File::open(self.directory())?.sync_all()
    }
}

fn append_lines(mut file: &File, size: u64, lines: &[u8]) -> io::Result<()> {
    let mut last_byte = *b"\n";
    if size > 0 {
        file.read_exact_at(&mut last_byte, size - 1)?;
    }
    // A crash may have left a partial line. Its event was not acknowledged, so it is in a later line too.
    if last_byte != *b"\n" {
        file.write_all(b"\n")?;
    }
    file.write_all(lines)?;
    file.sync_data()
}

/// Each new directory's name is made durable in its parent.
fn create_directories(directory: &Path) -> io::Result<()> {
    if let Some(parent) = directory.parent().filter(|_| !directory.exists()) {
        create_directories(parent)?;
        DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(directory)?;
        File::open(parent)?.sync_all()?;
    }
    Ok(())
}

/// A pipe or a terminal has no fsync, so nothing could be acknowledged.
fn require_regular_file(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("it is not a regular file")) }
}
