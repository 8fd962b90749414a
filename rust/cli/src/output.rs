//! Formats and writes output. Text from events, servers and files is escaped, so it cannot control a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use keypulse_event::current_time_millis;
use serde::Serialize;

/// Replaces control characters and bidirectional overrides with JSON escapes, so valid JSON stays valid.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    // Without an early exit the loop is vectorized, which matters to `tail` and to exports.
    if text.bytes().fold(true, |is_printable, byte| is_printable & matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => escaped += r"\n",
            '\t' => escaped += r"\t",
            '\0'..' ' | '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!(r"\u{:04x}", u32::from(character))
            }
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

pub fn write_line(writer: &mut impl Write, text: impl AsRef<str>) -> io::Result<()> {
    writer.write_all(escape_control_characters(text.as_ref()).as_bytes())?;
    writer.write_all(b"\n")
}

pub fn write_json(writer: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write_line(writer, serde_json::to_string(value)?)
}

/// Separates the cells with tabs, for a `TabWriter`.
pub fn write_row(writer: &mut impl Write, cells: &[&dyn Display]) -> io::Result<()> {
    let cells: Vec<_> =
        cells.iter().map(|cell| escape_control_characters(&cell.to_string()).into_owned()).collect();
    writeln!(writer, "{}", cells.join("\t"))
}

/// Writes a line to standard error.
pub fn print_note(text: impl AsRef<str>) {
    // If standard error is closed, there is nowhere to report that.
    let _ = write_line(&mut io::stderr(), text);
}

pub fn format_time(epoch_millis: i64) -> String {
    let time = DateTime::from_timestamp_millis(epoch_millis).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub fn count_seconds_since(epoch_millis: i64) -> u64 {
    (current_time_millis().saturating_sub(epoch_millis) / 1000).max(0) as u64
}

/// The time since `epoch_millis`, in its two largest units.
pub fn format_age(epoch_millis: i64) -> String {
    let age = Duration::from_secs(count_seconds_since(epoch_millis));
    let all_units = humantime::format_duration(age).to_string();
    all_units.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// As in "1 event" and "1,200 events".
pub fn format_count(count: u64, noun: &str) -> String {
    let suffix = if count == 1 { "" } else { "s" };
    format!("{} {noun}{suffix}", HumanCount(count))
}

/// The bar is drawn only on a terminal, and is erased when it is dropped.
pub fn create_progress_bar(length: Option<u64>) -> ProgressBar {
    let template = match length {
        Some(_) => "{wide_bar} {human_pos} of {human_len}, {eta} left",
        None => "{spinner} {human_pos}",
    };
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn escaped_json_round_trips(text in r"([\x00-\xa0][\u{2020}-\u{2070}](?s:.)){0,3}") {
            let mut line = Vec::new();
            write_json(&mut line, &text).unwrap();
            prop_assert_eq!(&serde_json::from_slice::<String>(&line).unwrap(), &text);
            let line = String::from_utf8(line).unwrap();
            prop_assert!(!line.trim_end_matches('\n').contains(char::is_control));
            prop_assert!(!escape_control_characters(&text).contains(char::is_control));
        }
    }
}
