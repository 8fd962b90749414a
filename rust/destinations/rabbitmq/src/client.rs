//! A running RabbitMQ destination.
//!
//! With `unroutable=wait`, each routing key of an exchange is a partition, so that a key without a binding
//! delays no other. With `unroutable=discard`, each exchange is a partition.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::exchange::Declare;
use async_trait::async_trait;
use keypulse_destination::{Destination, DestinationConfig, DestinationError, Limits, Producer};
use keypulse_event::template::Escape;
use tokio::time::timeout;

use crate::config::{RabbitMqConfig, UnroutablePolicy};
use crate::error::create_timeout_error;
use crate::frame::{method, truncate_to_short_string};
use crate::pool::ChannelPool;
use crate::producer::RabbitMqProducer;

/// Divides the exchange from the routing key in a partition's name.
const KEY_SEPARATOR: char = '\t';

struct RabbitMqClient {
    pool: Arc<ChannelPool>,
}

impl DestinationConfig for RabbitMqConfig {
    fn build(&self) -> Arc<dyn Destination> {
        Arc::new(RabbitMqClient { pool: Arc::new(ChannelPool::new(self.clone())) })
    }
}

impl RabbitMqClient {
    fn has_keyed_partitions(&self) -> bool {
        self.pool.config.unroutable == UnroutablePolicy::Wait
    }
}

#[async_trait]
impl Destination for RabbitMqClient {
    fn limits(&self) -> Limits {
        Limits {
            max_pending_records: 4096,
            max_batch_records: 512,
            // The broker could accept a second batch while it rejects the first.
            max_in_flight: 1,
            max_active_partitions: 256,
            has_keyed_partitions: self.has_keyed_partitions(),
            idle_timeout: Duration::from_secs(10),
            ..Limits::default()
        }
    }

    fn address_escape(&self) -> Escape {
        self.pool.config.routing_escape.to_function()
    }

    fn append_partition_suffix(&self, address: &mut Vec<u8>, key: &[u8]) {
        if self.has_keyed_partitions() {
            address.push(KEY_SEPARATOR as u8);
            address.extend_from_slice(key);
        }
    }

    fn describe_partition(&self, partition: &str) -> Option<String> {
        Some(format!("exchange {}", partition.replacen(KEY_SEPARATOR, ", routing key ", 1)))
    }

    async fn check_health(
        self: Arc<Self>,
        partition: &str,
        _headers: &[(&str, &str)],
    ) -> Result<String, DestinationError> {
        let (_session, mut confirm_channel) = self.pool.acquire_channel().await?;
        let exchange = extract_exchange(partition);
        // The default exchange has no name, and always exists.
        if !exchange.is_empty() {
            let declare = Declare {
                exchange: exchange.into(),
                kind: "topic".into(),
                passive: true,
                ..Default::default()
            };
            let request = confirm_channel.channel.send_request(method!(Exchange, exchange, Declare(declare)));
            timeout(self.pool.config.connection_timeout, request)
                .await
                .map_err(|_| create_timeout_error())??;
        }
        Ok("the exchange exists; only an event can show whether a queue is bound".into())
    }

    fn create_producer(self: Arc<Self>, partition: &str) -> Box<dyn Producer> {
        Box::new(RabbitMqProducer::new(self.pool.clone(), extract_exchange(partition)))
    }
}

fn extract_exchange(partition: &str) -> &str {
    truncate_to_short_string(partition.split(KEY_SEPARATOR).next().unwrap_or_default().as_bytes())
}
