use std::time::Duration;

use tokio::time::sleep;

use super::fixture::{Fixture, REALMS};
use crate::testing::MockServer;

const TOPICS: [&str; 4] = ["{realm}", "{realm}", "other-{realm}", "constant"];

async fn run_random_operations(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let create_server = [MockServer::keyed, MockServer::pipelined, MockServer::sequential][seed as usize % 3];
    let server = create_server(seed);
    let mut fixture = Fixture::with_config(seed, server.clone(), |_| {});
    for _ in 0..150 {
        let realm = REALMS[random.usize(..REALMS.len())];
        let topic = TOPICS[random.usize(..TOPICS.len())];
        match random.u8(..100) {
            0..43 => {
                for _ in 0..random.usize(..40) {
                    fixture.emit_event(realm, random.usize(..3), random.u8(..60) == 0);
                }
            }
            43..73 => sleep(Duration::from_millis(1 << random.u8(..14))).await,
            73..76 => {
                fixture.spool.compact(Duration::ZERO).unwrap();
                fixture.spool.sync().unwrap();
            }
            76..78 => fixture.restart(topic).await,
            78..83 => fixture.crash(topic).await,
            83..88 => server.clear_faults(),
            88..94 => server.faults.lock().failing.extend([realm]),
            94..96 => server.faults.lock().unresponsive.extend([realm]),
            96..98 => server.faults.lock().partial_failure_percent = 30,
            _ => server.faults.lock().is_down = true,
        }
    }
    fixture.recover_and_verify().await;
}

#[test]
fn random_faults_crashes_and_reloads_lose_and_reorder_nothing() {
    for seed in 0..std::env::var("MODEL_SEEDS").map_or(60, |count| count.parse().unwrap()) {
        let run = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.unwrap().block_on(run_random_operations(seed));
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}
