//! The compile cache.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use thinwall::{Isolation, Runtime, RuntimeBuilder};

fn run(builder: &RuntimeBuilder, code: i32) -> Option<i32> {
    let module = format!(
        r#"(module (import "wali" "SYS_exit" (func (param i32)))
            (func (export "_start") (call 0 (i32.const {code}))))"#
    );
    let program = builder.build().unwrap().load_bytes(module).unwrap();
    program.command().linux(Isolation::Thread).status().unwrap().code()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A cache whose entry for the program that exits with 1 holds the code of the
/// one that exits with 2, which shows whether the entry is used.
fn planted(folder: &Path) -> (RuntimeBuilder, PathBuf) {
    let mut builder = Runtime::builder();
    run(builder.cache_dir(folder), 1);
    let first = entries(folder).remove(0);
    run(&builder, 2);
    fs::rename(entries(folder).iter().find(|entry| **entry != first).unwrap(), &first).unwrap();
    (builder, first)
}

#[test]
fn an_entry_is_used_again_only_with_the_same_options() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().join("made/on/demand");
    let (mut builder, entry) = planted(&folder);
    assert_eq!(
        [&folder, &entry].map(|path| path.metadata().unwrap().mode() & 0o777),
        [0o700, 0o600]
    );
    assert_eq!(run(&builder, 1), Some(2));
    assert_eq!(run(builder.interruptible(false), 1), Some(1));
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(100), |bytes| bytes[4100] ^= 1];
    for damage in damages {
        let folder = tempfile::tempdir().unwrap();
        let (builder, entry) = planted(&folder.path().join("cache"));
        let mut bytes = fs::read(&entry).unwrap();
        damage(&mut bytes);
        fs::write(&entry, &bytes).unwrap();
        assert_eq!(run(&builder, 1), Some(1));
        assert_ne!(fs::read(&entry).unwrap(), bytes);
    }
}

#[test]
fn a_fifo_in_place_of_an_entry_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (builder, entry) = planted(&folder.path().join("cache"));
    fs::remove_file(&entry).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &entry, 0o600.into()).unwrap();
    assert_eq!(run(&builder, 1), Some(1));
    assert!(entry.is_file());
}

#[test]
fn what_others_can_write_is_not_trusted() {
    for is_folder in [true, false] {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("cache");
        let (builder, entry) = planted(&folder);
        fs::set_permissions(
            if is_folder { &folder } else { &entry },
            Permissions::from_mode(0o770),
        )
        .unwrap();
        assert_eq!(run(&builder, 1), Some(1));
    }
}

#[test]
fn a_folder_that_cannot_be_made_costs_only_time() {
    assert_eq!(run(Runtime::builder().cache_dir("/dev/null/cache"), 1), Some(1));
}

#[test]
fn a_full_cache_loses_its_oldest_entries_and_no_other_file() {
    let parent = tempfile::tempdir().unwrap();
    let (folder, mut builder) = (parent.path().join("cache"), Runtime::builder());
    run(builder.cache_dir(&folder), 1);
    let names =
        ["notes".into(), "a".repeat(64) + ".17", "b".repeat(64), "c".repeat(64), "d".repeat(64)];
    for (age, name) in (1..).zip(&names) {
        let (file, time) =
            (fs::File::create(folder.join(name)).unwrap(), UNIX_EPOCH + Duration::from_secs(age));
        file.set_len(900 << 20).unwrap();
        file.set_times(fs::FileTimes::new().set_accessed(time).set_modified(time)).unwrap();
    }
    run(&builder, 2);
    assert_eq!(names.map(|name| folder.join(name).exists()), [true, false, false, true, true]);
    assert_eq!(entries(&folder).len(), 5);
}
