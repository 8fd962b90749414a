//! Builds the headers and the body of one request. It reads secret files, signs and compresses, so it must not
//! run on a Tokio worker.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use keypulse_config::{ExposeSecret, Secret, SecretString};
use keypulse_destination::{DestinationError, ErrorKind, Record, Records};
use keypulse_formats::Framing;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use ring::digest::{SHA256, digest};

use crate::config::{ContentEncoding, WebhookConfig};
use crate::headers::{
    CONTENT_TYPE_PROPERTY, EVENT_ID, EVENT_ID_PROPERTY, EVENT_KIND, EVENT_TYPE, IN_DOUBT, IN_DOUBT_IDS,
    IN_DOUBT_PROPERTY, TRACE_PARENT, find_built_in_header,
};
use crate::signature::{create_signature_headers, encode_hex};

/// A request without its method, URL and `Authorization` header.
pub struct PreparedRequest {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The size of the header values that come from the records.
    pub record_header_bytes: usize,
    /// The signing secrets and the API key, as they were read for this request.
    pub secrets: Vec<SecretString>,
}

impl PreparedRequest {
    /// Without `framing`, `records` must hold exactly one record.
    pub fn build(
        records: &Records,
        framing: Option<Framing>,
        config: &WebhookConfig,
    ) -> Result<Self, DestinationError> {
        let buffer = records.share_buffer();
        let first_record = records.get(0);
        let mut headers = convert_headers(&first_record, &buffer);
        let body = match framing {
            Some(framing) => join_records(records, framing, &mut headers),
            None => buffer.slice_ref(first_record.body),
        };
        let record_header_bytes = headers.values().map(HeaderValue::len).sum();
        let mut request = Self { headers, body, record_header_bytes, secrets: Vec::new() };
        if let Some(api_key) = &config.api_key {
            let value = api_key.value.read_text_blocking()?;
            request.headers.insert(&api_key.header, create_secret_header(&value)?);
            request.secrets.push(value);
        }
        // A receiver's framework decompresses the body before the signature is verified.
        request.sign_body(&config.signing_secrets)?;
        request.compress_body(config.content_encoding);
        if config.is_base64 {
            request.headers.insert("content-transfer-encoding", HeaderValue::from_static("base64"));
            request.body = STANDARD.encode(&request.body).into();
        }
        Ok(request)
    }

    fn sign_body(&mut self, signing_secrets: &[Secret]) -> Result<(), DestinationError> {
        let secrets =
            signing_secrets.iter().map(Secret::read_text_blocking).collect::<Result<Vec<_>, _>>()?;
        let message_id = self.headers.get(EVENT_ID).and_then(|id| id.to_str().ok()).unwrap_or("unknown");
        let timestamp_seconds = keypulse_event::current_time_millis() / 1000;
        let signature_headers = create_signature_headers(&secrets, message_id, timestamp_seconds, &self.body)
            .map_err(|error| {
                DestinationError::for_destination(ErrorKind::InvalidSecret, error.to_string())
            })?;
        for (name, value) in signature_headers {
            self.headers.insert(name, value.try_into().expect("the values are visible ASCII"));
        }
        self.secrets.extend(secrets);
        Ok(())
    }

    fn compress_body(&mut self, encoding: ContentEncoding) {
        let body = &self.body[..];
        let (name, compressed) = match encoding {
            ContentEncoding::None => return,
            ContentEncoding::Gzip => ("gzip", read_all(GzEncoder::new(body, Compression::fast()))),
            ContentEncoding::Deflate => ("deflate", read_all(ZlibEncoder::new(body, Compression::fast()))),
        };
        self.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(name));
        self.body = compressed.into();
    }
}

pub fn create_secret_header(secret: &SecretString) -> Result<HeaderValue, DestinationError> {
    let mut value = HeaderValue::from_str(secret.expose_secret()).map_err(|_| {
        let message = "a token or API key has a character that is not valid in an HTTP header";
        DestinationError::for_destination(ErrorKind::InvalidSecret, message)
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// A record's built-in properties come last, so they replace any other header of the same name.
fn convert_headers(record: &Record, buffer: &Bytes) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(8);
    for (property, value) in record.headers() {
        let name = match find_built_in_header(property) {
            Some(name) => Ok(name.clone()),
            None => HeaderName::from_bytes(property),
        };
        if let Ok(name) = name
            && let Ok(value) = HeaderValue::from_maybe_shared(buffer.slice_ref(value))
        {
            headers.insert(name, value);
        } else {
            tracing::debug!(header = %property.escape_ascii(), "Omitting a header that is not valid in HTTP");
        }
    }
    headers
}

/// Returns the body of a batch, and turns the first record's `headers` into those of the batch.
fn join_records(records: &Records, framing: Framing, headers: &mut HeaderMap) -> Bytes {
    let body = framing.join_bodies(records.iter().map(|record| record.body));
    for name in [EVENT_KIND, EVENT_TYPE, TRACE_PARENT, IN_DOUBT] {
        headers.remove(name);
    }
    let record_content_type = find_property(&records.get(0), CONTENT_TYPE_PROPERTY).unwrap_or_default();
    let content_type = framing.content_type(&String::from_utf8_lossy(record_content_type));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    // The same events give the same id, so a receiver can recognize a retry.
    let batch_id = encode_hex(&digest(&SHA256, &body).as_ref()[..16]);
    headers.insert(EVENT_ID, batch_id.try_into().expect("hexadecimal digits are a valid header value"));
    for record in records.iter() {
        if find_property(&record, IN_DOUBT_PROPERTY).is_some()
            && let Some(id) = find_property(&record, EVENT_ID_PROPERTY)
            && let Ok(id) = HeaderValue::from_bytes(id)
        {
            headers.append(IN_DOUBT_IDS, id);
        }
    }
    body.into()
}

fn find_property<'a>(record: &Record<'a>, property: &[u8]) -> Option<&'a [u8]> {
    record.headers().filter(|(name, _)| *name == property).map(|(_, value)| value).last()
}

fn read_all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).expect("compression in memory does not fail");
    bytes
}
