//! The records that were given to librdkafka together, and their delivery reports.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeliveryStatus {
    /// librdkafka has the record, and retries it for as long as the error is transient.
    Pending,
    Stored {
        partition: i32,
    },
    /// librdkafka has not accepted the record into its queue.
    NotQueued(RDKafkaErrorCode),
    /// The delivery report has an error.
    Failed(RDKafkaErrorCode),
}

#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub batch_index: usize,
    pub status: DeliveryStatus,
}

#[derive(Default)]
pub(crate) struct Attempt {
    state: Mutex<AttemptState>,
    completed: Notify,
}

#[derive(Default)]
struct AttemptState {
    deliveries: Vec<Delivery>,
    pending_count: usize,
}

/// Goes to librdkafka with a record, and returns with its delivery report.
pub(crate) struct DeliveryToken {
    attempt: Arc<Attempt>,
    index: usize,
}

impl Attempt {
    /// Adds a pending record.
    pub fn add_record(self: &Arc<Self>, batch_index: usize) -> DeliveryToken {
        let mut state = self.state.lock();
        let index = state.deliveries.len();
        state.deliveries.push(Delivery { batch_index, status: DeliveryStatus::Pending });
        state.pending_count += 1;
        DeliveryToken { attempt: self.clone(), index }
    }

    pub fn is_complete(&self) -> bool {
        self.state.lock().pending_count == 0
    }

    /// Call this before [`is_complete`](Self::is_complete), so that no notification is missed.
    pub fn subscribe_to_completion(&self) -> Notified<'_> {
        self.completed.notified()
    }

    /// In the order in which the records were added.
    pub fn take_deliveries(&self) -> Vec<Delivery> {
        std::mem::take(&mut self.state.lock().deliveries)
    }
}

impl DeliveryToken {
    pub fn report_status(self, status: DeliveryStatus) {
        let mut state = self.attempt.state.lock();
        state.deliveries[self.index].status = status;
        state.pending_count -= 1;
        if state.pending_count == 0 {
            self.attempt.completed.notify_waiters();
        }
    }
}
