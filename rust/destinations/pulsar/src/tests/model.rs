//! Runs the framer, the sequencers and the pipelines against models of the engine and of a deduplicating broker.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use keypulse_destination::Records;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use pulsar::proto::CommandSendError;

use super::fixture::{
    MAX_MESSAGE_BYTES, create_batch, create_disconnect, create_framer, create_session, create_size_rejection,
    create_storage_rejection, decode_bodies,
};
use crate::frame::{Frame, FrameStatus};
use crate::framer::{Framer, RoutedFrame};
use crate::pipeline::Pipeline;

const PARTITION_COUNT: usize = 2;
/// The broker does not announce this limit.
const TOPIC_MAX_BYTES: usize = 1000;

#[derive(Clone, Debug)]
struct ModelRecord {
    key: u8,
    body_bytes: usize,
}

#[derive(Clone, Debug)]
enum Step {
    Submit(Vec<ModelRecord>),
    /// The engine sends its oldest unsent batch, or handles a failure.
    RunEngine,
    Store {
        partition: usize,
    },
    Respond {
        partition: usize,
    },
    /// Frames and responses on the way are lost.
    Disconnect {
        partition: usize,
    },
    /// The broker rejects one frame, and goes on to store later ones.
    Reject {
        partition: usize,
    },
    /// The engine replaces its oldest unsent batch by a copy, as it does when it reads a spill queue.
    RebuildBatch,
}

enum Response {
    Acknowledgement(u64),
    SizeRejection(CommandSendError),
    StorageRejection(CommandSendError),
}

/// One partition on the broker, with the producer's pipeline and the connection between them.
#[derive(Default)]
struct Partition {
    pipeline: Pipeline,
    /// The frames that the pipeline has not released yet.
    queued_frames: VecDeque<Arc<Frame>>,
    written_frames: VecDeque<Arc<Frame>>,
    last_written_id: Option<u64>,
    responses: VecDeque<Response>,
    last_id_by_name: HashMap<Arc<str>, u64>,
    payload_by_id: HashMap<(Arc<str>, u64), Vec<u8>>,
    /// The numbers of the stored records, in order.
    stored_records: Vec<usize>,
}

impl Partition {
    fn send_frame(&mut self, frame: &Arc<Frame>) {
        self.queued_frames.push_back(frame.clone());
        self.pipeline.push(frame.clone());
        self.write_frames();
    }

    fn write_frames(&mut self) {
        while let Some(released) = self.pipeline.release_next() {
            let frame = self.queued_frames.pop_front().unwrap();
            assert!(std::ptr::eq(released, &*frame), "frames are written in order");
            assert!(frame.payload.len() <= MAX_MESSAGE_BYTES);
            assert!(Some(frame.sequence_id) > self.last_written_id, "ids increase within a session");
            self.last_written_id = Some(frame.last_sequence_id());
            for id in frame.sequence_id..=frame.last_sequence_id() {
                let payload = self.payload_by_id.entry((frame.producer_name.clone(), id));
                assert!(
                    *payload.or_insert_with(|| frame.payload.clone()) == frame.payload,
                    "id {id} is reused"
                );
            }
            self.written_frames.push_back(frame);
        }
    }

    fn store_frame(&mut self) {
        let Some(frame) = self.written_frames.pop_front() else { return };
        if frame.payload.len() > TOPIC_MAX_BYTES {
            return self
                .responses
                .push_back(Response::SizeRejection(create_size_rejection(frame.sequence_id)));
        }
        let last_id = self.last_id_by_name.get(&frame.producer_name);
        if last_id.is_none_or(|&last_id| frame.sequence_id > last_id) {
            self.last_id_by_name.insert(frame.producer_name.clone(), frame.last_sequence_id());
            for body in decode_bodies(&frame) {
                self.stored_records.push(body.trim().parse().unwrap());
            }
        }
        self.responses.push_back(Response::Acknowledgement(frame.sequence_id));
    }

    fn reject_frame(&mut self) {
        if let Some(frame) = self.written_frames.pop_front() {
            self.responses
                .push_back(Response::StorageRejection(create_storage_rejection(frame.last_sequence_id())));
        }
    }

    fn deliver_response(&mut self) {
        match self.responses.pop_front() {
            Some(Response::Acknowledgement(id)) => self.pipeline.handle_acknowledgement(id),
            Some(Response::SizeRejection(error) | Response::StorageRejection(error)) => {
                self.pipeline.handle_rejection(&error);
            }
            None => {}
        }
        self.write_frames();
    }

    fn disconnect(&mut self) {
        // No producer can detect a lost rejection that later frames have overtaken, so the model loses none.
        while self.responses.iter().any(|response| matches!(response, Response::StorageRejection(_))) {
            self.deliver_response();
        }
        self.written_frames.clear();
        self.responses.clear();
        self.pipeline.close(create_disconnect());
    }

    fn process_all_frames(&mut self) {
        while !self.written_frames.is_empty() || !self.responses.is_empty() {
            self.store_frame();
            self.deliver_response();
        }
    }
}

struct ModelBatch {
    record_numbers: Vec<usize>,
    records: Records,
    /// `None` while the batch waits to be sent.
    frames: Option<Vec<RoutedFrame>>,
}

impl ModelBatch {
    /// As the producer's future reports it: the status of the first frame that is not final.
    fn find_open_status(&self) -> Option<FrameStatus> {
        let mut statuses = self.frames.iter().flatten().map(|routed| routed.frame.status());
        statuses.find(|status| matches!(status, FrameStatus::Pending | FrameStatus::Failed(_)))
    }
}

struct Model {
    framer: Framer,
    partitions: [Partition; PARTITION_COUNT],
    /// By record number.
    submitted_records: Vec<ModelRecord>,
    /// Those without a final result, oldest first.
    batches: Vec<ModelBatch>,
    rejected_records: HashSet<usize>,
}

impl Model {
    /// Runs `steps`, and then delivers the remaining batches without faults.
    fn run(steps: Vec<Step>) -> Self {
        let mut model = Self {
            framer: create_framer("lanes=2\nbatching-max-messages=4", PARTITION_COUNT),
            partitions: Default::default(),
            submitted_records: Vec::new(),
            batches: Vec::new(),
            rejected_records: HashSet::new(),
        };
        for step in steps {
            model.apply_step(step);
        }
        for _ in 0..1000 {
            if model.batches.is_empty() {
                return model;
            }
            model.run_engine();
            for partition in &mut model.partitions {
                partition.process_all_frames();
            }
        }
        panic!("delivery does not finish");
    }

    fn apply_step(&mut self, step: Step) {
        match step {
            Step::Submit(records) => {
                let first_number = self.submitted_records.len();
                self.submitted_records.extend(records);
                self.batches.push(self.build_batch((first_number..self.submitted_records.len()).collect()));
                self.run_engine();
            }
            Step::RunEngine => self.run_engine(),
            Step::Store { partition } => self.partitions[partition].store_frame(),
            Step::Respond { partition } => self.partitions[partition].deliver_response(),
            Step::Disconnect { partition } => self.partitions[partition].disconnect(),
            Step::Reject { partition } => self.partitions[partition].reject_frame(),
            Step::RebuildBatch => {
                if let Some(index) = self.batches.iter().position(|batch| batch.frames.is_none()) {
                    self.batches[index] = self.build_batch(self.batches[index].record_numbers.clone());
                }
            }
        }
    }

    /// A record's body is its number, padded to its size.
    fn build_batch(&self, record_numbers: Vec<usize>) -> ModelBatch {
        let batch = create_batch(record_numbers.iter().map(|&number| {
            let ModelRecord { key, body_bytes } = self.submitted_records[number];
            (key.to_string(), format!("{number:body_bytes$}"))
        }));
        ModelBatch { record_numbers, records: Records::all(batch), frames: None }
    }

    fn run_engine(&mut self) {
        self.remove_finished_batches();
        if self.partitions.iter().all(|partition| partition.pipeline.close_reason().is_none()) {
            if let Some(batch) = self.batches.iter_mut().find(|batch| batch.frames.is_none()) {
                let send = |routed: &RoutedFrame| self.partitions[routed.partition].send_frame(&routed.frame);
                batch.frames = Some(self.framer.frame_records(&batch.records, send));
            }
        } else if self.batches.iter().all(|batch| batch.find_open_status() != Some(FrameStatus::Pending)) {
            for batch in &mut self.batches {
                batch.frames = None;
            }
            self.reconnect_partitions();
        }
    }

    fn remove_finished_batches(&mut self) {
        let is_finished =
            |batch: &mut ModelBatch| batch.frames.is_some() && batch.find_open_status().is_none();
        for batch in self.batches.extract_if(.., is_finished) {
            for RoutedFrame { frame, .. } in batch.frames.into_iter().flatten() {
                if frame.status() == FrameStatus::TooLarge {
                    self.rejected_records.insert(batch.record_numbers[frame.record_indexes[0] as usize]);
                }
            }
        }
    }

    fn reconnect_partitions(&mut self) {
        for (partition, sequencer) in self.partitions.iter_mut().zip(&mut self.framer.sequencers) {
            let Some(reason) = partition.pipeline.close_reason() else { continue };
            sequencer.end_session(reason);
            // The broker handles the old session's frames before the new registration.
            partition.process_all_frames();
            partition.pipeline = Pipeline::default();
            partition.queued_frames.clear();
            partition.last_written_id = None;
            loop {
                let last_id = partition.last_id_by_name.get(sequencer.producer_name()).copied();
                if sequencer.try_start_session(create_session(last_id)) {
                    break;
                }
            }
        }
    }

    fn list_stored_records(&self) -> Vec<usize> {
        self.partitions.iter().flat_map(|partition| partition.stored_records.iter().copied()).collect()
    }

    fn assert_no_loss(&self) {
        let stored_records = self.list_stored_records();
        for (number, record) in self.submitted_records.iter().enumerate() {
            let is_oversized = record.body_bytes > TOPIC_MAX_BYTES;
            assert_eq!(self.rejected_records.contains(&number), is_oversized, "record {number} is rejected");
            assert_eq!(stored_records.contains(&number), !is_oversized, "record {number} is stored");
        }
    }
}

fn generate_step(with_rejections: bool) -> impl Strategy<Value = Step> {
    let body_bytes =
        prop_oneof![20 => Just(10), 6 => Just(400), 1 => Just(2000), 1 => Just(2 * MAX_MESSAGE_BYTES)];
    let record = (0..4u8, body_bytes).prop_map(|(key, body_bytes)| ModelRecord { key, body_bytes });
    let partition = || 0..PARTITION_COUNT;
    let fault_weight = if with_rejections { 2 } else { 0 };
    prop_oneof![
        4 => vec(record, 1..8).prop_map(Step::Submit),
        8 => Just(Step::RunEngine),
        12 => partition().prop_map(|partition| Step::Store { partition }),
        10 => partition().prop_map(|partition| Step::Respond { partition }),
        2 => partition().prop_map(|partition| Step::Disconnect { partition }),
        fault_weight => partition().prop_map(|partition| Step::Reject { partition }),
        fault_weight => Just(Step::RebuildBatch),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(15),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn disconnects_cause_no_loss_duplicate_or_reordering(steps in vec(generate_step(false), 0..200)) {
        let model = Model::run(steps);
        model.assert_no_loss();
        let mut last_number_by_key = HashMap::new();
        for number in model.list_stored_records() {
            let previous_number = last_number_by_key.insert(model.submitted_records[number].key, number);
            prop_assert!(previous_number < Some(number), "record {} follows {:?}", number, previous_number);
        }
    }

    #[test]
    fn rejections_and_rebuilt_batches_cause_no_loss(steps in vec(generate_step(true), 0..200)) {
        Model::run(steps).assert_no_loss();
    }
}
