//! An in-memory disk that can fill up, fail, and lose what was not fsynced.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::disk::traits::{Disk, File, Metadata, VolumeSpace};

#[derive(Debug, thiserror::Error)]
#[error("injected fault: {0}")]
struct InjectedFault(&'static str);

fn inject_fault<T>(description: &'static str) -> io::Result<T> {
    Err(io::Error::other(InjectedFault(description)))
}

#[derive(Default)]
pub struct Content {
    pub bytes: Vec<u8>,
    /// Reads that overlap this range fail.
    pub bad_sectors: Range<usize>,
    durable_bytes: Vec<u8>,
    /// As in Linux, a failed fsync forgets that these were dirty.
    dirty_ranges: Vec<Range<usize>>,
    is_directory_entry_durable: bool,
}

impl Content {
    fn write_back(&mut self) {
        for range in std::mem::take(&mut self.dirty_ranges) {
            let range = range.start.min(self.bytes.len())..range.end.min(self.bytes.len());
            self.durable_bytes.resize(self.durable_bytes.len().max(range.end), 0);
            self.durable_bytes[range.clone()].copy_from_slice(&self.bytes[range]);
        }
    }
}

#[derive(Default)]
pub struct Faults {
    /// `None` for a disk that never fills.
    pub capacity: Option<u64>,
    /// Failures per thousand calls.
    pub read_rate: u32,
    pub write_rate: u32,
    pub fsync_rate: u32,
    /// Write and fsync faults affect only the paths that contain this.
    pub path_filter: &'static str,
    /// The process is killed after this many more changes. From then on nothing reaches the disk.
    pub changes_until_kill: Option<u32>,
}

pub struct DiskState {
    pub files: BTreeMap<PathBuf, Arc<Mutex<Content>>>,
    pub faults: Faults,
    random: fastrand::Rng,
}

impl DiskState {
    fn used_bytes(&self) -> u64 {
        self.files.values().map(|file| file.lock().bytes.len() as u64).sum()
    }

    fn count_change(&mut self) -> io::Result<()> {
        match &mut self.faults.changes_until_kill {
            Some(0) => return inject_fault("the process has been killed"),
            Some(remaining) => *remaining -= 1,
            None => {}
        }
        Ok(())
    }

    fn should_fail(&mut self, rate: u32, path: &Path) -> bool {
        rate > 0 && self.random.u32(..1000) < rate && path.to_string_lossy().contains(self.faults.path_filter)
    }
}

pub struct SimulatedDisk {
    state: Arc<Mutex<DiskState>>,
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Arc<Self> {
        let state = DiskState {
            files: BTreeMap::new(),
            faults: Faults::default(),
            random: fastrand::Rng::with_seed(seed),
        };
        Arc::new(Self { state: Arc::new(Mutex::new(state)) })
    }

    pub fn is_injected(error: &io::Error) -> bool {
        error.kind() == ErrorKind::StorageFull
            || error.get_ref().is_some_and(|cause| cause.is::<InjectedFault>())
    }

    pub fn lock(&self) -> MutexGuard<'_, DiskState> {
        self.state.lock()
    }

    pub fn clear_faults(&self) {
        self.lock().faults = Faults::default();
    }

    pub fn is_process_killed(&self) -> bool {
        self.lock().faults.changes_until_kill == Some(0)
    }

    /// Any of the writes that were not fsynced may have reached the disk, whole or in part.
    pub fn cut_power(&self) {
        let DiskState { files, random, .. } = &mut *self.lock();
        files.retain(|_, file| file.lock().is_directory_entry_durable || random.bool());
        for file in files.values() {
            let mut file = file.lock();
            let written_count = random.usize(..=file.dirty_ranges.len());
            file.dirty_ranges.truncate(written_count);
            if random.bool() {
                file.dirty_ranges.retain(|_| random.bool());
            }
            if let Some(torn) = file.dirty_ranges.last_mut() {
                torn.end = random.usize(torn.start..=torn.end);
            }
            file.write_back();
            file.bytes = file.durable_bytes.clone();
            file.is_directory_entry_durable = true;
        }
    }

    /// The paths that contain `part`, in order.
    pub fn find_paths(&self, part: &str) -> Vec<PathBuf> {
        self.lock().files.keys().filter(|path| path.to_string_lossy().contains(part)).cloned().collect()
    }

    pub fn find_files(&self, part: &str) -> Vec<Arc<Mutex<Content>>> {
        self.find_paths(part).iter().map(|path| self.get_file(path)).collect()
    }

    pub fn get_file(&self, path: &Path) -> Arc<Mutex<Content>> {
        self.lock().files[path].clone()
    }

    pub fn used_bytes(&self) -> u64 {
        self.lock().used_bytes()
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let content = self.lock().files.get(path).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Box::new(SimulatedFile { state: self.state.clone(), content, path: path.into() }))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut state = self.lock();
        if !state.files.contains_key(path) {
            state.count_change()?;
            state.files.insert(path.into(), Arc::default());
        }
        drop(state);
        self.open(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let get_name =
            |path: &PathBuf| Some(path.strip_prefix(directory).ok()?.iter().next()?.to_str()?.to_owned());
        let names: BTreeSet<_> = self.lock().files.keys().filter_map(get_name).collect();
        Ok(names.into_iter().collect())
    }

    fn read_metadata(&self, path: &Path) -> io::Result<Metadata> {
        let state = self.lock();
        match state.files.get(path) {
            Some(file) => Ok(Metadata { is_directory: false, length: file.lock().bytes.len() as u64 }),
            None if state.files.keys().any(|file| file.starts_with(path)) => {
                Ok(Metadata { is_directory: true, length: 0 })
            }
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn create_directory(&self, _directory: &Path) -> io::Result<()> {
        self.lock().count_change()
    }

    fn fsync_directory(&self, directory: &Path) -> io::Result<()> {
        let mut state = self.lock();
        state.count_change()?;
        for (path, file) in &state.files {
            if path.parent() == Some(directory) {
                file.lock().is_directory_entry_durable = true;
            }
        }
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut state = self.lock();
        state.count_change()?;
        state.files.remove(path).ok_or(ErrorKind::NotFound)?;
        Ok(())
    }

    fn remove_directory_if_empty(&self, _directory: &Path) -> io::Result<()> {
        self.lock().count_change()
    }

    fn measure_space(&self, _directory: &Path) -> io::Result<VolumeSpace> {
        let state = self.lock();
        let total_bytes = state.faults.capacity.unwrap_or(1 << 40);
        Ok(VolumeSpace { free_bytes: total_bytes.saturating_sub(state.used_bytes()), total_bytes })
    }
}

struct SimulatedFile {
    state: Arc<Mutex<DiskState>>,
    content: Arc<Mutex<Content>>,
    path: PathBuf,
}

impl SimulatedFile {
    fn grow(&self, state: &DiskState, length: usize) -> io::Result<()> {
        let added_bytes = length.saturating_sub(self.content.lock().bytes.len());
        if added_bytes == 0 {
            return Ok(());
        }
        if state.faults.capacity.is_some_and(|capacity| state.used_bytes() + added_bytes as u64 > capacity) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.content.lock().bytes.resize(length, 0);
        Ok(())
    }
}

impl File for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        let content = self.content.lock();
        let range = offset as usize..offset as usize + buffer.len();
        let is_bad_sector = range.start < content.bad_sectors.end && content.bad_sectors.start < range.end;
        if is_bad_sector || (state.faults.read_rate > 0 && state.random.u32(..1000) < state.faults.read_rate)
        {
            return inject_fault("EIO on read");
        }
        buffer.copy_from_slice(content.bytes.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        state.count_change()?;
        let rate = state.faults.write_rate;
        let fails = state.should_fail(rate, &self.path) || state.faults.changes_until_kill == Some(0);
        let length = if fails { state.random.usize(..bytes.len().max(1)) } else { bytes.len() };
        let range = offset as usize..offset as usize + length;
        self.grow(&state, range.end)?;
        let mut content = self.content.lock();
        content.bytes[range.clone()].copy_from_slice(&bytes[..length]);
        content.dirty_ranges.push(range);
        if fails { inject_fault("short write") } else { Ok(()) }
    }

    fn allocate(&self, offset: u64, length: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        state.count_change()?;
        self.grow(&state, (offset + length) as usize)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.state.lock().count_change()?;
        self.content.lock().bytes.resize(length as usize, 0);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().bytes.len() as u64)
    }

    fn fsync(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.count_change()?;
        let mut content = self.content.lock();
        let rate = state.faults.fsync_rate;
        if state.should_fail(rate, &self.path) {
            content.dirty_ranges.clear();
            return inject_fault("EIO on fsync");
        }
        content.write_back();
        let length = content.bytes.len();
        content.durable_bytes.resize(length, 0);
        Ok(())
    }
}
