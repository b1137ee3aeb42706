//! What the script has measured in one run.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use thinwall_abi::{Kind, Syscall};

use super::bpftrace::Maps;
use super::probes::Probes;
use super::script::Phase;
use super::syscall_names::{self, SyscallNames};

/// Times are in nanoseconds. Those of the run are summed over the guest's threads.
pub(super) struct View {
    /// From `execve` to the first call of the guest, which includes the next three.
    pub(super) startup: u64,
    pub(super) load: u64,
    pub(super) compile: u64,
    pub(super) instantiate: u64,
    pub(super) wasm: u64,
    pub(super) host: u64,
    pub(super) kernel: u64,
    pub(super) host_calls: u64,
    pub(super) wasi: Tallies,
    pub(super) syscalls: Tallies,
    /// Those of threads and programs that run no Wasm, which are no part of `kernel`.
    pub(super) helper_syscalls: Tallies,
}

pub(super) type Tallies = BTreeMap<String, Tally>;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) bytes: Option<u64>,
    pub(super) ns: u64,
}

impl View {
    pub(super) fn new(maps: &Maps, probes: &Probes, names: &SyscallNames) -> Result<Self> {
        let (started, ran) = (maps.get("@started", &[]), maps.get("@ran", &[]));
        ensure!(ran > 0, "the guest was not seen to run");
        let ns = |phase| maps.get("@ns", &[phase as i64]);
        for phase in [Phase::Load, Phase::Compile, Phase::Instantiate] {
            ensure!(ns(phase) > 0, "the probe for {phase:?} never fired: is its function inlined?");
        }

        let mut wasi = Tallies::new();
        for (index, probe) in (0..).zip(&probes.0) {
            if let (Some(name), count @ 1..) =
                (&probe.wasi_function, maps.get("@host_calls", &[index]))
            {
                let tally = wasi.entry(name.clone()).or_default();
                tally.count += count;
                tally.ns += maps.get("@host_ns", &[index]);
            }
        }

        let (mut syscalls, mut helper_syscalls) = (Tallies::new(), Tallies::new());
        for (key @ [number, is_helper], count) in maps.entries("@calls") {
            let name = names.get(number);
            let has_bytes = syscall_names::row(&name).is_some_and(returns_bytes);
            let bytes = has_bytes.then(|| maps.get("@returned", &key));
            let tallies = if is_helper == 0 { &mut syscalls } else { &mut helper_syscalls };
            tallies.insert(name, Tally { count, bytes, ns: maps.get("@call_ns", &key) });
        }

        Ok(Self {
            startup: ran - started,
            load: ns(Phase::Load),
            compile: ns(Phase::Compile),
            instantiate: ns(Phase::Instantiate),
            wasm: ns(Phase::Wasm),
            host: ns(Phase::Host),
            kernel: syscalls.values().map(|tally| tally.ns).sum(),
            host_calls: maps.entries::<1>("@host_calls").map(|(_, count)| count).sum(),
            wasi,
            syscalls,
            helper_syscalls,
        })
    }
}

fn returns_bytes(syscall: Syscall) -> bool {
    use Syscall::{copy_file_range, recvmsg, sendfile, sendmsg, splice, tee};

    let is_data = |kind: &Kind| {
        matches!(kind, Kind::BufferIn | Kind::BufferOut | Kind::IovecsIn | Kind::IovecsOut)
    };
    syscall.kinds().iter().any(is_data)
        || matches!(syscall, copy_file_range | recvmsg | sendfile | sendmsg | splice | tee)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(ns: &str) -> Result<View> {
        let maps = [
            r#""@started": 100, "@ran": 900"#,
            &format!(r#""@ns": {ns}"#),
            r#""@calls": {"1,0": 2, "8,0": 1, "1,1": 5}"#,
            r#""@call_ns": {"1,0": 30, "8,0": 4, "1,1": 500}"#,
            r#""@returned": {"1,0": 16, "8,0": 4096}"#,
        ];
        let maps = Maps::parse(&format!(r#"{{"type": "map", "data": {{{}}}}}"#, maps.join(",")))?;
        let names = SyscallNames::parse("#define __NR_write 1\n#define __NR_lseek 8\n");
        View::new(&maps, &Probes(vec![]), &names)
    }

    #[test]
    fn an_offset_is_not_bytes_and_a_helper_adds_no_kernel_time() -> Result<()> {
        let view = view(r#"{"2": 1, "3": 2, "4": 3, "5": 4, "6": 5}"#)?;
        assert_eq!((view.startup, view.wasm, view.host, view.kernel), (800, 4, 5, 34));
        assert_eq!(view.syscalls["write"], Tally { count: 2, bytes: Some(16), ns: 30 });
        assert_eq!(view.syscalls["lseek"], Tally { count: 1, bytes: None, ns: 4 });
        assert_eq!(view.helper_syscalls["write"].count, 5);
        Ok(())
    }

    #[test]
    fn a_phase_that_was_never_seen_is_not_reported_as_free() {
        let error = view(r#"{"2": 1, "4": 3, "5": 4}"#).err().expect("nothing was compiled");
        assert!(error.to_string().contains("Compile"), "{error}");
    }
}
