//! Opening files, and how paths resolve.

use core::ffi::CStr;

use thinwall_abi::Errno;

use crate::fixtures::*;
use crate::linux::*;

const RESOLVE_NO_XDEV: i32 = 0x1;
const RESOLVE_NO_MAGICLINKS: i32 = 0x2;
const RESOLVE_NO_SYMLINKS: i32 = 0x4;
const RESOLVE_BENEATH: i32 = 0x8;
const RESOLVE_IN_ROOT: i32 = 0x10;

pub(crate) fn flags() {
    check!(open(c"file", O_RDONLY, 0));
    let fd = check!(open(c"file", O_RDWR | O_CREAT, 0o666), lstat_of(c"file"));
    must(sys!(write(fd, b"data", 4)));
    check!(open(c"file", O_RDWR | O_CREAT | O_EXCL, 0o600));
    check!(open(c"file", O_RDWR | O_CREAT, 0o600), lstat_of(c"file"));
    check!(open(c"file", O_WRONLY | O_TRUNC, 0), lstat_of(c"file"));
    check!(open(c"file", O_RDONLY | O_DIRECTORY, 0));
    check!(open(c".", O_WRONLY, 0));
    check!(open(c"new/", O_WRONLY | O_CREAT, 0o600));
    // Unlike `openat2`, these ignore what they have no use for.
    check!(open(c"file", O_RDONLY | BAD_FLAG, 0), |fd| flags_of(fd));
    check!(open(c"file", O_RDONLY, 0o777), |fd| flags_of(fd));
    check!(open(c"typed", O_WRONLY | O_CREAT, 0o170640), lstat_of(c"typed"));
    check!(open(c"file", O_PATH | O_RDWR | O_APPEND, 0), |fd| flags_of(fd));
    check!(open(c"file", O_ACCMODE, 0), |fd| (flags_of(fd), contents(fd)));

    check!(open(c"file", O_RDONLY | O_CLOEXEC, 0), |fd| flags_of(fd));
    check!(open(c"file", O_WRONLY | O_APPEND | O_NONBLOCK, 0), |fd| flags_of(fd));
    check!(open(c"file", O_RDWR | O_SYNC | O_NOCTTY, 0), |fd| flags_of(fd));
    check!(open(c"file", O_RDWR | O_DSYNC | O_NOATIME, 0), |fd| flags_of(fd));
    check!(open(c"file", O_RDONLY | O_DIRECT | O_LARGEFILE, 0), |fd| flags_of(fd));
    check!(open(c".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0), |fd| flags_of(fd));
    check!(open(c".", O_RDWR | O_TMPFILE, 0o600), |fd| (flags_of(fd), stat_of(fd)));
    check!(open(c".", O_RDONLY | O_TMPFILE, 0o600));

    must(sys!(symlink(c"file", c"link")));
    must(sys!(symlink(c"target", c"dangling")));
    check!(open(c"link", O_RDONLY, 0), |fd| stat_of(fd));
    check!(open(c"link", O_RDONLY | O_NOFOLLOW, 0));
    check!(open(c"link", O_PATH | O_NOFOLLOW, 0), |fd| stat_of(fd));
    check!(open(c"dangling", O_RDONLY, 0));
    check!(open(c"dangling", O_WRONLY | O_CREAT | O_EXCL, 0o600));
    check!(open(c"dangling", O_WRONLY | O_CREAT, 0o600), lstat_of(c"target"));

    must(sys!(chmod(c"file", 0)));
    check!(open(c"file", O_RDONLY, 0));
    check!(open(c"/dev/null", O_RDWR, 0), |fd| stat_of(fd));
    check!(open(c"/proc/self/status", O_RDONLY, 0), |fd| flags_of(fd));
}

pub(crate) fn bad_paths() {
    let (dir, fd) = (directory(c"dir"), file(c"dir/file", b"inner"));
    check!(openat(dir, c"file", O_RDONLY, 0), |fd| contents(fd));
    check!(openat(dir, c"../dir/./file", O_RDONLY, 0), |fd| contents(fd));
    check!(openat(AT_FDCWD, c"dir//file", O_RDONLY, 0), |fd| contents(fd));
    check!(openat(reopen(c"dir", O_PATH), c"file", O_RDONLY, 0), |fd| contents(fd));
    check!(openat(dir, c"\xff\n", O_WRONLY | O_CREAT, 0o600), lstat_of(c"dir/\xff\n"));
    check!(openat(dir, c"file/", O_RDONLY, 0));
    check!(openat(dir, c"missing/file", O_WRONLY | O_CREAT, 0o600));
    check!(openat(dir, c"", O_RDONLY, 0));
    check!(openat(fd, c"file", O_RDONLY, 0));
    check!(openat(CLOSED, c"file", O_RDONLY, 0));
    check!(openat(-1, c"file", O_RDONLY, 0));
    // The descriptor matters only to a relative path, and after the path is read.
    check!(openat(CLOSED, c"/dev/null", O_RDONLY, 0));
    check!(openat(-1, c"/dev/null", O_RDONLY, 0));
    check!(openat(CLOSED, c"", O_RDONLY, 0));
    check!(openat(CLOSED, WILD, O_RDONLY, 0));

    check!(open(NULL, O_RDONLY, 0));
    check!(open(WILD, O_RDONLY, 0));
    check!(open(protected(), O_RDONLY, 0));
    check!(open(at_edge(b"dir/file\0"), O_RDONLY, 0));
    check!(open(at_edge(b"dir/file"), O_RDONLY, 0));

    must(sys!(symlink(c"loop", c"loop")));
    check!(open(c"loop", O_RDONLY, 0));

    let mut name = [b'n'; 257];
    name[256] = 0;
    check!(open(&name, O_WRONLY | O_CREAT, 0o600));
    check!(open(&name[1..], O_WRONLY | O_CREAT, 0o600));

    let mut path = [b'/'; PATH_MAX + 1];
    path[PATH_MAX] = 0;
    check!(open(&path, O_RDONLY, 0));
    check!(open(&path[1..], O_RDONLY, 0));
    fact!(lowest_free());
}

/// A `struct open_how`.
fn how(flags: i32, mode: i32, resolve: i32) -> [i64; 3] {
    [flags, mode, resolve].map(i64::from)
}

pub(crate) fn resolution() {
    let dir = directory(c"dir");
    close_all([file(c"dir/file", b"inner"), file(c"file", b"outer")]);
    must(sys!(symlink(c"file", c"dir/link")));
    must(sys!(symlink(c"/file", c"dir/absolute")));

    let plain = how(O_RDONLY, 0, 0);
    check!(openat2(dir, c"../file", &plain, 24), |fd| (fd, contents(fd), flags_of(fd)));
    check!(openat2(AT_FDCWD, c"file", &how(O_CLOEXEC, 0, 0), 24), |fd| flags_of(fd));
    check!(openat2(dir, c"new", &how(O_WRONLY | O_CREAT, 0o666, 0), 24), lstat_of(c"dir/new"));
    check!(openat2(dir, c"file", &how(O_PATH, 0, 0), 24), |fd| flags_of(fd));

    let (beneath, in_root) = (how(0, 0, RESOLVE_BENEATH), how(0, 0, RESOLVE_IN_ROOT));
    check!(openat2(dir, c"link", &beneath, 24), |fd| contents(fd));
    check!(openat2(dir, c"../file", &beneath, 24));
    check!(openat2(dir, c"/file", &beneath, 24));
    check!(openat2(dir, c"absolute", &beneath, 24));
    check!(openat2(dir, c"/dev/stdin", &beneath, 24));
    check!(openat2(dir, c"/file", &in_root, 24), |fd| contents(fd));
    check!(openat2(dir, c"absolute", &in_root, 24), |fd| contents(fd));
    check!(openat2(dir, c"/dev/stdin", &in_root, 24));
    check!(openat2(CLOSED, c"/file", &in_root, 24));
    check!(openat2(dir, c"link", &how(0, 0, RESOLVE_NO_SYMLINKS), 24));
    check!(openat2(dir, c"/proc/self/fd/0", &how(0, 0, RESOLVE_NO_MAGICLINKS), 24));
    check!(openat2(dir, c"/proc/version", &how(0, 0, RESOLVE_NO_XDEV), 24));

    check!(openat2(dir, c"file", &how(BAD_FLAG, 0, 0), 24));
    check!(openat2(dir, c"file", &[1_i64 << 40, 0, 0], 24));
    check!(openat2(dir, c"file", &how(O_RDONLY, 0o600, 0), 24));
    check!(openat2(dir, c"file", &how(O_PATH | O_RDWR, 0, 0), 24));
    check!(openat2(dir, c"file", &how(0, 0, BAD_FLAG), 24));
    check!(openat2(dir, c"file", &how(0, 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT), 24));
    check!(openat2(dir, c"missing", &plain, 24));
    check!(openat2(CLOSED, c"file", &plain, 24));
    check!(openat2(dir, WILD, &plain, 24));
    check!(openat2(dir, c"file", NULL, 24));
    check!(openat2(dir, c"file", WILD, 24));
    check!(openat2(dir, c"file", protected(), 24));

    // The struct can grow, as long as the fields that Linux does not know are zero.
    check!(openat2(dir, c"file", &plain, 0));
    check!(openat2(dir, c"file", &plain, 23));
    check!(openat2(dir, c"file", &[0_i64; 4], 32));
    check!(openat2(dir, c"file", &[0, 0, 0, 1_i64], 32));
    check!(openat2(dir, c"file", read_only(), PAGE));
    check!(openat2(dir, c"file", pages(2, PROT_READ), PAGE + 1));
}

/// A guest's descriptor numbers are not the host's, so Linux alone would
/// resolve these paths wrongly.
pub(crate) fn descriptor_paths() {
    let fd = file(c"file", b"by number");
    must(sys!(dup2(fd, 40)));
    must(sys!(lseek(fd, 3, SEEK_SET)));
    check!(open(c"/dev/fd/40", O_RDONLY, 0), |fd| (fd, position(fd), contents(fd), flags_of(fd)));
    check!(open(c"/dev/fd/3", O_RDWR | O_CLOEXEC, 0), |fd| (contents(fd), flags_of(fd)));
    check!(open(c"/proc/self/fd/40", O_RDONLY, 0), |fd| contents(fd));
    check!(open(c"/proc/thread-self/fd/40", O_RDONLY, 0), |fd| contents(fd));
    check!(openat(CLOSED, c"/dev/fd/40", O_RDONLY, 0), |fd| contents(fd));
    check!(openat2(AT_FDCWD, c"/dev/fd/40", &how(0, 0, 0), 24), |fd| contents(fd));
    check!(open(c"/dev/fd/40", O_RDONLY | O_NOFOLLOW, 0));
    check!(open(c"/dev/fd/40/", O_RDONLY, 0));
    check!(open(c"/dev/fd/99", O_RDONLY, 0));
    check!(open(c"/dev/fd/040", O_RDONLY, 0));
    check!(open(c"/dev/fd/+40", O_RDONLY, 0));
    check!(open(c"/dev/fd/4294967336", O_RDONLY, 0));

    check!(open(c"/dev/stdin", O_RDONLY, 0), |fd| stat_of(fd));
    must(sys!(dup2(fd, 0)));
    check!(open(c"/dev/stdin", O_RDONLY, 0), |fd| contents(fd));
    let [reader, writer] = pipe();
    must(sys!(dup2(reader, 0)));
    must(sys!(write(writer, b"piped", 5)));
    check!(open(c"/dev/stdin", O_RDONLY | O_NONBLOCK, 0), |fd| drain(fd));
    must(sys!(close(0)));
    check!(open(c"/dev/stdin", O_RDONLY, 0));

    for (number, path) in [(1, c"/dev/stdout"), (2, c"/dev/stderr")] {
        let saved = must(sys!(dup(number)));
        must(sys!(dup2(fd, number)));
        let opened = sys!(open(path, O_RDONLY, 0));
        must(sys!(dup2(saved, number)));
        fact!((path, contents(opened)));
    }

    let mut stat = Stat::default();
    check!(stat(c"/dev/fd/40", &mut stat), stat.is_same_file(&stat_of(fd)));
    check!(stat(c"/dev/fd/99", &mut stat));
    check!(access(c"/dev/fd/40", R_OK));
    // The host has no such number.
    must(sys!(dup2(fd, 900)));
    must(sys!(symlink(c"/dev/fd/900", c"link")));
    check!(stat(c"//proc/./self/fd//900", &mut stat), stat.is_same_file(&stat_of(fd)));
    check!(open(c"//proc/./self/fd/900", O_RDONLY, 0), |fd| contents(fd));
    check!(openat(reopen(c"/dev", O_PATH), c"fd/900", O_RDONLY, 0), |fd| contents(fd));
    check!(open(c"link", O_RDONLY, 0), |fd| contents(fd));
    check!(chmod(c"link", 0o600), stat_of(fd));
    check!(access(c"/dev/fd/99", F_OK));
    check!(chmod(c"/proc/self/fd/40", 0o640), stat_of(fd));
    check!(truncate(c"/dev/fd/40", 2), contents(fd));
    check!(utimes(c"/dev/fd/40", &[[1_i64, 0], [2, 0]]), stat_of(fd).mtime);
    check!(linkat(AT_FDCWD, c"/proc/self/fd/40", AT_FDCWD, c"second", AT_SYMLINK_FOLLOW));
    fact!(lstat_of(c"second"));
    let mut target = [0; PATH_MAX];
    check!(readlink(c"/proc/self/fd/40", &mut target, PATH_MAX), |len| {
        filled(&target, len).ends_with(b"/file")
    });
    check!(readlink(c"/proc/self/fd/99", &mut target, PATH_MAX));

    must(sys!(unlink(c"file")));
    must(sys!(unlink(c"second")));
    check!(open(c"/dev/fd/40", O_RDONLY, 0), |fd| contents(fd));
}

/// Paths that lead through a descriptor's entry in procfs, not just to it.
pub(crate) fn descriptor_links() {
    must(sys!(dup2(directory(c"dir"), 41)));
    close_all([file(c"dir/file", b"inner")]);
    fact!(read_path(c"/dev/fd/41/file"));
    fact!(read_path(c"/proc/self/fd/41/../dir/file"));
    check!(mkdir(c"/dev/fd/41/made", 0o755), lstat_of(c"dir/made").is_ok());
    check!(rmdir(c"/dev/fd/41/made"), lstat_of(c"dir/made"));
    check!(chdir(c"/dev/fd/41"), read_path(c"file"));
}

fn read_path(path: &CStr) -> Result<Text<[u8; 32]>, Errno> {
    contents(Errno::from_result(sys!(open(path, O_RDONLY, 0)))?)
}
