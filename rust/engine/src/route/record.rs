//! Turns a stored event into a route's record: its partition, key, headers and body.

use keypulse_destination::Batch;
use keypulse_event::template::{TemplateContext, write_single_line, write_verbatim};
use keypulse_event::{Event, Field, Flags, MalformedSnapshot, Pairs, json};
use keypulse_formats::{EncodeError, Encoder, EncoderInput};
use keypulse_route::{KeyConfig, RouteConfig};

use super::running::ActiveTarget;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Malformed(#[from] MalformedSnapshot),
    #[error(transparent)]
    Encode(#[from] EncodeError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecordKind {
    Event,
    /// An event with the header `replayed`.
    Replay,
    /// A description of a dead letter, for `dead-letter-topic`.
    DeadLetter,
    /// The same, for when the body is what the topic rejects.
    DeadLetterWithoutBody,
}

/// Reused from one event to the next.
#[derive(Default)]
pub(crate) struct ResolveBuffers {
    private_snapshot: Vec<u8>,
    key: Vec<u8>,
    partition: Vec<u8>,
}

/// An event as one route shows it, with its key and partition.
pub(crate) struct RoutedEvent<'a> {
    pub event: Event<'a>,
    pub partition: &'a [u8],
    route: &'a RouteConfig,
    realm: Option<&'a [u8]>,
    key: Option<&'a [u8]>,
}

impl<'a> RoutedEvent<'a> {
    /// The privacy rules come first, so that topics, keys and headers show no more than the body does.
    pub fn resolve(
        route: &'a RouteConfig,
        target: &ActiveTarget,
        snapshot: &'a [u8],
        buffers: &'a mut ResolveBuffers,
    ) -> Result<Self, RecordError> {
        let ResolveBuffers { private_snapshot, key: key_buffer, partition } = buffers;
        let mut event = Event::parse(snapshot)?;
        route.filter.type_naming.apply(&mut event);
        let realm = route.filter.resolve_realm(&event);
        if !route.conventions.always_includes_representation && !event.has_flag(Flags::INCLUDE_REPRESENTATION)
        {
            event.set(Field::Representation, None);
        }
        if !route.privacy.is_disabled() {
            *private_snapshot = route.privacy.apply(&event);
            event = Event::parse(private_snapshot)?;
        }

        // Each new address may create a topic, so the text of an unauthenticated caller must not reach one.
        let address_context = TemplateContext { event: &event, realm, omit_untrusted: true };
        let key_context = TemplateContext { event: &event, realm, omit_untrusted: false };
        let escape = target.destination.address_escape();
        key_buffer.clear();
        let key = match (&target.config.routing_key, &route.key) {
            (Some(routing_key), _) => {
                routing_key.render(&address_context, escape, key_buffer);
                Some(&key_buffer[..])
            }
            (None, KeyConfig::Template(template)) => {
                let is_complete = template.render(&key_context, write_verbatim, key_buffer);
                Some(if is_complete { &key_buffer[..] } else { event.default_key() })
            }
            (None, KeyConfig::Default) => Some(event.default_key()),
            (None, KeyConfig::None) => None,
        };
        partition.clear();
        target.config.address.render(&address_context, escape, partition);
        target.destination.append_partition_suffix(partition, key.unwrap_or_else(|| event.default_key()));
        Ok(Self { event, partition, route, realm, key })
    }

    pub fn write_record(
        &self,
        encoder: &dyn Encoder,
        kind: RecordKind,
        in_doubt: bool,
        batch: &mut Batch,
    ) -> Result<(), RecordError> {
        let time = self.route.conventions.sends_event_metadata.then_some(self.event.time);
        let write_headers = |buffer: &mut Vec<u8>| self.write_headers(encoder, kind, in_doubt, buffer);
        let write_body = |buffer: &mut Vec<u8>| match kind {
            RecordKind::Event | RecordKind::Replay => self.encode_body(encoder, buffer),
            RecordKind::DeadLetter => {
                let mut body = Vec::new();
                let has_body = self.encode_body(encoder, &mut body).is_ok();
                self.write_dead_letter(has_body.then_some(&body), buffer);
                Ok(())
            }
            RecordKind::DeadLetterWithoutBody => {
                self.write_dead_letter(None, buffer);
                Ok(())
            }
        };
        batch.push(self.key, time, write_headers, write_body)
    }

    pub fn encode_body(&self, encoder: &dyn Encoder, buffer: &mut Vec<u8>) -> Result<(), RecordError> {
        let input = EncoderInput { event: &self.event, realm: self.realm, include: &self.route.include };
        Ok(encoder.encode(&input, buffer)?)
    }

    fn write_headers(&self, encoder: &dyn Encoder, kind: RecordKind, in_doubt: bool, buffer: &mut Vec<u8>) {
        let event = &self.event;
        let mut put_header = |name: &str, value: &[u8]| Pairs::put(buffer, name.as_bytes(), Some(value));
        let context = TemplateContext { event, realm: self.realm, omit_untrusted: false };
        for (name, template) in &self.route.headers {
            let mut value = Vec::new();
            template.render(&context, write_single_line, &mut value);
            put_header(name, &value);
        }
        let content_type = match kind {
            RecordKind::Event | RecordKind::Replay => encoder.content_type(),
            RecordKind::DeadLetter | RecordKind::DeadLetterWithoutBody => "application/json",
        };
        put_header("eventkind", event.kind().as_bytes());
        put_header("eventtype", event.event_type());
        put_header("contenttype", content_type.as_bytes());
        if self.route.conventions.sends_event_metadata {
            if let Some(id) = event.get(Field::Id) {
                put_header("eventid", id);
            }
            if let Some(trace_parent) = event.get(Field::TraceParent) {
                put_header("traceparent", trace_parent);
            }
        }
        if in_doubt {
            put_header("indoubt", b"true");
        }
        if kind == RecordKind::Replay {
            put_header("replayed", b"true");
        }
    }

    fn write_dead_letter(&self, body: Option<&[u8]>, buffer: &mut Vec<u8>) {
        let mut members = Vec::new();
        for (name, value) in [
            ("id", self.event.get(Field::Id)),
            ("type", self.event.get(Field::Type)),
            ("realm", self.realm),
            ("route", Some(self.route.name.as_bytes())),
            ("cause", self.event.get(Field::Cause)),
            ("body", body),
        ] {
            Pairs::put(&mut members, name.as_bytes(), value);
        }
        json::write_object(buffer, Pairs::new(&members));
    }
}
