//! The two imports between which a guest calls a signal handler.

use thinwall_kernel::process::HandlerCall;
use thinwall_rewrite::reserved::{self, MODULE, SIGNAL_BEGIN, SIGNAL_END};
use wasmtime::{Caller, Linker, Result};

use crate::kernel::{Get, with_memory};

pub(crate) const NAMES: [&str; 2] = [SIGNAL_BEGIN, SIGNAL_END];

const _: () = assert!(reserved::RESTART == thinwall_kernel::process::RESTART);

/// Defines the import `name` if it is one of [`NAMES`], and otherwise does nothing.
pub(crate) fn define<T: 'static>(
    linker: &mut Linker<T>,
    name: &str,
    get: impl Get<T>,
) -> Result<()> {
    let begin = move |mut caller: Caller<'_, T>, stack_pointer| {
        with_memory(&mut caller, get, |router, memory| {
            let HandlerCall { params, handler, signal, info, context, stack_pointer, mask } =
                router.process().begin_handler(&memory, stack_pointer);
            Ok((params, handler, signal, info, context, stack_pointer, mask))
        })
    };
    let end = move |mut caller: Caller<'_, T>, context, mask| {
        with_memory(&mut caller, get, |router, memory| {
            router.process().end_handler(&memory, context, mask);
            Ok(())
        })
    };
    match name {
        SIGNAL_BEGIN => linker.func_wrap(MODULE, name, begin).map(drop),
        SIGNAL_END => linker.func_wrap(MODULE, name, end).map(drop),
        _ => Ok(()),
    }
}
