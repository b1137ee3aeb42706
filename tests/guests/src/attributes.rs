//! The attributes of files and file systems.

use crate::fixtures::*;
use crate::linux::*;

/// A file, `link` to it, `dangling`, and `dir` with `inner` in it. Gives the
/// file's descriptor and the directory's.
fn tree() -> (i64, i64) {
    let (fd, dir) = (file(c"file", b"12345"), directory(c"dir"));
    close_all([file(c"dir/inner", b"1")]);
    must(sys!(symlink(c"file", c"link")));
    must(sys!(symlink(c"missing", c"dangling")));
    (fd, dir)
}

pub(crate) fn status() {
    let (fd, dir) = tree();
    let mut st = Stat::default();
    check!(fstat(fd, &mut st), (st, st.blksize, st.blocks >= 0, st.ctime[0] > 1 << 30));
    check!(fstat(dir, &mut st), st);
    check!(fstat(pipe()[0], &mut st), st);
    check!(fstat(reopen(c"file", O_PATH), &mut st), st);
    check!(fstat(fd, at_edge(&[0; 144])));
    check!(fstat(fd, at_edge(&[0; 143])));
    check!(fstat(fd, NULL));
    check!(fstat(fd, WILD));
    check!(fstat(fd, read_only()));
    check!(fstat(CLOSED, &mut st));
    check!(fstat(AT_FDCWD, &mut st));
    check!(fstat(CLOSED, WILD));

    // Linux accepts any alignment.
    let mut bytes = [0_u64; 19];
    check!(fstat(fd, pointer(&mut bytes) + 1), bytes[6] >> 8);

    check!(stat(c"link", &mut st), (st, st.is_same_file(&stat_of(fd))));
    check!(stat(c"/dev/null", &mut st), st);
    check!(stat(c"dangling", &mut st));
    check!(stat(c"file/below", &mut st));
    check!(stat(c"", &mut st));
    check!(stat(NULL, &mut st));
    check!(stat(WILD, &mut st));
    check!(stat(c"file", WILD));
    check!(stat(c"missing", protected()));
    check!(stat(c"missing", WILD));
    fact!(st);
    check!(lstat(c"link", &mut st), st);
    check!(lstat(c"dangling", &mut st), st);
    check!(lstat(c"missing", &mut st));
    check!(lstat(c"link", NULL));

    check!(newfstatat(dir, c"inner", &mut st, 0), st);
    check!(newfstatat(AT_FDCWD, c"link", &mut st, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT), st);
    check!(newfstatat(fd, c"", &mut st, AT_EMPTY_PATH), st);
    check!(newfstatat(AT_FDCWD, c"", &mut st, AT_EMPTY_PATH), st);
    check!(newfstatat(fd, NULL, &mut st, AT_EMPTY_PATH), st);
    check!(newfstatat(CLOSED, c"/dev/null", &mut st, 0), st);
    check!(newfstatat(fd, c"", &mut st, 0));
    check!(newfstatat(fd, c"inner", &mut st, 0));
    check!(newfstatat(CLOSED, c"inner", &mut st, 0));
    check!(newfstatat(CLOSED, c"", &mut st, AT_EMPTY_PATH));
    check!(newfstatat(dir, c"inner", &mut st, BAD_FLAG));
    check!(newfstatat(dir, protected(), &mut st, 0));
}

pub(crate) fn extended_status() {
    const STATX_BASIC_STATS: u32 = 0x7ff;
    const STATX_RESERVED: u32 = 1 << 31;

    let (fd, dir) = tree();
    let mut stx = [0_u32; 64];
    // The mask, link count, owner, group, mode and size.
    let fields = |stx: [u32; 64]| (stx[0], stx[4], stx[5], stx[6], Octal(stx[7].into()), stx[10]);
    check!(statx(dir, c"inner", 0, STATX_BASIC_STATS, &mut stx), fields(stx));
    check!(statx(AT_FDCWD, c"link", AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &mut stx), fields(stx));
    check!(statx(fd, c"", AT_EMPTY_PATH, STATX_BASIC_STATS, &mut stx), fields(stx));
    fact!(u64::from(stx[8]) | u64::from(stx[9]) << 32 == stat_of(fd).ino);
    check!(statx(dir, c"inner", 0, 0, at_edge(&[0; 256])));
    check!(statx(dir, c"inner", 0, 0, at_edge(&[0; 255])));
    check!(statx(dir, c"inner", 0, STATX_RESERVED, &mut stx));
    check!(statx(dir, c"inner", BAD_FLAG, 0, &mut stx));
    check!(statx(dir, c"missing", 0, 0, &mut stx));
    check!(statx(CLOSED, c"inner", 0, 0, &mut stx));
    check!(statx(dir, WILD, 0, 0, &mut stx));
    check!(statx(dir, c"inner", 0, 0, WILD));
}

pub(crate) fn file_systems() {
    let (fd, _) = tree();
    let mut fs = [0_i64; 15];
    // The type, block size, longest name and mount flags.
    let fields = |fs: [i64; 15]| [fs[0], fs[1], fs[8], fs[10]];
    check!(statfs(c"link", &mut fs), fields(fs));
    check!(statfs(c"/proc", &mut fs), fields(fs));
    check!(statfs(c"dangling", &mut fs));
    check!(statfs(WILD, &mut fs));
    check!(statfs(c".", WILD));
    check!(fstatfs(fd, &mut fs), fields(fs));
    check!(fstatfs(pipe()[0], &mut fs), fields(fs));
    check!(fstatfs(fd, at_edge(&[0; 120])));
    check!(fstatfs(fd, read_only()));
    check!(fstatfs(CLOSED, &mut fs));
}

pub(crate) fn access() {
    let (fd, dir) = tree();
    check!(access(c"file", R_OK | W_OK));
    check!(access(c"file", X_OK));
    check!(access(c"dir", X_OK));
    check!(access(c"dangling", F_OK));
    check!(access(c"", F_OK));
    check!(access(c"file", 8));
    check!(access(c"missing", 8));
    check!(access(WILD, F_OK));

    check!(faccessat(dir, c"inner", R_OK, 0));
    // The syscall has no flags, although its import does.
    check!(faccessat(AT_FDCWD, c"dangling", F_OK, AT_SYMLINK_NOFOLLOW));
    check!(faccessat(dir, c"inner", R_OK, BAD_FLAG));
    check!(faccessat(CLOSED, c"inner", R_OK, 0));
    check!(faccessat(fd, c"inner", R_OK, 0));

    check!(faccessat2(dir, c"inner", W_OK, AT_EACCESS));
    check!(faccessat2(AT_FDCWD, c"dangling", F_OK, AT_SYMLINK_NOFOLLOW));
    check!(faccessat2(fd, c"", R_OK, AT_EMPTY_PATH));
    check!(faccessat2(fd, c"", X_OK, AT_EMPTY_PATH));
    check!(faccessat2(fd, c"", R_OK, 0));
    check!(faccessat2(dir, c"inner", R_OK, BAD_FLAG));
    check!(faccessat2(dir, c"missing", R_OK, BAD_FLAG));
    check!(faccessat2(dir, NULL, R_OK, 0));
    must(sys!(fchmod(fd, 0)));
    check!(faccessat2(AT_FDCWD, c"file", R_OK, 0));
}

pub(crate) fn modes() {
    let (fd, dir) = tree();
    check!(fchmod(fd, 0o600), stat_of(fd));
    check!(fchmod(fd, 0o171_755), stat_of(fd));
    check!(fchmod(reopen(c"file", O_PATH), 0o600));
    check!(fchmod(CLOSED, 0o600));
    check!(chmod(c"link", 0o640), (stat_of(fd), lstat_of(c"link")));
    check!(chmod(c"dangling", 0o640));
    check!(chmod(c"", 0o640));
    check!(chmod(WILD, 0o640));
    check!(fchmodat(dir, c"inner", 0o400, 0), lstat_of(c"dir/inner"));
    // The syscall has no flags, although its import does.
    check!(fchmodat(AT_FDCWD, c"link", 0o604, AT_SYMLINK_NOFOLLOW), stat_of(fd));
    check!(fchmodat(fd, c"", 0o600, AT_EMPTY_PATH));
    check!(fchmodat(CLOSED, c"inner", 0o400, 0));
    check!(fchmodat(dir, protected(), 0o400, 0));

    check!(umask(0o077));
    check!(open(c"private", O_WRONLY | O_CREAT, 0o666), lstat_of(c"private"));
    check!(mkdir(c"closed", 0o777), lstat_of(c"closed"));
    check!(umask(u32::MAX));
    check!(umask(0));
    check!(open(c"public", O_WRONLY | O_CREAT, 0o666), lstat_of(c"public"));
}

/// Giving a file away works for root and fails for others, in both builds alike.
pub(crate) fn owners() {
    let (fd, dir) = tree();
    let (user, group) = (sys!(geteuid()), sys!(getegid()));
    check!(fchown(fd, user, group), stat_of(fd));
    check!(fchown(fd, -1, -1), stat_of(fd));
    check!(fchown(fd, 70_001, -1), stat_of(fd));
    check!(fchown(CLOSED, -1, -1));
    check!(chown(c"link", user, group), stat_of(fd));
    check!(chown(c"link", -1, 70_002), (stat_of(fd), lstat_of(c"link")));
    check!(chown(c"dangling", -1, -1));
    check!(chown(WILD, -1, -1));
    check!(fchownat(dir, c"inner", user, -1, 0));
    check!(fchownat(AT_FDCWD, c"dangling", -1, -1, AT_SYMLINK_NOFOLLOW));
    check!(fchownat(AT_FDCWD, c"link", 70_003, -1, AT_SYMLINK_NOFOLLOW), lstat_of(c"link"));
    check!(fchownat(fd, c"", user, group, AT_EMPTY_PATH), stat_of(fd));
    check!(fchownat(AT_FDCWD, c"", -1, -1, AT_EMPTY_PATH));
    check!(fchownat(fd, c"", -1, -1, 0));
    check!(fchownat(dir, c"inner", -1, -1, BAD_FLAG));
    check!(fchownat(dir, c"missing", -1, -1, BAD_FLAG));
    check!(fchownat(CLOSED, c"inner", -1, -1, 0));
}

pub(crate) fn times() {
    let (fd, dir) = tree();
    let times = |stat: Stat| (stat.atime, stat.mtime);
    let recent = |time: Time| (nanoseconds(time) - now(CLOCK_REALTIME)).abs() < 60_000_000_000;
    let (early, late): ([Time; 2], [Time; 2]) = ([[1, 2], [3, 4]], [[1 << 32, 5], [6, 999_999]]);

    check!(utimensat(AT_FDCWD, c"link", &early, 0), times(stat_of(fd)));
    check!(utimensat(dir, c"inner", &late, 0), lstat_of(c"dir/inner").map(times));
    check!(utimensat(AT_FDCWD, c"link", &late, AT_SYMLINK_NOFOLLOW), lstat_of(c"link").map(times));
    check!(utimensat(fd, NULL, &[[0, UTIME_OMIT], [7, 8]], 0), times(stat_of(fd)));
    check!(utimensat(fd, c"", &late, AT_EMPTY_PATH), times(stat_of(fd)));
    check!(
        utimensat(fd, NULL, &[[0, UTIME_NOW], [0, UTIME_OMIT]], 0),
        (recent(stat_of(fd).atime), stat_of(fd).mtime)
    );
    check!(utimensat(AT_FDCWD, c"file", NULL, 0), recent(stat_of(fd).mtime));
    // With nothing to do, Linux does not even look for the file.
    check!(utimensat(AT_FDCWD, c"missing", &[[0, UTIME_OMIT]; 2], 0));
    check!(utimensat(AT_FDCWD, c"missing", &early, 0));
    check!(utimensat(AT_FDCWD, c"file", &[[0, 1_000_000_000_i64]; 2], 0));
    check!(utimensat(AT_FDCWD, c"file", &early, BAD_FLAG));
    check!(utimensat(AT_FDCWD, NULL, &early, 0));
    check!(utimensat(fd, NULL, &early, AT_SYMLINK_NOFOLLOW));
    check!(utimensat(fd, c"", &early, 0));
    check!(utimensat(CLOSED, NULL, &early, 0));
    check!(utimensat(AT_FDCWD, WILD, &early, 0));
    check!(utimensat(AT_FDCWD, c"file", WILD, 0));
    check!(utimensat(AT_FDCWD, c"missing", protected(), 0));

    check!(utimes(c"link", &late), times(stat_of(fd)));
    check!(utimes(c"file", NULL), recent(stat_of(fd).mtime));
    check!(utimes(c"file", &[[0, 1_000_000_i64]; 2]));
    check!(utimes(c"file", &[[0, -1_i64]; 2]));
    check!(utimes(c"file", &[[0, UTIME_OMIT]; 2]));
    // Multiplied by 1000, this wraps round to 0.
    check!(utimes(c"file", &[[0, 1_i64 << 61]; 2]));
    check!(utimes(c"missing", &early));
    check!(utimes(NULL, &early));
    check!(utimes(c"file", WILD));

    check!(futimesat(dir, c"inner", &early), lstat_of(c"dir/inner").map(times));
    check!(futimesat(fd, NULL, &early), times(stat_of(fd)));
    check!(futimesat(fd, NULL, NULL), recent(stat_of(fd).mtime));
    check!(futimesat(CLOSED, c"inner", &early));
    check!(futimesat(dir, c"inner", protected()));
}

/// Linux has had this call since 6.6.
pub(crate) fn modes_with_flags() {
    let (fd, dir) = tree();
    check!(fchmodat2(AT_FDCWD, c"link", 0o600, 0), stat_of(fd));
    check!(fchmodat2(AT_FDCWD, c"link", 0o640, AT_SYMLINK_NOFOLLOW));
    check!(fchmodat2(dir, c"inner", 0o640, AT_SYMLINK_NOFOLLOW), lstat_of(c"dir/inner"));
    check!(fchmodat2(reopen(c"file", O_PATH), c"", 0o604, AT_EMPTY_PATH), stat_of(fd));
    check!(fchmodat2(AT_FDCWD, c"", 0o750, AT_EMPTY_PATH), lstat_of(c".").map(|it| it.mode));
    check!(fchmodat2(fd, c"", 0o600, 0));
    check!(fchmodat2(CLOSED, c"", 0o600, AT_EMPTY_PATH));
    check!(fchmodat2(dir, c"inner", 0o600, BAD_FLAG));
    check!(fchmodat2(dir, WILD, 0o600, 0));
}
