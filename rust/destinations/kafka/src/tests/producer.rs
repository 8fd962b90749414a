use std::time::Duration;

use keypulse_destination::{DestinationConfig, ErrorKind, ErrorScope, RecordStatus, Records, SendResult};
use rdkafka::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR_INVALID_RECORD as INVALID_RECORD, RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE as TOO_LARGE,
    RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS as NOT_ENOUGH_REPLICAS,
    RD_KAFKA_RESP_ERR_POLICY_VIOLATION as POLICY_VIOLATION,
    RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED as NOT_AUTHORIZED,
};

use super::fixture::{BROKER_ID, Fixture, TOPIC, create_batch, deliver_batch, send_records};

/// Records that are queued together share one request.
const LONG_LINGER: (&str, &str) = ("linger.ms", "200");

#[tokio::test]
async fn transient_errors_keep_order_without_duplicates() {
    let fixture = Fixture::new(1, &[]);
    fixture.fail_next_requests(&[NOT_ENOUGH_REPLICAS, NOT_ENOUGH_REPLICAS]);
    let batch = create_batch(&[("a", "1"), ("b", "2"), ("a", "3")]);
    let statuses = deliver_batch(&mut *fixture.create_producer(), &batch).await;
    assert_eq!(statuses, vec![RecordStatus::Acknowledged; 3]);
    assert_eq!(fixture.read_bodies(), ["1", "2", "3"]);
}

#[tokio::test]
async fn rejected_first_request_is_not_overtaken() {
    for partition_count in [1, 3] {
        let fixture = Fixture::new(partition_count, &[("batch.num.messages", "2"), LONG_LINGER]);
        fixture.cluster.broker_round_trip_time(BROKER_ID, Duration::from_millis(10)).unwrap();
        fixture.fail_next_requests(&[TOO_LARGE]);
        let batch = create_batch(&[("a", "1"), ("a", "2"), ("a", "3"), ("a", "4")]);
        deliver_batch(&mut *fixture.create_producer(), &batch).await;
        assert_eq!(fixture.read_bodies(), ["1", "2", "3", "4"], "partition_count={partition_count}");
    }
}

#[tokio::test]
async fn rejected_request_marks_its_records_and_isolation_finds_the_invalid_one() {
    let fixture = Fixture::new(1, &[LONG_LINGER]);
    let mut producer = fixture.create_producer();
    deliver_batch(&mut *producer, &create_batch(&[("a", "0")])).await;
    fixture.fail_next_requests(&[INVALID_RECORD, INVALID_RECORD]);
    let batch = create_batch(&[("a", "invalid"), ("a", "1")]);

    let result = send_records(&mut *producer, Records::all(batch.clone())).await;
    let SendResult::PerRecord(statuses) = result else { panic!("{result:?}") };
    assert!(matches!(statuses[..], [RecordStatus::BatchRejected(_), RecordStatus::BatchRejected(_)]));

    let result = send_records(&mut *producer, Records::isolated(batch.clone(), 0)).await;
    let SendResult::PerRecord(statuses) = result else { panic!("{result:?}") };
    let [RecordStatus::Rejected(error)] = &statuses[..] else { panic!("{statuses:?}") };
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert!(error.message.contains("Broker: Broker failed to validate record"), "{error}");

    assert_eq!(send_records(&mut *producer, Records::isolated(batch, 1)).await, SendResult::Acknowledged);
    assert_eq!(fixture.read_bodies(), ["0", "1"]);
}

#[tokio::test]
async fn failed_topic_sends_single_records_until_one_is_stored() {
    let fixture = Fixture::new(1, &[LONG_LINGER]);
    let mut producer = fixture.create_producer();
    deliver_batch(&mut *producer, &create_batch(&[("a", "0")])).await;
    fixture.fail_next_requests(&[POLICY_VIOLATION, POLICY_VIOLATION]);
    let batch = create_batch(&[("a", "1"), ("a", "2"), ("a", "3"), ("a", "4")]);
    for _ in 0..2 {
        let result = send_records(&mut *producer, Records::all(batch.clone())).await;
        let SendResult::Failed(error) = result else { panic!("{result:?}") };
        assert_eq!((error.kind, error.scope), (ErrorKind::PolicyViolation, ErrorScope::Partition));
    }
    // The first is sent by the single-record producer, and the second establishes the quarantine producer.
    for indexes in [&[0, 1, 2, 3][..], &[1, 2, 3]] {
        let result = send_records(&mut *producer, Records::subset(batch.clone(), indexes.into())).await;
        assert_eq!(result, SendResult::PerRecord(vec![RecordStatus::Acknowledged]));
    }
    let result = send_records(&mut *producer, Records::subset(batch, [2, 3].into())).await;
    assert_eq!(result, SendResult::Acknowledged);
    assert_eq!(fixture.read_bodies(), ["0", "1", "2", "3", "4"]);
}

#[tokio::test]
async fn timed_out_records_are_awaited_again_and_not_produced_twice() {
    let mut fixture = Fixture::new(1, &[]);
    fixture.config.send_timeout = Duration::from_millis(100);
    let mut producer = fixture.create_producer();
    deliver_batch(&mut *producer, &create_batch(&[("a", "0")])).await;
    fixture.cluster.broker_round_trip_time(BROKER_ID, Duration::from_secs(1)).unwrap();
    let batch = create_batch(&[("a", "1"), ("b", "2")]);

    let result = send_records(&mut *producer, Records::all(batch.clone())).await;
    assert!(matches!(&result, SendResult::Failed(error) if error.kind == ErrorKind::Timeout), "{result:?}");
    assert!(!producer.is_ready());

    fixture.cluster.broker_round_trip_time(BROKER_ID, Duration::ZERO).unwrap();
    assert_eq!(deliver_batch(&mut *producer, &batch).await, vec![RecordStatus::Acknowledged; 2]);
    assert_eq!(fixture.read_bodies(), ["0", "1", "2"]);
}

#[tokio::test]
async fn record_of_32_mib_is_sent_by_default() {
    let fixture = Fixture::new(1, &[]);
    let batch = create_batch(&[("a", &"x".repeat(32 << 20))]);
    assert_eq!(deliver_batch(&mut *fixture.create_producer(), &batch).await, [RecordStatus::Acknowledged]);
}

#[tokio::test]
async fn record_over_message_max_bytes_is_rejected_locally() {
    let fixture = Fixture::new(1, &[("message.max.bytes", "2000")]);
    let batch = create_batch(&[("a", "1"), ("a", &"x".repeat(3000)), ("a", "2")]);
    let statuses = deliver_batch(&mut *fixture.create_producer(), &batch).await;
    let RecordStatus::Rejected(error) = &statuses[1] else { panic!("{statuses:?}") };
    assert_eq!(error.kind, ErrorKind::TooLarge);
    assert!(error.message.contains("3000 bytes, exceeds the route's kafka-message-max-bytes"), "{error}");
    assert_eq!(fixture.read_bodies(), ["1", "2"]);
}

#[tokio::test]
async fn health_check_classifies_errors() {
    let mut fixture = Fixture::new(1, &[]);
    assert_eq!(fixture.config.build().check_health(TOPIC, &[]).await.unwrap(), "the topic exists");

    fixture.cluster.topic_error(TOPIC, NOT_AUTHORIZED).unwrap();
    let error = fixture.config.build().check_health(TOPIC, &[]).await.unwrap_err();
    assert_eq!((error.kind, error.scope), (ErrorKind::PermissionDenied, ErrorScope::Partition));

    fixture.cluster.broker_down(BROKER_ID).unwrap();
    fixture.config.connection_timeout = Duration::from_secs(1);
    let error = fixture.config.build().check_health(TOPIC, &[]).await.unwrap_err();
    assert_eq!((error.kind, error.scope), (ErrorKind::Connect, ErrorScope::Destination), "{error}");
}
