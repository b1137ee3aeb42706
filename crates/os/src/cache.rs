//! Compiled code on disk.
//!
//! An entry is named by the SHA-256 of everything that affects its code. It
//! holds that code, followed by its CRC-32.
//!
//! What is read can be trusted to be what was stored: only this user can write to the directory,
//! and damage is caught by the checksum.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use sha2::{Digest, Sha256};

use crate::{check_file_size, is_private, private_directory};

/// Beyond this many bytes, the entries that were used longest ago are removed.
const CAPACITY: u64 = 2 << 30;

/// The place of one module in the cache, whether or not its file exists yet.
pub struct Entry {
    /// Held open, so that the directory that was checked is the one that is used.
    directory: File,
    name: String,
}

/// Feeds any [`Hash`] value to SHA-256.
struct KeyHasher(Sha256);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(*self.0.clone().finalize().first_chunk().expect("a digest has 32 bytes"))
    }
}

impl Entry {
    /// Opens the cache, and names the entry for `key`. Fails if the directory cannot be made, or
    /// cannot be trusted.
    pub fn open(directory: &Path, key: impl Hash) -> io::Result<Self> {
        let directory = private_directory(directory)?;
        let mut hasher = KeyHasher(Sha256::new());
        key.hash(&mut hasher);
        Ok(Self { directory, name: format!("{:x}", hasher.0.finalize()) })
    }

    fn open_file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        // With `NONBLOCK`, a FIFO in an entry's place reads as empty.
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(fs::openat(&self.directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Waits until no other process is making this entry. Dropping the file lets the next one in.
    /// Entries share 256 such files, so that none ever has to be removed.
    pub fn lock(&self) -> io::Result<File> {
        let file = self.open_file(&format!("{}.lock", &self.name[..2]), OFlags::CREATE)?;
        file.lock().map(|()| file)
    }

    /// What has been stored, unless that is missing or damaged.
    pub fn read(&self) -> Option<Vec<u8>> {
        // Read and not mapped: a mapped file could still change, or shrink, under running code.
        let mut bytes = Vec::new();
        let mut file = self.open_file(&self.name, OFlags::RDONLY).ok().filter(is_private)?;
        file.read_to_end(&mut bytes).ok()?;
        let (code, checksum) = bytes.split_last_chunk()?;
        let len = (crc32fast::hash(code) == u32::from_le_bytes(*checksum)).then_some(code.len())?;
        bytes.truncate(len);
        Some(bytes)
    }

    /// Writes the entry as a draft and renames that, so other processes see either no entry or a
    /// complete one.
    pub fn store(&self, code: &[u8]) -> io::Result<()> {
        check_file_size(code.len() as u64 + 4)?;
        let draft = format!("{}.{}", self.name, rustix::thread::gettid().as_raw_pid());
        let mut file = self.open_file(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        let stored = file
            .write_all(code)
            .and_then(|()| file.write_all(&crc32fast::hash(code).to_le_bytes()))
            .and_then(|()| Ok(fs::renameat(&self.directory, &draft, &self.directory, &self.name)?));
        if stored.is_err() {
            fs::unlinkat(&self.directory, &draft, AtFlags::empty())?;
        }
        stored.and_then(|()| self.evict())
    }

    /// Removes the entries that were used longest ago, until the others fit in [`CAPACITY`]. Drafts
    /// that a killed process has left count too. Files that are not Thinwall's do not.
    fn evict(&self) -> io::Result<()> {
        let mut others = Vec::new();
        for file in Dir::read_from(&self.directory)? {
            let name = file?.file_name().to_owned();
            let hash = name.to_bytes().split(|byte| *byte == b'.').next().unwrap_or_default();
            if hash.len() == self.name.len()
                && hash.iter().all(u8::is_ascii_hexdigit)
                && hash != self.name.as_bytes()
                && let Ok(status) = fs::statat(&self.directory, &name, AtFlags::SYMLINK_NOFOLLOW)
            {
                others.push((
                    status.st_atime.max(status.st_mtime),
                    status.st_size.unsigned_abs(),
                    name,
                ));
            }
        }
        others.sort();
        let mut total = 0;
        for (_, size, name) in others.iter().rev() {
            total += size;
            if total > CAPACITY {
                // Another process may have been quicker.
                let _ = fs::unlinkat(&self.directory, name, AtFlags::empty());
            }
        }
        Ok(())
    }
}
