//! Unusual and corrupt events, from the snapshot through redaction and privacy to the body.

use std::sync::atomic::{AtomicUsize, Ordering};

use keypulse_event::include::Include;
use keypulse_event::privacy::{Privacy, PrivacyAction};
use keypulse_event::secrets::SecretRedactor;
use keypulse_event::{Event, Field, Pairs, TypeNaming, snapshot};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::json;

use super::fixtures::{
    create_config, create_user_update, encode_json, encode_text, generate_text, render_template,
};
use crate::{CloudEventsEncoder, Encoder, EncoderInput, JsonEncoder};

proptest! {
    #![proptest_config(create_config(3000))]

    #[test]
    fn json_formats_preserve_any_text(client in generate_text(), name in generate_text(), value in generate_text()) {
        let details = Pairs::encode(&[(&name, &value)]);
        let event = Event::default().with(Field::ClientId, &client).with(Field::Details, &details);
        for (encoder, client_pointer, details_pointer) in [
            (&JsonEncoder as &dyn Encoder, "/clientId", "/details"),
            (&CloudEventsEncoder, "/data/actor/clientId", "/data/details"),
        ] {
            let body = encode_json(encoder, &event);
            assert_eq!(body.pointer(client_pointer), Some(&json!(client)));
            assert_eq!(body.pointer(details_pointer), Some(&json!({ &name: value })));
        }
    }
}

#[test]
fn corrupt_snapshot_causes_no_panic() {
    let details = Pairs::encode(&[("email", "ada@example.com"), ("password", "x")]);
    let valid = create_user_update(r#"{"email":["a\u00e9",{"secret":1}]}"#)
        .with(Field::Details, &details)
        .to_snapshot();
    let valid = [&(valid.len() as u32).to_le_bytes(), &valid[..]].concat();
    let privacy = Privacy::new(PrivacyAction::Drop, true, None);
    let parsed_count = AtomicUsize::new(0);
    let mutations = prop::collection::vec((0..valid.len(), any::<u8>()), 1..4);
    let result = TestRunner::new(create_config(30_000)).run(&mutations, |mutations| {
        let mut corrupt = valid.clone();
        for (index, byte) in mutations {
            corrupt[index] = byte;
        }
        for mut event in snapshot::split(&corrupt).flatten().flat_map(Event::parse) {
            parsed_count.fetch_add(1, Ordering::Relaxed);
            TypeNaming::Corrected.apply(&mut event);
            std::hint::black_box(event.default_key());
            std::hint::black_box(event.bypasses_quota());
            let redacted = SecretRedactor::default().redact(&event).unwrap_or_else(|| event.to_snapshot());
            for snapshot in [redacted, privacy.apply(&event)] {
                let input = EncoderInput {
                    event: &Event::parse(&snapshot)?,
                    realm: None,
                    include: &Include::default(),
                };
                JsonEncoder.encode(&input, &mut Vec::new())?;
                CloudEventsEncoder.encode(&input, &mut Vec::new())?;
            }
        }
        Ok(())
    });
    result.unwrap();
    assert!(parsed_count.into_inner() > 10_000);
}

#[test]
fn deep_nesting_fits_a_small_stack() {
    let deep = format!("{}\"marker\"{}", "{\"secret\":[".repeat(200_000), "]}".repeat(200_000));
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(move || {
        let event = create_user_update(&deep);
        let redacted = SecretRedactor::default().redact(&event).unwrap();
        let private = Privacy::new(PrivacyAction::Pseudonymize, false, Some(b"key")).apply(&event);
        for snapshot in [redacted, private] {
            assert!(!String::from_utf8_lossy(&snapshot).contains("marker"));
        }
        assert!(encode_text(&CloudEventsEncoder, &event).is_ok());
        assert!(render_template("{{ resource }}", "application/json", &event).is_err());
    });
    thread.unwrap().join().unwrap();
}
