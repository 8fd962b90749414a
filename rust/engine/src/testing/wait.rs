//! Waits on the real clock.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition is still false after {TIMEOUT:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
