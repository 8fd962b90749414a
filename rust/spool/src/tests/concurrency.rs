//! Writers, readers, maintenance, route changes and skips on threads of their own.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, Scope};
use std::time::Duration;

use crate::tests::fixture::*;
use crate::tests::simulated_disk::{Faults, SimulatedDisk};
use crate::{Block, Spool, WriteBatch};

const WRITER_COUNT: u64 = 3;
const EVENTS_PER_WRITER: u64 = 1500;
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Stops the background threads when dropped, so that a failed assertion cannot hang the test.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Release);
    }
}

fn spawn_loop<'scope>(
    scope: &'scope Scope<'scope, '_>,
    stop: &'scope AtomicBool,
    mut task: impl FnMut() + Send + 'scope,
) {
    scope.spawn(move || {
        while !stop.load(Acquire) {
            task();
            thread::sleep(POLL_INTERVAL);
        }
    });
}

fn spawn_maintenance<'scope>(
    scope: &'scope Scope<'scope, '_>,
    stop: &'scope AtomicBool,
    spool: &'scope Spool,
) {
    spawn_loop(scope, stop, || {
        ignore_injected_fault(spool.sync());
    });
    spawn_loop(scope, stop, || {
        ignore_injected_fault(spool.compact(Duration::ZERO));
    });
}

/// Each event is for "fast", "stalled" and the newest route. Returns the committed ones with that route's name.
fn write_events(spool: &Spool, writer: u64) -> Vec<(u64, String)> {
    let mut committed = Vec::new();
    let mut batch = WriteBatch::default();
    for number in writer * EVENTS_PER_WRITER..(writer + 1) * EVENTS_PER_WRITER {
        spool.begin_batch(&mut batch);
        if number % 10 == 0 {
            thread::sleep(POLL_INTERVAL);
        }
        let routes = spool.routes();
        let newest_route = routes.last().unwrap();
        batch.add(&build_event(number), [routes[0].id, routes[1].id, newest_route.id]);
        match spool.prepare(&mut batch) {
            Ok(Some(id)) if number % 7 == 0 => spool.rollback(id),
            Ok(Some(id)) => {
                spool.commit(id);
                committed.push((number, newest_route.name.clone()));
            }
            Ok(None) => panic!("event {number} was neither stored nor rejected"),
            Err(_) => thread::sleep(POLL_INTERVAL),
        }
    }
    committed
}

#[test]
fn concurrent_threads_deliver_each_event_once_in_order() {
    for seed in 0..4 {
        let disk = SimulatedDisk::new(seed);
        let options = build_options(8 << 20, &["fast", "stalled", "added-0"]);
        let spool = open_spool(&disk, &options);
        get_route(&spool, "stalled").set_failing(true);
        let fault_rate = seed as u32 % 2 * 10;
        disk.lock().faults = Faults {
            read_rate: fault_rate,
            write_rate: fault_rate,
            fsync_rate: fault_rate,
            ..Faults::default()
        };
        let stop = AtomicBool::new(false);
        let mut delivered = Vec::new();
        let mut committed = Vec::new();
        thread::scope(|scope| {
            let _stop_guard = StopGuard(&stop);
            spawn_maintenance(scope, &stop, &spool);
            let mut reader = get_route(&spool, "fast").queue.reader();
            let delivered = &mut delivered;
            spawn_loop(scope, &stop, move || {
                while let Some(Some(entry)) = ignore_injected_fault(reader.next_before(u64::MAX)) {
                    delivered.push(verify_event(entry.event));
                }
                reader.queue().advance(reader.position());
            });
            let spool = &spool;
            spawn_loop(scope, &stop, move || {
                let name = format!("added-{}", spool.end() / 200);
                ignore_injected_fault(spool.set_routes(&build_routes(&["fast", "stalled", &name])));
            });
            let writers: Vec<_> =
                (0..WRITER_COUNT).map(|writer| scope.spawn(move || write_events(spool, writer))).collect();
            for writer in writers {
                committed.append(&mut writer.join().unwrap());
            }
        });
        disk.clear_faults();
        delivered.append(&mut deliver_events(&spool, "fast"));
        spool.sync().unwrap();
        disk.cut_power();
        let spool = open_spool(&disk, &options);

        // A stable sort by writer keeps each writer's events in their order of arrival.
        let group_by_writer = |mut numbers: Vec<u64>| {
            numbers.sort_by_key(|number| number / EVENTS_PER_WRITER);
            numbers
        };
        let expected: Vec<_> = committed.iter().map(|&(number, _)| number).collect();
        assert_eq!(group_by_writer(delivered), expected, "seed {seed}");
        assert_eq!(group_by_writer(deliver_events(&spool, "stalled")), expected, "seed {seed}");
        let added_routes = &spool.routes()[2..];
        assert!(added_routes.len() > 1, "seed {seed}: no route was added");
        for route in added_routes {
            let for_route = committed.iter().filter(|(_, name)| *name == route.name);
            let expected: Vec<_> = for_route.map(|&(number, _)| number).collect();
            assert_eq!(group_by_writer(consume_queue(&route.queue)), expected, "seed {seed}, {}", route.name);
        }
        assert_eq!(spool.corrupt_segments(), 0, "seed {seed}");
    }
}

#[test]
fn skip_count_is_exact_while_events_are_spilled_and_compacted() {
    const EVENT_COUNT: u64 = 6000;
    for seed in 0..4 {
        let spool = open_spool(&SimulatedDisk::new(seed), &build_options(8 << 20, &["a"]));
        let route = get_route(&spool, "a");
        route.set_failing(true);
        let stop = AtomicBool::new(false);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut skipped_before = 0;
        thread::scope(|scope| {
            let _stop_guard = StopGuard(&stop);
            spawn_maintenance(scope, &stop, &spool);
            let mut spill_queue = None;
            let route = &route;
            spawn_loop(scope, &stop, move || {
                let mut reader = route.queue.reader();
                let mut block = Block::default();
                let limit = reader.position() + 40;
                while let Some(entry) = reader.next_before(limit).unwrap() {
                    block.push(entry);
                }
                if block.first_position().is_some() {
                    spill_queue.take_if(|_| limit.is_multiple_of(5));
                    let queue =
                        spill_queue.get_or_insert_with(|| route.create_spill_queue(String::new()).unwrap());
                    queue.append(&block).unwrap();
                    route.queue.advance(reader.position());
                }
            });
            for number in 0..EVENT_COUNT {
                spool.publish(&mut build_batch(&spool, [number], &["a"]));
                if number % 100 == 99 {
                    thread::sleep(POLL_INTERVAL * random.u32(..4));
                    let before = random.u64(skipped_before..=number);
                    assert_eq!(spool.skip(route, before).unwrap(), before - skipped_before, "seed {seed}");
                    skipped_before = before;
                }
            }
        });
        assert_eq!(route.drop_stats().skipped, skipped_before);
        let remaining = BTreeSet::from_iter(read_pending_events(&route, u64::MAX));
        assert_eq!(remaining, BTreeSet::from_iter(skipped_before..EVENT_COUNT), "seed {seed}");
        assert_eq!(spool.corrupt_segments(), 0);
    }
}
