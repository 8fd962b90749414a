//! Writes JSON byte for byte as Keycloak's Jackson does.

use crate::pairs::Pairs;

pub fn write_string(buffer: &mut Vec<u8>, text: &[u8]) {
    buffer.push(b'"');
    write_escaped(buffer, text);
    buffer.push(b'"');
}

#[inline]
pub fn write_string_or_null(buffer: &mut Vec<u8>, text: Option<&[u8]>) {
    match text {
        Some(text) => write_string(buffer, text),
        None => buffer.extend_from_slice(b"null"),
    }
}

pub fn write_object(buffer: &mut Vec<u8>, pairs: Pairs) {
    buffer.push(b'{');
    for (index, (name, value)) in pairs.enumerate() {
        if index > 0 {
            buffer.push(b',');
        }
        write_string(buffer, name);
        buffer.push(b':');
        write_string_or_null(buffer, value);
    }
    buffer.push(b'}');
}

/// Writes the inside of a JSON string.
pub fn write_escaped(buffer: &mut Vec<u8>, text: &[u8]) {
    if has_no_escapes(text) { buffer.extend_from_slice(text) } else { write_with_escapes(buffer, text) }
}

/// Jackson also escapes four-byte characters, as surrogate pairs.
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\') | (byte >= 0xf0)
}

/// Every value of every event passes here, so it tests fixed-size chunks, which compile to SIMD
/// instructions. The last chunk overlaps the one before it.
fn has_no_escapes(text: &[u8]) -> bool {
    fn any_needs_escape<const N: usize>(chunk: &[u8; N]) -> bool {
        chunk.iter().fold(false, |found, &byte| found | needs_escape(byte))
    }
    if let Some(last) = text.last_chunk::<16>() {
        let (chunks, _) = text.as_chunks::<16>();
        !(any_needs_escape(last) || chunks.iter().any(any_needs_escape))
    } else if let (Some(first), Some(last)) = (text.first_chunk::<8>(), text.last_chunk::<8>()) {
        !(any_needs_escape(first) || any_needs_escape(last))
    } else {
        !text.iter().copied().any(needs_escape)
    }
}

fn write_with_escapes(buffer: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(index) = text.iter().copied().position(needs_escape) {
        buffer.extend_from_slice(&text[..index]);
        let width = if text[index] >= 0xf0 { 4.min(text.len() - index) } else { 1 };
        match text[index] {
            b'"' => buffer.extend_from_slice(b"\\\""),
            b'\\' => buffer.extend_from_slice(b"\\\\"),
            b'\n' => buffer.extend_from_slice(b"\\n"),
            b'\r' => buffer.extend_from_slice(b"\\r"),
            b'\t' => buffer.extend_from_slice(b"\\t"),
            0x08 => buffer.extend_from_slice(b"\\b"),
            0x0c => buffer.extend_from_slice(b"\\f"),
            _ => {
                for code_unit in String::from_utf8_lossy(&text[index..index + width]).encode_utf16() {
                    buffer.extend_from_slice(format!("\\u{code_unit:04X}").as_bytes());
                }
            }
        }
        text = &text[index + width..];
    }
    buffer.extend_from_slice(text);
}
