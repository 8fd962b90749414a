//! `format=template`: a MiniJinja template over the fields of the JSON format.

mod encoder;
mod error;
mod escaping;
mod lexer;
mod validation;
mod variables;

pub use encoder::TemplateEncoder;
pub use error::BodyTemplateError;
pub use escaping::Escaping;
