//! Percent-encoding of event text in URLs.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// Every byte except RFC 3986's unreserved characters, so the result is safe in any part of a URL.
pub const NOT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
