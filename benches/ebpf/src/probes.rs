//! Which functions of each runtime mark which phase.
//!
//! A return probe replaces a return address on the stack. That is safe for these, because
//! Wasmtime walks and unwinds only the frames between its own trampolines: [`CALLS_WASM`] lies
//! outside them, and [`CALLED_BY_WASM`] returns normally even to report a trap. Nor does any of
//! them span the switch to a Linux guest's stack. Only a panic cannot pass, and aborts instead.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::script::Phase;
use super::subject::Subject;
use super::symbols::{Address, Symbols};

const CALLS_WASM: &str = "wasmtime::runtime::func::invoke_wasm_and_catch_traps";
/// Each host function is inlined into a copy of this.
const CALLED_BY_WASM: &str = "wasmtime::runtime::func::HostFunc::array_call_trampoline";

const THINWALL: &[(Phase, &str)] = &[
    (Phase::Load, "thinwall::source::Source::read"),
    (Phase::Compile, "thinwall::compiler::<impl thinwall::runtime::Compiler>::compile"),
    (Phase::Instantiate, "thinwall::launcher::Launcher::make"),
    (Phase::Wasm, CALLS_WASM),
];

const PEER: &[(Phase, &str)] = &[
    (Phase::Load, "wasmtime::compile::code_builder::CodeBuilder::wasm_binary_file"),
    (
        Phase::Compile,
        "wasmtime::compile::runtime::<impl wasmtime::compile::code_builder::CodeBuilder>\
         ::compile_module",
    ),
    // Thinwall's function for this phase defines the imports too.
    (Phase::Instantiate, "wasmtime_wasi::p1::sync::add_wasi_snapshot_preview1_to_linker"),
    (Phase::Instantiate, "wasmtime::runtime::linker::Linker<T>::instantiate"),
    (Phase::Wasm, CALLS_WASM),
];

const PREVIEW1_FUNCTIONS: usize = 46;

/// Each is probed on entry and on return.
pub(super) struct Probes(pub(super) Vec<Probe>);

pub(super) struct Probe {
    pub(super) phase: Phase,
    pub(super) addresses: Vec<Address>,
    pub(super) wasi_function: Option<String>,
}

impl Probes {
    pub(super) fn of_thinwall(binary: &Subject) -> Result<Self> {
        Self::of(binary, |symbols| {
            find(symbols, &[THINWALL, &[(Phase::Host, CALLED_BY_WASM)]].concat())
        })
    }

    /// Without the many probes that tell the host's time from the guest's.
    pub(super) fn of_thinwall_phases(binary: &Subject) -> Result<Self> {
        Self::of(binary, |symbols| find(symbols, THINWALL))
    }

    pub(super) fn of_peer(binary: &Subject) -> Result<Self> {
        Self::of(binary, |symbols| {
            let mut probes = find(symbols, PEER)?;
            probes.extend(wasi_functions(symbols)?);
            Ok(probes)
        })
    }

    fn of(binary: &Subject, choose: impl Fn(&Symbols) -> Result<Vec<Probe>>) -> Result<Self> {
        let probes = Symbols::read(&binary.path()).and_then(|symbols| choose(&symbols));
        probes.map(Self).with_context(|| format!("cannot probe {}", binary.original().display()))
    }

    /// How many uprobes they take.
    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|probe| 2 * probe.addresses.len()).sum()
    }
}

fn find(symbols: &Symbols, functions: &[(Phase, &str)]) -> Result<Vec<Probe>> {
    let probe = |&(phase, name): &(Phase, &str)| {
        let addresses = Vec::from_iter(symbols.copies_of(name));
        ensure!(
            !addresses.is_empty(),
            "it has no symbol `{name}`: is it stripped, or has that been renamed or inlined?"
        );
        Ok(Probe { phase, addresses, wasi_function: None })
    };
    functions.iter().map(probe).collect()
}

/// The copies of [`CALLED_BY_WASM`] all have one name, so each is known by what it calls. Probing
/// that instead would add a third probe to each of the peer's calls, and make it look slower.
fn wasi_functions(symbols: &Symbols) -> Result<Vec<Probe>> {
    let probes = Vec::from_iter(symbols.copies_of(CALLED_BY_WASM).filter_map(|address| {
        let wasi_function = Some(nearest_wasi_function(symbols, address)?.to_owned());
        Some(Probe { phase: Phase::Host, addresses: vec![address], wasi_function })
    }));
    // The time of one that is missed would pass for the guest's.
    let found = BTreeSet::from_iter(probes.iter().map(|probe| &probe.wasi_function)).len();
    ensure!(
        found == PREVIEW1_FUNCTIONS,
        "its copies of `{CALLED_BY_WASM}` lead to {found} WASI functions, not {PREVIEW1_FUNCTIONS}"
    );
    Ok(probes)
}

fn nearest_wasi_function(symbols: &Symbols, start: Address) -> Option<&str> {
    let mut seen = BTreeSet::from([start]);
    let mut level = vec![start];
    while !level.is_empty() {
        if let Some(name) = level.iter().flat_map(|&at| symbols.names(at)).find_map(wasi_function) {
            return Some(name);
        }
        let callees = level.iter().flat_map(|&at| symbols.callees(at));
        level = callees.filter(|&at| seen.insert(at)).collect();
    }
    None
}

fn wasi_function(symbol: &str) -> Option<&str> {
    const MODULE: &str = "wasmtime_wasi::p1::wasi_snapshot_preview1::";
    const TRAIT: &str = "<wasmtime_wasi::p1::WasiP1Ctx as \
                         wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1>::";
    /// All that inlining leaves of `fd_write`. From `fd_pwrite`, its own name is nearer.
    const WRITE: &str = "wasmtime_wasi::p1::WasiP1Ctx::fd_write_impl";

    if symbol.starts_with(WRITE) {
        return Some("fd_write");
    }
    symbol.strip_prefix(MODULE).or_else(|| symbol.strip_prefix(TRAIT))?.split("::").next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_symbol_is_named() {
        let symbols = Symbols::new([(0x10, "thinwall::source::Source::read", &[][..])]);
        let error = find(&symbols, THINWALL).err().expect("three are missing");
        assert!(error.to_string().contains("Compiler>::compile`"), "{error}");
    }

    #[test]
    fn a_trampoline_is_named_after_the_nearest_wasi_function() {
        let functions = [
            (0x10, CALLED_BY_WASM),
            (0x20, "wasmtime_wasi::runtime::in_tokio"),
            (0x30, "wasmtime_wasi::p1::wasi_snapshot_preview1::fd_pwrite::{{closure}}"),
            (0x40, "wasmtime_wasi::p1::WasiP1Ctx::fd_write_impl"),
            (0x50, "other"),
        ];
        // Each calls the next.
        let symbols = Symbols::new(functions.map(|(at, name)| (at, name, &b"\xe8\x0b\0\0\0"[..])));
        let nearest = [0x10, 0x40, 0x50].map(|at| nearest_wasi_function(&symbols, at));
        assert_eq!(nearest, [Some("fd_pwrite"), Some("fd_write"), None]);
        assert!(wasi_functions(&symbols).is_err(), "45 functions are missing");
    }
}
