use std::collections::HashSet;

use keypulse_destination::{DestinationError, ErrorKind, RecordStatus, Records};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rdkafka::error::RDKafkaErrorCode;

use super::fixture::create_batch;
use crate::error::convert_client_error;
use crate::sequence::SequenceGuard;
use crate::size_limit::SizeLimit;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn key_is_not_repeated_before_its_partition_is_established(
        partition_count in 1..6_u8,
        keys in vec("[a-l]", 1..80),
    ) {
        let keys_and_bodies: Vec<_> = keys.iter().map(|key| (key.as_str(), "")).collect();
        let batch = create_batch(&keys_and_bodies);
        let find_partition = |key: &[u8]| i32::from(key[0] % partition_count);
        let mut guard = SequenceGuard::new(1, partition_count.into());
        let mut established_partitions = HashSet::new();
        let mut start = 0;
        while start < batch.len() {
            let records = Records::subset(batch.clone(), (start as u32..batch.len() as u32).collect());
            let sendable_count = guard.count_sendable(&records);
            prop_assert!(sendable_count >= 1);
            if established_partitions.len() == usize::from(partition_count) {
                prop_assert_eq!(sendable_count, records.len());
            }
            let sent_keys: Vec<_> = records.iter().take(sendable_count).map(|record| record.key.unwrap()).collect();
            for (index, key) in sent_keys.iter().enumerate() {
                let is_repeated = sent_keys[..index].contains(key);
                prop_assert!(!is_repeated || established_partitions.contains(&find_partition(key)));
            }
            for key in sent_keys {
                guard.handle_stored(Some(key), find_partition(key));
                established_partitions.insert(find_partition(key));
            }
            start += sendable_count;
        }
    }
}

#[test]
fn stored_key_is_not_limited_while_other_partitions_are_unused() {
    let records = Records::all(create_batch(&[("a", ""); 10]));
    let mut guard = SequenceGuard::new(1, 12);
    assert_eq!(guard.count_sendable(&records), 1);
    guard.handle_stored(Some(b"a"), 5);
    assert_eq!(guard.count_sendable(&records), 10);
}

/// Rejects eight records as too large, sends each alone, and returns the size of the next attempt.
fn count_sendable_after_rejection(isolated_statuses: [RecordStatus; 8]) -> usize {
    let batch = create_batch(&[("a", "0123456789"); 8]);
    let records = Records::all(batch.clone());
    let mut limit = SizeLimit::default();
    let rejection = RecordStatus::BatchRejected(DestinationError::for_record(ErrorKind::TooLarge, ""));
    limit.handle_statuses(&records, &vec![rejection; 8]);
    for (index, status) in (0..).zip(isolated_statuses) {
        limit.handle_statuses(&Records::isolated(batch.clone(), index), &[status]);
    }
    limit.count_sendable(&records)
}

#[test]
fn size_limit_is_halved_only_if_every_record_is_accepted_alone() {
    let mut statuses = [const { RecordStatus::Acknowledged }; 8];
    assert_eq!(count_sendable_after_rejection(statuses.clone()), 4);
    statuses[3] = RecordStatus::Rejected(DestinationError::for_record(ErrorKind::TooLarge, ""));
    assert_eq!(count_sendable_after_rejection(statuses), 8);
}

#[test]
fn reason_is_bounded() {
    let error = convert_client_error(RDKafkaErrorCode::Authentication, &"€".repeat(10_000));
    assert_eq!(error.message, "€".repeat(170));
}
