//! What the runtime does with a call of runc.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::annotations::{Settings, TERMINATION_LOG};
use crate::rootfs::Rootfs;
use crate::runc::{self, Invocation};
use crate::spec::{self, Mount, Process, Spec};
use crate::{CONTAINER_CACHE, code};

/// Where a container has `thinwall` and its libraries, so that its image can be empty.
const INSIDE: &str = "/.thinwall";

/// The files that runc is to get, each with its number.
type Files = Vec<(RawFd, File)>;

/// Runs the program `thinwall-oci`. This returns only if runc has not been executed.
pub fn main() -> ExitCode {
    let words = env::args_os().skip(1).map(|word| word.into_string().ok());
    let words: Option<Vec<_>> = words.collect();
    if let Some([command, bounds, path]) = words.as_deref()
        && command == code::FILL
    {
        return code::fill(bounds, path)
            .map_or_else(|error| fail(&error, None), |()| ExitCode::SUCCESS);
    }
    let mut invocation = words.and_then(|words| Invocation::parse(words.into()));
    let rewritten = invocation.as_mut().map_or(Ok(None), |it| match &*it.command {
        "create" | "run" => create(it),
        "exec" => exec(it),
        _ => Ok(None),
    });
    let error = match (rewritten, &invocation) {
        (Ok(Some(files)), Some(invocation)) => {
            let Err(error) = invocation.exec(&files);
            error
        }
        (Ok(_), _) => runc::exec(Command::new("runc").args(env::args_os().skip(1))),
        (Err(error), _) => error,
    };
    fail(&error, invocation.as_ref())
}

fn fail(error: &anyhow::Error, invocation: Option<&Invocation>) -> ExitCode {
    // Standard error is the container's pipe, which nobody reads yet, so the message has to fit.
    let message = format!("{:.1000}", format!("thinwall: {error:#}"));
    invocation.inspect(|it| it.log(&message));
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::FAILURE
}

/// If the container's entry point is a module, gives runc a bundle that runs it on Thinwall. That is
/// a folder within the caller's bundle, which stays as it is.
fn create(invocation: &mut Invocation) -> Result<Option<Files>> {
    const BUNDLE: &[&str] = &["bundle", "b"];

    let bundle = PathBuf::from(invocation.options.get(BUNDLE).unwrap_or("."));
    let Some(mut spec) = Spec::of(&bundle) else { return Ok(None) };
    let rootfs = Rootfs::new(&spec.root.path, &spec.mounts);
    let Some(guest) = Guest::find(&rootfs, &spec.process)? else { return Ok(None) };
    let settings = Settings::of(&spec)?;
    let code = (invocation.preserve_another()?, guest.code(&settings)?);

    let mut words = mount_thinwall(&mut spec.mounts)?;
    if settings.grants_linux {
        let options = ["nosuid", "nodev", "noexec", "mode=1777"];
        spec.mounts.push(Mount::new("tmpfs", "tmpfs".as_ref(), CONTAINER_CACHE.as_ref(), &options));
    }
    words.push("container-run".into());
    if !settings.names_directories {
        words.extend(spec.writable().iter().map(|it| format!("--writable={}", it.display())));
    }
    words.extend(spec.annotations.get(TERMINATION_LOG).map(|it| format!("--termination-log={it}")));
    guest.start_with(words, code.0, settings.options(true), &mut spec.process);

    let bundle = bundle.join("thinwall");
    fs::create_dir_all(&bundle)
        .and_then(|()| write_private(&bundle.join(spec::FILE_NAME), &serde_json::to_vec(&spec)?))
        .with_context(|| format!("cannot write {}", bundle.display()))?;
    invocation.options.set(BUNDLE, bundle.display());
    Ok(Some(vec![code]))
}

/// A specification has the container's variables, which can be secrets.
fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(bytes)
}

/// If a module is to run in a container that has Thinwall, gives runc a process that runs it.
fn exec(invocation: &mut Invocation) -> Result<Option<Files>> {
    const PROCESS: &[&str] = &["process", "p"];

    let found = || {
        let process: Process = spec::read(invocation.options.get(PROCESS)?.as_ref())?;
        let state = invocation.state()?;
        let spec = Spec::of(&state.bundle)?;
        let args = &spec.process.args;
        let is_own =
            |word: &String| word.starts_with("--termination-log=") || word.starts_with("--code=");
        let end = args.iter().position(is_own).filter(|_| args[0].starts_with(INSIDE))?;
        Some((process, format!("/proc/{}/root", state.pid), args[..end].to_vec(), spec))
    };
    let Some((mut process, root, words, spec)) = found() else { return Ok(None) };
    let rootfs = Rootfs::new(root.as_ref(), &[]);
    let Some(guest) = Guest::find(&rootfs, &process)? else { return Ok(None) };
    let settings = Settings::of(&spec)?;
    let code = (invocation.preserve_another()?, guest.code(&settings)?);

    guest.start_with(words, code.0, settings.options(false), &mut process);
    let file = thinwall_os::sealed_memfd("process.json", &serde_json::to_vec(&process)?)?;
    let number = code.0 + 1;
    invocation.options.set(PROCESS, format!("/proc/self/fd/{number}"));
    Ok(Some(vec![code, (number, file)]))
}

/// A process's program, which is a module or a component.
struct Guest {
    /// As the container knows it.
    path: PathBuf,
    module: Vec<u8>,
}

impl Guest {
    fn find(rootfs: &Rootfs<'_>, process: &Process) -> Result<Option<Self>> {
        let Some((path, file)) = rootfs.program(process) else { return Ok(None) };
        Ok(code::read_module(&path, file)?.map(|module| Self { path, module }))
    }

    fn code(&self, settings: &Settings) -> Result<File> {
        code::of(&self.module, settings.bounds(), &self.path.to_string_lossy())
    }

    /// Has the process run this guest. `words` lead up to the subcommand's own options.
    fn start_with(
        self,
        mut words: Vec<String>,
        code: RawFd,
        options: Vec<String>,
        process: &mut Process,
    ) {
        words.extend([format!("--code={code}"), "--".into(), "--inherit-env".into()]);
        words.extend(options);
        words.extend([format!("--argv0={}", process.args[0]), self.path.display().to_string()]);
        process.args.splice(..1, words);
    }
}

/// Adds read-only mounts of `thinwall` and of its libraries, and returns the words that start it.
fn mount_thinwall(mounts: &mut Vec<Mount>) -> Result<Vec<String>> {
    let thinwall = code::thinwall()?;
    let mut mount = |source: &Path, name: &str| {
        let inside = format!("{INSIDE}/{name}");
        mounts.push(Mount::new(
            "bind",
            source,
            inside.as_ref(),
            &["bind", "ro", "nosuid", "nodev"],
        ));
        inside
    };
    // As under ldd, the loader lists the libraries and starts nothing.
    let list = Command::new(&thinwall).env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    let mut words = Vec::new();
    for line in String::from_utf8_lossy(&list.stdout).lines() {
        let line = line.trim_start().rsplit_once(" (0x").map_or("", |(line, _)| line);
        match line.split_once(" => ").unwrap_or((line, line)) {
            (name, path) if name.starts_with('/') => {
                words = vec![mount(path.as_ref(), "ld.so"), "--library-path".into(), INSIDE.into()];
            }
            (name, path) if path.starts_with('/') => _ = mount(path.as_ref(), name),
            _ => {}
        }
    }
    words.push(mount(&thinwall, "thinwall"));
    Ok(words)
}
