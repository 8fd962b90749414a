//! Applies a route's privacy rules to every value of one event.

use std::borrow::Cow;

use super::action::PrivacyAction;
use super::classification::{
    DataClass, classify_client_id, classify_detail, classify_included_field, classify_representation,
    is_federated_user_id,
};
use super::rules::PrivacyRules;
use super::text::{
    contains_email_address, shorten_ip_address, strip_query_and_fragment, strip_url_parameters,
};
use crate::event::Event;
use crate::field::{FIELDS, Field, FieldSpec, PrivacyClass};
use crate::field_name::normalize_into;
use crate::pairs::Pairs;
use crate::resource_path::{REMOVED_SEGMENT, find_session_id};
use crate::rewrite::{InvalidJson, MAX_EMBEDDING_DEPTH, Rewriter, looks_like_json, rewrite_json};
use crate::secrets::WITHHELD;

/// A shorter id could be part of unrelated text, so it is replaced only where it is the whole value.
const MIN_EMBEDDED_ID_LENGTH: usize = 8;

pub(super) fn transform_event(rules: &PrivacyRules, event: &Event) -> Vec<u8> {
    let mut event = event.clone();
    // The details that name the actor may be removed below.
    event.store_actor();
    let mut transform = Transform::new(rules, &event);
    let mut replacements = Vec::new();
    for spec in FIELDS.iter().filter(|spec| spec.privacy_class != PrivacyClass::Fixed) {
        if let Some(value) = event.get(spec.field) {
            replacements.push((spec.field, transform.transform_field(spec, value)));
        }
    }
    let mut transformed = event.clone();
    for (field, value) in &replacements {
        transformed.set(*field, value.as_deref());
    }
    transformed.to_snapshot()
}

/// What the names above a value say about it.
#[derive(Clone, Copy)]
struct Context {
    class: DataClass,
    /// The action of an option that names this field or one that contains it.
    named_action: PrivacyAction,
    shorten_ip: bool,
}

impl Context {
    const ROOT: Self =
        Self { class: DataClass::Impersonal, named_action: PrivacyAction::Keep, shorten_ip: false };
}

/// A user id or session id of this event that must not appear, under any name or inside any text.
struct HiddenId<'a> {
    id: &'a str,
    /// The pseudonym, or `None` if the id is dropped.
    replacement: Option<String>,
}

/// The state of one event's transformation. Its methods return `None` for a value that is dropped.
struct Transform<'a> {
    rules: &'a PrivacyRules,
    event: &'a Event<'a>,
    user_id_action: Option<PrivacyAction>,
    session_id_action: PrivacyAction,
    hidden_ids: Vec<HiddenId<'a>>,
    name_buffer: Vec<u8>,
    embedding_depth: u8,
}

impl<'a> Transform<'a> {
    fn new(rules: &'a PrivacyRules, event: &'a Event<'a>) -> Self {
        let mut transform = Self {
            rules,
            event,
            user_id_action: rules.find_field_action(b"userid"),
            session_id_action: rules.find_field_action(b"sessionid").unwrap_or_default(),
            hidden_ids: Vec::new(),
            name_buffer: Vec::new(),
            embedding_depth: 0,
        };
        transform.hide_id(DataClass::UserId, event.subject_user_id());
        transform.hide_id(DataClass::UserId, event.get(Field::UserId));
        transform.hide_id(DataClass::UserId, event.get(Field::ActorUserId));
        transform.hide_id(DataClass::SessionId, event.get(Field::SessionId));
        transform.hide_id(DataClass::SessionId, event.get(Field::ResourcePath).and_then(find_session_id));
        transform
    }

    fn hide_id(&mut self, class: DataClass, id: Option<&'a [u8]>) {
        let Some(id) = id.and_then(|id| str::from_utf8(id).ok()) else { return };
        if id.is_empty() || self.hidden_ids.iter().any(|hidden| hidden.id == id) {
            return;
        }
        let replacement = match self.get_class_action(class, id) {
            PrivacyAction::Keep => return,
            PrivacyAction::Drop => None,
            PrivacyAction::Pseudonymize => self.rules.compute_pseudonym(id),
        };
        self.hidden_ids.push(HiddenId { id, replacement });
    }

    fn get_class_action(&self, class: DataClass, value: &str) -> PrivacyAction {
        let personal_data = self.rules.personal_data;
        match class {
            DataClass::Impersonal | DataClass::Url | DataClass::Exempt => PrivacyAction::Keep,
            DataClass::Personal | DataClass::Attributes => personal_data,
            DataClass::User | DataClass::UserReference => {
                self.user_id_action.unwrap_or_default().or(personal_data)
            }
            DataClass::UserId if is_federated_user_id(value) => self.user_id_action.unwrap_or(personal_data),
            DataClass::UserId => self.user_id_action.unwrap_or_default(),
            DataClass::SessionId => self.session_id_action,
        }
    }

    /// Returns the context of the field `name`, or `None` if all of it is dropped. `classify` gets the
    /// normalized name.
    fn enter_field(
        &mut self,
        parent: Context,
        name: &[u8],
        classify: impl FnOnce(&[u8]) -> DataClass,
    ) -> Option<Context> {
        let name = normalize_into(name, &mut self.name_buffer);
        let shorten_ip = self.rules.shorten_ip && name.ends_with(b"ipaddress");
        let named_action = self.rules.find_field_action(name);
        let class = if named_action.is_some() || shorten_ip || parent.class == DataClass::Exempt {
            DataClass::Exempt
        } else {
            classify(name)
        };
        let named_action = named_action.unwrap_or_default().or(parent.named_action);
        // A container stays, because some of its members may.
        let is_container = matches!(class, DataClass::User | DataClass::Attributes);
        let is_dropped = named_action == PrivacyAction::Drop
            || (!is_container && self.get_class_action(class, "") == PrivacyAction::Drop);
        (!is_dropped).then_some(Context { class, named_action, shorten_ip })
    }

    fn transform_field(&mut self, spec: &FieldSpec, value: &[u8]) -> Option<Vec<u8>> {
        let event = self.event;
        let class = match (spec.privacy_class, spec.field) {
            (PrivacyClass::Personal, _) => DataClass::Personal,
            (PrivacyClass::UserId, _) => DataClass::UserId,
            (_, Field::ClientId) => classify_client_id(event),
            (_, Field::Representation) => classify_representation(event),
            _ => DataClass::Impersonal,
        };
        let mut context = self.enter_field(Context::ROOT, spec.name.as_bytes(), |_| class)?;
        // Pseudonymizing a whole container must not bring back what `personal-data` drops from it.
        if spec.privacy_class == PrivacyClass::Container && context.named_action != PrivacyAction::Keep {
            context.class = class;
        }
        if matches!(spec.field, Field::Details | Field::User) {
            return Some(self.transform_pairs(context, spec.field));
        }
        let text = String::from_utf8_lossy(value);
        match spec.field {
            Field::Representation => match rewrite_json(&text, context, self) {
                Ok(rewritten) => Some(rewritten.unwrap_or_else(|| value.into())),
                Err(InvalidJson) => Some(WITHHELD.into()),
            },
            Field::ResourcePath if context.named_action == PrivacyAction::Keep => {
                Some(self.transform_path(context, &text).into_bytes())
            }
            _ => Some(self.transform_text(context, &text)?.into_owned().into_bytes()),
        }
    }

    fn transform_pairs(&mut self, parent: Context, field: Field) -> Vec<u8> {
        let event = self.event;
        let mut transformed = Vec::new();
        for (name, value) in event.pairs(field) {
            let value = value.map(String::from_utf8_lossy);
            let classify = |normalized_name: &[u8]| match field {
                Field::Details => {
                    classify_detail(event, normalized_name, value.as_deref().unwrap_or_default())
                }
                _ => classify_included_field(name),
            };
            let base_name = name.strip_prefix(b"attributes.").unwrap_or(name);
            let Some(context) = self.enter_field(parent, base_name, classify) else { continue };
            let Some(value) = value else {
                Pairs::put(&mut transformed, name, None);
                continue;
            };
            if let Some(value) = self.transform_text(context, &value) {
                Pairs::put(&mut transformed, name, Some(value.as_bytes()));
            }
        }
        transformed
    }

    fn transform_path(&mut self, context: Context, path: &str) -> String {
        let mut segments = Vec::new();
        for segment in path.split('/') {
            segments.push(self.transform_text(context, segment).unwrap_or(REMOVED_SEGMENT.into()));
        }
        segments.join("/")
    }

    fn transform_text<'t>(&mut self, context: Context, text: &'t str) -> Option<Cow<'t, str>> {
        if let Some(hidden) = self.hidden_ids.iter().find(|hidden| hidden.id == text) {
            return hidden.replacement.clone().map(Cow::Owned);
        }
        match self.get_class_action(context.class, text).or(context.named_action) {
            PrivacyAction::Drop => None,
            PrivacyAction::Pseudonymize => self.rules.compute_pseudonym(text).map(Cow::Owned),
            PrivacyAction::Keep if context.shorten_ip => shorten_ip_address(text).map(Cow::Owned),
            PrivacyAction::Keep => self.sanitize_text(context, text),
        }
    }

    /// Removes personal data from inside a value that passes.
    fn sanitize_text<'t>(&mut self, context: Context, text: &'t str) -> Option<Cow<'t, str>> {
        if looks_like_json(text.as_bytes()) {
            if self.embedding_depth == MAX_EMBEDDING_DEPTH {
                return None;
            }
            self.embedding_depth += 1;
            let rewritten = rewrite_json(text, context, self);
            self.embedding_depth -= 1;
            match rewritten {
                Ok(Some(json)) => return Some(String::from_utf8_lossy(&json).into_owned().into()),
                Ok(None) => return Some(text.into()),
                Err(InvalidJson) => {}
            }
        }
        if self.rules.personal_data == PrivacyAction::Keep || context.class == DataClass::Exempt {
            return Some(self.replace_hidden_ids(text.into()));
        }
        let stripped = match context.class {
            DataClass::Url => strip_query_and_fragment(text).into(),
            _ => strip_url_parameters(text),
        };
        if !contains_email_address(&stripped) {
            Some(self.replace_hidden_ids(stripped))
        } else if self.rules.personal_data == PrivacyAction::Pseudonymize {
            self.rules.compute_pseudonym(&stripped).map(Cow::Owned)
        } else {
            None
        }
    }

    fn replace_hidden_ids<'t>(&self, mut text: Cow<'t, str>) -> Cow<'t, str> {
        for HiddenId { id, replacement } in &self.hidden_ids {
            if (MIN_EMBEDDED_ID_LENGTH..=text.len()).contains(&id.len()) && text.contains(id) {
                text = text.replace(id, replacement.as_deref().unwrap_or(REMOVED_SEGMENT)).into();
            }
        }
        text
    }
}

impl Rewriter for Transform<'_> {
    type Context = Context;

    fn enter_member(&mut self, parent: Context, name: &str) -> Option<Context> {
        self.enter_field(parent, name.as_bytes(), |name| parent.class.classify_member(name))
    }

    /// A dropped list item becomes an empty string.
    fn rewrite_value(&mut self, context: Context, text: &str) -> Option<String> {
        let transformed = self.transform_text(context, text).unwrap_or_default();
        (transformed != text).then(|| transformed.into_owned())
    }
}
