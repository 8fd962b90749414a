//! `keypulse topics`.

use std::io;

use keypulse_destination::{DestinationError, ErrorKind};
use keypulse_pulsar::TopicName;
use serde_json::json;

use super::connection::{Service, create_client};
use crate::arguments::TopicsArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{write_json, write_line};

pub fn run(context: &Context, arguments: &TopicsArguments) -> Result<(), CommandError> {
    let client = create_client(context, &arguments.broker, Service::AdminApi)?;
    let stdout = &mut io::stdout().lock();
    for text in &arguments.namespaces {
        let namespace = parse_namespace(text)?;
        let topics = context.runtime.block_on(client.list_topics(&namespace));
        for (topic, partition_count) in topics.map_err(|error| convert_error(namespace, error))? {
            if context.options.json {
                write_json(stdout, &json!({ "topic": topic, "partitions": partition_count }))?;
            } else {
                write_line(stdout, topic)?;
            }
        }
    }
    Ok(())
}

fn parse_namespace(text: &str) -> Result<String, CommandError> {
    match TopicName::parse(&format!("{}/topic", text.trim().trim_end_matches('/'))) {
        Ok(topic) => Ok(topic.namespace),
        Err(_) => Err(CommandError::InvalidNamespace { text: text.into() }),
    }
}

fn convert_error(namespace: String, source: DestinationError) -> CommandError {
    use ErrorKind::{Connect, Disconnected, NameResolution, Protocol, Timeout};
    if matches!(source.kind, NameResolution | Connect | Disconnected | Timeout | Protocol) {
        CommandError::AdminApiUnreachable { namespace, source }
    } else {
        CommandError::ListTopicsFailed { namespace, source }
    }
}
