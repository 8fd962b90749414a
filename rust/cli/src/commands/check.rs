//! `keypulse check`.

use std::io::{self, Write};

use futures_util::future::join_all;
use keypulse_engine::admin::AdminError;
use keypulse_engine::admin::dry_run::{self, RecordPreview};
use keypulse_event::Event;
use keypulse_route::{EngineConfig, RouteConfig};
use serde::Serialize;
use serde_json::json;

use super::advice::{Advice, Step};
use super::sample;
use crate::arguments::CheckArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::keycloak::Installation;
use crate::output::{write_json, write_line};

pub fn run(context: &Context, arguments: &CheckArguments) -> Result<(), CommandError> {
    let result = check_routes(context, arguments);
    let stdout = &mut io::stdout().lock();
    if context.options.json {
        match &result {
            Ok(report) => write_json(stdout, report)?,
            Err(error) => write_json(stdout, &json!({ "ok": false, "error": error.to_string() }))?,
        }
    } else if let Ok(report) = &result {
        report.write_text(stdout, arguments.sample.is_some())?;
    }
    match count_failures(&result?.routes) {
        0 => Ok(()),
        route_count => Err(CommandError::CheckFailed { route_count }),
    }
}

fn check_routes(context: &Context, arguments: &CheckArguments) -> Result<CheckReport, CommandError> {
    let installation = Installation::read(&context.options)?;
    let config = installation.load_config()?;
    let catalog = &installation.input.vocabulary;
    let mut warnings = config.warnings.clone();
    if config.routes.is_empty() {
        if !installation.is_kete_disabled()? {
            return Err(CommandError::NoRoute { home: installation.input.home });
        }
        warnings
            .push("kete.enabled is false and no other route is configured, so no event is published.".into());
    }
    if installation.has_custom_event_types {
        warnings
            .push("A provider registers custom event types, so event type names are not validated.".into());
    } else if catalog.event_types.is_empty() {
        warnings.push("Keycloak is not in --kc-home, so event type names are not validated.".into());
    }
    let routes = select_routes(&config, arguments.route.as_deref())?;

    let snapshot = arguments
        .sample
        .as_ref()
        .map(|text| sample::create_snapshot(text, arguments.realm.as_deref(), catalog));
    let snapshot = snapshot.transpose().map_err(CommandError::InvalidSample)?;
    let sample = snapshot.as_deref().map(|bytes| Event::parse(bytes).expect("the snapshot was just encoded"));

    let checks = routes.iter().map(|route| check_route(&config, route, sample.as_ref(), arguments.offline));
    let results = context.runtime.block_on(join_all(checks));
    Ok(CheckReport { ok: count_failures(&results) == 0, warnings, routes: results })
}

fn select_routes<'a>(
    config: &'a EngineConfig,
    name: Option<&str>,
) -> Result<Vec<&'a RouteConfig>, AdminError> {
    let Some(name) = name else { return Ok(config.routes.iter().collect()) };
    match config.find_route(name) {
        Some(route) => Ok(vec![route]),
        None => Err(AdminError::unknown_route(name, config.routes.iter().map(|route| &route.name))),
    }
}

async fn check_route(
    config: &EngineConfig,
    route: &RouteConfig,
    sample: Option<&Event<'_>>,
    is_offline: bool,
) -> CheckResult {
    let mut result = CheckResult {
        name: route.name.clone(),
        destination: route.targets.events.summary.clone(),
        ok: None,
        detail: "not tried".into(),
        step: None,
        fix: None,
        message: None,
    };
    if let Some(event) = sample {
        match dry_run::preview_record(route, &config.redactor, event) {
            Ok(message) => result.message = message,
            Err(error) => return result.into_failure(Advice::ENCODING, error.to_string()),
        }
    }
    if is_offline {
        return result;
    }
    match dry_run::check_route(route, sample).await {
        Ok(detail) => CheckResult { ok: Some(true), detail, ..result },
        Err(error) => result.into_failure(Advice::for_error(error.kind), error.message),
    }
}

fn count_failures(results: &[CheckResult]) -> u64 {
    results.iter().filter(|result| result.ok == Some(false)).count() as u64
}

/// The field names are the keys of `--json`.
#[derive(Serialize)]
struct CheckReport {
    ok: bool,
    warnings: Vec<String>,
    routes: Vec<CheckResult>,
}

impl CheckReport {
    fn write_text(&self, writer: &mut impl Write, has_sample: bool) -> io::Result<()> {
        write_line(writer, "The configuration is valid.")?;
        for warning in &self.warnings {
            write_line(writer, format!("Note: {warning}"))?;
        }
        for result in &self.routes {
            result.write_text(writer, has_sample)?;
        }
        Ok(())
    }
}

/// The field names are the keys of `--json`.
#[derive(Serialize)]
struct CheckResult {
    name: String,
    destination: String,
    /// `None` if the destination was not contacted.
    ok: Option<bool>,
    detail: String,
    step: Option<Step>,
    fix: Option<&'static str>,
    /// The record that the route makes of the sample, if its filter matches.
    message: Option<RecordPreview>,
}

impl CheckResult {
    fn into_failure(self, advice: Advice, detail: String) -> Self {
        Self { ok: Some(false), detail, step: Some(advice.step), fix: Some(advice.fix), ..self }
    }

    fn write_text(&self, writer: &mut impl Write, has_sample: bool) -> io::Result<()> {
        write_line(writer, format!("\u{2022} {}: {}", self.name, self.destination))?;
        if let Some(step) = self.step
            && let Some(fix) = self.fix
        {
            write_line(writer, format!("  FAILED ({}): {}", step.name(), self.detail))?;
            write_line(writer, format!("  {fix}"))?;
        } else if self.ok.is_some() {
            write_line(writer, format!("  ok: {}", self.detail))?;
        }
        match &self.message {
            Some(preview) => write_preview(writer, preview),
            None if has_sample && self.step != Some(Step::Message) => {
                write_line(writer, "  The sample does not match this route.")
            }
            None => Ok(()),
        }
    }
}

fn write_preview(writer: &mut impl Write, preview: &RecordPreview) -> io::Result<()> {
    write_line(
        writer,
        format!("  The sample goes to {}", preview.address.as_deref().unwrap_or("the endpoint")),
    )?;
    write_line(writer, format!("    key: {}", preview.key.as_deref().unwrap_or("none")))?;
    for (name, value) in &preview.headers {
        write_line(writer, format!("    {name}: {}", value.as_str().unwrap_or_default()))?;
    }
    for line in preview.body.lines() {
        write_line(writer, format!("    {line}"))?;
    }
    Ok(())
}
