use proptest::prelude::*;

use super::fixtures::{create_admin_event, create_config, generate_text, join_snapshots};
use crate::field::FIELDS;
use crate::{Event, Field, Flags, MalformedSnapshot, Pairs, snapshot};

const JAVA_WRITER: &str = include_str!("../../../../java/src/io/keypulse/bridge/SnapshotWriter.java");

proptest! {
    #![proptest_config(create_config(3000))]

    #[test]
    fn round_trips_any_text(client in generate_text(), name in generate_text(), value in generate_text()) {
        let details = Pairs::encode(&[(&name, &value)]);
        let event = Event::default().with(Field::ClientId, &client).with(Field::Details, &details);
        let events = [event.clone(), event];
        let buffer = join_snapshots(&events);
        let parsed: Vec<Event> = snapshot::split(&buffer).map(|bytes| Event::parse(bytes.unwrap()).unwrap()).collect();
        prop_assert_eq!(parsed[0].detail(name.as_bytes()), Some(value.as_bytes()));
        prop_assert_eq!(parsed, events);
    }
}

#[test]
fn rejects_truncated_buffer() {
    let buffer = join_snapshots(&[create_admin_event("USER_CREATE", "users/1")]);
    for length in 0..buffer.len() {
        assert_eq!(snapshot::parse_first(&buffer[..length]), Err(MalformedSnapshot));
    }
}

#[test]
fn tags_have_no_gaps() {
    let mut tags: Vec<usize> = FIELDS.iter().map(|spec| spec.field as usize).collect();
    tags.sort_unstable();
    assert_eq!(tags, (0..FIELDS.len()).collect::<Vec<_>>());
}

#[test]
fn java_writes_the_same_tags_and_flags() {
    let normalize = |name: &str| name.replace('_', "").to_lowercase();
    let mut field_count = 0;
    for captures in regex::Regex::new(r"(?m)^ +([A-Z_]+)\((\d+)\)[,;]$").unwrap().captures_iter(JAVA_WRITER) {
        let spec =
            FIELDS.iter().find(|spec| normalize(&format!("{:?}", spec.field)) == normalize(&captures[1]));
        assert_eq!(spec.map(|spec| spec.field as u8), Some(captures[2].parse().unwrap()), "{}", &captures[1]);
        field_count += 1;
    }
    let set_in_rust = [Field::Cause, Field::CorrectedResourceType, Field::CorrectedOperation];
    assert_eq!(field_count, FIELDS.len() - set_in_rust.len());

    for (name, flag) in (Flags::all() - Flags::HAS_STORED_ACTOR).iter_names() {
        let shift = flag.bits().trailing_zeros();
        let declaration =
            if shift == 0 { format!("int {name} = 1;") } else { format!("int {name} = 1 << {shift};") };
        assert!(JAVA_WRITER.contains(&declaration), "{declaration}");
    }
}
