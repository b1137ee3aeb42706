//! Takes syscalls away, as containers and systemd do.
#![expect(unsafe_code, reason = "installs a seccomp filter, and asks for Landlock's version")]

/// Makes a syscall fail with `errno` on this thread, and on those that it starts from now on.
pub fn forbid_syscall(number: i64, errno: i32) {
    let (equal, give) = (libc::BPF_JMP | libc::BPF_JEQ, libc::BPF_RET);
    let program = [
        (libc::BPF_LD | libc::BPF_ABS, 0, 0),
        (equal, 1, number.try_into().unwrap()),
        (give, 0, libc::SECCOMP_RET_ERRNO | errno.unsigned_abs()),
        (give, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let mut program = program.map(|(code, jf, k)| libc::sock_filter {
        code: code.try_into().unwrap(),
        jt: 0,
        jf,
        k,
    });
    rustix::thread::set_no_new_privs(true).unwrap();
    let filter = libc::sock_fprog { len: 4, filter: program.as_mut_ptr() };
    // SAFETY: the filter outlives the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) };
    assert_eq!(result, 0);
}

/// The version of Landlock's interface, or -1 if there is none.
pub fn landlock_level() -> i64 {
    // SAFETY: with this flag, the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) }
}
