//! Adapts the size of an attempt to a topic's `max.message.bytes`, which the broker does not announce.
//!
//! If the broker rejects records as too large and then accepts each of them alone, only their request was too
//! large. Later attempts are then limited to half of its size.

use keypulse_destination::{ErrorKind, RecordStatus, Records};

#[derive(Default)]
pub(crate) struct SizeLimit {
    max_body_bytes: Option<usize>,
    rejected_body_bytes: usize,
    /// The records of the last rejection that the broker has not accepted alone yet.
    isolated_count: usize,
}

impl SizeLimit {
    /// How many of the first `records` reach the limit. It is at least one.
    pub fn count_sendable(&self, records: &Records) -> usize {
        let Some(max_body_bytes) = self.max_body_bytes else { return records.len() };
        let mut body_bytes = 0;
        for (index, record) in records.iter().enumerate() {
            body_bytes += record.body.len();
            if body_bytes >= max_body_bytes {
                return index + 1;
            }
        }
        records.len()
    }

    pub fn handle_statuses(&mut self, records: &Records, statuses: &[RecordStatus]) {
        if records.is_isolated() {
            self.handle_isolated_status(statuses.first());
            return;
        }
        let mut isolated_count = 0;
        let mut rejected_body_bytes = 0;
        for (index, status) in statuses.iter().enumerate() {
            if matches!(status, RecordStatus::BatchRejected(error) if error.kind == ErrorKind::TooLarge) {
                isolated_count += 1;
                rejected_body_bytes += records.get(index).body.len();
            }
        }
        // A request of one record says nothing about the size of a request of several.
        if isolated_count > 1 {
            self.isolated_count = isolated_count;
            self.rejected_body_bytes = rejected_body_bytes;
        }
    }

    fn handle_isolated_status(&mut self, status: Option<&RecordStatus>) {
        match status {
            Some(RecordStatus::Acknowledged) if self.isolated_count > 0 => {
                self.isolated_count -= 1;
                if self.isolated_count == 0 {
                    let previous_limit = self.max_body_bytes.unwrap_or(usize::MAX);
                    self.max_body_bytes = Some(self.rejected_body_bytes.min(previous_limit) / 2);
                }
            }
            Some(RecordStatus::Rejected(_)) => self.isolated_count = 0,
            _ => {}
        }
    }
}
