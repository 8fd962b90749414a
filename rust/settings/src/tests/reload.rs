use keypulse_route::ConfigSource;

use super::fixture::{KETE_ROUTE, URL, create_input, load_config};
use crate::ConfigLoader;

#[test]
fn each_load_reads_files_again() {
    let home = tempfile::tempdir().unwrap();
    let write_file = |name: &str, content: &str| std::fs::write(home.path().join(name), content).unwrap();
    write_file("routes.properties", "url-file=url\nmax-rate=1\nmax-attempts=1");
    write_file("url", "pulsar://one\n");
    let mut input = create_input("config-file=routes.properties\nmax-attempts=9");
    input.home = home.path().into();
    let loader = ConfigLoader::new(input);
    let first = loader.load().unwrap();
    assert_eq!(first.config_file, Some(home.path().join("routes.properties")));
    assert!(first.routes == loader.load().unwrap().routes);

    write_file("routes.properties", "url-file=url\nmax-rate=2\nmax-attempts=2");
    write_file("url", "pulsar://two\n");
    let route = loader.load().unwrap().routes.remove(0);
    assert_eq!(route.max_rate, Some(2));
    assert_eq!(route.max_attempts, Some(9), "Keycloak's option takes precedence");
    assert!(route.targets != first.routes[0].targets);
}

#[test]
fn unchanged_routes_compare_equal() {
    let loader = ConfigLoader::new(create_input(&format!(
        "routes=a,b,c,d\nroute-a-url=pulsar+ssl://h\nroute-b-url=kafka+ssl://h\nroute-c-url=https://h/{{realm}}\n\
         route-d-url=amqps://h\npersonal-data=pseudonymize\npseudonym-key=0123456789abcdef\n\
         {KETE_ROUTE}kete.routes.r.event-matchers.a=glob:LOG*"
    )));
    assert!(loader.load().unwrap().routes == loader.load().unwrap().routes);
}

#[test]
fn config_file_always_needs_trust_anchors() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(!load_config(URL).requirements.needs_trust_anchors);
    assert!(load_config(&format!("config-file={}", file.path().display())).requirements.needs_trust_anchors);
}

#[test]
fn digests_differ_only_for_changed_values() {
    let digest_options = |lines: &str| ConfigLoader::new(create_input(lines)).digest_options().unwrap();
    let first = digest_options("Spool_Dir= a\ntoken=marker\nkete.enabled=true");
    let second = digest_options("spool-dir=a\ntoken=other");
    assert_eq!(first.keys().collect::<Vec<_>>(), ["kete.enabled", "spool-dir", "token"]);
    assert_eq!(first["spool-dir"], second["spool-dir"]);
    assert_ne!(first["token"], second["token"]);
    assert!(!first["token"].contains("marker"));
}
