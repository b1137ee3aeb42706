//! A line of text for each syscall, in the style of strace.

mod format;
mod structs;

use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use thinwall_abi::Returns;
use thinwall_kernel_iface::{Call, Errno, Exit, Layer, Next};

/// Prints each syscall when it returns, as strace would.
///
/// ```text
/// openat(AT_FDCWD, "notes.txt", O_RDONLY|O_CLOEXEC) = 3
/// read(3, "first line\nsecond line, which go"..., 4096) = 120
/// unlinkat(AT_FDCWD, "gone", 0) = -1 ENOENT (No such file or directory)
/// ```
///
/// Every line is printable ASCII, whatever the guest passes. Data is cut after
/// 32 bytes; paths are whole. If the output fails, the guest runs on.
#[derive(Clone)]
pub struct Trace {
    output: Arc<Mutex<dyn Write + Send>>,
}

impl Trace {
    /// Traces to the host's standard error.
    pub fn stderr() -> Self {
        Self::new(io::stderr())
    }

    /// Traces to `output`, with one `write_all` for each line.
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self { output: Arc::new(Mutex::new(output)) }
    }
}

impl Layer for Trace {
    type State = ();

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        // What the call reads is printed as it was before, and what it writes as it is after.
        let before: Vec<_> = call.args().map(|arg| format::before(call, arg)).collect();
        let result = next.run(call);
        let mut args: Vec<_> = call
            .args()
            .zip(before)
            .filter(|(arg, _)| format::is_relevant(call, *arg))
            .map(|(arg, before)| format::after(call, arg, before, result))
            .collect();
        if !call.syscall().is_typed() {
            args.push("...".into());
        }

        let line = format!("{}({}) = {}\n", call.syscall(), args.join(", "), outcome(call, result));
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = output.write_all(line.as_bytes()).and_then(|()| output.flush());
        result
    }
}

fn outcome(call: &Call<'_>, result: Result<i64, Errno>) -> String {
    match (call.exit(), result, call.syscall().returns()) {
        (Some(Exit::Code(code)), ..) => format!("?\n+++ exited with {code} +++"),
        (Some(exit), ..) => format!("?\n+++ {exit} +++"),
        (_, Ok(address), Returns::Pointer) => format!("{address:#x}"),
        (_, Ok(mode), Returns::Permissions) => format!("0{mode:02o}"),
        (_, Ok(number), _) => number.to_string(),
        (_, Err(errno), _) => {
            let text = io::Error::from_raw_os_error(errno.number()).to_string();
            let description = text.split(" (os error").next().unwrap_or_default();
            format!("-1 {errno} ({description})")
        }
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
