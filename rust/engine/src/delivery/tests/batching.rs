use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keypulse_destination::{DestinationError, ErrorKind};
use keypulse_formats::{EncodeError, Encoder, EncoderInput, JsonEncoder, PrepareFuture};
use tokio::time::sleep;

use super::fixture::{Fixture, REALMS};
use crate::delivery::partition::MIN_FLUSH_INTERVAL;
use crate::testing::{MockServer, REJECTED_CLIENT};

const MILLISECOND: Duration = Duration::from_millis(1);

async fn create_connected_fixture(server: &Arc<MockServer>) -> Fixture {
    server.limits.lock().idle_timeout = Duration::MAX;
    let mut fixture = Fixture::new(server.clone());
    fixture.emit("r0", 1);
    sleep(Duration::from_secs(5)).await;
    server.batch_sizes.lock().clear();
    fixture
}

#[tokio::test(start_paused = true)]
async fn event_after_idle_period_is_sent_at_once_and_later_ones_share_batches() {
    let server = MockServer::pipelined(0);
    server.limits.lock().max_pending_records = 6000;
    server.limits.lock().max_batch_records = 1000;
    let mut fixture = create_connected_fixture(&server).await;
    fixture.emit("r0", 1);
    sleep(MILLISECOND).await;
    assert_eq!(*server.batch_sizes.lock(), [1]);

    let duration = 40 * MIN_FLUSH_INTERVAL;
    for _ in 0..duration.as_millis() {
        fixture.emit("r0", 7);
        sleep(MILLISECOND).await;
    }
    assert!(server.batch_sizes.lock().len() <= 41);
    sleep(4 * MIN_FLUSH_INTERVAL).await;
    assert_eq!(server.stored_count(), fixture.emitted.len());
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn linger_delays_only_a_batch_that_is_not_full() {
    let server = MockServer::pipelined(0);
    server.limits.lock().linger = Duration::from_secs(1);
    let mut fixture = create_connected_fixture(&server).await;
    fixture.emit("r0", 13);
    sleep(900 * MILLISECOND).await;
    assert_eq!(*server.batch_sizes.lock(), [10]);
    sleep(200 * MILLISECOND).await;
    assert_eq!(*server.batch_sizes.lock(), [10, 3]);
}

#[tokio::test(start_paused = true)]
async fn byte_limits_split_batches_and_reject_an_oversized_record() {
    let server = MockServer::sequential(0);
    server.limits.lock().max_batch_bytes = 4000;
    server.limits.lock().max_record_bytes = 6000;
    let mut fixture = create_connected_fixture(&server).await;
    for size in [1000, 1000, 1000, 1000, 7000, 5000, 1000] {
        fixture.padding = "x".repeat(size);
        fixture.emit("r0", 1);
    }
    fixture.emitted[5] = REJECTED_CLIENT;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(*server.batch_sizes.lock(), [3, 1, 1, 1]);
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn rejected_batch_is_sent_singly_and_only_the_invalid_record_is_a_dead_letter() {
    let server = MockServer::sequential(0);
    let mut fixture = create_connected_fixture(&server).await;
    for index in 0..14 {
        fixture.emit_event("r0", 0, index == 2);
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(*server.batch_sizes.lock(), [10, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 4]);
    assert_eq!(fixture.last_error_kind(), None);
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn partial_failure_sends_only_the_unacknowledged_records_again() {
    let server = MockServer::sequential(0);
    server.faults.lock().partial_failure_percent = 50;
    let mut fixture = Fixture::new(server.clone());
    fixture.emit("r0", 200);
    sleep(Duration::from_secs(300)).await;
    assert!(fixture.context.metrics.retried.get() > 0);
    assert_eq!(server.list_sequences(), Vec::from_iter(0..200));
}

#[tokio::test(start_paused = true)]
async fn max_rate_limits_catching_up() {
    let server = MockServer::pipelined(0);
    let mut fixture = Fixture::with_config(0, server.clone(), |config| config.max_rate = Some(50));
    for index in 0..1000 {
        fixture.emit(REALMS[index % 4], 1);
    }
    sleep(Duration::from_secs(10)).await;
    assert!((480..=510).contains(&server.stored_count()), "{}", server.stored_count());
    fixture.recover_and_verify().await;
}

/// Like a format whose schema registry is down for its first requests.
#[derive(Debug)]
struct RegistryEncoder {
    remaining_failures: AtomicUsize,
}

impl PartialEq for RegistryEncoder {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Encoder for RegistryEncoder {
    fn content_type(&self) -> &str {
        "application/json"
    }

    fn prepare(&self, _: &str) -> Option<PrepareFuture> {
        let result = match self.remaining_failures.try_update(Relaxed, Relaxed, |count| count.checked_sub(1))
        {
            Ok(_) => Err(DestinationError::for_destination(ErrorKind::Connect, "the registry is down")),
            Err(_) => Ok(Arc::new(JsonEncoder) as Arc<dyn Encoder>),
        };
        Some(Box::pin(std::future::ready(result)))
    }

    fn encode(&self, _: &EncoderInput, _: &mut Vec<u8>) -> Result<(), EncodeError> {
        unreachable!("only the prepared encoder may encode")
    }
}

#[tokio::test(start_paused = true)]
async fn events_wait_while_encoder_preparation_fails() {
    let server = MockServer::pipelined(0);
    let encoder = Arc::new(RegistryEncoder { remaining_failures: 8.into() });
    let mut fixture = Fixture::with_config(0, server.clone(), |config| config.encoder = encoder);
    fixture.emit("r0", 100);
    fixture.emit("r1", 100);
    sleep(Duration::from_secs(1)).await;
    assert!(fixture.context.health.is_failing());
    assert_eq!(server.stored_count(), 0);
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn max_rate_does_not_count_records_that_were_not_sent() {
    let server = MockServer::sequential(0);
    server.faults.lock().sends_one_record = true;
    let mut fixture = Fixture::with_config(0, server.clone(), |config| config.max_rate = Some(50));
    fixture.emit("r0", 1000);
    sleep(Duration::from_secs(10)).await;
    assert!((480..=510).contains(&server.stored_count()), "{}", server.stored_count());
}
