use std::sync::Arc;
use std::time::Duration;

use keypulse_destination::{
    Batch, DestinationConfig, DestinationError, ErrorKind, ErrorScope, Producer, RecordStatus, Records,
    SendResult,
};

use super::config::parse_config;
use super::mock_broker::{MAX_BODY_BYTES, start_mock_broker};

/// Each record's body is also its routing key.
fn create_records(bodies: &[&str]) -> Records {
    let mut batch = Batch::default();
    for body in bodies {
        batch.push_encoded(Some(body.as_bytes()), &[], body.as_bytes());
    }
    Records::all(Arc::new(batch))
}

async fn create_producer(options: &str) -> Box<dyn Producer> {
    parse_config(&start_mock_broker().await, options).build().create_producer("x")
}

/// Returns a producer that has sent its first message, and so sends whole batches.
async fn create_used_producer(options: &str) -> Box<dyn Producer> {
    let mut producer = create_producer(options).await;
    assert_eq!(send_bodies(&mut *producer, &["first"]).await, ["Acknowledged"]);
    producer
}

/// Returns each status as its name and its error's kind.
async fn send_bodies(producer: &mut dyn Producer, bodies: &[&str]) -> Vec<String> {
    let statuses = match producer.send(create_records(bodies)).await {
        SendResult::Acknowledged => vec![RecordStatus::Acknowledged; bodies.len()],
        SendResult::Failed(error) => vec![RecordStatus::Failed(error); bodies.len()],
        SendResult::BatchRejected(error) => vec![RecordStatus::BatchRejected(error); bodies.len()],
        SendResult::PerRecord(statuses) => statuses,
    };
    let describe_status = |status| match status {
        RecordStatus::Failed(error) => format!("Failed {:?}", error.kind),
        RecordStatus::Rejected(error) => format!("Rejected {:?}", error.kind),
        RecordStatus::BatchRejected(error) => format!("BatchRejected {:?}", error.kind),
        other => format!("{other:?}"),
    };
    statuses.into_iter().map(describe_status).collect()
}

async fn expect_failure(producer: &mut dyn Producer, body: &str) -> DestinationError {
    match producer.send(create_records(&[body])).await {
        SendResult::Failed(error) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn first_message_is_sent_alone() {
    let mut producer = create_producer("").await;
    assert_eq!(send_bodies(&mut *producer, &["a", "b", "c"]).await, ["Acknowledged"]);
    assert_eq!(send_bodies(&mut *producer, &["b", "c"]).await, ["Acknowledged"; 2]);
}

#[tokio::test]
async fn nack_fails_the_rest_and_starts_single_sends() {
    let mut producer = create_used_producer("").await;
    let statuses = send_bodies(&mut *producer, &["a", "nack", "b"]).await;
    assert_eq!(statuses, ["Acknowledged", "Failed Throttled", "Failed Throttled"]);
    for _ in 0..1024 {
        assert_eq!(send_bodies(&mut *producer, &["a", "b"]).await, ["Acknowledged"]);
    }
    assert_eq!(send_bodies(&mut *producer, &["a", "b"]).await, ["Acknowledged"; 2]);
}

#[tokio::test]
async fn return_fails_the_whole_attempt_by_default() {
    let mut producer = create_used_producer("").await;
    assert_eq!(send_bodies(&mut *producer, &["a", "return"]).await, ["Failed NotFound"; 2]);
    assert_eq!(send_bodies(&mut *producer, &["a", "b"]).await, ["Acknowledged"]);
}

#[tokio::test]
async fn return_marks_only_its_record_with_discard() {
    let mut producer = create_used_producer("unroutable=discard").await;
    let statuses = send_bodies(&mut *producer, &["a", "return", &"k".repeat(256), "return", "b"]).await;
    assert_eq!(statuses, ["Acknowledged", "Unroutable", "Rejected TooLarge", "Unroutable", "Acknowledged"]);
}

#[tokio::test]
async fn oversized_message_is_rejected_locally_once_the_limit_is_known() {
    let mut producer = create_used_producer("").await;
    let large_body = "x".repeat(MAX_BODY_BYTES + 1);
    let statuses = send_bodies(&mut *producer, &["a", &large_body, "b"]).await;
    assert_eq!(statuses, ["Acknowledged", "BatchRejected TooLarge", "BatchRejected TooLarge"]);
    assert_eq!(send_bodies(&mut *producer, &[&large_body, "b"]).await, ["Rejected TooLarge", "Acknowledged"]);
}

#[tokio::test]
async fn closed_channel_fails_only_its_partition_and_is_replaced() {
    let mut producer = create_used_producer("").await;
    let error = expect_failure(&mut *producer, "forbidden").await;
    assert_eq!((error.kind, error.scope), (ErrorKind::PermissionDenied, ErrorScope::Partition));
    assert_eq!(send_bodies(&mut *producer, &["a"]).await, ["Acknowledged"]);
}

#[tokio::test]
async fn missing_confirm_times_out() {
    let mut config = parse_config(&start_mock_broker().await, "");
    config.confirm_timeout = Duration::from_millis(50);
    let error = expect_failure(&mut *config.build().create_producer("x"), "ignore").await;
    assert_eq!((error.kind, error.scope), (ErrorKind::Timeout, ErrorScope::Partition));
}

#[tokio::test]
async fn wrong_password_is_unauthenticated() {
    let mut producer = create_producer("username=guest\npassword=hunter2").await;
    let error = expect_failure(&mut *producer, "a").await;
    assert_eq!((error.kind, error.scope), (ErrorKind::Unauthenticated, ErrorScope::Destination));
    assert!(!error.message.contains("hunter2"));
}
