//! What is lost or left undone is never reported as a success.

use thinwall::functions::Set;
use thinwall::{Error, Isolation, Limit, Stdio};

use crate::guests::Kind;

/// Prints eight bytes, and ignores what becomes of them.
const PRINT: &str = "(drop (call $write (i32.const 256) (i32.const 8)))";

#[tokio::test]
async fn a_run_whose_output_is_cut_off_is_no_success() {
    for kind in Kind::ALL {
        for (limit, is_whole) in [(8, true), (7, false)] {
            let mut command = kind.command("", PRINT);
            command.max_output(limit).stdout(Stdio::piped());
            let outputs = [
                command.output(),
                command.spawn().unwrap().wait_with_output(),
                command.output_async().await,
                command.spawn_async().await.unwrap().wait_with_output().await,
            ];
            for output in outputs.map(Result::unwrap) {
                assert_eq!((output.status.code(), output.stdout.len()), (Some(0), limit));
                assert_eq!(output.status.success(), is_whole, "{kind:?}");
            }
        }
    }
}

#[tokio::test]
async fn a_call_whose_output_is_cut_off_is_an_error_and_the_next_need_not_be() {
    let mut instance = Kind::Wasi.command("", PRINT).max_output(12).instantiate().unwrap();
    for _ in 0..2 {
        instance.call::<(), ()>("_start", ()).unwrap();
        assert!(matches!(instance.call::<(), ()>("_start", ()), Err(Error::OutputLimit)));
        assert!(matches!(
            instance.call_async::<(), ()>("_start", ()).await,
            Err(Error::OutputLimit)
        ));
        assert!(instance.usage().hit(Limit::Output) && instance.take_stdout().len() == 12);
    }
}

#[test]
fn a_function_whose_stream_or_file_is_cut_off_is_an_error() {
    // The second writes to a file that is no output, until the scratch is full.
    let fields = r#"(import "wasi_snapshot_preview1" "path_open"
        (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32))) (data (i32.const 200) "t")"#;
    let fill = "(drop (call $open (i32.const 4) (i32.const 0) (i32.const 200) (i32.const 1) (i32.const 1)
            (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 204)))
        (drop (call $fd_write (i32.load (i32.const 204)) (call $iovec (i32.const 0) (i32.const 60000))))";
    for main in ["(drop (call $write (i32.const 0) (i32.const 60000)))", fill] {
        let call = |limit| {
            Kind::Wasi
                .command(fields, main)
                .max_output(limit)
                .function(["stdio"])
                .unwrap()
                .invoke(&[])
        };
        call(100_000).unwrap();
        assert!(matches!(call(50_000), Err(Error::Outputs { .. })), "{main}");
    }
}

#[tokio::test]
async fn what_a_guest_has_said_before_it_failed_is_in_the_error() {
    let last_words = "(drop (call $write (i32.const 200) (i32.const 3)))
        (drop (call $fd_write (i32.const 2) (call $iovec (i32.const 203) (i32.const 3))))";
    for ending in ["unreachable", "(call $exit (i32.const 3))"] {
        let fields = format!(
            r#"(data (i32.const 200) "outerr") (func $fail (export "_initialize") {last_words} {ending})"#
        );
        let command = Kind::Wasi.command(&fields, "(call $fail)");
        for error in [
            command.instantiate().unwrap_err(),
            command.instantiate_async().await.unwrap_err(),
            command.function(["stdio"]).unwrap().invoke(&[] as &[Set]).unwrap_err(),
        ] {
            assert!(matches!(error, Error::Ended(_)), "{error}");
            assert_eq!([error.stdout(), error.stderr()], [b"out", b"err"]);
        }
    }
}

#[test]
fn a_guest_that_cannot_have_a_process_is_refused_one() {
    let bare = thinwall_tests::command(r#"(module (func (export "_start")))"#);
    for mut command in [Kind::Wasi.command("", ""), bare] {
        assert!(command.linux(Isolation::Process).status().unwrap().success());
        let error = command.instantiate().unwrap_err();
        assert!(error.to_string().contains("an `Instance` runs in your process"), "{error}");
    }
    for module in [Kind::Wasi.module("", "").as_bytes(), thinwall_tests::MATMUL] {
        let error = thinwall_tests::command(module).linux(Isolation::Process).function(["out"]);
        assert!(error.unwrap_err().to_string().contains("a function runs in your process"));
    }
}
