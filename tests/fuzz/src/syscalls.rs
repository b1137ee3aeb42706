//! Sequences of syscalls with random arguments, which must not harm the host.
//!
//! Paths stay in a new folder. The only socket is one of a connected pair, and the only process is this one.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::abi::Kind;
use thinwall::abi::consts::{AF_UNIX, AT_FDCWD, FUTEX_WAKE_OP, SOCK_STREAM};
use thinwall::layers::{Profiler, Trace};
use thinwall::{Command, Isolation, Mount, Syscall};

use crate::player::{self, Folder, Import, Step};

/// These could reach what others have made, or keep the machine busy.
const LEFT_OUT: [&str; 12] = [
    "sem",
    "msg",
    "shm",
    "mq_",
    "socket",
    "bind",
    "connect",
    "sync",
    "setpriority",
    "ioprio_set",
    "execve",
    "chroot",
];

static SYSCALLS: LazyLock<Vec<Syscall>> = LazyLock::new(|| {
    let is_safe = |it: &Syscall| {
        *it == Syscall::socketpair || !LEFT_OUT.iter().any(|start| it.name().starts_with(start))
    };
    Syscall::ALL.iter().copied().filter(|it| it.is_supported() && is_safe(it)).collect()
});

static IMPORTS: LazyLock<Vec<Import>> =
    LazyLock::new(|| SYSCALLS.iter().map(|it| Import::of(*it)).collect());

static GUEST: LazyLock<Command> = LazyLock::new(|| player::command("wali", &IMPORTS, "i64"));

fn step(input: &mut Unstructured<'_>) -> Result<Step> {
    let mut step = Step::generate(input, &IMPORTS)?;
    let syscall = SYSCALLS[step.import];
    for (index, (kind, name)) in syscall.kinds().iter().zip(syscall.param_names()).enumerate() {
        match (kind, *name) {
            (Kind::Path | Kind::Text, _) if input.ratio(1, 16)? => step.args[index] = -1,
            (Kind::Path | Kind::Text, _) => {
                _ = step.set_path(index, &player::path(input, &["a", "b", "c", "d", "."])?)
            }
            (Kind::DirFd, _) if input.arbitrary()? => step.args[index] = AT_FDCWD.into(),
            (_, "pid" | "tid" | "tgid" | "pgid" | "who" | "id")
                if syscall != Syscall::getrusage =>
            {
                step.args[index] = std::process::id().into()
            }
            (_, "domain") => step.args[index] = AF_UNIX.into(),
            (_, "kind") => step.args[index] = SOCK_STREAM.into(),
            (Kind::Command(commands), _) if input.ratio(7, 8)? => {
                step.args[index] = input.choose(commands.all())?.value().into()
            }
            _ => {}
        }
    }
    // These commands take the futex's value for the id of a thread, which could be another's.
    if syscall == Syscall::futex && matches!(step.args[1] & 0x7f, 6 | 8 | 11..=13) {
        step.args[1] = FUTEX_WAKE_OP.into();
    }
    Ok(step)
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (folder, mut command) = (Folder::new(""), GUEST.clone());
    let ((socket, _peer), root) =
        (UnixStream::pair().unwrap(), folder.0.path().canonicalize().unwrap());
    socket.set_nonblocking(true).unwrap();
    command.linux(Isolation::Thread).current_dir(&root).fd(3, OwnedFd::from(socket));
    command.fd(4, std::fs::File::options().read(true).write(true).open(root.join("b")).unwrap());
    // Each takes calls another way.
    match input.int_in_range(0..=3)? {
        0 => _ = command.layer(Trace::new(io::sink())).layer(Profiler::new()),
        1 => _ = command.mount(Mount::dir(&root, &root)),
        _ => {}
    }
    let mut steps = Vec::new();
    while !input.is_empty() && steps.len() < 40 {
        steps.push(step(input)?);
    }
    player::play(&command, &steps);
    Ok(())
}
