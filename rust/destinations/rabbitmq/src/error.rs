//! Maps the broker's replies to [`DestinationError`].

use amq_protocol::protocol::{channel, connection};
use keypulse_destination::{DestinationError, ErrorKind};

const CONNECTION_FORCED: u16 = 320;
pub(crate) const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;
const FRAME_ERROR: u16 = 501;
const UNEXPECTED_FRAME: u16 = 505;
const NOT_ALLOWED: u16 = 530;

/// Why a channel delivers no further methods.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChannelError {
    /// The broker has closed the channel, because a message exceeds its `max_message_size`.
    #[error("{error}")]
    MessageTooLarge { max_body_bytes: usize, error: DestinationError },
    #[error(transparent)]
    Other(#[from] DestinationError),
}

impl From<ChannelError> for DestinationError {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::MessageTooLarge { error, .. } | ChannelError::Other(error) => error,
        }
    }
}

pub(crate) fn convert_channel_close(close: &channel::Close) -> ChannelError {
    let text = close.reply_text.as_str();
    // The broker states its limit only here: "message size 9 is larger than configured max size 8".
    if close.reply_code == PRECONDITION_FAILED
        && let Some((_, limit)) = text.split_once("max size ")
        && let Ok(max_body_bytes) = limit.trim().parse()
    {
        let error = DestinationError::for_record(ErrorKind::TooLarge, text);
        return ChannelError::MessageTooLarge { max_body_bytes, error };
    }
    DestinationError::for_partition(classify_reply(close.reply_code, text), text).into()
}

pub(crate) fn convert_connection_close(close: &connection::Close) -> DestinationError {
    let text = close.reply_text.as_str();
    DestinationError::for_destination(classify_reply(close.reply_code, text), text)
}

fn classify_reply(code: u16, text: &str) -> ErrorKind {
    match code {
        CONNECTION_FORCED => ErrorKind::Disconnected,
        ACCESS_REFUSED => ErrorKind::PermissionDenied,
        NOT_FOUND => ErrorKind::NotFound,
        // A missing virtual host, a forbidden one and a connection limit share this code.
        NOT_ALLOWED if text.ends_with("not found") => ErrorKind::NotFound,
        NOT_ALLOWED if text.contains("limit") => ErrorKind::PolicyViolation,
        NOT_ALLOWED => ErrorKind::PermissionDenied,
        PRECONDITION_FAILED => ErrorKind::PolicyViolation,
        FRAME_ERROR..=UNEXPECTED_FRAME => ErrorKind::Protocol,
        _ => ErrorKind::Unavailable,
    }
}

pub(crate) fn create_protocol_error() -> DestinationError {
    let message = "the server does not use AMQP 0-9-1; check the URL's scheme and port";
    DestinationError::for_destination(ErrorKind::Protocol, message)
}

pub(crate) fn create_timeout_error() -> DestinationError {
    DestinationError::for_destination(ErrorKind::Timeout, "timeout: the broker has not answered in time")
}
