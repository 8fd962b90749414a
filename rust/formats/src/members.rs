//! JSON members that several formats write.

use keypulse_event::json;

use crate::encoder::EncoderInput;

/// Appends `prefix`, which is punctuation and a quoted name, and then a string or null.
#[inline]
pub(crate) fn write_member(buffer: &mut Vec<u8>, prefix: &str, value: Option<&[u8]>) {
    buffer.extend_from_slice(prefix.as_bytes());
    json::write_string_or_null(buffer, value);
}

/// Appends `,"user":{...}`, if the route includes fields of the subject.
pub(crate) fn write_included_user(buffer: &mut Vec<u8>, input: &EncoderInput) {
    if let Some(user) = input.include.build_user(input.event) {
        buffer.extend_from_slice(br#","user":"#);
        serde_json::to_writer(buffer, &user).expect("writing to a vector cannot fail");
    }
}
