//! `mmap` and its family, against a model with one entry for each page.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::wasmtime::Config;
use thinwall::{Bounds, Errno, Syscall};
use thinwall_tests::{Puppet, Stage, alone, seeded, strategies};

const PAGE: i64 = 4096;
/// The first page that the allocator may choose.
const LOWEST: i64 = 16;
const READ_WRITE: i32 = PROT_READ | PROT_WRITE;
const ANONYMOUS: i32 = MAP_PRIVATE | MAP_ANONYMOUS;
/// In pages: what the memory starts with, and the most that it can have.
const INITIAL: i64 = 16;
const LIMIT: i64 = 96;
const FILE_PAGES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Contents {
    /// The page's first byte.
    Private(u8),
    /// A page of the file, and which call mapped it.
    Shared { page: usize, mapping: usize },
}

#[derive(Clone, Copy, Debug)]
struct Page {
    protection: i32,
    contents: Contents,
}

/// Addresses and lengths are in pages.
#[derive(Clone, Debug)]
enum Op {
    Map { fixed: Option<(i64, i32)>, len: i64, protection: i32, shared: bool },
    Unmap(i64, i64),
    Protect(i64, i64, i32),
    Discard(i64, i64),
    Remap { at: i64, len: i64, new_len: i64, may_move: bool },
    Write(i64, u8),
}

fn ops() -> impl Strategy<Value = Op> {
    let (at, len) = (1..LIMIT + 4, 1..12_i64);
    let protection = prop::sample::select(vec![PROT_NONE, PROT_READ, READ_WRITE, READ_WRITE]);
    let fixed = (at.clone(), prop::sample::select(vec![MAP_FIXED, MAP_FIXED_NOREPLACE]));
    prop_oneof![
        4 => (prop::option::weighted(0.3, fixed), len.clone(), protection.clone(), any::<bool>())
            .prop_map(|(fixed, len, protection, shared)| Op::Map { fixed, len, protection, shared }),
        3 => (at.clone(), len.clone()).prop_map(|(at, len)| Op::Unmap(at, len)),
        1 => (at.clone(), len.clone(), protection).prop_map(|(at, len, to)| Op::Protect(at, len, to)),
        1 => (at.clone(), len.clone()).prop_map(|(at, len)| Op::Discard(at, len)),
        4 => (at.clone(), 1..5_i64, len, prop::bool::weighted(0.8))
            .prop_map(|(at, len, new_len, may_move)| Op::Remap { at, len, new_len, may_move }),
        6 => (at, 1..=255_u8).prop_map(|(at, byte)| Op::Write(at, byte)),
    ]
}

struct Model {
    pages: BTreeMap<i64, Page>,
    file: [u8; FILE_PAGES],
    mappings: usize,
}

impl Model {
    fn is_free(&self, range: Range<i64>) -> bool {
        self.pages.range(range).next().is_none()
    }

    fn has_room(&self, len: i64, end: i64) -> bool {
        (LOWEST..=end - len).any(|start| self.is_free(start..start + len))
    }

    fn unmap(&mut self, range: Range<i64>) {
        self.pages.retain(|at, _| !range.contains(at));
    }

    /// The page that follows `page` at this distance in the same mapping.
    fn later(page: Page, distance: i64) -> Page {
        let contents = match page.contents {
            Contents::Private(_) => Contents::Private(0),
            Contents::Shared { page, mapping } => {
                Contents::Shared { page: page + usize::try_from(distance).unwrap(), mapping }
            }
        };
        Page { contents, ..page }
    }

    /// Checks an address that the allocator chose. The memory may have grown
    /// only if nothing that was freed had room.
    fn check_choice(&self, result: Result<i64, Errno>, len: i64, sizes: [i64; 2]) -> Option<i64> {
        assert!(
            sizes[1] == sizes[0] || !self.has_room(len, sizes[0]),
            "a freed range was not reused"
        );
        let Ok(address) = result else {
            assert!(result == Err(Errno::ENOMEM) && !self.has_room(len, LIMIT), "{result:?}");
            return None;
        };
        let at = address / PAGE;
        assert!(
            address % PAGE == 0
                && at >= LOWEST
                && at + len <= sizes[1]
                && self.is_free(at..at + len)
        );
        Some(at)
    }

    fn map(&mut self, guest: &mut Puppet<'_, '_>, op: &Op) {
        let Op::Map { fixed, len, protection, shared } = *op else { unreachable!() };
        let (at, placement) = fixed.unwrap_or_default();
        let flags = placement | if shared { MAP_SHARED } else { ANONYMOUS };
        let before = guest.size() / PAGE;
        let result = guest.mmap(at * PAGE, len * PAGE, protection, flags, 0);
        let at = match placement {
            0 => self.check_choice(result, len, [before, guest.size() / PAGE]),
            MAP_FIXED_NOREPLACE if !self.is_free(at..at + len) => {
                return assert_eq!(result, Err(Errno::EEXIST));
            }
            _ if at + len > LIMIT => return assert_eq!(result, Err(Errno::ENOMEM)),
            _ => Some(at).inspect(|_| assert_eq!(result, Ok(at * PAGE))),
        };
        self.mappings += 1;
        let contents = match shared {
            true => Contents::Shared { page: 0, mapping: self.mappings },
            false => Contents::Private(0),
        };
        let first = Page { protection, contents };
        self.pages.extend(
            at.into_iter().flat_map(|at| (0..len).map(move |n| (at + n, Self::later(first, n)))),
        );
    }

    fn remap(&mut self, guest: &mut Puppet<'_, '_>, op: &Op) {
        let Op::Remap { at, len, new_len, may_move } = *op else { unreachable!() };
        let before = guest.size() / PAGE;
        let result =
            guest.call(Syscall::mremap, &[at * PAGE, len * PAGE, new_len * PAGE, may_move.into()]);
        let Some(&first) = self.pages.get(&at) else {
            return assert_eq!(result, Err(Errno::EFAULT));
        };
        if new_len <= len {
            self.unmap(at + new_len..at + len);
            return assert_eq!(result, Ok(at * PAGE));
        }
        let continues = |n| {
            let (page, expected) = (self.pages.get(&(at + n))?, Self::later(first, n));
            let is_same = Self::later(*page, 0).contents == expected.contents;
            (is_same && page.protection == first.protection).then_some(*page)
        };
        let Some(old) = (0..len).map(continues).collect::<Option<Vec<_>>>() else {
            return assert_eq!(result, Err(Errno::EFAULT));
        };
        let to = if at + new_len <= LIMIT && self.is_free(at + len..at + new_len) {
            assert_eq!(result, Ok(at * PAGE));
            at
        } else if may_move {
            let Some(to) = self.check_choice(result, new_len, [before, guest.size() / PAGE]) else {
                return;
            };
            to
        } else {
            return assert_eq!(result, Err(Errno::ENOMEM));
        };
        self.unmap(at..at + len);
        self.mappings += 1;
        let pages = old.into_iter().chain((len..new_len).map(|n| Self::later(first, n)));
        for (at, mut page) in (to..).zip(pages) {
            if let Contents::Shared { mapping, .. } = &mut page.contents {
                *mapping = self.mappings;
            }
            self.pages.insert(at, page);
        }
    }

    fn apply(&mut self, guest: &mut Puppet<'_, '_>, op: &Op) {
        let whole = |mapped: usize, len| match i64::try_from(mapped) {
            Ok(mapped) if mapped == len => Ok(0),
            _ => Err(Errno::ENOMEM),
        };
        match *op {
            Op::Map { .. } => self.map(guest, op),
            Op::Remap { .. } => self.remap(guest, op),
            Op::Unmap(at, len) => {
                assert_eq!(guest.call(Syscall::munmap, &[at * PAGE, len * PAGE]), Ok(0));
                self.unmap(at..at + len);
            }
            Op::Protect(at, len, protection) => {
                let change = |at| self.pages.get_mut(&at).map(|page| page.protection = protection);
                let expected = whole((at..at + len).map_while(change).count(), len);
                assert_eq!(
                    guest.call(Syscall::mprotect, &[at * PAGE, len * PAGE, protection.into()]),
                    expected
                );
            }
            Op::Discard(at, len) => {
                let mapped = self
                    .pages
                    .range_mut(at..at + len)
                    .map(|(_, page)| *page = Self::later(*page, 0));
                let expected = whole(mapped.fold(0, |count, ()| count + 1), len);
                assert_eq!(
                    guest.call(Syscall::madvise, &[at * PAGE, len * PAGE, MADV_DONTNEED.into()]),
                    expected
                );
            }
            Op::Write(at, _) if at * PAGE >= guest.size() => {}
            Op::Write(at, byte) => {
                let page = self.pages.get_mut(&at).filter(|page| page.protection == READ_WRITE);
                assert_eq!(guest.store(at * PAGE, byte).is_ok(), page.is_some());
                match page.map(|page| &mut page.contents) {
                    Some(Contents::Private(contents)) => *contents = byte,
                    Some(Contents::Shared { page, .. }) => self.file[*page] = byte,
                    None => {}
                }
            }
        }
    }

    /// Linux's own list must show each page as the model has it: mapped
    /// throughout, and never executable.
    fn check(&self, guest: &mut Puppet<'_, '_>) {
        let base = i64::try_from(guest.base()).unwrap();
        let mut permissions = Vec::new();
        for line in fs::read_to_string("/proc/self/maps").unwrap().lines() {
            let fields: Vec<_> = line.splitn(4, ['-', ' ']).collect();
            let [start, end] = [0, 1]
                .map(|n| i64::from_str_radix(fields[n], 16).map_or(0, |at| (at - base) / PAGE));
            let access = &line.split(' ').nth(1).unwrap()[..3];
            permissions.extend((start.max(0)..end.min(LIMIT)).map(|_| access.to_owned()));
        }
        // What lies beyond the memory's size is the strategy's business.
        let size = guest.size() / PAGE;
        assert_eq!(permissions.len(), usize::try_from(LIMIT).unwrap());
        permissions.truncate(size.try_into().unwrap());
        let expected = (0..size).map(|at| match self.pages.get(&at).map(|page| page.protection) {
            Some(READ_WRITE) => "rw-",
            Some(PROT_READ) => "r--",
            _ => "---",
        });
        assert_eq!(permissions, expected.collect::<Vec<_>>());

        for (at, page) in self.pages.iter().filter(|(_, page)| page.protection != PROT_NONE) {
            let expected = match page.contents {
                Contents::Private(byte) => byte,
                Contents::Shared { page, .. } => self.file[page],
            };
            assert_eq!(guest.load(at * PAGE).unwrap(), expected, "page {at}");
        }
    }
}

#[test]
fn the_allocator_agrees_with_a_model() {
    // Alone, so that other tests do not change the list of mappings while it is read.
    alone(|| {
        for (&bounds, memory) in strategies().iter().flat_map(|b| [(b, "1 6"), (b, "1 6 shared")]) {
            let stage = Stage::with_bounds(bounds, memory);
            let test = |ops: Vec<Op>| {
                let file = tempfile::tempfile().unwrap();
                file.set_len(FILE_PAGES as u64 * 4096).unwrap();
                let mut kernel = Kernel::builder();
                let written = stage.run(kernel.fd(0, file.try_clone().unwrap()), move |guest| {
                    let initial = Page { protection: READ_WRITE, contents: Contents::Private(0) };
                    let pages = (0..INITIAL).map(|at| (at, initial)).collect();
                    let mut model = Model { pages, file: [0; _], mappings: 0 };
                    for op in &ops {
                        model.apply(guest, op);
                        model.check(guest);
                    }
                    model.file
                });
                for (page, byte) in (0..).zip(written) {
                    assert_eq!(first_byte(&file, page), byte);
                }
                Ok(())
            };
            TestRunner::new(seeded(if bounds == Bounds::default() { 40 } else { 8 }))
                .run(&prop::collection::vec(ops(), 1..120), test)
                .unwrap();
        }
    });
}

fn first_byte(file: &File, page: u64) -> u8 {
    let mut byte = [0];
    file.read_exact_at(&mut byte, page * 4096).unwrap();
    byte[0]
}

#[test]
fn nothing_becomes_executable() {
    Stage::usual().run(&Kernel::builder(), |guest| {
        let shared = guest.mmap(0, PAGE, PROT_EXEC, MAP_SHARED | MAP_ANONYMOUS, -1).unwrap();
        guest.call(Syscall::mprotect, &[0, PAGE, PROT_EXEC.into()]).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        for address in [0, shared] {
            let end = format!("-{:x} r--", guest.base() + usize::try_from(address + PAGE).unwrap());
            assert!(maps.contains(&end), "{end} is not in {maps}");
        }
    });
}

#[test]
fn pages_from_memory_grow_are_never_handed_out() {
    Stage::usual().run(&Kernel::builder(), |guest| {
        guest.mmap(0, PAGE, READ_WRITE, ANONYMOUS, -1).unwrap();
        let own = i64::from(guest.grow(2)) << 16;
        guest.store(own, 9).unwrap();
        assert!(guest.mmap(0, 4 << 20, READ_WRITE, ANONYMOUS, -1).unwrap() >= own + (2 << 16));
        assert_eq!(guest.load(own).unwrap(), 9);
    });
}

#[test]
fn a_failed_fixed_mapping_leaves_the_old_one() {
    Stage::usual().run(&Kernel::builder(), |guest| {
        guest.store(PAGE, 9).unwrap();
        let unmappable = guest.open("/dev/null", O_RDONLY).unwrap();
        assert_eq!(
            guest.mmap(PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, unmappable),
            Err(Errno::ENODEV)
        );
        assert_eq!(guest.load(PAGE).unwrap(), 9);
    });
}

#[test]
fn addresses_reach_as_far_as_in_a_32_bit_process() {
    Stage::with_bounds(Bounds::default(), "1").run(&Kernel::builder(), |guest| {
        let last = (1 << 32) - 3 * PAGE;
        assert_eq!(guest.mmap(last, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1), Ok(last));
        assert_eq!(guest.call(Syscall::getrandom, &[last, PAGE]), Ok(PAGE));
        assert_eq!(
            guest.mmap(last, 2 * PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1),
            Err(Errno::ENOMEM)
        );
    });
}

#[test]
fn a_guest_cannot_use_up_the_mappings_of_the_host() {
    alone(|| {
        let limit: usize =
            fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
        // Neighbours with equal permissions that Linux still cannot merge.
        let split = move |guest: &mut Puppet<'_, '_>| {
            let start = guest.mmap(0, 1 << 30, PROT_NONE, ANONYMOUS, -1).unwrap();
            let open = |n: &i64| {
                let page = start + (n ^ 1) * PAGE;
                let opened =
                    guest.call(Syscall::mprotect, &[page, PAGE, READ_WRITE.into()]).is_ok();
                opened && guest.store(page, 1).is_ok()
            };
            let opened = (0..1 << 17).take_while(open).count();
            let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
            assert!(mappings < limit / 8 * 7, "{mappings} of {limit}");
            assert!(opened >= (limit / 2).min(1 << 17), "{opened}");
        };
        // The second guest finds that the first has made room again.
        for _ in 0..2 {
            Stage::usual().run(&Kernel::builder(), split);
        }
    });
}

#[test]
fn the_copy_on_write_image_of_a_stock_engine_cannot_be_replaced() {
    Stage::new(Config::new(), "1").run(&Kernel::builder(), |guest| {
        assert_eq!(guest.call(Syscall::munmap, &[PAGE, PAGE]), Err(Errno::EPERM));
        let mapped = guest.mmap(0, PAGE, READ_WRITE, ANONYMOUS, -1).unwrap();
        assert_eq!(guest.call(Syscall::munmap, &[mapped, PAGE]), Ok(0));
    });
}
