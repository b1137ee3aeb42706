//! Chooses the functions that test the stack on entry.
//!
//! Every cycle of calls has one. So has every chain of calls whose frames are estimated at more
//! than [`UNTESTED`] bytes. Each value takes some bytes of source, so no estimate is too small by
//! more than a factor of about 100, which the reserve below a library's stack allows for.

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
            let frame = 64 + 8 * bodies[function].locals + bodies[function].statements.len() / 32;
            let bytes = frame + below.max().unwrap_or(0);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function has this much source, and calls the next, or in the end `last`.
    fn tests_in_chain(source: usize, last: Option<u32>) -> usize {
        let body = |n: u32| Body {
            statements: " ".repeat(source),
            callees: if n < 9 { Some(n + 1) } else { last }.into_iter().collect(),
            ..Body::default()
        };
        stack_tests(&Vec::from_iter((0..10).map(body)), 0).into_iter().filter(|it| *it).count()
    }

    #[test]
    fn a_cycle_has_a_test_and_so_has_a_chain_of_functions_with_many_temporaries() {
        assert_eq!(tests_in_chain(100, None), 0);
        assert_eq!(tests_in_chain(100, Some(4)), 1);
        assert_eq!(tests_in_chain(100_000, None), 5);
    }
}
