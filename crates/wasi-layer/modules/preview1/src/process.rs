//! Arguments, variables, clocks and random bytes.

use thinwall_abi::Errno;

use crate::settings::List;
use crate::sys::guest::{Place, Region};
use crate::sys::{linux, runtime};
use crate::{Address, Result, State, clock};

fn sizes(list: List, count: Address, size: Address) -> Result {
    let (count, size) = (Place::new(count)?, Place::new(size)?);
    count.put(list.count);
    size.put(list.bytes.len());
    Ok(())
}

fn strings(list: List, pointers: Address, buffer: Address) -> Result {
    let mut pointers = Region::array(pointers, list.count, 4)?;
    let buffer = Region::new(buffer, list.bytes.len())?;
    runtime::check_stop();
    let mut rest = buffer;
    for string in list.strings() {
        Place::new(pointers.take(4).address())?.put(rest.take(string.len() + 1).address());
    }
    { buffer }.fill(list.bytes);
    Ok(())
}

pub(crate) fn args_sizes_get(state: &mut State, count: Address, size: Address) -> Result {
    sizes(state.settings.args, count, size)
}

pub(crate) fn args_get(state: &mut State, pointers: Address, buffer: Address) -> Result {
    strings(state.settings.args, pointers, buffer)
}

pub(crate) fn environ_sizes_get(state: &mut State, count: Address, size: Address) -> Result {
    sizes(state.settings.environment, count, size)
}

pub(crate) fn environ_get(state: &mut State, pointers: Address, buffer: Address) -> Result {
    strings(state.settings.environment, pointers, buffer)
}

pub(crate) fn clock_res_get(_: &mut State, id: u32, resolution: Address) -> Result {
    let resolution = Place::new(resolution)?;
    clock::resolution(id.cast_signed()).map(|nanos| resolution.set(nanos))
}

#[inline(always)]
pub(crate) fn clock_time_get(_: &mut State, id: u32, _precision: u64, time: Address) -> Result {
    let time = Place::new(time)?;
    clock::now(id.cast_signed()).map(|nanos| time.set(nanos))
}

pub(crate) fn random_get(_: &mut State, buffer: Address, len: usize) -> Result {
    linux::fill_random(Region::new(buffer, len)?)
}

pub(crate) fn sched_yield(_: &mut State) -> Result {
    linux::sched_yield()
}

/// A guest has no way to handle a signal, and no toolchain calls this any more.
pub(crate) fn proc_raise(_: &mut State, _signal: u32) -> Result {
    Err(Errno::ENOSYS)
}
