//! `keypulse produce`.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{mem, thread};

use keypulse_destination::{
    Batch, Destination, DestinationError, Producer, RecordStatus, Records, SendResult,
};
use keypulse_pulsar::TopicName;
use serde_json::json;

use super::connection::{Service, create_client};
use crate::arguments::ProduceArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{create_progress_bar, format_count, print_note, write_json, write_line};

/// Far above any broker's limit. It bounds the memory for input without line ends.
const MAX_LINE_BYTES: u64 = 64 << 20;
const INPUT_BUFFER_BYTES: usize = 2 << 20;
const MAX_ATTEMPTS: u32 = 10;
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub fn run(context: &Context, arguments: &ProduceArguments) -> Result<(), CommandError> {
    let client = create_client(context, &arguments.broker, Service::Broker)?;
    let topic = TopicName::parse(arguments.topic.trim())?;
    let mut producer = Arc::new(client).create_producer(&topic.to_string());
    context.runtime.block_on(producer.connect())?;

    let (sender, receiver) = mpsc::sync_channel(1);
    let key = arguments.key.clone();
    let reader_thread = thread::spawn(move || read_batches(key.as_deref(), &sender));
    let progress_bar = create_progress_bar(None);
    let mut rejected_count = 0;
    for batch in receiver {
        let records = Records::all(Arc::new(batch));
        let line_number = progress_bar.position() + 1;
        let statuses = context
            .runtime
            .block_on(send_with_retries(&mut *producer, &records))
            .map_err(|source| CommandError::ProduceFailed { line_number, source })?;
        for (line_number, status) in (line_number..).zip(statuses) {
            if let RecordStatus::Rejected(error) = status {
                print_note(format!("Line {line_number}: {error}."));
                rejected_count += 1;
            }
        }
        progress_bar.inc(records.len() as u64);
    }
    progress_bar.finish_and_clear();

    let sent_count = progress_bar.position() - rejected_count;
    if context.options.json {
        write_json(&mut io::stdout(), &json!({ "sent": sent_count, "refused": rejected_count }))?;
    } else {
        write_line(&mut io::stdout(), format!("Sent {} to {topic}.", format_count(sent_count, "message")))?;
    }
    reader_thread.join().expect("the reader does not panic")?;
    match rejected_count {
        0 => Ok(()),
        line_count => Err(CommandError::LinesRejected { line_count }),
    }
}

/// Emits a batch whenever no further complete line is buffered.
fn read_batches(key: Option<&str>, sender: &SyncSender<Batch>) -> Result<(), CommandError> {
    let mut input = BufReader::with_capacity(INPUT_BUFFER_BYTES, io::stdin());
    let mut batch = Batch::default();
    let mut line = Vec::new();
    loop {
        line.clear();
        match (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(()),
            MAX_LINE_BYTES => return Err(CommandError::LineTooLong),
            _ => {}
        }
        let body = line.strip_suffix(b"\n").unwrap_or(&line);
        let body = body.strip_suffix(b"\r").unwrap_or(body);
        batch.push_encoded(key.map(str::as_bytes), &[], body);
        if !input.buffer().contains(&b'\n') && sender.send(mem::take(&mut batch)).is_err() {
            // The main thread has failed, and reports its own error.
            return Ok(());
        }
    }
}

async fn send_with_retries(
    producer: &mut dyn Producer,
    records: &Records,
) -> Result<Vec<RecordStatus>, DestinationError> {
    for _ in 1..MAX_ATTEMPTS {
        if let Ok(statuses) = send_records(producer, records).await {
            return Ok(statuses);
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
    send_records(producer, records).await
}

/// Returns no statuses if every record was acknowledged. Pulsar's producer has several batches in flight, so any
/// status that it reports for a single record is final.
async fn send_records(
    producer: &mut dyn Producer,
    records: &Records,
) -> Result<Vec<RecordStatus>, DestinationError> {
    if !producer.is_ready() {
        producer.connect().await?;
    }
    match producer.send(records.clone()).await {
        SendResult::Acknowledged => Ok(Vec::new()),
        SendResult::PerRecord(statuses) => Ok(statuses),
        SendResult::Failed(error) | SendResult::BatchRejected(error) => Err(error),
    }
}
