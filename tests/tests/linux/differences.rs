//! Where a guest must get another answer than Linux would give, or the host must see to something.
#![expect(unsafe_code, reason = "System V calls of the host's")]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::layers::Trace;
use thinwall::{Errno, Syscall};
use thinwall_tests::{Recorder, Stage, command};

#[test]
fn a_guest_changes_the_attributes_of_no_thread_but_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (other, host) = (rustix::thread::gettid(), rustix::process::getpid());
    let niceness = |id| rustix::process::getpriority_process(Some(id)).unwrap();
    let before = [other, host].map(niceness);
    Stage::usual().run(Kernel::builder().current_dir(&folder), move |guest| {
        let other = other.as_raw_pid().into();
        let (zeroes, ones, name) = (guest.put(&[0; 48]), guest.put(&[255; 8]), guest.string("x"));
        let real_time = guest.words(&[48, SCHED_FIFO.into(), 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        let refused: [(Syscall, &[i64]); 9] = [
            (Syscall::setpriority, &[PRIO_PROCESS.into(), other, 19]),
            (Syscall::ioprio_set, &[IOPRIO_WHO_PROCESS.into(), other, 0]),
            (Syscall::ioprio_set, &[IOPRIO_WHO_PROCESS.into(), 0, 1 << 13]),
            (Syscall::sched_setaffinity, &[other, 8, ones]),
            (Syscall::sched_setparam, &[other, zeroes]),
            (Syscall::sched_setattr, &[other, zeroes]),
            (Syscall::sched_setattr, &[0, real_time]),
            (Syscall::personality, &[0]),
            (Syscall::mknod, &[name, S_IFCHR.into(), 0]),
        ];
        for (syscall, args) in refused {
            assert_eq!(guest.call(syscall, args), Err(Errno::EPERM), "{syscall}");
        }
        guest.call(Syscall::setpriority, &[0, process::id().into(), 19]).unwrap();
    });
    assert_eq!([other, host].map(niceness), before);
}

#[test]
fn no_attribute_or_watch_reaches_a_file_through_a_descriptor_of_the_host() {
    let folder = tempfile::tempdir().unwrap();
    let open = rustix::io::fcntl_dupfd_cloexec(fs::File::open(&folder).unwrap(), 100).unwrap();
    let path = format!("/proc/self/./fd/{}/", open.as_raw_fd());
    Stage::usual().run(&Kernel::builder(), move |guest| {
        let (inside, path) = (guest.string(format!("{path}fifo")), guest.string(path));
        let (name, watcher) = (guest.string("user.a"), guest.call(Syscall::inotify_init, &[]));
        let calls: [(Syscall, &[i64]); 6] = [
            (Syscall::setxattr, &[path, name]),
            (Syscall::lsetxattr, &[path, name]),
            (Syscall::removexattr, &[path, name]),
            (Syscall::lremovexattr, &[path, name]),
            (Syscall::mknod, &[inside, S_IFIFO.into()]),
            (Syscall::inotify_add_watch, &[watcher.unwrap(), path, IN_CREATE.into()]),
        ];
        for (syscall, args) in calls {
            assert_eq!(guest.call(syscall, args), Err(Errno::ENOENT), "{syscall}");
        }
    });
}

#[test]
fn layers_see_each_message_of_a_batch() {
    let (recorder, (socket, _peer)) = (Recorder::default(), UnixDatagram::pair().unwrap());
    let mut kernel = Kernel::builder();
    Stage::usual().run(kernel.fd(0, socket).layer(Trace::new(recorder.clone())), |guest| {
        let data = guest.put(b"ab");
        let iov = guest.words(&[data, 1, data + 1, 1]);
        let batch = [iov, iov + 8].map(|iov| [0, 0, iov, 1, 0, 0, 0, 0, 0, 0]);
        let batch = guest.words(batch.as_flattened());
        assert_eq!(guest.call(Syscall::sendmmsg, &[0, batch, 2]), Ok(2));
    });
    let line =
        |text| format!("sendmsg(0, {{msg_iov=[{{iov_base={text:?}, iov_len=1}}]}}, 0) = 1\n");
    assert_eq!(recorder.text(), line("a") + &line("b"));
}

/// A private semaphore.
struct Semaphore(i32);

impl Semaphore {
    fn new() -> Self {
        // SAFETY: this takes no pointer.
        Self(unsafe { libc::semget(IPC_PRIVATE, 1, 0o600) })
    }

    fn control(&self, command: i32) -> i32 {
        // SAFETY: the tests use commands that take no pointer.
        unsafe { libc::semctl(self.0, 0, command) }
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        self.control(IPC_RMID);
    }
}

#[test]
fn a_guest_that_ends_gives_back_its_semaphores_and_segments() {
    let semaphore = Semaphore::new();
    let id = semaphore.0.into();
    let segment = Stage::usual().run(&Kernel::builder(), move |guest| {
        let raise = guest.words(&[1 << 16, SEM_UNDO.into()]);
        (0..2).for_each(|_| assert_eq!(guest.call(Syscall::semop, &[id, raise, 1]), Ok(0)));
        assert_eq!(guest.call(Syscall::semctl, &[id, 0, GETVAL.into()]), Ok(2));

        let segment = guest.call(Syscall::shmget, &[IPC_PRIVATE.into(), 1, 0o600]).unwrap();
        let attached = guest.call(Syscall::shmat, &[segment]);
        guest.call(Syscall::shmctl, &[segment, IPC_RMID.into()]).unwrap();
        assert!(attached.unwrap() < guest.size());
        segment.to_string()
    });
    let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    assert!(segments.lines().all(|line| line.split_whitespace().nth(1) != Some(&segment)));
    // Linux does this a moment after the thread can be joined.
    let start = Instant::now();
    while semaphore.control(GETVAL) != 0 {
        assert!(start.elapsed() < Duration::from_secs(10), "nothing was undone");
        thread::yield_now();
    }
}

#[test]
fn a_timeout_stops_a_guest_that_waits_for_a_semaphore_a_pipe_or_a_batch() {
    let semaphore = Semaphore::new();
    let calls = [
        ("semop", [semaphore.0, 16, 1, 0, 0]),
        // The pipe is 3 and 4, and the sockets are 5 and 6.
        ("splice", [3, 0, 1, 0, 1]),
        ("recvmmsg", [5, 64, 2, 0, 0]),
    ];
    for (name, args) in calls {
        let args = args.map(|arg| format!("(i32.const {arg})")).concat();
        let module = format!(
            r#"(module (import "wali" "SYS_{name}" (func $block (param i32 i32 i32 i32 i32)))
            (import "wali" "SYS_pipe" (func $pipe (param i32)))
            (import "wali" "SYS_socketpair" (func $pair (param i32 i32 i32 i32)))
            (memory (export "memory") 1) (data (i32.const 18) "\ff\ff")
            (func (export "_start") (call $pipe (i32.const 32))
                (call $pair (i32.const 1) (i32.const 2) (i32.const 0) (i32.const 32))
                (call $block {args}) unreachable))"#
        );
        let output = command(module).timeout(Duration::from_millis(30)).output().unwrap();
        assert!(output.status.timed_out(), "{name}: {}", output.status);
    }
}
