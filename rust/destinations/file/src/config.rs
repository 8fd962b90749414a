//! The options of a file route.

use std::path::PathBuf;
use std::sync::Arc;

use keypulse_config::{ConfigError, Size, declare_options};
use keypulse_destination::{DestinationFactory, DestinationRequest, LoadContext, Target, Targets};
use keypulse_event::template::Template;
use keypulse_formats::Framing;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::rotating_file::RotatingFile;

pub const FACTORY: DestinationFactory = DestinationFactory {
    kind: "file",
    title: "File",
    schemes: &["file"],
    declare_options: declare_options::<FileOptions>,
    parse: parse_targets,
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct FileOptions {
    /// The file is rotated before it would exceed this size.
    #[schemars(extend("default" = "100MiB"))]
    max_file_size: Size<4096>,
    /// How many rotated files to keep. By default, none is deleted.
    #[schemars(range(min = 1))]
    max_rotated_files: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
enum OptionError {
    #[error("this must be the absolute path of a file, as in file:///var/log/keycloak/events.ndjson")]
    InvalidUrl,
    #[error("the path of a file cannot have variables. Use one route for each file")]
    TemplatedPath,
    #[error("a file needs a JSON format, and this route's content type is {0}")]
    NotJson(String),
    #[error("a file has only the bodies of the records, and no keys or headers")]
    NoRecordMetadata,
}

#[derive(PartialEq)]
pub(crate) struct FileConfig {
    pub file: RotatingFile,
}

fn parse_targets(request: &DestinationRequest, _: &mut LoadContext) -> Result<Targets, ConfigError> {
    let values = request.values;
    let path = values.check("url", parse_path(request.url))?;
    if !Framing::Lines.accepts(request.content_type) {
        return Err(values.invalid("content-type", OptionError::NotJson(request.content_type.into())));
    }
    if let Some(key) = values.entries.keys().find(|key| *key == "key" || key.starts_with("header-")) {
        return Err(values.invalid(key, OptionError::NoRecordMetadata));
    }
    let options: FileOptions = values.read()?;
    let summary = format!("file {}", path.display());
    let file = RotatingFile {
        path,
        max_size: options.max_file_size.bytes(),
        max_rotated_files: options.max_rotated_files,
    };
    let destination = Arc::new(FileConfig { file });
    let target = Target { destination, address: Template::from_literal(""), routing_key: None, summary };
    Ok(Targets { events: target, dead_letters: None })
}

fn parse_path(text: &str) -> Result<PathBuf, OptionError> {
    if text.contains(['{', '}']) {
        return Err(OptionError::TemplatedPath);
    }
    let url = Url::parse(text).map_err(|_| OptionError::InvalidUrl)?;
    let names_a_file = !url.path().ends_with('/') && url.query().is_none() && url.fragment().is_none();
    if url.scheme() != "file" || !names_a_file {
        return Err(OptionError::InvalidUrl);
    }
    url.to_file_path().map_err(|()| OptionError::InvalidUrl)
}
