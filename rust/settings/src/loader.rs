//! Builds the engine's configuration from the merged sources.

use std::collections::BTreeMap;

use keypulse_config::{ConfigError, ResolvedPath, RuntimeSecrets};
use keypulse_destination::LoadContext;
use keypulse_event::secrets::SecretRedactor;
use keypulse_event::spelling::split_list;
use keypulse_kete::ProcessEnvironment;
use keypulse_route::{ConfigSource, EngineConfig, RouteConfig};

use crate::input::Input;
use crate::options::{GlobalOptions, InheritedOptions, SourceOptions, SpoolOptions};
use crate::route::parse_route;
use crate::route_values::{check_global_syntax, split_by_route};
use crate::sources::Sources;

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(
        "KETE's jar is still in providers/, so each event would be sent twice. Remove it: Keypulse reads KETE's settings"
    )]
    KeteInstalled,
    #[error("another route has the same name")]
    DuplicateRouteName,
    #[error(
        "this option needs Keycloak 26.1 or later. Enable the listener \"keypulse\" in each realm instead"
    )]
    NoGlobalListeners,
}

/// Keycloak's own options are fixed at construction. Each load reads `config-file`, and the files that options
/// name, again.
pub struct ConfigLoader {
    input: Input,
    runtime_secrets: RuntimeSecrets,
}

impl ConfigLoader {
    pub fn new(input: Input) -> Self {
        Self { input, runtime_secrets: RuntimeSecrets::default() }
    }

    pub fn input(&self) -> &Input {
        &self.input
    }

    /// The routes of all loads read these, so a value needs to be supplied only once.
    pub fn runtime_secrets(&self) -> &RuntimeSecrets {
        &self.runtime_secrets
    }

    /// For commands that need only the spool. An invalid route is no error.
    pub fn load_without_routes(&self) -> Result<EngineConfig, ConfigError> {
        let sources = Sources::merge(&self.input)?;
        self.build_config(sources, Vec::new(), LoadContext::default())
    }

    /// Whether `kete.enabled=false` switches KETE's routes off.
    pub fn is_kete_disabled(&self) -> Result<bool, ConfigError> {
        let sources = Sources::merge(&self.input)?;
        Ok(!keypulse_kete::is_enabled(&sources.kete, &self.process_environment())?)
    }

    fn process_environment(&self) -> ProcessEnvironment<'_> {
        ProcessEnvironment {
            variables: &self.input.environment,
            system_properties: &self.input.system_properties,
        }
    }

    fn parse_routes(
        &self,
        sources: &Sources,
        context: &mut LoadContext,
    ) -> Result<Vec<RouteConfig>, ConfigError> {
        let global: GlobalOptions = sources.keypulse.read()?;
        let mut routes = Vec::new();
        for route in split_by_route(&sources.keypulse, &global.routes.unwrap_or_default())? {
            routes.push(parse_route(route, &self.input.vocabulary, context)?);
        }

        for mut route in keypulse_kete::translate_routes(&sources.kete, &self.process_environment(), context)?
        {
            if routes.iter().any(|other| other.name == route.name) {
                return Err(ConfigError::invalid(
                    format!("kete.routes.{}", route.name),
                    LoadError::DuplicateRouteName,
                ));
            }
            let inherited: InheritedOptions = sources.keypulse.read()?;
            route.privacy = inherited.build_privacy(&sources.keypulse)?;
            route.when_full = inherited.when_full();
            routes.push(route);
        }
        Ok(routes)
    }

    fn build_config(
        &self,
        sources: Sources,
        routes: Vec<RouteConfig>,
        context: LoadContext,
    ) -> Result<EngineConfig, ConfigError> {
        let values = &sources.keypulse;
        let global: GlobalOptions = values.read()?;
        if global.all_realms && !self.input.has_global_listeners {
            return Err(values.invalid("all-realms", LoadError::NoGlobalListeners));
        }
        let config_file = values.read::<SourceOptions>()?.config_file.map(|ResolvedPath(path)| path);
        let mut requirements = context.requirements;
        // A reload may add a route with TLS, and Java supplies the trust anchors only at start-up.
        requirements.needs_trust_anchors |= config_file.is_some();
        Ok(EngineConfig {
            routes,
            all_realms: global.all_realms,
            redactor: SecretRedactor::new(split_list(&global.secret_fields.unwrap_or_default())),
            spool: values.read::<SpoolOptions>()?.into_config(&self.input.home),
            config_file,
            is_server: self.input.is_server,
            requirements,
            warnings: sources.warnings.into_iter().chain(context.warnings).collect(),
        })
    }
}

impl ConfigSource for ConfigLoader {
    fn digest_options(&self) -> Result<BTreeMap<String, String>, ConfigError> {
        let sources = Sources::merge(&self.input)?;
        let mut digests = BTreeMap::new();
        for values in [&sources.keypulse, &sources.kete] {
            for (key, value) in &values.entries {
                let digest = ring::digest::digest(&ring::digest::SHA256, value.text.as_bytes());
                let hex_digest = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
                digests.insert(format!("{}{key}", values.prefix), hex_digest);
            }
        }
        Ok(digests)
    }

    fn load(&self) -> Result<EngineConfig, ConfigError> {
        if self.input.has_kete_jar {
            return Err(ConfigError::invalid("providers", LoadError::KeteInstalled));
        }
        let sources = Sources::merge(&self.input)?;
        check_global_syntax(&sources.keypulse)?;
        let mut context =
            LoadContext { runtime_secrets: self.runtime_secrets.clone(), ..LoadContext::default() };
        let routes = self.parse_routes(&sources, &mut context)?;
        self.build_config(sources, routes, context)
    }
}
