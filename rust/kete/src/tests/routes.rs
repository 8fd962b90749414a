use keypulse_event::{Field, Flags};
use keypulse_route::KeyConfig;

use super::fixture::{
    PULSAR, add_prefix, create_login, translate, translate_destination, translate_pulsar_route,
};

#[test]
fn matchers_select_realms_and_event_types() {
    for (matchers, mode, value, expected) in [
        ("a=list: x , SHOP,", "any", "shop", true),
        ("a=list:sho", "any", "shop", false),
        ("a=list:not", "any", "NOT", true),
        ("a=list: NOT :shop", "any", "shop", false),
        ("a=list:a:b", "any", "a:b", true),
        ("a=glob:s?o*", "any", "Shop", true),
        ("a=glob:[s]hop", "any", "shop", false),
        ("a=glob:\\*\\u0041", "any", "*a", true),
        ("a=sql:s_o%", "any", "shop", true),
        ("a=sql:s\\_%", "any", "shop", false),
        ("a=regex:(?!test).*OP", "any", "shop", true),
        ("a=regex:(s)\\1|ho", "any", "shop", false),
        ("a=list:not:shop\nb=list:not:other", "", "shop", true),
        ("a=list:not:shop\nb=list:not:other", "ALL", "shop", false),
    ] {
        for (group, event) in
            [("realm", create_login(value)), ("event", create_login("a").with(Field::Type, value))]
        {
            let lines =
                add_prefix(&format!("{group}-matchers."), matchers) + &format!("{group}-match-mode={mode}");
            assert_eq!(
                translate_pulsar_route(&lines).unwrap().routes[0].matches(&event),
                expected,
                "{lines}"
            );
        }
    }
}

#[test]
fn keeps_kete_event_types() {
    let link = create_login("a")
        .with_flags(Flags::ADMIN)
        .with(Field::Type, "USER_CREATE")
        .with(Field::ResourcePath, "users/1/federated-identity/github");
    let route = translate_pulsar_route("event-matchers.a=list:USER_CREATE").unwrap().routes.remove(0);
    assert!(route.matches(&link));
    assert_eq!(route.conventions.name, "Kete");
}

#[test]
fn rejects_unsupported_settings() {
    for (line, expected) in [
        ("destination.kind=nats", "destination.kind: \"nats\" is not a destination that Keypulse has"),
        ("serializer.kind=xml", "serializer.kind: \"xml\" is not a serializer that Keypulse has"),
        (
            "event-matchers.a=regex:\\QLOGIN\\E",
            "event-matchers.a: \"\\\\QLOGIN\\\\E\" is not a regular expression that Keypulse can run",
        ),
        ("event-matchers.a=glob:a\\d", "has a backslash that escapes nothing"),
        ("event-matchers.a=list:", "the pattern is empty"),
        ("realm-matchers.a=", "realm-matchers.a: the value is empty"),
        ("enabled= ", "enabled: the value is empty"),
        ("event-match-mode=some", "is not a match mode"),
        ("retry.wait-duration=0ms", "retry.wait-duration: \"0ms\" is not a positive duration"),
        ("enabled=maybe", "is not a boolean"),
        ("destination.content-encoding=br", "is not an encoding"),
        ("destination.authentication-type=oauth", "oauth.enabled: this option is required"),
    ] {
        let message = translate_pulsar_route(line).err().expect(line).to_string();
        assert!(message.starts_with("kete.routes.r.") && message.contains(expected), "{message}");
    }
}

#[test]
fn warns_of_keys_without_effect() {
    let route = add_prefix("routes.r.destination.", PULSAR);
    for duration in ["2", "500MS", "PT0.5S", "1w"] {
        let lines = format!(
            "{route}routes.r.retry.max-attempts=3\nroutes.r.retry.wait-duration={duration}\n\
             routes.r.destination.pool.max-total=5\nroutes.r.destination.block-if-queue-full=off\n\
             routes.r.destination.topik=x\nmetrics.enabled=Y\nroutes.off.enabled=no\nroutes.off.destination.kind=nats"
        );
        let warnings = translate(&lines).unwrap().context.warnings;
        let [metrics, superseded, unknown] = &warnings[..] else { panic!("{warnings:?}") };
        assert!(metrics.starts_with("kete.metrics.enabled: Keycloak's metrics-enabled"));
        for expected in ["retries never end", "pool.max-total", "wait in the spool"] {
            assert!(superseded.contains(expected), "{superseded}");
        }
        assert!(unknown.ends_with(": kete.routes.r.destination.topik."), "{unknown}");
    }
    assert!(translate(&format!("{route}enabled=false")).unwrap().routes.is_empty());
}

#[test]
fn admin_only_address_excludes_user_events() {
    for (lines, matches_login) in [
        ("kind=http\nurl=http://localhost/${resourceTypeLowerCase}", false),
        ("kind=http\nurl=http://localhost/${realmLowerCase}", true),
        ("kind=pulsar\nservice-url=pulsar://h\ntopic=kc/${operationTypeLowerCase}/events", false),
        ("kind=pulsar\nservice-url=pulsar://h\ntopic=kc/events/${operationTypeLowerCase}", true),
    ] {
        let route = translate(&add_prefix("routes.Audit_Log.destination.", lines)).unwrap().routes.remove(0);
        assert_eq!(route.name, "audit-log");
        assert_eq!(route.matches(&create_login("a")), matches_login, "{lines}");
    }
}

#[test]
fn destination_kind_ignores_case() {
    assert_eq!(
        translate_destination("kind=HTTP\nurl=http://localhost").unwrap().routes[0].key,
        KeyConfig::Default
    );
    for kind in ["kafka", "Kafka"] {
        // KETE expands nothing in a Kafka property.
        let lines = format!("kind={kind}\nbootstrap.servers=h\ntopic=t\nlinger.ms=${{env:NUMBER}}");
        assert_eq!(
            translate_destination(&lines).err().expect(kind).key,
            "kete.routes.r.destination.linger.ms"
        );
    }
}
