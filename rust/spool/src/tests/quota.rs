//! Behavior at the spool's size limit, and at the volume's.

use crate::tests::fixture::*;
use crate::tests::simulated_disk::SimulatedDisk;
use crate::{DropStats, OverflowCause, Spool, SpoolOptions, WhenFull};

const MAX_SIZE: u64 = 4 << 20;

fn build_spool_options(stalled_policy: WhenFull) -> SpoolOptions {
    let routes = vec![("stalled".into(), stalled_policy), ("healthy".into(), WhenFull::Reject)];
    SpoolOptions { routes, ..build_options(MAX_SIZE, &[]) }
}

/// Commits up to `max_count` events for both routes, and returns how many were accepted.
fn fill_spool(spool: &Spool, max_count: u64) -> u64 {
    get_route(spool, "stalled").set_failing(true);
    let mut rejection_count = 0;
    let mut number = 0;
    while number < max_count && rejection_count < 3 {
        match commit_event(spool, number, &["stalled", "healthy"]) {
            Ok(_) => number += 1,
            Err(_) => rejection_count += 1,
        }
        if number % 100 == 0 || rejection_count > 0 {
            deliver_events(spool, "healthy");
            run_maintenance(spool);
        }
    }
    number
}

#[test]
fn reject_affects_only_the_full_route_and_resumes() {
    for capacity in [1 << 40, MAX_SIZE / 2] {
        let disk = SimulatedDisk::new(0);
        disk.lock().faults.capacity = Some(capacity);
        let spool = open_spool(&disk, &build_spool_options(WhenFull::Reject));
        let accepted_count = fill_spool(&spool, u64::MAX);
        assert!(disk.used_bytes() > capacity.min(MAX_SIZE) * 8 / 10 && disk.used_bytes() < MAX_SIZE);
        let error = spool.prepare(&mut build_batch(&spool, 0..50, &["stalled", "healthy"])).unwrap_err();
        assert_eq!(error.route, "stalled");
        if capacity > MAX_SIZE {
            assert!(matches!(error.cause, OverflowCause::QuotaExceeded { max_size: MAX_SIZE }), "{error}");
        } else {
            assert!(matches!(error.cause, OverflowCause::VolumeFull), "{error}");
        }

        for number in 0..5000 {
            commit_event(&spool, number, &["healthy"]).unwrap();
            if number % 50 == 0 {
                deliver_events(&spool, "healthy");
                run_maintenance(&spool);
            }
        }
        assert_eq!(deliver_events(&spool, "stalled"), Vec::from_iter(0..accepted_count));
        run_maintenance(&spool);
        assert!(commit_event(&spool, 0, &["stalled"]).unwrap().is_some());
    }
}

#[test]
fn quota_bypass_uses_the_reserve_and_is_counted_beyond_it() {
    let disk = SimulatedDisk::new(0);
    let options = build_spool_options(WhenFull::Reject);
    let spool = open_spool(&disk, &options);
    let accepted_count = fill_spool(&spool, u64::MAX);
    for number in accepted_count..accepted_count + 3000 {
        let mut batch = build_batch(&spool, [number], &["stalled"]);
        batch.bypasses_quota = true;
        if let Some(id) = spool.prepare(&mut batch).expect("the batch is never rejected") {
            spool.commit(id);
        }
    }
    run_maintenance(&spool);
    assert!(disk.used_bytes() <= MAX_SIZE);

    let spool = open_spool(&disk, &options);
    let stored_count = deliver_events(&spool, "stalled").len() as u64 - accepted_count;
    assert!(stored_count > 500, "{stored_count}");
    assert_eq!(stored_count + get_route(&spool, "stalled").drop_stats().write_failed.events, 3000);
}

#[test]
fn drop_oldest_accepts_everything_and_counts_drops() {
    let disk = SimulatedDisk::new(0);
    let options = build_spool_options(WhenFull::DropOldest);
    let spool = open_spool(&disk, &options);
    assert_eq!(fill_spool(&spool, 60_000), 60_000);
    run_maintenance(&spool);
    assert!(disk.used_bytes() <= MAX_SIZE);

    let spool = open_spool(&disk, &options);
    let delivered = deliver_events(&spool, "stalled");
    let dropped = get_route(&spool, "stalled").drop_stats().dropped;
    assert_eq!(delivered, Vec::from_iter(dropped.events..60_000));
    assert_eq!(dropped.from, 0);
    assert_eq!(dropped.until, delivered[0] as i64 - 1);
    assert_eq!(get_route(&spool, "healthy").drop_stats(), DropStats::default());
    assert_eq!(spool.corrupt_segments(), 0);
}

#[test]
fn failing_disk_rejects_like_a_full_one() {
    for (write_rate, fsync_rate) in [(1000, 0), (0, 1000)] {
        let disk = SimulatedDisk::new(0);
        let options = build_spool_options(WhenFull::Reject);
        let spool = open_spool(&disk, &options);
        commit_event(&spool, 1, &["healthy"]).unwrap();
        disk.lock().faults.write_rate = write_rate;
        disk.lock().faults.fsync_rate = fsync_rate;
        assert!(spool.sync().is_err());
        assert!(commit_event(&spool, 2, &["healthy"]).is_err());
        disk.clear_faults();
        spool.sync().unwrap();
        commit_event(&spool, 3, &["healthy"]).unwrap();
        spool.sync().unwrap();
        disk.cut_power();
        assert_eq!(deliver_events(&open_spool(&disk, &options), "healthy"), [1, 3]);
    }
}
