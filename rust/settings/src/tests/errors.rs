use keypulse_config::ConfigErrorKind;
use keypulse_route::ConfigSource;

use super::fixture::{KETE_ROUTE, URL, create_input, load_config, load_error};
use crate::{BlankedValue, ConfigLoader, Input};

#[test]
fn error_names_key_cause_and_nearest_spelling() {
    let mut mismatches = Vec::new();
    for (lines, expected) in [
        ("topik=a", "topik: there is no such option. Did you mean \"topic\"?"),
        ("routes=a\nroute-a-ulr=x", "route-a-ulr: there is no such option. Did you mean \"route-a-url\"?"),
        (
            "routes=siem\nroute-seim-url=x",
            "route-seim-url: no such route is listed in \"routes\". Did you mean \"route-siem-url\"?",
        ),
        ("routes=a", "route-a-url: this option is required"),
        ("routes=\"a,b\"", "routes: the value is in quotation marks"),
        ("routes=a b", "routes: \"a b\" is not a name"),
        ("routes=a,A", "routes: \"a\" is listed twice"),
        ("routes=default", "routes: \"default\" is the name of the top-level route"),
        ("routes=a\nroute-a-spool-dir=x", "route-a-spool-dir: this option applies to all routes"),
        ("url=pulsr://x", "Did you mean \"pulsar\"?"),
        (
            "url=localhost:6650",
            "url: it must start with a scheme: pulsar:// or pulsar+ssl:// (Pulsar), kafka://",
        ),
        ("url=host/marker?next=http://x", "url: it must start with a scheme"),
        ("kind=kafak", "Did you mean \"kafka\"?"),
        ("format=cloudevent", "Did you mean \"cloudevents\"?"),
        ("events=LOGN", "events: \"LOGN\" matches nothing in this Keycloak. Did you mean \"LOGIN\"?"),
        ("events=@secuirty", "Did you mean \"@security\"?"),
        ("topic=a-{relm}", "Did you mean \"realm\"?"),
        ("topic=a-${realm}", "topic: templates take {name}, with no dollar sign"),
        ("topic=a/b", "topic: a Pulsar topic has the form"),
        ("topic=\"a\"", "topic: the value is in quotation marks"),
        ("spool-dir=\"a\"", "spool-dir: the value is in quotation marks"),
        ("realms=a # only", "realms: a comment follows the value"),
        ("when-full=drop", "when-full: \"drop\" is not a valid value"),
        ("all-realms=ture", "Did you mean \"true\"?"),
        ("spool-max-size=10", "spool-max-size: \"10\" is not a size of at least 4.0 MiB"),
        ("spool-sync-interval=100", "with its unit"),
        ("retention=7", "retention: \"7\" is not a duration"),
        ("max-rate=0", "max-rate: \"0\" is not an integer from 1"),
        ("lanes=-1", "lanes: \"-1\" is not an integer"),
        ("tls-verify-hostname=false", "tls-verify-hostname: this option has no effect"),
        ("exchange=a", "on route \"default\" (kind=pulsar, format=json). It applies to kind=rabbitmq"),
        ("content-type=text/plain", "It applies to format=template"),
        ("url=amqp://localhost\nkey=none", "key: this option has no effect"),
        ("token=marker\nusername=a", "username: set either this option or token"),
        ("token-file=/no/such/file", "token-file: cannot read /no/such/file"),
        ("url=pulsar://user:marker@host", "url: a Pulsar URL holds only hosts"),
        ("header-EventType=a", "header-EventType: Keypulse sets this header itself"),
        ("personal-data=pseudonymize", "pseudonym-key: pseudonyms need this secret"),
        ("pseudonym-key=marker", "pseudonym-key: a key of under 16 characters"),
        ("exclude=client=a", "Did you mean \"clients\"?"),
        ("routes=kafka\nroute-kafka-realms=\"a\"", "route-kafka-realms: the value is in quotation marks"),
        ("exclude=clients=a, realms=b", "holds several conditions"),
        ("drop-fields=*_email", "there are no patterns"),
        ("drop-fields=error", "says what the event is"),
        ("url=http://localhost\nheader-Content-Type=a", "Keypulse sets this header itself"),
        ("url=http://localhost\nheader-X-InDoubt=true", "Keypulse sets this header itself"),
        ("format=template", "template-file: this option is required"),
    ] {
        let message = load_error(create_input(&format!("{URL}{lines}")));
        if !message.contains(expected) || message.contains("marker") {
            mismatches.push(format!("{lines} => {message}"));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

#[test]
fn accepts_header_that_resembles_a_reserved_one() {
    assert_eq!(load_config("url=http://localhost\nheader-X-Event-Source=iam").routes[0].headers.len(), 1);
}

#[test]
fn requires_url() {
    assert_eq!(load_error(create_input("topic=a")), "url: this option is required, and is not set");
}

#[test]
fn rejects_all_realms_without_global_listeners() {
    let input = Input { has_global_listeners: false, ..create_input("all-realms=true") };
    assert!(load_error(input).contains("needs Keycloak 26.1"));
}

#[test]
fn rejects_blanked_value() {
    let mut input = create_input("topic=");
    input.options[0].value = None;
    let error = ConfigLoader::new(input).load().err().unwrap();
    assert!(error.to_string().starts_with("topic: Keycloak has blanked this value"));
    assert!(matches!(error.kind, ConfigErrorKind::Invalid(cause) if cause.is::<BlankedValue>()));
}

#[test]
fn rejects_kete_route_with_name_of_own_route() {
    let message = load_error(create_input(&format!("routes=r\nroute-r-{URL}{KETE_ROUTE}")));
    assert_eq!(message, "kete.routes.r: another route has the same name");
}

#[test]
fn load_without_routes_ignores_invalid_route() {
    let loader = ConfigLoader::new(create_input("url=nonsense\ntopik=a\nspool-dir=/spool"));
    let config = loader.load_without_routes().unwrap();
    assert!(config.routes.is_empty());
    assert_eq!(config.spool.directory.to_str(), Some("/spool"));
}
