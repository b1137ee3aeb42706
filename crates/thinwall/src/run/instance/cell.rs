//! Lends an instance to another thread, for an async call.

use std::cell::OnceCell;
use std::sync::mpsc::Receiver;

use crate::run::instance::InstanceCore;

/// Holds an instance's [`InstanceCore`], except while that is lent to a worker.
///
/// If a call's future is dropped, the core stays away until its guest has stopped. Whoever needs it
/// next waits for that.
#[derive(Default)]
pub(crate) struct CoreCell {
    here: OnceCell<Box<InstanceCore>>,
    away: Option<Receiver<Box<InstanceCore>>>,
}

impl CoreCell {
    pub(super) fn new(core: InstanceCore) -> Self {
        Self { here: Box::new(core).into(), away: None }
    }

    pub(crate) fn get(&self) -> &InstanceCore {
        self.here.get_or_init(|| {
            let returned = self.away.as_ref().and_then(|away| away.recv().ok());
            returned.expect("a borrower returns the instance, even after a panic")
        })
    }

    pub(crate) fn get_mut(&mut self) -> &mut InstanceCore {
        self.get();
        self.here.get_mut().expect("it is here")
    }

    pub(super) fn into_inner(self) -> Box<InstanceCore> {
        self.get();
        self.here.into_inner().expect("it is here")
    }
}

#[cfg(feature = "tokio")]
mod lending {
    use std::mem;
    use std::panic::{self, AssertUnwindSafe};
    use std::sync::mpsc;

    use super::{CoreCell, InstanceCore};

    impl CoreCell {
        /// Returns a job that runs `f` and gives the instance back. It must be run.
        pub(crate) fn lend<R, F: FnOnce(&mut InstanceCore) -> R>(
            &mut self,
            f: F,
        ) -> impl FnOnce() -> R + use<R, F> {
            let (give_back, away) = mpsc::channel();
            let lent = mem::replace(self, Self { away: Some(away), ..Self::default() });
            move || {
                let mut core = lent.into_inner();
                let result = panic::catch_unwind(AssertUnwindSafe(|| f(&mut core)));
                let _ = give_back.send(core);
                result.unwrap_or_else(|panic| panic::resume_unwind(panic))
            }
        }
    }
}
