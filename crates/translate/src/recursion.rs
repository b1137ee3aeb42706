//! Chooses the functions that test the stack on entry.
//!
//! Every cycle of calls has one. Between two tests the stack grows by about [`UNTESTED`] bytes at
//! most, and by one frame.

use crate::function::Body;

const UNTESTED: usize = 4096;

#[derive(Clone, Copy)]
enum Visit {
    NotYet,
    Open,
    /// With the bytes of stack that a call can use before it makes a test.
    Done(usize),
}

/// Says for each body whether it needs the test. `imports` functions come before the first.
pub(crate) fn stack_tests(bodies: &[Body], imports: usize) -> Vec<bool> {
    let callees = |function: usize| {
        bodies[function].callees.iter().filter_map(move |it| (*it as usize).checked_sub(imports))
    };
    let (mut tests, mut visits) = (vec![false; bodies.len()], vec![Visit::NotYet; bodies.len()]);
    // A depth-first search, in which a function is taken up again after its callees.
    let mut pending = Vec::from_iter((0..bodies.len()).map(|function| (function, false)));
    while let Some((function, is_again)) = pending.pop() {
        if is_again {
            let below = callees(function).map(|callee| match visits[callee] {
                Visit::Done(bytes) => bytes,
                _ => UNTESTED,
            });
            let bytes = 64 + 8 * bodies[function].locals + below.max().unwrap_or(0);
            tests[function] = bodies[function].calls_indirectly || bytes > UNTESTED;
            visits[function] = Visit::Done(if tests[function] { 0 } else { bytes });
        } else if let Visit::NotYet = visits[function] {
            visits[function] = Visit::Open;
            pending.push((function, true));
            pending.extend(callees(function).map(|callee| (callee, false)));
        }
    }
    tests
}
