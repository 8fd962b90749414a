//! Chooses the broker's address, TLS and authentication from the arguments and the routes.

use std::any::Any;

use keypulse_config::Secret;
use keypulse_destination::tls::StoreConfig;
use keypulse_pulsar::{PulsarClient, PulsarConfig, ServiceUrl};
use keypulse_route::EngineConfig;

use crate::arguments::BrokerArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::keycloak::Installation;

/// The options that a URL argument replaces.
const URL_OPTIONS: &[&str] = &["kind", "url", "url-file"];

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Broker,
    AdminApi,
}

pub fn create_client(
    context: &Context,
    arguments: &BrokerArguments,
    service: Service,
) -> Result<PulsarClient, CommandError> {
    let url = arguments.url.as_deref().map(|url| add_default_scheme(url, "pulsar"));
    let service_url = match service {
        Service::Broker => arguments.broker_url.as_deref().map(|url| add_default_scheme(url, "pulsar")),
        Service::AdminApi => arguments.admin_url.as_deref().map(|url| add_default_scheme(url, "http")),
    };
    let mut installation = match url {
        Some(_) => Installation::from_overrides(&context.options)?,
        None => Installation::read(&context.options)?,
    };
    let has_routes = url.is_none() && !installation.load_config()?.routes.is_empty();
    if !has_routes && let Some(url) = service_url.as_ref().or(url.as_ref()) {
        define_default_route(&mut installation, url)?;
    }

    let mut config = select_pulsar_route(&installation.load_config()?, arguments.route.as_deref())?;
    if arguments.route.is_none() && url.is_none() {
        // The events' schema must not be registered on an arbitrary topic.
        config.json_schema = None;
    }
    config.service = match service_url {
        Some(url) => ServiceUrl::parse(&url)?,
        None if service == Service::AdminApi => config.service.guess_web_service(),
        // A route's own URL needs no guess.
        None if url.is_none() => config.service,
        None => config.service.guess_binary_service(),
    };
    if service == Service::AdminApi && !config.service.is_http {
        return Err(CommandError::AdminUrlNotHttp);
    }
    let trust_stores = &mut config.security.tls.trust_stores;
    if config.service.uses_tls && trust_stores.is_empty() {
        // The route itself has no TLS, and an argument has selected a URL with TLS.
        trust_stores.push(StoreConfig::without_password(Secret::inline(installation.read_trust_anchors())));
    }
    Ok(PulsarClient::new(config))
}

fn add_default_scheme(url: &str, scheme: &str) -> String {
    let url = url.trim();
    if url.contains("://") { url.into() } else { format!("{scheme}://{url}") }
}

fn define_default_route(installation: &mut Installation, url: &str) -> Result<(), CommandError> {
    for option in &installation.overrides {
        if URL_OPTIONS.iter().any(|key| option.sets_option(key)) {
            return Err(CommandError::UrlOverrideConflict { key: option.key.clone() });
        }
    }
    installation.set_option("kind", "pulsar");
    installation.set_option("url", url);
    Ok(())
}

/// Without a name, there must be exactly one Pulsar route.
fn select_pulsar_route(config: &EngineConfig, name: Option<&str>) -> Result<PulsarConfig, CommandError> {
    let mut names = Vec::new();
    let mut matches = Vec::new();
    for route in &config.routes {
        let destination: &dyn Any = &*route.targets.events.destination;
        let Some(pulsar_config) = destination.downcast_ref::<PulsarConfig>() else { continue };
        names.push(route.name.clone());
        if name.is_none_or(|name| name == route.name) {
            matches.push(pulsar_config);
        }
    }
    match matches[..] {
        [pulsar_config] => Ok(pulsar_config.clone()),
        _ if names.is_empty() => Err(CommandError::NoPulsarRoute),
        _ => Err(CommandError::PulsarRouteNotSelected { names }),
    }
}
