//! What a guest cannot reach, or change, in its host.

use std::fs::{self, File};
use std::io::{IoSlice, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::{env, process};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use thinwall::abi::Support;
use thinwall::abi::consts::*;
use thinwall::kernel::{Exit, Kernel};
use thinwall::{Errno, Syscall};
use thinwall_tests::{Stage, alone, limit_descriptors};

#[test]
fn closing_everything_moving_and_exiting_leave_the_host_as_it_was() {
    alone(|| {
        let state = || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let of_process =
                |line: &&str| ["Umask", "SigIgn", "SigCgt"].iter().any(|key| line.starts_with(key));
            let lines: Vec<_> = status.lines().filter(of_process).map(str::to_owned).collect();
            (env::current_dir().unwrap(), fs::read_dir("/proc/self/fd").unwrap().count(), lines)
        };
        let stage = Stage::usual();
        // The pool opens a descriptor of its own on first use.
        stage.run(&Kernel::builder(), |_| ());
        let before = state();
        let (exit, ()) = stage.try_run(Kernel::builder().inherit_stdio(), |guest| {
            let closed = (0..1024).filter(|fd| guest.call(Syscall::close, &[*fd]).is_ok()).count();
            assert_eq!(closed, 3);
            let (root, ignore) = (guest.string("/"), guest.words(&[-2, 0, 0, 0, 0, 0]));
            guest.call(Syscall::chdir, &[root]).unwrap();
            guest.call(Syscall::umask, &[0o777]).unwrap();
            guest.call(Syscall::rt_sigaction, &[SIGTERM.into(), ignore, 0, 8]).unwrap();
            guest.open("/dev/null", O_RDONLY).unwrap();
            guest.try_call(Syscall::exit_group, &[200]).unwrap_err();
        });
        assert_eq!(exit.unwrap(), Exit::Code(200));
        assert_eq!(state(), before);
    });
}

#[test]
fn the_memory_of_the_host_is_closed_by_any_spelling() {
    let folder = tempfile::tempdir().unwrap();
    symlink("/proc/self/mem", folder.path().join("link")).unwrap();
    symlink("/proc/self", folder.path().join("self")).unwrap();
    Stage::usual().run(Kernel::builder().current_dir(&folder), |guest| {
        let (pid, tid) = (process::id(), guest.call(Syscall::gettid, &[]).unwrap());
        let directory = guest.open("/proc/self", O_DIRECTORY).unwrap();
        let handle = guest.open("/proc/self/mem", O_PATH).unwrap();
        let spellings = [
            "/proc/self/mem",
            "/proc/thread-self/mem",
            "//proc/./self/../self/mem",
            &format!("/proc/{pid}/mem"),
            &format!("/proc/{tid}/mem"),
            &format!("/proc/{pid}/task/{tid}/mem"),
            &format!("/dev/fd/{directory}/mem"),
            &format!("/proc/self/fd/{handle}"),
            "link",
            "self/mem",
            "/proc/self/root/proc/self/mem",
            "/proc/self/environ",
            "/proc/self/auxv",
        ];
        for path in spellings {
            for flags in [O_RDONLY, O_RDWR, O_RDONLY | O_CREAT] {
                assert_eq!(guest.open(path, flags), Err(Errno::EACCES), "{path}");
            }
        }

        let (mem, how) = (guest.string("mem"), guest.put(&[0; 24]));
        assert_eq!(guest.call(Syscall::openat, &[directory, mem]), Err(Errno::EACCES));
        assert_eq!(guest.call(Syscall::openat2, &[directory, mem, how, 24]), Err(Errno::EACCES));
        guest.call(Syscall::fchdir, &[directory]).unwrap();
        assert_eq!(guest.open("mem", O_RDONLY), Err(Errno::EACCES));
        assert!(guest.open("status", O_RDONLY).is_ok());
    });
}

#[test]
fn refused_and_unimplemented_calls_fail_as_the_table_says() {
    Stage::usual().run(&Kernel::builder(), |guest| {
        use Syscall::{process_vm_readv, process_vm_writev, ptrace, rt_sigreturn};
        assert!(
            ![ptrace, process_vm_readv, process_vm_writev, rt_sigreturn]
                .iter()
                .any(|call| call.is_supported())
        );
        for &syscall in Syscall::ALL {
            let errno = match syscall.support() {
                Support::Refused(errno, _) => errno,
                _ => continue,
            };
            assert_eq!(guest.call(syscall, &[]), Err(errno), "{syscall}");
        }
    });
}

#[test]
fn commands_that_would_act_on_the_host_are_refused() {
    // Signal 0 and the current limit would be harmless if they got through.
    let mut other = process::Command::new("cat").stdin(process::Stdio::piped()).spawn().unwrap();
    let other_id = other.id().into();
    Stage::usual().run(Kernel::builder().fd(0, UnixStream::pair().unwrap().0), move |guest| {
        let on = guest.words(&[1]);
        let (limit, resource) = (guest.put(&[0; 16]), RLIMIT_CORE.into());
        guest.call(Syscall::getrlimit, &[resource, limit]).unwrap();
        let refused: [(Syscall, &[i64]); 13] = [
            (Syscall::kill, &[other_id, 0]),
            (Syscall::tkill, &[process::id().into(), 0]),
            (Syscall::prlimit64, &[0, resource, limit]),
            (Syscall::fcntl, &[0, F_SETOWN.into(), 0]),
            (Syscall::fcntl, &[0, F_SETFL.into(), O_ASYNC.into()]),
            (Syscall::fcntl, &[0, F_SETSIG.into(), 0]),
            (Syscall::fcntl, &[0, F_NOTIFY.into(), 0]),
            (Syscall::ioctl, &[0, FIOASYNC.into(), on]),
            (Syscall::mq_notify, &[0, 0]),
            (Syscall::syslog, &[0]),
            (Syscall::prctl, &[PR_SET_CHILD_SUBREAPER.into(), 0]),
            (Syscall::prctl, &[PR_SET_DUMPABLE.into(), 1]),
            (Syscall::sched_setscheduler, &[other_id, 0, limit]),
        ];
        for (syscall, args) in refused {
            assert_eq!(guest.call(syscall, args), Err(Errno::EPERM), "{syscall}");
        }
        assert_eq!(guest.call(Syscall::wait4, &[other_id, 0, 1]), Err(Errno::ECHILD));
    });
    drop(other.stdin.take());
    assert!(other.wait().unwrap().success());
}

#[test]
fn a_descriptor_of_the_host_has_no_name_in_the_guest() {
    let mut secret = tempfile::tempfile().unwrap();
    secret.write_all(b"secret").unwrap();
    let secret = File::from(rustix::io::fcntl_dupfd_cloexec(secret, 100).unwrap());
    let (fd, before) = (i64::from(secret.as_raw_fd()), secret.metadata().unwrap());
    let folder = tempfile::tempdir().unwrap();
    symlink(format!("/proc/self/fd/{fd}"), folder.path().join("link")).unwrap();
    symlink("link", folder.path().join("link-to-link")).unwrap();

    let (socket, _peer) = UnixStream::pair().unwrap();
    Stage::usual().run(Kernel::builder().current_dir(&folder).fd(0, socket), move |guest| {
        assert_eq!(guest.call(Syscall::read, &[fd, 0, 1]), Err(Errno::EBADF));
        assert_eq!(guest.mmap(0, 4096, PROT_READ, MAP_SHARED, fd), Err(Errno::EBADF));

        let (data, rights) = (guest.words(&[0, 1]), guest.words(&[20, 0, 1, 1, fd]));
        let message = guest.words(&[0, 0, data, 1, 0, rights, 20, 0, 0]);
        assert_eq!(guest.call(Syscall::sendmsg, &[0, message]), Err(Errno::EBADF));

        let spellings = [
            format!("/dev/fd/{fd}"),
            format!("/proc/self/fd/{fd}"),
            format!("/proc/self/./fd/{fd}"),
            format!("/proc/self/task/{}/fd/{fd}", std::process::id()),
            "link".into(),
            "./link-to-link".into(),
        ];
        let (cwd, new) = (AT_FDCWD.into(), guest.string("new"));
        for spelling in spellings {
            let path = guest.string(&spelling);
            let calls: [(Syscall, &[i64]); 7] = [
                (Syscall::open, &[path]),
                (Syscall::open, &[path, O_PATH.into()]),
                (Syscall::truncate, &[path, 0]),
                (Syscall::chmod, &[path, 0]),
                (Syscall::chown, &[path, -1, -1]),
                (Syscall::utimes, &[path]),
                (Syscall::linkat, &[cwd, path, cwd, new, AT_SYMLINK_FOLLOW.into()]),
            ];
            for (syscall, args) in calls {
                assert_eq!(guest.call(syscall, args), Err(Errno::ENOENT), "{syscall} {spelling}");
            }
        }
    });
    let after = secret.metadata().unwrap();
    assert_eq!((after.len(), after.permissions()), (before.len(), before.permissions()));
}

#[test]
fn a_directory_that_the_host_has_open_cannot_be_changed_through_procfs() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    let directory = rustix::io::fcntl_dupfd_cloexec(File::open(&folder).unwrap(), 100).unwrap();
    let way = format!("/proc/self/./fd/{}", directory.as_raw_fd());
    Stage::usual().run(Kernel::builder().current_dir(&folder), move |guest| {
        let [old, new, itself] =
            ["/file", "/new", "/"].map(|name| guest.string(format!("{way}{name}")));
        let (own, cwd, nofollow) =
            (guest.string("file"), AT_FDCWD.into(), AT_SYMLINK_NOFOLLOW.into());
        let calls: [(Syscall, &[i64]); 9] = [
            (Syscall::mkdir, &[new]),
            (Syscall::unlink, &[old]),
            (Syscall::rename, &[own, new]),
            (Syscall::rename, &[old, own]),
            (Syscall::link, &[own, new]),
            (Syscall::symlink, &[own, new]),
            (Syscall::utimensat, &[cwd, old, 0, nofollow]),
            (Syscall::utimensat, &[cwd, itself, 0, nofollow]),
            (Syscall::chdir, &[itself]),
        ];
        for (syscall, args) in calls {
            assert_eq!(guest.call(syscall, args), Err(Errno::ENOENT), "{syscall}");
        }
    });
}

#[test]
fn a_path_that_is_too_long_stays_so_when_it_starts_at_a_descriptor() {
    let folder = tempfile::tempdir().unwrap();
    Stage::usual().run(Kernel::builder().fd(1000, File::open(&folder).unwrap()), |guest| {
        let path = guest.string(format!("{:/<4096}", "/proc/thread-self/fd/1000"));
        for syscall in [Syscall::open, Syscall::chdir, Syscall::utimes] {
            assert_eq!(guest.call(syscall, &[path]), Err(Errno::ENAMETOOLONG), "{syscall}");
        }
    });
}

#[test]
fn a_last_slash_leads_to_the_directory_even_without_following_links() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/", folder.path().display());
    Stage::usual().run(&Kernel::builder(), move |guest| {
        let (path, epoch) = (guest.string(path), guest.put(&[0; 32]));
        guest.call(Syscall::utimensat, &[-1, path, epoch, AT_SYMLINK_NOFOLLOW.into()]).unwrap();
    });
    assert_eq!(folder.path().metadata().unwrap().modified().unwrap(), std::time::UNIX_EPOCH);
}

#[test]
fn a_symlink_to_standard_output_leads_to_the_guests() {
    let folder = tempfile::tempdir().unwrap();
    symlink("/dev/stdout", folder.path().join("log")).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    Stage::usual().run(Kernel::builder().current_dir(&folder).fd(1, writer), |guest| {
        let (log, text) = (guest.open("log", O_WRONLY | O_CREAT).unwrap(), guest.put(b"entry"));
        guest.call(Syscall::write, &[log, text, 5]).unwrap();
    });
    assert_eq!(std::io::read_to_string(reader).unwrap(), "entry");
}

#[test]
fn a_guest_cannot_use_up_the_descriptors_of_the_host() {
    alone(|| {
        let stage = Stage::usual();
        limit_descriptors(128);
        stage.run(Kernel::builder().inherit_stdio().max_descriptors(u32::MAX), |guest| {
            let (path, pair) = (guest.string("/dev/null"), guest.put(&[0; 8]));
            for number in 3..128 {
                let _ = (guest.call(Syscall::open, &[path]), guest.call(Syscall::pipe, &[pair]));
                let _ =
                    (guest.call(Syscall::eventfd, &[]), guest.call(Syscall::dup2, &[0, number]));
            }
            assert_eq!(guest.call(Syscall::open, &[path]), Err(Errno::EMFILE));
            let own: Result<Vec<_>, _> = (0..12).map(|_| File::open("/dev/null")).collect();
            drop(own.unwrap());
            (3..6).for_each(|fd| assert_eq!(guest.call(Syscall::close, &[fd]), Ok(0)));
            assert_eq!(guest.call(Syscall::open, &[path]), Ok(3));
        });
    });
}

#[test]
fn descriptors_that_do_not_fit_in_the_table_are_dropped_from_a_message() {
    alone(|| {
        let (socket, peer) = UnixStream::pair().unwrap();
        let mut space = [std::mem::MaybeUninit::uninit(); 64];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fds = [peer.as_fd(); 3];
        assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
        rustix::net::sendmsg(&peer, &[IoSlice::new(b"x")], &mut control, SendFlags::empty())
            .unwrap();

        let stage = Stage::usual();
        limit_descriptors(64);
        stage.run(Kernel::builder().fd(0, socket), move |guest| {
            while guest.call(Syscall::dup, &[0]).is_ok() {}
            guest.call(Syscall::close, &[9]).unwrap();
            let (data, control) = (guest.words(&[0, 1]), guest.put(&[0; 64]));
            let message = guest.words(&[0, 0, data, 1, 0, control, 64, 0, 0]);
            assert_eq!(guest.call(Syscall::recvmsg, &[0, message]), Ok(1));
            assert_eq!(
                guest.read(control, 20),
                [20, 0, 1, 1, 9].map(i32::to_le_bytes).as_flattened()
            );
            assert_eq!(guest.read(message + 32, 4), MSG_CTRUNC.to_le_bytes());
        });
    });
}

#[test]
fn the_children_of_the_host_inherit_nothing_from_a_guest() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Stage::usual().run(&Kernel::builder(), move |guest| {
        let fd = guest.open(file.path(), O_RDONLY).unwrap();
        guest.call(Syscall::dup2, &[fd, 9]).unwrap();
        guest.call(Syscall::fcntl, &[fd, F_SETFD.into(), 0]).unwrap();
        let listing =
            process::Command::new("ls").args(["-l", "/proc/self/fd/"]).output().unwrap().stdout;
        let listing = String::from_utf8(listing).unwrap();
        assert!(
            listing.contains("pipe:") && !listing.contains(file.path().to_str().unwrap()),
            "{listing}"
        );
    });
}
