//! A fault that has ended a guest, and its backtrace.

use std::fmt;
use std::sync::Arc;

use thinwall_component::world::shorten;
use wasmtime::{FrameInfo, Module, WasmBacktrace};

use crate::kernel::internal::signal_of;
use crate::memory::Prepared;
use crate::message::describe;
use crate::rewrite::{lines, reserved};

/// A short mangled name can stand for gigabytes.
const LONGEST_NAME: usize = 1000;

/// A fault that ended a guest. It displays as its cause.
#[derive(Clone)]
pub struct Trap {
    cause: String,
    error: Arc<wasmtime::Error>,
    signal: i32,
    backtrace: Vec<String>,
}

impl Trap {
    pub(crate) fn new(error: wasmtime::Error, program: Option<&Prepared>) -> Self {
        let frames = error.downcast_ref().map_or(&[][..], WasmBacktrace::frames);
        let cause = describe(error.root_cause());
        Self {
            cause: cause.trim_start_matches("wasm trap: ").to_owned(),
            backtrace: frames.iter().map(|frame| describe_frame(frame, program)).collect(),
            signal: signal_of(&error),
            error: Arc::new(error),
        }
    }

    /// Rebuilds a trap that has happened in a subprocess.
    pub(crate) fn from_parts(
        cause: String,
        code: Option<wasmtime::Trap>,
        signal: i32,
        backtrace: Vec<String>,
    ) -> Self {
        let error = code.map_or_else(|| wasmtime::Error::msg(cause.clone()), Into::into);
        Self { cause, error: Arc::new(error), signal, backtrace }
    }

    /// Which of WebAssembly's traps this is, unless the host raised it.
    pub fn code(&self) -> Option<wasmtime::Trap> {
        self.downcast_ref().copied()
    }

    /// The signal that a native program would have died of.
    ///
    /// | Trap | Signal |
    /// |---|---|
    /// | A stray access, a bad function pointer, or a full stack | `SIGSEGV` |
    /// | A misaligned atomic access, or an access past the end of a mapped file | `SIGBUS` |
    /// | Integer division by zero, or overflow in a division or a conversion | `SIGFPE` |
    /// | `unreachable` | `SIGILL` |
    /// | Any other, such as an exception that nothing catches | `SIGABRT` |
    pub fn signal(&self) -> i32 {
        self.signal
    }

    /// The error that a [host function](crate::Command::host_fn) failed with, if it is an `E`.
    pub fn downcast_ref<E>(&self) -> Option<&E>
    where
        E: fmt::Display + fmt::Debug + Send + Sync + 'static,
    {
        self.error.downcast_ref()
    }

    /// The names of the innermost functions that were running, from the inside
    /// out. Those of Rust and C++ are demangled, and control characters are escaped. If the module has
    /// DWARF, each is followed by its place, as in `parse at src/main.c:12`.
    pub fn backtrace(&self) -> impl ExactSizeIterator<Item = &str> {
        self.backtrace.iter().map(String::as_str)
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl fmt::Debug for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trap")
            .field("cause", &self.cause)
            .field("backtrace", &self.backtrace)
            .finish()
    }
}

impl std::error::Error for Trap {}

/// A frame's function, and its file and line if that is a function of `program` with DWARF.
fn describe_frame(frame: &FrameInfo, program: Option<&Prepared>) -> String {
    let program = program.filter(|it| Module::same(it.module(), frame.module()));
    let lines = program.and_then(|it| it.section(reserved::LINES_SECTION));
    describe_function(frame.func_name(), frame.func_index(), lines.zip(frame.func_offset()))
}

/// `place` is the table of its module's [lines], and the offset in the function.
pub(crate) fn describe_function(
    name: Option<&str>,
    index: u32,
    place: Option<(&[u8], usize)>,
) -> String {
    let name = name.map_or_else(|| format!("<function {index}>"), |it| describe(demangle(it)));
    match place.and_then(|(section, offset)| lines::find(section, index, offset)) {
        Some((path, line)) => {
            format!("{name} at {}:{line}", describe(String::from_utf8_lossy(path)))
        }
        None => name,
    }
}

/// The name in the source of a function in Rust or C++. Any other stays as it is.
fn demangle(name: &str) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(name) {
        return shorten(format_args!("{name:#}"), LONGEST_NAME);
    }
    // Without the prefix, a function `f` would be taken for the type `float`.
    match name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name)) {
        Some(Ok(symbol)) => {
            let options = cpp_demangle::DemangleOptions::new();
            shorten(fmt::from_fn(|f| symbol.structured_demangle(f, &options)), LONGEST_NAME)
        }
        _ => name.into(),
    }
}
