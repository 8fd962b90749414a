//! The variables of a body template: the members of `format=json`, and a few derived ones.
//!
//! A value is computed when the template first reads it, and then cached.

use std::sync::{Arc, OnceLock};

use keypulse_event::field::{FIELDS, FieldSpec, Location, ValueType};
use keypulse_event::{Event, Field, Flags};
use minijinja::value::{Object, Serde};
use minijinja::{Error, ErrorKind, Value};

use crate::encoder::EncoderInput;

/// Returns `None` for a variable that this kind of event does not have.
type Getter = fn(&Event, &Variables) -> Option<Value>;

/// The variables that are not a row of [`FIELDS`].
const DERIVED_VARIABLES: [(&str, Getter); 9] = [
    ("time", |event, _| Some(event.time.into())),
    ("authDetails", |event, _| get_auth_details(event)),
    ("user", |_, variables| variables.user.clone()),
    ("kind", |event, _| Some(event.kind().into())),
    ("result", |event, _| Some(event.result().into())),
    ("eventType", |event, _| Some(convert_text(event.get(Field::Type)))),
    ("realm", |_, variables| Some(variables.realm.clone())),
    ("subjectId", |event, _| Some(convert_text(event.subject_user_id()))),
    ("resource", |event, _| parse_representation(event)),
];

#[derive(Debug)]
pub(super) struct Variables {
    /// MiniJinja's objects must own their data.
    snapshot: Vec<u8>,
    realm: Value,
    user: Option<Value>,
    field_cache: [OnceLock<Option<Value>>; FIELDS.len()],
    derived_cache: [OnceLock<Option<Value>>; DERIVED_VARIABLES.len()],
}

impl Variables {
    pub fn names() -> impl Iterator<Item = &'static str> {
        let fields = FIELDS.iter().filter(|spec| is_variable(spec)).map(|spec| spec.name);
        fields.chain(DERIVED_VARIABLES.iter().map(|(name, _)| *name))
    }

    pub fn create_context(input: &EncoderInput) -> Value {
        Value::from_object(Self {
            snapshot: input.event.to_snapshot(),
            realm: convert_text(input.realm),
            user: input.include.build_user(input.event).map(|user| Serde(user).into()),
            field_cache: Default::default(),
            derived_cache: Default::default(),
        })
    }
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.get_value_by_str(name.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        let parse_event = || Event::parse(&self.snapshot).ok();
        if let Some(index) = FIELDS.iter().position(|spec| spec.name == name && is_variable(spec)) {
            return self.field_cache[index]
                .get_or_init(|| get_field(&parse_event()?, &FIELDS[index]))
                .clone();
        }
        let index = DERIVED_VARIABLES.iter().position(|(known, _)| *known == name)?;
        let (_, getter) = DERIVED_VARIABLES[index];
        self.derived_cache[index].get_or_init(|| getter(&parse_event()?, self)).clone()
    }
}

fn is_variable(spec: &FieldSpec) -> bool {
    let is_root = |location| matches!(location, Location::Root | Location::RootIf(_));
    is_root(spec.in_user_event) || is_root(spec.in_admin_event)
}

fn convert_text(text: Option<&[u8]>) -> Value {
    text.map(String::from_utf8_lossy).as_deref().into()
}

fn get_field(event: &Event, spec: &FieldSpec) -> Option<Value> {
    let is_defined = match spec.location(event.is_admin()) {
        Location::Root => true,
        Location::RootIf(flags) => event.has_flag(flags),
        Location::Absent | Location::AuthDetails => false,
    };
    if !is_defined {
        return None;
    }
    let value = event.get(spec.field);
    if spec.value_type == ValueType::Pairs && value.is_some() {
        let pairs =
            event.pairs(spec.field).map(|(name, value)| (convert_text(Some(name)), convert_text(value)));
        return Some(Value::from_pairs(pairs));
    }
    Some(convert_text(value))
}

fn get_auth_details(event: &Event) -> Option<Value> {
    if !event.is_admin() {
        return None;
    }
    let members = FIELDS
        .iter()
        .filter(|spec| spec.in_admin_event == Location::AuthDetails)
        .map(|spec| (spec.name, convert_text(event.get(spec.field))));
    Some(event.has_flag(Flags::HAS_AUTH_DETAILS).then(|| Value::from_pairs(members)).into())
}

/// Secret redaction lets only valid JSON into the spool, so parsing fails only on excessive depth.
fn parse_representation(event: &Event) -> Option<Value> {
    let parsed = serde_json::from_slice(event.get(Field::Representation)?);
    Some(parsed.unwrap_or_else(|_| Error::from(ErrorKind::CannotDeserialize).into()))
}
