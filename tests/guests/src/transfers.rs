//! Moving data between descriptors, and to the disk.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn sendfile() {
    let (from, to, [reader, writer]) = (file(c"from", b"abcdefgh"), file(c"to", b""), pipe());
    let mut offset = 5_i64;
    check!(sendfile(to, from, NULL, 2), (contents(to), position(from)));
    check!(sendfile(writer, from, &mut offset, 100), (drain(reader), offset, position(from)));
    check!(sendfile(to, from, &mut offset, 100), offset);
    check!(sendfile(to, from, &mut -1_i64, 1));
    check!(sendfile(to, from, WILD, 1));
    check!(sendfile(to, from, at_edge(&[0; 7]), 1));
    check!(sendfile(to, from, read_only(), 1));
    check!(sendfile(to, reader, &mut offset, 1));
    check!(sendfile(CLOSED, from, NULL, 1));
    check!(sendfile(to, CLOSED, NULL, 1));

    let (mut source, mut target) = (1_i64, 6_i64);
    check!(copy_file_range(from, &mut source, to, &mut target, 3, 0), (source, target));
    check!(copy_file_range(from, NULL, to, NULL, 2, 0), (contents(to), position(from)));
    check!(copy_file_range(from, NULL, to, NULL, 2, 1));
    check!(copy_file_range(from, WILD, to, NULL, 2, 0));
    check!(copy_file_range(from, NULL, to, protected(), 2, 0));
    check!(copy_file_range(from, NULL, writer, NULL, 2, 0));
    check!(copy_file_range(from, NULL, CLOSED, NULL, 2, 0));
}

pub(crate) fn splicing() {
    let (fd, [reader, writer], [second_reader, second_writer]) =
        (file(c"file", b"abcdefgh"), pipe(), pipe());
    let mut offset = 2_i64;
    check!(splice(fd, &mut offset, writer, NULL, 4, 0), (offset, position(fd)));
    check!(tee(reader, second_writer, 3, 0), drain(second_reader));
    check!(tee(reader, writer, 3, 0));
    check!(tee(fd, writer, 3, 0));
    check!(tee(second_reader, writer, 3, SPLICE_F_NONBLOCK));
    check!(tee(reader, CLOSED, 3, 0));
    check!(splice(reader, NULL, fd, &mut offset, 100, SPLICE_F_MOVE), (offset, contents(fd)));
    check!(splice(reader, NULL, second_writer, NULL, 1, SPLICE_F_NONBLOCK));
    check!(splice(reader, &mut offset, fd, NULL, 1, 0));
    check!(splice(fd, WILD, writer, NULL, 1, 0));
    check!(splice(fd, NULL, fd, NULL, 1, 0));
    check!(splice(fd, NULL, writer, NULL, 1, BAD_FLAG));
    check!(splice(CLOSED, NULL, writer, NULL, 1, 0));
}

pub(crate) fn death_by_splice() {
    let (fd, [reader, writer]) = (file(c"file", b"x"), pipe());
    close_all([reader]);
    last!(splice(fd, NULL, writer, NULL, 1, 0));
}

pub(crate) fn flagged_vectors() {
    let fd = file(c"file", b"abcdef");
    let (out, mut buffer) = ([iovec(b"XY", 2), iovec(b"Z", 1)], [0_u8; 4]);
    let into = [iovec(&mut buffer, 4)];
    check!(pwritev2(fd, &out, 2, 1, 0, 0), (contents(fd), position(fd)));
    check!(pwritev2(fd, &out, 1, 0, 0, RWF_APPEND), contents(fd));
    check!(pwritev2(fd, &out, 1, -1, -1, 0), (contents(fd), position(fd)));
    check!(pwritev2(fd, &out, 1, 0, 0, BAD_FLAG));
    check!(pwritev2(fd, WILD, 1, 0, 0, 0));
    check!(preadv2(fd, &into, 1, 3, 0, 0), Text(buffer));
    check!(preadv2(fd, &into, 1, -1, -1, 0), (Text(buffer), position(fd)));
    check!(preadv2(fd, &into, 1, 1_i64 << 32, 1, 0));
    check!(preadv2(fd, &into, 1, -2, -1, 0));
    check!(preadv2(fd, &[iovec(WILD, 1)], 1, 0, 0, 0));
    check!(preadv2(CLOSED, &into, 1, 0, 0, 0));
}

pub(crate) fn flushing() {
    let (fd, [reader, _]) = (file(c"file", b"abcdef"), pipe());
    check!(readahead(fd, 0, 4096));
    check!(readahead(reader, 0, 4096));
    check!(readahead(CLOSED, 0, 4096));
    check!(sync_file_range(fd, 1_i64 << 32, 0, SYNC_FILE_RANGE_WRITE));
    check!(sync_file_range(fd, 0, -1, 0));
    check!(sync_file_range(fd, 0, 0, BAD_FLAG));
    check!(sync_file_range(reader, 0, 0, 0));
    check!(syncfs(reader));
    check!(syncfs(CLOSED));
    check!(sync());
}

pub(crate) fn memory_files() {
    const F_SEAL_WRITE: i32 = 8;

    let mut name = [0_u8; 32];
    let fd = check!(memfd_create(c"notes", MFD_ALLOW_SEALING));
    check!(readlink(c"/proc/self/fd/3", &mut name, 32), (Text(name), flags_of(fd)));
    check!(write(fd, b"abc", 3), contents(fd));
    check!(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
    check!(write(fd, b"abc", 3));
    fact!(flags_of(check!(memfd_create(c"", MFD_CLOEXEC))));
    check!(memfd_create(c"x", BAD_FLAG));
    check!(memfd_create(NULL, 0));
    check!(memfd_create(WILD, 0));
    let mut long = [b'x'; 300];
    long[299] = 0;
    check!(memfd_create(&long, 0));
}

pub(crate) fn batches() {
    #[repr(C)]
    #[derive(Clone, Copy)]
    struct Mmsghdr(Msghdr, u32);

    let entry =
        |iov: &Iovec| Mmsghdr(Msghdr { iov: pointer(iov), iov_len: 1, ..Msghdr::default() }, 77);
    let lengths = |batch: [Mmsghdr; 3]| batch.map(|message| (message.1, message.0.flags));
    let [sender, receiver] = socket_pair(SOCK_DGRAM);
    let out = [iovec(b"a", 1), iovec(b"bcdef", 5), iovec(WILD, 1)];
    let mut buffers = [[0_u8; 4]; 3];
    let into = buffers.each_mut().map(|buffer| iovec(buffer, 4));
    let (mut sent, mut received) = (out.each_ref().map(entry), into.each_ref().map(entry));

    check!(sendmmsg(sender, &mut sent, 3, 0), lengths(sent));
    check!(recvmmsg(receiver, &mut received, 3, 0, NULL), (lengths(received), buffers.map(Text)));
    check!(recvmmsg(receiver, &mut received, 3, 0, NULL));
    check!(sendmmsg(sender, &mut sent[2], 1, 0));
    check!(sendmmsg(sender, WILD, 0, 0));
    check!(sendmmsg(sender, WILD, 1, 0));
    check!(sendmmsg(0, &mut sent, 0, 0));
    check!(sendmmsg(0, &mut sent, 1, 0));
    check!(sendmmsg(CLOSED, &mut sent, 0, 0));

    must(sys!(fcntl(receiver, F_SETFL, 0)));
    let (mut long, mut none) = ([100_i64, 0], NO_TIME);
    check!(sendmmsg(sender, &mut sent, 2, 0));
    check!(recvmmsg(receiver, &mut received, 3, 0, &mut none), none);
    check!(recvmmsg(receiver, &mut received, 3, MSG_WAITFORONE, &mut long), long[0] < 100);
    check!(recvmmsg(receiver, &mut received, 0, 0, NULL));
    check!(recvmmsg(receiver, &mut received, 1, 0, &mut [0, -1_i64]));
    check!(recvmmsg(receiver, &mut received, 1, 0, WILD));
    check!(recvmmsg(receiver, NULL, 1, 0, NULL));
    check!(recvmmsg(CLOSED, &mut received, 1, 0, NULL));
}
