//! Adding, removing and restoring routes, at start-up and at run time.

use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;
use crate::{RouteState, WhenFull};

const MAX_SIZE: u64 = 1 << 20;

#[test]
fn reopening_adds_new_routes_and_keeps_removed_ones() {
    let disk = SimulatedDisk::new(0);
    let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a"]));
    for number in 0..600 {
        commit_event(&spool, number, &["a"]).unwrap();
    }
    spool.sync().unwrap();

    let spool = open_spool(&disk, &build_options(MAX_SIZE, &["b"]));
    commit_event(&spool, 1000, &["b"]).unwrap();
    assert_eq!(deliver_events(&spool, "b"), [1000]);
    for _ in 0..3 {
        run_maintenance(&spool);
    }
    assert_eq!(count_events(&spool, &get_route(&spool, "a")), 600);
    assert!(!spool.is_empty());
    assert_eq!(
        deliver_events(&open_spool(&disk, &build_options(MAX_SIZE, &["a"])), "a"),
        Vec::from_iter(0..600)
    );
}

#[test]
fn set_routes_adds_removes_and_restores() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_options(MAX_SIZE, &["a"]));
    commit_event(&spool, 1, &["a"]).unwrap();
    spool.flush();

    spool.set_routes(&build_routes(&["b"])).unwrap();
    assert_eq!(get_route(&spool, "a").state(), RouteState::Removed);
    assert_eq!(get_route(&spool, "b").state(), RouteState::Active(WhenFull::Reject));
    assert!(get_route(&spool, "b").is_drained());
    commit_event(&spool, 2, &["b"]).unwrap();
    run_maintenance(&spool);

    spool.set_routes(&[("a".into(), WhenFull::DropOldest)]).unwrap();
    assert_eq!(get_route(&spool, "a").state(), RouteState::Active(WhenFull::DropOldest));
    commit_event(&spool, 3, &["a"]).unwrap();
    assert_eq!(deliver_events(&spool, "a"), [1, 3]);
    assert_eq!(deliver_events(&spool, "b"), [2]);
}

#[test]
fn batch_stays_valid_across_set_routes() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_options(MAX_SIZE, &["old"]));
    let mut batch = build_batch(&spool, [1, 2], &["old"]);
    let names: Vec<_> = (0..20).map(|index| format!("new-{index}")).collect();
    spool.set_routes(&build_routes(&Vec::from_iter(names.iter().map(String::as_str)))).unwrap();
    batch.add(&build_event(3), ["old", "new-9", "new-19"].map(|name| get_route(&spool, name).id));
    spool.commit(spool.prepare(&mut batch).unwrap().unwrap());

    assert_eq!(deliver_events(&spool, "old"), [1, 2, 3]);
    assert_eq!(deliver_events(&spool, "new-9"), [3]);
    assert_eq!(deliver_events(&spool, "new-19"), [3]);
    assert!(deliver_events(&spool, "new-0").is_empty());
}

#[test]
fn added_route_survives_a_power_cut() {
    for seed in 0..20 {
        let disk = SimulatedDisk::new(seed);
        let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a"]));
        spool.set_routes(&build_routes(&["a", "b"])).unwrap();
        spool.publish(&mut build_batch(&spool, [1], &["b"]));
        disk.cut_power();

        let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a", "c"]));
        assert_eq!(get_route(&spool, "b").state(), RouteState::Removed);
        assert!(deliver_events(&spool, "c").is_empty());
    }
}

#[test]
fn failed_set_routes_changes_nothing_and_can_be_retried() {
    for (write_rate, fsync_rate) in [(1000, 0), (0, 1000)] {
        let disk = SimulatedDisk::new(0);
        let spool = open_spool(&disk, &build_options(MAX_SIZE, &["a"]));
        disk.lock().faults.write_rate = write_rate;
        disk.lock().faults.fsync_rate = fsync_rate;
        assert!(spool.set_routes(&build_routes(&["b"])).is_err());
        assert!(spool.route("b").is_none());
        assert_eq!(get_route(&spool, "a").state(), RouteState::Active(WhenFull::Reject));

        disk.clear_faults();
        spool.set_routes(&build_routes(&["b"])).unwrap();
        disk.cut_power();
        assert!(open_spool(&disk, &build_options(MAX_SIZE, &["a"])).route("b").is_some());
    }
}

#[test]
fn set_routes_rejects_the_retention_route() {
    let spool = open_spool(&SimulatedDisk::new(0), &build_options(MAX_SIZE, &["a"]));
    let error = spool.set_routes(&build_routes(&[".kept"])).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
}
