use super::fixture::{URL, create_input, load_config, load_error};

#[test]
fn reads_every_valid_prefix_without_warning() {
    for name in [
        "spi-events-listener--keypulse--url",
        "spi-events-listener-keypulse-url",
        "spi.events.listener.keypulse.url",
        "SPI_EVENTS_LISTENER__KEYPULSE__URL",
        "\u{feff}spi-events-listener--keypulse--url",
    ] {
        let config = load_config(&format!("kc.{name}=pulsar://localhost"));
        assert_eq!(config.routes.len(), 1, "{name}");
        assert_eq!(config.warnings, [""; 0], "{name}");
    }
}

#[test]
fn rejects_misspelt_prefix() {
    for prefix in [
        "spi-event-listener--keypulse--",
        "spi-events-listeners-keypulse-",
        "spi-eventsListener-keypulse-",
        "spi-events-listner--keypulse--",
        "spi-evnets-listener-keypulse-",
        "spi-listener--keypulse--",
        "spi-events--keypulse--",
        "spi-keypulse-",
        "events-listener--keypulse--",
        "spi-events-listener--keypulse",
        "spi-events-listener--keypluse--",
        "spi-events-listener--key-pulse--",
        "keypulse-",
        "keypulse.",
    ] {
        let message = load_error(create_input(&format!("{URL}kc.{prefix}personal-data=drop")));
        assert!(message.starts_with(&format!("{prefix}personal-data: the prefix is misspelt")), "{message}");
        assert!(message.ends_with("\"spi-events-listener--keypulse--personal-data\""), "{message}");
    }
}

#[test]
fn rejects_misspelt_prefix_in_config_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "spi-events-listner--keypulse--url=pulsar://localhost").unwrap();
    let message = load_error(create_input(&format!("config-file={}", file.path().display())));
    assert!(message.ends_with("\"spi-events-listener--keypulse--url\""), "{message}");

    std::fs::write(&file, "routes=keypulse\nroute-keypulse-url=pulsar://localhost").unwrap();
    assert_eq!(load_config(&format!("config-file={}", file.path().display())).routes[0].name, "keypulse");
}

#[test]
fn ignores_options_of_keycloak_and_other_providers() {
    for name in [
        "spi-events-listener--keypulse--enabled",
        "spi-events-listener--keypulse-global--enabled",
        "spi-events-listener-keypulse-global-enabled",
        "spi-events-listener--kete--enabled",
        "spi-events-listener--jboss-logging--success-level",
        "spi.events.listener.\"keypulse\".url",
        "log-level-io.keypulse",
        "log.level.io.keypulse.engine",
        "db-kind-keypulse",
        "provider.file.keypulse.jar.last-modified",
        "tracing-header-keypulse-token",
    ] {
        let config = load_config(&format!("{URL}kc.{name}=false"));
        assert_eq!(config.warnings, [""; 0], "{name}");
    }
}

#[test]
fn warns_of_option_that_may_be_a_variable() {
    let config = load_config("kc.keypulse-url=localhost:6650\nurl=pulsar://localhost:6650");
    let [warning] = &config.warnings[..] else { panic!("{:?}", config.warnings) };
    assert!(warning.contains("does not read the option keypulse-url"), "{warning}");
}

#[test]
fn rejects_misspelt_prefix_whose_value_occurs_in_another_option() {
    let message = load_error(create_input(&format!("{URL}kc.events-listener--keypulse--topic=pulsar")));
    assert!(message.contains("the prefix is misspelt"), "{message}");
}

#[test]
fn warns_once_of_unrelated_option_that_mentions_keypulse() {
    let config = load_config(&format!("{URL}kc.keypulse-version=1.0\nkc.keypulse.version=1.0"));
    let [warning] = &config.warnings[..] else { panic!("{:?}", config.warnings) };
    assert!(warning.contains("does not read the option keypulse-version"), "{warning}");
}
