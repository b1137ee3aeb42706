//! What is known about a file besides its descriptor.

use std::sync::atomic::Ordering::Relaxed;

use crate::fd::{FdMap, Pinned, Reserved};

/// What the kernel has noted about an open file.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Tag {
    #[default]
    None,
    /// The file is on a mount where no file exposes memory: neither procfs nor `/dev`.
    Ordinary,
    /// The file is the stand-in for the signalfd with this id, which has 31 bits.
    Signals(u32),
}

impl Tag {
    #[inline]
    pub(super) fn encode(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Ordinary => 1,
            Self::Signals(id) => id + 2,
        }
    }
}

impl Pinned<'_> {
    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        match self.map.files.get_or_create(self.index as usize).tag.load(Relaxed) {
            0 => Tag::None,
            1 => Tag::Ordinary,
            word => Tag::Signals(word - 2),
        }
    }

    pub(crate) fn set_tag(&self, tag: Tag) {
        self.map.files.get_or_create(self.index as usize).tag.store(tag.encode(), Relaxed);
    }
}

impl Reserved<'_> {
    #[inline]
    pub(crate) fn set_tag(&mut self, tag: Tag) {
        if let Tag::Signals(_) = tag {
            self.map.has_signalfds.store(true, Relaxed);
        }
        self.tag = tag;
    }
}

impl FdMap {
    /// Whether the guest has ever had a file with [`Tag::Signals`].
    #[inline(always)]
    pub(crate) fn has_signalfds(&self) -> bool {
        self.has_signalfds.load(Relaxed)
    }

    /// Pins the first open file that has this tag.
    pub(crate) fn find(&self, tag: Tag) -> Option<Pinned<'_>> {
        let mut pins = self.list().into_iter().filter_map(|(number, _)| self.pin(number).ok());
        pins.find(|pinned| pinned.tag() == tag)
    }
}
