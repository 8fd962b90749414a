use std::fs;
use std::time::Duration;

use keypulse_destination::{DestinationError, ErrorKind, SendResult};
use tokio::time::sleep;

use super::fixture::{Fixture, SPOOL_FAULT};
use crate::testing::MockServer;

#[tokio::test(start_paused = true)]
async fn failing_or_unresponsive_partition_stalls_only_itself() {
    for server in [MockServer::pipelined(0), MockServer::keyed(0)] {
        server.faults.lock().failing.insert("r0");
        server.faults.lock().unresponsive.insert("r1");
        let mut fixture = Fixture::new(server);
        for realm in ["r0", "r1", "r2"] {
            fixture.emit(realm, 500);
        }
        sleep(Duration::from_secs(20)).await;
        assert!(fixture.has_delivered_all("r2") && fixture.store().queue.is_drained());
        fixture.emit("r0", 500);
        fixture.emit("r2", 1);
        sleep(Duration::from_millis(200)).await;
        assert!(fixture.has_delivered_all("r2"));
        fixture.recover_and_verify().await;
    }
}

#[tokio::test(start_paused = true)]
async fn spilling_with_batches_in_flight_repeats_nothing() {
    let server = MockServer::pipelined(0);
    let mut fixture = Fixture::new(server.clone());
    fixture.emit("r0", 1);
    sleep(Duration::from_secs(1)).await;
    server.faults.lock().is_slow = true;
    fixture.emit("r0", 300);
    sleep(Duration::from_millis(1500)).await;
    assert_eq!(fixture.store().spill_queues().len(), 1);
    sleep(Duration::from_secs(120)).await;
    assert_eq!(server.stored_count(), 301);
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn skip_discards_events_in_every_queue_and_later_events_are_sent() {
    for changed_topic in [None, Some("other-{realm}")] {
        let server = MockServer::pipelined(0);
        server.faults.lock().failing.extend(["r0", "r1"]);
        let mut fixture = Fixture::new(server.clone());
        for realm in ["r0", "r2", "r1"] {
            fixture.emit(realm, 200);
        }
        sleep(Duration::from_secs(20)).await;
        server.faults.lock().is_down = true;
        if let Some(topic) = changed_topic {
            fixture.spool.sync().unwrap();
            fixture.crash(topic).await;
        }
        fixture.emit("r3", 100);
        fixture.emit("r0", 100);
        sleep(Duration::from_secs(20)).await;
        assert_eq!(fixture.spool.skip(fixture.store(), u64::MAX).unwrap(), 600);
        sleep(Duration::from_secs(2)).await;
        server.clear_faults();
        fixture.emit("r0", 5);
        fixture.emit("r3", 5);
        sleep(Duration::from_secs(60)).await;
        assert_eq!(server.stored_count(), 210);
        assert!(fixture.store().is_drained());
    }
}

#[tokio::test(start_paused = true)]
async fn memory_is_bounded_with_many_failing_keys_and_large_events() {
    const EVENT_BYTES: usize = 50_000;
    let server = MockServer::keyed(0);
    server.faults.lock().failing.insert("r0");
    let mut fixture = Fixture::new(server);
    fixture.padding = "x".repeat(EVENT_BYTES);
    for user in 0..100 {
        fixture.emit_event("r0", user, false);
        fixture.emit("r1", 1);
    }
    let mut peak_bytes = 0;
    for second in 0..90 {
        sleep(Duration::from_secs(1)).await;
        peak_bytes = peak_bytes.max(fixture.context.budgets.total_bytes());
        if second == 70 {
            assert!(fixture.store().spill_queues().len() > 50);
            fixture.spool.sync().unwrap();
            fixture.crash("{realm}").await;
        }
    }
    // One capacity for the main queue, four for spilled partitions and one for unwritten events. Each budget can
    // be exceeded by one event with its record.
    let capacity = fixture.context.shared.memory_bytes_per_route();
    assert!((capacity..6 * capacity + 6 * EVENT_BYTES).contains(&peak_bytes), "{peak_bytes}");
    let context = fixture.context.clone();
    fixture.recover_and_verify().await;
    assert_eq!(context.budgets.total_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn unreadable_spill_queue_fails_the_route_and_loses_nothing() {
    let server = MockServer::pipelined(0);
    server.faults.lock().failing.insert("r0");
    let mut fixture = Fixture::new(server.clone());
    fixture.emit("r0", 500);
    fixture.emit("r1", 1);
    sleep(Duration::from_secs(20)).await;

    // Reading a directory fails with an error that does not mean corruption.
    let queue_directory =
        fs::read_dir(fixture.route_directory().join("parked")).unwrap().next().unwrap().unwrap().path();
    let mut paths = fs::read_dir(queue_directory).unwrap().map(|entry| entry.unwrap().path());
    let segment = paths.find(|path| path.extension().is_some_and(|extension| extension == "log")).unwrap();
    let saved_segment = fixture.route_directory().join("saved");
    fs::rename(&segment, &saved_segment).unwrap();
    fs::create_dir(&segment).unwrap();
    server.clear_faults();
    sleep(Duration::from_secs(30)).await;
    assert!(fixture.context.health.is_failing() && !fixture.has_delivered_all("r0"));
    assert_eq!(fixture.last_error_kind(), SPOOL_FAULT);

    fs::remove_dir(&segment).unwrap();
    fs::rename(saved_segment, segment).unwrap();
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn recovered_partition_drains_in_full_batches_beside_a_failing_one() {
    let server = MockServer::pipelined(0);
    server.limits.lock().max_pending_records = 600;
    server.limits.lock().max_batch_records = 200;
    server.limits.lock().idle_timeout = Duration::MAX;
    let mut fixture = Fixture::new(server.clone());
    fixture.emit("r0", 1);
    sleep(Duration::from_secs(1)).await;
    // So r0 retains a whole capacity of batches that it has sent.
    let failure = SendResult::Failed(DestinationError::for_partition(ErrorKind::Timeout, "timeout"));
    server.faults.lock().scripted_sends.extend(vec![(Duration::from_secs(30), failure); 3]);
    server.faults.lock().failing.extend(["r0", "r1"]);
    fixture.emit("r0", 600);
    fixture.emit("r1", 2000);
    sleep(Duration::from_secs(20)).await;
    server.batch_sizes.lock().clear();
    server.faults.lock().failing.remove("r1");
    sleep(Duration::from_secs(15)).await;
    assert!(fixture.has_delivered_all("r1"));
    assert!(server.batch_sizes.lock().len() < 20, "{:?}", server.batch_sizes.lock());
    fixture.recover_and_verify().await;
}
