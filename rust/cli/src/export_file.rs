//! The file of `skip --export`.
//!
//! The file gets its name only when it is complete and fsynced, and never replaces another file. Until then it has
//! no name (`O_TMPFILE`), so even SIGKILL leaves nothing. Where the file system lacks that feature it has a hidden
//! temporary name, which only SIGKILL or a power failure can leave behind.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::process;

use keypulse_event::current_time_millis;
use rustix::fs::{AtFlags, CWD, RenameFlags};
use rustix::io::Errno;
use tokio::runtime::Handle;

use crate::output::print_note;
use crate::signals::listen_for_termination;

/// Events hold personal data.
const FILE_MODE: u32 = 0o600;

pub struct ExportFile {
    writer: BufWriter<File>,
    path: PathBuf,
    /// `None` if the file has no name.
    temporary_path: Option<PathBuf>,
}

impl ExportFile {
    pub fn create(path: &Path, runtime: &Handle) -> io::Result<Self> {
        let path = path::absolute(path)?;
        // `persist` checks this again atomically. Failing here saves a long export.
        match path.symlink_metadata() {
            Ok(_) => return Err(Errno::EXIST.into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        if let Some(file) = open_unnamed_file(&path.with_file_name(".")) {
            return Ok(Self { writer: BufWriter::new(file), path, temporary_path: None });
        }
        let temporary_path = choose_temporary_path(&path);
        remove_file_on_termination(temporary_path.clone(), runtime)?;
        Self::create_named(path, temporary_path)
    }

    fn create_named(path: PathBuf, temporary_path: PathBuf) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create_new(true).mode(FILE_MODE).open(&temporary_path)?;
        Ok(Self { writer: BufWriter::new(file), path, temporary_path: Some(temporary_path) })
    }

    pub fn writer(&mut self) -> &mut impl Write {
        &mut self.writer
    }

    /// Fsyncs the file, gives it its name, and fsyncs the directory.
    pub fn persist(mut self) -> io::Result<()> {
        self.writer.flush()?;
        let file = self.writer.get_ref();
        file.sync_all()?;
        match &self.temporary_path {
            Some(temporary_path) => rename_without_replacing(temporary_path, &self.path)?,
            None => rustix::fs::linkat(CWD, get_proc_path(file), CWD, &self.path, AtFlags::SYMLINK_FOLLOW)?,
        }
        File::open(self.path.with_file_name("."))?.sync_all()
    }
}

impl Drop for ExportFile {
    fn drop(&mut self) {
        if let Some(temporary_path) = &self.temporary_path {
            remove_temporary_file(temporary_path);
        }
    }
}

/// After any error the caller tries a named file, which reports a missing or read-only directory.
#[cfg(target_os = "linux")]
fn open_unnamed_file(directory: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags};

    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(directory, flags, Mode::from_raw_mode(FILE_MODE)).ok()?);
    get_proc_path(&file).exists().then_some(file)
}

#[cfg(not(target_os = "linux"))]
fn open_unnamed_file(_directory: &Path) -> Option<File> {
    None
}

fn get_proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn choose_temporary_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(".keypulse-export-{}-{}.tmp", process::id(), current_time_millis()))
}

fn rename_without_replacing(source: &Path, target: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, source, CWD, target, RenameFlags::NOREPLACE) {
        // NFS lacks the flag. A link also fails if the target exists, and `drop` removes the source.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => fs::hard_link(source, target),
        result => Ok(result?),
    }
}

fn remove_file_on_termination(temporary_path: PathBuf, runtime: &Handle) -> io::Result<()> {
    let _guard = runtime.enter();
    let termination = listen_for_termination()?;
    runtime.spawn(async move {
        let signal_number = termination.await;
        remove_temporary_file(&temporary_path);
        process::exit(128 + signal_number);
    });
    Ok(())
}

fn remove_temporary_file(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        print_note(format!("Cannot remove the temporary file {}: {error}", path.display()));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use tokio::runtime::Runtime;

    use super::*;

    /// Runs `test` on the preferred kind of file and on the fallback, each with one line written.
    fn test_both_kinds(test: impl Fn(ExportFile, &Path)) {
        let runtime = Runtime::new().unwrap();
        for is_named in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("export.ndjson");
            let mut file = match is_named {
                true => ExportFile::create_named(path.clone(), choose_temporary_path(&path)).unwrap(),
                false => ExportFile::create(&path, runtime.handle()).unwrap(),
            };
            file.writer().write_all(b"event\n").unwrap();
            file.writer().flush().unwrap();
            test(file, &path);
        }
    }

    fn count_directory_entries(path: &Path) -> usize {
        path.parent().unwrap().read_dir().unwrap().count()
    }

    #[test]
    fn appears_only_when_persisted() {
        test_both_kinds(|file, path| {
            assert!(!path.exists());
            file.persist().unwrap();
            assert_eq!(fs::read(path).unwrap(), b"event\n");
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, FILE_MODE);
            assert_eq!(count_directory_entries(path), 1);
        });
    }

    #[test]
    fn leaves_no_file_when_dropped() {
        test_both_kinds(|file, path| {
            drop(file);
            assert_eq!(count_directory_entries(path), 0);
        });
    }

    #[test]
    fn keeps_file_created_during_export() {
        test_both_kinds(|file, path| {
            fs::write(path, "other").unwrap();
            assert_eq!(file.persist().unwrap_err().kind(), io::ErrorKind::AlreadyExists);
            assert_eq!(fs::read(path).unwrap(), b"other");
            assert_eq!(count_directory_entries(path), 1);
        });
    }

    #[test]
    fn rejects_dangling_symlink() {
        let runtime = Runtime::new().unwrap();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("export.ndjson");
        symlink("missing", &path).unwrap();
        let error = ExportFile::create(&path, runtime.handle()).err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::AlreadyExists);
    }
}
