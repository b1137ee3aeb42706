//! Waits for a future on a guest's thread, until the guest is stopped.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use rustix::thread::futex;

use crate::exit::StopReason;
use crate::stop::KillHandle;
use crate::sys;

/// The waker: a futex that is not zero once the future has asked to be polled.
#[derive(Default)]
struct Woken(AtomicU32);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        if self.0.swap(1, Ordering::Release) == 0 {
            let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
        }
    }
}

/// Waits for a future on a guest's thread. If the guest is stopped first, this drops the future and
/// returns the stop reason.
pub fn block_on<R>(guest: &KillHandle, future: impl Future<Output = R>) -> Result<R, StopReason> {
    let mut future = pin!(future);
    let woken = Arc::<Woken>::default();
    let waker = Waker::from(Arc::clone(&woken));
    loop {
        guest.0.check()?;
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(result);
        }
        while woken.0.swap(0, Ordering::Acquire) == 0 && guest.0.check().is_ok() {
            let _ = sys::futex_wait_until_stopped(&guest.0, &woken.0, None);
        }
    }
}
