//! Prints an argument by its kind.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use thinwall_kernel::abi::consts::{AT_FDCWD, O_CREAT, O_TMPFILE};
use thinwall_kernel::abi::{Kind, Layout};
use thinwall_kernel::{Arg, Buffer, Call, Errno, Message, Syscall, Value};

use super::structs;

/// How many bytes of data are shown.
const DATA_LIMIT: usize = 32;

/// How many elements of an array are shown.
pub(super) const ARRAY_LIMIT: usize = 8;

/// Formats `bytes` as a C string literal, in printable ASCII.
pub(super) fn quote(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => {
                text.extend(byte.escape_ascii().map(char::from))
            }
            b' '..=b'~' => text.push(byte.into()),
            _ => write!(text, "\\{byte:03o}").expect("a string accepts any text"),
        }
    }
    text + "\""
}

/// Quotes the start of some data, and adds `...` if there is more. The data has `len` bytes in all,
/// of which `bytes` are the first.
pub(super) fn excerpt(bytes: &[u8], len: usize) -> String {
    let shown = &bytes[..bytes.len().min(DATA_LIMIT)];
    quote(shown) + if shown.len() < len { "..." } else { "" }
}

/// Joins the first [`ARRAY_LIMIT`] items between brackets, with `...` for any others.
pub(super) fn list(separator: &str, mut items: impl Iterator<Item = String>) -> String {
    let mut shown: Vec<_> = items.by_ref().take(ARRAY_LIMIT).collect();
    shown.extend(items.next().map(|_| "...".into()));
    format!("[{}]", shown.join(separator))
}

fn pointer(address: u32) -> String {
    if address == 0 { "NULL".into() } else { format!("{address:#x}") }
}

fn read(call: &Call<'_>, buffer: Buffer, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; (buffer.len() as usize).min(limit)];
    call.read_memory(buffer.address(), &mut bytes).ok().map(|()| bytes)
}

/// Quotes the first `filled` bytes of a guest's buffer, or gives its address if it is unreadable.
fn data(call: &Call<'_>, buffer: Buffer, filled: usize) -> String {
    let len = filled.min(buffer.len() as usize);
    read(call, buffer, len.min(DATA_LIMIT))
        .map_or_else(|| pointer(buffer.address()), |bytes| excerpt(&bytes, len))
}

fn iovecs(call: &Call<'_>, buffers: &[Buffer], mut filled: usize) -> String {
    let iovec = |&buffer: &Buffer| {
        let text = format!("{{iov_base={}, iov_len={}}}", data(call, buffer, filled), buffer.len());
        filled = filled.saturating_sub(buffer.len() as usize);
        text
    };
    list(", ", buffers.iter().map(iovec))
}

fn message(call: &Call<'_>, message: Message<'_>, filled: usize) -> String {
    let mut fields = Vec::new();
    if !message.name.is_empty() {
        fields.push(format!("msg_name={}", structs::format(Layout::Sockaddr, message.name)));
    }
    fields.push(format!("msg_iov={}", iovecs(call, message.buffers, filled)));
    if !message.control.is_empty() {
        fields.push(format!("msg_controllen={}", message.control.len()));
    }
    format!("{{{}}}", fields.join(", "))
}

fn number(kind: Kind, value: i64) -> String {
    let Ok(small) = i32::try_from(value) else {
        return if let Kind::Address | Kind::Implied(_) = kind {
            format!("{value:#x}")
        } else {
            value.to_string()
        };
    };
    match kind {
        Kind::Flags(names) => names.flags(small).to_string(),
        Kind::Enum(names) => names.get(small).map_or_else(|| value.to_string(), str::to_owned),
        Kind::Command(commands) => match commands.find(small) {
            Some(command) if command.value() == small => command.name().into(),
            Some(command) => format!("{}|{:#x}", command.name(), small & !command.value()),
            None => format!("{small:#x}"),
        },
        Kind::Mode => format!("0{value:02o}"),
        Kind::Address | Kind::Implied(_) => pointer(small.cast_unsigned()),
        _ => value.to_string(),
    }
}

/// Whether strace would print the argument at all.
pub(super) fn is_relevant(call: &Call<'_>, arg: Arg<'_>) -> bool {
    let creates =
        |flags: i64| [O_CREAT, O_TMPFILE].map(i64::from).iter().any(|bits| flags & bits == *bits);
    match (call.syscall(), arg.kind()) {
        (_, Kind::Unused) => false,
        (Syscall::openat, Kind::Mode) => call.int("flags").is_some_and(creates),
        _ => true,
    }
}

/// Formats the argument as the guest passed it.
pub(super) fn before(call: &Call<'_>, arg: Arg<'_>) -> String {
    match (arg.kind(), arg.value()) {
        (kind, Value::Int(value)) => number(kind, value),
        (Kind::DirFd, Value::Fd(AT_FDCWD)) => "AT_FDCWD".into(),
        (_, Value::Fd(fd)) => fd.to_string(),
        (_, Value::Path(path)) => quote(path.as_os_str().as_bytes()),
        (Kind::In(layout) | Kind::InOut(layout) | Kind::SizedIn(layout), Value::Bytes(bytes)) => {
            structs::format(layout, bytes)
        }
        (Kind::ArrayIn(layout), Value::Bytes(bytes)) => {
            let items = bytes.chunks_exact(layout.size() as usize);
            list(", ", items.map(|item| structs::format(layout, item)))
        }
        (Kind::PollFds, Value::Bytes(bytes)) => structs::poll_fds(bytes, false),
        (Kind::FdSet, Value::Bytes(bytes)) => structs::fd_set(bytes),
        (_, Value::Bytes(text)) => quote(text),
        (Kind::BufferIn | Kind::TaggedIn | Kind::CountedIn(_), Value::Buffer(buffer)) => {
            data(call, buffer, usize::MAX)
        }
        (Kind::IovecsIn, Value::Buffers(buffers)) => iovecs(call, buffers, usize::MAX),
        (Kind::MessageIn, Value::Message(sent)) => message(call, sent, usize::MAX),
        _ => pointer(arg.address()),
    }
}

/// Formats the argument with what a successful call wrote there. Otherwise it returns `before`.
pub(super) fn after(
    call: &Call<'_>,
    arg: Arg<'_>,
    before: String,
    result: Result<i64, Errno>,
) -> String {
    let Some(count) = result.ok().and_then(|count| usize::try_from(count).ok()) else {
        return before;
    };
    let written =
        |layout, buffer| read(call, buffer, 4096).map(|bytes| structs::format(layout, &bytes));
    let text = match (arg.kind(), arg.value()) {
        // Directory entries are not text, and a sleep that succeeds leaves no remainder.
        _ if matches!(call.syscall(), Syscall::getdents64 | Syscall::clock_nanosleep) => None,
        (Kind::BufferOut, Value::Buffer(buffer)) => match call.syscall() {
            Syscall::getcwd => read(call, buffer, count.saturating_sub(1)).map(|path| quote(&path)),
            Syscall::readlinkat => read(call, buffer, count).map(|path| quote(&path)),
            _ => Some(data(call, buffer, count)),
        },
        (Kind::TaggedOut, Value::Buffer(buffer)) => Some(data(call, buffer, count + 8)),
        (Kind::IovecsOut, Value::Buffers(buffers)) => Some(iovecs(call, buffers, count)),
        (Kind::MessageOut, Value::Message(received)) => Some(message(call, received, count)),
        (Kind::Out(layout) | Kind::SizedOut(layout), Value::Buffer(buffer)) => {
            written(layout, buffer)
        }
        (Kind::ArrayOut(Layout::Byte), _) => None,
        (Kind::ArrayOut(layout), Value::Buffer(buffer)) => {
            let size = layout.size() as usize;
            read(call, buffer, count.min(ARRAY_LIMIT + 1) * size).map(|bytes| {
                list(", ", bytes.chunks_exact(size).map(|item| structs::format(layout, item)))
            })
        }
        (Kind::PollFds, Value::Bytes(bytes)) => Some(structs::poll_fds(bytes, true)),
        (Kind::InOut(Layout::Timespec), _) => None,
        (kind, _) if kind.is_updated() => {
            let now = self::before(call, arg);
            (now != before).then(|| format!("{before} => {now}"))
        }
        _ => None,
    };
    text.unwrap_or(before)
}
