//! The values of a route's privacy options.

use ring::hmac;

use super::action::PrivacyAction;

#[derive(Clone, Debug, Default)]
pub(super) struct PrivacyRules {
    /// `drop-fields`, `pseudonymize-fields` and `keep-fields`, by normalized name. The first match wins.
    pub field_actions: Vec<(Vec<u8>, PrivacyAction)>,
    pub personal_data: PrivacyAction,
    pub shorten_ip: bool,
    /// Its `Debug` output shows only the algorithm.
    pub pseudonym_key: Option<hmac::Key>,
}

impl PrivacyRules {
    /// The action of the option that names the field with the normalized `name`.
    pub fn find_field_action(&self, name: &[u8]) -> Option<PrivacyAction> {
        // `previous_email` and `updated_email` are the field `email` too.
        let base_name = name.strip_prefix(b"previous").or(name.strip_prefix(b"updated")).unwrap_or(name);
        let (_, action) = self.field_actions.iter().find(|(field, _)| field == name || field == base_name)?;
        Some(*action)
    }

    /// 128 bits of a keyed hash. Case is ignored, as Keycloak ignores it in user names and e-mail addresses.
    pub fn compute_pseudonym(&self, value: &str) -> Option<String> {
        let tag = hmac::sign(self.pseudonym_key.as_ref()?, value.to_lowercase().as_bytes());
        Some(format!("{:032x}", u128::from_be_bytes(*tag.as_ref().first_chunk()?)))
    }
}
