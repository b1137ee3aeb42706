//! Runs a command under strace, and reads the log.

use std::path::Path;
use std::process::Command;

/// strace, to be followed by a command.
pub(super) fn command(log: &Path) -> Command {
    let mut strace = Command::new("strace");
    // Raw arguments are quicker to print, and put nothing of the guest's in the log.
    strace.args(["-f", "-i", "-e", "raw=all", "-o"]).arg(log).arg("--");
    strace
}

/// The name of each syscall that was entered, and the address after its instruction.
pub(super) fn calls(log: &str) -> impl Iterator<Item = (&str, i64)> {
    log.lines().filter_map(|line| {
        let (address, event) = line.split_once('[')?.1.split_once("] ")?;
        // This leaves out signals, exits, and the second half of a call that was shown in two.
        let (name, _) = event.split_once('(')?;
        let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_name.then_some((name, i64::from_str_radix(address, 16).ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_call_is_found_once() {
        let log = "\
71    [000055e59e14fb4f] write(0x4, 0x7f36, 0x1000) = 0x1000
71    [000055e59e14c793] read(0x4, 0x7f36, 0x1000 <unfinished ...>
72    [00007f3a2b3a1226] exit(0)           = ?
72    [????????????????] +++ exited with 0 +++
71    [000055e59e14c793] <... read resumed>) = -1 EINTR (Interrupted system call)
71    [000055e59e14c793] --- SIGSEGV {si_signo=SIGSEGV, si_addr=NULL} (core dumped) ---
";
        let expected =
            [("write", 0x55e5_9e14_fb4f), ("read", 0x55e5_9e14_c793), ("exit", 0x7f3a_2b3a_1226)];
        assert_eq!(Vec::from_iter(calls(log)), expected);
    }
}
