//! A program's native build, loaded into this process.
#![expect(unsafe_code, reason = "calls the C code that `Build` has compiled")]

use std::path::Path;

use anyhow::Result;
use libloading::Library;

/// A native program that holds its load.
pub struct Native {
    run: unsafe extern "C" fn() -> u64,
    _library: Library,
}

impl Native {
    /// `path` is a build of `library.c` that no other `Native` has open, as its state is static.
    pub(super) fn open(path: &Path, load: &str) -> Result<Self> {
        // SAFETY: the library has no constructors, and these are the types in `library.c`.
        // `reserve` returns a buffer of the given length, or aborts.
        unsafe {
            let library = Library::new(path)?;
            let reserve = library.get::<unsafe extern "C" fn(u32) -> *mut u8>(b"reserve")?;
            reserve(load.len().try_into()?).copy_from(load.as_ptr(), load.len());
            Ok(Self { run: *library.get(b"run")?, _library: library })
        }
    }

    /// Runs the load, and returns the answer.
    pub fn run(&mut self) -> u64 {
        // SAFETY: the library is still loaded, and nothing else uses its state.
        unsafe { (self.run)() }
    }
}
