//! What operators do with a spool: retain events, skip a backlog, remove dead letters.

use std::time::Duration;

use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;
use crate::{DropStats, Spool, SpoolOptions};

const MAX_SIZE: u64 = 4 << 20;

/// An event's time is its number, and with this period none expires.
fn build_retaining_options() -> SpoolOptions {
    SpoolOptions { retention: Some(Duration::from_secs(1 << 40)), ..build_options(MAX_SIZE, &["a"]) }
}

fn count_retained(spool: &Spool) -> u64 {
    count_events(spool, spool.retained().unwrap())
}

/// Returns how many events fit while the route is down.
fn fill_spool(spool: &Spool) -> u64 {
    get_route(spool, "a").set_failing(true);
    let mut number = 0;
    loop {
        if number % 100 == 0 || commit_event(spool, number, &["a"]).is_err() {
            run_maintenance(spool);
            if commit_event(spool, number, &["a"]).is_err() {
                return number;
            }
        }
        number += 1;
    }
}

#[test]
fn retained_events_are_evicted_and_use_no_quota() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_retaining_options());
    for number in 0..40_000 {
        commit_event(&spool, number, &["a"]).unwrap();
        if number % 100 == 99 {
            deliver_events(&spool, "a");
            run_maintenance(&spool);
            assert!(spool.used_bytes() < MAX_SIZE / 10 && disk.used_bytes() < MAX_SIZE);
        }
    }
    assert!((10_000..20_000).contains(&count_retained(&spool)), "{}", count_retained(&spool));
    assert!(spool.is_empty());

    let count_without_retention =
        fill_spool(&open_spool(&SimulatedDisk::new(0), &build_options(MAX_SIZE, &["a"])));
    assert!(fill_spool(&spool) > count_without_retention * 98 / 100);
    assert_eq!(get_route(&spool, "a").drop_stats(), DropStats::default());
}

#[test]
fn retained_events_are_deleted_on_expiry_or_when_retention_ends() {
    for retention in [Some(Duration::from_secs(60)), None] {
        let disk = SimulatedDisk::new(0);
        let spool = open_spool(&disk, &build_retaining_options());
        for number in 0..2000 {
            commit_event(&spool, number, &["a"]).unwrap();
        }
        deliver_events(&spool, "a");
        run_maintenance(&spool);
        assert_eq!(count_retained(&spool), 2000);

        let spool = open_spool(&disk, &SpoolOptions { retention, ..build_retaining_options() });
        run_maintenance(&spool);
        assert_eq!(count_retained(&spool), 0);
        assert_eq!(spool.retained().unwrap().bytes(), 0);
    }
}

#[test]
fn skip_frees_a_full_spool_at_once_and_is_durable() {
    let disk = SimulatedDisk::new(0);
    let options = build_options(MAX_SIZE, &["a"]);
    let spool = open_spool(&disk, &options);
    let event_count = fill_spool(&spool);
    spool.flush();
    assert_eq!(spool.skip(&get_route(&spool, "a"), event_count - 2).unwrap(), event_count - 2);
    assert!(commit_event(&spool, event_count, &["a"]).is_ok());
    spool.sync().unwrap();
    disk.cut_power();

    let spool = open_spool(&disk, &options);
    assert_eq!(deliver_events(&spool, "a"), [event_count - 2, event_count - 1, event_count]);
    assert_eq!(get_route(&spool, "a").drop_stats().skipped, event_count - 2);
}

#[test]
fn skip_counts_an_event_in_several_queues_once() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_options(MAX_SIZE, &["a"]));
    let route = get_route(&spool, "a");
    spool.publish(&mut build_batch(&spool, 0..100, &["a"]));
    for numbers in [10..40, 30..70] {
        route.create_spill_queue(String::new()).unwrap().append(&build_block(numbers)).unwrap();
    }
    route.queue.advance(60);
    assert_eq!(spool.skip(&route, u64::MAX).unwrap(), 90);

    let late_queue = route.create_spill_queue(String::new()).unwrap();
    late_queue.append(&build_block(70..80)).unwrap();
    assert!(route.is_drained(), "events that were read before the skip stay skipped");
    assert_eq!(spool.skip(&route, u64::MAX).unwrap(), 0);
}

#[test]
fn skip_returns_its_count_when_the_sync_fails() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a"]));
    spool.publish(&mut build_batch(&spool, 0..100, &["a"]));
    disk.lock().faults.fsync_rate = 1000;
    assert_eq!(spool.skip(&get_route(&spool, "a"), u64::MAX).unwrap(), 100);
}

#[test]
fn failed_skip_discards_nothing() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a"]));
    spool.publish(&mut build_batch(&spool, 0..100, &["a"]));
    disk.lock().faults.read_rate = 1000;
    assert!(spool.skip(&get_route(&spool, "a"), u64::MAX).is_err());
    disk.clear_faults();
    assert_eq!(deliver_events(&spool, "a"), Vec::from_iter(0..100));
}

#[test]
fn removed_dead_letters_stay_removed_and_hide_no_other() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = SimulatedDisk::new(0);
        let options = build_options(MAX_SIZE, &["a"]);
        let mut spool = open_spool(&disk, &options);
        let mut expected = Vec::new();
        for number in 0..60 {
            let route = get_route(&spool, "a");
            let mut reader = route.dead_letters.queue.stored_reader();
            let mut positions = Vec::new();
            let mut numbers = Vec::new();
            while let Some(entry) = reader.next_before(u64::MAX).unwrap() {
                if !route.dead_letters.is_removed(entry.position) {
                    positions.push(entry.position);
                    numbers.push(parse_number(entry.event));
                }
            }
            assert_eq!(numbers, expected, "seed {seed}");
            assert_eq!(route.dead_letters.count(), expected.len() as u64, "seed {seed}");
            match random.u8(..8) {
                0..3 => {
                    append_dead_letter(&route, number);
                    expected.push(number);
                }
                3..6 if !positions.is_empty() => {
                    let index = random.usize(..positions.len());
                    route.dead_letters.remove(0, [positions[index]]);
                    expected.remove(index);
                }
                _ => {
                    spool.sync().unwrap();
                    disk.cut_power();
                    spool = open_spool(&disk, &options);
                }
            }
        }
    }
}
