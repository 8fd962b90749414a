//! The file operations that the spool uses.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(crate) struct Metadata {
    pub is_directory: bool,
    pub length: u64,
}

pub(crate) struct VolumeSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

pub(crate) trait Disk: Send + Sync {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    fn open_or_create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// The names in `directory`, or none if it is absent or not a directory.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    fn read_metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn create_directory(&self, directory: &Path) -> io::Result<()>;
    fn fsync_directory(&self, directory: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Does nothing if `directory` is absent or not empty.
    fn remove_directory_if_empty(&self, directory: &Path) -> io::Result<()>;
    fn measure_space(&self, directory: &Path) -> io::Result<VolumeSpace>;

    fn is_read_only(&self) -> bool {
        false
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open(path)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    fn remove_file_if_present(&self, path: &Path) -> io::Result<()> {
        match self.remove_file(path) {
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::IsADirectory => Ok(()),
            result => result,
        }
    }

    /// The subdirectories of `directory` whose names satisfy `is_expected_name`.
    fn list_directories(
        &self,
        directory: &Path,
        is_expected_name: fn(&str) -> bool,
    ) -> io::Result<Vec<PathBuf>> {
        let mut directories = Vec::new();
        for name in self.list(directory)? {
            let path = directory.join(&name);
            if is_expected_name(&name)
                && none_if_absent(self.read_metadata(&path))?.is_some_and(|metadata| metadata.is_directory)
            {
                directories.push(path);
            }
        }
        Ok(directories)
    }
}

pub(crate) trait File: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Reserves blocks, so that writing them cannot fail for lack of space.
    fn allocate(&self, offset: u64, length: u64) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn fsync(&self) -> io::Result<()>;
}

/// Whether `error` means that the path does not exist.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) fn none_if_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}
