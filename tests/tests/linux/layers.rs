//! The `Layer` trait.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use thinwall::abi::args;
use thinwall::abi::layout::Timespec;
use thinwall::layer_fn;

use thinwall::abi::consts::*;
use thinwall::kernel::{Kernel, Value};
use thinwall::{Call, Errno, Layer, Next, Stdio, Syscall, SyscallSet};
use thinwall_tests::{Stage, TOOLS, command};

#[test]
fn every_legacy_call_arrives_in_its_modern_form_and_no_other_call_arrives() {
    let legacy = Syscall::ALL.iter().copied().filter(|syscall| syscall.normalized() != *syscall);
    let answer = |call: &mut Call<'_>, _: Next<'_>| Ok(1000 + call.syscall() as i64);
    let mut kernel = Kernel::builder();
    Stage::usual().run(
        kernel.layer(layer_fn(legacy.clone().collect::<SyscallSet>(), answer)),
        |guest| {
            for syscall in legacy {
                assert_eq!(
                    guest.call(syscall, &[0, 1]).ok(),
                    Some(1000 + syscall.normalized() as i64),
                    "{syscall}"
                );
            }
            assert_eq!(guest.call(Syscall::getpid, &[]), Ok(std::process::id().into()));
        },
    );
}

#[test]
fn the_first_layer_is_nearest_to_the_guest() {
    let log = Arc::new(Mutex::new(String::new()));
    let mut kernel = Kernel::builder();
    for (name, syscall) in [('a', Syscall::getpid), ('x', Syscall::getuid), ('b', Syscall::getpid)]
    {
        let log = Arc::clone(&log);
        kernel.layer(layer_fn([syscall], move |call, next| {
            log.lock().unwrap().push(name);
            next.run(call).inspect(|_| log.lock().unwrap().push(name.to_ascii_uppercase()))
        }));
    }
    Stage::usual().run(&kernel, |guest| guest.call(Syscall::getpid, &[]).unwrap());
    assert_eq!(*log.lock().unwrap(), "abBA");
}

#[test]
fn linux_gets_the_path_that_the_layer_saw() {
    let overwrite = layer_fn([Syscall::openat], |call, next| {
        assert_eq!(call.paths().collect::<Vec<_>>(), ["/dev/null"]);
        call.write_memory(call.arg("path").unwrap().address(), b"/missing\0")?;
        next.run(call)
    });
    Stage::usual().run(Kernel::builder().layer(overwrite), |guest| {
        guest.open("/dev/null", O_RDONLY).unwrap()
    });
}

#[test]
fn a_layer_can_go_through_the_open_descriptors() {
    let count = layer_fn([Syscall::getpid], |call, _| {
        let mut found = 0;
        call.for_each_descriptor(|it| found += i64::from(it.path() == Ok("/dev/zero".into())));
        Ok(found)
    });
    Stage::usual().run(Kernel::builder().layer(count), |guest| {
        for open in 0..3 {
            assert_eq!(guest.call(Syscall::getpid, &[]), Ok(open));
            guest.open("/dev/zero", O_RDONLY).unwrap();
        }
    });
}

#[test]
fn a_layer_can_shorten_a_transfer_and_repeat_a_call() {
    let stutter = layer_fn([Syscall::write], |call, next| {
        call.set_int("count", 1)?;
        next.run(call).and_then(|_| next.run(call))
    });
    let output =
        command(TOOLS).arg("cat").stdin(Stdio::bytes("abc")).layer(stutter).output().unwrap();
    assert_eq!(output.stdout, b"aabbcc");
}

#[test]
fn a_layer_can_answer_through_the_guests_buffers_and_structs() {
    let answer = layer_fn([Syscall::read, Syscall::poll], |call, _| {
        if let Some(Value::Buffer(buffer)) = call.arg("buf").map(|arg| arg.value()) {
            return call.write_memory(buffer.address(), b"hi").map(|()| 2);
        }
        call.set_struct("fds", &[9, 0, 0, 0, 1, 0, 1, 0]).map(|()| 1)
    });
    Stage::usual().run(Kernel::builder().layer(answer), |guest| {
        let (buffer, fds) = (guest.put(&[0; 2]), guest.words(&[9, 1]));
        assert_eq!(guest.call(Syscall::read, &[9, buffer, 2]), Ok(2));
        assert_eq!(guest.call(Syscall::poll, &[fds, 1, -1]), Ok(1));
        assert_eq!((guest.read(buffer, 2), guest.read(fds + 6, 2)), (b"hi".to_vec(), vec![1, 0]));
    });
}

#[test]
fn a_layer_cannot_make_linux_read_past_a_copy_or_a_memory() {
    let lengthen = layer_fn(
        [Syscall::connect, Syscall::writev, Syscall::write, Syscall::fcntl],
        |call, next| {
            for name in ["addr", "buf", "cmd", "nonsense"] {
                assert_eq!(call.set_int(name, 0), Err(Errno::EINVAL));
            }
            let _ = (
                call.set_int("addrlen", 100),
                call.set_int("iovcnt", 100),
                call.set_int("count", 1 << 20),
            );
            next.run(call)
        },
    );
    Stage::usual().run(Kernel::builder().layer(lengthen), |guest| {
        let socket = guest.call(Syscall::socket, &[AF_UNIX.into(), SOCK_DGRAM.into()]).unwrap();
        let (null, zeroes) = (guest.open("/dev/null", O_WRONLY).unwrap(), guest.put(&[0; 8]));
        assert_eq!(guest.call(Syscall::connect, &[socket, zeroes, 2]), Err(Errno::EFAULT));
        assert_eq!(guest.call(Syscall::writev, &[null, zeroes, 1]), Err(Errno::EFAULT));
        assert_eq!(guest.call(Syscall::write, &[null, zeroes, 1]), Err(Errno::EFAULT));
        assert_eq!(guest.call(Syscall::fcntl, &[null, F_GETFD.into()]), Ok(0));
    });
}

#[test]
fn each_run_has_a_state_of_its_own() {
    struct Count;

    impl Layer for Count {
        type State = AtomicU32;

        fn call(
            &self,
            count: &AtomicU32,
            call: &mut Call<'_>,
            next: Next<'_>,
        ) -> Result<i64, Errno> {
            count.fetch_add((call.syscall() == Syscall::uname).into(), Ordering::Relaxed);
            next.run(call)
        }
    }

    let mut command = command(TOOLS);
    command.arg("hello").layer(Count);
    for _ in 0..2 {
        assert_eq!(
            command.output().unwrap().layers.get::<Count>().unwrap().load(Ordering::Relaxed),
            1
        );
    }
}

#[test]
fn a_panic_in_a_layer_reaches_whoever_waits() {
    let mut command = command(TOOLS);
    command.arg("hello").layer(layer_fn([Syscall::uname], |_, _| panic!("in the layer")));
    let panic = catch_unwind(AssertUnwindSafe(|| command.output())).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"in the layer"));
}

#[test]
fn a_view_reads_and_changes_a_call() {
    let layer =
        layer_fn([Syscall::openat, Syscall::clock_nanosleep, Syscall::writev], |call, next| {
            if let Some(open) = call.view::<args::openat>() {
                assert_eq!(call.path(open.path)?, std::path::Path::new("/dev/null"));
                call.set_view(args::openat { flags: O_WRONLY, ..open })?;
            } else if let Some(args::clock_nanosleep { request, remain, .. }) = call.view() {
                let asked = call.get(request)?.ok_or(Errno::ENODATA)?;
                call.set(request, &Timespec { tv_sec: 0, ..asked })?;
                call.put(remain, &asked)?;
            } else if let Some(args::writev { iov, .. }) = call.view() {
                return Ok(call.buffers(iov)?[0].len().into());
            }
            next.run(call)
        });
    Stage::usual().run(Kernel::builder().layer(layer), |guest| {
        let null = guest.open("/dev/null", O_RDONLY).unwrap();
        assert_eq!(guest.call(Syscall::write, &[null, 8, 1]), Ok(1));

        let [year, left] = [365_i64 * 86_400, 0]
            .map(|seconds| guest.put([seconds, 1].map(i64::to_le_bytes).as_flattened()));
        assert_eq!(guest.call(Syscall::nanosleep, &[year, left]), Ok(0));
        assert_eq!(guest.read(left, 16), guest.read(year, 16));
        assert_eq!(guest.call(Syscall::nanosleep, &[0, 0]), Err(Errno::ENODATA));
        assert_eq!(guest.call(Syscall::nanosleep, &[-8, 0]), Err(Errno::EFAULT));

        let iovec = guest.put([8_u32, 42].map(u32::to_le_bytes).as_flattened());
        assert_eq!(guest.call(Syscall::writev, &[-1, iovec, 1]), Ok(42));
    });
}

#[test]
fn a_view_cannot_change_a_command_or_another_syscall() {
    let layer = layer_fn([Syscall::fcntl], |call, next| {
        let view = call.view::<args::fcntl>().unwrap();
        assert_eq!(call.set_view(args::fcntl { fd: 9, cmd: F_GETLK, ..view }), Err(Errno::EINVAL));
        assert_eq!(call.set_view(args::close { fd: 9 }), Err(Errno::EINVAL));
        next.run(call)
    });
    Stage::usual().run(Kernel::builder().layer(layer), |guest| {
        let null = guest.open("/dev/null", O_RDONLY).unwrap();
        assert_eq!(guest.call(Syscall::fcntl, &[null, F_GETFD.into()]), Ok(0));
    });
}

#[test]
fn a_users_layer_can_check_the_file_that_was_opened() {
    let layer = Arc::new(layer_fn([Syscall::openat], |call, next| {
        call.check_opened(|file| match rustix::fs::fstat(file).unwrap().st_rdev {
            0 => Ok(()),
            _ => Err(Errno::ENXIO),
        });
        next.run(call)
    }));
    Stage::usual().run(Kernel::builder().layer(layer), |guest| {
        assert_eq!(guest.open("/dev/null", O_RDONLY), Err(Errno::ENXIO));
        assert_eq!(guest.open("/", O_RDONLY), Ok(0));
    });
}
