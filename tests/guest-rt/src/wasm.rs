//! The runtime of a guest, on WALI's imports.

use core::arch::wasm32;
use core::panic::PanicInfo;
use core::{ptr, slice};

use thinwall_abi::consts::{O_RDONLY, SEEK_END};
pub use thinwall_abi::guest;

use crate::{eprintln, sys};

#[link(wasm_import_module = "wali")]
unsafe extern "C" {
    safe fn __init() -> i32;
    safe fn __deinit() -> i32;
    safe fn __proc_exit(status: i32);
    safe fn __cl_get_argc() -> usize;
    safe fn __cl_get_argv_len(index: usize) -> usize;
    fn __cl_copy_argv(buf: *mut u8, index: usize) -> i32;
    fn __get_init_envfile(buf: *mut u8, size: usize) -> i32;
}

#[doc(hidden)]
#[macro_export]
macro_rules! raw_syscall {
    ($name:ident $($word:ident)*) => {
        // SAFETY: left to the caller, as the documentation of `sys!` says.
        unsafe { $crate::internal::guest::$name($($crate::internal::Param::from_word($word)),*) }
    };
}

/// The type of a parameter of an import.
pub trait Param {
    /// Keeps as many of the low bits as the parameter has.
    fn from_word(word: i64) -> Self;
}

impl Param for u32 {
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the import has no more bits")]
    fn from_word(word: i64) -> Self {
        word.cast_unsigned() as Self
    }
}

impl Param for usize {
    #[inline(always)]
    fn from_word(word: i64) -> Self {
        u32::from_word(word) as Self
    }
}

impl<T> Param for *const T {
    #[inline(always)]
    fn from_word(word: i64) -> Self {
        ptr::with_exposed_provenance(usize::from_word(word))
    }
}

impl<T> Param for *mut T {
    #[inline(always)]
    fn from_word(word: i64) -> Self {
        ptr::with_exposed_provenance_mut(usize::from_word(word))
    }
}

impl Param for i32 {
    #[inline(always)]
    fn from_word(word: i64) -> Self {
        u32::from_word(word).cast_signed()
    }
}

impl Param for i64 {
    #[inline(always)]
    fn from_word(word: i64) -> Self {
        word
    }
}

/// Runs `main` as WALI's C library does, and exits with its result.
pub fn start(main: fn() -> i32) -> ! {
    let mut status = __init();
    if status == 0 {
        status = main();
    }
    if status == 0 {
        status = __deinit();
    }
    __proc_exit(status);
    wasm32::unreachable()
}

pub(crate) fn args() -> &'static [u8] {
    let size_of = |index| __cl_get_argv_len(index) + 1;
    let block = allocate((0..__cl_get_argc()).map(size_of).sum());
    let mut offset = 0;
    for index in 0..__cl_get_argc() {
        let room = &mut block[offset..][..size_of(index)];
        // SAFETY: there is room for the argument and its NUL.
        unsafe { __cl_copy_argv(room.as_mut_ptr(), index) };
        offset += room.len();
    }
    block
}

pub(crate) fn environment() -> &'static [u8] {
    let mut path = [0; 1000];
    // SAFETY: the size is the buffer's.
    if unsafe { __get_init_envfile(path.as_mut_ptr(), path.len()) } == 0 {
        return &[];
    }
    let fd = sys!(open(&path, O_RDONLY, 0));
    let size = sys!(lseek(fd, 0, SEEK_END));
    let len = usize::try_from(size).expect("cannot open the environment");
    let block = allocate(len + 1);
    assert!(sys!(pread64(fd, block.as_mut_ptr(), len, 0)) == size, "cannot read the environment");
    sys!(close(fd));

    // The last entry may lack its newline; then the spare byte ends it.
    let len = if block[..len].ends_with(b"\n") { len } else { len + 1 };
    block.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = 0);
    &block[..len]
}

/// Zeroed memory that is never freed. Unlike `mmap`, growing the memory works
/// in any embedding.
fn allocate(len: usize) -> &'static mut [u8] {
    const WASM_PAGE: usize = 1 << 16;

    let first_page = wasm32::memory_grow::<0>(len.div_ceil(WASM_PAGE));
    assert!(first_page != usize::MAX, "out of memory");
    let start = ptr::with_exposed_provenance_mut(first_page * WASM_PAGE);
    // SAFETY: the pages are new, so they hold zeros and nothing else refers to them.
    unsafe { slice::from_raw_parts_mut(start, len) }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    eprintln!("{info}");
    wasm32::unreachable()
}
