//! The loads of `benches/wasi_io/loads.wat`, in WASI 0.2. Each takes a count, makes its calls that
//! many times, and traps at the first wrong result.

#![allow(unsafe_code, reason = "exports")]

use std::sync::LazyLock;

use wasip2::clocks::monotonic_clock;
use wasip2::filesystem::preopens;
use wasip2::filesystem::types::{Descriptor, DescriptorFlags, OpenFlags, PathFlags};

const FILE_SIZE: u32 = 1 << 20;
/// The most that `blocking-write-and-flush` takes.
const BLOCK: usize = 4096;

static FOLDER: LazyLock<Descriptor> = LazyLock::new(|| preopens::get_directories().remove(0).0);
static INPUT: LazyLock<Descriptor> = LazyLock::new(|| open("input", DescriptorFlags::READ));
static OUTPUT: LazyLock<Descriptor> = LazyLock::new(|| open("output", DescriptorFlags::WRITE));

/// Inlined, because each frame that spans a syscall costs a mispredicted return.
#[inline(always)]
fn open(path: &str, flags: DescriptorFlags) -> Descriptor {
    FOLDER.open_at(PathFlags::SYMLINK_FOLLOW, path, OpenFlags::empty(), flags).unwrap()
}

/// The number of calls in each pass over the start of a file.
fn passes(count: u32, len: u32) -> impl Iterator<Item = u32> {
    let most = (FILE_SIZE / len).min(256);
    (0..count).step_by(most as usize).map(move |done| most.min(count - done))
}

// SAFETY: no other symbol has a hyphen in its name.

#[unsafe(export_name = "write-file")]
extern "C" fn write(count: u32, len: u32) {
    let file = &*OUTPUT;
    let bytes = vec![0; len as usize];
    for calls in passes(count, len) {
        let stream = file.write_via_stream(0).unwrap();
        for _ in 0..calls {
            if bytes.len() <= BLOCK {
                stream.blocking_write_and_flush(&bytes).unwrap();
            } else {
                assert!(stream.check_write().unwrap() >= len.into());
                stream.write(&bytes).unwrap();
                stream.blocking_flush().unwrap();
            }
        }
    }
}

#[unsafe(export_name = "read-file")]
extern "C" fn read(count: u32, len: u32) {
    for calls in passes(count, len) {
        let stream = INPUT.read_via_stream(0).unwrap();
        for _ in 0..calls {
            assert!(stream.blocking_read(len.into()).unwrap().len() == len as usize);
        }
    }
}

#[unsafe(export_name = "open-close")]
extern "C" fn open_close(count: u32) {
    for _ in 0..count {
        drop(open("input", DescriptorFlags::READ));
    }
}

#[unsafe(export_name = "stat-file")]
extern "C" fn stat(count: u32) {
    for _ in 0..count {
        let stat = FOLDER.stat_at(PathFlags::SYMLINK_FOLLOW, "input").unwrap();
        assert!(stat.size == FILE_SIZE.into());
    }
}

#[unsafe(export_name = "read-clock")]
extern "C" fn clock(count: u32) {
    let mut last = 0;
    for _ in 0..count {
        let now = monotonic_clock::now();
        assert!(now >= last);
        last = now;
    }
}
