//! How a format's options become an encoder.

use std::sync::Arc;

use keypulse_config::{ConfigError, OptionDeclaration, TextFile, Values, declare_options};
use keypulse_destination::LoadContext;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::cloudevents::CloudEventsEncoder;
use crate::encoder::Encoder;
use crate::json::JsonEncoder;
use crate::template::TemplateEncoder;

/// A format's entry in the registry.
pub struct FormatFactory {
    /// The value of the option `format`.
    pub name: &'static str,
    pub declare_options: fn() -> Vec<OptionDeclaration>,
    /// Validates the options without using the network.
    pub parse: ParseFormat,
}

pub type ParseFormat = fn(&Values, &mut LoadContext) -> Result<Arc<dyn Encoder>, ConfigError>;

pub const JSON_FACTORY: FormatFactory =
    FormatFactory { name: "json", declare_options: Vec::new, parse: |_, _| Ok(Arc::new(JsonEncoder)) };

pub const CLOUD_EVENTS_FACTORY: FormatFactory = FormatFactory {
    name: "cloudevents",
    declare_options: Vec::new,
    parse: |_, _| Ok(Arc::new(CloudEventsEncoder)),
};

pub const TEMPLATE_FACTORY: FormatFactory = FormatFactory {
    name: "template",
    declare_options: declare_options::<TemplateOptions>,
    parse: parse_template,
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct TemplateOptions {
    /// The MiniJinja template of `format=template`.
    template_file: TextFile,
    /// The content type of `format=template`. It also selects how values are escaped.
    #[schemars(extend("default" = "application/json"))]
    content_type: String,
}

fn parse_template(values: &Values, _: &mut LoadContext) -> Result<Arc<dyn Encoder>, ConfigError> {
    let TemplateOptions { template_file: TextFile(source), content_type } = values.read()?;
    let encoder = values.check("template-file", TemplateEncoder::new(source, content_type))?;
    Ok(Arc::new(encoder))
}
