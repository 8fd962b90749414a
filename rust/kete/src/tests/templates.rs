use keypulse_event::template::TemplateContext;
use keypulse_event::{Event, Field, Flags, Pairs};
use keypulse_formats::EncoderInput;

use super::fixture::{create_login, translate_pulsar_route};

fn render_topic(template: &str, event: &Event) -> String {
    let route = translate_pulsar_route(&format!("destination.topic={template}")).unwrap().routes.remove(0);
    let target = route.targets.events;
    let context = TemplateContext { event, realm: event.realm(), omit_untrusted: true };
    let mut topic = Vec::new();
    target.address.render(&context, target.destination.build().address_escape(), &mut topic);
    String::from_utf8(topic).unwrap()
}

#[test]
fn renders_all_30_address_variables() {
    let admin_event = create_login("MY_REALM")
        .with_flags(Flags::ADMIN)
        .with(Field::Type, "REALM_ROLE_CREATE")
        .with(Field::ResourceType, "REALM_ROLE")
        .with(Field::Operation, "CREATE");
    for (base_name, expected) in [
        ("kind", "admin_event ADMIN_EVENT admin-event AdminEvent adminEvent"),
        ("realm", "my_realm MY_REALM my-realm MyRealm myRealm"),
        (
            "eventType",
            "realm_role_create REALM_ROLE_CREATE realm-role-create RealmRoleCreate realmRoleCreate",
        ),
        ("resourceType", "realm_role REALM_ROLE realm-role RealmRole realmRole"),
        ("operationType", "create CREATE create Create create"),
        ("result", "success SUCCESS success Success success"),
    ] {
        let variables =
            ["Lower", "Upper", "Kebab", "Pascal", "Camel"].map(|case| format!("${{{base_name}{case}Case}}"));
        assert_eq!(render_topic(&variables.join(" "), &admin_event), expected);
    }
}

#[test]
fn keeps_missing_and_unknown_variables_as_text() {
    let topic = render_topic("${resourceTypeLowerCase}.${realm}.${realmLowerCase}", &create_login("A/b"));
    assert_eq!(topic, "${resourceTypeLowerCase}.${realm}.a=2Fb");
}

#[test]
fn expands_placeholders_at_load() {
    let login = create_login("a");
    assert_eq!(
        render_topic("${env:VARIABLE}.${kind}.${realmLowerCase:-always}", &login),
        "env.pulsar.always"
    );
    assert_eq!(render_topic("$${env:VARIABLE}.$${realmLowerCase}", &login), "${env:VARIABLE}.a");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "file").unwrap();
    let template = format!("${{sys:a}}.${{file:UTF-8:{}}}", file.path().display());
    assert_eq!(render_topic(&template, &login), "property.file");
}

/// The fingerprint is hashed into stored partition ids.
#[test]
fn address_fingerprint_is_stable() {
    let route = translate_pulsar_route("destination.topic=${realmLowerCase}").unwrap().routes.remove(0);
    let expected = r#"Template { parts: [Text(""), Value { variable: Realm, case: Some(Lower), fallback: Some("${realmLowerCase}") }, Text("")] }"#;
    assert_eq!(route.targets.events.address.fingerprint(), expected);
}

#[test]
fn translates_template_serializer() {
    let text = r#"{"t":"${type}","c":"${clientId:json}","d":"${details.redirectUri:url}","n":"${nothing}${details.none}"} {{ ${userId}"#;
    let lines = format!(
        "serializer.kind=template\nserializer.variable-escape=b64\nserializer.template-file-text={text}"
    );
    let route = translate_pulsar_route(&lines).unwrap().routes.remove(0);
    let details = Pairs::encode(&[("redirect_uri", "a/b")]);
    let event = create_login("a").with(Field::ClientId, "q\"").with(Field::Details, &details);
    let mut body = Vec::new();
    let input = EncoderInput { event: &event, realm: event.realm(), include: &route.include };
    route.encoder.encode(&input, &mut body).unwrap();
    assert_eq!(String::from_utf8(body).unwrap(), r#"{"t":"TE9HSU4=","c":"q\"","d":"a%2Fb","n":""} {{ YWRh"#);
    assert_eq!(route.encoder.content_type(), "text/plain");
}
