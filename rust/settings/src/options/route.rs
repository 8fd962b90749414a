//! The options that every route has, whatever its destination and format.

use keypulse_config::{ConfigError, Family, FamilyMember, Secret, Values};
use keypulse_event::include::Include;
use keypulse_event::template::Template;
use keypulse_route::{KeyConfig, RESERVED_HEADERS};
use schemars::JsonSchema;
use serde::Deserialize;

use super::plugins::{FormatOption, KindOption, describe_schemes};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct RouteOptions {
    #[schemars(description = format!("Every route needs the address of its destination. The scheme selects the kind of destination: {}. A webhook's URL is a template.", describe_schemes()))]
    pub url: Secret,
    /// Selects the destination regardless of the URL's scheme. For example, `pulsar` with an `http://` or
    /// `https://` URL looks topics up over HTTP.
    pub kind: Option<KindOption>,
    /// Sets the record's key, which determines the order of delivery. By default, and when a variable has no value, it
    /// is the user whom the event concerns, or else the resource, the client or the realm.
    #[schemars(extend("format" = "template, or `none`"))]
    pub key: Option<String>,
    /// Adds a header or property to each record. The value is a template.
    #[serde(rename = "header-<name>")]
    headers: Family,
    /// Selects the format of the record's body.
    #[schemars(extend("default" = "json"))]
    pub format: FormatOption,
    /// Adds data about the user whom the event concerns: `username`, `email`, `name`, `roles`, `groups`,
    /// `attributes.<name>`, or `attributes.*` for all attributes.
    #[schemars(extend("format" = "list"))]
    include: Option<String>,
    /// Limits the rate of delivery, in events per second. By default there is no limit.
    #[schemars(range(min = 1))]
    pub max_rate: Option<u32>,
    /// An event becomes a dead letter after this many failed attempts. By default it is retried indefinitely.
    #[schemars(range(min = 1))]
    pub max_attempts: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
enum HeaderError {
    #[error("a header's name may have only ASCII letters, digits, dashes, dots and underscores")]
    InvalidName,
    #[error("Keypulse sets this header itself")]
    Reserved,
    #[error("a header's value must be one line of text")]
    ControlCharacter,
}

/// In each method, `values` is where the options were read from, to name the key in an error.
impl RouteOptions {
    pub fn parse_key(&self, values: &Values) -> Result<KeyConfig, ConfigError> {
        match &self.key {
            None => Ok(KeyConfig::Default),
            Some(text) if text.eq_ignore_ascii_case("none") => Ok(KeyConfig::None),
            Some(text) => values.check("key", Template::parse(text)).map(KeyConfig::Template),
        }
    }

    pub fn parse_headers(&self, values: &Values) -> Result<Vec<(String, Template)>, ConfigError> {
        let Family(members) = &self.headers;
        let mut headers = Vec::new();
        for FamilyMember { key, name, value } in members {
            values.check(key, validate_header(name, value))?;
            headers.push((name.clone(), values.check(key, Template::parse(value))?));
        }
        Ok(headers)
    }

    pub fn parse_include(&self, values: &Values) -> Result<Include, ConfigError> {
        values.check("include", Include::parse(self.include.as_deref().unwrap_or_default()))
    }
}

fn validate_header(name: &str, value: &str) -> Result<(), HeaderError> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        Err(HeaderError::InvalidName)
    } else if RESERVED_HEADERS.contains(&name.to_lowercase().as_str()) {
        Err(HeaderError::Reserved)
    } else if value.contains(char::is_control) {
        Err(HeaderError::ControlCharacter)
    } else {
        Ok(())
    }
}
