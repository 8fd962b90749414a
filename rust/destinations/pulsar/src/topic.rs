//! Topic names, and the escaping of event text inside them.

use std::fmt;

use keypulse_event::template::Escape;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Separates a topic's name from the index of one of its partitions.
pub(crate) const PARTITION_INFIX: &str = "-partition-";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicNameError {
    #[error("a full topic name starts with persistent:// or non-persistent://")]
    UnknownDomain,
    #[error("a Pulsar topic has the form name, tenant/namespace/name or persistent://tenant/namespace/name")]
    Malformed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicName {
    pub is_persistent: bool,
    /// `tenant/namespace`.
    pub namespace: String,
    pub local_name: String,
}

impl TopicName {
    /// Accepts `name`, `tenant/namespace/name` or a full name.
    pub fn parse(text: &str) -> Result<Self, TopicNameError> {
        let path = match text.split_once("://") {
            Some(("persistent" | "non-persistent", path)) => path.into(),
            Some(_) => return Err(TopicNameError::UnknownDomain),
            None if text.contains('/') => text.into(),
            None => format!("public/default/{text}"),
        };
        let [tenant, namespace, local_name] = path.split('/').collect::<Vec<_>>()[..] else {
            return Err(TopicNameError::Malformed);
        };
        let is_valid = |name: &str| !name.is_empty() && name.chars().all(is_name_character);
        if !is_valid(tenant) || !is_valid(namespace) || local_name.trim().is_empty() {
            return Err(TopicNameError::Malformed);
        }
        Ok(Self {
            is_persistent: !text.starts_with("non-persistent://"),
            namespace: format!("{tenant}/{namespace}"),
            local_name: local_name.into(),
        })
    }

    pub(crate) fn with_partition(&self, index: u32) -> Self {
        Self { local_name: format!("{}{PARTITION_INFIX}{index}", self.local_name), ..self.clone() }
    }

    pub(crate) fn to_url_path(&self) -> String {
        let local_name = utf8_percent_encode(&self.local_name, NON_ALPHANUMERIC);
        format!("{}/{}/{local_name}", self.domain(), self.namespace)
    }

    fn domain(&self) -> &'static str {
        if self.is_persistent { "persistent" } else { "non-persistent" }
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}://{}/{}", self.domain(), self.namespace, self.local_name)
    }
}

/// Whether Pulsar allows `character` in the name of a tenant or a namespace.
pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_=:.".contains(character)
}

/// Which bytes of an event's text are written as `=XX` in a topic name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicEscape {
    /// The text stays inside one segment of the name, and different texts give different names.
    Segment,
    /// Only a slash is escaped, since it would select another namespace.
    SlashOnly,
}

impl TopicEscape {
    pub(crate) fn to_function(self) -> Escape {
        match self {
            Self::Segment => escape_segment,
            Self::SlashOnly => escape_slash,
        }
    }
}

fn escape_segment(text: &[u8], buffer: &mut Vec<u8>) {
    let is_only_dots = text.iter().all(|&byte| byte == b'.');
    for (index, &byte) in text.iter().enumerate() {
        // A name that contains `-partition-` would be a partition of another topic.
        let completes_infix = byte == b'-' && text[..index].ends_with(b"partition");
        let is_safe = byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if is_safe && !completes_infix && !is_only_dots {
            buffer.push(byte);
        } else {
            write_escaped(byte, buffer);
        }
    }
}

fn escape_slash(text: &[u8], buffer: &mut Vec<u8>) {
    for &byte in text {
        if byte == b'/' {
            write_escaped(byte, buffer);
        } else {
            buffer.push(byte);
        }
    }
}

fn write_escaped(byte: u8, buffer: &mut Vec<u8>) {
    buffer.extend_from_slice(format!("={byte:02X}").as_bytes());
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn escape_text(escape: TopicEscape, text: &str) -> String {
        let mut buffer = Vec::new();
        escape.to_function()(text.as_bytes(), &mut buffer);
        String::from_utf8(buffer).unwrap()
    }

    #[test]
    fn parses_every_form() {
        for (text, expected) in [
            ("a", "persistent://public/default/a"),
            ("t/n/a", "persistent://t/n/a"),
            ("persistent://t/n/a", "persistent://t/n/a"),
            ("non-persistent://t/n/a", "non-persistent://t/n/a"),
        ] {
            assert_eq!(TopicName::parse(text).unwrap().to_string(), expected);
        }
        assert_eq!(TopicName::parse("topic://t/n/a"), Err(TopicNameError::UnknownDomain));
        for text in ["", "n/a", "t/n/ ", "t/c/n/a", "t?/n/a"] {
            assert_eq!(TopicName::parse(text), Err(TopicNameError::Malformed), "{text}");
        }
    }

    #[test]
    fn escaped_text_is_one_distinct_segment() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["/", "..", "=", "=2F", "-partition-", "0", "://", "é", "\n", "a", " "];
        let mut text_by_escaped = HashMap::new();
        for _ in 0..5000 {
            let text: String =
                (0..random.usize(1..5)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let escaped = escape_text(TopicEscape::Segment, &text);
            let topic = TopicName::parse(&format!("acme/{escaped}/kc-{escaped}")).unwrap();
            assert_eq!(topic.namespace, format!("acme/{escaped}"));
            assert!(!topic.local_name.contains(PARTITION_INFIX), "{topic}");
            assert_eq!(text_by_escaped.entry(escaped).or_insert_with(|| text.clone()), &text);
        }
    }

    #[test]
    fn escapes_are_stable() {
        assert_eq!(escape_text(TopicEscape::Segment, "café/x-partition-0"), "caf=C3=A9=2Fx-partition=2D0");
        assert_eq!(escape_text(TopicEscape::SlashOnly, "café/x-partition-0"), "café=2Fx-partition-0");
    }
}
