//! Sends the records of one partition, and reports a typed result for each.

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use crate::batch::Records;
use crate::error::DestinationError;

#[async_trait]
pub trait Producer: Send {
    /// Makes the producer ready. The engine calls it whenever [`is_ready`](Self::is_ready) is false.
    async fn connect(&mut self) -> Result<(), DestinationError> {
        Ok(())
    }

    /// While this is false, the engine waits for the results that are pending, and then connects.
    fn is_ready(&self) -> bool {
        true
    }

    /// Records must reach the server in the order of these calls. After a failure, the engine sends all
    /// records without a final status again, oldest first.
    ///
    /// The call runs on a blocking thread inside the runtime, so it may compress and sign, but it must not
    /// wait. The returned future runs on a Tokio worker, so it must neither compress nor touch the disk. It
    /// needs a timeout of its own, and may be dropped at shutdown.
    fn send(&mut self, records: Records) -> SendFuture;
}

pub type SendFuture = BoxFuture<'static, SendResult>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendResult {
    /// The server has stored every record.
    Acknowledged,
    /// Every record has the status [`RecordStatus::Failed`].
    Failed(DestinationError),
    /// Every record has the status [`RecordStatus::BatchRejected`].
    BatchRejected(DestinationError),
    /// One status for each record, in order. Records past the end of the list were not sent: the engine
    /// sends them next, without a delay unless another record has failed.
    ///
    /// A destination with more than one batch in flight may use only the final statuses here, since a later
    /// batch would overtake the records that are sent again.
    PerRecord(Vec<RecordStatus>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordStatus {
    /// Final: the server has stored the record.
    Acknowledged,
    /// Final: no consumer is bound for the record, and the route allows that. It is counted and discarded.
    Unroutable,
    /// Final: the record's own content is at fault. It becomes a dead letter.
    Rejected(DestinationError),
    /// The server has rejected a request without naming the record at fault. The engine sends each such
    /// record alone, and one that is rejected alone becomes a dead letter.
    BatchRejected(DestinationError),
    /// The record is not at fault. The engine sends it again after a backoff.
    Failed(DestinationError),
    /// The record was not stored, and no error is to be reported. The engine sends it again without a delay.
    NotSent,
}
