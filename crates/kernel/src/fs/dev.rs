//! The minimal `/dev`: the devices that nearly any program counts on, and that can do no harm.

use rustix::fs::{self, CWD, FileType, Stat};
use thinwall_abi::Errno;

use super::Node;
use super::lookup::pin;

/// Each device's name and its minor number. The major number of all is 1.
pub(super) const DEVICES: [(&str, u32); 5] =
    [("full", 7), ("null", 3), ("random", 8), ("urandom", 9), ("zero", 5)];

/// The symlinks, which only a Linux guest has, and their targets.
pub(super) const LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

/// The names in `/dev`.
pub(super) fn names(has_links: bool) -> impl Iterator<Item = &'static str> {
    let links = LINKS.iter().map(|(name, _)| *name).filter(move |_| has_links);
    DEVICES.iter().map(|(name, _)| *name).chain(links)
}

/// A device is the host's own.
pub(super) fn lookup(name: &[u8], has_links: bool) -> Result<(Node<'static>, FileType), Errno> {
    match names(has_links).position(|own| own.as_bytes() == name) {
        None => Err(Errno::ENOENT),
        Some(index) => match index.checked_sub(DEVICES.len()) {
            Some(link) => Ok((Node::Dev(Some(link)), FileType::Symlink)),
            None => pin(CWD, &[b"/dev/", name].concat()),
        },
    }
}

/// The name of a file that is one of these devices.
pub(super) fn name_of(stat: &Stat) -> Option<&'static str> {
    let (name, _) = DEVICES.iter().find(|(_, minor)| stat.st_rdev == fs::makedev(1, *minor))?;
    FileType::from_raw_mode(stat.st_mode).is_char_device().then_some(name)
}

/// Whether a file is one of these devices, which can be written even on a read-only mount.
pub(super) fn is_harmless(stat: &Stat) -> bool {
    name_of(stat).is_some()
}
