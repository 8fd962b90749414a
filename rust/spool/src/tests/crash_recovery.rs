//! Recovery from torn writes, lost markers and lost cursors.

use std::sync::Arc;
use std::time::Duration;

use crate::SpoolOptions;
use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;

const EVENT_COUNT: u64 = 600;

fn build_spool_options() -> SpoolOptions {
    build_options(1 << 20, &["a"])
}

/// Half of the events are in the backlog and half in the journal, in several segments each.
fn fill_disk(seed: u64) -> Arc<SimulatedDisk> {
    let disk = SimulatedDisk::new(seed);
    let spool = open_spool(&disk, &build_spool_options());
    get_route(&spool, "a").set_failing(true);
    for number in 0..EVENT_COUNT {
        commit_event(&spool, number, &["a"]).unwrap();
        if number < EVENT_COUNT / 2 && number % 20 == 0 {
            run_maintenance(&spool);
        }
    }
    spool.sync().unwrap();
    disk
}

#[test]
fn torn_marker_delivers_its_transaction_first_and_in_doubt() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_spool_options());
    commit_event(&spool, 1, &["a"]).unwrap();
    spool.flush();
    let length = spool.context.journal.log.newest().unwrap().length() as usize;
    disk.find_files("journal/")[0].lock().bytes.truncate(length - 3);

    let spool = open_spool(&disk, &build_spool_options());
    commit_event(&spool, 2, &["a"]).unwrap();
    assert!(get_route(&spool, "a").queue.reader().next_before(u64::MAX).unwrap().unwrap().in_doubt);
    assert_eq!(deliver_events(&spool, "a"), [1, 2]);
    assert_eq!(spool.corrupt_segments(), 0);
}

#[test]
fn expired_transaction_is_delivered_once() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_spool_options());
    let id = spool.prepare(&mut build_batch(&spool, [1], &["a"])).unwrap().unwrap();
    run_maintenance(&spool);
    assert!(deliver_events(&spool, "a").is_empty());
    for _ in 0..2 {
        spool.context.journal.expire_open_transactions(Duration::ZERO);
    }
    spool.commit(id);
    assert_eq!(deliver_events(&spool, "a"), [1]);
}

#[test]
fn mark_in_doubt_flags_only_its_transaction() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_spool_options());
    spool.mark_in_doubt(spool.prepare(&mut build_batch(&spool, [1], &["a"])).unwrap().unwrap());
    commit_event(&spool, 2, &["a"]).unwrap();
    spool.flush();
    let mut reader = get_route(&spool, "a").queue.reader();
    for expected in [true, false] {
        assert_eq!(reader.next_before(u64::MAX).unwrap().unwrap().in_doubt, expected);
    }
}

#[test]
fn lost_or_foreign_state_replays_and_never_skips() {
    let foreign_disk = fill_disk(1);
    let spool = open_spool(&foreign_disk, &build_spool_options());
    deliver_events(&spool, "a");
    for _ in 0..2 {
        run_maintenance(&spool);
    }
    let foreign_states =
        foreign_disk.find_files("state.").iter().map(|file| file.lock().bytes.clone()).collect();

    for states in [vec![Vec::new(); 2], vec![vec![7; 5000]; 2], foreign_states] {
        let disk = fill_disk(0);
        for (file, bytes) in disk.find_files("state.").iter().zip(states) {
            file.lock().bytes = bytes;
        }
        let spool = open_spool(&disk, &build_spool_options());
        assert_eq!(deliver_events(&spool, "a"), Vec::from_iter(0..EVENT_COUNT));
        assert_eq!(spool.corrupt_segments(), 0);
    }
}

#[test]
fn gap_in_an_unsynced_copy_is_filled_from_the_journal_or_reported() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_spool_options());
    let route = get_route(&spool, "a");
    let spill_queue = route.create_spill_queue("topic".into()).unwrap();
    route.set_failing(true);
    for number in 0..200 {
        commit_event(&spool, number, &["a"]).unwrap();
        if number % 10 == 9 {
            spool.flush();
            spool.compact(Duration::ZERO).unwrap();
            spill_queue.append(&build_block(number - 9..=number)).unwrap();
        }
    }
    assert!(!spill_queue.has_gap_from(0));
    disk.find_files("backlog/")[1].lock().bytes.truncate(3000);
    disk.find_files("parked/")[1].lock().bytes.truncate(3000);

    let spool = open_spool(&disk, &build_spool_options());
    assert_eq!(deliver_events(&spool, "a"), Vec::from_iter(0..200));
    let spill_queue = &get_route(&spool, "a").spill_queues()[0];
    assert!(spill_queue.has_gap_from(0));
    assert!(!spill_queue.has_gap_from(190));
    assert_eq!(spool.corrupt_segments(), 0);
}
