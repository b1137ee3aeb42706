//! Takes syscalls away, as containers and systemd do, and plays an older kernel.
#![expect(unsafe_code, reason = "installs seccomp filters, and asks for Landlock's version")]

use std::{mem, thread};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};

/// Has `action` taken for a call of this thread, or of one that it starts from now on, if each of
/// the words at these offsets in `seccomp_data` has its value.
fn filter(words: &[(u32, i64)], action: u32, flags: libc::c_ulong) -> i64 {
    let instruction =
        |code: u32, jf, k| libc::sock_filter { code: code.try_into().unwrap(), jt: 0, jf, k };
    let mut program = Vec::new();
    for (index, &(offset, value)) in words.iter().enumerate() {
        let to_allow = (2 * (words.len() - index) - 1).try_into().unwrap();
        program.push(instruction(BPF_LD | BPF_ABS, 0, offset));
        program.push(instruction(BPF_JMP | BPF_JEQ, to_allow, value.try_into().unwrap()));
    }
    program.extend([action, libc::SECCOMP_RET_ALLOW].map(|it| instruction(BPF_RET, 0, it)));
    rustix::thread::set_no_new_privs(true).unwrap();
    let filter =
        libc::sock_fprog { len: program.len().try_into().unwrap(), filter: program.as_mut_ptr() };
    // SAFETY: the filter outlives the call.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &filter) };
    assert!(result >= 0);
    result
}

/// Makes a syscall fail with `errno` on this thread, and on those that it starts from now on.
pub fn forbid_syscall(number: i64, errno: i32) {
    filter(&[(0, number)], libc::SECCOMP_RET_ERRNO | errno.unsigned_abs(), 0);
}

/// Has the same threads told that Landlock has this version. Linux then treats the rules that they
/// make as that version did.
pub fn mock_landlock_level(level: i64) {
    // The third argument asks for the version.
    let question = [(0, libc::SYS_landlock_create_ruleset), (32, 1)];
    let listener =
        filter(&question, libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    let listener = listener.try_into().unwrap();
    thread::spawn(move || {
        loop {
            // SAFETY: zeros are a valid notification, and each command gets the struct that it takes.
            unsafe {
                let mut call: libc::seccomp_notif = mem::zeroed();
                libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call);
                let answer =
                    libc::seccomp_notif_resp { id: call.id, val: level, error: 0, flags: 0 };
                libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
            }
        }
    });
}

/// The version of Landlock's interface, or -1 if there is none.
pub fn landlock_level() -> i64 {
    // SAFETY: with this flag, the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) }
}
