//! A network of its own for a process, in which there is only loopback.

use std::process::Command;

use anyhow::{Context, Result};
use xtask::packages;

use super::running::run;

/// Names are looked up in a file alone, which has the outside one that test programs ask for.
const SCRIPT: &str = "set -e
ip link set lo up
mount -t tmpfs none /mnt
echo 'hosts: files' > /mnt/nsswitch.conf
echo '127.0.0.1 localhost example.com' > /mnt/hosts
mount --bind /mnt/nsswitch.conf /etc/nsswitch.conf
mount --bind /mnt/hosts /etc/hosts
umount --lazy /mnt
exec \"$@\"";

/// Fails if this machine cannot make such a network.
pub(super) fn check() -> Result<()> {
    packages::require(&[("ip", "iproute2")])?;
    let works = || run(&mut confine(&Command::new("true")), "")?.exits(0).map(drop);
    works().context("cannot make user, mount and network namespaces with `unshare`")
}

/// The same command, in new namespaces.
pub(super) fn confine(command: &Command) -> Command {
    let mut confined = Command::new("unshare");
    confined.args(["--map-root-user", "--mount", "--net", "sh", "-c", SCRIPT, "sh"]);
    confined.arg(command.get_program()).args(command.get_args());
    confined.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(dir) = command.get_current_dir() {
        confined.current_dir(dir);
    }
    confined
}
