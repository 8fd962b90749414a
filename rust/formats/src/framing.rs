//! Joins the encoded bodies of several events into one payload.

const CLOUD_EVENT: &str = "application/cloudevents+json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A JSON array.
    Array,
    /// Newline-delimited JSON.
    Lines,
}

impl Framing {
    /// Both framings rely on the syntax of JSON.
    pub fn accepts(self, body_content_type: &str) -> bool {
        body_content_type.to_ascii_lowercase().contains("json")
    }

    pub fn content_type(self, body_content_type: &str) -> &'static str {
        match self {
            Self::Array if body_content_type == CLOUD_EVENT => "application/cloudevents-batch+json",
            Self::Array => "application/json",
            Self::Lines => "application/x-ndjson",
        }
    }

    pub fn join_bodies<'a>(self, bodies: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut payload = Vec::new();
        match self {
            Self::Array => {
                payload.push(b'[');
                for (index, body) in bodies.into_iter().enumerate() {
                    if index > 0 {
                        payload.push(b',');
                    }
                    payload.extend_from_slice(body);
                }
                payload.push(b']');
            }
            Self::Lines => {
                for body in bodies {
                    // In JSON, a literal line break can only be white space.
                    let replace_line_break = |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
                    payload.extend(body.trim_ascii_end().iter().map(replace_line_break));
                    payload.push(b'\n');
                }
            }
        }
        payload
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODIES: [&[u8]; 2] = [b"{\"a\":\r\n1}\n", b"2"];

    #[test]
    fn array_separates_bodies_with_commas() {
        assert_eq!(Framing::Array.join_bodies(BODIES), b"[{\"a\":\r\n1}\n,2]");
        assert_eq!(Framing::Array.content_type(CLOUD_EVENT), "application/cloudevents-batch+json");
    }

    #[test]
    fn lines_puts_each_body_on_one_line() {
        assert_eq!(Framing::Lines.join_bodies(BODIES), b"{\"a\":  1}\n2\n");
    }
}
