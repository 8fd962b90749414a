mod census;
mod damage;
mod fullness;
mod model;
mod repairs;
mod simulated_disk;
mod slots;

use std::sync::Arc;
use std::time::Duration;

use crate::{Spool, SpoolFullError, SpoolOptions, TransactionId, WhenFull, WriteBatch};
use simulated_disk::SimulatedDisk;

const ROOT: &str = "/slot";

fn options(max_size: u64, routes: &[(&str, WhenFull)]) -> SpoolOptions {
    let routes = routes.iter().map(|&(name, when_full)| (name.into(), when_full)).collect();
    SpoolOptions { max_size, routes, retention: None, event_time: |event| number_of(event) as i64 }
}

fn open(disk: &Arc<SimulatedDisk>, options: &SpoolOptions) -> Spool {
    Spool::open_on(disk.clone(), ROOT.into(), options).unwrap()
}

/// Its number, and then bytes that follow from it and do not compress.
fn event(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let mut bytes = vec![0; random.usize(8..400)];
    random.fill(&mut bytes);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

fn number_of(event: &[u8]) -> u64 {
    u64::from_le_bytes(*event.first_chunk().unwrap())
}

fn draft(spool: &Spool, events: impl IntoIterator<Item = u64>, routes: &[&str]) -> WriteBatch {
    let mut draft = WriteBatch::default();
    spool.begin_batch(&mut draft);
    for number in events {
        draft.add(&event(number), routes.iter().map(|name| spool.route(name).unwrap().id));
    }
    draft
}

fn commit(spool: &Spool, number: u64, routes: &[&str]) -> Result<Option<TransactionId>, SpoolFullError> {
    let ticket = spool.prepare(&mut draft(spool, [number], routes))?;
    ticket.inspect(|&ticket| spool.commit(ticket));
    Ok(ticket)
}

/// Reads all that a route has, and moves its cursor.
fn deliver(spool: &Spool, route: &str) -> Vec<u64> {
    spool.flush();
    let (mut reader, mut numbers) = (spool.route(route).unwrap().queue.reader(), Vec::new());
    while reader.fill().unwrap() {
        let bytes = reader.peek().unwrap().event;
        assert_eq!(bytes, event(number_of(bytes)));
        numbers.push(number_of(bytes));
        reader.advance();
    }
    reader.queue().advance(reader.position());
    numbers
}

fn look_after(spool: &Spool) {
    drop(spool.compact(Duration::ZERO));
    drop(spool.sync());
    spool.measure();
}
