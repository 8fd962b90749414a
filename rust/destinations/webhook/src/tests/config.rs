use std::time::Duration;

use keypulse_config::Values;
use keypulse_formats::Framing;

use super::fixture::{build_destination, parse_config, parse_target};
use crate::{BatchingConfig, ContentEncoding, FACTORY, Method};

const URL: &str = "http://localhost/hook";
const JSON: &str = "application/json";

#[test]
fn applies_defaults() {
    let config = parse_config(URL, "api-key=k\nbatch-format=NDJSON");
    assert_eq!(config.method, Method::POST);
    assert_eq!(config.timeout, Duration::from_secs(10));
    assert_eq!(config.max_parallel_requests, 32);
    assert_eq!(config.content_encoding, ContentEncoding::None);
    assert_eq!(config.api_key.unwrap().header, "x-api-key");
    let expected = BatchingConfig { framing: Framing::Lines, max_records: 100, linger: Duration::ZERO };
    assert_eq!(config.batching, Some(expected));
}

#[test]
fn reads_every_declared_option() {
    let values = Values::from_lines(
        "method=put\ntimeout-seconds=3\nsecret=a\napi-key=k\ncontent-encoding=gzip\nmax-parallel-requests=2
        batch-format=array\nprevious-secret=b\napi-key-header=X-Key\nbatching-max-messages=5
        batching-max-publish-delay-millis=7",
    );
    parse_target(URL, &values, JSON).unwrap();
    assert_eq!(values.unread_keys().count(), 0);
    let mut declared_keys: Vec<_> =
        (FACTORY.declare_options)().into_iter().map(|option| option.key).collect();
    declared_keys.sort();
    assert_eq!(declared_keys, Vec::from_iter(values.entries.into_keys()));
}

#[test]
fn leaves_options_without_effect_unread() {
    for key in [
        "previous-secret",
        "api-key-header",
        "batching-max-messages",
        "batching-max-publish-delay-millis",
        "tls-verify-hostname",
    ] {
        let values = Values::from_lines(&format!("{key}=1"));
        parse_target(URL, &values, JSON).unwrap();
        assert_eq!(values.unread_keys().collect::<Vec<_>>(), [key]);
    }
}

#[test]
fn rejects_invalid_options() {
    for (options, key, cause) in [
        ("method=P T", "method", "not an HTTP method"),
        ("api-key=k\napi-key-header=a b", "api-key-header", "not a valid header name"),
        ("header-Content-Type=a", "header-Content-Type", "Keypulse sets this header itself"),
        ("header-X-InDoubt=true", "header-X-InDoubt", "Keypulse sets this header itself"),
        ("header-content-length=1", "header-content-length", "Keypulse sets this header itself"),
        ("secret=whsec_marker!", "secret", "base64"),
        ("secret=a\nprevious-secret=whsec_marker!", "previous-secret", "base64"),
        ("max-parallel-requests=0", "max-parallel-requests", "from 1 to 1024"),
        ("batch-format=array\nheader-X-Realm={realm}", "batch-format", "header-X-Realm has one"),
    ] {
        let error = parse_target(URL, &Values::from_lines(options), JSON).err().expect(options);
        assert_eq!(error.key, key);
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!error.to_string().contains("marker"), "{error}");
    }
    let error = parse_target(URL, &Values::from_lines("batch-format=array"), "text/xml").err().unwrap();
    assert!(error.to_string().contains("needs JSON bodies"), "{error}");
}

#[test]
fn rejects_invalid_urls_without_quoting_them() {
    for url in [
        "http://{realm}.invalid/marker",
        "http://127.0.0.1{realm}/marker",
        "http:///{realm}/marker",
        "http://\\/{realm}/marker",
        "http://user:marker@127.0.0.1/",
        "http://:marker@127.0.0.1/",
        "http://127.0.0.1/a marker",
        "ftp://127.0.0.1/marker",
    ] {
        let error = parse_target(url, &Values::default(), JSON).err().expect(url);
        assert_eq!(error.key, "url");
        assert!(!error.to_string().contains("marker"), "{error}");
    }
}

#[test]
fn address_and_summary_omit_path() {
    let target =
        parse_target("http://localhost:81/marker/{realm}?u={userId}", &Values::default(), JSON).unwrap();
    assert_eq!(target.address.to_string(), "{realm}\t{userId}\t");
    assert_eq!(target.summary, "webhook at http://localhost:81");
}

#[test]
fn compares_configurations() {
    let parse = |url, options| parse_target(url, &Values::from_lines(options), JSON).unwrap();
    assert!(parse(URL, "secret=a") == parse(URL, "secret=a\nmethod=post"));
    assert!(parse(URL, "secret=a") != parse(URL, "secret=b"));
    assert!(parse(URL, "") != parse("http://localhost/other", ""));
}

/// These names are stored in the spool.
#[test]
fn partition_names_are_stable() {
    for (options, expected) in [("", "shop\t123456789"), ("batch-format=array", "shop\t3 of 32")] {
        let mut name = b"shop\t".to_vec();
        // The CRC-32C of this key is 0xe3069283.
        build_destination(URL, options).append_partition_suffix(&mut name, b"123456789");
        assert_eq!(name, expected.as_bytes());
    }
}
