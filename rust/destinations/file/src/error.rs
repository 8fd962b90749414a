//! Maps I/O errors to destination errors.

use std::io;
use std::path::Path;

use keypulse_destination::{DestinationError, ErrorKind};

/// No record is at fault for an I/O error, so each is retried.
pub(crate) fn convert_io_error(path: &Path, error: &io::Error) -> DestinationError {
    let kind = match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::PermissionDenied,
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::IsADirectory => {
            ErrorKind::NotFound
        }
        io::ErrorKind::TimedOut => ErrorKind::Timeout,
        _ => ErrorKind::Unavailable,
    };
    DestinationError::for_destination(kind, format!("cannot write {}: {error}", path.display()))
}
