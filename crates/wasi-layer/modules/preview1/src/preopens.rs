//! The names of the directories that a guest starts with.

use thinwall_abi::Errno;

use crate::descriptor::Origin;
use crate::sys::guest::{Place, Region};
use crate::{Address, Fd, Result, State};

/// A listener has no name.
fn preopen_name(state: &mut State, fd: Fd) -> Result<Option<&'static [u8]>> {
    match state.table.get(fd, 0)?.origin {
        Origin::Preopen { name } => Ok(Some(name)),
        // An error would end a C library's search, before the directories.
        Origin::Listener if state.settings.preopens.count > 0 => Ok(None),
        _ => Err(Errno::EBADF),
    }
}

pub(crate) fn fd_prestat_get(state: &mut State, fd: Fd, prestat: Address) -> Result {
    // The low half is the tag. That of a directory is 0, and libraries skip any other.
    let value = preopen_name(state, fd)?.map_or(1, |name| (name.len() as u64) << 32);
    Place::new(prestat).map(|prestat| prestat.set(value))
}

pub(crate) fn fd_prestat_dir_name(state: &mut State, fd: Fd, to: Address, len: usize) -> Result {
    let (name, mut to) = (preopen_name(state, fd)?.unwrap_or_default(), Region::new(to, len)?);
    if len < name.len() {
        return Err(Errno::ENAMETOOLONG);
    }
    to.fill(name);
    Ok(())
}
