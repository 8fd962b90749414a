//! The names of the files in a spool directory.
//!
//! A name is parsed only if formatting the result gives the same name, so `slot-0.bak` and `slot-00` belong
//! to someone else. The spool neither reads nor deletes such files.

use std::fmt;

pub(crate) const FORMAT_FILE: &str = "format";
pub(crate) const OWNER_FILE: &str = "owner";
pub(crate) const LOCK_FILE: &str = "lock";
/// Created by the engine.
pub(crate) const CONTROL_SOCKET: &str = "control";
pub(crate) const STATE_FILES: [&str; 2] = ["state.0", "state.1"];
pub(crate) const JOURNAL_DIRECTORY: &str = "journal";
pub(crate) const QUARANTINE_DIRECTORY: &str = "damaged";
pub(crate) const ROUTES_DIRECTORY: &str = "routes";

// Inside `routes/<id>/`.
pub(crate) const BACKLOG_DIRECTORY: &str = "backlog";
pub(crate) const DEAD_LETTER_DIRECTORY: &str = "dead-letters";
pub(crate) const SPILL_DIRECTORY: &str = "parked";
pub(crate) const LAST_ERROR_FILE: &str = "last-error";

/// Inside a spill queue's directory.
pub(crate) const PARTITION_ID_FILE: &str = "label";

/// The internal route whose backlog holds the retained events. It is not a valid configured name.
pub(crate) const RETENTION_ROUTE: &str = ".kept";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub number: u32,
    /// The position of the segment's first event.
    pub first_position: u64,
    /// Random. It seeds the checksums, and distinguishes segments that had the same number.
    pub salt: u32,
}

impl SegmentName {
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".log")?.split('-');
        let parsed = Self {
            number: parts.next()?.parse().ok()?,
            first_position: parts.next()?.parse().ok()?,
            salt: u32::from_str_radix(parts.next()?, 16).ok()?,
        };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:010}-{:020}-{:08x}.log", self.number, self.first_position, self.salt)
    }
}

pub(crate) fn format_slot_name(number: u32) -> String {
    format!("slot-{number}")
}

pub(crate) fn parse_slot_name(name: &str) -> Option<u32> {
    parse_decimal(name.strip_prefix("slot-")?)
}

pub(crate) fn is_route_directory_name(name: &str) -> bool {
    parse_decimal(name).is_some()
}

pub(crate) fn format_spill_queue_name(id: u64) -> String {
    format!("{id:016x}")
}

pub(crate) fn is_spill_queue_name(name: &str) -> bool {
    u64::from_str_radix(name, 16).is_ok_and(|id| format_spill_queue_name(id) == name)
}

fn parse_decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|number: &u32| number.to_string() == text)
}
