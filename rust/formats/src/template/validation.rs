//! Rejects at start-up the names that would make a template fail on an event.

use keypulse_event::spelling::format_suggestion;
use minijinja::{Environment, Template, Value};

use super::error::BodyTemplateError;
use super::escaping::ESCAPING_FILTERS;
use super::lexer::Token::{self, Literal, Name, StatementStart, Symbol};
use super::lexer::tokenize;
use super::variables::Variables;

/// MiniJinja cannot list its filters, so these are the ones to suggest, with the escaping filters.
const COMMON_FILTERS: [&str; 12] = [
    "camel", "default", "first", "items", "join", "last", "length", "lower", "replace", "tojson", "trim",
    "upper",
];

pub(super) fn validate_names(
    environment: &Environment,
    template: &Template,
) -> Result<(), BodyTemplateError> {
    let tokens = tokenize(template.source());
    for index in 0..tokens.len() {
        match tokens[index..] {
            [Symbol('|'), Name(name), ..] | [StatementStart, Name("filter"), Name(name), ..] => {
                validate_filter(environment, name)?;
                validate_filter_arguments(environment, &tokens[index + 1..])?;
            }
            // A member named `is` is not the operator.
            [Symbol('.'), Name("is"), ..] => {}
            [_, Name("is"), Name("not"), Name(name), ..] | [_, Name("is"), Name(name), ..] => {
                validate_test(environment, name)?;
            }
            // `loop` is the only object that has methods.
            [Symbol('.'), Name(name), Symbol('('), ..]
                if !matches!(name, "cycle" | "changed") && !is_defined_by_template(&tokens, name) =>
            {
                return Err(BodyTemplateError::UnknownMethod { name: name.into() });
            }
            [StatementStart, Name(keyword @ ("include" | "import" | "from" | "extends")), ..] => {
                return Err(BodyTemplateError::UnsupportedStatement { keyword: keyword.into() });
            }
            _ => {}
        }
    }
    for name in template.undeclared_variables(false) {
        if environment.globals().any(|(global, _)| global == name) {
            continue;
        }
        if tokens.windows(2).any(|pair| pair == [Name(&name), Symbol('(')]) {
            return Err(BodyTemplateError::UnknownFunction { name });
        }
        if !Variables::names().any(|known| known == name) {
            let suggestion = format_suggestion(&name, Variables::names());
            return Err(BodyTemplateError::UnknownVariable { name, suggestion });
        }
    }
    Ok(())
}

fn is_defined_by_template(tokens: &[Token], name: &str) -> bool {
    tokens.windows(2).any(|pair| matches!(pair, [Name("macro" | "block"), Name(defined)] if *defined == name))
}

/// Some filters take the name of another filter or of a test as a string.
fn validate_filter_arguments(environment: &Environment, call: &[Token]) -> Result<(), BodyTemplateError> {
    match call {
        [Name("map"), Symbol('('), Literal(name), Symbol(',' | ')'), ..] => {
            validate_filter(environment, name)
        }
        [Name("select" | "reject"), Symbol('('), Literal(name), Symbol(',' | ')'), ..]
        | [
            Name("selectattr" | "rejectattr"),
            Symbol('('),
            _,
            Symbol(','),
            Literal(name),
            Symbol(',' | ')'),
            ..,
        ] => validate_test(environment, name),
        _ => Ok(()),
    }
}

fn validate_filter(environment: &Environment, name: &str) -> Result<(), BodyTemplateError> {
    if evaluate_condition(environment, "name is filter", name)? {
        return Ok(());
    }
    let candidates = ESCAPING_FILTERS.iter().map(|(name, _)| *name).chain(COMMON_FILTERS);
    Err(BodyTemplateError::UnknownFilter {
        name: name.into(),
        suggestion: format_suggestion(name, candidates),
    })
}

fn validate_test(environment: &Environment, name: &str) -> Result<(), BodyTemplateError> {
    if evaluate_condition(environment, "name is test", name)? {
        return Ok(());
    }
    Err(BodyTemplateError::UnknownTest { name: name.into() })
}

fn evaluate_condition(
    environment: &Environment,
    condition: &'static str,
    name: &str,
) -> Result<bool, minijinja::Error> {
    let context = Value::from_pairs([("name", name)]);
    Ok(environment.compile_expression(condition)?.eval(context)?.is_true())
}
