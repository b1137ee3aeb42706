//! Holds a FIN back while QEMU has bytes that it could then lose.
//!
//! Once both sides have closed a connection, QEMU's network drops it within 10 s, with whatever a slow
//! peer has yet to take. So the FIN of a connection that has carried much waits until the supervisor
//! finds QEMU's buffer for it empty.
//!
//! An interrupt cannot wait for the supervisor, so this asks only while the guest waits for something.
//! If that stays away, a hold lapses.

use alloc::vec::Vec;
use core::time::Duration;

use thinwall_abi::boot::channel::Request;

use super::stack::{STACK, Stack};
use crate::machine::{Global, clock};
use crate::supervisor;

/// How often the supervisor is asked about a slow peer.
const INTERVAL: Duration = Duration::from_millis(100);

/// The earliest time for the next review, so that reviews take at most a fifth of all time.
static NEXT: Global<Duration> = Global::new(Duration::ZERO);

/// As [`clock::wait`], and sends held FINs meanwhile.
pub(crate) fn wait<T>(
    deadline: Option<Duration>,
    mut poll: impl FnMut() -> Option<T>,
) -> Option<T> {
    let mark =
        |is_reviewing| STACK.with(|it| it.iter_mut().for_each(|it| it.is_reviewing = is_reviewing));
    mark(true);
    let result = clock::wait(deadline, || {
        let holds_any = || STACK.with(|it| it.as_ref().is_some_and(|it| !it.held.is_empty()));
        if holds_any() && NEXT.with(|next| *next) <= clock::now() {
            review();
        }
        let result = poll();
        if holds_any() {
            let (next, now) = (NEXT.with(|next| *next), clock::now());
            clock::wake_at(if next > now { next } else { now + INTERVAL });
        }
        result
    });
    mark(false);
    result
}

fn review() {
    let start = clock::now();
    // What QEMU acknowledges after its answer is not in that.
    let held = Stack::with(|Stack { held, connections, .. }| {
        Vec::from_iter(held.iter().map(|id| (*id, connections[*id].socket().send_queue() == 0)))
    });
    let asks = held.iter().any(|(_, is_acknowledged)| *is_acknowledged);
    let answer = asks.then(|| supervisor::exchange(&Request::SlowPeers, &[]).ok()).flatten();
    let slow = answer.map(|(_, ports)| ports).unwrap_or_default();
    Stack::with(|stack| {
        for (id, is_acknowledged) in held {
            // It may have ended while the supervisor answered.
            if stack.held.contains(&id) {
                stack.change(id, |connection| {
                    let is_slow =
                        slow.as_chunks().0.contains(&connection.ends.peer.port().to_le_bytes());
                    connection.review_fin(is_acknowledged && !is_slow);
                });
            }
        }
    });
    let end = clock::now();
    let pause = if slow.is_empty() { Duration::ZERO } else { INTERVAL };
    NEXT.with(|next| *next = end + pause.max((end - start) * 4));
}
