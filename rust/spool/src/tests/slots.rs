//! Slots, read-only views and foreign files, on a real disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tempfile::TempDir;

use crate::tests::fixture::*;
use crate::{Slot, Slots, Spool, SpoolOptions};

fn build_spool_options() -> SpoolOptions {
    build_options(1 << 20, &["a"])
}

fn create_slots() -> (TempDir, Slots) {
    let directory = tempfile::tempdir().unwrap();
    let slots = Slots::create(directory.path().into()).unwrap();
    (directory, slots)
}

fn acquire_and_write(slots: &Slots, owner: &str) -> Slot {
    let slot = slots.acquire(owner).unwrap();
    let spool = Spool::open(&slot, &build_spool_options()).unwrap();
    commit_event(&spool, 1, &["a"]).unwrap();
    slot
}

/// Stores the events 0..200 in a spill queue, the backlog and the journal, and adds one dead letter.
fn fill_slot(slot: &Slot) {
    let spool = Spool::open(slot, &build_spool_options()).unwrap();
    let route = get_route(&spool, "a");
    route.set_failing(true);
    route.save_last_error("0 connection refused");
    for number in 0..200 {
        spool.publish(&mut build_batch(&spool, [number], &["a"]));
        if number == 99 {
            spool.compact(Duration::ZERO).unwrap();
        }
    }
    route.create_spill_queue("partition".into()).unwrap().append(&build_block(0..10)).unwrap();
    route.queue.advance(10);
    append_dead_letter(&route, 1000);
    spool.sync().unwrap();
}

/// Every file and directory below `directory`.
fn list_recursively(directory: &Path) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            paths.append(&mut list_recursively(&path));
        }
        paths.insert(path);
    }
    paths
}

fn read_files(directory: &Path) -> Vec<Vec<u8>> {
    list_recursively(directory)
        .iter()
        .filter(|path| path.is_file())
        .map(|path| fs::read(path).unwrap())
        .collect()
}

#[test]
fn each_node_acquires_its_own_slot_again() {
    let (_directory, slots) = create_slots();
    let first = acquire_and_write(&slots, "first");
    let second = acquire_and_write(&slots, "second");
    let paths = [first.path.clone(), second.path.clone()];
    assert_ne!(paths[0], paths[1]);
    assert!(slots.lock_abandoned().unwrap().is_empty());
    drop(first);
    drop(second);

    assert_eq!(slots.acquire("second").unwrap().path, paths[1]);
    assert!(!paths.contains(&slots.acquire_empty("second").unwrap().path), "a command uses neither");
}

#[test]
fn newer_format_is_left_untouched() {
    let (_directory, slots) = create_slots();
    let newer_path = acquire_and_write(&slots, "node").path;
    fs::write(newer_path.join("format"), "2\n").unwrap();
    let content = read_files(&newer_path);

    assert!(slots.lock_abandoned().unwrap().is_empty());
    assert_ne!(acquire_and_write(&slots, "node").path, newer_path);
    assert_eq!(read_files(&newer_path), content);
}

#[test]
fn only_exact_directory_names_are_slots() {
    let (directory, slots) = create_slots();
    for name in ["slot-0.bak", "slot-00", "slot-+1", "slot-", "slot-1 (copy)"] {
        fs::create_dir(directory.path().join(name)).unwrap();
        fs::write(directory.path().join(name).join("format"), "1\n").unwrap();
    }
    for name in ["slot-0.tar.gz", "slot-0"] {
        fs::write(directory.path().join(name), "archive").unwrap();
    }
    assert!(slots.list_all().unwrap().is_empty());
    assert!(slots.lock_abandoned().unwrap().is_empty());
    assert_eq!(slots.acquire("node").unwrap().path, directory.path().join("slot-1"));
    assert_eq!(slots.list_all().unwrap(), [directory.path().join("slot-1")]);
}

#[test]
fn clear_leaves_only_the_lock_file() {
    let (_directory, slots) = create_slots();
    let slot = slots.acquire("node").unwrap();
    let path = slot.path.clone();
    fill_slot(&slot);
    slot.clear().unwrap();
    assert_eq!(list_recursively(&path), BTreeSet::from([path.join("lock")]));
}

#[test]
fn foreign_files_are_ignored_and_never_deleted() {
    let (_directory, slots) = create_slots();
    let slot = slots.acquire("node").unwrap();
    let path = slot.path.clone();
    fill_slot(&slot);
    let mut directories = list_recursively(&path);
    directories.retain(|path| path.is_dir());
    directories.insert(path.clone());
    let mut foreign_files = BTreeSet::new();
    for directory in directories {
        for name in [
            "notes.txt",
            "7",
            "00000000000000ff",
            "1-0-ff.log",
            "lost+found/file",
            "0000000099-00000000000000000000-000000ff.log/file",
        ] {
            let file = directory.join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, "foreign").unwrap();
            foreign_files.insert(file);
        }
    }

    let view = Spool::open_read_only(&path, &build_spool_options()).unwrap();
    assert_eq!(count_events(&view, &get_route(&view, "a")), 200);
    let spool = Spool::open(&slot, &build_spool_options()).unwrap();
    let route = get_route(&spool, "a");
    assert_eq!(read_pending_events(&route, u64::MAX), Vec::from_iter(0..200));
    assert_eq!(route.spill_queues().len(), 1);
    route.spill_queues()[0].retire();
    deliver_events(&spool, "a");
    spool.compact(Duration::ZERO).unwrap();
    spool.sync().unwrap();
    assert_eq!(spool.corrupt_segments(), 0);
    assert!(get_route(&Spool::open(&slot, &build_spool_options()).unwrap(), "a").spill_queues().is_empty());

    slot.clear().unwrap();
    let mut remaining_files = list_recursively(&path);
    remaining_files.retain(|file| file.is_file() && !file.ends_with("lock"));
    assert_eq!(remaining_files, foreign_files);
    assert!(slots.list_readable().unwrap().is_empty());
}

#[test]
fn errors_name_the_path() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file/spool");
    fs::write(directory.path().join("file"), "").unwrap();
    let error = Slots::create(path.clone()).err().unwrap();
    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
}

#[test]
fn view_counts_transactions_without_a_marker() {
    let (_directory, slots) = create_slots();
    let slot = slots.acquire("node").unwrap();
    let spool = Spool::open(&slot, &build_spool_options()).unwrap();
    spool.publish(&mut build_batch(&spool, [1], &["a"]));
    spool.prepare(&mut build_batch(&spool, [2, 3], &["a"])).unwrap();
    let view = Spool::open_read_only(&slot.path, &build_spool_options()).unwrap();
    let stats = view.count_backlog(&view.routes(), None).unwrap()[0];
    assert_eq!(stats.events, 3);
    assert_eq!(stats.since, Some(1));
}

#[test]
fn view_reports_gaps_and_writes_nothing() {
    let (_directory, slots) = create_slots();
    let slot = slots.acquire("node").unwrap();
    fill_slot(&slot);
    let journal = Vec::from_iter(list_recursively(&slot.path.join("journal")));
    let newest = journal.last().unwrap();
    fs::write(newest, vec![0; fs::read(newest).unwrap().len()]).unwrap();
    fs::remove_file(&journal[0]).unwrap();
    fs::remove_dir_all(slot.path.join("routes/0/parked")).unwrap();
    let content = read_files(&slot.path);

    for _ in 0..2 {
        let view = Spool::open_read_only(&slot.path, &build_spool_options()).unwrap();
        count_events(&view, &get_route(&view, "a"));
        assert_eq!(view.corrupt_segments(), 3);
    }
    assert_eq!(read_files(&slot.path), content);
    assert_eq!(Spool::open(&slot, &build_spool_options()).unwrap().new_corrupt_segments(), 3);
    assert_eq!(Spool::open_read_only(&slot.path, &build_spool_options()).unwrap().corrupt_segments(), 3);
}

#[test]
fn view_of_a_running_spool_raises_no_alarm() {
    let (_directory, slots) = create_slots();
    let slot = slots.acquire("node").unwrap();
    let spool = Spool::open(&slot, &build_spool_options()).unwrap();
    get_route(&spool, "a").set_failing(true);
    let is_finished = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..60 {
                spool.publish(&mut build_batch(&spool, 0..50, &["a"]));
                run_maintenance(&spool);
                if round % 3 == 0 {
                    deliver_events(&spool, "a");
                }
            }
            is_finished.store(true, Relaxed);
        });
        for _ in 0..5000 {
            let view = Spool::open_read_only(&slot.path, &build_spool_options()).unwrap();
            count_events(&view, &get_route(&view, "a"));
            assert_eq!(view.corrupt_segments(), 0);
            if is_finished.load(Relaxed) {
                break;
            }
        }
    });
}

#[test]
fn stored_format_1_spool_opens_whole() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../src-test/spool-format-1/slot-0");
    let options = SpoolOptions { event_time: |_| 0, ..build_options(1 << 30, &[]) };
    let view = Spool::open_read_only(&path, &options).unwrap();
    let routes = view.routes();
    let counts: Vec<_> =
        view.count_backlog(&routes, None).unwrap().iter().map(|stats| stats.events).collect();
    assert_eq!(counts, [12, 23]);
    assert_eq!(routes[0].spill_queues().len(), 1);
    assert_eq!(routes[0].dead_letters.count(), 1);
    assert_eq!(view.corrupt_segments(), 0);
}
