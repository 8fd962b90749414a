use std::time::Duration;

use keypulse_event::template::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::*;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Codec {
    /// A documented variant has another schema than the rest.
    Gzip,
    None,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct ExampleOptions {
    /// The first line,
    /// and the second.
    host: String,
    #[schemars(range(min = 1, max = 9), extend("default" = 3))]
    max_attempts: u32,
    #[schemars(extend("default" = false))]
    verify: bool,
    codec: Option<Codec>,
    #[schemars(extend("default" = 30))]
    timeout_seconds: Seconds,
    interval: Option<Interval<1, 10_000>>,
    max_size: Option<Size<1024>>,
    topic: Option<Template>,
    token: Option<Secret>,
    key_store: Option<SecretFile>,
    template_file: Option<TextFile>,
    directory: Option<ResolvedPath>,
    #[serde(rename = "header-<name>")]
    headers: Family,
}

fn read_error(lines: &str) -> ConfigError {
    Values::from_lines(lines).read::<ExampleOptions>().err().expect("the options are invalid")
}

#[test]
fn applies_defaults() {
    let options: ExampleOptions = Values::from_lines("host=a\nverify=").read().unwrap();
    assert_eq!(options.max_attempts, 3);
    assert!(!options.verify);
    assert_eq!(options.timeout_seconds.to_duration(), Duration::from_secs(30));
    assert_eq!(options.codec, None);
    assert!(options.headers.0.is_empty());
}

#[test]
fn reads_every_type_in_any_case_and_marks_it_as_read() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("file"), "\u{feff}content\r\n").unwrap();
    let lines =
        "host= a \nverify=ON\ncodec=GZip\ninterval=5MS\nmax-size=2 kib\ntopic=t-{realm}\ntoken-file=file
        key-store=file\ntemplate-file=file\ndirectory=data\nheader-X-Team=blue\nother=1";
    let values = Values { home: home.path().into(), ..Values::from_lines(lines) };
    let options: ExampleOptions = values.read().unwrap();
    assert_eq!(options.host, "a");
    assert!(options.verify);
    assert_eq!(options.codec, Some(Codec::Gzip));
    assert_eq!(options.interval.unwrap().to_duration(), Duration::from_millis(5));
    assert_eq!(options.max_size.unwrap().bytes(), 2048);
    assert_eq!(options.topic.unwrap().to_string(), "t-{realm}");
    assert_eq!(options.token.unwrap().read_text_blocking().unwrap().expose_secret(), "content");
    assert_eq!(options.key_store, Some(SecretFile(Secret::File(home.path().join("file")))));
    assert_eq!(options.template_file, Some(TextFile("content\r\n".into())));
    assert_eq!(options.directory, Some(ResolvedPath(home.path().join("data"))));
    assert_eq!(options.headers.0[0].name, "X-Team");
    assert_eq!(values.unread_keys().collect::<Vec<_>>(), ["other"]);
}

#[test]
fn error_names_key_and_cause() {
    assert!(matches!(read_error("").kind, ConfigErrorKind::Missing));
    for (line, key, cause) in [
        ("Max-Attempts=10", "Max-Attempts", "from 1 to 9"),
        ("timeout-seconds=0", "timeout-seconds", "from 1 to 86400"),
        ("verify=ture", "verify", "Did you mean \"true\"?"),
        ("codec=gizp", "codec", "Did you mean \"gzip\"?"),
        ("interval=5", "interval", "from 1ms to 10s"),
        ("max-size=1", "max-size", "at least 1.0 KiB"),
        ("topic={relm}", "topic", "Did you mean \"realm\"?"),
        ("token-file=absent", "token-file", "cannot read absent"),
        ("key-store=absent", "key-store", "cannot read absent"),
    ] {
        let error = read_error(&format!("host=a\n{line}"));
        assert_eq!(error.key, key);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn rejects_secret_together_with_its_file_variant() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = read_error(&format!("host=a\ntoken=hunter2\ntoken-file={}", file.path().display()));
    assert!(matches!(error.kind, ConfigErrorKind::Conflict { .. }));
}

#[test]
fn declarations_have_types_ranges_and_help() {
    let declarations = declare_options::<ExampleOptions>();
    assert_eq!(declarations[0].help, "The first line, and the second.");
    let types: Vec<_> = declarations.iter().map(|declaration| declaration.value_type.to_string()).collect();
    let expected = [
        "text",
        "integer, 1 to 9",
        "boolean",
        "one of `none`, `gzip`",
        "integer, 1 to 86400",
        "duration, 1ms to 10s",
        "size, at least 1 KiB",
        "template",
        "secret",
        "file",
        "file",
        "path",
        "text",
    ];
    assert_eq!(types, expected);
}

#[test]
fn debug_output_hides_secrets() {
    let secrets = RuntimeSecrets::default();
    let runtime_secret = secrets.request("name");
    assert!(matches!(runtime_secret.read_text_blocking(), Err(SecretError::NotSupplied { .. })));
    secrets.supply("name", b"hunter2".into());
    assert_eq!(runtime_secret.read_text_blocking().unwrap().expose_secret(), "hunter2");
    let output = format!("{runtime_secret:?} {:?}", Secret::inline("hunter2"));
    assert!(!output.contains("hunter2") && !output.contains("104"), "{output}");
}
