//! Drives the sequencer of a topic's only partition through the framer.

use std::sync::Arc;

use keypulse_destination::Records;

use super::fixture::{
    MAX_MESSAGE_BYTES, create_batch, create_disconnect, create_framer, create_records, create_session,
    decode_bodies,
};
use crate::frame::{Frame, FrameStatus};
use crate::framer::Framer;
use crate::pipeline::CloseReason;
use crate::sequencer::TOPIC_LIMIT_LIFETIME;

struct Fixture {
    framer: Framer,
    /// In the current session.
    sent_frames: Vec<Arc<Frame>>,
}

impl Fixture {
    fn new(options: &str) -> Self {
        Self { framer: create_framer(options, 1), sent_frames: Vec::new() }
    }

    /// Returns the first sequence id of each frame that is sent.
    fn send_records(&mut self, records: &Records) -> Vec<u64> {
        let previous_count = self.sent_frames.len();
        self.framer.frame_records(records, |routed| self.sent_frames.push(routed.frame.clone()));
        self.sent_frames[previous_count..].iter().map(|frame| frame.sequence_id).collect()
    }

    /// Fails the pending frames, and starts the next session. Returns whether the producer was renamed.
    fn reconnect(&mut self, reason: &CloseReason, last_sequence_id: Option<u64>) -> bool {
        for frame in self.sent_frames.drain(..) {
            if frame.status() == FrameStatus::Pending {
                frame.set_status(FrameStatus::Failed(reason.error.clone()));
            }
        }
        let sequencer = &mut self.framer.sequencers[0];
        let previous_name = sequencer.producer_name().to_owned();
        sequencer.end_session(reason);
        if !sequencer.try_start_session(create_session(last_sequence_id)) {
            assert!(sequencer.try_start_session(create_session(None)));
        }
        sequencer.producer_name() != previous_name
    }
}

fn create_rejected_reason(sequence_id: u64) -> CloseReason {
    CloseReason { rejected_sequence_id: Some(sequence_id), ..create_disconnect() }
}

#[test]
fn each_message_takes_one_id() {
    let mut fixture = Fixture::new("batching-max-messages=2");
    assert_eq!(fixture.send_records(&create_records(&[1; 5])), [0, 2, 4]);
    assert_eq!(fixture.send_records(&create_records(&[1])), [5]);
}

#[test]
fn names_are_unique_and_have_prefix() {
    let framer = create_framer("producer-name=node", 2);
    let names: Vec<_> = framer.sequencers.iter().map(|sequencer| sequencer.producer_name()).collect();
    assert!(names[0].starts_with("node-"));
    assert_ne!(names[0], names[1]);
}

#[test]
fn resends_only_failed_frames_unchanged() {
    let mut fixture = Fixture::new("batching-max-messages=1");
    let records = create_records(&[1; 3]);
    fixture.send_records(&records);
    fixture.sent_frames[0].set_status(FrameStatus::Acknowledged);
    let original = fixture.sent_frames[1].clone();
    for _ in 0..2 {
        assert!(!fixture.reconnect(&create_disconnect(), Some(2)));
        assert_eq!(fixture.send_records(&records), [1, 2]);
        assert!(Arc::ptr_eq(&fixture.sent_frames[0], &original));
        assert_eq!(original.status(), FrameStatus::Pending);
    }
    assert!(fixture.send_records(&records).is_empty(), "pending frames are not sent twice");
}

#[test]
fn keeps_name_if_no_later_frame_was_stored() {
    for last_sequence_id in [None, Some(0)] {
        let mut fixture = Fixture::new("batching-max-messages=1");
        let records = create_records(&[1; 3]);
        fixture.send_records(&records);
        fixture.sent_frames[0].set_status(FrameStatus::Acknowledged);
        assert!(!fixture.reconnect(&create_rejected_reason(1), last_sequence_id));
        assert_eq!(fixture.send_records(&records), [1, 2]);
    }
}

#[test]
fn renames_if_later_frame_was_stored() {
    let mut fixture = Fixture::new("batching-max-messages=1");
    let records = create_records(&[1; 2]);
    fixture.send_records(&records);
    assert!(fixture.reconnect(&create_rejected_reason(0), Some(1)));
    assert_eq!(fixture.send_records(&records), [2, 3]);
    assert_eq!(&*fixture.sent_frames[0].producer_name, fixture.framer.sequencers[0].producer_name());
}

#[test]
fn overtaken_frame_gets_new_id_in_later_session() {
    let mut fixture = Fixture::new("");
    let overtaken = create_records(&[1]);
    fixture.send_records(&create_records(&[1]));
    assert_eq!(fixture.send_records(&overtaken), [1]);
    fixture.reconnect(&create_disconnect(), None);
    // The engine has dropped the first batch, and has read its record from the spool again.
    assert_eq!(fixture.send_records(&create_records(&[1])), [2]);
    fixture.sent_frames[0].set_status(FrameStatus::Acknowledged);
    fixture.reconnect(&create_disconnect(), Some(2));
    assert_eq!(fixture.send_records(&overtaken), [3]);
}

#[test]
fn subset_of_batch_gets_new_frames() {
    let mut fixture = Fixture::new("");
    let batch = create_batch([("key", "a"), ("key", "b")]);
    assert_eq!(fixture.send_records(&Records::all(batch.clone())), [0]);
    fixture.reconnect(&create_disconnect(), None);
    assert_eq!(fixture.send_records(&Records::isolated(batch, 1)), [2]);
    assert_eq!(decode_bodies(&fixture.sent_frames[0]), ["b"]);
}

#[test]
fn splits_frame_over_broker_limit_and_rejects_oversized_message() {
    let mut fixture = Fixture::new("");
    let records = create_records(&[3000, 3000, MAX_MESSAGE_BYTES, 10]);
    let frames =
        fixture.framer.frame_records(&records, |routed| fixture.sent_frames.push(routed.frame.clone()));
    let sent_indexes: Vec<_> = fixture.sent_frames.iter().map(|frame| frame.record_indexes.clone()).collect();
    assert_eq!(sent_indexes, [[0], [1], [3]]);
    assert_eq!(frames[2].frame.status(), FrameStatus::TooLarge);

    fixture.reconnect(&create_disconnect(), None);
    assert_eq!(fixture.send_records(&records), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn topic_limit_splits_frames_until_it_expires() {
    let mut fixture = Fixture::new("");
    let records = create_records(&[500; 4]);
    assert_eq!(fixture.send_records(&records), [0]);
    let oversized_frame_bytes = Some(fixture.sent_frames[0].payload.len());
    fixture.reconnect(&CloseReason { oversized_frame_bytes, ..create_rejected_reason(0) }, None);
    // With its own metadata, half of the records still make more than half of the frame.
    assert_eq!(fixture.send_records(&records), [4, 5, 6, 7]);
    assert_eq!(fixture.send_records(&create_records(&[500; 2])), [8, 9]);

    tokio::time::advance(TOPIC_LIMIT_LIFETIME).await;
    assert_eq!(fixture.send_records(&create_records(&[500; 4])), [10]);
}
