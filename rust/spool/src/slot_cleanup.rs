//! Deletes what Keypulse has written in a slot, and nothing else.

use std::io;
use std::path::Path;

use crate::disk::traits::Disk;
use crate::layout::{
    BACKLOG_DIRECTORY, CONTROL_SOCKET, DEAD_LETTER_DIRECTORY, FORMAT_FILE, JOURNAL_DIRECTORY,
    LAST_ERROR_FILE, OWNER_FILE, PARTITION_ID_FILE, QUARANTINE_DIRECTORY, ROUTES_DIRECTORY, SPILL_DIRECTORY,
    STATE_FILES, is_route_directory_name, is_spill_queue_name,
};
use crate::log::segment::list_segments;

/// The lock file stays, since another process may be about to lock it.
pub(crate) fn delete_slot_content(disk: &dyn Disk, slot: &Path) -> io::Result<()> {
    // If this is interrupted, the one remaining state file tells recovery that segments may have been deleted.
    let [first_state_file, second_state_file] = STATE_FILES;
    disk.remove_file_if_present(&slot.join(first_state_file))?;
    disk.fsync_directory(slot)?;

    delete_log(disk, &slot.join(JOURNAL_DIRECTORY))?;
    delete_log(disk, &slot.join(QUARANTINE_DIRECTORY))?;
    let routes_directory = slot.join(ROUTES_DIRECTORY);
    for route_directory in disk.list_directories(&routes_directory, is_route_directory_name)? {
        delete_route(disk, &route_directory)?;
    }
    disk.remove_directory_if_empty(&routes_directory)?;
    for name in [second_state_file, CONTROL_SOCKET, OWNER_FILE, FORMAT_FILE] {
        disk.remove_file_if_present(&slot.join(name))?;
    }
    Ok(())
}

fn delete_route(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    delete_log(disk, &directory.join(BACKLOG_DIRECTORY))?;
    delete_log(disk, &directory.join(DEAD_LETTER_DIRECTORY))?;
    let spill_directory = directory.join(SPILL_DIRECTORY);
    for queue_directory in disk.list_directories(&spill_directory, is_spill_queue_name)? {
        disk.remove_file_if_present(&queue_directory.join(PARTITION_ID_FILE))?;
        delete_log(disk, &queue_directory)?;
    }
    disk.remove_directory_if_empty(&spill_directory)?;
    disk.remove_file_if_present(&directory.join(LAST_ERROR_FILE))?;
    disk.remove_directory_if_empty(directory)
}

fn delete_log(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    for segment in list_segments(disk, directory)? {
        disk.remove_file_if_present(&segment.path)?;
    }
    disk.remove_directory_if_empty(directory)
}
