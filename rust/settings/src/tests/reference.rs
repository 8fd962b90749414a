//! Generates the tables of `docs/options.md`, and checks the declarations that they come from.

use keypulse_config::declare_options;

use super::fixture::load_config;
use crate::catalog::CATALOG;
use crate::describe_options;
use crate::options::SpoolOptions;

const GENERATED_MARKER: &str =
    "<!-- The rest is generated from the option structs: UPDATE_DOCS=1 scripts/test -->\n";

fn render_tables() -> String {
    let mut tables = String::new();
    for section in &CATALOG.sections {
        tables += &format!("\n## {}\n\n", section.title);
        tables += "| Key | Type and range | Default | Description |\n| --- | --- | --- | --- |\n";
        for option in &section.options {
            let keys = option.keys().collect::<Vec<_>>().join("`, `");
            let default = option.default.as_ref().map(|default| format!("`{default}`")).unwrap_or_default();
            let help = option.help.replace('|', "\\|");
            tables += &format!("| `{keys}` | {} | {default} | {help} |\n", option.value_type);
        }
    }
    tables
}

#[test]
fn reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/options.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (introduction, _) = page.split_once(GENERATED_MARKER).expect("the page has the marker");
    let expected = format!("{introduction}{GENERATED_MARKER}{}", render_tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    } else {
        assert!(page == expected, "docs/options.md is out of date. Run this test with UPDATE_DOCS=1");
    }
}

#[test]
fn every_option_has_help_text() {
    for option in CATALOG.sections.iter().flat_map(|section| &section.options) {
        assert!(option.help.ends_with('.'), "{}: {:?}", option.key, option.help);
    }
}

/// Keycloak takes a key with one of these endings for a build-time option.
#[test]
fn no_key_resembles_build_time_option() {
    for key in CATALOG.list_keys(|_| true) {
        assert!(
            !["enabled", "provider", "provider-default"].iter().any(|ending| key.ends_with(ending)),
            "{key}"
        );
    }
}

#[test]
fn reload_reports_every_spool_option() {
    let changed = load_config(
        "spool-dir=a\nspool-max-size=1GiB\nspool-sync-interval=1s\nspool-adopt-after=1s\nretention=1s",
    );
    let declared_keys: Vec<_> =
        declare_options::<SpoolOptions>().into_iter().map(|option| option.key).collect();
    assert_eq!(load_config("").spool.list_changed_keys(&changed.spool), declared_keys);
}

#[test]
fn metadata_describes_each_key_once() {
    let metadata = describe_options();
    let find_option = |key: &str| {
        let matches: Vec<_> =
            metadata.as_array().unwrap().iter().filter(|option| option["key"] == key).collect();
        assert_eq!(matches.len(), 1, "{key}");
        matches[0].clone()
    };
    assert_eq!(find_option("topic")["default"], "keycloak-events");
    assert_eq!(find_option("token")["default"], "");
    assert_eq!(find_option("token")["secret"], true);
    assert_eq!(find_option("username")["secret"], false);
}
