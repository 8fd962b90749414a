use serde_json::json;

use crate::template::{Case, Template, TemplateContext, TemplateError, write_verbatim};
use crate::{Event, Field, Flags, Pairs};

#[test]
fn cases_match_kete() {
    for (text, expected) in [
        ("MY_REALM", ["my_realm", "my-realm", "MyRealm", "myRealm"]),
        (
            "OAUTH2_DEVICE_AUTH",
            ["oauth2_device_auth", "oauth2-device-auth", "Oauth2DeviceAuth", "oauth2DeviceAuth"],
        ),
        ("myRealm", ["myrealm", "myrealm", "Myrealm", "myrealm"]),
        ("My Realm", ["my realm", "my realm", "My realm", "my realm"]),
        ("tenant-1_EU", ["tenant-1_eu", "tenant-1-eu", "Tenant-1Eu", "tenant-1Eu"]),
        ("a__b", ["a__b", "a--b", "AB", "aB"]),
        ("_x", ["_x", "-x", "X", "X"]),
        ("ÄRZTE_öl", ["ärzte_öl", "Ärzte-öl", "Ärzteöl", "Ärzteöl"]),
    ] {
        assert_eq!(
            [Case::Lower, Case::Kebab, Case::Pascal, Case::Camel].map(|case| case.apply(text)),
            expected
        );
    }
}

#[test]
fn omits_untrusted_values_of_failed_request() {
    let details = Pairs::encode(&[("username", "chosen")]);
    let failed = Event::default()
        .with(Field::Error, "e")
        .with(Field::ClientId, "chosen")
        .with(Field::Details, &details);
    let template = Template::parse("{clientId|other}.{details.username:upper}").unwrap();
    let render = |event: &Event, omit_untrusted| {
        let mut buffer = Vec::new();
        template.render(&TemplateContext { event, realm: None, omit_untrusted }, write_verbatim, &mut buffer);
        String::from_utf8(buffer).unwrap()
    };
    assert_eq!(render(&failed, false), "chosen.CHOSEN");
    assert_eq!(render(&failed, true), "other.unknown");
    assert_eq!(render(&failed.with_flags(Flags::CLIENT_EXISTS), true), "chosen.unknown");
}

#[test]
fn round_trips_through_display_and_serde() {
    let source = "a-{realm:kebab}.{details.x|none}{userId}";
    let template: Template = serde_json::from_value(json!(source)).unwrap();
    assert_eq!(template.to_string(), source);
    assert_eq!(source.parse(), Ok(template));
}

#[test]
fn rejects_invalid_syntax() {
    assert_eq!(Template::parse("${realm}"), Err(TemplateError::DollarSign));
    assert_eq!(Template::parse("{realm"), Err(TemplateError::UnmatchedBrace));
    assert!(Template::parse("{relm}").unwrap_err().to_string().ends_with("Did you mean \"realm\"?"));
}
