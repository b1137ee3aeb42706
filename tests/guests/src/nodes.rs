//! The older ways to make and change files, and watching for that.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn making() {
    let fd = check!(creat(c"file", 0o640), lstat_of(c"file"));
    check!(write(fd, b"abc", 3), flags_of(fd));
    check!(creat(c"file", 0o600), lstat_of(c"file"));
    check!(creat(c".", 0o600));
    check!(creat(WILD, 0o600));

    let folder = directory(c"folder");
    check!(mknod(c"folder/fifo", S_IFIFO | 0o666, 0), lstat_of(c"folder/fifo"));
    check!(mknod(c"folder/fifo", S_IFIFO | 0o666, 0));
    check!(mknod(c"plain", 0o600, 77), lstat_of(c"plain"));
    check!(mknod(c"other", S_IFDIR | 0o700, 0));
    check!(mknod(c"other", S_IFMT, 0));
    check!(mknodat(folder, c"socket", S_IFSOCK | 0o600, 0), lstat_of(c"folder/socket"));
    check!(mknodat(folder, c"missing/node", S_IFREG, 0));
    check!(mknodat(CLOSED, c"node", S_IFREG, 0));
    check!(mknodat(folder, WILD, S_IFREG, 0));

    check!(renameat(AT_FDCWD, c"plain", folder, c"moved"), lstat_of(c"folder/moved"));
    check!(renameat(AT_FDCWD, c"plain", folder, c"moved"));
    check!(renameat(folder, c"moved", CLOSED, c"plain"));

    must(sys!(symlink(c"nowhere", c"link")));
    check!(lchown(c"link", sys!(getuid()), -1));
    check!(lchown(c"./link", 1, 1), lstat_of(c"link"));
    check!(lchown(c"link/", -1, -1));

    let times = |stat: Stat| (stat.atime, stat.mtime);
    check!(utime(c"file", &[1000_i64, 2_000_000_000]), times(stat_of(fd)));
    check!(utime(c"file", NULL), stat_of(fd).atime[0] > 1000);
    check!(utime(c"link", NULL));
    check!(utime(c"file", at_edge(&[0; 16])), times(stat_of(fd)));
    check!(utime(c"file", at_edge(&[0; 15])));
    check!(utime(NULL, NULL));
}

pub(crate) fn old_listing() {
    let folder = directory(c"folder");
    let fd = file(c"folder/fives", b"");
    file(c"folder/a-longer-name", b"");
    let mut buffer = [0_u8; 256];
    let len = check!(getdents(folder, &mut buffer, 256));
    // The order is the file system's, so each name is looked up.
    for name in [c".", c"..", c"fives", c"a-longer-name"] {
        let mut rest = filled(&buffer, len);
        while let Some(entry) = rest.get(16).and_then(|len| rest.split_off(..usize::from(*len))) {
            if entry[18..].starts_with(name.to_bytes_with_nul()) {
                fact!((name, entry.len(), entry.last()));
            }
        }
    }
    check!(getdents(folder, &mut buffer, 256));
    must(sys!(lseek(folder, 0, SEEK_SET)));
    check!(getdents(folder, &mut buffer, 8));
    check!(getdents(folder, WILD, 256));
    check!(getdents(fd, &mut buffer, 256));
    check!(getdents(CLOSED, &mut buffer, 256));
}

pub(crate) fn closing_ranges() {
    let fd = file(c"file", b"");
    for number in [4, 5, 6, 200] {
        must(sys!(dup2(fd, number)));
    }
    let state = || [3, 4, 5, 6, 200].map(|fd| sys!(fcntl(fd, F_GETFD, 0)));
    check!(close_range(5, 4, 0));
    check!(close_range(4, 5, BAD_FLAG));
    check!(close_range(5, 100, CLOSE_RANGE_CLOEXEC), state());
    check!(close_range(4, 5, 0), state());
    check!(close_range(u32::MAX, u32::MAX, 0), state());
    check!(close_range(4, u32::MAX, CLOSE_RANGE_UNSHARE), state());
}

pub(crate) fn watching() {
    fact!(flags_of(check!(inotify_init())));
    check!(inotify_init1(BAD_FLAG));
    let watcher = check!(inotify_init1(O_NONBLOCK | O_CLOEXEC));
    fact!(flags_of(watcher));
    directory(c"folder");
    must(sys!(symlink(c"folder", c"link")));

    let watch = check!(inotify_add_watch(watcher, c"link", IN_CREATE));
    check!(inotify_add_watch(watcher, c"folder", IN_DELETE | IN_MASK_ADD));
    check!(inotify_add_watch(watcher, c"./link", IN_ATTRIB | IN_DONT_FOLLOW));
    check!(inotify_add_watch(watcher, c"link", IN_ATTRIB | IN_DONT_FOLLOW | IN_ONLYDIR));
    check!(inotify_add_watch(watcher, c"missing", IN_CREATE));
    check!(inotify_add_watch(watcher, c"folder", 0));
    check!(inotify_add_watch(watcher, WILD, IN_CREATE));
    check!(inotify_add_watch(0, c"folder", IN_CREATE));
    check!(inotify_add_watch(CLOSED, c"missing", IN_CREATE));

    file(c"folder/new", b"");
    let mut events = [0_u8; 64];
    check!(read(watcher, &mut events, 64), Text(events));
    check!(inotify_rm_watch(watcher, watch), drain(watcher));
    check!(inotify_rm_watch(watcher, watch));
    check!(inotify_rm_watch(CLOSED, watch));

    let (epoll, mut ready) = (must(sys!(epoll_create1(0))), [0_i32; 3]);
    must(sys!(epoll_ctl(epoll, EPOLL_CTL_ADD, watcher, &[POLLIN, 7, 0])));
    check!(epoll_pwait2(epoll, &mut ready, 1, &MILLISECOND, &u64::MAX, 8));
    must(sys!(lchown(c"link", sys!(getuid()), -1)));
    check!(epoll_pwait2(epoll, &mut ready, 1, NULL, NULL, 8), ready);
    check!(epoll_pwait2(epoll, &mut ready, 1, &[0, -1_i64], NULL, 8));
    check!(epoll_pwait2(epoll, &mut ready, 1, WILD, NULL, 8));
    check!(epoll_pwait2(epoll, &mut ready, 1, NULL, &0_u64, 4));
    check!(epoll_pwait2(epoll, WILD, 1, NULL, NULL, 8));
}
