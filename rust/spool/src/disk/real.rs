//! The operating system's file system. Every error names the operation and the path.
//!
//! Events are personal data, so files and directories are accessible to their owner only.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::disk::traits::{Disk, File, Metadata, VolumeSpace, is_absent, none_if_absent};

#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {}: {cause}", path.display())]
struct PathError {
    operation: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) trait WithPath<T> {
    /// Adds `operation` and `path` to an error, and keeps its kind.
    fn with_path(self, operation: &'static str, path: &Path) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> WithPath<T> for Result<T, E> {
    fn with_path(self, operation: &'static str, path: &Path) -> io::Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            io::Error::new(cause.kind(), PathError { operation, path: path.into(), cause })
        })
    }
}

pub(crate) fn open_or_create_private(path: &Path) -> io::Result<fs::File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    options.open(path).with_path("open", path)
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = OpenOptions::new().read(true).write(true).open(path).with_path("open", path)?;
        Ok(Box::new(RealFile { file, path: path.into() }))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(RealFile { file: open_or_create_private(path)?, path: path.into() }))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let Some(entries) = none_if_absent(fs::read_dir(directory)).with_path("list", directory)? else {
            return Ok(Vec::new());
        };
        let mut names = Vec::new();
        for entry in entries {
            names.push(entry.with_path("list", directory)?.file_name().to_string_lossy().into_owned());
        }
        Ok(names)
    }

    fn read_metadata(&self, path: &Path) -> io::Result<Metadata> {
        let metadata = fs::metadata(path).with_path("stat", path)?;
        Ok(Metadata { is_directory: metadata.is_dir(), length: metadata.len() })
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory).with_path("create", directory)
    }

    fn fsync_directory(&self, directory: &Path) -> io::Result<()> {
        fs::File::open(directory).and_then(|file| file.sync_all()).with_path("fsync", directory)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path).with_path("delete", path)
    }

    fn remove_directory_if_empty(&self, directory: &Path) -> io::Result<()> {
        match fs::remove_dir(directory) {
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            result => result.with_path("delete", directory),
        }
    }

    fn measure_space(&self, directory: &Path) -> io::Result<VolumeSpace> {
        let statistics = rustix::fs::statvfs(directory).with_path("measure the volume of", directory)?;
        Ok(VolumeSpace {
            free_bytes: statistics.f_bavail.saturating_mul(statistics.f_frsize),
            total_bytes: statistics.f_blocks.saturating_mul(statistics.f_frsize),
        })
    }
}

pub(crate) struct RealFile {
    file: fs::File,
    path: PathBuf,
}

impl RealFile {
    pub fn open_read_only(path: &Path) -> io::Result<Self> {
        Ok(Self { file: fs::File::open(path).with_path("open", path)?, path: path.into() })
    }
}

impl File for RealFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset).with_path("read", &self.path)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset).with_path("write", &self.path)
    }

    fn allocate(&self, offset: u64, length: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), offset, length) {
            // Some network file systems cannot preallocate. There, a full disk fails the write.
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            result => result.with_path("preallocate", &self.path),
        }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length).with_path("truncate", &self.path)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata().with_path("stat", &self.path)?.len())
    }

    fn fsync(&self) -> io::Result<()> {
        self.file.sync_data().with_path("fsync", &self.path)
    }
}
