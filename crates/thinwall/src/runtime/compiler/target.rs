//! What code is compiled for, and by which compiler.

use std::str::FromStr;
use std::{env, fmt};

use wasmtime::Config;

use crate::Error;

/// The systems that Thinwall runs on.
const TRIPLES: [&str; 3] =
    ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "riscv64gc-unknown-linux-gnu"];

/// The machines that precompiled code is for. The default is any with this one's architecture.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub(super) triple: String,
    pub(super) cpu: Cpu,
    pub(super) backend: Option<Backend>,
}

/// What compiles a guest's code ahead of time. A runtime loads the result of any.
///
/// The two that use rustc run the compiler that the variable `RUSTC` names, or else `rustc`. They
/// take WebAssembly 2.0 without `externref`, and no Linux guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Wasmtime's compiler, which is quick and takes any module.
    Cranelift,
    /// The fastest code: Rust whose accesses the hardware checks, under
    /// [`Bounds::Mprotect`](crate::Bounds::Mprotect) or [`Bounds::Uffd`](crate::Bounds::Uffd).
    Rustc,
    /// Rust without `unsafe`, which checks each access. It also runs under
    /// [`Bounds::Trap`](crate::Bounds::Trap), with no guard pages and no large reservation.
    SafeRust,
}

impl Backend {
    /// Every back end.
    pub const ALL: &'static [Self] = &[Self::Cranelift, Self::Rustc, Self::SafeRust];

    /// The name that the command line has for it, which is also what parses.
    pub const fn name(self) -> &'static str {
        ["cranelift", "rustc", "safe-rust"][self as usize]
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|backend| backend.name() == name).ok_or_else(|| {
            let reason = "the back ends are cranelift, rustc and safe-rust".into();
            Error::Target { name: name.into(), reason }
        })
    }
}

/// Which instructions precompiled code may use. A processor without them refuses to load it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cpu {
    /// Those that every processor of the architecture has, and on riscv64 the vector extension.
    #[default]
    Baseline,
    /// `x86-64-v2`: SSE4.2 and POPCNT.
    X86_64V2,
    /// `x86-64-v3`: AVX2, BMI2 and FMA.
    X86_64V3,
    /// `x86-64-v4`: AVX-512.
    X86_64V4,
    /// All that this machine has. On riscv64 this is the baseline, since Wasmtime does not check
    /// that processor when it loads code.
    Native,
}

impl Cpu {
    const ALL: [Self; 5] =
        [Self::Baseline, Self::X86_64V2, Self::X86_64V3, Self::X86_64V4, Self::Native];

    fn name(self) -> &'static str {
        ["baseline", "x86-64-v2", "x86-64-v3", "x86-64-v4", "native"][self as usize]
    }

    /// The highest level that this machine has. If rustc used all of its instructions, there would
    /// be some that Wasmtime does not look for when it loads the code.
    fn of_this_machine() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { true $(&& is_x86_feature_detected!($feature))* };
            }
            let levels = [
                has!("cmpxchg16b" "popcnt" "sse4.2" "ssse3"),
                has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe"),
                has!("avx512bw" "avx512cd" "avx512dq" "avx512f" "avx512vl"),
            ];
            Self::ALL[levels.iter().take_while(|has| **has).count()]
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self::Baseline
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Cpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|cpu| cpu.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::Target { name: name.into(), reason: format!("the CPUs are {names}") }
        })
    }
}

impl Default for Target {
    fn default() -> Self {
        let host = TRIPLES.into_iter().find(|triple| triple.starts_with(env::consts::ARCH));
        Self::new(host.expect("the crate builds for no other architecture"))
    }
}

impl Target {
    /// Any machine of a triple such as `aarch64-unknown-linux-gnu`, which a build script finds in
    /// the variable `TARGET`. Another architecture than this one needs the feature `cross`.
    pub fn new(triple: impl Into<String>) -> Self {
        Self { triple: triple.into(), cpu: Cpu::default(), backend: None }
    }

    /// Narrows it to machines with these instructions, which makes faster code.
    #[must_use]
    pub fn cpu(self, cpu: Cpu) -> Self {
        Self { cpu, ..self }
    }

    /// Chooses the compiler. The default is [`Backend::Cranelift`] for precompiled code, and
    /// [`Backend::SafeRust`] for an object file.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend: Some(backend), ..self }
    }

    /// The target as rustc knows it.
    pub(super) fn for_rustc(&self) -> thinwall_translate::Target<'_> {
        let cpu = if self.cpu == Cpu::Native { Cpu::of_this_machine() } else { self.cpu };
        thinwall_translate::Target {
            triple: &self.triple,
            cpu: (cpu != Cpu::Baseline).then(|| cpu.name()),
        }
    }

    /// The triple's architecture, as [`env::consts::ARCH`] spells it.
    fn processor(&self) -> &str {
        let name = self.triple.split('-').next().unwrap_or_default();
        if matches!(name, "riscv64gc" | "riscv64a23") { "riscv64" } else { name }
    }

    /// Fails unless the triple's architecture has the CPU.
    pub(super) fn check_cpu(&self) -> Result<(), Error> {
        match (self.processor(), self.cpu) {
            (env::consts::ARCH, Cpu::Native)
            | ("x86_64", Cpu::X86_64V2 | Cpu::X86_64V3 | Cpu::X86_64V4)
            | (_, Cpu::Baseline) => Ok(()),
            (_, cpu) => Err(self.refuse(format!("it has no CPU {cpu}"))),
        }
    }

    pub(super) fn refuse(&self, reason: impl Into<String>) -> Error {
        Error::Target { name: self.triple.clone(), reason: reason.into() }
    }

    /// Returns the triple's architecture, or why this build cannot precompile for the target.
    pub(super) fn architecture(&self) -> Result<&str, Error> {
        let architecture = self.processor();
        let is_known = matches!(architecture, "x86_64" | "aarch64" | "riscv64");
        if !is_known || !self.triple.ends_with("linux-gnu") {
            Err(self.refuse(format!("the targets are {}", TRIPLES.join(", "))))
        } else if architecture != env::consts::ARCH && !cfg!(feature = "cross") {
            Err(self.refuse("that needs the Cargo feature `cross`"))
        } else {
            self.check_cpu().map(|()| architecture)
        }
    }

    #[expect(unsafe_code, reason = "Wasmtime does not vouch for any of Cranelift's flags")]
    pub(super) fn configure(&self, config: &mut Config) -> wasmtime::Result<()> {
        let is_riscv = self.processor() == "riscv64";
        // With any target named, Wasmtime assumes nothing from this machine.
        if self.cpu != Cpu::Native || is_riscv {
            config.target(&self.triple)?;
        }
        let extensions = match self.cpu {
            _ if is_riscv => Some("has_v"),
            Cpu::Baseline | Cpu::Native => None,
            level => Some(level.name()),
        };
        if let Some(flag) = extensions {
            // SAFETY: this engine runs no code, and the runtime that loads it checks the processor.
            unsafe { config.cranelift_flag_enable(flag) };
        }
        Ok(())
    }
}
