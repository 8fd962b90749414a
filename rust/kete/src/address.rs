//! KETE's template language for topics, URLs, exchanges and routing keys.
//!
//! A template's parts are hashed into stored partition ids, so the same text must always give the same parts,
//! empty ones included.

use keypulse_config::Values;
use keypulse_destination::LoadContext;
use keypulse_event::spelling::format_suggestion;
use keypulse_event::template::{CASES, Case, Part, Template, Variable};

use crate::placeholder::{Placeholder, Segment, split_segments};
use crate::values::KeteValues;

/// A variable's name is one of these, followed by a case: `realmLowerCase`.
const BASE_NAMES: &[(&str, Variable)] = &[
    ("kind", Variable::Kind),
    ("realm", Variable::Realm),
    ("eventType", Variable::Type),
    ("resourceType", Variable::ResourceType),
    ("operationType", Variable::Operation),
    ("result", Variable::Result),
];

struct AddressVariable {
    name: String,
    variable: Variable,
    case: Case,
}

/// As in KETE, a variable that is unknown, or that an event does not have, stays in the text. `key` is where
/// `text` comes from.
pub fn parse_address(values: &Values, key: &str, text: &str, context: &mut LoadContext) -> Template {
    let variables = list_variables();
    let mut parts = Vec::new();
    for Segment { literal, placeholder } in split_segments(text) {
        parts.push(Part::Text(literal.into()));
        let Some(Placeholder { source, expression }) = placeholder else { continue };
        let (name, fallback) = expression.split_once(":-").unwrap_or((expression, source));
        if let Some(known) = variables.iter().find(|known| known.name == name) {
            let variable = known.variable.clone();
            parts.push(Part::Value { variable, case: Some(known.case), fallback: Some(fallback.into()) });
        } else {
            let suggestion = format_suggestion(name, variables.iter().map(|known| &known.name));
            values.add_warning(
                key,
                &format!("{source} is not a variable, and stays as text.{suggestion}"),
                context,
            );
            parts.push(Part::Text(fallback.into()));
        }
    }
    Template { parts }
}

/// Returns the parts from the first variable that stays as `${...}` in a user event.
pub fn find_admin_only_suffix(address: &Template) -> Option<&[Part]> {
    let index = address.parts.iter().position(|part| match part {
        Part::Value {
            variable: Variable::ResourceType | Variable::Operation,
            fallback: Some(fallback),
            ..
        } => fallback.starts_with("${"),
        _ => false,
    })?;
    Some(&address.parts[index..])
}

fn list_variables() -> Vec<AddressVariable> {
    let mut variables = Vec::new();
    for (base_name, variable) in BASE_NAMES {
        for &(case_name, case) in CASES {
            let name = format!("{base_name}{case_name}Case");
            variables.push(AddressVariable { name, variable: variable.clone(), case });
        }
    }
    variables
}
