//! The standard streams.

use std::io;

use wasip2::cli::{stderr, stdin, stdout, terminal_stderr, terminal_stdin, terminal_stdout};
use wasip2::io::streams::StreamError;

/// Copies input to output. No way but that of `std` flushes.
pub(crate) fn cat(how: &str) {
    let (input, output) = (stdin::get_stdin(), stdout::get_stdout());
    let step = || match how {
        "blocking-splice" => output.blocking_splice(&input, u64::MAX).map(drop),
        "splice" => {
            input.subscribe().block();
            output.subscribe().block();
            output.splice(&input, u64::MAX).map(drop)
        }
        "permits" => {
            input.subscribe().block();
            let mut rest = &input.read(u64::MAX)?[..];
            while !rest.is_empty() {
                output.subscribe().block();
                let len = rest.len().min(output.check_write()?.try_into().unwrap());
                assert_ne!(len, 0);
                output.write(rest.split_off(..len).unwrap())?;
            }
            Ok(())
        }
        _ => {
            io::copy(&mut io::stdin(), &mut io::stdout()).unwrap();
            Err(StreamError::Closed)
        }
    };
    let end = std::iter::repeat_with(step).find_map(Result::err);
    assert!(matches!(end, Some(StreamError::Closed)), "{end:?}");
}

/// With input that never comes and output that nobody reads. Reports how much it has written.
pub(crate) fn without_blocking() {
    let (input, output) = (stdin::get_stdin(), stdout::get_stdout());
    assert!(input.read(10).unwrap().is_empty() && input.read(1 << 20).unwrap().is_empty());
    assert!(input.skip(10).unwrap() == 0 && !input.subscribe().ready());
    let mut written = 0;
    // Writes of this size leave the most of a pipe's pages unused.
    while let len @ 1.. = output.check_write().unwrap().min(2049) {
        output.write_zeroes(len).unwrap();
        written += len;
    }
    assert!(!output.subscribe().ready());
    stderr::get_stderr().blocking_write_and_flush(written.to_string().as_bytes()).unwrap();
}

pub(crate) fn terminals() {
    let input = terminal_stdin::get_terminal_stdin().is_some();
    let output = terminal_stdout::get_terminal_stdout().is_some();
    println!("{input} {output} {}", terminal_stderr::get_terminal_stderr().is_some());
}
