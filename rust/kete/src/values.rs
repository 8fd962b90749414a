//! Reads KETE's value types.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use keypulse_config::{ConfigError, Secret, Values, parse_boolean, parse_integer};
use keypulse_destination::LoadContext;
use keypulse_event::spelling::parse_choice;

#[derive(Debug, thiserror::Error)]
#[error("the value is empty")]
struct EmptyValue;

/// It does not name the invalid character, because the text may be a private key.
#[derive(Debug, thiserror::Error)]
#[error("this is not base64")]
pub struct NotBase64;

pub trait KeteValues {
    /// KETE rejects a blank value too. If it counted as not set, a blank matcher would accept every event.
    fn reject_blank(&self, key: &str) -> Result<(), ConfigError>;

    fn get_boolean(&self, key: &str, default: bool) -> Result<bool, ConfigError>;

    fn get_integer(&self, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, ConfigError>;

    fn get_port(&self) -> Result<Option<u16>, ConfigError>;

    /// `description` says what the value should be, with its article.
    fn get_choice<T: Clone>(
        &self,
        key: &str,
        description: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ConfigError>;

    /// The file must be readable now, and is read again at each use.
    fn get_secret_file(&self, key: &str) -> Result<Option<Secret>, ConfigError>;

    fn add_warning(&self, key: &str, sentence: &str, context: &mut LoadContext);
}

impl KeteValues for Values {
    fn reject_blank(&self, key: &str) -> Result<(), ConfigError> {
        if self.entries.contains_key(key) && self.get(key).is_none() {
            return Err(self.invalid(key, EmptyValue));
        }
        Ok(())
    }

    fn get_boolean(&self, key: &str, default: bool) -> Result<bool, ConfigError> {
        self.reject_blank(key)?;
        Ok(self.parse(key, parse_boolean)?.unwrap_or(default))
    }

    fn get_integer(&self, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>, ConfigError> {
        self.parse(key, |text| parse_integer(text, range))
    }

    fn get_port(&self) -> Result<Option<u16>, ConfigError> {
        let port = self.get_integer("port", 1..=u16::MAX.into())?;
        self.check("port", port.map(u16::try_from).transpose())
    }

    fn get_choice<T: Clone>(
        &self,
        key: &str,
        description: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ConfigError> {
        self.parse(key, |text| parse_choice(text, description, choices))
    }

    fn get_secret_file(&self, key: &str) -> Result<Option<Secret>, ConfigError> {
        Ok(self.get_readable_path(key)?.map(Secret::File))
    }

    fn add_warning(&self, key: &str, sentence: &str, context: &mut LoadContext) {
        context.warnings.push(format!("{}: {sentence}", self.format_key(key)));
    }
}

/// Ignores whitespace and padding.
pub fn decode_base64(text: &str) -> Result<Vec<u8>, NotBase64> {
    let text: String = text.split_whitespace().collect();
    STANDARD_NO_PAD.decode(text.trim_end_matches('=')).map_err(|_| NotBase64)
}
