//! A disk for inspecting a slot without its lock. Writes fail. Deletions and truncations succeed without
//! effect, so what recovery would remove is only left out of the view.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::disk::real::{RealDisk, RealFile, WithPath};
use crate::disk::traits::{Disk, File, Metadata, VolumeSpace};

pub(crate) struct ReadOnlyDisk;

impl Disk for ReadOnlyDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(ReadOnlyFile { file: RealFile::open_read_only(path)? }))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Err(ErrorKind::ReadOnlyFilesystem).with_path("create", path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        RealDisk.list(directory)
    }

    fn read_metadata(&self, path: &Path) -> io::Result<Metadata> {
        RealDisk.read_metadata(path)
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem).with_path("create", directory)
    }

    fn fsync_directory(&self, _directory: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove_file(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove_directory_if_empty(&self, _directory: &Path) -> io::Result<()> {
        Ok(())
    }

    fn measure_space(&self, directory: &Path) -> io::Result<VolumeSpace> {
        RealDisk.measure_space(directory)
    }

    fn is_read_only(&self) -> bool {
        true
    }
}

struct ReadOnlyFile {
    file: RealFile,
}

impl File for ReadOnlyFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, _bytes: &[u8], _offset: u64) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn allocate(&self, _offset: u64, _length: u64) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn truncate(&self, _length: u64) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn fsync(&self) -> io::Result<()> {
        Ok(())
    }
}
