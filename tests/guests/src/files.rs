//! Reading, writing and sizing open files.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn reading_and_writing() {
    let fd = file(c"file", b"");
    let mut buf = [b'.'; 8];
    check!(write(fd, b"0123456789", 10), (contents(fd), position(fd)));
    check!(write(fd, b"x", 0), position(fd));
    check!(read(fd, &mut buf, 8), Text(buf));
    must(sys!(lseek(fd, 0, SEEK_SET)));
    check!(read(fd, &mut buf, 0), Text(buf));
    check!(read(fd, &mut buf, 7), Text(buf));
    check!(read(fd, &mut buf, 8), Text(buf));

    check!(pread64(fd, &mut buf, 4, 2), (Text(buf), position(fd)));
    check!(pread64(fd, &mut buf, 4, 100), Text(buf));
    check!(pread64(fd, &mut buf, 4, -1));
    check!(pwrite64(fd, b"ab", 2, 12), (contents(fd), position(fd)));
    check!(pwrite64(fd, b"ab", 2, -1));

    let (reader, writer) = (reopen(c"file", O_RDONLY), reopen(c"file", O_WRONLY | O_APPEND));
    check!(write(reader, b"x", 1));
    check!(write(reader, b"x", 0));
    check!(read(writer, &mut buf, 1));
    check!(write(writer, b"end", 3), contents(fd));
    // Linux appends whatever the offset.
    check!(pwrite64(writer, b"!", 1, 0), contents(fd));

    check!(read(CLOSED, &mut buf, 1));
    check!(read(CLOSED, &mut buf, 0));
    check!(read(-1, &mut buf, 1));
    check!(read(AT_FDCWD, &mut buf, 1));
    check!(read(i32::MAX, &mut buf, 1));
    check!(write(CLOSED, b"x", 1));
    check!(write(i32::MIN, b"x", 1));
    check!(pread64(CLOSED, &mut buf, 1, 0));
    check!(pwrite64(CLOSED, b"x", 1, 0));
    check!(read(directory(c"dir"), &mut buf, 1));
    check!(read(reopen(c"file", O_PATH), &mut buf, 1));
    check!(read(0, &mut buf, 8));

    let [reader, writer] = pipe();
    check!(pread64(reader, &mut buf, 1, 0));
    check!(pwrite64(writer, b"x", 1, 0));

    let large = pages(256, READ_WRITE);
    check!(pwrite64(fd, large, 256 * PAGE, 0), stat_of(fd));
    check!(pread64(fd, large, 256 * PAGE, 1));
}

pub(crate) fn bad_buffers() {
    let fd = file(c"file", b"0123456789");
    check!(read(fd, WILD, 4));
    check!(read(fd, protected(), 4));
    check!(read(fd, read_only(), 4));
    check!(read(fd, protected(), 0));
    check!(read(fd, NULL, 0));
    check!(read(fd, &mut [0_u8; 16], usize::MAX));
    check!(write(fd, WILD, 4));
    check!(write(fd, protected(), 4));
    check!(write(fd, protected(), 0));
    check!(write(fd, b"x", usize::MAX));
    check!(pread64(fd, WILD, 4, 0));
    check!(pread64(fd, read_only(), 4, 0));
    check!(pwrite64(fd, WILD, 4, 0));
    check!(pwrite64(fd, protected(), 4, 0));
    fact!((contents(fd), position(fd)));

    // Only the bytes that are transferred have to be accessible.
    check!(pread64(fd, at_edge(b"...."), 100, 6));
    check!(pread64(fd, protected(), 4, 10));
    check!(pwrite64(fd, at_edge(b"abcd"), 4, 0), contents(fd));
    check!(pwrite64(fd, read_only(), 2, 1), contents(fd));

    // The descriptor is looked at first.
    check!(read(CLOSED, WILD, 4));
    check!(write(CLOSED, WILD, 4));
    check!(write(CLOSED, protected(), 4));
    check!(write(reopen(c"file", O_RDONLY), protected(), 4));
}

pub(crate) fn vectors() {
    let fd = file(c"file", b"");
    let out = [iovec(b"abc", 3), iovec(NULL, 0), iovec(b"defgh", 5)];
    let (mut head, mut tail) = ([b'.'; 3], [b'.'; 8]);
    let into = [iovec(&mut head, 3), iovec(NULL, 0), iovec(&mut tail, 8)];

    check!(writev(fd, &out, 3), (contents(fd), position(fd)));
    check!(pwritev(fd, &out, 1, 6, 0), (contents(fd), position(fd)));
    check!(preadv(fd, &into, 3, 4, 0), (Text(head), Text(tail), position(fd)));
    must(sys!(lseek(fd, 0, SEEK_SET)));
    check!(readv(fd, &into, 3), (Text(head), Text(tail), position(fd)));
    check!(readv(fd, &into, 3));
    check!(readv(fd, NULL, 0));
    check!(writev(fd, NULL, 0));
    check!(writev(fd, WILD, 0));

    // On a 64-bit kernel the first half of the offset holds all of it.
    check!(pwritev(fd, &out, 1, 1_i64 << 32, 0), stat_of(fd));
    check!(preadv(fd, &into, 1, (1_i64 << 32) + 1, 0), Text(head));
    check!(preadv(fd, &into, 1, 0, 1), Text(head));
    check!(preadv(fd, &into, 3, -1, 0));
    check!(pwritev(fd, &out, 3, -1, 0));
    must(sys!(ftruncate(fd, 16)));

    let many = [iovec(b"x", 1); 1025];
    check!(writev(fd, &many, 9));
    check!(writev(fd, &many, 1024));
    check!(writev(fd, &many, 1025));
    check!(writev(fd, &many, -1));
    check!(readv(fd, &into, -1));

    must(sys!(lseek(fd, 0, SEEK_SET)));
    check!(readv(fd, NULL, 1));
    check!(readv(fd, WILD, 1));
    check!(readv(fd, protected(), 1));
    check!(readv(fd, &[iovec(WILD, 4)], 1));
    check!(readv(fd, &[iovec(read_only(), 4)], 1));
    check!(readv(fd, &[iovec(&mut head, 3), iovec(WILD, 4)], 2));
    check!(readv(fd, &[iovec(&mut head, 3), iovec(protected(), 4)], 2), Text(head));
    check!(writev(fd, WILD, 1));
    check!(writev(fd, &[iovec(protected(), 4)], 1));
    check!(writev(fd, &[iovec(b"abc", 3), iovec(WILD, 4)], 2));
    check!(preadv(fd, WILD, 1, 0, 0));
    let negative = [iovec(&mut head, 3), iovec(&mut tail, usize::MAX), iovec(NULL, usize::MAX)];
    check!(readv(fd, &negative, 3));
    check!(writev(fd, &negative, 2));
    check!(writev(1, &negative, 2));
    check!(pwritev(CLOSED, &negative, 2, 0, 0));
    let message = Msghdr { iov: pointer(&negative), iov_len: 2, ..Msghdr::default() };
    check!(sendmsg(socket_pair(SOCK_STREAM)[0], &message, 0));
    check!(pwritev(fd, &[iovec(WILD, 1)], 1, 0, 0));
    fact!((contents(fd), position(fd)));

    check!(readv(CLOSED, &into, 3));
    check!(readv(CLOSED, WILD, 1));
    check!(writev(CLOSED, &many, 1025));
    check!(preadv(CLOSED, &into, 3, 0, 0));
    check!(pwritev(CLOSED, &out, 3, 0, 0));
    let [reader, writer] = pipe();
    check!(preadv(reader, &into, 3, 0, 0));
    check!(pwritev(writer, &out, 3, 0, 0));
}

pub(crate) fn positions() {
    let fd = file(c"file", b"0123456789");
    check!(lseek(fd, 4, SEEK_SET));
    check!(lseek(fd, -1, SEEK_CUR));
    check!(lseek(fd, -2, SEEK_END));
    check!(lseek(fd, 5_i64 << 32, SEEK_SET));
    // The low half of this result looks like an errno.
    check!(lseek(fd, 0xffff_fffe_u32, SEEK_SET));
    check!(lseek(fd, 2, SEEK_DATA));
    check!(lseek(fd, 2, SEEK_HOLE));
    check!(lseek(fd, 10, SEEK_DATA));
    check!(lseek(fd, -1, SEEK_SET));
    check!(lseek(fd, -11, SEEK_END));
    check!(lseek(fd, 0, 77));
    check!(lseek(pipe()[0], 0, SEEK_CUR));
    check!(lseek(CLOSED, 0, 77));
}

pub(crate) fn sizes() {
    let fd = file(c"file", b"0123456789");
    check!(ftruncate(fd, 4), contents(fd));
    check!(ftruncate(fd, (1_i64 << 32) + 1), stat_of(fd));
    check!(ftruncate(fd, -1));
    check!(ftruncate(reopen(c"file", O_RDONLY), 0));
    check!(ftruncate(pipe()[1], 0));
    check!(ftruncate(CLOSED, 0));

    must(sys!(symlink(c"file", c"link")));
    check!(truncate(c"file", (1_i64 << 32) + 2), stat_of(fd));
    check!(truncate(c"link", 2), contents(fd));
    check!(truncate(c"file", -1));
    check!(truncate(c"missing", 0));
    check!(truncate(c"missing", -1));
    check!(truncate(c"file/", 0));
    check!(truncate(c"", 0));
    check!(truncate(c".", 0));
    check!(truncate(c"/dev/null", 0));
    check!(truncate(NULL, 0));
    check!(truncate(WILD, 0));
    must(sys!(fchmod(fd, 0o444)));
    check!(truncate(c"file", 1), contents(fd));
    fact!(lowest_free());
}

pub(crate) fn syncing() {
    const POSIX_FADV_SEQUENTIAL: i32 = 2;
    const POSIX_FADV_DONTNEED: i32 = 4;

    let fd = file(c"file", b"data");
    let [reader, _] = pipe();
    check!(fsync(fd));
    check!(fsync(directory(c"dir")));
    check!(fsync(reader));
    check!(fsync(CLOSED));
    check!(fdatasync(fd));
    check!(fdatasync(reader));
    check!(fdatasync(CLOSED));
    check!(fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL));
    check!(fadvise(fd, 1_i64 << 32, 1_i64 << 31, POSIX_FADV_DONTNEED));
    check!(fadvise(fd, 0, -1, POSIX_FADV_DONTNEED));
    check!(fadvise(fd, 0, 0, 77));
    check!(fadvise(reader, 0, 0, POSIX_FADV_SEQUENTIAL));
    check!(fadvise(CLOSED, 0, 0, 77));
    check!(fallocate(fd, 0, 100_000, 4096));
    check!(lseek(fd, 0, SEEK_END));
    check!(fallocate(fd, 0, 0, 0));
    check!(fallocate(reader, 0, 0, 1));
}
