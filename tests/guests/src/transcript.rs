//! The lines of the transcript.
//!
//! ```text
//! read(fd, &mut buf, 4) = 4 -> "abcd"  # files.rs:20
//! read(CLOSED, &mut buf, 4) = -1 EBADF  # files.rs:21
//! getpid() = ok -> true  # process.rs:30
//! exit(7) = ?  # process.rs:90
//! - lowest_free() -> 4  # descriptors.rs:12
//! ```

use core::fmt::{self, Debug, Display, Write};
use core::panic::Location;

use thinwall_abi::Errno;
use thinwall_guest_rt::println;

/// Makes a syscall, prints its line, and gives its raw result.
///
/// - `check!(call)` shows the result.
/// - `check!(call, outputs)` also shows `outputs` if the call succeeded.
/// - `check!(call, |result| facts)` shows `facts` in place of a successful
///   result that varies between runs.
macro_rules! check {
    ($name:ident $args:tt, |$result:ident| $facts:expr $(,)?) => {{
        let $result = thinwall_guest_rt::sys!($name $args);
        if $result < 0 {
            $crate::transcript::call(call_text!($name $args), $result, None);
        } else {
            $crate::transcript::line(call_text!($name $args), &" = ok", Some(&$facts));
        }
        $result
    }};
    ($name:ident $args:tt, $outputs:expr $(,)?) => {{
        let result = thinwall_guest_rt::sys!($name $args);
        if result < 0 {
            $crate::transcript::call(call_text!($name $args), result, None);
        } else {
            $crate::transcript::call(call_text!($name $args), result, Some(&$outputs));
        }
        result
    }};
    ($name:ident $args:tt) => {
        $crate::transcript::call(call_text!($name $args), thinwall_guest_rt::sys!($name $args), None)
    };
}

/// Prints the line of a syscall that should end the program, and makes it.
macro_rules! last {
    ($name:ident $args:tt) => {
        $crate::transcript::line(call_text!($name $args), &" = ?", None);
        let result = thinwall_guest_rt::sys!($name $args);
        panic!("survived, with the result {result}");
    };
}

/// Prints an expression and its value.
macro_rules! fact {
    ($fact:expr) => {
        $crate::transcript::line(concat!("- ", stringify!($fact)), &"", Some(&$fact))
    };
}

macro_rules! call_text {
    ($name:ident $args:tt) => {
        concat!(stringify!($name), stringify!($args))
    };
}

#[track_caller]
#[inline(never)]
pub(crate) fn call(source: &str, result: i64, outputs: Option<&dyn Debug>) -> i64 {
    match Errno::from_result(result) {
        Ok(value) => line(source, &format_args!(" = {value}"), outputs),
        Err(errno) => line(source, &format_args!(" = -1 {errno}"), outputs),
    }
    result
}

#[track_caller]
#[inline(never)]
pub(crate) fn line(source: &str, result: &dyn Display, outputs: Option<&dyn Debug>) {
    let place = Location::caller();
    let file = place.file().rsplit('/').next().unwrap_or_default();
    let outputs = fmt::from_fn(|f| outputs.map_or(Ok(()), |outputs| write!(f, " -> {outputs:?}")));
    println!("{}{result}{outputs}  # {file}:{}", Source(source), place.line());
}

/// Source text with spacing of our own: that of `stringify!` depends on the
/// compiler, and the two builds may not have the same one.
struct Source<'a>(&'a str);

impl Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut previous = ' ';
        for (index, piece) in self.0.split_whitespace().enumerate() {
            let after_dash = index == 1 && self.0.starts_with('-');
            if after_dash || is_word(previous) && piece.starts_with(is_word) {
                f.write_char(' ')?;
            }
            for c in piece.chars() {
                f.write_char(c)?;
                if c == ',' {
                    f.write_char(' ')?;
                }
                previous = c;
            }
        }
        Ok(())
    }
}

/// Bytes shown as text, less the zeros at their end.
pub(crate) struct Text<T>(pub(crate) T);

impl<T: AsRef<[u8]>> Debug for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0.as_ref();
        let len = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        write!(f, "\"{}\"", bytes[..len].escape_ascii())
    }
}

/// Permission bits or flags, shown in octal.
pub(crate) struct Octal(pub(crate) i64);

impl Debug for Octal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Errno::from_result(self.0) {
            Ok(bits) => write!(f, "{bits:#o}"),
            Err(errno) => write!(f, "{errno}"),
        }
    }
}
