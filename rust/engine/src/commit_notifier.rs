//! The thread that writes queued commit markers, so that request threads need not, and wakes the routes that
//! have new events.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use keypulse_spool::Spool;

use crate::topology::Topology;

/// Commits within this interval share one write and one wake-up.
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// Dropping it ends the thread.
pub(crate) struct CommitNotifier {
    thread: Thread,
    join_handle: Option<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl CommitNotifier {
    pub fn start(spool: Arc<Spool>, topology: Arc<Topology>) -> io::Result<Self> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let thread_is_stopping = is_stopping.clone();
        let join_handle = thread::Builder::new()
            .name("keypulse-commit".into())
            .spawn(move || run_notifier(&spool, &topology, &thread_is_stopping))?;
        Ok(Self { thread: join_handle.thread().clone(), join_handle: Some(join_handle), is_stopping })
    }

    pub fn notify(&self) {
        self.thread.unpark();
    }

    /// [`notify`](Self::notify) as a callback.
    pub fn create_callback(&self) -> impl Fn() + Send + 'static {
        let thread = self.thread.clone();
        move || thread.unpark()
    }
}

impl Drop for CommitNotifier {
    fn drop(&mut self) {
        self.is_stopping.store(true, Release);
        self.thread.unpark();
        if self.join_handle.take().is_some_and(|handle| handle.join().is_err()) {
            tracing::debug!("Commit notifier had panicked");
        }
    }
}

fn run_notifier(spool: &Spool, topology: &Topology, is_stopping: &AtomicBool) {
    let mut notified_end = 0;
    let mut next_pass_at = Instant::now();
    while !is_stopping.load(Acquire) {
        thread::park();
        thread::sleep(next_pass_at.saturating_duration_since(Instant::now()));
        next_pass_at = Instant::now() + MIN_INTERVAL;
        spool.flush();
        // A route's end moves just before its events can be read, so it is compared with the spool's end.
        let readable_end = spool.end();
        for context in topology.contexts().iter() {
            if context.store.queue.end() > notified_end {
                context.new_events.notify_one();
            }
        }
        notified_end = readable_end;
    }
}
