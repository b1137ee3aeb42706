//! Finds the virtio-mmio devices, and lets them reach the heap.
#![expect(unsafe_code, reason = "hands memory to devices")]

use alloc::alloc::{alloc_zeroed, dealloc};
use alloc::vec::Vec;
use core::alloc::Layout;
use core::ptr::NonNull;

use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport as _};
use virtio_drivers::{BufferDirection, Hal, PhysAddr};

use super::{PAGE, interrupts, paging};

pub(crate) type Transport = MmioTransport<'static>;

/// The bytes of a device's registers, with all of its configuration that is used here.
const REGISTERS: usize = 512;

/// The devices that have no driver yet, each with its interrupt line.
pub(crate) struct Bus(Vec<(Transport, u8)>);

impl Bus {
    /// Finds the devices that the hypervisor has listed as `virtio_mmio.device=SIZE@ADDRESS:LINE`.
    ///
    /// # Safety
    ///
    /// The command line must be the hypervisor's.
    pub(crate) unsafe fn probe(command_line: &str) -> Self {
        let device = |word: &str| {
            let (_, place) = word.strip_prefix("virtio_mmio.device=")?.split_once("@0x")?;
            let mut fields = place.split(':');
            let address = usize::from_str_radix(fields.next()?, 16).ok()?;
            // SAFETY: the caller's promise.
            let transport = unsafe {
                let registers = paging::map_device(address..address + REGISTERS);
                MmioTransport::new(NonNull::new(registers as *mut _)?, REGISTERS).ok()?
            };
            Some((transport, fields.next()?.parse().ok()?))
        };
        Self(command_line.split_ascii_whitespace().filter_map(device).collect())
    }

    /// Takes the first device of this type, and lets it interrupt.
    pub(crate) fn take(&mut self, kind: DeviceType) -> Option<Transport> {
        let index = self.0.iter().position(|(transport, _)| transport.device_type() == kind)?;
        let (transport, line) = self.0.remove(index);
        interrupts::enable_line(line);
        Some(transport)
    }
}

/// The heap, as devices see it.
pub(crate) struct Memory;

fn pages(count: usize) -> Layout {
    Layout::from_size_align(count * PAGE, PAGE).expect("a queue is small")
}

// SAFETY: the heap lies at its physical addresses, and `share` takes nothing else.
unsafe impl Hal for Memory {
    fn dma_alloc(count: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        // SAFETY: drivers ask for at least a page.
        let start = unsafe { alloc_zeroed(pages(count)) };
        (start.addr() as PhysAddr, NonNull::new(start).unwrap_or(NonNull::dangling()))
    }

    unsafe fn dma_dealloc(_: PhysAddr, start: NonNull<u8>, count: usize) -> i32 {
        // SAFETY: the caller promises that `dma_alloc` gave these.
        unsafe { dealloc(start.as_ptr(), pages(count)) };
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only PCI asks for this")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        assert!(buffer.addr().get() < paging::MAPPINGS.start, "a device can reach only the heap");
        buffer.addr().get() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
