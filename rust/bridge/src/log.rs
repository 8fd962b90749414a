//! Queues `tracing` events as lines of text until Java polls them.

use std::fmt::{self, Write};
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Lines are dropped while the queue is larger than this.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// Lower, so that debug lines cannot displace warnings.
const MAX_QUEUED_DEBUG_BYTES: usize = MAX_QUEUED_BYTES / 2;

/// Each line is the first letter of its level, followed by its text.
static QUEUE: Mutex<String> = Mutex::new(String::new());
static QUEUE_NOT_EMPTY: Condvar = Condvar::new();
static IS_DEBUG_ENABLED: AtomicBool = AtomicBool::new(false);

pub(crate) fn install_subscriber() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(QueueLayer))
            .expect("nothing else in this library installs a subscriber");
        // A panic's message may quote an event, so only its location is logged.
        std::panic::set_hook(Box::new(|panic| {
            let location = panic.location().map(ToString::to_string).unwrap_or_default();
            tracing::error!(%location, "Panic in Keypulse; please report it");
        }));
    });
}

pub(crate) fn set_debug_enabled(is_enabled: bool) {
    if IS_DEBUG_ENABLED.swap(is_enabled, Relaxed) != is_enabled {
        // `tracing` caches the maximum level, so that a disabled `debug!` costs one atomic load.
        tracing::callsite::rebuild_interest_cache();
    }
}

/// Returns the queued lines, after waiting up to `timeout` for the first.
pub(crate) fn poll_lines(timeout: Duration) -> String {
    let mut queue = QUEUE.lock();
    QUEUE_NOT_EMPTY.wait_while_for(&mut queue, |queue| queue.is_empty(), timeout);
    std::mem::take(&mut queue)
}

fn max_level() -> LevelFilter {
    if IS_DEBUG_ENABLED.load(Relaxed) { LevelFilter::DEBUG } else { LevelFilter::INFO }
}

struct QueueLayer;

impl<S: Subscriber> Layer<S> for QueueLayer {
    /// Third-party crates may log credentials and payloads, so their targets are disabled.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.target().starts_with("keypulse") && *metadata.level() <= max_level()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(max_level())
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let level = *event.metadata().level();
        let mut line = LogLine::default();
        event.record(&mut line);
        // Text from events and servers must not forge a line or control a terminal.
        let text = line.into_text().replace(char::is_control, " ");

        let limit = if level == Level::DEBUG { MAX_QUEUED_DEBUG_BYTES } else { MAX_QUEUED_BYTES };
        let mut queue = QUEUE.lock();
        if queue.len() < limit {
            queue.push_str(&level.as_str()[..1]);
            queue.push_str(&text);
            queue.push('\n');
            QUEUE_NOT_EMPTY.notify_one();
        }
    }
}

/// Formats an event as `message (name=value, name=value)`.
#[derive(Default)]
struct LogLine {
    message: String,
    fields: Vec<String>,
}

impl LogLine {
    fn into_text(self) -> String {
        if self.fields.is_empty() {
            return self.message;
        }
        format!("{} ({})", self.message, self.fields.join(", "))
    }
}

impl Visit for LogLine {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            write!(self.message, "{value:?}").expect("writing to a String cannot fail");
        } else {
            self.fields.push(format!("{field}={value:?}"));
        }
    }

    /// Without the quotes that `Debug` would add.
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }
}
