//! The requests of `ioctl`.

use core::ffi::CStr;

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn generic() {
    let [reader, writer] = pipe();
    // The second number shows a write beyond the first.
    let mut count = [-1; 2];
    must(sys!(write(writer, b"hello", 5)));
    check!(ioctl(reader, FIONREAD, &mut count), count);
    check!(ioctl(file(c"file", b"abc"), FIONREAD, &mut count), count);
    check!(ioctl(reader, FIONREAD, at_edge(&[0; 4])));
    check!(ioctl(reader, FIONREAD, NULL));
    check!(ioctl(reader, FIONREAD, WILD));
    check!(ioctl(reader, FIONREAD, read_only()));
    check!(ioctl(CLOSED, FIONREAD, WILD));

    check!(ioctl(reader, FIONBIO, &0), flags_of(reader));
    check!(ioctl(reader, FIONBIO, &1), flags_of(reader));
    check!(ioctl(reader, FIONBIO, protected()));
    check!(ioctl(reader, FIOCLEX, 0), flags_of(reader));
    check!(ioctl(reader, FIONCLEX, WILD), flags_of(reader));
    check!(ioctl(CLOSED, FIOCLEX, 0));
    check!(ioctl(reopen(c"file", O_PATH), FIOCLEX, 0));

    check!(ioctl(reader, FIOASYNC, &0), flags_of(reader));
    check!(ioctl(reader, FIOASYNC, WILD));
    let mut size = [-1_i64; 2];
    check!(ioctl(file(c"empty", b""), FIOQSIZE, &mut size), size);
    check!(ioctl(reader, BLKGETSIZE64, &mut size));
    check!(ioctl(reopen(c"/dev/urandom", O_RDONLY), RNDGETENTCNT, &mut count), count[0] > 0);
    check!(ioctl(reader, BLKSSZGET, &mut count));

    check!(ioctl(reader, 0x7f7f, 0));
    check!(ioctl(reader, 0x7f7f, WILD));
    check!(ioctl(CLOSED, 0x7f7f, 0));
    check!(ioctl(reader, TCGETS, &mut Termios::default()));
    check!(ioctl(reader, TIOCGWINSZ, &mut [0_u16; 4]));
    check!(ioctl(reader, TIOCGWINSZ, protected()));

    let [client, server] = tcp_pair();
    check!(ioctl(server, SIOCATMARK, &mut count), count);
    must(sys!(sendto(client, b"!", 1, MSG_OOB, NULL, 0)));
    wait_for(server, POLLPRI);
    check!(ioctl(server, SIOCATMARK, &mut count), count);
    check!(ioctl(server, TIOCOUTQ, &mut count), count);
    check!(ioctl(server, FIOGETOWN, &mut count), count);
    check!(ioctl(server, SIOCGPGRP, &mut count), count);
    check!(ioctl(reader, SIOCATMARK, &mut count));
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct Termios {
    input: u32,
    output: u32,
    control: u32,
    local: u32,
    line: u8,
    characters: [u8; 19],
}

fn termios_of(fd: i64) -> Termios {
    let mut termios = Termios::default();
    must(sys!(ioctl(fd, TCGETS, &mut termios)));
    termios
}

/// The path of the terminal with this number.
fn terminal_path(number: u32) -> [u8; 20] {
    let mut path = *b"/dev/pts/\0\0\0\0\0\0\0\0\0\0\0";
    let digits = number.checked_ilog10().unwrap_or(0) + 1;
    for (place, byte) in (0..digits).rev().zip(&mut path[9..]) {
        *byte = b'0' + (number / 10_u32.pow(place) % 10) as u8;
    }
    path
}

pub(crate) fn terminals() {
    const ECHO: u32 = 0o10;
    const ICANON: u32 = 0o2;
    const TCOOFF: i32 = 0;
    const TCOON: i32 = 1;
    const TCIFLUSH: i32 = 0;

    let master = check!(open(c"/dev/ptmx", O_RDWR | O_NOCTTY, 0));
    let mut number = u32::MAX;
    // Without the number, the path below would be that of someone else's terminal.
    must(check!(ioctl(master, TIOCGPTN, &mut number), number != u32::MAX));
    let path = terminal_path(number);
    check!(open(&path, O_RDWR | O_NOCTTY, 0));
    check!(ioctl(master, TIOCSPTLCK, &0));
    check!(ioctl(master, TIOCSPTLCK, WILD));
    let terminal = check!(open(&path, O_RDWR | O_NOCTTY | O_NONBLOCK, 0));
    check!(ioctl(terminal, TIOCGPTN, &mut number));

    let mut termios = Termios::default();
    check!(ioctl(terminal, TCGETS, &mut termios), termios);
    check!(ioctl(terminal, TCGETS, at_edge(&[0; 36])));
    check!(ioctl(terminal, TCGETS, at_edge(&[0; 35])));
    termios.local &= !ECHO;
    check!(ioctl(terminal, TCSETS, &termios), termios_of(terminal));
    termios.local &= !ICANON;
    check!(ioctl(terminal, TCSETSW, &termios), termios_of(terminal));
    check!(ioctl(terminal, TCSETS, WILD));
    check!(ioctl(terminal, TCSETSW, protected()));

    let type_in = || {
        must(sys!(write(master, b"k", 1)));
        wait_for(terminal, POLLIN);
    };
    let mut count = -1;
    type_in();
    check!(ioctl(terminal, FIONREAD, &mut count), count);
    check!(ioctl(terminal, TCFLSH, TCIFLUSH), drain(terminal));
    check!(ioctl(terminal, TCFLSH, 77));
    type_in();
    termios.characters[16] = b'~';
    check!(ioctl(terminal, TCSETSF, &termios), (termios_of(terminal), drain(terminal)));

    check!(ioctl(terminal, TCXONC, TCOOFF));
    check!(write(terminal, b"x", 1));
    check!(ioctl(terminal, TCXONC, TCOON));
    check!(write(terminal, b"x", 1));
    check!(ioctl(terminal, TCXONC, 77));
    check!(ioctl(terminal, TCSBRK, 1));
    check!(ioctl(terminal, TIOCOUTQ, &mut count), count);

    let mut size = [7_u16; 5];
    check!(ioctl(master, TIOCSWINSZ, &[24_u16, 80, 640, 480]));
    check!(ioctl(terminal, TIOCGWINSZ, &mut size), size);
    check!(ioctl(terminal, TIOCGWINSZ, read_only()));
    check!(ioctl(master, TIOCSWINSZ, NULL));

    // The terminal controls no session.
    let mut id = -1;
    check!(ioctl(master, TIOCGPGRP, &mut id), id);
    check!(ioctl(terminal, TIOCGPGRP, &mut id));
    check!(ioctl(master, TIOCGSID, &mut id));
}

pub(crate) fn terminal_modes() {
    let (master, mut value) = (reopen(c"/dev/ptmx", O_RDWR | O_NOCTTY), [-1; 2]);
    check!(ioctl(master, TIOCGPTLCK, &mut value), value);
    check!(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
    must(sys!(ioctl(master, TIOCSPTLCK, &0)));
    check!(ioctl(master, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC), |fd| flags_of(fd).0);
    let terminal = check!(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY), |fd| flags_of(fd).0);

    check!(ioctl(master, TIOCPKT, &1));
    check!(ioctl(master, TIOCGPKT, &mut value), value);
    check!(ioctl(master, TIOCPKT, WILD));
    check!(ioctl(terminal, TIOCPKT, &1));
    must(sys!(write(terminal, b"packet", 6)));
    fact!(drain(master));

    let mut old = [7_u16; 10];
    check!(ioctl(terminal, TCGETA, &mut old), old);
    old[3] = 0;
    check!(ioctl(terminal, TCSETA, &old), termios_of(terminal));
    check!(ioctl(terminal, TCSETAW, at_edge(&[0; 17])));
    check!(ioctl(terminal, TCSETAF, &old));
    let mut new = [7_u32; 12];
    check!(ioctl(terminal, TCGETS2, &mut new), new);
    new[0] = 0;
    check!(ioctl(terminal, TCSETS2, &new), termios_of(terminal));
    check!(ioctl(terminal, TCSETSW2, at_edge(&[0; 43])));
    check!(ioctl(terminal, TCSETSF2, &new));

    check!(ioctl(terminal, TIOCEXCL, 0));
    check!(ioctl(terminal, TIOCGEXCL, &mut value), value);
    check!(ioctl(terminal, TIOCNXCL, 0));
    check!(ioctl(terminal, TIOCGETD, &mut value), value);
    check!(ioctl(terminal, TIOCSBRK, 0));
    check!(ioctl(terminal, TIOCCBRK, 0));
    check!(ioctl(terminal, TCSBRKP, 1));
    // A pseudoterminal has no modem.
    check!(ioctl(terminal, TIOCMGET, &mut value));
    check!(ioctl(terminal, TIOCMSET, &0));
    check!(ioctl(terminal, TIOCMBIS, &0));
    check!(ioctl(terminal, TIOCMBIC, &0));
}

pub(crate) fn namespaces() {
    let (fd, mut owner) = (check!(open(c"/proc/self/ns/uts", O_RDONLY, 0)), [-1; 2]);
    check!(ioctl(fd, NS_GET_NSTYPE, 0));
    check!(ioctl(fd, NS_GET_PARENT, 0));
    check!(ioctl(pipe()[0], NS_GET_PARENT, 0));
    let users = check!(ioctl(fd, NS_GET_USERNS, 0), |fd| (fd, flags_of(fd).0));
    check!(ioctl(users, NS_GET_OWNER_UID, &mut owner), owner);
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
struct Ifreq {
    name: [u8; 16],
    value: [u8; 24],
}

fn interface(name: &CStr) -> Ifreq {
    let mut request = Ifreq::default();
    request.name[..name.count_bytes()].copy_from_slice(name.to_bytes());
    request
}

#[repr(C)]
struct Ifconf {
    len: i32,
    buffer: usize,
}

pub(crate) fn interfaces() {
    let fd = must(sys!(socket(AF_INET, SOCK_DGRAM, 0)));
    let mut request = interface(c"lo");
    check!(ioctl(fd, SIOCGIFINDEX, &mut request), Text(request.value));
    request.name = [0; 16];
    check!(ioctl(fd, SIOCGIFNAME, &mut request), Text(request.name));
    check!(ioctl(fd, SIOCGIFFLAGS, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFMTU, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFHWADDR, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFADDR, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFNETMASK, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFBRDADDR, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFDSTADDR, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFMETRIC, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFTXQLEN, &mut request), Text(request.value));
    check!(ioctl(fd, SIOCGIFINDEX, &mut interface(c"no-such-thing")));
    check!(ioctl(fd, SIOCGIFNAME, &mut Ifreq::default()));
    check!(ioctl(fd, SIOCGIFFLAGS, WILD));
    check!(ioctl(pipe()[0], SIOCGIFFLAGS, &mut request));

    // The loopback interface comes first. How many follow can change at any time.
    let mut list = [Ifreq::default(); 2];
    let mut config = Ifconf { len: 79, buffer: pointer(&mut list) };
    check!(
        ioctl(fd, SIOCGIFCONF, &mut config),
        (
            config.len,
            config.buffer == pointer(&list),
            list.map(|it| (Text(it.name), Text(it.value)))
        )
    );
    let mut config = Ifconf { len: 0, buffer: 0 };
    check!(ioctl(fd, SIOCGIFCONF, &mut config), (config.len > 0, config.len % 40, config.buffer));
    let mut config = Ifconf { len: 39, buffer: pointer(&mut list) };
    check!(ioctl(fd, SIOCGIFCONF, &mut config), config.len);
    check!(ioctl(fd, SIOCGIFCONF, &mut Ifconf { len: 40, buffer: WILD }));
    check!(ioctl(fd, SIOCGIFCONF, &mut Ifconf { len: 40, buffer: pointer(read_only()) }));
    check!(ioctl(fd, SIOCGIFCONF, WILD));
    check!(ioctl(fd, SIOCGIFCONF, NULL));
}
