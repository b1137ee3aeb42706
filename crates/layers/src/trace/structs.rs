//! Prints the fields of a struct that matter most.

use std::net::{Ipv4Addr, Ipv6Addr};

use thinwall_kernel::abi::consts::{AF_INET, AF_INET6, AF_UNIX};
use thinwall_kernel::abi::layout::sigaction;
use thinwall_kernel::abi::{Layout, Names};

use super::format::{excerpt, list, quote};

/// A struct that may be shorter than its layout, where the guest chose the size.
struct Bytes<'a>(&'a [u8]);

impl Bytes<'_> {
    fn array<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn short(&self, offset: usize) -> Option<i32> {
        self.array(offset).map(u16::from_le_bytes).map(i32::from)
    }

    fn int(&self, offset: usize) -> Option<i32> {
        self.array(offset).map(i32::from_le_bytes)
    }

    fn long(&self, offset: usize) -> Option<i64> {
        self.array(offset).map(i64::from_le_bytes)
    }

    fn string(&self, offset: usize) -> Option<String> {
        self.0.get(offset..)?.split(|byte| *byte == 0).next().map(quote)
    }

    fn time(&self, offset: usize, fraction: &str) -> Option<String> {
        Some(format!("{{tv_sec={}, {fraction}={}}}", self.long(offset)?, self.long(offset + 8)?))
    }
}

pub(super) fn format(layout: Layout, bytes: &[u8]) -> String {
    fields(layout, &Bytes(bytes)).unwrap_or_else(|| excerpt(bytes, bytes.len()))
}

fn fields(layout: Layout, s: &Bytes<'_>) -> Option<String> {
    Some(match layout {
        Layout::Int => format!("[{}]", s.int(0)?),
        Layout::Byte if s.0.len() == 4 => format!("[{}]", s.int(0)?),
        Layout::Byte => return None,
        Layout::Int64 => format!("[{}]", s.long(0)?),
        Layout::Sembuf => {
            let change = s.array(2).map(i16::from_le_bytes)?;
            format!("{{sem_num={}, sem_op={change}, sem_flg={:#x}}}", s.short(0)?, s.short(4)?)
        }
        Layout::MqAttr => {
            let (most, size) = (s.long(8)?, s.long(16)?);
            format!("{{mq_maxmsg={most}, mq_msgsize={size}, mq_curmsgs={}, ...}}", s.long(24)?)
        }
        Layout::FdPair => format!("[{}, {}]", s.int(0)?, s.int(4)?),
        Layout::ThreadName => s.string(0)?,
        Layout::Stat => {
            format!("{{st_mode={}, st_size={}, ...}}", file_mode(s.int(24)?), s.long(48)?)
        }
        Layout::Statx => {
            format!("{{stx_mode={}, stx_size={}, ...}}", file_mode(s.short(28)?), s.long(40)?)
        }
        Layout::Flock => {
            let kind = ["F_RDLCK", "F_WRLCK", "F_UNLCK"].get(usize::try_from(s.short(0)?).ok()?)?;
            format!("{{l_type={kind}, l_start={}, l_len={}}}", s.long(8)?, s.long(16)?)
        }
        Layout::OpenHow => {
            let flags = Names::OPEN_FLAGS.flags(s.int(0)?);
            format!("{{flags={flags}, mode=0{:02o}, resolve={:#x}}}", s.long(8)?, s.long(16)?)
        }
        Layout::Timespec => s.time(0, "tv_nsec")?,
        Layout::Timeval => s.time(0, "tv_usec")?,
        Layout::TimespecPair => format!("[{}, {}]", s.time(0, "tv_nsec")?, s.time(16, "tv_nsec")?),
        Layout::Rlimit => {
            format!("{{rlim_cur={}, rlim_max={}}}", limit(s.long(0)?), limit(s.long(8)?))
        }
        Layout::Utsname => format!("{{sysname={}, nodename={}, ...}}", s.string(0)?, s.string(65)?),
        Layout::Winsize => format!("{{ws_row={}, ws_col={}}}", s.short(0)?, s.short(2)?),
        Layout::Sockaddr => socket_address(s)?,
        Layout::EpollEvent => format!("{{events={:#x}, data={:#x}}}", s.int(0)?, s.long(4)?),
        Layout::Sigset => signal_set(s.long(0)?),
        Layout::Sigaction => {
            let handler = match s.int(sigaction::HANDLER)? {
                sigaction::SIG_DFL => "SIG_DFL".into(),
                sigaction::SIG_IGN => "SIG_IGN".into(),
                index => format!("{index:#x}"),
            };
            let (mask, flags) = (signal_set(s.long(sigaction::MASK)?), s.int(sigaction::FLAGS)?);
            format!("{{sa_handler={handler}, sa_mask={mask}, sa_flags={flags:#x}}}")
        }
        _ => "{...}".into(),
    })
}

fn file_mode(mode: i32) -> String {
    let kind = match mode >> 12 {
        0o01 => "S_IFIFO|",
        0o02 => "S_IFCHR|",
        0o04 => "S_IFDIR|",
        0o06 => "S_IFBLK|",
        0o10 => "S_IFREG|",
        0o12 => "S_IFLNK|",
        0o14 => "S_IFSOCK|",
        _ => "",
    };
    format!("{kind}0{:02o}", mode & 0o7777)
}

fn limit(value: i64) -> String {
    if value == -1 { "RLIM64_INFINITY".into() } else { value.to_string() }
}

fn socket_address(s: &Bytes<'_>) -> Option<String> {
    let port = || s.array(2).map(u16::from_be_bytes);
    Some(match s.short(0)? {
        AF_INET => {
            let address = Ipv4Addr::from(s.array(4)?);
            format!("{{sa_family=AF_INET, sin_port=htons({}), sin_addr=\"{address}\"}}", port()?)
        }
        AF_INET6 => {
            let address = Ipv6Addr::from(s.array(8)?);
            format!("{{sa_family=AF_INET6, sin6_port=htons({}), sin6_addr=\"{address}\"}}", port()?)
        }
        AF_UNIX => match &s.0[2..] {
            [] => "{sa_family=AF_UNIX}".into(),
            [0, name @ ..] => format!("{{sa_family=AF_UNIX, sun_path=@{}}}", quote(name)),
            _ => format!("{{sa_family=AF_UNIX, sun_path={}}}", s.string(2)?),
        },
        family => format!("{{sa_family={family}, ...}}"),
    })
}

/// A set that is mostly full is shown as the complement.
fn signal_set(set: i64) -> String {
    let (prefix, set) = if set.count_ones() > 32 { ("~", !set) } else { ("", set) };
    let name = |signal| match Names::SIGNALS.get(signal) {
        Some(name) => name.trim_start_matches("SIG").to_owned(),
        None => format!("RT_{}", signal - 32),
    };
    let members = (1..=64).filter(|signal| set >> (signal - 1) & 1 == 1);
    format!("{prefix}{}", list(" ", members.map(name)))
}

pub(super) fn fd_set(bytes: &[u8]) -> String {
    let members = (0..bytes.len() * 8).filter(|fd| bytes[fd / 8] >> (fd % 8) & 1 == 1);
    list(" ", members.map(|fd| fd.to_string()))
}

pub(super) fn poll_fds(bytes: &[u8], returned: bool) -> String {
    let entry = |s: Bytes<'_>| {
        let events = |offset| s.short(offset).map(|events| Names::POLL_EVENTS.flags(events));
        let revents = if returned { format!(", revents={}", events(6)?) } else { String::new() };
        Some(format!("{{fd={}, events={}{revents}}}", s.int(0)?, events(4)?))
    };
    list(", ", bytes.chunks_exact(8).map(Bytes).filter_map(entry))
}
