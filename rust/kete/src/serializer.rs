//! KETE's `serializer.*`. Its `template` serializer is translated to a MiniJinja template.

use std::sync::Arc;

use keypulse_config::{ConfigError, Values, read_text_file};
use keypulse_formats::{Encoder, Escaping, JsonEncoder, TemplateEncoder};

use crate::placeholder::{Placeholder, Segment, split_segments};
use crate::values::{KeteValues, NotBase64, decode_base64};

/// KETE renders any other variable as empty text.
const BODY_VARIABLES: &[&str] = &[
    "id",
    "time",
    "type",
    "realmId",
    "realmName",
    "clientId",
    "userId",
    "sessionId",
    "ipAddress",
    "error",
    "operationType",
    "resourceType",
    "resourcePath",
    "representation",
    "authDetails.realmId",
    "authDetails.realmName",
    "authDetails.clientId",
    "authDetails.userId",
    "authDetails.ipAddress",
];

#[derive(Clone, Copy)]
enum SerializerKind {
    Json,
    Template,
}

#[derive(Debug, thiserror::Error)]
enum TemplateSourceError {
    #[error("set exactly one of template-file-text, template-file-base64 and template-file-path")]
    NotExactlyOne,
    #[error(transparent)]
    NotBase64(#[from] NotBase64),
    #[error("this is not UTF-8 text")]
    NotUtf8,
}

pub fn translate_serializer(serializer: &Values) -> Result<Arc<dyn Encoder>, ConfigError> {
    let kinds = [("json", SerializerKind::Json), ("template", SerializerKind::Template)];
    match serializer.get_choice("kind", "a serializer that Keypulse has", &kinds)? {
        None | Some(SerializerKind::Json) => Ok(Arc::new(JsonEncoder)),
        Some(SerializerKind::Template) => {
            let default_escaping = serializer.get("variable-escape").unwrap_or("none");
            let source = translate_template(&read_template(serializer)?, default_escaping);
            let content_type = serializer.get("content-type").unwrap_or("text/plain");
            Ok(Arc::new(serializer.check("kind", TemplateEncoder::new(source, content_type))?))
        }
    }
}

fn read_template(serializer: &Values) -> Result<String, ConfigError> {
    let decode_text =
        |text: &str| String::from_utf8(decode_base64(text)?).map_err(|_| TemplateSourceError::NotUtf8);
    let inline_text = serializer.get("template-file-text").map(String::from);
    let decoded_text = serializer.parse("template-file-base64", decode_text)?;
    let file_text =
        serializer.parse("template-file-path", |path| read_text_file(&serializer.home.join(path)))?;
    match (inline_text, decoded_text, file_text) {
        (Some(text), None, None) | (None, Some(text), None) | (None, None, Some(text)) => Ok(text),
        _ => Err(serializer.invalid("kind", TemplateSourceError::NotExactlyOne)),
    }
}

fn translate_template(text: &str, default_escaping: &str) -> String {
    let quote_string = |text: &str| serde_json::Value::from(text).to_string();
    let mut source = String::new();
    for Segment { literal, placeholder } in split_segments(text) {
        // As a string literal, the text cannot be taken for MiniJinja syntax.
        source += &format!("{{{{ {}|raw }}}}", quote_string(literal));
        let Some(Placeholder { expression, .. }) = placeholder else { continue };
        let (name, escaping) = expression.split_once(':').unwrap_or((expression, default_escaping));
        let filter = find_filter_name(escaping);
        if let Some(detail) = name.strip_prefix("details.").map(quote_string) {
            source += &format!(
                "{{% for name, value in (details or {{}})|items if kind == 'EVENT' and {detail} in [name, name|camel] %}}\
                 {{{{ value|{filter} }}}}{{% endfor %}}"
            );
        } else if BODY_VARIABLES.contains(&name) {
            source += &format!("{{{{ {name}|{filter} }}}}");
        }
    }
    source
}

fn find_filter_name(escaping_name: &str) -> &'static str {
    let escaping = match escaping_name.trim().to_lowercase().as_str() {
        "json" | "json-encode" => Escaping::Json,
        "xml" | "xml-encode" => Escaping::Xml,
        "url" | "url-encode" => Escaping::Url,
        "csv" | "csv-quote" => Escaping::Csv,
        "b64" | "base64" => Escaping::Base64,
        _ => Escaping::None,
    };
    escaping.filter_name().expect("each of these has a filter")
}
