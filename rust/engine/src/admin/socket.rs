//! The address of a slot's control socket. Only the slot's owner can use it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) const SOCKET_FILE: &str = "control";
/// How long either side waits for the other.
pub(super) const IO_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const BUFFER_BYTES: usize = 64 << 10;

/// A socket's path is limited to about 100 bytes, so on Linux the slot is named through a file descriptor.
pub(super) fn with_socket_path<T>(
    slot: &Path,
    operation: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(slot)?;
    let short_path = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    let directory_path = if cfg!(target_os = "linux") { &short_path } else { slot };
    operation(directory_path.join(SOCKET_FILE))
}
