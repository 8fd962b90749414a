use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keypulse_config::{ConfigError, Values};
use keypulse_destination::{Batch, DestinationRequest, ErrorKind, LoadContext, Records, SendResult, Targets};

use crate::config::FACTORY;
use crate::rotating_file::RotatingFile;

fn parse_route(url: &str, options: &str, content_type: &str) -> Result<Targets, ConfigError> {
    let request =
        DestinationRequest { url, values: &Values::from_lines(options), content_type, avro_schema: None };
    (FACTORY.parse)(&request, &mut LoadContext::default())
}

async fn send_batch(path: &Path, batch: Batch) -> SendResult {
    let targets = parse_route(&format!("file://{}", path.display()), "", "application/json").unwrap();
    targets.events.destination.build().create_producer("").send(Records::all(Arc::new(batch))).await
}

/// Oldest first, with the current file last.
fn list_files(file: &RotatingFile) -> Vec<PathBuf> {
    let entries = fs::read_dir(file.path.parent().unwrap()).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort_by_key(|path| (*path == file.path, path.clone()));
    paths
}

#[test]
fn rejects_invalid_options_with_their_key() {
    for (url, options, content_type, key) in [
        ("file://relative/events", "", "application/json", "url"),
        ("file:///var/log/", "", "application/json", "url"),
        ("file:///var/log/a#b", "", "application/json", "url"),
        ("file:///var/log/{realm}", "", "application/json", "url"),
        ("file:///events", "", "text/csv", "content-type"),
        ("file:///events", "header-a=b", "application/json", "header-a"),
        ("file:///events", "max-rotated-files=0", "application/json", "max-rotated-files"),
    ] {
        assert_eq!(parse_route(url, options, content_type).err().unwrap().key, key, "{url} {options}");
    }
    let targets = parse_route("FILE:///var/a%20b c", "", "application/json").unwrap();
    assert_eq!(targets.events.summary, "file /var/a b c");
}

#[tokio::test]
async fn writes_one_line_for_each_record_with_its_flags() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/directory/events.ndjson");
    let mut batch = Batch::default();
    batch.push_encoded(None, &[("eventtype", "LOGIN")], b"{\"a\":\n1}\n");
    batch.push_encoded(None, &[("indoubt", "true"), ("replayed", "true")], b"{\"a\":2}");
    batch.push_encoded(None, &[("indoubt", "true")], b" { }");
    assert_eq!(send_batch(&path, batch).await, SendResult::Acknowledged);
    let expected = "{\"a\": 1}\n{\"replayed\":true,\"indoubt\":true,\"a\":2}\n{\"indoubt\":true }\n";
    assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o007, 0);
}

#[tokio::test]
async fn path_that_cannot_be_written_is_a_retried_failure() {
    let directory = tempfile::tempdir().unwrap();
    let mut batch = Batch::default();
    batch.push_encoded(None, &[], b"{}");
    let result = send_batch(directory.path(), batch).await;
    assert!(matches!(&result, SendResult::Failed(error) if error.kind == ErrorKind::NotFound), "{result:?}");
}

#[test]
fn concurrent_writers_lose_split_and_reorder_no_line_across_rotations() {
    let directory = tempfile::tempdir().unwrap();
    let file = RotatingFile { path: directory.path().join("events"), max_size: 500, max_rotated_files: None };
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let file = &file;
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(writer);
                for sequence in 0..60 {
                    let line = format!("{writer} {sequence} {}\n", "x".repeat(random.usize(..200)));
                    file.append_and_fsync(line.as_bytes()).unwrap();
                }
            });
        }
    });
    let mut next_sequences = [0; 3];
    for path in list_files(&file) {
        let content = fs::read_to_string(path).unwrap();
        assert!(content.len() <= 500 && content.ends_with('\n'));
        for line in content.lines() {
            let numbers: Vec<usize> = line.split(' ').take(2).map(|text| text.parse().unwrap()).collect();
            assert_eq!(numbers[1], next_sequences[numbers[0]]);
            next_sequences[numbers[0]] += 1;
        }
    }
    assert_eq!(next_sequences, [60; 3]);
}

#[test]
fn deletes_only_its_own_oldest_rotated_files() {
    let directory = tempfile::tempdir().unwrap();
    let file =
        RotatingFile { path: directory.path().join("events"), max_size: 2, max_rotated_files: Some(2) };
    fs::write(directory.path().join("events.0"), "from logrotate\n").unwrap();
    for line in ["1\n", "2\n", "3\n", "4\n", "5\n"] {
        file.append_and_fsync(line.as_bytes()).unwrap();
    }
    let mut contents: Vec<_> =
        list_files(&file).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    contents.sort();
    assert_eq!(contents, ["3\n", "4\n", "5\n", "from logrotate\n"]);
}

#[test]
fn starts_a_new_line_after_a_partial_one_and_recreates_a_deleted_file() {
    let directory = tempfile::tempdir().unwrap();
    let file =
        RotatingFile { path: directory.path().join("events"), max_size: 4096, max_rotated_files: None };
    fs::write(&file.path, "{\"a\"").unwrap();
    file.append_and_fsync(b"{}\n").unwrap();
    assert_eq!(fs::read_to_string(&file.path).unwrap(), "{\"a\"\n{}\n");
    fs::remove_file(&file.path).unwrap();
    file.check_writable().unwrap();
    assert!(!file.path.exists());
    file.append_and_fsync(b"{}\n").unwrap();
    assert_eq!(fs::read_to_string(&file.path).unwrap(), "{}\n");
}
