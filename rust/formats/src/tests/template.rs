use keypulse_event::field::FIELDS;
use keypulse_event::{Event, Field, Flags, Pairs};
use proptest::prelude::*;
use serde_json::Value;

use super::fixtures::{create_config, create_user_update, encode_json, generate_text, render_template};
use crate::{JsonEncoder, TemplateEncoder};

#[test]
fn escapes_by_content_type() {
    let event = Event::default().with(Field::ClientId, "<\"a\",\n&");
    for (content_type, expected) in [
        ("application/json", r#""<\"a\",\n&""#),
        ("text/xml", "&lt;&quot;a&quot;,\n&amp;"),
        ("text/csv", "\"<\"\"a\"\",\n&\""),
        ("application/x-www-form-urlencoded", "%3C%22a%22%2C%0A%26"),
        ("text/plain", "<\"a\", &"),
    ] {
        assert_eq!(render_template("{{ clientId }}", content_type, &event).unwrap(), expected);
    }
}

#[test]
fn writes_maps_and_lists_as_json() {
    let details = Pairs::encode(&[("a", "b\"")]);
    let event = Event::default().with(Field::ClientId, "c\"").with(Field::Details, &details);
    for (source, expected) in [
        ("{{ details|json }}", r#"{"a":"b\""}"#),
        ("{{ details }}", r#"{"a":"b\""}"#),
        ("{{ [clientId, none, true]|json }}", r#"["c\"",null,true]"#),
        ("{{ details|items|map('first')|json }}", r#"["a"]"#),
        ("{{ details|url }}", "%7B%22a%22%3A%22b%5C%22%22%7D"),
        ("\"{{ clientId|json }}{{ userId|json }}\"", r#""c\"""#),
    ] {
        for content_type in ["text/plain", "application/json"] {
            assert_eq!(render_template(source, content_type, &event).unwrap(), expected, "{source}");
        }
    }
}

#[test]
fn keeps_final_newline() {
    assert_eq!(render_template("{{ kind }}\n", "text/plain", &Event::default()).unwrap(), "EVENT\n");
}

#[test]
fn limits_steps() {
    let source = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert!(
        render_template(source, "text/plain", &Event::default()).unwrap_err().to_string().contains("fuel")
    );
}

#[test]
fn rejects_unknown_names() {
    for (source, expected) in [
        ("{{ relm }}", "unknown variable \"relm\". Did you mean \"realm\"?"),
        ("{{ realm|jsn }}", "unknown filter \"jsn\". Did you mean \"json\"?"),
        ("{% if error %}{{ {'a': {'b': '}}'}} | lower | nope }}{% endif %}", "unknown filter \"nope\""),
        ("{%- filter nope %}{% endfilter %}", "unknown filter \"nope\""),
        ("{% raw %}{{ {% endraw %}{{ id|nope }}", "unknown filter \"nope\""),
        ("{{ details|map('nope') }}", "unknown filter \"nope\""),
        ("{% if error is nope %}{% endif %}", "unknown test \"nope\""),
        ("{{ error is not nope }}", "unknown test \"nope\""),
        ("{{ details|select('nope') }}", "unknown test \"nope\""),
        ("{{ details|rejectattr('a', 'nope') }}", "unknown test \"nope\""),
        ("{{ now() }}", "unknown function \"now\""),
        ("{{ realm() }}", "unknown function \"realm\""),
        ("{{ realm.upper() }}", "the method \"upper\""),
        ("{% include 'other' %}", "cannot load other files"),
    ] {
        let error = TemplateEncoder::new(source, "text/plain").unwrap_err().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn accepts_valid_names_and_plain_text() {
    for source in [
        "a|b is c.d() {# {{ id|nope }} #}{% raw %}{{ id|nope }}{% endraw %}",
        r#"{{ "a\"|nope is nope" ~ 'b|nope' }}"#,
        r#"{"a": {{ id is none }}, "b": {{ id is not defined }}, "c": {{ details.is or 1 }}}"#,
        "{% macro quote(text) %}{{ text|tojson }}{% endmacro %}{{ quote(kind) }}",
        "{% for n in range(2) %}{{ loop.cycle('a', 'b') }}{% endfor %}",
        "{{ [1]|select('odd')|map('string')|join }}{{ [{'a': 1}]|selectattr('a', '==', 1)|map(attribute='a')|list }}",
    ] {
        assert!(render_template(source, "text/plain", &Event::default()).is_ok(), "{source}");
    }
}

#[test]
fn parses_resource_only_when_used() {
    let render = |source, json| render_template(source, "application/json", &create_user_update(json));
    let too_deep = "[".repeat(1000) + &"]".repeat(1000);
    for source in ["{{ resource.roles[:1] }}", "{% set resource = resource.roles %}{{ resource[:1] }}"] {
        assert_eq!(render(source, r#"{"roles": ["a", "b"]}"#).unwrap(), r#"["a"]"#);
        assert!(render(source, &too_deep).is_err());
    }
    assert!(render("{{ resource }}", &too_deep).is_err());
    assert!(render("{{ id }}", &too_deep).is_ok());
}

proptest! {
    #![proptest_config(create_config(500))]

    #[test]
    fn variables_equal_json_members(
        flags in 0..16u16,
        time: i64,
        texts in prop::collection::vec(prop::option::weighted(0.75, generate_text()), FIELDS.len()),
    ) {
        let details = Pairs::encode(&[("b", "1"), ("a", "\"")]);
        let mut values = Vec::new();
        for (spec, text) in FIELDS.iter().zip(texts) {
            // The tag makes each value unique, so that swapped fields cannot pass.
            let value = text.map(|text| match spec.field {
                Field::Details => details.clone(),
                field => format!("{}{text}", field as u8).into_bytes(),
            });
            values.push((spec.field, value));
        }
        let mut event = Event::default().with_flags(Flags::from_bits_retain(flags));
        event.time = time;
        for (field, value) in &values {
            event.set(*field, value.as_deref());
        }

        let names = "id time type realmId realmName clientId userId sessionId ipAddress error details authDetails \
            resourceType operationType resourcePath representation resourceTypeAsString resourceId";
        let mut source = String::new();
        for name in names.split(' ') {
            source += &format!("{{% if {name} is defined %}}\"{name}\": {{{{ {name} }}}},{{% endif %}}");
        }
        let members = render_template(&source, "application/json", &event).unwrap();
        let rendered: Value = serde_json::from_str(&format!("{{{}}}", members.trim_end_matches(','))).unwrap();
        prop_assert_eq!(rendered, encode_json(&JsonEncoder, &event));
    }
}
