//! What is known about a file besides its descriptor.

use std::sync::atomic::Ordering::Relaxed;

use crate::fd::{FdEntry, FdMap, Pinned, Reserved};

/// What the kernel has noted about an open file.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Tag {
    #[default]
    None,
    /// The file was opened by a path, or has been looked for in the mounts.
    File(Site),
    /// The file is the stand-in for the signalfd with this id.
    Signals(u32),
}

/// Where a file is in the guest's [mount table](crate::fs).
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Site {
    /// The index of its mount, or [`HOST`](Self::HOST) or [`FOREIGN`](Self::FOREIGN).
    pub(crate) mount: u16,
    /// The point that it is, or [`NO_POINT`](Self::NO_POINT).
    pub(crate) point: u16,
    pub(crate) read_only: bool,
    /// Whether it is known to be on a mount of the host's where no file exposes memory: neither
    /// procfs nor `/dev`.
    pub(crate) is_ordinary: bool,
    /// This means something only in a [`Tag`].
    pub(crate) serving: Serving,
}

/// What a descriptor is to its file, and so which calls on it the kernel answers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Serving {
    /// The file itself. Linux can also look up a name in it.
    Plain,
    /// The file itself, but any path from it is for the resolver.
    Real,
    /// A file in a scratch, whose writes are counted.
    Metered,
    /// A directory, whose listing has to show the mounts in it.
    Listed,
    /// Another file with the same contents.
    Contents,
    /// `/dev/null`, for a directory or for `O_PATH`.
    StandIn,
}

impl Site {
    /// The mount of the host's files, for a guest that has no root of its own.
    pub(crate) const HOST: u16 = u16::MAX;
    /// The mount of a file that a confined guest has open, and that is in none of its mounts.
    pub(crate) const FOREIGN: u16 = u16::MAX - 1;
    pub(crate) const NO_POINT: u16 = u16::MAX;

    pub(crate) const ON_HOST: Self = Self {
        mount: Self::HOST,
        point: Self::NO_POINT,
        read_only: false,
        is_ordinary: false,
        serving: Serving::Plain,
    };
    pub(crate) const OUTSIDE: Self =
        Self { mount: Self::FOREIGN, read_only: true, ..Self::ON_HOST };
}

impl Tag {
    #[inline]
    pub(super) fn encode(self) -> u64 {
        u64::from_le_bytes(match self {
            Self::None => [0; 8],
            Self::File(site) => {
                let ([a, b], [c, d]) = (site.mount.to_le_bytes(), site.point.to_le_bytes());
                [a, b, c, d, 1, site.read_only.into(), site.is_ordinary.into(), site.serving as u8]
            }
            Self::Signals(id) => (2 << 32 | u64::from(id)).to_le_bytes(),
        })
    }

    #[inline]
    fn decode(word: u64) -> Self {
        use Serving::*;

        let [a, b, c, d, variant, read_only, is_ordinary, serving] = word.to_le_bytes();
        match variant {
            0 => Self::None,
            1 => Self::File(Site {
                mount: u16::from_le_bytes([a, b]),
                point: u16::from_le_bytes([c, d]),
                read_only: read_only != 0,
                is_ordinary: is_ordinary != 0,
                serving: [Plain, Real, Metered, Listed, Contents, StandIn, Real, Real]
                    [usize::from(serving & 7)],
            }),
            _ => Self::Signals(u32::from_le_bytes([a, b, c, d])),
        }
    }
}

impl Pinned<'_> {
    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        self.map.tag_of(self.index)
    }

    pub(crate) fn set_tag(&self, tag: Tag) {
        self.map.files.get_or_create(self.index as usize).tag.store(tag.encode(), Relaxed);
    }
}

impl Reserved<'_> {
    #[inline]
    pub(crate) fn set_tag(&mut self, tag: Tag) {
        self.map.expect(tag);
        self.tag = tag;
    }
}

impl FdMap {
    /// Notes that a file with this tag is about to be installed.
    #[inline]
    pub(crate) fn expect(&self, tag: Tag) {
        if let Tag::Signals(_) | Tag::File(Site { serving: Serving::StandIn, .. }) = tag {
            self.has_stand_ins.store(true, Relaxed);
        }
    }

    /// Whether the guest has ever opened a file with [`Tag::Signals`] or [`Serving::StandIn`].
    #[inline(always)]
    pub(crate) fn has_stand_ins(&self) -> bool {
        self.has_stand_ins.load(Relaxed)
    }

    /// The tag of a number's file. This takes no pin, so unless the map has one user the answer can
    /// be out of date at once.
    #[inline(always)]
    pub(crate) fn peek_tag(&self, fd: i32) -> Tag {
        let slot = self.slot(fd).ok().and_then(|word| FdEntry::decode(word.load(Relaxed)));
        let file = slot.and_then(|slot| self.files.get(slot.file as usize));
        file.map_or(Tag::None, |file| Tag::decode(file.tag.load(Relaxed)))
    }

    /// The tag of the file with this index, which must be pinned.
    #[inline]
    pub(super) fn tag_of(&self, index: u32) -> Tag {
        Tag::decode(self.files.get_or_create(index as usize).tag.load(Relaxed))
    }

    /// Pins the first open file that has this tag.
    pub(crate) fn find(&self, tag: Tag) -> Option<Pinned<'_>> {
        self.pin_all().find(|pinned| pinned.tag() == tag)
    }
}
