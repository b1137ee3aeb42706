//! The errors of streams.

use thinwall_abi::Errno;
use thinwall_abi::component::WasiResource;

use crate::canon::lift::{Lift, List};
use crate::canon::lower::{self, Flat, lower_as};
use crate::canon::resources;
use crate::filesystem::types::ErrorCode;

#[derive(Clone, Copy)]
pub(crate) enum StreamError {
    Failed(Error),
    Closed,
}

lower_as!(StreamError => Result<Error, ()>, |error| match error {
    Self::Failed(error) => Ok(error),
    Self::Closed => Err(()),
});

/// The resource `error`. All of it fits in its representation.
#[derive(Clone, Copy)]
pub(crate) struct Error {
    pub(crate) errno: Errno,
    pub(crate) is_of_file: bool,
}

impl Flat for Error {
    #[inline(never)]
    fn flat(self) -> u32 {
        let rep = self.errno.number().unsigned_abs() << 1 | u32::from(self.is_of_file);
        resources::new_handle(WasiResource::Error, rep)
    }
}

impl Lift<u32> for Error {
    fn lift(handle: u32) -> Self {
        let rep = resources::rep(WasiResource::Error, handle);
        let errno = Errno::new((rep >> 1).cast_signed()).unwrap_or(Errno::EIO);
        Self { errno, is_of_file: rep & 1 != 0 }
    }
}

pub(crate) fn to_debug_string(error: Error) -> List {
    lower::string(error.errno.name().unwrap_or("unknown error"))
}

pub(crate) fn filesystem_error_code(error: Error) -> Option<ErrorCode> {
    error.is_of_file.then(|| error.errno.into())
}
