//! Commands whose host functions have state.

use std::time::Duration;

use thinwall::wasmtime::Result;
use thinwall::{Command, ExitStatus, Host, Isolation};

use crate::{assert_says, load};

fn note(host: &mut Host<'_, Vec<u32>>, number: u32) -> Result<()> {
    host.state().push(number);
    Ok(())
}

/// A guest that has these imports too, notes 2, and then does this.
fn command(imports: &str, then: &str) -> Command {
    let module = format!(
        r#"(module (import "host" "note" (func $note (param i32))) {imports}
            (func (export "_start") (call $note (i32.const 2)) {then}))"#
    );
    load(module).command().host_fn("host", "note", note).linux(Isolation::Thread).clone()
}

type Ending = fn(&ExitStatus) -> bool;

/// Each kind of guest with each way to end.
fn endings() -> Vec<(Command, Ending)> {
    let kinds =
        ["", r#"(import "wali" "SYS_getpid" (func (result i64))) (memory (export "memory") 1)"#];
    let with_endings = |imports| -> [(Command, Ending); 3] {
        // A budget, unlike a timeout, does not run out on a busy machine before the first call.
        let endless = command(imports, "(loop br 0)").max_cpu(Duration::from_millis(100)).clone();
        [
            (command(imports, ""), ExitStatus::success),
            (command(imports, "unreachable"), |status| status.trap().is_some()),
            (endless, ExitStatus::timed_out),
        ]
    };
    kinds.into_iter().flat_map(with_endings).collect()
}

#[test]
fn the_state_comes_back_however_the_guest_ends() {
    for (command, is_expected) in endings() {
        let (output, state) = command.output_with(vec![1_u32]).unwrap();
        let (status, state) = command.status_with(state).unwrap();
        let mut child = command.spawn_with(state).unwrap();
        assert!([output.status, status, child.wait().unwrap()].iter().all(is_expected));
        assert_eq!(command.spawn_with(child.into_state()).unwrap().into_state(), [1, 2, 2, 2, 2]);
    }
}

#[tokio::test]
async fn the_state_comes_back_from_an_async_run() {
    for (command, is_expected) in endings() {
        let (output, state) = command.output_with_async(vec![1_u32]).await.unwrap();
        let (status, state) = command.status_with_async(state).await.unwrap();
        let mut child = command.spawn_with_async(state).await.unwrap();
        assert!([output.status, status, child.wait().await.unwrap()].iter().all(is_expected));
        assert_eq!(child.into_state().await, [1, 2, 2, 2]);
    }
}

#[test]
fn the_state_stays_here_while_a_subprocess_runs() {
    let mut command = load(r#"(module (func (export "_start")))"#).command();
    let (status, state) = command.linux(Isolation::Process).status_with("kept").unwrap();
    assert_eq!((status.code(), state), (Some(0), "kept"));
}

#[test]
fn state_of_another_type_or_for_threads_is_refused() {
    assert_says(command("", "").output().unwrap_err(), "`output_with`");
    assert_says(command("", "").spawn_with(0_u8).unwrap_err(), "but the guest has u8");
    let threads = r#"(import "wali" "__wasm_thread_spawn" (func (param i32 i32) (result i32)))
        (memory (export "memory") 1 1 shared)"#;
    assert_says(
        command(threads, "").output_with(vec![0_u32]).unwrap_err(),
        "the guest has threads",
    );
}
