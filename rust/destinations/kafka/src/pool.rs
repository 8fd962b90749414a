//! The librdkafka producers of one route. Each has threads, so it is created on first use.

use std::sync::Arc;

use keypulse_destination::auth::Authenticator;
use keypulse_destination::tls::TlsProvider;
use keypulse_destination::{DestinationError, ErrorKind};
use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{JoinError, spawn_blocking};

use crate::config::KafkaConfig;
use crate::native::{NativeProducer, ProducerMode};
use crate::native_config::load_properties;

/// Each request occupies a blocking thread.
const MAX_METADATA_REQUESTS: usize = 4;

pub(crate) struct ProducerPool {
    pub config: KafkaConfig,
    tls: Option<TlsProvider>,
    authenticator: Authenticator,
    /// Indexed by [`ProducerMode`].
    producers: [Mutex<Option<Arc<NativeProducer>>>; 3],
    metadata_permits: Semaphore,
}

impl ProducerPool {
    pub fn new(config: KafkaConfig) -> Self {
        Self {
            tls: config.tls.clone().map(TlsProvider::new),
            authenticator: Authenticator::new(&config.auth),
            producers: Default::default(),
            metadata_permits: Semaphore::new(MAX_METADATA_REQUESTS),
            config,
        }
    }

    /// Reads the secrets again. Replaces a producer that is not usable, or whose secrets have changed.
    pub async fn acquire_producer(
        &self,
        mode: ProducerMode,
    ) -> Result<Arc<NativeProducer>, DestinationError> {
        let properties = load_properties(&self.config, self.tls.as_ref()).await?;
        let mut current = self.producers[mode as usize].lock().await;
        if let Some(producer) = current.as_ref()
            && producer.properties == properties
            && producer.is_usable()
        {
            return Ok(producer.clone());
        }
        let previous = current.take();
        let authenticator = self.authenticator.clone();
        let task = spawn_blocking(move || {
            if let Some(previous) = previous {
                previous.retire_blocking();
            }
            NativeProducer::create_blocking(mode, properties, authenticator)
        });
        let producer = task.await.map_err(convert_join_error)??;
        Ok(current.insert(Arc::new(producer)).clone())
    }

    /// The inner error is the one that the broker reports for the topic.
    pub async fn fetch_partition_count(
        &self,
        producer: Arc<NativeProducer>,
        topic: &str,
    ) -> Result<Result<usize, RDKafkaErrorCode>, DestinationError> {
        let _permit = self.metadata_permits.acquire().await;
        let topic = topic.to_owned();
        let timeout = self.config.connection_timeout;
        let task = spawn_blocking(move || producer.fetch_partition_count_blocking(&topic, timeout));
        task.await.map_err(convert_join_error)?
    }
}

fn convert_join_error(error: JoinError) -> DestinationError {
    DestinationError::for_destination(ErrorKind::Unavailable, error.to_string())
}
