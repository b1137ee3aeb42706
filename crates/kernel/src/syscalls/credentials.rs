//! Capabilities, whose header says how large their data is.

use thinwall_abi::args::Copied;
use thinwall_abi::layout::CapHeader;
use thinwall_abi::{Errno, args};

use super::scheduling::for_linux;
use crate::call::{Call, SyscallResult};
use crate::sys::attributes::{self, CAPABILITY_VERSION, Capabilities};

/// The thread that a header names, and the size of its data. If Linux does not know the header's
/// version, there is no size, and the header gets the latest one.
fn read_header(call: &Call<'_>, header: Copied<CapHeader>) -> Result<(i32, Option<usize>), Errno> {
    let CapHeader { version, pid } = call.required(header)?;
    let len = match version {
        0x1998_0330 => Some(size_of::<Capabilities>() / 2),
        0x2007_1026 | CAPABILITY_VERSION => Some(size_of::<Capabilities>()),
        _ => call
            .callers_memory()
            .write_value(header.address(), &CAPABILITY_VERSION)
            .map(|()| None)?,
    };
    Ok((pid, len))
}

pub(super) fn capget(call: &Call<'_>, args: args::capget) -> SyscallResult {
    let (pid, len) = read_header(call, args.header)?;
    if args.data.address() != 0 {
        let len = len.ok_or(Errno::EINVAL)?;
        call.put(args.data, &attributes::capget(for_linux(call, pid))?[..len])?;
    }
    Ok(0)
}

pub(super) fn capset(call: &Call<'_>, args: args::capset) -> SyscallResult {
    if !call.process.owns_process() {
        return Err(Errno::EPERM);
    }
    let (pid, len) = read_header(call, args.header)?;
    let mut data = Capabilities::default();
    match (len.ok_or(Errno::EINVAL)?, args.data.address()) {
        (_, 0) => return Err(Errno::EFAULT),
        (len, address) => call.memory.read(address, &mut data[..len])?,
    }
    attributes::capset(for_linux(call, pid), &data).map(|()| 0)
}
