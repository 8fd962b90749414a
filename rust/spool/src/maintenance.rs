//! The two background threads of a spool: one syncs, and one compacts.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::spool::Spool;
use crate::usage_logger::{LOG_INTERVAL, UsageLogger};

/// Delivered events are deleted about this long after they were written.
const JOURNAL_SEGMENT_AGE: Duration = Duration::from_secs(10);
const COMPACTION_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping this stops the threads and waits for them.
pub struct Maintenance {
    _sync_thread: PeriodicThread,
    _compaction_thread: PeriodicThread,
}

impl Maintenance {
    /// `on_sync` is called after each sync, which may have written markers whose first write had failed.
    pub fn start(
        spool: &Arc<Spool>,
        sync_interval: Duration,
        on_sync: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let sync_spool = spool.clone();
        let sync_thread = PeriodicThread::spawn("keypulse-sync", sync_interval, move || {
            let result = sync_spool.sync();
            on_sync();
            result
        })?;
        let compaction_spool = spool.clone();
        let mut usage_logger = UsageLogger::default();
        let compaction_thread = PeriodicThread::spawn("keypulse-tidy", COMPACTION_INTERVAL, move || {
            let result = compaction_spool.compact(JOURNAL_SEGMENT_AGE);
            usage_logger.log_changes(&compaction_spool);
            result
        })?;
        Ok(Self { _sync_thread: sync_thread, _compaction_thread: compaction_thread })
    }
}

struct PeriodicThread {
    /// The thread stops when this is dropped.
    stop_sender: Option<mpsc::Sender<()>>,
    handle: Option<JoinHandle<()>>,
}

impl PeriodicThread {
    fn spawn(
        name: &'static str,
        interval: Duration,
        mut task: impl FnMut() -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let handle = thread::Builder::new().name(name.into()).spawn(move || {
            let mut last_run = Instant::now();
            let mut last_logged = None::<Instant>;
            while stop_receiver.recv_timeout(interval.saturating_sub(last_run.elapsed()))
                == Err(RecvTimeoutError::Timeout)
            {
                last_run = Instant::now();
                let result = catch_unwind(AssertUnwindSafe(&mut task));
                if let Err(error) = result.unwrap_or_else(|_| Err(io::Error::other("the task panicked")))
                    && last_logged.is_none_or(|time| time.elapsed() >= LOG_INTERVAL)
                {
                    tracing::error!(thread = name, %error, "Spool maintenance failed; retrying");
                    last_logged = Some(last_run);
                }
            }
        })?;
        Ok(Self { stop_sender: Some(stop_sender), handle: Some(handle) })
    }
}

impl Drop for PeriodicThread {
    fn drop(&mut self) {
        self.stop_sender = None;
        if let Some(handle) = self.handle.take()
            && handle.join().is_err()
        {
            tracing::debug!("A spool maintenance thread ended with a panic");
        }
    }
}
