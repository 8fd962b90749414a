use std::time::Duration;

use keypulse_event::{Event, Field, Flags, Pairs};
use keypulse_spool::WhenFull;

use super::fixture::{KETE_ROUTE, URL, create_input, create_login, load_config};
use crate::ConfigLoader;

#[test]
fn config_file_variants_give_same_routes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let expected = load_config(
        "routes=crm-eu,crm\nroute-crm-eu-url=pulsar://h\nroute-crm-eu-events=LOGIN,!LOGOUT\n\
         route-crm-url=pulsar://h\nwhen-full=drop-oldest\n",
    );
    let text = "Routes = CRM-EU , crm,\r\n\r\n# note\r\nspi-events-listener--keypulse--ROUTE_CRM_EU_URL : pulsar://h \t\r\n  \
                route-crm-eu-events= login , ! Logout\r\nroute-crm-url=pulsar://h\r\nwhen-full=Drop-Oldest\r\ntopic=\r\n";
    let text_with_bom = format!("\u{feff}{text}");
    let utf16 = text_with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [text.into(), text_with_bom.into_bytes(), utf16] {
        std::fs::write(&file, content).unwrap();
        let actual = load_config(&format!("config-file={}", file.path().display()));
        assert_eq!(actual.routes.len(), expected.routes.len());
        for (route, expected_route) in actual.routes.iter().zip(&expected.routes) {
            assert_eq!(route.name, expected_route.name);
            assert_eq!(route.when_full, expected_route.when_full);
            assert!(route.targets == expected_route.targets);
            assert!(route.matches(&create_login("a")));
        }
    }
}

#[test]
fn routes_inherit_only_when_full_and_privacy() {
    let config = load_config(&format!(
        "{URL}topic=top\nwhen-full=drop-oldest\ndrop-fields=userId\nroutes=a,b\nroute-a-drop-fields= \n\
         route-a-{URL}route-b-{URL}route-b-when-full=reject\nroute-b-drop-fields=sessionId\n{KETE_ROUTE}"
    ));
    let expected_routes = [
        ("top", WhenFull::DropOldest, false),
        ("keycloak-events", WhenFull::DropOldest, false),
        ("keycloak-events", WhenFull::Reject, true),
        ("t", WhenFull::DropOldest, false),
    ];
    assert_eq!(config.routes.len(), expected_routes.len());
    for (route, (topic, when_full, has_user_id)) in config.routes.iter().zip(expected_routes) {
        assert_eq!(route.targets.events.address.render_sample(|_| ""), topic);
        assert_eq!(route.when_full, when_full);
        let snapshot = route.privacy.apply(&create_login("shop"));
        assert_eq!(
            Event::parse(&snapshot).unwrap().get(Field::UserId).is_some(),
            has_user_id,
            "{}",
            route.name
        );
    }
}

#[test]
fn filters_take_lists_and_exclusions() {
    let details = Pairs::encode(&[("grant_type", "password")]);
    let login = create_login("shop-test").with(Field::Details, &details);
    let login_error = create_login("Shop-EU")
        .with(Field::Type, "LOGIN_ERROR")
        .with(Field::Error, "e")
        .with(Field::ClientId, "web");
    let user_create = create_login("master")
        .with_flags(Flags::ADMIN)
        .with(Field::Type, "USER_CREATE")
        .with(Field::ClientName, "admin-cli")
        .with(Field::ResourceType, "USER")
        .with(Field::Operation, "CREATE")
        .with(Field::ResourcePath, "users/1");
    let events = [login, login_error, user_create];
    for (filter, expected) in [
        ("realms=shop-*, !shop-test", [false, true, false]),
        ("events=!*_error", [true, false, true]),
        ("events=@security", [false, true, false]),
        ("events=@activity, @audit, !USER_DELETE", [true, false, true]),
        ("kinds=admin", [false, false, true]),
        ("clients=!admin-cli", [true, true, false]),
        ("results=error", [false, true, false]),
        ("resource-types=user", [false, false, true]),
        ("operations=!create", [true, true, false]),
        ("resource-paths=users/*", [false, false, true]),
        ("details=grant_type=pass*", [true, false, false]),
        ("details=grant_type!=password", [false, true, true]),
        (
            "exclude=resource-types=USER & clients=admin-cli; results=error & clients=other",
            [true, true, false],
        ),
    ] {
        let config = load_config(&format!("{URL}{filter}"));
        assert_eq!(events.each_ref().map(|event| config.routes[0].matches(event)), expected, "{filter}");
    }
}

#[test]
fn filter_ignores_unicode_normalization() {
    assert!(load_config(&format!("{URL}realms=CAFE\u{301}")).routes[0].matches(&create_login("caf\u{e9}")));
}

#[test]
fn spool_options_have_defaults() {
    let spool = load_config("").spool;
    assert_eq!(spool.directory.to_str(), Some("data/keypulse"));
    assert_eq!(spool.max_size, 10 << 30);
    assert_eq!(spool.sync_interval, Duration::from_millis(100));
    assert_eq!(spool.adopt_after, Duration::from_secs(60));
    assert_eq!(spool.retention, None);
    assert_eq!(load_config("retention=7d").spool.retention, Some(Duration::from_hours(7 * 24)));
}

#[test]
fn reports_disabled_kete() {
    let disabled_lines = format!("{KETE_ROUTE}kete.enabled=false");
    assert!(load_config(&disabled_lines).routes.is_empty());
    assert!(ConfigLoader::new(create_input(&disabled_lines)).is_kete_disabled().unwrap());
    assert!(!ConfigLoader::new(create_input(KETE_ROUTE)).is_kete_disabled().unwrap());
}
