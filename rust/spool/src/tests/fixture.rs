//! Events, options and steps that the tests share.

use std::sync::Arc;
use std::time::Duration;

use crate::tests::simulated_disk::SimulatedDisk;
use crate::{
    Block, Entry, Queue, Reader, RouteStore, Spool, SpoolFullError, SpoolOptions, TransactionId, WhenFull,
    WriteBatch,
};

pub fn build_routes(names: &[&str]) -> Vec<(String, WhenFull)> {
    names.iter().map(|&name| (name.into(), WhenFull::Reject)).collect()
}

/// Every route has `when-full=reject`, and an event's time is its number.
pub fn build_options(max_size: u64, route_names: &[&str]) -> SpoolOptions {
    SpoolOptions {
        max_size,
        routes: build_routes(route_names),
        retention: None,
        event_time: |event| parse_number(event) as i64,
    }
}

pub fn open_spool(disk: &Arc<SimulatedDisk>, options: &SpoolOptions) -> Spool {
    Spool::open_on_disk(disk.clone(), "/slot".into(), options).unwrap()
}

pub fn get_route(spool: &Spool, name: &str) -> Arc<RouteStore> {
    spool.route(name).unwrap()
}

/// `number`, followed by incompressible bytes that are derived from it.
pub fn build_event(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let mut bytes = vec![0; random.usize(8..400)];
    random.fill(&mut bytes);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

pub fn parse_number(event: &[u8]) -> u64 {
    u64::from_le_bytes(*event.first_chunk().unwrap())
}

/// Asserts that the event's content is intact, and returns its number.
pub fn verify_event(event: &[u8]) -> u64 {
    let number = parse_number(event);
    assert_eq!(event, build_event(number));
    number
}

pub fn build_batch(spool: &Spool, numbers: impl IntoIterator<Item = u64>, routes: &[&str]) -> WriteBatch {
    let mut batch = WriteBatch::default();
    spool.begin_batch(&mut batch);
    for number in numbers {
        batch.add(&build_event(number), routes.iter().map(|name| get_route(spool, name).id));
    }
    batch
}

/// Each event's position is its number.
pub fn build_block(numbers: impl IntoIterator<Item = u64>) -> Block {
    let mut block = Block::default();
    for number in numbers {
        block.push(Entry { position: number, in_doubt: false, event: &build_event(number) });
    }
    block
}

pub fn append_dead_letter(route: &RouteStore, number: u64) {
    route.dead_letters.append([Entry { position: 0, in_doubt: false, event: &build_event(number) }]).unwrap();
}

pub fn commit_event(
    spool: &Spool,
    number: u64,
    routes: &[&str],
) -> Result<Option<TransactionId>, SpoolFullError> {
    let id = spool.prepare(&mut build_batch(spool, [number], routes))?;
    if let Some(id) = id {
        spool.commit(id);
    }
    Ok(id)
}

pub fn read_numbers(reader: &mut Reader, limit: u64) -> Vec<u64> {
    let mut numbers = Vec::new();
    while let Some(entry) = reader.next_before(limit).unwrap() {
        numbers.push(verify_event(entry.event));
    }
    numbers
}

/// Reads the queue to its end, and advances its cursor.
pub fn consume_queue(queue: &Arc<Queue>) -> Vec<u64> {
    let mut reader = queue.reader();
    let numbers = read_numbers(&mut reader, u64::MAX);
    queue.advance(reader.position());
    numbers
}

pub fn deliver_events(spool: &Spool, route: &str) -> Vec<u64> {
    spool.flush();
    consume_queue(&get_route(spool, route).queue)
}

/// The route's undelivered events before `before`, from all its queues.
pub fn read_pending_events(route: &RouteStore, before: u64) -> Vec<u64> {
    let mut numbers = Vec::new();
    for (queue, range) in route.pending_ranges(before) {
        numbers.append(&mut read_numbers(&mut Reader::new(queue, range.start), range.end));
    }
    numbers
}

pub fn count_events(spool: &Spool, route: &Arc<RouteStore>) -> u64 {
    spool.count_backlog(std::slice::from_ref(route), None).unwrap()[0].events
}

/// Like the background threads, this continues after an error, which a full disk causes.
pub fn run_maintenance(spool: &Spool) {
    ignore_injected_fault(spool.compact(Duration::ZERO));
    ignore_injected_fault(spool.sync());
    spool.context.update_usage();
}

/// Accepts only the errors that [`SimulatedDisk`] injects.
pub fn ignore_injected_fault<T>(result: std::io::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert!(SimulatedDisk::is_injected(error), "unexpected error: {error}");
    }
    result.ok()
}
