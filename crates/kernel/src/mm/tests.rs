#![expect(unsafe_code, reason = "stands in for an engine's memory")]

use std::io;
use std::num::NonZero;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use thinwall_abi::consts::PROT_READ;

use super::*;
use crate::backend::Memory;

const RESERVED: u64 = 4 << 20;

/// A memory of one page that can grow to [`RESERVED`]. It is leaked.
struct TestMemory {
    base: *mut u8,
    size: u64,
}

// SAFETY: the whole reservation is mapped for good.
unsafe impl Memory for TestMemory {
    fn extent(&mut self) -> (*mut u8, usize) {
        (self.base, self.size.try_into().unwrap())
    }

    fn grow(&mut self, bytes: u64) -> Option<Range<u64>> {
        let added = Some(self.size..self.size + bytes).filter(|added| added.end <= RESERVED)?;
        self.size = added.end;
        Some(added)
    }

    unsafe fn take_over(&mut self, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }
}

fn with_mappings(test: impl FnOnce(&Mappings, &mut GuestMemory<'_>)) {
    crate::sys::init().unwrap();
    let len = NonZero::new(RESERVED.try_into().unwrap()).unwrap();
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: Linux chooses the address.
    let base = unsafe { mmap_anonymous(None, len, access, MapFlags::MAP_PRIVATE) }.unwrap();
    let mut memory = TestMemory { base: base.as_ptr().cast(), size: PAGE };
    test(&Mappings::new(Arc::default()), &mut GuestMemory::new(&mut memory));
}

fn map(mappings: &Mappings, memory: &mut GuestMemory<'_>, len: u64) -> Result<u32, Errno> {
    let start = mappings.edit(memory, &StopWord::default(), |space| {
        space.map(Placement::Near(0), len, READ_WRITE, None)
    });
    start.map(|start| start.try_into().unwrap())
}

#[test]
fn a_freed_range_is_inaccessible_and_comes_back_as_zeroes() {
    with_mappings(|mappings, memory| {
        let start = map(mappings, memory, PAGE).unwrap();
        memory.write_value(start, &7_u8).unwrap();
        mappings
            .edit(memory, &StopWord::default(), |space| {
                space.unmap(start.into()..u64::from(start) + PAGE)
            })
            .unwrap();
        assert_eq!(memory.read_value::<u8>(start), Err(Errno::EFAULT));
        assert_eq!(map(mappings, memory, PAGE), Ok(start));
        assert_eq!(memory.read_value(start), Ok(0_u8));
    });
}

#[test]
fn a_mapping_that_must_move_to_grow_keeps_its_contents() {
    with_mappings(|mappings, memory| {
        let [start, _neighbour] = [(); 2].map(|()| map(mappings, memory, PAGE).unwrap());
        memory.write_value(start, &7_u8).unwrap();
        let old = start.into()..u64::from(start) + PAGE;
        let mut remap = |to| {
            mappings
                .edit(memory, &StopWord::default(), |space| space.remap(old.clone(), 2 * PAGE, to))
        };
        assert_eq!(remap(Destination::InPlace), Err(Errno::ENOMEM));
        let moved = remap(Destination::MayMove).unwrap();
        assert_eq!(memory.read_value(moved.try_into().unwrap()), Ok(7_u8));
    });
}

#[test]
fn a_memory_that_cannot_grow_gives_enomem() {
    with_mappings(|mappings, memory| {
        assert_eq!(map(mappings, memory, RESERVED), Err(Errno::ENOMEM))
    });
}

#[test]
fn a_released_memory_is_writable_throughout() {
    with_mappings(|mappings, memory| {
        mappings
            .edit(memory, &StopWord::default(), |space| space.protect(0..PAGE, PROT_READ))
            .unwrap();
        assert_eq!(memory.write(0, &[1]), Err(Errno::EFAULT));
        mappings.release(memory);
        assert_eq!(memory.write(0, &[1]), Ok(()));
    });
}
