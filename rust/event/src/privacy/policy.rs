//! A route's privacy options: their validation, their identity, and their application to an event.

use ring::hmac;

use super::action::PrivacyAction;
use super::rules::PrivacyRules;
use super::transform::transform_event;
use crate::event::Event;
use crate::field_name::normalize;

/// A field name may start with one of these, which is ignored: a rule applies wherever the field is.
const LOCATION_PREFIXES: [&str; 5] = ["details.", "attributes.", "representation.", "authDetails.", "user."];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PrivacyError {
    #[error("{name:?} is not one field's name. Commas separate the names, and there are no patterns")]
    InvalidFieldName { name: String },
    #[error("name the administrator's fields: userId, clientId, ipAddress")]
    AuthDetails,
    #[error("{name:?} says what the event is, and stays. Use format=template to leave it out")]
    FixedField { name: String },
}

#[derive(Clone, Debug, Default)]
pub struct Privacy {
    rules: PrivacyRules,
}

impl Privacy {
    pub fn new(personal_data: PrivacyAction, shorten_ip: bool, pseudonym_key: Option<&[u8]>) -> Self {
        let pseudonym_key = pseudonym_key.map(|key| hmac::Key::new(hmac::HMAC_SHA256, key));
        Self { rules: PrivacyRules { field_actions: Vec::new(), personal_data, shorten_ip, pseudonym_key } }
    }

    /// Applies `action` to the field `name` in the event, its details, its representation and its user.
    /// `Keep` exempts the field from `personal-data`. Of two rules for one name, the first wins.
    pub fn add_field_rule(&mut self, name: &str, action: PrivacyAction) -> Result<(), PrivacyError> {
        if name.contains(['*', '?', '!', ' ']) {
            return Err(PrivacyError::InvalidFieldName { name: name.into() });
        }
        match normalize(name).as_slice() {
            b"authdetails" => return Err(PrivacyError::AuthDetails),
            b"realmname" | b"realmid" | b"error" | b"time" | b"type" if action != PrivacyAction::Keep => {
                return Err(PrivacyError::FixedField { name: name.into() });
            }
            _ => {}
        }
        let mut base_name = name;
        for prefix in LOCATION_PREFIXES {
            base_name = base_name.strip_prefix(prefix).unwrap_or(base_name);
        }
        self.rules.field_actions.push((normalize(base_name), action));
        Ok(())
    }

    /// Whether some rule pseudonymizes although no key is set.
    pub fn is_key_missing(&self) -> bool {
        self.rules.pseudonym_key.is_none()
            && self.actions().any(|action| action == PrivacyAction::Pseudonymize)
    }

    /// Whether [`apply`](Self::apply) would change nothing.
    pub fn is_disabled(&self) -> bool {
        !self.rules.shorten_ip && self.actions().all(|action| action == PrivacyAction::Keep)
    }

    /// Text that identifies the options, and reveals the key no more than a pseudonym does. It is hashed
    /// into stored partition ids, so it must never change.
    pub fn fingerprint(&self) -> String {
        let rules = &self.rules;
        let field_actions: Vec<String> = rules
            .field_actions
            .iter()
            .map(|(name, action)| format!("({name:?}, {})", action.fingerprint()))
            .collect();
        let key =
            rules.compute_pseudonym("").map_or("None".into(), |text| format!("Some({:?})", text.as_bytes()));
        format!(
            "[{}] {} {} {key}",
            field_actions.join(", "),
            rules.personal_data.fingerprint(),
            rules.shorten_ip
        )
    }

    /// Returns the snapshot of the event as this route may show it.
    pub fn apply(&self, event: &Event) -> Vec<u8> {
        transform_event(&self.rules, event)
    }

    fn actions(&self) -> impl Iterator<Item = PrivacyAction> {
        self.rules.field_actions.iter().map(|(_, action)| *action).chain([self.rules.personal_data])
    }
}

impl PartialEq for Privacy {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Privacy {}
