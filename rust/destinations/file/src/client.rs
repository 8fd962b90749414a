//! The running destination of a file route. It has one partition, so the file has the events in order.

use std::sync::Arc;

use async_trait::async_trait;
use keypulse_destination::{Destination, DestinationConfig, DestinationError, Limits, Producer};
use keypulse_event::template::{Escape, write_verbatim};

use crate::config::FileConfig;
use crate::producer::{FileProducer, run_file_operation};
use crate::rotating_file::RotatingFile;

const MAX_BATCH_RECORDS: usize = 4096;

impl DestinationConfig for FileConfig {
    fn build(&self) -> Arc<dyn Destination> {
        Arc::new(FileDestination::new(self.file.clone()))
    }
}

pub(crate) struct FileDestination {
    file: Arc<RotatingFile>,
}

impl FileDestination {
    pub fn new(file: RotatingFile) -> Self {
        Self { file: Arc::new(file) }
    }
}

#[async_trait]
impl Destination for FileDestination {
    fn limits(&self) -> Limits {
        Limits {
            max_pending_records: 3 * MAX_BATCH_RECORDS,
            max_batch_records: MAX_BATCH_RECORDS,
            // A batch is never divided between files, so a large one would leave a file mostly empty.
            max_batch_bytes: usize::try_from(self.file.max_size / 8).unwrap_or(usize::MAX),
            ..Limits::default()
        }
    }

    fn address_escape(&self) -> Escape {
        write_verbatim
    }

    fn describe_partition(&self, _: &str) -> Option<String> {
        Some(format!("file {}", self.file.path.display()))
    }

    async fn check_health(self: Arc<Self>, _: &str, _: &[(&str, &str)]) -> Result<String, DestinationError> {
        run_file_operation(self.file.clone(), RotatingFile::check_writable).await?;
        Ok("the user who runs this command can write the file and its directory".into())
    }

    fn create_producer(self: Arc<Self>, _: &str) -> Box<dyn Producer> {
        Box::new(FileProducer { file: self.file.clone() })
    }
}
