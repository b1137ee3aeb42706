//! Has Linux start an emulator for foreign programs, since the tests and their guests execute some.
//!
//! That holds only in new namespaces, so nothing changes on the machine. It needs Linux 6.7.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// The first 18 bytes of an executable, which its machine's number follows, and which bits count.
const MAGIC: &str = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00";
const MASK: &str =
    r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff";

const SCRIPT: &str = r#"read -r _ && mount -t binfmt_misc none /proc/sys/fs/binfmt_misc &&
    printf %s "$0" > /proc/sys/fs/binfmt_misc/register && exec "$@""#;

pub(super) fn run_with(emulator: &Path, machine: u8, command: &Command) -> Result<()> {
    let rule = format!(r":qemu:M::{MAGIC}\x{machine:02x}\x00:{MASK}:{}:POF", emulator.display());
    let mut unshare = Command::new("unshare");
    unshare.args(["--user", "--mount", "--ipc", "sh", "-c", SCRIPT, &rule]);
    unshare.arg(command.get_program()).args(command.get_args());
    unshare.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    unshare.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    let mut child = unshare.stdin(Stdio::piped()).spawn().context("cannot start `unshare`")?;

    // Some tests become another user, so every user has to exist in there.
    let (process, own) = (format!("/proc/{}", child.id()), fs::read_link("/proc/self/ns/user")?);
    while fs::read_link(format!("{process}/ns/user")).is_ok_and(|it| it == own)
        && child.try_wait()?.is_none()
    {
        thread::sleep(Duration::from_millis(5));
    }
    for map in ["uid_map", "gid_map"] {
        fs::write(format!("{process}/{map}"), "0 0 65536")
            .context("this needs root, to map all users")?;
    }
    child.stdin.take().context("no pipe")?.write_all(b"\n")?;
    ensure!(child.wait()?.success(), "the tests have failed, or could not start");
    Ok(())
}
