//! The scans of event text take linear time.
//!
//! No test sets a time limit. Each compares one large input with many small ones of the same total size:
//! a linear scan takes about as long for both, and a quadratic one `SIZE_FACTOR` times longer for the first.

use std::hint::black_box;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use serde_json::json;

use super::fixtures::{create_admin_event, create_config};
use crate::privacy::{Privacy, PrivacyAction};
use crate::secrets::SecretRedactor;
use crate::{Field, Pairs};

const SMALL_SIZE: usize = 1024;
const SIZE_FACTOR: usize = 64;
const MAX_SLOWDOWN: u32 = 6;
/// The scheduler can interrupt any one measurement, so the fastest of these many counts.
const MAX_ATTEMPTS: usize = 20;
const USER_ID: &str = "aaaaaaaaaaaaaaab";

/// The prefixes, separators and terminators of everything that the scans search for.
const FRAGMENTS: &[&str] = &[
    "eyJ",
    "eyJaaaaaaaa",
    "zs7OzgAAAA",
    "/u3+7QAAAA",
    "MIIEvQIBAD",
    "MHcCAQE",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    "-----BEGIN ",
    "PRIVATE KEY-----",
    "-----END ",
    "-----",
    "Bearer ",
    "://",
    "://a:",
    "?token=",
    "password",
    "%40",
    USER_ID,
    "\"kty\"",
    "\":",
    "-",
    ".",
    "@",
    "?",
    "&",
    ";",
    "#",
    "=",
    ":",
    "/",
    " ",
    "\n",
    "{",
    "}",
    "[",
    "\"",
    "\\",
    ",",
    "A",
    "é",
];

/// Puts `text` in a path, a detail's name and value, and a representation's name and value.
fn measure_scans(text: &str, repetitions: usize) -> Duration {
    let redactor = SecretRedactor::new([]);
    let mut privacy = Privacy::new(PrivacyAction::Drop, true, Some(b"key"));
    privacy.add_field_rule("userId", PrivacyAction::Pseudonymize).unwrap();
    let details = Pairs::encode(&[("redirect_uri", text), ("scope", text), (text, "x")]);
    let representation = json!({"description": text, text: 1}).to_string();
    let event = create_admin_event("CLIENT_UPDATE", text)
        .with(Field::UserId, USER_ID)
        .with(Field::Details, &details)
        .with(Field::Representation, &representation);
    let start = Instant::now();
    for _ in 0..repetitions {
        black_box(redactor.redact(&event));
        black_box(privacy.apply(&event));
        black_box(event.default_key());
    }
    start.elapsed()
}

fn has_linear_time(create_text: impl Fn(usize) -> String) -> bool {
    let small_text = create_text(SMALL_SIZE);
    let large_text = create_text(SMALL_SIZE * SIZE_FACTOR);
    let mut small_time = Duration::MAX;
    let mut large_time = Duration::MAX;
    for _ in 0..MAX_ATTEMPTS {
        // Twice, because an interrupted measurement here would hide a slow scan.
        small_time = small_time.min(measure_scans(&small_text, SIZE_FACTOR));
        small_time = small_time.min(measure_scans(&small_text, SIZE_FACTOR));
        large_time = large_time.min(measure_scans(&large_text, 1));
        if large_time < small_time * MAX_SLOWDOWN {
            return true;
        }
    }
    false
}

fn repeat_to_size(unit: &str, size: usize) -> String {
    unit.repeat(size.div_ceil(unit.len()))
}

#[test]
fn overlapping_secret_prefixes_take_linear_time() {
    let unit = format!("eyJzs7OzgAAAA{}-", "a".repeat(40));
    assert!(has_linear_time(|size| repeat_to_size(&unit, size)));
}

#[test]
fn embedded_json_takes_linear_time() {
    for (opening, closing) in [("{\"a\":", "}"), ("[", "]"), ("{\"email\":1, \"a\":", ",\"email\":2}")] {
        assert!(has_linear_time(|size| {
            let depth = size / (opening.len() + closing.len());
            format!("{}1{}", opening.repeat(depth), closing.repeat(depth))
        }));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..create_config(300) })]

    #[test]
    fn repeated_fragments_take_linear_time(
        prefix in prop::sample::select(FRAGMENTS),
        fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 1..7),
    ) {
        let unit = fragments.concat();
        let is_linear = has_linear_time(|size| format!("{prefix}{}", repeat_to_size(&unit, size)));
        prop_assert!(is_linear);
    }
}
