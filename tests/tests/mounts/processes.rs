//! A confined guest reaches no processes and no IPC objects but its own.
#![expect(unsafe_code, reason = "makes a System V segment for the guest to miss")]

use std::os::unix::process::CommandExt;
use std::{fs, process, ptr};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use thinwall::abi::consts::*;
use thinwall::{Errno, Isolation, Mount, Syscall};
use thinwall_tests::{forbid_syscall, unprivileged};

use crate::actors::LINUX;
use crate::remote::{self, Remote};
use crate::tar::tar_of;
use crate::tree::folder;

fn confined(isolation: Isolation) -> Remote {
    Remote::start(remote::command(isolation).mount(Mount::tar(&tar_of(&[]), "/")))
}

#[test]
fn it_signals_and_limits_only_its_own_processes() {
    unprivileged(|_| {
        // Landlock would refuse the signals too.
        forbid_syscall(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        let mut other = process::Command::new("cat")
            .stdin(process::Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let id = i32::try_from(other.id()).unwrap();
        let limits = || fs::read_to_string(format!("/proc/{id}/limits")).unwrap();
        let (before, mut guest) = (limits(), confined(Isolation::Process));
        let (zeroes, info) = (guest.put(&[0; 16]), guest.put(&[[0; 8], [0xff; 8]].concat()));
        let attempts: [(Syscall, &[&dyn remote::Arg]); 15] = [
            (Syscall::kill, &[&id, &SIGTERM]),
            (Syscall::kill, &[&-id, &SIGTERM]),
            (Syscall::tkill, &[&id, &SIGTERM]),
            (Syscall::tgkill, &[&id, &id, &SIGTERM]),
            (Syscall::rt_sigqueueinfo, &[&id, &SIGTERM, &info]),
            (Syscall::prlimit64, &[&id, &RLIMIT_NOFILE, &zeroes]),
            (Syscall::prlimit64, &[&id, &RLIMIT_NOFILE, &0, &zeroes]),
            (Syscall::fcntl, &[&99, &F_SETOWN, &id]),
            (Syscall::fcntl, &[&99, &F_SETOWN, &-id]),
            (Syscall::ioctl, &[&99, &FIOSETOWN, &&id.to_le_bytes()[..]]),
            (Syscall::pidfd_open, &[&id]),
            (Syscall::setpriority, &[&PRIO_PROCESS, &id, &19]),
            (Syscall::setpriority, &[&PRIO_PGRP, &id, &19]),
            (Syscall::ioprio_set, &[&IOPRIO_WHO_PROCESS, &id]),
            (Syscall::sched_setscheduler, &[&id, &SCHED_BATCH, &zeroes]),
        ];
        for (syscall, args) in attempts {
            assert_eq!(guest.call(syscall, args), Err(Errno::EPERM), "{syscall}");
        }
        let [first, monitor] =
            [Syscall::getpid, Syscall::getppid].map(|it| guest.call(it, &[]).unwrap());
        assert_eq!(
            [monitor, 1 << 30].map(|it| guest.call(Syscall::kill, &[&it, &0])),
            [Err(Errno::EPERM), Err(Errno::ESRCH)]
        );
        let ended = guest.in_child(|guest| {
            guest.in_child(|guest| {
                assert_eq!([first, 0].map(|it| guest.call(Syscall::kill, &[&it, &0])), [Ok(0); 2])
            });
            // Only the guest's own part of another group is signalled.
            guest.call(Syscall::setpgid, &[&0, &id]).unwrap();
            guest.die_by(Syscall::kill, &[0, SIGTERM.into()]);
        });
        assert_eq!((ended, limits(), other.try_wait().unwrap()), (SIGTERM.into(), before, None));
        other.wait().unwrap();
    });
}

#[test]
fn it_has_ipc_keys_of_its_own_and_its_objects_go_with_it() {
    unprivileged(|_| {
        let key = 0x7700_0000 | i32::try_from(process::id()).unwrap();
        // SAFETY: no pointers.
        let hosts = unsafe { libc::shmget(key, 4096, IPC_CREAT | IPC_EXCL | 0o600) };
        assert!(hosts >= 0);
        for isolation in LINUX {
            let (mut guest, mut neighbour) = (confined(isolation), confined(isolation));
            let get = |guest: &mut Remote, flags: i32| {
                guest.call(Syscall::shmget, &[&key, &4096, &(flags | 0o600)])
            };
            assert_eq!(get(&mut guest, 0), Err(Errno::ENOENT));
            let own = get(&mut guest, IPC_CREAT).unwrap();
            assert_eq!(
                [get(&mut guest, 0), get(&mut guest, IPC_CREAT | IPC_EXCL)],
                [Ok(own), Err(Errno::EEXIST)]
            );
            guest.call(Syscall::shmat, &[&own]).unwrap();
            for id in [own, hosts.into()] {
                let attempts =
                    [Syscall::shmat, Syscall::shmctl].map(|it| neighbour.call(it, &[&id]));
                assert_eq!(attempts, [Err(Errno::EINVAL); 2]);
            }
            let set = guest.call(Syscall::semget, &[&IPC_PRIVATE, &1, &0o600]).unwrap();
            let queue = guest.call(Syscall::msgget, &[&IPC_PRIVATE, &0o600]).unwrap();
            let read = |guest: &mut Remote| guest.call(Syscall::semctl, &[&set, &0, &GETVAL]);
            assert_eq!([read(&mut guest), read(&mut neighbour)], [Ok(0), Err(Errno::EINVAL)]);
            assert_eq!(neighbour.call(Syscall::msgctl, &[&queue, &IPC_RMID]), Err(Errno::EINVAL));
            let name = format!("thinwall-test-{key}");
            assert_eq!(
                [Syscall::mq_open, Syscall::mq_unlink].map(|it| guest.call(it, &[&name])),
                [Err(Errno::EACCES); 2]
            );
            if isolation == Isolation::Process {
                guest.in_child(|guest| assert_eq!((get(guest, 0), read(guest)), (Ok(own), Ok(0))));
                assert_eq!(read(&mut guest), Ok(0));
            }
            let exists = || {
                fs::read_to_string("/proc/sysvipc/sem")
                    .unwrap()
                    .lines()
                    .any(|it| it.split_whitespace().nth(1) == Some(&set.to_string()))
            };
            assert!(exists() && guest.finish().status.success() && !exists());
        }
        // SAFETY: this command takes no pointer.
        assert_eq!(unsafe { libc::shmctl(hosts, IPC_RMID, ptr::null_mut()) }, 0);
    });
}

#[test]
fn it_signals_no_other_process_through_a_pidfd_and_leases_no_file_that_it_only_reads() {
    let mut other = process::Command::new("cat").stdin(process::Stdio::piped()).spawn().unwrap();
    let pidfd = pidfd_open(Pid::from_child(&other), PidfdFlags::empty()).unwrap();
    let folder = folder(&["file = text"]);
    let mut command = remote::command(Isolation::Process);
    let mut guest = Remote::start(command.mount(Mount::dir(&folder, "/").read_only()).fd(9, pidfd));
    assert_eq!(guest.call(Syscall::pidfd_send_signal, &[&9, &0]), Err(Errno::EPERM));
    let file = guest.open("/file", O_RDONLY).unwrap();
    assert_eq!(guest.call(Syscall::fcntl, &[&file, &F_SETLEASE, &0]), Err(Errno::EINVAL));
    assert_eq!(
        guest.call(Syscall::fchmodat2, &[&file, &"", &0, &AT_EMPTY_PATH]),
        Err(Errno::EROFS)
    );
    other.wait().unwrap();
}
