//! `thinwall compile`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use thinwall::{Backend, Bounds, Cpu, Package, Target};

use crate::destination::{self, Destination};
use crate::{bounds, interrupt, loading, progress};

/// Compiles a module ahead of time, with all the code that it needs.
///
/// Run the result with --allow-precompiled and the same --bounds, on the same release.
#[derive(clap::Args)]
pub(crate) struct Compile {
    /// The compiler: cranelift, rustc for the fastest code, or safe-rust [default: cranelift, and safe-rust for an object or Rust]
    #[arg(long)]
    backend: Option<Backend>,

    /// What to make
    #[arg(long, value_name = "KIND", value_enum, default_value = "precompiled")]
    emit: Emit,

    /// The machines that it is for, such as aarch64-unknown-linux-gnu [default: like this one]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,

    /// Which instructions it may use: baseline, x86-64-v2, x86-64-v3, x86-64-v4 or native [default: baseline]
    #[arg(long)]
    cpu: Option<Cpu>,

    /// What happens to an access outside the guest's memory [default: mprotect]
    #[arg(long, value_name = "STRATEGY", value_parser = bounds::one())]
    bounds: Option<Bounds>,

    #[command(flatten)]
    limits: loading::Limits,

    /// The file to write, or the directory for Rust
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,

    /// The module, in binary or as text
    file: PathBuf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// Code for `thinwall run` and `Runtime::load_precompiled`
    Precompiled,
    /// An object file with Wasker's symbols, for any target that rustc has
    Object,
    /// A Cargo package of safe no_std Rust
    Rust,
}

impl Compile {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        ensure!(
            self.emit == Emit::Precompiled || self.bounds.is_none(),
            "--bounds is only for precompiled code; otherwise the back end decides about accesses"
        );
        let mut builder = self.limits.builder();
        builder.bounds(self.bounds.unwrap_or_default());
        if self.emit == Emit::Rust {
            ensure!(
                self.backend.is_none_or(|backend| backend == Backend::SafeRust),
                "--emit rust always writes safe Rust; leave out --backend"
            );
            ensure!(
                self.target.is_none() && self.cpu.is_none(),
                "--emit rust writes Rust for any machine; leave out --target and --cpu"
            );
            let name = std::path::absolute(&self.output)?;
            let name = name.file_name().unwrap_or_default().to_string_lossy();
            write_package(&self.output, &builder.emit_rust(&name, &self.file)?)?;
            return Ok(ExitCode::SUCCESS);
        }

        let output = Destination::open(&self.output, std::slice::from_ref(&self.file))?;
        let target =
            self.target.map(Target::new).unwrap_or_default().cpu(self.cpu.unwrap_or_default());
        let target = self.backend.into_iter().fold(target, Target::backend);
        let compile = || {
            progress::while_compiling(&self.file, || match self.emit {
                Emit::Object => builder.emit_object(&target, &self.file),
                _ => builder.precompile(&target, &self.file),
            })
        };
        // Cranelift leaves nothing behind, and cannot be interrupted.
        let code = match (self.emit, self.backend) {
            (Emit::Precompiled, None | Some(Backend::Cranelift)) => compile(),
            _ => interrupt::defer_killing_children(compile)?,
        };
        output.write(&code?)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Writes the package's two files. They replace only those of an earlier package, and a failure
/// leaves no new directory.
fn write_package(directory: &Path, package: &Package) -> Result<()> {
    ensure!(directory != "-", "--emit rust writes a directory, and not to standard output");
    let paths = ["Cargo.toml", "src/lib.rs"].map(|name| directory.join(name));
    for path in &paths {
        let is_ours = match fs::read(path) {
            Ok(old) => String::from_utf8_lossy(&old)
                .lines()
                .next()
                .is_some_and(|it| it.ends_with(Package::MARK)),
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            Err(error) => {
                return Err(error).with_context(|| format!("cannot write {}", path.display()));
            }
        };
        ensure!(
            is_ours,
            "will not replace {}, which Thinwall has not written; choose another directory",
            path.display()
        );
    }
    let sources = directory.join("src");
    let new_directories = Vec::from_iter(sources.ancestors().take_while(|it| !it.exists()));
    let write = || {
        fs::create_dir_all(&sources)
            .with_context(|| format!("cannot write {}", directory.display()))?;
        let [manifest, source] = paths.map(|path| Destination::open(&path, &[]));
        destination::write_all(&[
            (&manifest?, package.manifest.as_bytes()),
            (&source?, package.source.as_bytes()),
        ])
    };
    write().inspect_err(|_| new_directories.iter().for_each(|it| _ = fs::remove_dir(it)))
}
