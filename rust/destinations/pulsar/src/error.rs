//! Maps the errors of a Pulsar server to [`DestinationError`]s.

use keypulse_destination::{DestinationError, ErrorKind};
use pulsar::proto::{CommandSendError, ServerError};
use reqwest::StatusCode;

use crate::service_url::Address;
use crate::topic::TopicNameError;

/// A server's message may hold a whole stack trace.
const MAX_REASON_CHARS: usize = 300;
const NOT_FOUND: &str = "no such topic";
const NOT_AUTHORIZED: &str = "not authorized";

/// Converts an error of the binary protocol. It concerns one topic.
pub(crate) fn convert_server_error(code: i32, reason: &str) -> DestinationError {
    use ErrorKind::{Invalid, NotFound, PermissionDenied, PolicyViolation, Throttled, Unauthenticated};
    let error = ServerError::try_from(code).unwrap_or(ServerError::UnknownError);
    let name = error.as_str_name();
    let (kind, summary) = match error {
        ServerError::AuthenticationError => (Unauthenticated, "authentication failed"),
        ServerError::AuthorizationError => (PermissionDenied, NOT_AUTHORIZED),
        ServerError::TopicNotFound => (NotFound, NOT_FOUND),
        ServerError::ProducerBlockedQuotaExceededError
        | ServerError::ProducerBlockedQuotaExceededException => {
            (PolicyViolation, "the topic is over its backlog quota")
        }
        ServerError::IncompatibleSchema => {
            (PolicyViolation, "the topic requires a different schema (see the option schema)")
        }
        ServerError::NotAllowedError | ServerError::ProducerFenced | ServerError::TopicTerminatedError => {
            (PolicyViolation, name)
        }
        ServerError::InvalidTopicName => (Invalid, name),
        ServerError::TooManyRequests => (Throttled, name),
        _ if reports_missing_namespace(reason) => (NotFound, "no such namespace"),
        _ => (ErrorKind::Unavailable, name),
    };
    create_topic_error(kind, summary, reason)
}

/// The protocol has no code for this, and brokers report it under several general ones.
fn reports_missing_namespace(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    reason.contains("namespace") && (reason.contains("not found") || reason.contains("does not exist"))
}

/// Converts a response of the web service. Pulsar gives a `reason`; without one, another server has responded.
pub(crate) fn convert_http_status(host: &Address, status: StatusCode, reason: &str) -> DestinationError {
    let summary = format!("{host} responded with {status}");
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            create_topic_error(ErrorKind::PermissionDenied, NOT_AUTHORIZED, reason)
        }
        StatusCode::NOT_FOUND => create_topic_error(ErrorKind::NotFound, NOT_FOUND, reason),
        _ => {
            let kind = match status {
                StatusCode::TOO_MANY_REQUESTS => ErrorKind::Throttled,
                _ if reports_missing_namespace(reason) => ErrorKind::NotFound,
                _ if status.is_server_error() || !reason.is_empty() => ErrorKind::Unavailable,
                _ => ErrorKind::Protocol,
            };
            if reason.is_empty() {
                return DestinationError::for_destination(kind, summary);
            }
            create_topic_error(kind, &summary, reason)
        }
    }
}

fn create_topic_error(kind: ErrorKind, summary: &str, reason: &str) -> DestinationError {
    if reason.is_empty() {
        return DestinationError::for_partition(kind, summary);
    }
    DestinationError::for_partition(kind, format!("{summary}: {reason:.MAX_REASON_CHARS$}"))
}

/// Whether the frame exceeds the topic's own size limit. The protocol has no code for this.
pub(crate) fn is_size_rejection(error: &CommandSendError) -> bool {
    error.error() == ServerError::NotAllowedError && error.message.contains("message size")
}

/// Whether the broker is still storing an earlier copy of the frame. The protocol has no code for this.
pub(crate) fn is_undecided_duplicate(error: &CommandSendError) -> bool {
    error.message.contains("duplicate")
}

impl From<TopicNameError> for DestinationError {
    fn from(error: TopicNameError) -> Self {
        Self::for_partition(ErrorKind::Invalid, error.to_string())
    }
}

pub(crate) fn create_too_large_error(byte_count: usize) -> DestinationError {
    let message =
        format!("message too large: {byte_count} bytes exceed the limit of the broker or the topic");
    DestinationError::for_record(ErrorKind::TooLarge, message)
}

pub(crate) fn create_missing_port_error(uses_tls: bool) -> DestinationError {
    let port_type = if uses_tls { "TLS" } else { "plain" };
    let message = format!("the topic's broker advertises no {port_type} port");
    DestinationError::for_partition(ErrorKind::Protocol, message)
}

pub(crate) fn create_redirect_loop_error() -> DestinationError {
    DestinationError::for_partition(ErrorKind::Unavailable, "the lookup was redirected too many times")
}

pub(crate) fn create_protocol_error(message: impl Into<String>) -> DestinationError {
    DestinationError::for_destination(ErrorKind::Protocol, message)
}

#[cfg(test)]
mod tests {
    use keypulse_destination::ErrorScope;

    use super::*;

    #[test]
    fn classifies_server_errors() {
        for (error, reason, expected) in [
            (ServerError::AuthorizationError, "", ErrorKind::PermissionDenied),
            (ServerError::TopicNotFound, "", ErrorKind::NotFound),
            (ServerError::MetadataError, "Namespace not found", ErrorKind::NotFound),
            (ServerError::MetadataError, "session expired", ErrorKind::Unavailable),
            (ServerError::ServiceNotReady, "Namespace bundle is being unloaded", ErrorKind::Unavailable),
            (ServerError::ProducerBlockedQuotaExceededException, "", ErrorKind::PolicyViolation),
            (ServerError::IncompatibleSchema, "", ErrorKind::PolicyViolation),
            (ServerError::TopicTerminatedError, "", ErrorKind::PolicyViolation),
            (ServerError::TooManyRequests, "", ErrorKind::Throttled),
        ] {
            let converted = convert_server_error(error.into(), reason);
            assert_eq!(converted.kind, expected, "{error:?}");
            assert_eq!(converted.scope, ErrorScope::Partition, "{error:?}");
        }
    }

    #[test]
    fn truncates_reason_and_accepts_unknown_code() {
        let error = convert_server_error(9999, &"é".repeat(1000));
        assert_eq!(error.message, format!("UnknownError: {}", "é".repeat(MAX_REASON_CHARS)));
    }

    #[test]
    fn classifies_http_statuses() {
        let host = Address { host: "a".into(), port: 1 };
        for (status, reason, kind, scope) in [
            (403, "", ErrorKind::PermissionDenied, ErrorScope::Partition),
            (404, "Topic not found", ErrorKind::NotFound, ErrorScope::Partition),
            (500, "failed", ErrorKind::Unavailable, ErrorScope::Partition),
            (502, "", ErrorKind::Unavailable, ErrorScope::Destination),
            (400, "", ErrorKind::Protocol, ErrorScope::Destination),
        ] {
            let error = convert_http_status(&host, StatusCode::from_u16(status).unwrap(), reason);
            assert_eq!(error.kind, kind, "{status}");
            assert_eq!(error.scope, scope, "{status}");
        }
    }
}
