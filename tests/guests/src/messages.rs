//! `sendmsg` and `recvmsg`, whose header and descriptors a host must translate.

use crate::fixtures::*;
use crate::linux::*;

/// A control message whose data is up to four `int`s.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct Control {
    len: u64,
    level: i32,
    kind: i32,
    data: [i32; 4],
}

const CONTROL_HEADER: usize = 16;

fn control(kind: i32, values: &[i64]) -> Control {
    let mut data = [0; 4];
    data.iter_mut().zip(values).for_each(|(slot, &value)| *slot = int(value));
    Control { len: (CONTROL_HEADER + 4 * values.len()) as u64, level: SOL_SOCKET, kind, data }
}

fn header(iov: &[Iovec]) -> Msghdr {
    Msghdr { iov: pointer(iov), iov_len: iov.len(), ..Msghdr::default() }
}

/// Sends one byte with this much control data. The line bears the caller's position.
#[track_caller]
fn send(fd: i64, controls: &[Control], control_len: usize) {
    let iov = [iovec(b"x", 1)];
    check!(sendmsg(fd, &Msghdr { control: pointer(controls), control_len, ..header(&iov) }, 0));
}

/// Receives one byte, with this much room for control data.
#[track_caller]
fn receive(fd: i64, control_len: usize, flags: i32) -> [Control; 2] {
    let (mut byte, mut controls) = ([0_u8], [Control::default(); 2]);
    let iov = [iovec(&mut byte, 1)];
    let mut message = Msghdr { control: pointer(&mut controls), control_len, ..header(&iov) };
    check!(recvmsg(fd, &mut message, flags), (message.control_len, message.flags));
    controls
}

pub(crate) fn data() {
    let ((sender, from), (receiver, to)) = (bound_socket(SOCK_DGRAM), bound_socket(SOCK_DGRAM));
    let out = [iovec(b"abc", 3), iovec(NULL, 0), iovec(b"defgh", 5)];
    // The flags in the header are only an output.
    let outgoing = Msghdr { name: pointer(&to), name_len: 16, flags: -1, ..header(&out) };
    let (mut head, mut tail, mut peer) = ([b'.'; 2], [b'.'; 8], SockaddrIn::default());
    let into = [iovec(&mut head, 2), iovec(&mut tail, 8)];
    let outputs = |message: Msghdr| (message.name_len, message.control_len, message.flags);

    check!(sendmsg(sender, &outgoing, 0));
    let mut message = Msghdr { name: pointer(&mut peer), name_len: 99, flags: -1, ..header(&into) };
    check!(recvmsg(receiver, &mut message, MSG_PEEK), (Text(head), Text(tail), outputs(message)));
    fact!((peer == from, message.name == pointer(&peer), message.iov == pointer(&into)));
    let mut short = [b'.'; 4];
    let mut message = Msghdr { name: pointer(&mut short), name_len: 2, ..header(&into[..1]) };
    check!(recvmsg(receiver, &mut message, MSG_PEEK), (Text(short), outputs(message)));
    let mut message = Msghdr { name_len: 77, ..header(&[]) };
    check!(recvmsg(receiver, &mut message, MSG_TRUNC), outputs(message));
    check!(recvmsg(receiver, &mut message, MSG_DONTWAIT));

    check!(sendmsg(sender, &header(&out), 0));
    check!(sendmsg(sender, &Msghdr { iov: 0, iov_len: 0, ..outgoing }, 0));
    check!(recvmsg(receiver, &mut header(&into), 0));

    // Control messages of other levels pass in both directions.
    must(sys!(setsockopt(receiver, SOL_IP, IP_RECVTTL, &1, 4)));
    must(sys!(setsockopt(receiver, SOL_IP, IP_PKTINFO, &1, 4)));
    must(sys!(connect(sender, &to, 16)));
    send(sender, &[Control { level: SOL_IP, ..control(IP_TTL, &[33]) }], 24);
    wait_for(receiver, POLLIN);
    fact!(receive(receiver, 64, 0));
}

pub(crate) fn bad_headers() {
    let [sender, receiver] = socket_pair(SOCK_DGRAM);
    let out = [iovec(b"x", 1); 1025];
    let good = header(&out[..1]);
    check!(sendmsg(sender, NULL, 0));
    check!(sendmsg(sender, WILD, 0));
    check!(sendmsg(sender, protected(), 0));
    check!(sendmsg(sender, &Msghdr { iov: WILD, ..good }, 0));
    check!(sendmsg(sender, &Msghdr { iov: 0, ..good }, 0));
    check!(sendmsg(sender, &header(&[iovec(WILD, 1)]), 0));
    check!(sendmsg(sender, &header(&[iovec(protected(), 1)]), 0));
    check!(sendmsg(sender, &header(&out), 0));
    check!(sendmsg(sender, &Msghdr { name: WILD, name_len: 16, ..good }, 0));
    check!(sendmsg(sender, &Msghdr { name: pointer(&out), name_len: u32::MAX, ..good }, 0));
    check!(sendmsg(sender, &Msghdr { control: WILD, control_len: 24, ..good }, 0));
    check!(sendmsg(sender, &Msghdr { control: 0, control_len: 24, ..good }, 0));
    check!(sendmsg(sender, &Msghdr { control: pointer(&out), control_len: usize::MAX, ..good }, 0));
    check!(sendmsg(0, &good, 0));
    check!(sendmsg(CLOSED, &good, 0));
    check!(sendmsg(CLOSED, WILD, 0));
    fact!(drain(receiver));

    // A pointer without a length is not looked at, nor a name's length without its pointer.
    check!(sendmsg(sender, &Msghdr { name: WILD, control: WILD, ..good }, 0));
    check!(sendmsg(sender, &Msghdr { name_len: 16, ..good }, 0));
    check!(sendmsg(sender, &header(&out[..1024]), 0));

    let mut byte = [0_u8];
    let into = [iovec(&mut byte, 1)];
    check!(recvmsg(receiver, NULL, MSG_PEEK));
    check!(recvmsg(receiver, WILD, MSG_PEEK));
    check!(recvmsg(receiver, read_only(), MSG_PEEK));
    check!(recvmsg(receiver, &mut Msghdr { iov: WILD, ..header(&into) }, MSG_PEEK));
    check!(recvmsg(receiver, &mut Msghdr { iov_len: 1025, ..header(&into) }, MSG_PEEK));
    check!(recvmsg(receiver, &mut header(&[iovec(WILD, 1)]), MSG_PEEK));
    check!(recvmsg(receiver, &mut header(&[iovec(read_only(), 1)]), MSG_PEEK));
    check!(recvmsg(0, &mut header(&into), 0));
    check!(recvmsg(CLOSED, &mut header(&into), 0));
    check!(recvmsg(receiver, &mut header(&into), 0), Text(byte));
}

pub(crate) fn rights() {
    let [sender, receiver] = socket_pair(SOCK_STREAM);
    // Numbers that the host is unlikely to use for the same files.
    must(sys!(dup3(file(c"one", b"first"), 70, O_CLOEXEC)));
    must(sys!(dup2(file(c"two", b"second"), 71)));
    close_all([5, 0]);

    // WALI's `CMSG_SPACE` rounds to 4, so the padding at the end may be missing.
    send(sender, &[control(SCM_RIGHTS, &[70])], 20);
    let [received, _] = receive(receiver, 20, 0);
    fact!((received, contents(received.data[0]), flags_of(received.data[0])));
    check!(lseek(70, 3, SEEK_SET), position(received.data[0].into()));

    send(sender, &[control(SCM_RIGHTS, &[71, 70, 71])], 32);
    let [received, _] = receive(receiver, 64, MSG_CMSG_CLOEXEC);
    let [a, b, c, _] = received.data;
    fact!((received, [a, b, c].map(contents), [a, b, c].map(flags_of)));

    // Two messages merge into one, and a file in flight stays open.
    send(sender, &[control(SCM_RIGHTS, &[70, 70, 70]), control(SCM_RIGHTS, &[71])], 56);
    close_all([70, 71]);
    fact!(receive(receiver, 64, MSG_PEEK)[0]);
    let [received, _] = receive(receiver, 64, 0);
    fact!((received, received.data.map(contents)));

    send(sender, &[control(SCM_RIGHTS, &[])], 16);
    fact!(receive(receiver, 64, 0)[0]);
    // What is too short for a header is ignored.
    send(sender, &[control(SCM_RIGHTS, &[CLOSED.into()])], 15);
    fact!(receive(receiver, 64, 0)[0]);

    send(sender, &[control(SCM_RIGHTS, &[CLOSED.into()])], 24);
    send(sender, &[control(SCM_RIGHTS, &[sender, -1])], 24);
    send(sender, &[Control { len: 15, ..control(SCM_RIGHTS, &[0]) }], 24);
    send(sender, &[Control { len: 28, ..control(SCM_RIGHTS, &[0]) }], 24);
    send(sender, &[control(7777, &[0])], 24);
    fact!(drain(receiver));

    // One message holds at most 253 descriptors. These are all descriptor 0.
    for count in [253, 254] {
        let mut controls = [Control::default(); 33];
        let len = CONTROL_HEADER + 4 * count;
        controls[0] = Control { len: len as u64, ..control(SCM_RIGHTS, &[]) };
        send(sender, &controls, len);
    }
}

pub(crate) fn truncated_rights() {
    let [sender, receiver] = socket_pair(SOCK_DGRAM);
    for room in [0, 16, 19, 20, 24, 27] {
        let [reader, writer] = pipe();
        send(sender, &[control(SCM_RIGHTS, &[reader, reader, writer])], 32);
        must(sys!(close(writer)));
        // The writing end never fits, and so is closed for good: the pipe has ended.
        fact!((room, receive(receiver, room, 0)[0], lowest_free(), drain(reader)));
    }

    let [reader, writer] = pipe();
    send(sender, &[control(SCM_RIGHTS, &[writer])], 24);
    must(sys!(close(writer)));
    let mut message = Msghdr { control: pointer(read_only()), control_len: 24, ..header(&[]) };
    check!(recvmsg(receiver, &mut message, 0), (message.control_len, message.flags));
    fact!((lowest_free(), drain(reader)));
}

pub(crate) fn credentials() {
    let [sender, receiver] = socket_pair(SOCK_DGRAM);
    let (process, user, group) = (sys!(getpid()), sys!(getuid()), sys!(getgid()));
    must(sys!(setsockopt(receiver, SOL_SOCKET, SO_PASSCRED, &1, 4)));
    let own = control(SCM_CREDENTIALS, &[process, user, group]);
    send(sender, &[own, control(SCM_RIGHTS, &[file(c"file", b"passed")])], 56);
    let [who, rights] = receive(receiver, 64, 0);
    fact!((who.len, who.level, who.kind, who.data == own.data));
    fact!((rights, contents(rights.data[0])));

    send(sender, &[control(SCM_CREDENTIALS, &[process, user])], 24);
    send(sender, &[control(SCM_CREDENTIALS, &[NO_PROCESS.into(), user, group])], 32);
}
