//! `keypulse tail`.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::pin::pin;
use std::process;
use std::sync::Arc;
use std::time::Duration;

use keypulse_pulsar::{ConsumedMessage, ConsumerEvent, Entry, SubscriptionConfig, TopicName};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::connection::{Service, create_client};
use crate::arguments::{InitialPosition, TailArguments};
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{print_note, write_json, write_line};
use crate::signals::listen_for_termination;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

pub fn run(context: &Context, arguments: &TailArguments) -> Result<(), CommandError> {
    let client = create_client(context, &arguments.broker, Service::Broker)?;
    let topic = TopicName::parse(arguments.topic.trim())?;
    let mut printer = Printer {
        writer: BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock()),
        is_json: context.options.json,
        remaining_count: arguments.count.map_or(u64::MAX, NonZeroU64::get),
        has_subscription: arguments.subscription.is_some(),
        unacknowledged_entries: HashMap::new(),
    };
    let subscription = SubscriptionConfig {
        starts_at_earliest: arguments.from == InitialPosition::Earliest,
        name: arguments.subscription.clone(),
    };
    context.runtime.block_on(async {
        let mut events = client.subscribe(topic.clone(), subscription).await?;
        let shutdown = cancel_on_termination()?;
        print_note(format!("Following {topic}."));
        let mut cancelled = pin!(shutdown.cancelled());
        while printer.remaining_count > 0 {
            tokio::select! {
                Some(event) = events.recv() => match event {
                    ConsumerEvent::Entry(entry) => printer.print_entry(entry)?,
                    ConsumerEvent::Warning(warning) => print_note(warning.to_string()),
                },
                () = &mut cancelled => break,
            }
            if events.is_empty() {
                printer.flush_and_acknowledge().await?;
            }
        }
        Ok(printer.flush_and_acknowledge().await?)
    })
}

/// If standard output is blocked, the process exits `SHUTDOWN_TIMEOUT` after the signal anyway.
fn cancel_on_termination() -> io::Result<CancellationToken> {
    let termination = listen_for_termination()?;
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        termination.await;
        trigger.cancel();
        tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        process::exit(1);
    });
    Ok(shutdown)
}

struct Printer<W: Write> {
    writer: W,
    is_json: bool,
    remaining_count: u64,
    has_subscription: bool,
    /// With a subscription, the last printed entry of each partition.
    unacknowledged_entries: HashMap<Arc<str>, Entry>,
}

impl<W: Write> Printer<W> {
    fn print_entry(&mut self, entry: Entry) -> io::Result<()> {
        for message in &entry.messages {
            // A subscription acknowledges whole entries, so their remaining messages would be lost.
            if self.remaining_count == 0 && !self.has_subscription {
                break;
            }
            self.print_message(&entry.partition, message)?;
            self.remaining_count = self.remaining_count.saturating_sub(1);
        }
        if self.has_subscription {
            self.unacknowledged_entries.insert(entry.partition.clone(), entry);
        }
        Ok(())
    }

    fn print_message(&mut self, partition: &str, message: &ConsumedMessage) -> io::Result<()> {
        // `from_utf8` validates much faster than `from_utf8_lossy`.
        let body = match str::from_utf8(&message.body) {
            Ok(body) => Cow::Borrowed(body),
            Err(_) => String::from_utf8_lossy(&message.body),
        };
        if !self.is_json {
            return write_line(&mut self.writer, body);
        }
        let properties: BTreeMap<_, _> =
            message.properties.iter().map(|property| (&property.key, &property.value)).collect();
        let json = json!({
            "topic": partition,
            "key": message.key,
            "properties": properties,
            "publishTime": message.publish_time,
            "eventTime": message.event_time,
            "body": body,
        });
        write_json(&mut self.writer, &json)
    }

    /// An entry is acknowledged only after it has been written to standard output.
    async fn flush_and_acknowledge(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        for (partition, entry) in self.unacknowledged_entries.drain() {
            if let Err(error) = entry.acknowledge().await {
                print_note(format!("{partition}: some messages may be delivered again: {error}"));
            }
        }
        Ok(())
    }
}
