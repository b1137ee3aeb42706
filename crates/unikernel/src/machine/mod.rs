//! The machine: one x86-64 processor that was booted by PVH, its memory, and its devices.
//!
//! Physical memory is mapped at its own addresses, and the heap lies there, so any allocation can be
//! given to a device. Stacks, code and linear memories are [mapped](paging) far above it.
//!
//! There is no scheduler. The guest runs with interrupts on, and the kernel with them off but for
//! its [halts](clock::wait). So an interrupt never meets the kernel halfway through anything.

pub(crate) mod clock;
pub(crate) mod entry;
pub(crate) mod frames;
mod global;
mod heap;
pub(crate) mod interrupts;
pub(crate) mod paging;
pub(crate) mod random;
pub(crate) mod rtc;
pub(crate) mod serial;
pub(crate) mod virtio;

pub(crate) use global::Global;

pub(crate) const PAGE: usize = 4096;
