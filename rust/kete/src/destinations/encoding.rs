//! `content-encoding` and `content-transfer-encoding`. KETE validates them for every destination, but applies
//! them only to HTTP.

use keypulse_config::{ConfigError, Values};
use keypulse_webhook::ContentEncoding;

use crate::values::KeteValues;

pub struct BodyEncoding {
    pub content_encoding: ContentEncoding,
    pub is_base64: bool,
}

pub fn parse_encoding(destination: &Values) -> Result<BodyEncoding, ConfigError> {
    let encodings = [("gzip", ContentEncoding::Gzip), ("deflate", ContentEncoding::Deflate)];
    let content_encoding = destination.get_choice("content-encoding", "an encoding", &encodings)?;
    let is_base64 =
        destination.get_choice("content-transfer-encoding", "an encoding", &[("base64", true)])?;
    Ok(BodyEncoding {
        content_encoding: content_encoding.unwrap_or(ContentEncoding::None),
        is_base64: is_base64.unwrap_or(false),
    })
}
