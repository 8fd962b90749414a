//! The saved state: cursors, counters and the manifest, written alternately to two files.
//!
//! Overwriting in place works on a full volume, and a torn write leaves the other file valid.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::disk::traits::none_if_absent;
use crate::journal::checkpoint::JournalIdentity;
use crate::layout::STATE_FILES;
use crate::log::manifest::Manifest;
use crate::route::drop_stats::DropStats;
use crate::volume::Volume;

/// A file is padded to a multiple of this, so that the state can grow on a full volume.
const PADDING_BYTES: usize = 4096;

/// A field that is added must be optional, so that every spool of format 1 opens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// A second copy, in case every checkpoint is corrupt.
    pub identity: JournalIdentity,
    /// By log key: the queue's cursor, and the position before which its events were discarded.
    pub cursors: BTreeMap<String, (u64, u64)>,
    /// By route name.
    #[serde(rename = "losses")]
    pub drop_stats: BTreeMap<String, DropStats>,
    #[serde(rename = "damaged_segments")]
    pub corrupt_segments: u64,
    /// By route name: the dead letters that were removed while older ones remain.
    #[serde(rename = "removed", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tombstones: BTreeMap<String, BTreeSet<u64>>,
    /// By salt: the length and the event count of each large, sealed segment of a queue.
    #[serde(rename = "counted", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub event_counts: BTreeMap<u32, (u64, u64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Manifest>,
}

pub(crate) struct LoadedState {
    pub files: StateFiles,
    pub state: Option<State>,
}

pub(crate) struct StateFiles {
    /// That of the newest valid file. The next save overwrites the other.
    generation: u64,
    valid_file_count: usize,
    /// The content of the newest file, until it is known to be durable.
    loaded_bytes: Option<Vec<u8>>,
    /// What this process has saved last.
    last_saved: Option<State>,
}

impl StateFiles {
    pub fn load(volume: &Volume) -> LoadedState {
        let mut files = Self { generation: 0, valid_file_count: 0, loaded_bytes: None, last_saved: None };
        let mut newest_state = None;
        for name in STATE_FILES {
            match none_if_absent(volume.disk.read_file(&volume.root.join(name))) {
                Ok(Some(bytes)) if let Some((generation, state)) = decode_state(&bytes) => {
                    files.valid_file_count += 1;
                    if generation > files.generation {
                        files.generation = generation;
                        files.loaded_bytes = Some(bytes);
                        newest_state = Some(state);
                    }
                }
                Ok(_) => tracing::debug!(name, "State file is absent or invalid"),
                Err(error) => {
                    tracing::warn!(%error, "Cannot read a state file; events may be delivered again")
                }
            }
        }
        LoadedState { files, state: newest_state }
    }

    /// With only one valid file, the state may be older than the last deletion of segments.
    pub fn are_both_valid(&self) -> bool {
        self.valid_file_count == STATE_FILES.len()
    }

    /// Afterwards both files are valid, and the newer one has `state`.
    pub fn save(&mut self, volume: &Volume, state: &State) -> io::Result<()> {
        while self.last_saved.as_ref() != Some(state) || !self.are_both_valid() {
            self.write_next_file(volume, state)?;
        }
        Ok(())
    }

    /// Leaves no older state to fall back on.
    pub fn save_to_both_files(&mut self, volume: &Volume, state: &State) -> io::Result<()> {
        self.valid_file_count = 0;
        self.save(volume, state)
    }

    /// Deletes the file that the last save failed to write. That needs no free space, and tells recovery that
    /// the other file's manifest may list segments that were deleted on purpose.
    pub fn delete_next_file(&mut self, volume: &Volume) -> io::Result<()> {
        match self.persist_loaded_file(volume) {
            // A full copy-on-write volume accepts no write until something is deleted.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
            result => result?,
        }
        self.valid_file_count = self.valid_file_count.min(1);
        volume.disk.remove_file_if_present(&get_state_path(volume, self.generation + 1))?;
        volume.fsync_directory(&volume.root)
    }

    /// The previous process may have failed to fsync the loaded file, in which case the other one is the only
    /// durable state. So this precedes any change to the other.
    fn persist_loaded_file(&mut self, volume: &Volume) -> io::Result<()> {
        if let Some(bytes) = &self.loaded_bytes {
            write_durably(volume, self.generation, bytes)?;
            volume.fsync_directory(&volume.root)?;
            self.loaded_bytes = None;
        }
        Ok(())
    }

    fn write_next_file(&mut self, volume: &Volume, state: &State) -> io::Result<()> {
        // A failed write may still have reached the file, so nothing counts as saved until one succeeds.
        let is_first_write = self.last_saved.take().is_none();
        self.persist_loaded_file(volume)?;
        write_durably(volume, self.generation + 1, &encode_state(self.generation + 1, state)?)?;
        if is_first_write || !self.are_both_valid() {
            volume.fsync_directory(&volume.root)?;
        }
        self.generation += 1;
        self.valid_file_count = (self.valid_file_count + 1).min(STATE_FILES.len());
        self.last_saved = Some(state.clone());
        Ok(())
    }
}

fn get_state_path(volume: &Volume, generation: u64) -> PathBuf {
    volume.root.join(STATE_FILES[(generation % 2) as usize])
}

fn write_durably(volume: &Volume, generation: u64, bytes: &[u8]) -> io::Result<()> {
    let file = volume.disk.open_or_create(&get_state_path(volume, generation))?;
    file.write_at(bytes, 0)?;
    volume.fsync_file(&*file)
}

fn encode_state(generation: u64, state: &State) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(&(generation, state))?;
    let mut bytes = Vec::new();
    bytes.put_u32_le(crc_fast::crc32_iscsi(&json));
    bytes.put_u32_le(json.len() as u32);
    bytes.put_slice(&json);
    bytes.resize((bytes.len() + PADDING_BYTES / 2).next_multiple_of(PADDING_BYTES), 0);
    Ok(bytes)
}

/// Returns the generation and the state.
fn decode_state(mut bytes: &[u8]) -> Option<(u64, State)> {
    let checksum = bytes.try_get_u32_le().ok()?;
    let length = bytes.try_get_u32_le().ok()?;
    let json = bytes.get(..length as usize)?;
    if crc_fast::crc32_iscsi(json) != checksum {
        return None;
    }
    serde_json::from_slice(json).ok()
}
