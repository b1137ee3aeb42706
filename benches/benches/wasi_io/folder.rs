//! The files on which the loads work.

use std::fs::{self, File};

use tempfile::TempDir;

/// Reads and writes start over after so many, which keeps the files small and in the page cache.
pub(crate) const CALLS_PER_PASS: u32 = 256;
pub(crate) const BLOCK: usize = 4096;
pub(crate) const INPUT_SIZE: usize = CALLS_PER_PASS as usize * BLOCK;
/// How many files are listed, and how many descriptors are polled.
pub(crate) const MANY: usize = 1000;

/// Makes the folder that every contender works in.
pub(crate) fn create() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for name in ["a/b/c", "listing"] {
        fs::create_dir_all(path(name)).unwrap();
    }
    for name in ["input", "a/b/c/input", "output"] {
        fs::write(path(name), vec![0; INPUT_SIZE]).unwrap();
    }
    for index in 0..MANY {
        File::create(path(&format!("listing/file-{index:04}"))).unwrap();
    }
    folder
}
