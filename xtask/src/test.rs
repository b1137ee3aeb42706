//! `cargo xtask test`: every check that a change must pass.
//!
//! Wasmtime takes minutes to compile, so whatever generates code for the host
//! selects the same packages and features, and shares one build of it.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use xtask::packages;
use xtask::process::{CommandExt, Unavailable};
use xtask::workspace::Workspace;

use crate::generated::Mode;
use crate::toolchain::{provide_target, rustc, rustup};
use crate::{board, cross, docs, examples, guest_tools, guests};

pub(crate) const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only these steps
    #[arg(value_name = "STEP")]
    steps: Vec<Step>,
}

/// The steps in the order in which they run: the quick ones first.
#[derive(Clone, Copy, ValueEnum)]
enum Step {
    /// The code is formatted
    Fmt,
    /// docs/syscalls.md matches the syscall table
    Docs,
    /// The committed .wasm files and the unikernel match their source
    Guests,
    /// Clippy has no warnings
    Clippy,
    /// The library builds without the compiler
    NoCompiler,
    /// Rustdoc has no warnings
    Rustdoc,
    /// The crates type-check for aarch64, and the library without its compiler for riscv64
    Cross,
    /// The tests and doctests pass
    Tests,
    /// Each example succeeds
    Examples,
    /// A guest's object file runs on an emulated Cortex-M board
    Board,
    /// The benchmark of real programs builds Lua, and every contender gets its answer right
    Programs,
}

impl Step {
    fn run(self, workspace: &Workspace) -> Result<()> {
        match self {
            Self::Fmt => component(workspace, "rustfmt", "fmt")?.args(["--all", "--check"]).run(),
            Self::Docs => docs::run(workspace, Mode { check: true }),
            Self::Guests => guests::check(workspace),
            Self::Clippy => component(workspace, "clippy", "clippy")?
                .args(EVERYTHING)
                .args(["--all-targets", "--", warnings()])
                .run(),
            Self::NoCompiler => check_without_compiler(workspace),
            // With the examples, the dependencies have the features that Clippy checked
            // them with. The WASI modules are empty on the host.
            Self::Rustdoc => workspace
                .cargo(&["doc", "--no-deps", "--lib", "--examples"])
                .args(
                    ["common", "component", "preview1"]
                        .map(|it| format!("--exclude=thinwall-wasi-{it}")),
                )
                .args(EVERYTHING)
                .env("CARGO_ENCODED_RUSTDOCFLAGS", warnings())
                .run(),
            Self::Cross => cross::check(workspace),
            Self::Tests => {
                // A test that lacks one says so itself.
                packages::provide(&[
                    ("automake", "automake"),
                    ("bsdtar", "libarchive-tools"),
                    ("c++", "g++"),
                    ("cmake", "cmake"),
                    ("libtoolize", "libtool"),
                    ("make", "make"),
                    packages::QEMU,
                    ("strace", "strace"),
                    ("zip", "zip"),
                    ("zstd", "zstd"),
                ]);
                provide_target("wasm32-wasip2");
                guest_tools::provide_zig()?;
                workspace.cargo(&["test", "--no-fail-fast"]).args(EVERYTHING).run()
            }
            Self::Examples => examples::run(workspace),
            Self::Board => board::run(workspace, &board::Options::default()),
            Self::Programs => check_programs(workspace),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("no step is hidden").get_name().to_owned()
    }
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let steps = if options.steps.is_empty() { Step::value_variants() } else { &options.steps };
    let start = Instant::now();
    let mut summary = String::new();
    let mut result = Ok(());

    for step in steps {
        let name = step.name();
        println!("==> {name}");
        let start = Instant::now();
        let verdict = match step.run(workspace) {
            Ok(()) => "ok".to_owned(),
            Err(error) if error.is::<Unavailable>() && !in_ci() => format!("SKIPPED: {error:#}"),
            Err(error) => {
                result = Err(error.context(format!("`cargo xtask test {name}` failed")));
                "FAILED".to_owned()
            }
        };
        let line = format!("{name:<12}{:>7.1} s  {verdict}\n", start.elapsed().as_secs_f64());
        println!("<== {line}");
        summary += &line;
        // One compile error would otherwise be repeated by most of the later steps.
        if result.is_err() {
            break;
        }
    }
    println!("{summary}{:<12}{:>7.1} s", "total", start.elapsed().as_secs_f64());
    result
}

fn in_ci() -> bool {
    env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"))
}

/// The flag for warnings. Each release of Rust adds lints, which must not fail a clone that was
/// clean, so outside CI they are errors only with the workspace's `rust-version`.
pub(crate) fn warnings() -> &'static str {
    let version = concat!("rustc ", env!("CARGO_PKG_RUST_VERSION"), ".");
    match in_ci() || rustc().arg("--version").read().is_ok_and(|it| it.starts_with(version)) {
        true => "--deny=warnings",
        false => "--warn=warnings",
    }
}

/// A Cargo subcommand that comes with a rustup component, which is installed if need be.
fn component(workspace: &Workspace, name: &str, subcommand: &str) -> Result<Command> {
    let installed = || workspace.cargo(&[subcommand, "--version"]).works();
    if installed() || rustup().args(["component", "add", name]).attempt() && installed() {
        return Ok(workspace.cargo(&[subcommand]));
    }
    bail!(Unavailable(format!(
        "{name} is missing: install it, as with `rustup component add {name}`"
    )))
}

/// Leaves out SQLite and zstd, which take minutes to compile, and Wasmer.
fn check_programs(workspace: &Workspace) -> Result<()> {
    const PACKAGES: &str = "clang lld wasi-libc libclang-rt-dev-wasm32";
    // The libraries are no programs, so the linker stands for them.
    let program = |package| if package == "clang" { "clang" } else { "wasm-ld" };
    let needed: Vec<_> = PACKAGES.split(' ').map(|package| (program(package), package)).collect();
    packages::require(&needed)?;
    let filter = "^programs/lua/|^backends/lua/(rustc|safe-rust)";
    workspace.cargo(&["test", "--bench=programs"]).args(EVERYTHING).args(["--", filter]).run()
}

fn check_without_compiler(workspace: &Workspace) -> Result<()> {
    const COMPILER: &str = "cranelift-codegen";
    let has_compiler = |features: &[&str]| -> Result<bool> {
        let mut tree = workspace.cargo(&["tree", "--package=thinwall", "--edges=no-dev"]);
        let tree = tree.arg("--prefix=none").args(features).read()?;
        Ok(tree.lines().any(|line| line.split(' ').next() == Some(COMPILER)))
    };
    // If the crate were renamed, its absence below would prove nothing.
    ensure!(has_compiler(&[])?, "thinwall's default features do not bring in {COMPILER}");
    ensure!(
        !has_compiler(&["--no-default-features"])?,
        "thinwall depends on {COMPILER} without its default features: \
         see `cargo tree -p thinwall --no-default-features -e no-dev -i {COMPILER}`"
    );
    // Clippy rather than `check`, to catch code that only the compiler's half uses.
    component(workspace, "clippy", "clippy")?
        .args(["--package=thinwall", "--no-default-features", "--", warnings()])
        .run()
}
