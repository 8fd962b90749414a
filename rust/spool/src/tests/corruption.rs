//! Corrupt and missing files: exactly the affected events are lost, and each segment is counted once.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::disk::traits::Disk;
use crate::journal::batch::iterate_events;
use crate::journal::transaction::TransactionId;
use crate::log::page::Page;
use crate::log::record::{HEADER_BYTES, Header, RecordKind};
use crate::queue::block::decode_block;
use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;
use crate::{RouteId, Spool, SpoolOptions};

const EVENT_COUNT: u64 = 600;
/// Before these positions, the events of route "a" are in a spill queue, and outside the journal.
const SPILL_END: u64 = 150;
const BACKLOG_END: u64 = 400;
const DEAD_LETTER_COUNT: u64 = 150;

const JOURNAL: &str = "/journal/";
const BACKLOG: &str = "/routes/0/backlog/";
const SPILL: &str = "/parked/";
const DEAD_LETTERS: &str = "/dead-letters/";
const RETAINED: &str = "/routes/1/backlog/";
const LOGS: [&str; 5] = [JOURNAL, BACKLOG, SPILL, DEAD_LETTERS, RETAINED];

fn build_spool_options() -> SpoolOptions {
    SpoolOptions { retention: Some(Duration::from_secs(1 << 40)), ..build_options(1 << 20, &["a"]) }
}

/// A cleanly closed spool in which every log has several segments. An event's position is its number.
fn fill_disk(seed: u64) -> Arc<SimulatedDisk> {
    let disk = SimulatedDisk::new(seed);
    let spool = open_spool(&disk, &build_spool_options());
    let route = get_route(&spool, "a");
    let spill_queue = route.create_spill_queue("partition".into()).unwrap();
    for number in 0..EVENT_COUNT {
        commit_event(&spool, number, &["a"]).unwrap();
        spool.flush();
        let end = number + 1;
        if end <= DEAD_LETTER_COUNT {
            append_dead_letter(&route, number);
        }
        if end % 10 == 0 && end <= SPILL_END {
            spill_queue.append(&build_block(end - 10..end)).unwrap();
            route.queue.advance(end);
        }
        if end % 10 == 0 && end <= BACKLOG_END {
            route.set_failing(end > SPILL_END);
            run_maintenance(&spool);
        }
    }
    spool.sync().unwrap();
    disk
}

fn list_segment_paths(disk: &SimulatedDisk, log: &str) -> Vec<PathBuf> {
    let mut paths = disk.find_paths(log);
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths
}

struct StoredRecord {
    log: &'static str,
    path: PathBuf,
    range: Range<usize>,
    bytes: Vec<u8>,
    kind: RecordKind,
    numbers: Vec<u64>,
}

impl StoredRecord {
    fn is_intact(&self, disk: &SimulatedDisk) -> bool {
        let file = disk.lock().files.get(&self.path).cloned();
        file.is_some_and(|file| file.lock().bytes.get(self.range.clone()) == Some(&self.bytes))
    }
}

/// Parses the intact files by their length fields, without the scanner.
fn list_records(disk: &SimulatedDisk) -> Vec<StoredRecord> {
    let mut records = Vec::new();
    for log in LOGS {
        for path in list_segment_paths(disk, log) {
            let content = disk.get_file(&path).lock().bytes.clone();
            let mut offset = 0;
            while let Some(header) = content.get(offset..offset + HEADER_BYTES).map(Header::decode)
                && let Some(kind) = header.kind
            {
                let range = offset..offset + header.record_size() as usize;
                let bytes = content[range.clone()].to_vec();
                let numbers = match kind {
                    RecordKind::Prepare => vec![header.end],
                    RecordKind::Commit => vec![header.end - 1],
                    RecordKind::Block => {
                        let mut page = Page::default();
                        decode_block(&bytes[HEADER_BYTES..], 0, &mut page).unwrap();
                        page.spans.iter().map(|span| span.position).collect()
                    }
                    _ => Vec::new(),
                };
                offset = range.end;
                records.push(StoredRecord { log, path: path.clone(), range, bytes, kind, numbers });
            }
        }
    }
    records
}

#[derive(Debug, Default, PartialEq)]
struct IntactEvents {
    pending: Vec<u64>,
    dead_letters: Vec<u64>,
    retained: Vec<u64>,
}

/// The events whose records are intact. A transaction also survives, as in doubt, if only its marker is lost
/// and recovery reads its prepare record: from the newest intact checkpoint on.
fn predict_intact_events(disk: &SimulatedDisk, records: &[StoredRecord]) -> IntactEvents {
    let intact: Vec<_> = records.iter().filter(|record| record.is_intact(disk)).collect();
    let list_numbers = |log: &str, kind: RecordKind| -> Vec<u64> {
        let matching = intact.iter().filter(|record| record.log == log && record.kind == kind);
        matching.flat_map(|record| record.numbers.clone()).collect()
    };
    let newest_checkpoint = intact.iter().rfind(|record| record.kind == RecordKind::Checkpoint);
    let committed = BTreeSet::from_iter(list_numbers(JOURNAL, RecordKind::Commit));
    let mut journal = Vec::new();
    let mut in_doubt = Vec::new();
    for record in intact.iter().filter(|record| record.kind == RecordKind::Prepare) {
        if committed.contains(&record.numbers[0]) {
            journal.push(record.numbers[0]);
        } else if newest_checkpoint.is_none_or(|checkpoint| checkpoint.path <= record.path) {
            in_doubt.push(record.numbers[0]);
        }
    }
    journal.append(&mut in_doubt);
    IntactEvents {
        pending: [
            list_numbers(SPILL, RecordKind::Block),
            list_numbers(BACKLOG, RecordKind::Block),
            journal.clone(),
        ]
        .concat(),
        dead_letters: list_numbers(DEAD_LETTERS, RecordKind::Block),
        retained: [list_numbers(RETAINED, RecordKind::Block), journal].concat(),
    }
}

fn read_intact_events(spool: &Spool) -> IntactEvents {
    let route = get_route(spool, "a");
    IntactEvents {
        pending: read_pending_events(&route, u64::MAX),
        dead_letters: read_numbers(&mut route.dead_letters.queue.stored_reader(), u64::MAX),
        retained: read_pending_events(spool.retained().unwrap(), u64::MAX),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Corruption {
    Delete,
    Zero,
    TruncateToZero,
    TruncateInRecord,
    TruncateBetweenRecords,
    Overwrite,
}

impl Corruption {
    const ALL: [Self; 6] = [
        Self::Delete,
        Self::Zero,
        Self::TruncateToZero,
        Self::TruncateInRecord,
        Self::TruncateBetweenRecords,
        Self::Overwrite,
    ];

    fn apply(self, disk: &SimulatedDisk, path: &Path, records: &[StoredRecord]) {
        let in_file: Vec<_> = records.iter().filter(|record| record.path == path).collect();
        let middle = in_file[(in_file.len() - 1) / 2].range.start;
        let file = disk.get_file(path);
        match self {
            Self::Delete => disk.remove_file(path).unwrap(),
            Self::Zero => file.lock().bytes.fill(0),
            Self::TruncateToZero => file.lock().bytes.clear(),
            Self::TruncateInRecord => file.lock().bytes.truncate(middle + 20),
            Self::TruncateBetweenRecords => file.lock().bytes.truncate(middle),
            Self::Overwrite => file.lock().bytes[middle..middle + 25].fill(0xaa),
        }
    }

    fn changes_size(self) -> bool {
        !matches!(self, Self::Zero | Self::Overwrite)
    }
}

#[test]
fn intact_spool_has_every_event() {
    let disk = fill_disk(0);
    let expected = IntactEvents {
        pending: Vec::from_iter(0..EVENT_COUNT),
        dead_letters: Vec::from_iter(0..DEAD_LETTER_COUNT),
        retained: Vec::from_iter(0..EVENT_COUNT),
    };
    assert_eq!(predict_intact_events(&disk, &list_records(&disk)), expected);
    let spool = open_spool(&disk, &build_spool_options());
    assert_eq!(read_intact_events(&spool), expected);
    assert_eq!(spool.corrupt_segments(), 0);
}

#[test]
fn each_damaged_segment_is_counted_once_and_loses_only_its_records() {
    for log in LOGS {
        let segment_count = list_segment_paths(&fill_disk(0), log).len();
        assert!(segment_count >= 3, "{log} has {segment_count} segments");
        for index in [0, 1, segment_count - 1] {
            for corruption in Corruption::ALL {
                let case = format!("{log} segment {index} of {segment_count}: {corruption:?}");
                let disk = fill_disk(0);
                let records = list_records(&disk);
                corruption.apply(&disk, &list_segment_paths(&disk, log)[index], &records);
                let expected = predict_intact_events(&disk, &records);

                let spool = open_spool(&disk, &build_spool_options());
                if corruption.changes_size() || index == segment_count - 1 {
                    assert_eq!(spool.new_corrupt_segments(), 1, "{case} is found while opening");
                }
                assert_eq!(read_intact_events(&spool), expected, "{case}");
                assert_eq!(spool.corrupt_segments(), 1, "{case}");
                assert_eq!(
                    disk.find_paths("/damaged/").len(),
                    usize::from(corruption != Corruption::Delete),
                    "{case}"
                );
                spool.sync().unwrap();

                let spool = open_spool(&disk, &build_spool_options());
                assert_eq!(read_intact_events(&spool), expected, "{case}, reopened");
                assert_eq!(spool.corrupt_segments(), 1, "{case}, reopened");
                assert_eq!(spool.new_corrupt_segments(), 0, "{case}, reopened");
            }
        }
    }
}

#[test]
fn damage_to_an_open_spool_is_counted_once() {
    for log in LOGS {
        for corruption in Corruption::ALL {
            let disk = fill_disk(0);
            let records = list_records(&disk);
            let spool = open_spool(&disk, &build_spool_options());
            corruption.apply(&disk, &list_segment_paths(&disk, log)[1], &records);
            assert_eq!(
                read_intact_events(&spool),
                predict_intact_events(&disk, &records),
                "{log} {corruption:?}"
            );
            assert_eq!(spool.corrupt_segments(), 1, "{log} {corruption:?}");
            spool.sync().unwrap();
            assert_eq!(
                open_spool(&disk, &build_spool_options()).corrupt_segments(),
                1,
                "{log} {corruption:?}"
            );
        }
    }
}

#[test]
fn writing_continues_after_the_active_segment_is_deleted() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_options(1 << 20, &["a"]));
    let route = get_route(&spool, "a");
    commit_event(&spool, 0, &["a"]).unwrap();
    spool.flush();
    append_dead_letter(&route, 0);
    for log in [JOURNAL, DEAD_LETTERS] {
        disk.remove_file(&list_segment_paths(&disk, log)[0]).unwrap();
    }
    assert!(spool.sync().is_err());
    spool.sync().unwrap();
    commit_event(&spool, 1, &["a"]).unwrap();
    append_dead_letter(&route, 1);
    assert_eq!(deliver_events(&spool, "a"), [1]);
    assert_eq!(consume_queue(&route.dead_letters.queue), [1]);
    assert_eq!(spool.corrupt_segments(), 2);
}

#[test]
fn deleted_log_directory_counts_every_segment() {
    for log in LOGS {
        let disk = fill_disk(0);
        let records = list_records(&disk);
        let segment_count = list_segment_paths(&disk, log).len() as u64;
        for path in disk.find_paths(log) {
            disk.remove_file(&path).unwrap();
        }
        let expected = predict_intact_events(&disk, &records);
        let spool = open_spool(&disk, &build_spool_options());
        assert_eq!(spool.new_corrupt_segments(), segment_count, "{log}");
        assert_eq!(read_intact_events(&spool), expected, "{log}");
    }
}

#[test]
fn corruption_is_counted_once_across_a_kill_during_recovery() {
    for corruption in Corruption::ALL {
        for changes_until_kill in 0..25 {
            let disk = fill_disk(0);
            corruption.apply(&disk, list_segment_paths(&disk, JOURNAL).last().unwrap(), &list_records(&disk));
            disk.lock().faults.changes_until_kill = Some(changes_until_kill);
            open_spool(&disk, &build_spool_options());
            disk.clear_faults();
            let spool = open_spool(&disk, &build_spool_options());
            read_intact_events(&spool);
            assert_eq!(
                spool.corrupt_segments(),
                1,
                "{corruption:?}, killed after {changes_until_kill} changes"
            );
        }
    }
}

#[test]
fn gaps_are_detected_without_a_manifest() {
    for corruption in Corruption::ALL {
        let disk = fill_disk(0);
        let records = list_records(&disk);
        let paths = list_segment_paths(&disk, JOURNAL);
        corruption.apply(&disk, &paths[paths.len() - 2], &records);
        for path in disk.find_paths("/state.") {
            disk.remove_file(&path).unwrap();
        }
        let expected = predict_intact_events(&disk, &records);
        let spool = open_spool(&disk, &build_spool_options());
        assert_eq!(read_intact_events(&spool).retained, expected.retained, "{corruption:?}");
        assert_eq!(spool.corrupt_segments(), 1, "{corruption:?}");
    }
}

#[test]
fn zeroed_newest_segment_is_detected_without_a_manifest() {
    for log in LOGS {
        let disk = fill_disk(0);
        Corruption::Zero.apply(&disk, list_segment_paths(&disk, log).last().unwrap(), &list_records(&disk));
        for path in disk.find_paths("/state.") {
            disk.remove_file(&path).unwrap();
        }
        assert_eq!(open_spool(&disk, &build_spool_options()).new_corrupt_segments(), 1, "{log}");
        assert_eq!(open_spool(&disk, &build_spool_options()).corrupt_segments(), 1, "{log}, reopened");
    }
}

#[test]
fn random_damage_loses_exactly_the_damaged_records() {
    for seed in 0..150 {
        let disk = fill_disk(seed);
        let records = list_records(&disk);
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..random.usize(1..6) {
            // One state file stays intact, so that the manifest is available.
            let paths =
                [disk.find_paths(".log"), disk.find_paths("/label"), disk.find_paths("/state.0")].concat();
            let file = disk.get_file(&paths[random.usize(..paths.len())]);
            let bytes = &mut file.lock().bytes;
            let start = random.usize(..=bytes.len());
            match random.u8(..4) {
                0 => bytes.truncate(start),
                1 => {
                    let end = bytes.len().min(start + random.usize(..3000));
                    bytes[start..end].fill(0);
                }
                2 => {
                    let end = bytes.len().min(start + random.usize(..40));
                    random.fill(&mut bytes[start..end]);
                }
                _ => bytes.extend_from_within(start..),
            }
        }
        let damaged_paths: BTreeSet<_> =
            records.iter().filter(|record| !record.is_intact(&disk)).map(|record| &record.path).collect();
        let mut expected = predict_intact_events(&disk, &records);
        expected.pending.push(EVENT_COUNT);
        expected.retained.push(EVENT_COUNT);

        let spool = open_spool(&disk, &build_spool_options());
        commit_event(&spool, EVENT_COUNT, &["a"]).unwrap();
        spool.flush();
        assert_eq!(read_intact_events(&spool), expected, "seed {seed}");
        assert_eq!(spool.corrupt_segments(), damaged_paths.len() as u64, "seed {seed}");
    }
}

/// These decoders run behind a checksum, so corruption of files does not reach them.
#[test]
fn malformed_payloads_do_not_panic() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_options(1 << 20, &["a"]));
    let payload = build_batch(&spool, 0..3, &["a"]).payload().to_vec();
    assert_eq!(iterate_events(&payload, RouteId(0)).count(), 3);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let mut bytes = payload[..random.usize(..=payload.len())].to_vec();
        for _ in 0..3 {
            if let Some(byte) = bytes.get_mut(random.usize(..30)) {
                *byte = random.u8(..);
            }
        }
        assert!(iterate_events(&bytes, RouteId(0)).all(|event| event.bytes.end <= bytes.len()));
        assert_eq!(TransactionId::from_marker_payload(&bytes).is_some(), bytes.len() >= 8);
        let compressed = zstd::bulk::compress(&bytes, 1).unwrap();
        let block =
            [&random.u32(..4).to_le_bytes()[..], &(bytes.len() as u32).to_le_bytes(), &compressed].concat();
        let mut page = Page::default();
        decode_block(&block, 0, &mut page);
        assert!(page.spans.iter().all(|span| span.event.end <= page.bytes.len()));
    }
}
