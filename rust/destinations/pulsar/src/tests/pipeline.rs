use std::sync::Arc;

use keypulse_destination::ErrorKind;
use parking_lot::Mutex;
use pulsar::proto::ServerError;

use super::fixture::{create_disconnect, create_rejection, create_size_rejection, create_storage_rejection};
use crate::frame::{Frame, FrameStatus};
use crate::pipeline::Pipeline;

fn push_frame(
    pipeline: &mut Pipeline,
    sequence_id: u64,
    message_count: u32,
    byte_count: usize,
) -> Arc<Frame> {
    let frame = Arc::new(Frame {
        producer_name: "producer".into(),
        sequence_id,
        record_indexes: (0..message_count).collect(),
        payload: vec![0; byte_count],
        status: Mutex::new(FrameStatus::Pending),
        status_changed: Arc::default(),
    });
    pipeline.push(frame.clone());
    frame
}

/// Returns the sequence ids of the released frames.
fn release_all(pipeline: &mut Pipeline) -> Vec<u64> {
    std::iter::from_fn(|| pipeline.release_next().map(|frame| frame.sequence_id)).collect()
}

/// Frame 0, of 100 bytes, has been acknowledged.
fn create_warm_pipeline() -> Pipeline {
    let mut pipeline = Pipeline::default();
    push_frame(&mut pipeline, 0, 1, 100);
    assert_eq!(release_all(&mut pipeline), [0]);
    pipeline.handle_acknowledgement(0);
    pipeline
}

fn has_failed(frame: &Frame) -> bool {
    matches!(frame.status(), FrameStatus::Failed(_))
}

#[test]
fn frame_of_new_size_blocks_later_frames() {
    let mut pipeline = create_warm_pipeline();
    let frames =
        [(1, 100), (2, 101), (3, 101), (4, 10)].map(|(id, size)| push_frame(&mut pipeline, id, 1, size));
    assert_eq!(release_all(&mut pipeline), [1, 2]);
    pipeline.handle_acknowledgement(1);
    assert!(release_all(&mut pipeline).is_empty());
    pipeline.handle_acknowledgement(2);
    assert_eq!(release_all(&mut pipeline), [3, 4]);
    assert_eq!(frames[1].status(), FrameStatus::Acknowledged);
    assert_eq!(frames[2].status(), FrameStatus::Pending);
}

#[test]
fn skipped_acknowledgement_counts_as_rejection() {
    let mut pipeline = create_warm_pipeline();
    let frames = [1, 2].map(|id| push_frame(&mut pipeline, id, 1, 10));
    release_all(&mut pipeline);
    pipeline.handle_acknowledgement(2);
    assert!(frames.iter().all(|frame| has_failed(frame)));
    assert_eq!(pipeline.close_reason().unwrap().rejected_sequence_id, Some(1));
}

#[test]
fn unwritten_frame_cannot_be_acknowledged() {
    let mut pipeline = Pipeline::default();
    let frame = push_frame(&mut pipeline, 0, 1, 10);
    pipeline.handle_acknowledgement(0);
    assert!(has_failed(&frame));
}

#[test]
fn rejection_identifies_frame_by_first_or_last_id() {
    for (reported_id, expected_id) in [(4, 4), (6, 4), (99, 0)] {
        let mut pipeline = create_warm_pipeline();
        let frames = [1, 4, 7].map(|id| push_frame(&mut pipeline, id, 3, 10));
        release_all(&mut pipeline);
        pipeline.handle_rejection(&create_storage_rejection(reported_id));
        assert!(frames.iter().all(|frame| has_failed(frame)));
        assert_eq!(pipeline.close_reason().unwrap().rejected_sequence_id, Some(expected_id));
    }
}

#[test]
fn undecided_duplicate_is_no_rejection() {
    let mut pipeline = create_warm_pipeline();
    let frame = push_frame(&mut pipeline, 1, 1, 10);
    release_all(&mut pipeline);
    let message = "Cannot determine whether the message is a duplicate at this time";
    pipeline.handle_rejection(&create_rejection(1, ServerError::PersistenceError, message));
    assert!(has_failed(&frame));
    assert_eq!(pipeline.close_reason().unwrap().rejected_sequence_id, None);
}

#[test]
fn oversized_message_is_final_and_keeps_pipeline_open() {
    let mut pipeline = create_warm_pipeline();
    let earlier = push_frame(&mut pipeline, 1, 1, 10);
    let oversized = push_frame(&mut pipeline, 2, 1, 900);
    let later = push_frame(&mut pipeline, 3, 1, 10);
    assert_eq!(release_all(&mut pipeline), [1, 2]);
    pipeline.handle_rejection(&create_size_rejection(2));
    assert_eq!(oversized.status(), FrameStatus::TooLarge);
    assert_eq!(release_all(&mut pipeline), [3]);
    pipeline.handle_acknowledgement(1);
    pipeline.handle_acknowledgement(3);
    assert_eq!([earlier.status(), later.status()], [FrameStatus::Acknowledged, FrameStatus::Acknowledged]);
    assert_eq!(pipeline.close_reason(), None);
}

#[test]
fn oversized_batch_closes_pipeline_after_earlier_acknowledgements() {
    let mut pipeline = create_warm_pipeline();
    let earlier = push_frame(&mut pipeline, 1, 1, 10);
    let oversized = push_frame(&mut pipeline, 2, 2, 900);
    let later = push_frame(&mut pipeline, 4, 1, 10);
    release_all(&mut pipeline);
    pipeline.handle_rejection(&create_size_rejection(3));
    assert_eq!(pipeline.close_reason(), None);
    assert!(release_all(&mut pipeline).is_empty());

    pipeline.handle_acknowledgement(1);
    assert_eq!(earlier.status(), FrameStatus::Acknowledged);
    assert!(has_failed(&oversized) && has_failed(&later));
    let reason = pipeline.close_reason().unwrap();
    assert_eq!(reason.error.kind, ErrorKind::TooLarge);
    assert_eq!(reason.rejected_sequence_id, Some(2));
    assert_eq!(reason.oversized_frame_bytes, Some(900));
}

#[test]
fn disconnect_while_draining_keeps_size_rejection() {
    let mut pipeline = create_warm_pipeline();
    push_frame(&mut pipeline, 1, 1, 10);
    push_frame(&mut pipeline, 2, 2, 900);
    release_all(&mut pipeline);
    pipeline.handle_rejection(&create_size_rejection(2));
    pipeline.close(create_disconnect());
    assert_eq!(pipeline.close_reason().unwrap().oversized_frame_bytes, Some(900));
}

#[test]
fn closed_pipeline_fails_new_frames_with_first_error() {
    let mut pipeline = Pipeline::default();
    pipeline.close(create_disconnect());
    pipeline.handle_rejection(&create_storage_rejection(0));
    let frame = push_frame(&mut pipeline, 0, 1, 10);
    assert_eq!(frame.status(), FrameStatus::Failed(create_disconnect().error));
    assert!(release_all(&mut pipeline).is_empty());
}
