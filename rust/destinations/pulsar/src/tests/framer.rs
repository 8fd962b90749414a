use std::collections::HashMap;

use keypulse_destination::Records;
use prost::Message;
use pulsar::proto::MessageMetadata;

use super::fixture::{create_batch, create_framer, create_records, decode_bodies};
use crate::frame::Frame;

/// `options` apply to a topic of one partition.
fn collect_bodies(options: &str, records: &[(&str, &str)]) -> Vec<Vec<String>> {
    let records = Records::all(create_batch(records.iter().copied()));
    let frames = create_framer(options, 1).frame_records(&records, |_| {});
    frames.iter().map(|routed| decode_bodies(&routed.frame)).collect()
}

fn decode_metadata(frame: &Frame) -> MessageMetadata {
    let length = u32::from_be_bytes(frame.payload[6..10].try_into().unwrap()) as usize;
    MessageMetadata::decode(&frame.payload[10..10 + length]).unwrap()
}

#[test]
fn each_key_has_one_partition_and_ordering_key() {
    let keys: Vec<_> = (0..200).map(|index| format!("user-{}", index % 50)).collect();
    let records = Records::all(create_batch(keys.iter().map(|key| (key, key))));
    let frames = create_framer("lanes=4", 2).frame_records(&records, |_| {});
    assert_eq!(frames.len(), 4);
    let mut frame_by_key = HashMap::new();
    for (frame_index, routed) in frames.iter().enumerate() {
        assert_eq!(routed.partition, frame_index / 2);
        assert_eq!(decode_metadata(&routed.frame).ordering_key(), format!("lane-{frame_index}").as_bytes());
        assert!(routed.frame.record_indexes.is_sorted());
        for key in decode_bodies(&routed.frame) {
            assert_eq!(*frame_by_key.entry(key).or_insert(frame_index), frame_index);
        }
    }
    assert_eq!(frame_by_key.len(), 50);
}

#[test]
fn without_ordering_keys_frame_has_one_key() {
    let records = [("b", "1"), ("a", "2"), ("b", "3")];
    assert_eq!(collect_bodies("lanes=0", &records), [vec!["2"], vec!["1", "3"]]);
    let frames = create_framer("lanes=0", 1).frame_records(&create_records(&[1, 1]), |_| {});
    let metadata = decode_metadata(&frames[0].frame);
    assert_eq!(metadata.ordering_key, None);
    assert_eq!(metadata.partition_key(), "key");
}

#[test]
fn without_batching_records_keep_order_across_keys() {
    let records = [("b", "1"), ("a", "2"), ("b", "3")];
    assert_eq!(collect_bodies("lanes=0\nbatching-max-messages=1", &records), [["1"], ["2"], ["3"]]);
}

#[test]
fn frames_respect_byte_limit() {
    let records = create_records(&[512, 512, 1, 2000, 1]);
    let frames = create_framer("batching-max-bytes=1KiB", 1).frame_records(&records, |_| {});
    let indexes: Vec<_> = frames.iter().map(|routed| routed.frame.record_indexes.clone()).collect();
    assert_eq!(indexes, [vec![0, 1], vec![2], vec![3], vec![4]]);
}

#[test]
fn frames_of_previous_layout_are_not_reused() {
    let records = create_records(&[1]);
    let mut old_framer = create_framer("", 1);
    assert!(!old_framer.has_live_batches());
    old_framer.frame_records(&records, |_| {});
    assert!(old_framer.has_live_batches());

    let mut new_framer = create_framer("", 2);
    let mut sent_count = 0;
    new_framer.frame_records(&records, |_| sent_count += 1);
    assert_eq!(sent_count, 1);
    assert!(!old_framer.has_live_batches());
    drop(records);
    assert!(!new_framer.has_live_batches());
}
