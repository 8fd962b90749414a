//! Failing reads, writes and fsyncs affect only what depends on them.

use std::time::Duration;

use crate::tests::fixture::*;
use crate::tests::simulated_disk::{Faults, SimulatedDisk};

const MAX_SIZE: u64 = 4 << 20;

#[test]
fn failing_queue_fsync_holds_only_its_own_route() {
    for failing_path in ["/routes/0/parked/", "/routes/0/dead-letters/"] {
        let disk = SimulatedDisk::new(0);
        let options = build_options(MAX_SIZE, &["failing", "healthy"]);
        let spool = open_spool(&disk, &options);
        let route = get_route(&spool, "failing");
        get_route(&spool, "healthy").set_failing(true);
        for number in 0..500 {
            commit_event(&spool, number, &["failing", "healthy"]).unwrap();
        }
        spool.flush();
        run_maintenance(&spool);
        assert!(!disk.find_paths("/routes/1/backlog/").is_empty());

        disk.lock().faults = Faults { fsync_rate: 1000, path_filter: failing_path, ..Faults::default() };
        route.create_spill_queue(String::new()).unwrap().append(&build_block(0..499)).unwrap();
        append_dead_letter(&route, 499);
        route.queue.advance(500);
        deliver_events(&spool, "healthy");
        assert!(spool.sync().is_err());
        run_maintenance(&spool);
        assert!(disk.find_paths("/routes/1/backlog/").is_empty(), "the other route's backlog is deleted");
        assert_eq!(disk.find_paths("/journal/").len(), 1, "the journal is trimmed");
        assert!(commit_event(&spool, 500, &["healthy"]).is_ok());
        spool.flush();
        run_maintenance(&spool);

        disk.cut_power();
        disk.clear_faults();
        let spool = open_spool(&disk, &options);
        assert_eq!(deliver_events(&spool, "healthy"), [500], "the other route's cursor is saved");
        assert_eq!(deliver_events(&spool, "failing"), Vec::from_iter(0..500), "the failing route's is not");
        assert_eq!(spool.corrupt_segments(), 0);
    }
}

#[test]
fn failing_backlog_fsync_keeps_the_journal_and_saves_all_cursors() {
    let disk = SimulatedDisk::new(0);
    let options = build_options(MAX_SIZE, &["failing", "healthy"]);
    let spool = open_spool(&disk, &options);
    get_route(&spool, "failing").set_failing(true);
    disk.lock().faults = Faults { fsync_rate: 1000, path_filter: "/routes/0/backlog/", ..Faults::default() };
    for number in 0..500 {
        commit_event(&spool, number, &["failing", "healthy"]).unwrap();
    }
    deliver_events(&spool, "healthy");
    run_maintenance(&spool);
    assert!(spool.sync().is_err());

    disk.cut_power();
    disk.clear_faults();
    let spool = open_spool(&disk, &options);
    assert!(deliver_events(&spool, "healthy").is_empty());
    assert_eq!(deliver_events(&spool, "failing"), Vec::from_iter(0..500));
}

#[test]
fn cleanup_without_a_saved_state_raises_no_alarm() {
    let disk = SimulatedDisk::new(0);
    let options = build_options(MAX_SIZE, &["a"]);
    let spool = open_spool(&disk, &options);
    for number in 0..500 {
        commit_event(&spool, number, &["a"]).unwrap();
    }
    run_maintenance(&spool);
    deliver_events(&spool, "a");
    disk.lock().faults = Faults { write_rate: 1000, path_filter: "/state.", ..Faults::default() };
    run_maintenance(&spool);
    assert!(spool.used_bytes() < 1000);

    disk.clear_faults();
    assert_eq!(open_spool(&disk, &options).corrupt_segments(), 0);
}

#[test]
fn state_survives_failed_fsyncs_across_a_restart_and_a_power_cut() {
    let disk = SimulatedDisk::new(0);
    let options = build_options(MAX_SIZE, &["a"]);
    let spool = open_spool(&disk, &options);
    spool.publish(&mut build_batch(&spool, 0..500, &["a"]));
    assert_eq!(spool.skip(&get_route(&spool, "a"), 10).unwrap(), 10);
    disk.lock().faults = Faults { fsync_rate: 1000, path_filter: "/state.", ..Faults::default() };
    deliver_events(&spool, "a");
    run_maintenance(&spool);
    commit_event(&spool, 500, &["a"]).unwrap();
    deliver_events(&spool, "a");
    assert!(spool.sync().is_err());
    run_maintenance(&open_spool(&disk, &options));

    disk.cut_power();
    disk.clear_faults();
    let spool = open_spool(&disk, &options);
    assert_eq!(get_route(&spool, "a").drop_stats().skipped, 10);
    assert_eq!(spool.corrupt_segments(), 0);
}

#[test]
fn unreadable_disk_does_not_stop_start_up() {
    let disk = SimulatedDisk::new(0);
    let options = build_options(MAX_SIZE, &["a"]);
    let spool = open_spool(&disk, &options);
    for number in 0..50 {
        commit_event(&spool, number, &["a"]).unwrap();
    }
    spool.sync().unwrap();
    disk.find_files("/journal/")[0].lock().bad_sectors = 0..usize::MAX;

    let spool = open_spool(&disk, &options);
    assert_eq!(spool.new_corrupt_segments(), 1);
    commit_event(&spool, 50, &["a"]).unwrap();
    disk.find_files("/journal/")[0].lock().bad_sectors = 0..0;
    assert_eq!(deliver_events(&spool, "a"), Vec::from_iter(0..=50), "a transient fault loses nothing");
}

#[test]
fn random_read_faults_do_not_stop_start_up() {
    for seed in 0..20 {
        let disk = SimulatedDisk::new(seed);
        let options = build_options(1 << 20, &["a"]);
        let spool = open_spool(&disk, &options);
        get_route(&spool, "a").set_failing(true);
        for number in 0..200 {
            commit_event(&spool, number, &["a"]).unwrap();
            if number % 70 == 0 {
                run_maintenance(&spool);
            }
        }
        spool.sync().unwrap();

        disk.lock().faults.read_rate = 50 * (seed as u32 + 1);
        let spool = open_spool(&disk, &options);
        disk.clear_faults();
        spool.sync().unwrap();
        commit_event(&spool, 200, &["a"]).unwrap();
        let mut delivered = deliver_events(&spool, "a");
        assert_eq!(delivered.last(), Some(&200), "seed {seed}");
        delivered.sort_unstable();
        delivered.dedup();
        assert!(
            delivered.len() == 201 || spool.new_corrupt_segments() > 0,
            "seed {seed}: a loss is not counted"
        );
    }
}

#[test]
fn bad_sector_is_skipped_only_after_the_timeout() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a"]));
    let segment = spool.context.journal.log.newest().unwrap();
    let bad_sectors = 4096..8192;
    let mut expected = Vec::new();
    for number in 0..100 {
        let start = segment.length() as usize;
        spool.publish(&mut build_batch(&spool, [number], &["a"]));
        if segment.length() as usize <= bad_sectors.start || start >= bad_sectors.end {
            expected.push(number);
        }
    }
    disk.get_file(&segment.path).lock().bad_sectors = bad_sectors;

    let mut reader = get_route(&spool, "a").queue.reader();
    for _ in 0..5 {
        assert!(reader.fill().is_err());
    }
    assert_eq!(spool.corrupt_segments(), 0);
    *spool.context.volume.read_failure_timeout.lock() = Duration::ZERO;
    assert_eq!(read_numbers(&mut reader, u64::MAX), expected);
    assert_eq!(spool.corrupt_segments(), 1);
}

#[test]
fn each_fsync_is_recorded_in_the_histogram() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_options(MAX_SIZE, &["a"]));
    let initial_count = spool.fsync_durations().count;
    spool.sync().unwrap();
    assert_eq!(spool.fsync_durations().count, initial_count, "an idle spool does not fsync");
    commit_event(&spool, 0, &["a"]).unwrap();
    spool.sync().unwrap();
    assert_eq!(spool.fsync_durations().count, initial_count + 2, "the journal and the state file");
}
