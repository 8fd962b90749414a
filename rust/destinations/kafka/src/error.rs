//! Maps the errors of librdkafka and of the brokers to [`DestinationError`].

use keypulse_destination::{DestinationError, ErrorKind};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

const MAX_REASON_BYTES: usize = 512;

pub(crate) fn extract_code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// Whether the record's producer has stopped before the record was stored.
pub(crate) fn is_purged(code: Code) -> bool {
    matches!(code, Code::Fatal | Code::PurgeQueue | Code::PurgeInflight)
}

/// The kind of a rejection that the content of a request has caused. `None` for any other error.
pub(crate) fn classify_rejection(code: Code) -> Option<ErrorKind> {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Some(ErrorKind::TooLarge),
        Code::InvalidRecord | Code::InvalidTimestamp | Code::InvalidDifferentRecord => {
            Some(ErrorKind::Invalid)
        }
        _ => None,
    }
}

/// For an error that concerns a whole topic.
pub(crate) fn convert_topic_error(code: Code) -> DestinationError {
    let kind = classify_code(code);
    match code {
        Code::UnknownTopicOrPartition | Code::UnknownTopic => {
            DestinationError::for_partition(kind, "the topic does not exist")
        }
        Code::TopicAuthorizationFailed => {
            DestinationError::for_partition(kind, "not authorized for the topic")
        }
        _ => DestinationError::for_partition(kind, code.to_string()),
    }
}

/// For an error that concerns the client, such as a failed connection. `reason` is librdkafka's text.
pub(crate) fn convert_client_error(code: Code, reason: &str) -> DestinationError {
    // librdkafka has one code for all TLS failures, and one for all socket failures.
    let kind = match code {
        Code::SSL if reason.contains("certificate verify failed") => ErrorKind::TlsUnknownIssuer,
        Code::BrokerTransportFailure if reason.contains("timed out") => ErrorKind::Timeout,
        Code::BrokerTransportFailure if reason.contains("Disconnected") => ErrorKind::Disconnected,
        _ => classify_code(code),
    };
    DestinationError::for_destination(kind, shorten_reason(reason))
}

fn classify_code(code: Code) -> ErrorKind {
    match code {
        Code::Resolve => ErrorKind::NameResolution,
        Code::BrokerTransportFailure | Code::AllBrokersDown => ErrorKind::Connect,
        Code::OperationTimedOut | Code::RequestTimedOut | Code::MessageTimedOut => ErrorKind::Timeout,
        Code::BadMessage | Code::UnsupportedVersion | Code::UnsupportedFeature => ErrorKind::Protocol,
        Code::SSL => ErrorKind::Tls,
        Code::Authentication | Code::SaslAuthenticationFailed => ErrorKind::Unauthenticated,
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => ErrorKind::PermissionDenied,
        Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition => ErrorKind::NotFound,
        Code::PolicyViolation | Code::UnsupportedForMessageFormat | Code::UnsupportedCompressionType => {
            ErrorKind::PolicyViolation
        }
        Code::QueueFull | Code::ThrottlingQuotaExceeded => ErrorKind::Throttled,
        Code::InvalidTopic => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    }
}

pub(crate) fn shorten_reason(reason: &str) -> &str {
    // This suffix has a duration, so each repetition of the error would be logged as a new one.
    let reason = reason.split(" (after ").next().unwrap_or(reason);
    &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]
}

/// Omits the property's value, which may be a secret.
pub(crate) fn describe_config_error(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, description, ..) => description.clone(),
        other => other.to_string(),
    }
}
