//! Maps a response's status to a `DestinationError`.

use std::time::{Duration, SystemTime};

use keypulse_destination::{DestinationError, ErrorKind, ErrorScope};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// An event that adds more than this to the URL and the headers is the cause of a 414 or a 431. Otherwise the
/// cause may be the route's own token.
const LARGE_METADATA_BYTES: usize = 2 << 10;

/// What decides the scope of an error, besides the status.
#[derive(Clone, Copy)]
pub struct RequestProperties {
    /// Whether all partitions send to the same URL.
    pub has_constant_url: bool,
    /// How many bytes of the URL and the headers come from the records.
    pub metadata_bytes: usize,
}

/// `status` must not be a success.
pub fn convert_status(status: StatusCode, request: RequestProperties) -> DestinationError {
    let scope = match status.as_u16() {
        400 | 413 | 422 => ErrorScope::Record,
        414 | 431 if request.metadata_bytes > LARGE_METADATA_BYTES => ErrorScope::Record,
        300..=399 | 401 | 403..=405 | 410 | 429 | 502..=504 if request.has_constant_url => {
            ErrorScope::Destination
        }
        _ => ErrorScope::Partition,
    };
    DestinationError::for_destination(
        classify_status(status),
        format!("the endpoint responded with {status}"),
    )
    .with_scope(scope)
}

pub fn classify_status(status: StatusCode) -> ErrorKind {
    match status.as_u16() {
        // Redirects are not followed. Most lead from `http` to `https`.
        100..=399 => ErrorKind::Protocol,
        401 | 407 => ErrorKind::Unauthenticated,
        403 => ErrorKind::PermissionDenied,
        404 | 410 => ErrorKind::NotFound,
        408 => ErrorKind::Timeout,
        413 | 414 | 431 => ErrorKind::TooLarge,
        429 => ErrorKind::Throttled,
        500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    }
}

/// The header holds either a number of seconds or a date.
pub fn parse_retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    httpdate::parse_http_date(text).ok()?.duration_since(now).ok()
}

pub fn convert_url_error(error: url::ParseError) -> DestinationError {
    DestinationError::for_partition(ErrorKind::Invalid, format!("the rendered URL is not valid: {error}"))
}
