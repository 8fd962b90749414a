//! A Keycloak installation, with the command's overrides applied to its options.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use keypulse_config::{ConfigError, ConfigErrorKind, Secret};
use keypulse_destination::TRUST_ANCHORS;
use keypulse_destination::tls::{StoreConfig, encode_pem, read_certificates};
use keypulse_event::spelling::split_list;
use keypulse_route::{ConfigSource, EngineConfig};
use keypulse_settings::{BlankedValue, ConfigLoader, Input, OPTION_PREFIX, Property};

use super::jars::JarMetadata;
use super::options::KeycloakOptions;
use super::overrides::{OptionDigests, Override, OverrideScope};
use crate::arguments::GlobalOptions;
use crate::error::CommandError;

const TRUSTSTORE_PATHS: &str = "truststore-paths";

#[derive(Default)]
pub struct Installation {
    pub input: Input,
    pub overrides: Vec<Override>,
    pub has_custom_event_types: bool,
    environment_options: Vec<Property>,
    truststore_paths: Vec<PathBuf>,
}

impl Installation {
    pub fn read(options: &GlobalOptions) -> Result<Self, CommandError> {
        let home = options.kc_home.canonicalize();
        let home =
            home.map_err(|source| CommandError::InvalidHome { path: options.kc_home.clone(), source })?;
        let environment = read_environment();
        let keycloak_options = KeycloakOptions::read(&home, &environment)?;
        let truststore_paths = keycloak_options.get_value(TRUSTSTORE_PATHS).unwrap_or_default();
        let environment_options = keycloak_options.list_environment_listener_options();
        let jars = JarMetadata::read(&home);
        let input = Input {
            options: keycloak_options.list_listener_options(),
            home,
            environment,
            vocabulary: jars.catalog,
            has_global_listeners: jars.has_global_listeners,
            has_kete_jar: jars.has_kete_jar,
            ..Input::default()
        };
        let mut installation = Self {
            input,
            environment_options,
            has_custom_event_types: jars.has_custom_event_types,
            ..Self::default()
        };
        installation.set_option(TRUSTSTORE_PATHS, &truststore_paths);
        installation.set_option(TRUSTSTORE_PATHS, "conf/truststores");
        installation.apply_overrides(options)?;
        Ok(installation)
    }

    /// Has only the options of `--set`, and reads nothing of Keycloak.
    pub fn from_overrides(options: &GlobalOptions) -> Result<Self, CommandError> {
        let input = Input { home: env::current_dir()?, ..Input::default() };
        let mut installation = Self { input, ..Self::default() };
        installation.apply_overrides(options)?;
        Ok(installation)
    }

    fn apply_overrides(&mut self, options: &GlobalOptions) -> Result<(), CommandError> {
        for text in &options.overrides {
            let option = Override::parse(text)?;
            self.set_option(&option.key, &option.value);
            self.overrides.push(option);
        }
        if let Some(directory) = &options.spool_dir {
            self.set_option("spool-dir", &path::absolute(directory)?.to_string_lossy());
        }
        Ok(())
    }

    pub fn set_option(&mut self, key: &str, value: &str) {
        if key == TRUSTSTORE_PATHS {
            self.truststore_paths.extend(split_list(value).map(|path| self.input.home.join(path)));
        } else {
            add_option(&mut self.input, key, value);
        }
    }

    pub fn load_config(&self) -> Result<EngineConfig, CommandError> {
        let loader = ConfigLoader::new(self.input.clone());
        let config = loader.load().map_err(convert_config_error)?;
        if config.requirements.needs_trust_anchors {
            loader.runtime_secrets().supply(TRUST_ANCHORS, self.read_trust_anchors().into());
        }
        Ok(config)
    }

    /// Loads what locates the spool, whatever is wrong with the routes.
    pub fn load_spool_config(&self) -> Result<EngineConfig, CommandError> {
        let locates_spool =
            |option: &Property| ["spool-dir", "config-file"].iter().any(|key| option.name.ends_with(key));
        let mut input = self.input.clone();
        input.options.retain(|option| option.value.is_some() || locates_spool(option));
        ConfigLoader::new(input).load_without_routes().map_err(convert_config_error)
    }

    /// Reads only `spool-dir`. The limits are unknown then, so they are set to values that discard nothing.
    pub fn load_spool_location(&self) -> Result<EngineConfig, CommandError> {
        let mut input = self.input.clone();
        input.options.retain(|option| option.name.ends_with("spool-dir"));
        let mut config = ConfigLoader::new(input).load_without_routes().map_err(convert_config_error)?;
        config.spool.max_size = u64::MAX;
        config.spool.retention = Some(Duration::MAX);
        Ok(config)
    }

    /// The command applies `spool-dir` itself. Every other override is for the engine that holds a slot.
    pub fn has_engine_overrides(&self) -> bool {
        self.overrides.iter().any(|option| !option.sets_option("spool-dir"))
    }

    pub fn is_kete_disabled(&self) -> Result<bool, CommandError> {
        ConfigLoader::new(self.input.clone()).is_kete_disabled().map_err(convert_config_error)
    }

    /// Returns PEM. The system's CAs replace those of the JVM.
    pub fn read_trust_anchors(&self) -> String {
        let mut certificates = Vec::new();
        for file in self.truststore_paths.iter().flat_map(|path| list_files_recursively(path)) {
            // Keycloak too skips a file that holds no certificate.
            let store = StoreConfig::without_password(Secret::File(file));
            certificates.extend(read_certificates(&[store]).unwrap_or_default());
        }
        certificates.extend(rustls_native_certs::load_native_certs().certs);
        encode_pem(&certificates)
    }

    /// The digests of the overrides that only the engine can apply, as `ConfigLoader::digest_options` makes them.
    pub fn digest_overrides(&self, scope: OverrideScope) -> OptionDigests {
        let mut digests = OptionDigests::new();
        if scope == OverrideScope::ArgumentsAndEnvironment {
            for option in &self.environment_options {
                digests.extend(self.digest_single_option(|input| input.options.push(option.clone())));
            }
            digests.extend(
                self.digest_single_option(|input| input.environment = self.input.environment.clone()),
            );
        }
        for Override { key, value } in &self.overrides {
            if key == TRUSTSTORE_PATHS {
                // Keycloak reads this option itself, so no digest of a server can match.
                digests.insert(key.clone(), String::new());
            } else {
                digests.extend(self.digest_single_option(|input| add_option(input, key, value)));
            }
        }
        digests.remove("spool-dir");
        digests
    }

    fn digest_single_option(&self, add_to_input: impl FnOnce(&mut Input)) -> OptionDigests {
        let mut input = Input { home: self.input.home.clone(), ..Input::default() };
        add_to_input(&mut input);
        // An option that cannot be loaded has no value to compare. `load_config` reports it.
        let mut digests = ConfigLoader::new(input).digest_options().unwrap_or_default();
        if digests.contains_key("config-file") {
            // Other sources may take precedence over the file's content. The path identifies it.
            digests.retain(|key, _| key == "config-file");
        }
        digests
    }
}

fn add_option(input: &mut Input, key: &str, value: &str) {
    if key.starts_with("kete.") {
        input.environment.insert(key.into(), value.into());
    } else {
        let name = if key.contains("events-listener") { key.into() } else { format!("{OPTION_PREFIX}{key}") };
        input.options.push(Property { name, value: Some(value.into()) });
    }
}

fn convert_config_error(error: ConfigError) -> CommandError {
    match &error.kind {
        ConfigErrorKind::Invalid(cause) if cause.is::<BlankedValue>() => {
            CommandError::UnresolvedExpression(error)
        }
        _ => CommandError::Config(error),
    }
}

/// Skips variables that are not UTF-8.
fn read_environment() -> BTreeMap<String, String> {
    let mut environment = BTreeMap::new();
    for (name, value) in env::vars_os() {
        if let Ok(name) = name.into_string()
            && let Ok(value) = value.into_string()
        {
            environment.insert(name, value);
        }
    }
    environment
}

fn list_files_recursively(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| list_files_recursively(&entry.path())).collect(),
        Err(_) => vec![path.into()],
    }
}
