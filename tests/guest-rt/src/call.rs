//! Raw syscalls.

use core::ptr;

/// Makes a syscall, and gives its result or a negated errno as an `i64`.
///
/// In a guest this calls the import of that name. Natively it makes the Linux
/// syscall of that name, so `open` is not `openat`. Each argument is an [`Arg`].
///
/// The macro hides an `unsafe` block, so that a test can pass bad pointers by
/// the hundred and stay readable. It is therefore unsound, which is why this
/// crate is not published: Linux writes wherever the arguments tell it to.
#[macro_export]
macro_rules! sys {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::sys!(@evaluate $name [] $($arg,)*)
    };
    // A `match` keeps an argument's temporaries alive until the call returns,
    // and its expression out of the `unsafe` block.
    (@evaluate $name:ident [$($done:ident)*] $arg:expr, $($rest:tt)*) => {
        match $crate::Arg::word($arg) {
            word => $crate::sys!(@evaluate $name [$($done)* word] $($rest)*),
        }
    };
    (@evaluate $name:ident [$($word:ident)*]) => {
        $crate::raw_syscall!($name $($word)*)
    };
}

/// What can be passed to a syscall: an integer, or a reference or pointer,
/// which stands for its address.
pub trait Arg {
    /// The value as a 64-bit register holds it.
    fn word(self) -> i64;
}

macro_rules! narrow_args {
    ($($type:ty)*) => {$(
        impl Arg for $type {
            #[inline(always)]
            fn word(self) -> i64 {
                self.into()
            }
        }
    )*};
}

narrow_args!(i32 u32 i64);

impl Arg for usize {
    #[inline(always)]
    fn word(self) -> i64 {
        (self as u64).cast_signed()
    }
}

impl<T: ?Sized> Arg for *const T {
    #[inline(always)]
    fn word(self) -> i64 {
        self.expose_provenance().word()
    }
}

impl<T: ?Sized> Arg for *mut T {
    #[inline(always)]
    fn word(self) -> i64 {
        self.expose_provenance().word()
    }
}

impl<T: ?Sized> Arg for &T {
    #[inline(always)]
    fn word(self) -> i64 {
        ptr::from_ref(self).word()
    }
}

impl<T: ?Sized> Arg for &mut T {
    #[inline(always)]
    fn word(self) -> i64 {
        ptr::from_mut(self).word()
    }
}
