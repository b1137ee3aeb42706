//! Runs a guest's code on the embedder's own thread.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use corosensei::stack::DefaultStack;
use thinwall_rewrite::reserved;
use wasmtime::{AsContextMut, Instance, Memory, Store, StoreContextMut};

use crate::life::{HOST_STACK, Outcome, conclude};
use crate::stop::{Control, Deadline};
use crate::{Error, Kernel, sys};

thread_local! {
    /// A stack that no call is using, and its size.
    static SPARE: Cell<Option<(DefaultStack, usize)>> = const { Cell::new(None) };
}

/// Gives each call into an instance the stack that the engine counts on, however
/// small the thread's own is, and the kernel's timeout.
pub struct Supervisor {
    control: Arc<Control>,
    timeout: Option<Duration>,
    flag: Option<Memory>,
}

impl Supervisor {
    /// For the guest in `instance`, whose kernel `get` finds.
    pub fn new<T>(
        store: &mut Store<T>,
        instance: Instance,
        get: impl Fn(&mut T) -> &mut Kernel,
    ) -> Self {
        let kernel = get(store.data_mut());
        let (control, timeout) = (Arc::clone(&kernel.process.control), kernel.timeout);
        let flag = timeout.and_then(|_| instance.get_memory(store, reserved::STOP_FLAG));
        Self { control, timeout, flag }
    }

    /// Returns what `call` does, or else how the guest ended during it.
    pub fn run<T, R>(
        &self,
        store: &mut Store<T>,
        call: impl FnOnce(StoreContextMut<'_, T>) -> wasmtime::Result<R>,
    ) -> Result<Result<R, Outcome>, Error> {
        let size = store.engine().get_max_wasm_stack().saturating_add(HOST_STACK);
        let mut stack = match SPARE.try_with(Cell::take) {
            Ok(Some((stack, has))) if has >= size => stack,
            _ => DefaultStack::new(size).map_err(Error::resource("make a stack for the guest"))?,
        };
        let mut call = Some(call);
        let mut on_stack = |store: StoreContextMut<'_, T>| {
            let call = call.take().expect("it is called once");
            corosensei::on_stack(&mut stack, || call(store))
        };

        let result = match self.timeout {
            None => on_stack(store.as_context_mut()),
            Some(timeout) => {
                sys::init()?;
                sys::thread::visit(store.as_context_mut(), &self.control, self.flag, |store| {
                    Deadline::after(timeout, &self.control).map(|_deadline| on_stack(store))
                })
                .map_err(Error::resource("start the thread that keeps time"))?
            }
        };
        let _ = SPARE.try_with(|spare| spare.set(Some((stack, size))));
        Ok(match (self.control.check(), result) {
            (Ok(()), Ok(value)) => Ok(value),
            (_, result) => Err(conclude(&self.control, result.map(drop))),
        })
    }
}
