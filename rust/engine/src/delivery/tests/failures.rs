use std::fs;
use std::time::Duration;

use keypulse_destination::{DestinationError, ErrorKind, SendResult};
use tokio::time::{Instant, sleep};

use super::fixture::{Fixture, REALMS, SPOOL_FAULT};
use crate::delivery::backoff::MAX_DELAY;
use crate::delivery::worker::TICK_INTERVAL;
use crate::testing::{MockServer, REJECTED_CLIENT};

#[tokio::test(start_paused = true)]
async fn outage_spills_nothing_and_gets_one_attempt_at_a_time() {
    let server = MockServer::keyed(0);
    server.faults.lock().is_down = true;
    let mut fixture = Fixture::new(server.clone());
    for index in 0..400 {
        fixture.emit(REALMS[index % 4], 1);
    }
    sleep(Duration::from_secs(600)).await;
    let attempt_times = server.attempt_times.lock().clone();
    assert!((60..140).contains(&attempt_times.len()), "{}", attempt_times.len());
    assert!(attempt_times.windows(2).all(|pair| pair[1] - pair[0] <= MAX_DELAY + TICK_INTERVAL));
    assert!(fixture.store().spill_queues().is_empty() && fixture.list_dead_letters().is_empty());
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn oldest_events_go_first_after_an_outage() {
    let server = MockServer::keyed(0);
    server.faults.lock().is_down = true;
    let mut fixture = Fixture::new(server.clone());
    for user in 0..3000 {
        fixture.emit_event("r0", user, false);
    }
    sleep(Duration::from_secs(60)).await;
    server.clear_faults();
    while server.stored_count() < 2500 {
        sleep(TICK_INTERVAL).await;
    }
    assert!(fixture.store().queue.cursor() > 1000);
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn open_circuit_delays_a_healthy_key_by_one_backoff_at_most() {
    let destination_error = DestinationError::for_destination(ErrorKind::Unavailable, "unavailable");
    let partition_error = DestinationError::for_partition(ErrorKind::Throttled, "throttled")
        .with_retry_after(Some(Duration::from_secs(3600)));
    for error in [destination_error, partition_error] {
        let server = MockServer::keyed(0);
        server.limits.lock().outage_threshold = 5;
        server.faults.lock().failing.insert("r0");
        server.faults.lock().error = Some(error.clone());
        let mut fixture = Fixture::new(server);
        for user in 0..20 {
            fixture.emit_event("r0", user, false);
        }
        sleep(Duration::from_secs(300)).await;
        fixture.emit("r1", 1);
        sleep(MAX_DELAY + TICK_INTERVAL).await;
        assert!(fixture.has_delivered_all("r1"), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_up_to_one_hour() {
    for (requested_seconds, expected_seconds) in [(90, 90), (86_400, 3600)] {
        let server = MockServer::pipelined(0);
        let error = DestinationError::for_destination(ErrorKind::Throttled, "throttled");
        server.faults.lock().failing.insert("r0");
        server.faults.lock().error =
            Some(error.with_retry_after(Some(Duration::from_secs(requested_seconds))));
        let mut fixture = Fixture::new(server.clone());
        fixture.emit("r0", 1);
        sleep(Duration::from_secs(expected_seconds + 1)).await;
        let attempt_times = server.attempt_times.lock();
        assert_eq!(attempt_times.len(), 2);
        assert_eq!((attempt_times[1] - attempt_times[0]).as_secs(), expected_seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn max_attempts_makes_dead_letters_and_later_events_go_on() {
    let server = MockServer::pipelined(0);
    server.faults.lock().failing.insert("r0");
    let mut fixture = Fixture::with_config(0, server.clone(), |config| config.max_attempts = Some(3));
    fixture.emit("r0", 5);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.list_dead_letters().len(), 5);
    assert_eq!(server.attempt_times.lock().len(), 3);
    fixture.emitted.fill(REJECTED_CLIENT);
    server.clear_faults();
    fixture.emit("r0", 5);
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn route_is_failing_while_dead_letters_cannot_be_written() {
    let mut fixture = Fixture::new(MockServer::pipelined(0));
    let blocking_file = fixture.route_directory().join("dead-letters");
    fs::create_dir_all(fixture.route_directory()).unwrap();
    fs::write(&blocking_file, "").unwrap();
    fixture.emit_event("r0", 0, true);
    fixture.emit("r0", 5);
    sleep(Duration::from_secs(1)).await;
    for _ in 0..100 {
        assert!(fixture.context.health.is_failing());
        sleep(Duration::from_millis(37)).await;
    }
    assert_eq!(fixture.last_error_kind(), SPOOL_FAULT);
    assert_eq!(fixture.store().queue.cursor(), 0);
    fs::remove_file(blocking_file).unwrap();
    fixture.recover_and_verify().await;
}

#[tokio::test(start_paused = true)]
async fn route_is_failing_while_its_task_panics() {
    let server = MockServer::pipelined(0);
    server.faults.lock().panics = true;
    let mut fixture = Fixture::new(server);
    fixture.emit("r0", 5);
    for _ in 0..35 {
        sleep(Duration::from_secs(1)).await;
        assert!(fixture.context.health.is_failing());
    }
    fixture.recover_and_verify_after_panics(4).await;
}

#[tokio::test(start_paused = true)]
async fn restart_of_a_healthy_worker_repeats_nothing() {
    let server = MockServer::keyed(0);
    let mut fixture = Fixture::new(server.clone());
    fixture.emit("r0", 500);
    for _ in 0..5 {
        sleep(Duration::from_millis(50)).await;
        fixture.restart("{realm}").await;
    }
    fixture.recover_and_verify().await;
    assert_eq!(server.stored_count(), 500);
}

#[tokio::test(start_paused = true)]
async fn late_acknowledgement_of_an_abandoned_attempt_leaves_nothing_in_flight() {
    let server = MockServer::pipelined(0);
    let failure = SendResult::Failed(DestinationError::for_partition(ErrorKind::Unavailable, "unavailable"));
    // The first batch fails. The second batch's first attempt ends between the retries of both.
    server.faults.lock().scripted_sends.extend([
        (Duration::from_millis(10), failure),
        (Duration::from_secs(1), SendResult::Acknowledged),
        (Duration::from_millis(10), SendResult::Acknowledged),
        (Duration::from_secs(2), SendResult::Acknowledged),
    ]);
    let mut fixture = Fixture::new(server);
    fixture.emit("r0", 20);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(fixture.context.metrics.delivered.get(), 20);
    // A worker with a batch in flight would use its whole grace period.
    let start = Instant::now();
    fixture.restart("{realm}").await;
    assert!(start.elapsed() < Duration::from_secs(1));
}
