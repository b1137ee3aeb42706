//! Follows a path a name at a time, as Linux would.

use std::borrow::Cow;
use std::ffi::CString;
use std::mem;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{self, FileType, Mode};
use thinwall_abi::Errno;
use thinwall_abi::consts::*;
use thinwall_abi::layout::OpenHow;

use super::lookup::Link;
use super::place::PIN;
use super::resolver::c_string;
use super::table::names;
use super::{Located, Place, Resolver, Rules, bits, has, open_or_reuse, proc_guard, writes};
use crate::fd::Site;
use crate::sys::{self, errno};

/// Linux's limit on the links in one path.
pub(super) const MAX_LINKS: u32 = 40;

/// How often a walk asks Linux to take all the rest. Each time costs as much as the rest is long.
const SHORTCUTS: u32 = 6;

/// How a walk ends.
pub(super) enum End<'a> {
    /// Linux has opened the file in the way that was asked for.
    Opened(OwnedFd, Site),
    /// At a file. If the path ended in a name of its own, that name and its directory come with it.
    Found(Place<'a>, Option<Located<'a>>),
    /// At a last name that this directory lacks.
    Missing(Place<'a>, CString),
}

pub(super) struct Walk<'a, 'h> {
    resolver: Resolver<'a, 'h>,
    rules: Rules,
    here: Place<'a>,
    /// The way that it has come: each directory, and the name that was taken there. A descriptor is
    /// kept only for the first and the last; the others are found again by their names.
    trail: Vec<(Option<Place<'a>>, Vec<u8>)>,
    links: u32,
    shortcuts: u32,
}

/// Where the first name at or after `from` lies.
fn next_name(text: &[u8], from: usize) -> Range<usize> {
    let start = from + text[from..].iter().take_while(|byte| **byte == b'/').count();
    start..start + text[start..].iter().take_while(|byte| **byte != b'/').count()
}

impl<'a, 'h> Walk<'a, 'h> {
    pub(super) fn new(resolver: Resolver<'a, 'h>, start: Place<'a>, rules: Rules) -> Self {
        Self { resolver, rules, here: start, trail: Vec::new(), links: 0, shortcuts: SHORTCUTS }
    }

    fn has(&self, resolve: i32) -> bool {
        self.rules.resolve & resolve != 0
    }

    /// Follows `path` from the start, whether or not it begins with a slash.
    pub(super) fn run(mut self, path: &[u8], how: Option<OpenHow>) -> Result<End<'a>, Errno> {
        let (mut text, mut at) = (Cow::Borrowed(path), 0);
        loop {
            self.resolver.stop.check().map_err(|_| Errno::EINTR)?;
            let range = next_name(&text, at);
            if range.is_empty() {
                if at < text.len() && !self.here.kind()?.is_dir() {
                    return Err(Errno::ENOTDIR);
                }
                return Ok(End::Found(self.here, None));
            } else if let Some(end) = how.and_then(|how| self.shortcut(&text[range.start..], how)) {
                return end;
            }
            at = range.end;
            let (name, rest) = (&text[range.clone()], &text[at..]);
            if let b"." | b".." = name {
                self.resolver.check_searchable(&self.here)?;
                let mut levels = name.len() - 1;
                while levels > 0 && text[next_name(&text, at)] == *b".." {
                    (levels, at) = (levels + 1, next_name(&text, at).end);
                }
                self.up(levels)?;
                continue;
            }
            let is_last = next_name(&text, at).is_empty();
            let child = self.resolver.child(&self.here, name);
            let creates = is_last && how.is_some_and(|how| has(how, O_CREAT));
            let child = match child {
                Ok(_) | Err(Errno::ENOENT) if creates && !rest.is_empty() => {
                    return Err(Errno::EISDIR);
                }
                Err(Errno::ENOENT) if is_last => {
                    return Ok(End::Missing(self.here, c_string(&text[range.start..])?));
                }
                child => child?,
            };
            self.check_same_mount(&child)?;
            match child.kind()? {
                FileType::Symlink if self.rules.follows || !rest.is_empty() => {
                    if let Some(target) = self.follow(&child, name)? {
                        (text, at) = ([&target, rest].concat().into(), 0);
                    }
                }
                _ if rest.is_empty() => {
                    return Ok(End::Found(child, Some(Located::Name(self.here, c_string(name)?))));
                }
                FileType::Directory => self.down(child, name),
                _ => return Err(Errno::ENOTDIR),
            }
        }
    }

    /// Has Linux open all the rest, if that is sure to stay in this one directory of the host's.
    /// Returns `None`, having done nothing, if the walk has to go on.
    fn shortcut(&mut self, rest: &[u8], how: OpenHow) -> Option<Result<End<'a>, Errno>> {
        let Resolver { files, fds, stop, .. } = self.resolver;
        let (directory, site) = (self.here.real()?, self.here.site);
        let is_for_linux = files.table.mount(site).is_some_and(|mount| {
            let only_pins = has(how, O_PATH) && !files.is_rooted;
            let only_reads = !writes(how) && !has(how, O_CREAT);
            if mount.scratch.is_some() { only_pins } else { only_reads || !site.read_only }
        });
        if !is_for_linux
            || self.shortcuts == 0
            || !sys::has_openat2()
            || files.table.children(site.point).next().is_some()
            || !(site.is_ordinary || proc_guard::is_ordinary(directory))
        {
            return None;
        }
        self.shortcuts -= 1;
        let resolve = self.rules.resolve & RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH | RESOLVE_NO_XDEV;
        let rest = c_string(rest).ok()?;
        let opened = open_or_reuse(fds.map(), OpenHow { resolve: bits(resolve), ..how }, |how| {
            sys::openat2(stop, directory.as_raw_fd(), &rest, &how).unwrap_or(Err(Errno::EAGAIN))
        });
        match opened {
            Err(Errno::EXDEV | Errno::EAGAIN | Errno::ENAMETOOLONG) => None,
            opened => {
                let site = Site { point: Site::NO_POINT, is_ordinary: true, ..site };
                Some(opened.map(|file| End::Opened(file, site)))
            }
        }
    }

    fn down(&mut self, child: Place<'a>, name: &[u8]) {
        if let [_, .., (last, _)] = &mut self.trail[..] {
            last.take_if(|last| last.fd().is_some());
        }
        self.trail.push((Some(mem::replace(&mut self.here, child)), name.to_vec()));
    }

    /// Takes `..` this many times.
    fn up(&mut self, levels: usize) -> Result<(), Errno> {
        if levels > self.trail.len() && self.has(RESOLVE_BENEATH) {
            return Err(Errno::EXDEV);
        } else if levels > self.trail.len() && !self.has(RESOLVE_IN_ROOT) {
            let above = levels - self.trail.len();
            self.up(self.trail.len())?;
            match self.here.real().filter(|_| self.here.site.mount == Site::HOST) {
                Some(_) => return (0..above).try_for_each(|_| self.up_on_host()),
                None => return self.trace_from_root().and_then(|()| self.back(above)),
            }
        }
        self.back(levels)
    }

    fn up_on_host(&mut self) -> Result<(), Errno> {
        let parent = fs::openat(self.here.fd().ok_or(Errno::EIO)?, c"..", PIN, Mode::empty());
        self.go_to(Place::new(Site::ON_HOST, parent.map_err(errno)?))
    }

    /// Makes the trail the way from the root, for a walk that goes above its start.
    fn trace_from_root(&mut self) -> Result<(), Errno> {
        let path = self.resolver.path(&self.here)?;
        self.trail = names(&path).map(|name| (None, name.to_vec())).collect();
        if let Some((first, _)) = self.trail.first_mut() {
            *first = Some(self.resolver.root(self.here.site.mount == Site::HOST)?);
        }
        Ok(())
    }

    /// Goes back along the trail, at most to its start.
    fn back(&mut self, levels: usize) -> Result<(), Errno> {
        let depth = self.trail.len().saturating_sub(levels);
        let Some(way) = self.trail.get(..=depth) else { return Ok(()) };
        let kept = way.iter().rposition(|(directory, _)| directory.is_some()).unwrap_or(0);
        let mut directory = way[kept].0.clone().ok_or(Errno::EIO)?;
        for (_, name) in &way[kept..depth] {
            directory = self.resolver.child(&directory, name)?;
            // It has been replaced since the walk came through it.
            if !directory.kind()?.is_dir() {
                return Err(Errno::ENOENT);
            }
        }
        self.trail.truncate(depth);
        self.go_to(directory)
    }

    fn go_to(&mut self, place: Place<'a>) -> Result<(), Errno> {
        self.check_same_mount(&place).map(|()| self.here = place)
    }

    /// Enforces `RESOLVE_NO_XDEV`.
    fn check_same_mount(&self, next: &Place<'_>) -> Result<(), Errno> {
        let device = |fd| fs::fstat(fd).map(|stat| stat.st_dev);
        let crosses = || {
            next.site.mount != self.here.site.mount
                || self.here.real().zip(next.real()).is_some_and(|(a, b)| device(a) != device(b))
        };
        if self.has(RESOLVE_NO_XDEV) && crosses() { Err(Errno::EXDEV) } else { Ok(()) }
    }

    /// Follows a symlink in this directory. Returns the text to go on with from here, or `None` if
    /// the link has led straight to a file.
    fn follow(&mut self, link: &Place<'a>, name: &[u8]) -> Result<Option<Vec<u8>>, Errno> {
        self.links += 1;
        if self.links > MAX_LINKS || self.has(RESOLVE_NO_SYMLINKS) {
            return Err(Errno::ELOOP);
        }
        match self.resolver.follow(&self.here, name, link, self.rules)? {
            Link::Text(target) if target.is_empty() => Err(Errno::ENOENT),
            Link::Text(target) if target[0] != b'/' => Ok(Some(target)),
            Link::Text(_) if self.has(RESOLVE_BENEATH) => Err(Errno::EXDEV),
            Link::Text(target) if self.has(RESOLVE_IN_ROOT) => {
                self.back(self.trail.len()).map(|()| Some(target))
            }
            Link::Text(target) => {
                self.trail.clear();
                self.go_to(self.resolver.root(self.here.site.mount == Site::HOST)?)?;
                Ok(Some(target))
            }
            Link::Magic(_) if self.has(RESOLVE_NO_MAGICLINKS) => Err(Errno::ELOOP),
            Link::Magic(_) if self.has(RESOLVE_BENEATH | RESOLVE_IN_ROOT) => Err(Errno::EXDEV),
            Link::Magic(file) => {
                self.trail.clear();
                self.go_to(file).map(|()| None)
            }
        }
    }
}
