//! Appends a batch to the file, one record on each line.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::{DestinationError, Producer, Record, Records, SendFuture, SendResult};
use keypulse_formats::Framing;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::error::convert_io_error;
use crate::rotating_file::RotatingFile;

const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The headers that change what an event means. A file has no headers, so they become members of the body.
const FLAG_HEADERS: [&[u8]; 2] = [b"indoubt", b"replayed"];

pub(crate) struct FileProducer {
    pub file: Arc<RotatingFile>,
}

impl Producer for FileProducer {
    fn send(&mut self, records: Records) -> SendFuture {
        let bodies: Vec<_> = records.iter().map(|record| add_flags(&record)).collect();
        let lines = Framing::Lines.join_bodies(bodies.iter().map(AsRef::as_ref));
        let result = run_file_operation(self.file.clone(), move |file| file.append_and_fsync(&lines));
        Box::pin(async { result.await.map_or_else(SendResult::Failed, |()| SendResult::Acknowledged) })
    }
}

pub(crate) async fn run_file_operation(
    file: Arc<RotatingFile>,
    operation: impl FnOnce(&RotatingFile) -> io::Result<()> + Send + 'static,
) -> Result<(), DestinationError> {
    let path = file.path.clone();
    let result = match timeout(OPERATION_TIMEOUT, spawn_blocking(move || operation(&file))).await {
        Ok(Ok(result)) => result,
        Ok(Err(join_error)) => Err(join_error.into()),
        Err(elapsed) => Err(elapsed.into()),
    };
    result.map_err(|error| convert_io_error(&path, &error))
}

/// A body that is not a JSON object is left as it is.
fn add_flags<'a>(record: &Record<'a>) -> Cow<'a, [u8]> {
    let mut body = Cow::Borrowed(record.body);
    for (name, _) in record.headers().filter(|(name, _)| FLAG_HEADERS.contains(name)) {
        if let Some(members) = body.trim_ascii_start().strip_prefix(b"{") {
            let separator: &[u8] = if members.trim_ascii_start().starts_with(b"}") { b"" } else { b"," };
            body = [b"{\"", name, b"\":true", separator, members].concat().into();
        }
    }
    body
}
