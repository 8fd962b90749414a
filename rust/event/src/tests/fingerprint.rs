//! Stored partition ids contain a hash of these texts. The expected values are those of release 0.1.

use crate::privacy::{Privacy, PrivacyAction};
use crate::template::Template;

#[test]
fn template_fingerprint_is_stable() {
    let template = Template::parse("a\"é-{realm:lower}{details.x|none}").unwrap();
    assert_eq!(
        template.fingerprint(),
        "Template { parts: [Text(\"a\\\"é-\"), Value { variable: Realm, case: Some(Lower), fallback: None }, \
         Value { variable: Detail(\"x\"), case: None, fallback: Some(\"none\") }] }"
    );
    assert_eq!(Template::parse("").unwrap().fingerprint(), "Template { parts: [] }");
}

#[test]
fn variable_and_case_fingerprints_are_stable() {
    for (source, variable, case) in [
        ("{kind:upper}", "Kind", "Upper"),
        ("{type:kebab}", "Type", "Kebab"),
        ("{resourceType:pascal}", "ResourceType", "Pascal"),
        ("{operation:camel}", "Operation", "Camel"),
        ("{result:lower}", "Result", "Lower"),
        ("{clientId:lower}", "ClientId", "Lower"),
        ("{userId:lower}", "UserId", "Lower"),
    ] {
        assert_eq!(
            Template::parse(source).unwrap().fingerprint(),
            format!(
                "Template {{ parts: [Value {{ variable: {variable}, case: Some({case}), fallback: None }}] }}"
            )
        );
    }
}

#[test]
fn privacy_fingerprint_is_stable() {
    assert_eq!(Privacy::default().fingerprint(), "[] Keep false None");
    let mut privacy = Privacy::new(PrivacyAction::Drop, true, Some(b"key"));
    privacy.add_field_rule("details.A_b", PrivacyAction::Drop).unwrap();
    privacy.add_field_rule("c", PrivacyAction::Pseudonymize).unwrap();
    // The first half of HMAC-SHA256("key", "").
    let pseudonym = b"5d5d139563c95b5967b9bd9a8c9b233a";
    assert_eq!(
        privacy.fingerprint(),
        format!("[([97, 98], Drop), ([99], Pseudonymize)] Drop true Some({pseudonym:?})")
    );
}
