//! Field types for option structs, beyond `String`, `bool`, `u32`, unit enums, `Template` and `Secret`.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::error::ValueError;
use crate::parse::parse_duration;
use crate::secret::Secret;

/// A whole number of seconds, from `MIN` to one day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("minimum" = MIN, "maximum" = 86_400))]
pub struct Seconds<const MIN: u32 = 1>(pub u32);

impl<const MIN: u32> Seconds<MIN> {
    pub fn to_duration(self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}

/// A whole number of milliseconds, up to one minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("maximum" = 60_000))]
pub struct Milliseconds(pub u32);

impl Milliseconds {
    pub fn to_duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

/// A duration with its unit, such as `100ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Interval<const MIN_MILLIS: u64, const MAX_MILLIS: u64>(Duration);

impl<const MIN_MILLIS: u64, const MAX_MILLIS: u64> Interval<MIN_MILLIS, MAX_MILLIS> {
    const MIN: Duration = Duration::from_millis(MIN_MILLIS);
    const MAX: Duration = Duration::from_millis(MAX_MILLIS);

    pub fn to_duration(self) -> Duration {
        self.0
    }
}

impl<const MIN_MILLIS: u64, const MAX_MILLIS: u64> TryFrom<String> for Interval<MIN_MILLIS, MAX_MILLIS> {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        parse_duration(&text, Self::MIN..=Self::MAX).map(Self)
    }
}

impl<const MIN_MILLIS: u64, const MAX_MILLIS: u64> JsonSchema for Interval<MIN_MILLIS, MAX_MILLIS> {
    fn schema_name() -> Cow<'static, str> {
        format!("Interval{MIN_MILLIS}To{MAX_MILLIS}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let format = format!("duration, {} to {}", format_duration(Self::MIN), format_duration(Self::MAX));
        json_schema!({ "type": "string", "format": format })
    }
}

/// A number of bytes with its unit, such as `16MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size<const MIN_BYTES: u64>(u64);

impl<const MIN_BYTES: u64> Size<MIN_BYTES> {
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl<const MIN_BYTES: u64> TryFrom<String> for Size<MIN_BYTES> {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        match text.parse() {
            Ok(ByteSize(bytes)) if bytes >= MIN_BYTES => Ok(Self(bytes)),
            _ => Err(ValueError::Size { text, min: ByteSize(MIN_BYTES) }),
        }
    }
}

impl<const MIN_BYTES: u64> JsonSchema for Size<MIN_BYTES> {
    fn schema_name() -> Cow<'static, str> {
        format!("SizeFrom{MIN_BYTES}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": format!("size, at least {:.0}", ByteSize(MIN_BYTES)) })
    }
}

/// A path. A relative one starts at Keycloak's home directory.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("format" = "path"))]
pub struct ResolvedPath(pub PathBuf);

/// The content of the text file that the option names, read when the configuration is loaded.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("format" = "text-file"))]
pub struct TextFile(pub String);

/// A file, such as a key store, that must be readable now and is read again at each use.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(extend("format" = "secret-file"))]
pub struct SecretFile(pub Secret);

/// All options that share a prefix. Name the field `<prefix>-<name>` with `#[serde(rename)]`.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(extend("format" = "family"))]
pub struct Family(pub Vec<FamilyMember>);

#[derive(Clone, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
pub struct FamilyMember {
    /// The whole key in lower case, for error messages.
    pub key: String,
    /// What follows the prefix, as the operator typed it.
    pub name: String,
    pub value: String,
}
