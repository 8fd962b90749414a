//! Splits a templated URL into its literal text and its variables.
//!
//! The literal text may hold a secret, and partition names are stored in the spool. A record's address therefore
//! holds only the values of the variables, and the URL is put together again for each partition.

use keypulse_destination::{NotHttpUrl, parse_http_url};
use keypulse_event::NOT_UNRESERVED;
use keypulse_event::template::{Part, Template};
use percent_encoding::percent_encode;
use url::Url;

/// Follows each value in an address. [`escape_value`] keeps it out of the values.
const VALUE_TERMINATOR: &str = "\t";

/// No variant quotes the URL.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(transparent)]
    NotHttp(#[from] NotHttpUrl),
    #[error("an event may not choose the host; variables are allowed only in the path and the query")]
    VariableInHost,
    #[error("a webhook URL may not hold credentials; use the options username and password")]
    Credentials,
    #[error("a URL may not hold white space")]
    WhiteSpace,
}

#[derive(Clone, PartialEq)]
pub struct UrlTemplate {
    /// The text before, between and after the variables.
    literals: Vec<String>,
    address: Template,
    /// With a placeholder for each variable.
    sample: Url,
}

impl UrlTemplate {
    pub fn new(template: Template) -> Result<Self, UrlError> {
        let mut literals = Vec::new();
        let mut literal = String::new();
        let mut address = Template { parts: Vec::new() };
        for part in template.parts {
            if let Part::Text(text) = part {
                literal.push_str(&text);
            } else {
                literals.push(std::mem::take(&mut literal));
                address.parts.push(part);
                address.parts.push(Part::Text(VALUE_TERMINATOR.into()));
            }
        }
        literals.push(literal);

        let (_scheme, after_scheme) = literals[0].split_once("://").unwrap_or_default();
        let has_complete_host = after_scheme.trim_start_matches(['/', '\\']).contains(['/', '?']);
        if !address.is_constant() && !has_complete_host {
            return Err(UrlError::VariableInHost);
        }
        let sample = parse_http_url(&literals.join("x"))?;
        if sample.authority().contains('@') {
            return Err(UrlError::Credentials);
        }
        if literals.iter().any(|literal| literal.contains(char::is_whitespace)) {
            return Err(UrlError::WhiteSpace);
        }
        Ok(Self { literals, address, sample })
    }

    pub(crate) fn address(&self) -> &Template {
        &self.address
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.literals.len() == 1
    }

    /// The scheme, host and port, which hold no secret.
    pub(crate) fn origin(&self) -> String {
        self.sample.origin().ascii_serialization()
    }

    /// The configured path and query, with a placeholder for each variable.
    pub(crate) fn sample(&self) -> &Url {
        &self.sample
    }

    /// The URL of a partition, whose name starts with a rendered address.
    pub(crate) fn render(&self, partition: &str) -> Result<Url, url::ParseError> {
        if self.is_constant() {
            return Ok(self.sample.clone());
        }
        let mut url = self.literals[0].clone();
        let mut values = partition.split(VALUE_TERMINATOR);
        for literal in &self.literals[1..] {
            url.push_str(values.next().unwrap_or_default());
            url.push_str(literal);
        }
        Url::parse(&url)
    }

    /// How many bytes of a rendered `url` come from the event.
    pub(crate) fn count_variable_bytes(&self, url: &Url) -> usize {
        let literal_bytes = self.literals.iter().map(String::len).sum();
        url.as_str().len().saturating_sub(literal_bytes)
    }
}

/// Keeps an event's text inside one path segment or query value.
pub fn escape_value(text: &[u8], buffer: &mut Vec<u8>) {
    // URL parsers resolve the segments `.` and `..` even if they are percent-encoded, so encode them twice.
    if text.iter().all(|&byte| byte == b'.') {
        buffer.extend(b"%252E".repeat(text.len()));
        return;
    }
    for chunk in percent_encode(text, NOT_UNRESERVED) {
        buffer.extend_from_slice(chunk.as_bytes());
    }
}
