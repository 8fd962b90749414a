//! What a route does with a value.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PrivacyAction {
    #[default]
    Keep,
    Drop,
    Pseudonymize,
}

impl PrivacyAction {
    /// Returns this action, or `fallback` if this one is `Keep`.
    pub(super) fn or(self, fallback: Self) -> Self {
        if self == Self::Keep { fallback } else { self }
    }

    /// The text is hashed into stored partition ids, so it must never change.
    pub(super) fn fingerprint(self) -> &'static str {
        match self {
            Self::Keep => "Keep",
            Self::Drop => "Drop",
            Self::Pseudonymize => "Pseudonymize",
        }
    }
}
