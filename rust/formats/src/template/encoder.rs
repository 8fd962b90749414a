//! Compiles a body template, and renders it with bounded time and output.

use std::{fmt, io};

use keypulse_event::template::Case;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};

use super::error::BodyTemplateError;
use super::escaping::{ESCAPING_FILTERS, Escaping};
use super::validation::validate_names;
use super::variables::Variables;
use crate::encoder::{EncodeError, Encoder, EncoderInput};

const TEMPLATE_NAME: &str = "template";
/// The number of template instructions that one event may take.
const MAX_STEPS: u64 = 200_000;
const MAX_BODY_BYTES: usize = 64 << 20;

pub struct TemplateEncoder {
    source: String,
    content_type: String,
    environment: Environment<'static>,
}

impl TemplateEncoder {
    /// Compiles `source`. `content_type` selects how values are escaped.
    pub fn new(
        source: impl Into<String>,
        content_type: impl Into<String>,
    ) -> Result<Self, BodyTemplateError> {
        let source = source.into();
        let content_type = content_type.into();
        let mut environment = create_environment(Escaping::for_content_type(&content_type));
        environment.add_template_owned(TEMPLATE_NAME, source.clone())?;
        validate_names(&environment, &environment.get_template(TEMPLATE_NAME)?)?;
        Ok(Self { source, content_type, environment })
    }
}

fn create_environment(default_escaping: Escaping) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(move |output, _, value| {
        let escaping = if value.is_safe() { Escaping::None } else { default_escaping };
        Ok(output.write_str(&escaping.apply(value))?)
    });
    for (name, escaping) in ESCAPING_FILTERS {
        environment.add_filter(name, move |value: Value| Value::from_safe_string(escaping.apply(&value)));
    }
    environment.add_filter("camel", |text: &str| Case::Camel.apply(text));
    environment
}

impl Encoder for TemplateEncoder {
    fn content_type(&self) -> &str {
        &self.content_type
    }

    fn encode(&self, input: &EncoderInput, buffer: &mut Vec<u8>) -> Result<(), EncodeError> {
        let max_length = buffer.len() + MAX_BODY_BYTES;
        let template = self.environment.get_template(TEMPLATE_NAME).expect("the constructor added it");
        match template
            .render_captured_to(Variables::create_context(input), BoundedWriter { buffer, max_length })
        {
            Ok(_) => Ok(()),
            // Keep only the kind and the line, because the full error may quote the event.
            Err(error) => Err(EncodeError::Template { line: error.line().unwrap_or(1), kind: error.kind() }),
        }
    }
}

impl PartialEq for TemplateEncoder {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source && self.content_type == other.content_type
    }
}

impl Eq for TemplateEncoder {}

/// Omits the source, which may hold a token for the receiver.
impl fmt::Debug for TemplateEncoder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("TemplateEncoder")
            .field("content_type", &self.content_type)
            .finish_non_exhaustive()
    }
}

struct BoundedWriter<'a> {
    buffer: &'a mut Vec<u8>,
    max_length: usize,
}

impl io::Write for BoundedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() + bytes.len() > self.max_length {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.buffer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
