//! Directories, names and links.

use crate::fixtures::*;
use crate::linux::*;

/// Whether the working directory's path ends like this.
fn is_in(suffix: &[u8]) -> bool {
    let mut path = [0; PATH_MAX];
    let len = sys!(getcwd(&mut path, PATH_MAX));
    filled(&path, len - 1).ends_with(suffix)
}

pub(crate) fn working_directory() {
    let mut path = [b'.'; PATH_MAX];
    let len = check!(getcwd(&mut path, PATH_MAX), |len| (path[0], filled(&path, len).last()));
    check!(getcwd(&mut path, len), |again| again == len);
    check!(getcwd(&mut path, len - 1));
    check!(getcwd(&mut path, 0));
    check!(getcwd(WILD, PATH_MAX));
    check!(getcwd(read_only(), PATH_MAX));

    let (top, dir, fd) = (reopen(c".", O_PATH), directory(c"dir"), file(c"dir/file", b"abc"));
    must(sys!(symlink(c"dir", c"link")));
    check!(chdir(c"link"), (is_in(b"/dir"), lstat_of(c"file")));
    check!(chdir(c"file"));
    check!(chdir(c"missing"));
    check!(chdir(c""));
    check!(chdir(NULL));
    check!(chdir(WILD));
    check!(chdir(c".."), is_in(b"/dir"));
    check!(fchdir(dir), is_in(b"/dir"));
    check!(fchdir(fd));
    check!(fchdir(CLOSED));
    check!(fchdir(AT_FDCWD));
    check!(chdir(c"/"), is_in(b"/"));
    must(check!(fchdir(top), lstat_of(c"dir/file")));

    // The directory is held by reference, not by name.
    must(sys!(fchdir(dir)));
    check!(rename(c"../dir", c"../moved"), is_in(b"/moved"));
    must(sys!(unlink(c"file")));
    check!(rmdir(c"../moved"));
    check!(getcwd(&mut path, PATH_MAX));
    check!(open(c"file", O_WRONLY | O_CREAT, 0o600));
    fact!(lowest_free());
}

pub(crate) fn making_and_removing() {
    check!(mkdir(c"dir", 0o777), lstat_of(c"dir"));
    check!(mkdir(c"dir", 0o777));
    check!(mkdir(c"slash/", 0o1700), lstat_of(c"slash"));
    check!(mkdir(c"missing/dir", 0o777));
    check!(mkdir(c"", 0o777));
    check!(mkdir(WILD, 0o777));
    let (dir, fd) = (reopen(c"dir", O_RDONLY), file(c"dir/file", b"kept"));
    check!(mkdirat(dir, c"sub", 0o750), lstat_of(c"dir/sub"));
    check!(mkdirat(dir, c"file", 0o750));
    check!(mkdirat(fd, c"sub", 0o750));
    check!(mkdirat(CLOSED, c"sub", 0o750));

    check!(rmdir(c"dir"));
    check!(rmdir(c"dir/file"));
    check!(rmdir(c"slash/."));
    check!(rmdir(c"missing"));
    check!(rmdir(NULL));
    check!(rmdir(c"slash/"), lstat_of(c"slash"));
    check!(unlink(c"dir"));
    check!(unlink(c"dir/file/"));
    check!(unlink(c"missing"));
    check!(unlink(protected()));
    check!(unlink(c"dir/file"), (stat_of(fd), contents(fd)));

    must(sys!(symlink(c"sub", c"dir/link")));
    check!(unlinkat(dir, c"link", AT_REMOVEDIR));
    check!(unlinkat(dir, c"link", BAD_FLAG));
    check!(unlinkat(CLOSED, c"link", 0));
    check!(unlinkat(dir, c"link", 0), lstat_of(c"dir/link"));
    check!(unlinkat(dir, c"sub", 0));
    check!(unlinkat(dir, c"sub", AT_REMOVEDIR), lstat_of(c"dir/sub"));
}

/// The name and type in a `struct linux_dirent64`.
type Entry<'a> = (Text<&'a [u8]>, u8);

/// The entries are sorted, since their order is the file system's.
fn entries(mut records: &[u8]) -> [Option<Entry<'_>>; 6] {
    let mut entries = [const { None }; 6];
    for entry in &mut entries {
        let Some(&[low, high, kind]) = records.get(16..19) else { break };
        let (record, rest) = records.split_at(u16::from_le_bytes([low, high]).into());
        *entry = record[19..].split(|&byte| byte == 0).next().map(|name| (Text(name), kind));
        records = rest;
    }
    entries.sort_unstable_by_key(|entry| entry.as_ref().map(|(name, _)| name.0));
    entries
}

pub(crate) fn listing() {
    let (dir, fd) = (directory(c"dir"), file(c"dir/a-file-with-a-long-name", b""));
    must(sys!(mkdir(c"dir/sub", 0o755)));
    must(sys!(symlink(c"sub", c"dir/link")));

    let mut buf = [0; 512];
    check!(getdents64(dir, &mut buf, 8));
    check!(getdents64(dir, &mut buf, 0));
    check!(getdents64(dir, WILD, 512));
    check!(getdents64(dir, read_only(), 512));
    check!(getdents64(dir, &mut buf, 512), |len| (len, entries(filled(&buf, len))));
    check!(getdents64(dir, &mut buf, 512));
    check!(lseek(dir, 0, SEEK_SET));
    fact!((0..6).map(|_| sys!(getdents64(dir, &mut buf, 48))).sum::<i64>());
    check!(getdents64(fd, &mut buf, 512));
    check!(getdents64(reopen(c"dir", O_PATH), &mut buf, 512));
    check!(getdents64(CLOSED, &mut buf, 512));
}

pub(crate) fn renaming() {
    let dir = directory(c"dir");
    close_all([file(c"one", b"1"), file(c"two", b"22"), file(c"dir/three", b"333")]);
    let size = |path| lstat_of(path).map(|stat| stat.size);

    check!(rename(c"one", c"first"), (size(c"one"), size(c"first")));
    check!(rename(c"first", c"first"), size(c"first"));
    check!(rename(c"missing", c"other"));
    check!(rename(c"first", c"dir"));
    check!(rename(c"dir", c"first"));
    check!(rename(c"dir", c"dir/inside"));
    check!(rename(c"first", c""));
    check!(rename(WILD, c"other"));
    check!(rename(c"first", WILD));
    check!(rename(c"first", NULL));

    check!(renameat2(AT_FDCWD, c"two", dir, c"three", RENAME_NOREPLACE));
    check!(renameat2(AT_FDCWD, c"two", dir, c"three", RENAME_EXCHANGE), size(c"two"));
    check!(renameat2(dir, c"three", AT_FDCWD, c"first", 0), (size(c"dir/three"), size(c"first")));
    check!(renameat2(AT_FDCWD, c"two", dir, c"missing", RENAME_EXCHANGE));
    check!(renameat2(AT_FDCWD, c"two", dir, c"new", RENAME_NOREPLACE | RENAME_EXCHANGE));
    check!(renameat2(AT_FDCWD, c"two", dir, c"new", BAD_FLAG));
    check!(renameat2(CLOSED, c"two", dir, c"new", 0));
    check!(renameat2(AT_FDCWD, c"two", CLOSED, c"new", 0));
}

pub(crate) fn hard_links() {
    let (fd, dir) = (file(c"file", b"data"), directory(c"dir"));
    must(sys!(symlink(c"file", c"link")));
    check!(link(c"file", c"second"), stat_of(fd));
    check!(link(c"link", c"second-link"), lstat_of(c"second-link"));
    check!(link(c"file", c"second"));
    check!(link(c"missing", c"other"));
    check!(link(c"dir", c"other"));
    check!(link(WILD, c"other"));
    check!(link(c"file", WILD));

    check!(linkat(AT_FDCWD, c"link", dir, c"followed", AT_SYMLINK_FOLLOW), stat_of(fd));
    check!(linkat(dir, c"followed", dir, c"again", 0), lstat_of(c"dir/again"));
    check!(linkat(fd, c"", dir, c"by-descriptor", AT_EMPTY_PATH), stat_of(fd));
    check!(linkat(fd, c"", dir, c"other", 0));
    check!(linkat(AT_FDCWD, c"file", dir, c"other", AT_SYMLINK_NOFOLLOW));
    check!(linkat(AT_FDCWD, c"missing", dir, c"other", BAD_FLAG));
    check!(linkat(CLOSED, c"file", dir, c"other", 0));
    check!(linkat(AT_FDCWD, c"file", CLOSED, c"other", 0));
}

pub(crate) fn symlinks() {
    let (dir, mut buf) = (directory(c"dir"), [b'.'; 16]);
    check!(symlink(c"some/target", c"link"), lstat_of(c"link"));
    check!(symlink(c"other", c"link"));
    check!(symlink(c"", c"empty"));
    check!(symlink(NULL, c"other"));
    check!(symlink(WILD, c"other"));
    check!(symlink(c"target", WILD));
    check!(symlink(&[b'x'; PATH_MAX], c"long"));
    // The target is only text, whatever it would mean as a path.
    check!(symlinkat(c"/dev/fd/3", dir, c"link"));
    check!(symlinkat(c"target", CLOSED, c"link"));

    check!(readlink(c"link", &mut buf, 4), Text(buf));
    check!(readlink(c"link", &mut buf, 16), Text(buf));
    check!(readlink(c"link", &mut buf, 0));
    check!(readlink(c"dir", &mut buf, 16));
    check!(readlink(c"missing", &mut buf, 16));
    check!(readlink(WILD, &mut buf, 16));
    check!(readlink(c"link", WILD, 16));
    check!(readlink(c"link", read_only(), 16));
    check!(readlinkat(dir, c"link", &mut buf, 16), Text(buf));
    check!(readlinkat(reopen(c"link", O_PATH | O_NOFOLLOW), c"", &mut buf, 16), Text(buf));
    check!(readlinkat(dir, c"", &mut buf, 16));
    check!(readlinkat(CLOSED, c"link", &mut buf, 16));
}
