//! Guests on tokio. The executor has one thread, so whatever blocked it would hang the test.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use thinwall::{Command, Error, Host, Limit, Runtime, Stdio};
use thinwall_tests::alone;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Barrier, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::guests::{CAT, Census, Kind, PATIENCE, RUNTIME};

const MOMENT: Duration = Duration::from_millis(20);
const CALLBACK: &str = r#"(import "host" "call" (func $callback (param i32) (result i32)))"#;
const CALL: &str = "(call $exit (call $callback (i32.const 20)))";

fn on_tokio<R>(test: impl Future<Output = R>) -> R {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(PATIENCE * 2, test).await.unwrap() })
}

#[test]
fn a_thousand_guests_run_at_once_and_each_has_its_own_output() {
    alone(|| {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
        let barrier = Arc::new(Barrier::new(1000));
        let commands = [Kind::Wasi, Kind::THREAD].map(|kind| {
            let mut command = kind.command(CALLBACK, &format!("{CAT} {CALL}"));
            let barrier = Arc::clone(&barrier);
            command.host_fn_async("host", "call", async move |_: &mut Host<'_>, _: u32| {
                Ok(u32::from(barrier.wait().await.is_leader()))
            });
            command
        });
        let leaders = on_tokio(async {
            let run = |number: usize| {
                let mut command = commands[usize::from(number.is_multiple_of(10))].clone();
                tokio::spawn(command.stdin(Stdio::bytes(number.to_string())).output_async())
            };
            let mut leaders = 0;
            for (number, task) in (0..1000).map(run).collect::<Vec<_>>().into_iter().enumerate() {
                let output = task.await.unwrap().unwrap();
                assert_eq!(output.stdout, number.to_string().as_bytes());
                leaders += output.status.code().unwrap();
            }
            leaders
        });
        assert_eq!(leaders, 1);
    });
}

#[test]
fn dropping_a_future_or_a_child_stops_the_guest_and_leaves_nothing_behind() {
    alone(|| {
        let commands =
            Kind::ALL.map(|it| ["(loop (br 0))", "(call $sleep)"].map(|main| it.command("", main)));
        let round = async || {
            for command in commands.as_flattened() {
                let (reader, writer) = io::pipe().unwrap();
                let mut command = command.clone();
                command.stderr(writer).timeout(Duration::MAX);
                // The first are dropped before there is a guest.
                for delay in [Duration::ZERO, MOMENT] {
                    timeout(delay, command.output_async()).await.unwrap_err();
                    timeout(delay, command.status_async()).await.unwrap_err();
                    drop(timeout(delay, command.spawn_async()).await);
                }
                drop(command);
                let mut reader =
                    tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into()).unwrap();
                assert_eq!(reader.read(&mut [0]).await.unwrap(), 0);
            }
        };
        // The pools then hold as much as one round can need at once, even on a busy machine.
        on_tokio(async { tokio::join!(round(), round(), round()) });
        // By now the idle workers have gone.
        std::thread::sleep(Duration::from_millis(1500));
        let before = Census::take();
        (0..3).for_each(|_| on_tokio(round()));
        before.assert_restored();
    });
}

#[test]
fn a_child_converses_through_async_pipes() {
    on_tokio(async {
        for kind in Kind::ALL {
            let mut command = kind.command("", CAT);
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn_async().await.unwrap();
            assert_eq!(child.id().is_some(), kind == Kind::PROCESS);
            let mut stdin = child.stdin.take().unwrap();
            stdin.write_u32(7).await.unwrap();
            assert_eq!(child.stdout.as_mut().unwrap().read_u32().await.unwrap(), 7);
            timeout(MOMENT, child.wait()).await.unwrap_err();
            assert!(child.try_wait().unwrap().is_none());

            let sent: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
            let expected = sent.clone();
            tokio::spawn(async move { stdin.write_all(&sent).await });
            let output = child.wait_with_output().await.unwrap();
            assert!(output.status.success() && output.stdout == expected, "{kind:?}");
        }
    });
}

#[test]
fn a_child_can_be_signalled_killed_and_cut_off() {
    on_tokio(async {
        for kind in Kind::ALL {
            let mut command = kind.command("", "(loop (br_if 0 (i32.gt_s (call $write (i32.const 0) (i32.const 999)) (i32.const 0))))");
            let mut child = command.stdout(Stdio::piped()).spawn_async().await.unwrap();
            child.signal(libc::SIGTERM).unwrap();
            assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGTERM));
            assert!(child.try_wait().unwrap().is_some());

            let mut child = command.spawn_async().await.unwrap();
            child.kill();
            assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGKILL));

            let child = command.max_output(100_000).spawn_async().await.unwrap();
            let output = child.wait_with_output().await.unwrap();
            assert!(output.status.usage().hit(Limit::Output) && !output.status.timed_out());
            assert_eq!(output.stdout.len(), 100_000);
        }
        let refused = RUNTIME.load_bytes(Kind::THREAD.module("", "")).unwrap().command();
        assert!(matches!(refused.spawn_async().await, Err(Error::LinuxNotGranted { .. })));
    });
}

#[test]
fn no_more_guests_run_than_the_runtime_allows() {
    let runtime = Runtime::builder().max_concurrent(3).build().unwrap();
    let (started, gate) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
    let mut command = Kind::Wasi.command_in(&runtime, CALLBACK, CALL);
    let (count, wait) = (Arc::clone(&started), Arc::clone(&gate));
    command.host_fn_async("host", "call", async move |_: &mut Host<'_>, _: u32| {
        count.fetch_add(1, SeqCst);
        wait.acquire().await?.forget();
        Ok(0)
    });
    on_tokio(async {
        let tasks = [(); 6].map(|()| tokio::spawn(command.status_async()));
        for expected in 3..=6 {
            while started.load(SeqCst) < expected {
                sleep(MOMENT).await;
            }
            sleep(MOMENT).await;
            assert_eq!(started.load(SeqCst), expected);
            gate.add_permits(1);
        }
        gate.add_permits(2);
        for task in tasks {
            assert!(task.await.unwrap().unwrap().success());
        }
    });
}

#[test]
fn an_async_host_function_can_use_tokio_and_a_deadline_drops_its_future() {
    on_tokio(async {
        for kind in [Kind::Wasi, Kind::THREAD] {
            let mut command = kind.command(CALLBACK, CALL);
            command.host_fn_async("host", "call", async |_: &mut Host<'_>, value: u32| {
                sleep(MOMENT).await;
                Ok(value + 1)
            });
            assert_eq!(command.status_async().await.unwrap().code(), Some(21));
            assert_eq!(command.spawn_async().await.unwrap().wait().await.unwrap().code(), Some(21));

            let held = Arc::new(());
            let (watched, (report, mut entered)) =
                (Arc::downgrade(&held), mpsc::unbounded_channel());
            command.host_fn_async("host", "call", async move |_: &mut Host<'_>, _: u32| {
                let _held = watched.upgrade();
                report.send(())?;
                pending::<thinwall::wasmtime::Result<u32>>().await
            });
            let status = command.timeout(MOMENT * 25).status_async().await.unwrap();
            assert!(status.timed_out() && entered.try_recv().is_ok(), "{status}");
            assert_eq!(Arc::strong_count(&held), 1);
        }
    });
}

fn plugin() -> Command {
    let fields = format!(
        r#"{CALLBACK}
        (func (export "ask") (param i32) (result i32) (call $callback (local.get 0)))
        (func (export "alloc") (param i32) (result i32) (i32.const 256))
        (func (export "tail") (param i32 i32) (result i64)
            (i64.add (i64.const 0x101_00000000) (i64.extend_i32_u (i32.sub (local.get 1) (i32.const 1)))))"#
    );
    let mut command = Kind::Wasi.command(&fields, "");
    command.timeout(Duration::MAX).host_fn_async(
        "host",
        "call",
        async |host: &mut Host<'_, Vec<u32>>, millis: u32| {
            assert_ne!(millis, 13);
            host.state().push(millis);
            sleep(Duration::from_millis(millis.into())).await;
            Ok(millis + 1)
        },
    );
    command
}

#[test]
fn a_call_that_is_dropped_ends_the_instance_and_keeps_its_state() {
    on_tokio(async {
        let mut plugin = plugin().instantiate_with_async(Vec::<u32>::new()).await.unwrap();
        assert_eq!(plugin.call_async::<u32, u32>("ask", 1).await.unwrap(), 2);
        assert_eq!(plugin.call_bytes_async("tail", "hello").await.unwrap(), b"ello");
        assert!(matches!(plugin.call_async::<(), ()>("ask", ()).await, Err(Error::Call { .. })));
        // One that was never polled has not started.
        drop(plugin.call_async::<u32, u32>("ask", 5));
        assert_eq!(plugin.call_async::<u32, u32>("ask", 2).await.unwrap(), 3);

        timeout(MOMENT, plugin.call_async::<u32, u32>("ask", u32::MAX)).await.unwrap_err();
        let error = plugin.call_async::<u32, u32>("ask", 3).await.unwrap_err();
        assert!(matches!(error, Error::AlreadyEnded(status) if status.signal() == Some(9)));
        assert!(plugin.state().starts_with(&[1, 2]) && !plugin.into_state().contains(&3));
    });
}

#[test]
fn a_panic_reaches_the_task_that_awaits_the_call() {
    on_tokio(async {
        let mut plugin = plugin().instantiate_with_async(Vec::<u32>::new()).await.unwrap();
        let task = tokio::spawn(async move { plugin.call_async::<u32, u32>("ask", 13).await });
        assert!(task.await.unwrap_err().is_panic());
    });
}

#[test]
fn the_blocking_api_works_inside_a_task_but_refuses_async_host_functions() {
    on_tokio(async {
        for kind in Kind::ALL {
            let output = kind.command("", CAT).stdin(Stdio::bytes("text")).output().unwrap();
            assert_eq!(output.stdout, b"text");
            assert!(
                kind.command("", "(call $sleep)").timeout(MOMENT).status().unwrap().timed_out()
            );
        }
        let mut instance = plugin().instantiate_with_async(Vec::<u32>::new()).await.unwrap();
        for error in [
            instance.call::<u32, u32>("ask", 1).unwrap_err(),
            plugin().instantiate_with(Vec::<u32>::new()).unwrap_err(),
            plugin().status().unwrap_err(),
            plugin().spawn().unwrap_err(),
        ] {
            assert!(error.to_string().contains("host.call is async"), "{error}");
        }
    });
}
