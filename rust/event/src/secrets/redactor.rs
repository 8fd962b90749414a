//! Walks an event's details, representation and user fields, and masks the secrets in them.

use memchr::memmem;
use once_cell::sync::Lazy;

use super::names::FieldClass;
use super::patterns::{MASK, compile_patterns, mask_secrets, may_contain_secret};
use crate::event::Event;
use crate::field::Field;
use crate::field_name::{normalize, normalize_into};
use crate::pairs::Pairs;
use crate::rewrite::{InvalidJson, MAX_EMBEDDING_DEPTH, Rewriter, looks_like_json, rewrite_json};

/// Replaces a representation that cannot be searched for secrets.
pub const WITHHELD: &str = r#"{"withheld":"the representation is not valid JSON"}"#;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretRedactor {
    /// The normalized names of `secret-fields`.
    extra_suffixes: Vec<Vec<u8>>,
}

impl SecretRedactor {
    /// Also masks the fields whose names end with one of `extra_names`.
    pub fn new<'a>(extra_names: impl IntoIterator<Item = &'a str>) -> Self {
        compile_patterns();
        Self {
            extra_suffixes: extra_names.into_iter().map(normalize).filter(|name| !name.is_empty()).collect(),
        }
    }

    /// Returns the event's snapshot with its secrets masked, or `None` if it has none.
    pub fn redact(&self, event: &Event) -> Option<Vec<u8>> {
        let mut scan = self.start_scan();
        let replacements = [
            (Field::Details, scan.redact_pairs(event, Field::Details)),
            (Field::User, scan.redact_pairs(event, Field::User)),
            (Field::Representation, scan.redact_representation(event)),
        ];
        if replacements.iter().all(|(_, replacement)| replacement.is_none()) {
            return None;
        }
        let mut redacted = event.clone();
        for (field, replacement) in &replacements {
            if let Some(replacement) = replacement {
                redacted.set(*field, Some(replacement));
            }
        }
        Some(redacted.to_snapshot())
    }

    /// Returns `text`, which may be JSON, with its secrets masked, or `None` if it has none.
    pub fn redact_text(&self, text: &str) -> Option<String> {
        self.start_scan().rewrite_value(FieldClass::Plain, text)
    }

    /// Whether a top-level field with this name holds a secret.
    pub fn is_secret_name(&self, name: &str) -> bool {
        self.start_scan().classify_member(FieldClass::Plain, name.as_bytes()).is_secret()
    }

    fn start_scan(&self) -> Scan<'_> {
        Scan { extra_suffixes: &self.extra_suffixes, name_buffer: Vec::new(), embedding_depth: 0 }
    }
}

/// The state of one event's redaction. Its methods return `None` for a value that has no secret.
struct Scan<'a> {
    extra_suffixes: &'a [Vec<u8>],
    name_buffer: Vec<u8>,
    embedding_depth: u8,
}

impl Scan<'_> {
    fn redact_representation(&mut self, event: &Event) -> Option<Vec<u8>> {
        let representation = event.get(Field::Representation)?;
        // These calls take or return a bare credential, whose secret is named `value`.
        let path = event.get(Field::ResourcePath).unwrap_or_default();
        let is_credential = [&b"/client-secret"[..], b"/client-secret/rotated", b"/reset-password"]
            .iter()
            .any(|suffix| path.ends_with(suffix));
        let root = if is_credential { FieldClass::Credential } else { FieldClass::Plain };
        str::from_utf8(representation)
            .map_err(|_| InvalidJson)
            .and_then(|document| rewrite_json(document, root, self))
            .unwrap_or_else(|InvalidJson| Some(WITHHELD.into()))
    }

    fn redact_pairs(&mut self, event: &Event, field: Field) -> Option<Vec<u8>> {
        let may_match_pattern = may_contain_secret(event.get(field)?);
        // Most events have no secret, so look for one before copying anything.
        event.pairs(field).find_map(|(name, value)| self.redact_pair(name, value?, may_match_pattern))?;
        let mut redacted = Vec::new();
        for (name, value) in event.pairs(field) {
            let replacement = value.and_then(|value| self.redact_pair(name, value, may_match_pattern));
            Pairs::put(&mut redacted, name, replacement.as_ref().map(String::as_bytes).or(value));
        }
        Some(redacted)
    }

    fn redact_pair(&mut self, name: &[u8], value: &[u8], may_match_pattern: bool) -> Option<String> {
        let class = if self.extra_suffixes.is_empty() && is_common_login_detail(name) {
            FieldClass::Plain
        } else {
            self.classify_member(FieldClass::Plain, name)
        };
        if class == FieldClass::Plain && !may_match_pattern && !looks_like_json(value) {
            return None;
        }
        self.rewrite_value(class, &String::from_utf8_lossy(value))
    }

    fn classify_member(&mut self, parent: FieldClass, name: &[u8]) -> FieldClass {
        let name = normalize_into(name, &mut self.name_buffer);
        if self.extra_suffixes.iter().any(|suffix| name.ends_with(suffix)) {
            FieldClass::Secret
        } else {
            parent.classify_member(name)
        }
    }

    fn redact_embedded_json(&mut self, text: &str) -> Result<Option<String>, InvalidJson> {
        if self.embedding_depth == MAX_EMBEDDING_DEPTH {
            return Ok(Some(MASK.into()));
        }
        self.embedding_depth += 1;
        let rewritten = rewrite_json(text, FieldClass::Plain, self);
        self.embedding_depth -= 1;
        Ok(rewritten?.map(|json| String::from_utf8_lossy(&json).into_owned()))
    }
}

impl Rewriter for Scan<'_> {
    type Context = FieldClass;

    fn enter_member(&mut self, parent: FieldClass, name: &str) -> Option<FieldClass> {
        Some(self.classify_member(parent, name.as_bytes()))
    }

    /// An object with a `kty` member is a JSON Web Key. The search stops at the next brace, so that
    /// no byte of the document is searched twice.
    fn enter_object(&mut self, class: FieldClass, remainder: &str) -> FieldClass {
        static KEY_TYPE: Lazy<memmem::Finder> = Lazy::new(|| memmem::Finder::new("\"kty\""));
        let members = &remainder.as_bytes()[1..];
        let members = &members[..memchr::memchr2(b'{', b'}', members).unwrap_or(0)];
        if !class.is_secret() && KEY_TYPE.find(members).is_some() { FieldClass::WebKey } else { class }
    }

    fn rewrite_value(&mut self, class: FieldClass, text: &str) -> Option<String> {
        if class.is_secret() {
            // Boolean settings such as `use.refresh.tokens` are strings too, and a vault reference only names a secret.
            let is_vault_reference = text.starts_with("${vault.") && text.find('}') == Some(text.len() - 1);
            let is_harmless = is_vault_reference || matches!(text, "" | "true" | "false" | MASK);
            return (!is_harmless).then(|| MASK.into());
        }
        if looks_like_json(text.as_bytes())
            && let Ok(rewritten) = self.redact_embedded_json(text)
        {
            return rewritten;
        }
        mask_secrets(text)
    }
}

/// Spares the request thread the normalization of the names that every login has.
fn is_common_login_detail(name: &[u8]) -> bool {
    name.ends_with(b"_id")
        || name.ends_with(b"_type")
        || name.ends_with(b"_method")
        || matches!(name, b"username" | b"scope" | b"redirect_uri" | b"consent")
}
