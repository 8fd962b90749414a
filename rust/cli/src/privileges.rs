//! Makes root act as a slot's owner, because Keycloak could not open files that root created in the slot.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{self, Gid, Uid};

/// Changes the effective user of the whole process while `operation` runs. Other users than root stay as they are.
pub fn run_as_owner<T>(slot: &Path, operation: impl FnOnce() -> T) -> io::Result<T> {
    let user = Uid::effective();
    if !user.is_root() {
        return Ok(operation());
    }
    let group = Gid::effective();
    let metadata = slot.metadata()?;
    unistd::setegid(metadata.gid().into())?;
    unistd::seteuid(metadata.uid().into())?;
    let result = operation();
    unistd::seteuid(user)?;
    unistd::setegid(group)?;
    Ok(result)
}
