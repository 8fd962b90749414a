//! The HTTP headers that carry a record's built-in properties.

use reqwest::header::{CONTENT_TYPE, HeaderName};

pub const EVENT_ID_PROPERTY: &[u8] = b"eventid";
pub const IN_DOUBT_PROPERTY: &[u8] = b"indoubt";
pub const CONTENT_TYPE_PROPERTY: &[u8] = b"contenttype";

pub const EVENT_KIND: HeaderName = HeaderName::from_static("x-eventkind");
pub const EVENT_TYPE: HeaderName = HeaderName::from_static("x-eventtype");
pub const EVENT_ID: HeaderName = HeaderName::from_static("x-eventid");
pub const IN_DOUBT: HeaderName = HeaderName::from_static("x-indoubt");
pub const IN_DOUBT_IDS: HeaderName = HeaderName::from_static("x-indoubt-ids");
pub const TRACE_PARENT: HeaderName = HeaderName::from_static("traceparent");

static HEADERS_BY_PROPERTY: [(&[u8], HeaderName); 7] = [
    (CONTENT_TYPE_PROPERTY, CONTENT_TYPE),
    (b"eventkind", EVENT_KIND),
    (b"eventtype", EVENT_TYPE),
    (EVENT_ID_PROPERTY, EVENT_ID),
    (IN_DOUBT_PROPERTY, IN_DOUBT),
    (b"replayed", HeaderName::from_static("x-replayed")),
    (b"traceparent", TRACE_PARENT),
];

/// The header of a built-in property, or `None` for a property that `header-<name>` has added.
pub fn find_built_in_header(property: &[u8]) -> Option<&'static HeaderName> {
    HEADERS_BY_PROPERTY.iter().find(|(name, _)| *name == property).map(|(_, header)| header)
}

/// Whether `header-<name>` may not set this header.
pub fn is_reserved(name: &str) -> bool {
    name.eq_ignore_ascii_case("content-length")
        || HEADERS_BY_PROPERTY.iter().any(|(_, header)| name.eq_ignore_ascii_case(header.as_str()))
}
