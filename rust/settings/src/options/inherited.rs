//! The options that every route inherits from the top level, KETE's routes included.

use keypulse_config::{ConfigError, ExposeSecret, Secret, SecretString, Values};
use keypulse_event::privacy::{Privacy, PrivacyAction};
use keypulse_event::spelling::split_list;
use keypulse_spool::WhenFull;
use schemars::JsonSchema;
use serde::Deserialize;

const MIN_PSEUDONYM_KEY_LENGTH: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct InheritedOptions {
    /// Decides what happens when this route's backlog fills the spool. `reject` fails the transactions that have events
    /// for the route, and `drop-oldest` discards the route's oldest events.
    #[schemars(extend("default" = "reject"))]
    when_full: WhenFullOption,
    /// Decides what happens to personal data, such as user names, e-mail, postal and IP addresses, phone numbers
    /// and birth dates. In details and user representations, every field counts as personal unless it is known
    /// to be impersonal.
    #[schemars(extend("default" = "keep"))]
    personal_data: PersonalDataOption,
    /// Lists the fields that `personal-data` lets through, in addition to those known to be impersonal.
    #[schemars(extend("format" = "list"))]
    keep_fields: Option<String>,
    /// Lists the fields to remove wherever they occur, such as `sessionId, redirect_uri`.
    #[schemars(extend("format" = "list"))]
    drop_fields: Option<String>,
    /// Lists the fields to replace with a keyed hash, such as `userId`.
    #[schemars(extend("format" = "list"))]
    pseudonymize_fields: Option<String>,
    /// Sets the key of the hash that makes pseudonyms. It must have at least 16 characters. Give every node the same key.
    pseudonym_key: Option<Secret>,
    /// With `true`, an IP address is truncated to its /24 or /48 network.
    #[schemars(extend("default" = false))]
    shorten_ip: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum WhenFullOption {
    Reject,
    DropOldest,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PersonalDataOption {
    Keep,
    Drop,
    Pseudonymize,
}

#[derive(Debug, thiserror::Error)]
enum PseudonymKeyError {
    #[error("a key of under {MIN_PSEUDONYM_KEY_LENGTH} characters can be guessed")]
    TooShort,
    #[error("pseudonyms need this secret, and it is not set")]
    Missing,
}

impl InheritedOptions {
    pub fn when_full(&self) -> WhenFull {
        match self.when_full {
            WhenFullOption::Reject => WhenFull::Reject,
            WhenFullOption::DropOldest => WhenFull::DropOldest,
        }
    }

    /// `values` is where the options were read from, to name the key in an error.
    pub fn build_privacy(&self, values: &Values) -> Result<Privacy, ConfigError> {
        let default_action = match self.personal_data {
            PersonalDataOption::Keep => PrivacyAction::Keep,
            PersonalDataOption::Drop => PrivacyAction::Drop,
            PersonalDataOption::Pseudonymize => PrivacyAction::Pseudonymize,
        };
        let pseudonym_key = self.read_pseudonym_key(values)?;
        let key_bytes = pseudonym_key.as_ref().map(|key| key.expose_secret().as_bytes());
        let mut privacy = Privacy::new(default_action, self.shorten_ip, key_bytes);
        // The order of the rules is part of the stored partition ids.
        for (key, list, action) in [
            ("drop-fields", &self.drop_fields, PrivacyAction::Drop),
            ("pseudonymize-fields", &self.pseudonymize_fields, PrivacyAction::Pseudonymize),
            ("keep-fields", &self.keep_fields, PrivacyAction::Keep),
        ] {
            for name in split_list(list.as_deref().unwrap_or_default()) {
                values.check(key, privacy.add_field_rule(name, action))?;
            }
        }
        if privacy.is_key_missing() {
            return Err(values.invalid("pseudonym-key", PseudonymKeyError::Missing));
        }
        Ok(privacy)
    }

    fn read_pseudonym_key(&self, values: &Values) -> Result<Option<SecretString>, ConfigError> {
        let Some(secret) = &self.pseudonym_key else { return Ok(None) };
        let key = values.check("pseudonym-key", secret.read_text_blocking())?;
        if key.expose_secret().len() < MIN_PSEUDONYM_KEY_LENGTH {
            return Err(values.invalid("pseudonym-key", PseudonymKeyError::TooShort));
        }
        Ok(Some(key))
    }
}
