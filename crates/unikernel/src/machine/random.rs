//! Entropy, straight from the processor or from virtio-rng. Nothing here has a seed.

use alloc::vec;

use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::DeviceType;
use x86_64::instructions::random::RdRand;

use super::virtio::{Bus, Memory, Transport};
use super::{Global, PAGE};

enum Source {
    Processor(RdRand),
    Device(alloc::boxed::Box<VirtIORng<Memory, Transport>>),
}

static SOURCE: Global<Option<Source>> = Global::new(None);

/// Fails if the machine has no source.
pub(crate) fn init(bus: &mut Bus) -> Option<()> {
    // A processor with a known erratum succeeds, and gives only ones.
    let processor = RdRand::new().filter(|it| (0..8).any(|_| it.get_u64() != it.get_u64()));
    let source = processor.map(Source::Processor).or_else(|| {
        Some(Source::Device(VirtIORng::new(bus.take(DeviceType::EntropySource)?).ok()?.into()))
    })?;
    SOURCE.with(|it| it.replace(source));
    Some(())
}

/// Fills up to 64 KiB, since interrupts wait meanwhile. Returns how much that was.
pub(crate) fn fill(room: &mut [u8]) -> usize {
    let wanted = room.len().min(64 << 10);
    let mut bytes = &mut room[..wanted];
    SOURCE.with(|source| match source.as_mut().expect("there is a source") {
        Source::Processor(processor) => {
            for chunk in bytes.chunks_mut(8) {
                let word = (0..1000).find_map(|_| processor.get_u64());
                let word = word.expect("the processor gives no more entropy");
                chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
            }
        }
        Source::Device(device) => {
            while !bytes.is_empty() {
                // A device can reach only the heap.
                let mut room = vec![0; bytes.len().min(PAGE)];
                let len = device.request_entropy(&mut room).expect("virtio-rng has failed");
                let filled = bytes.split_off_mut(..len).expect("virtio-rng has given too much");
                filled.copy_from_slice(&room[..len]);
            }
        }
    });
    wanted
}

pub(crate) fn number() -> u64 {
    let mut bytes = [0; 8];
    fill(&mut bytes);
    u64::from_le_bytes(bytes)
}
