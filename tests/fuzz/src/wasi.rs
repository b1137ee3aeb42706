//! Sequences of WASI calls. The module must not trap, and nothing outside the mount may change.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::wasi::{IMPORT_MODULE, MODULE_BYTES};
use thinwall::wasmtime::{Config, Engine, Module, OptLevel};
use thinwall::{Command, Mount, Stdio};

use crate::RUNTIME;
use crate::player::{self, Folder, Import, Step};

/// Deep enough that a path which did escape would still be in the folder.
pub(crate) const ROOT: &str = "up/up/up/up/up/up/up/up/up/root";

static IMPORTS: LazyLock<Vec<Import>> = LazyLock::new(|| {
    let engine =
        Engine::new(Config::new().cranelift_opt_level(OptLevel::None).parallel_compilation(false))
            .unwrap();
    let module = Module::new(&engine, MODULE_BYTES).unwrap();
    let imports = module.exports().filter_map(|export| {
        let name = export.name().strip_prefix(IMPORT_MODULE)?.strip_prefix('#')?;
        let wide = export.ty().func()?.params().map(|ty| ty.is_i64()).collect();
        (!name.contains('#') && name != "proc_exit").then(|| Import { name: name.into(), wide })
    });
    imports.collect()
});

pub(crate) static GUEST: LazyLock<Command> =
    LazyLock::new(|| player::command(IMPORT_MODULE, &IMPORTS, "i32"));

fn step(input: &mut Unstructured<'_>) -> Result<Step> {
    let mut step = Step::generate(input, &IMPORTS)?;
    let paths: &[usize] = match IMPORTS[step.import].name.strip_prefix("path_") {
        None => &[],
        Some("open" | "filestat_get" | "filestat_set_times") => &[2],
        Some("rename") => &[1, 4],
        Some("link") => &[2, 5],
        Some("symlink") => &[0, 3],
        Some(_) => &[1],
    };
    for &index in paths {
        step.args[index + 1] =
            step.set_path(index, &player::path(input, &["a", "b", "c", "d", ".", "..", "canary"])?);
    }
    Ok(step)
}

pub(crate) fn play(command: &Command, input: &mut Unstructured<'_>) -> Result<()> {
    let mut steps = Vec::new();
    while !input.is_empty() && steps.len() < 40 {
        steps.push(step(input)?);
    }
    let status = player::play(command, &steps).status;
    assert!(status.success() || status.timed_out(), "the guest {status:#}: {steps:?}");
    Ok(())
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (socket, _peer) = UnixStream::pair().unwrap();
    confined(GUEST.clone().stdin(OwnedFd::from(socket)), |command| play(command, input))
}

/// The same for WASI 0.2. A bad argument would trap there, so the guest makes well-formed calls.
pub(crate) fn run_component(input: &mut Unstructured<'_>) -> Result<()> {
    static COMPONENT: LazyLock<Command> = LazyLock::new(|| {
        let program = RUNTIME.load_bytes(include_bytes!("../../wasip2/scenarios.wasm")).unwrap();
        program.command().arg("script").max_descriptors(16).max_output(1 << 16).clone()
    });

    let script = input.bytes(input.len().min(1000))?;
    confined(COMPONENT.clone().stdin(Stdio::bytes(script)), |command| {
        let status = player::play(command, &[]).status;
        // It may reach its limit on output, which is no `success`.
        assert!(status.code() == Some(0), "the guest {status:#}");
        Ok(())
    })
}

/// Gives the guest two mounts, and checks that `play` changes nothing around them.
fn confined(command: &mut Command, play: impl FnOnce(&Command) -> Result<()>) -> Result<()> {
    let folder = Folder::new(ROOT);
    let root = folder.0.path().join(ROOT);
    let canary = root.with_file_name("canary");
    fs::write(&canary, "alive").unwrap();
    let outside = || {
        [&*canary, root.parent().unwrap()].map(|path| {
            let about = fs::metadata(path).unwrap();
            (about.modified().unwrap(), about.len(), fs::read_dir(path).map(Iterator::count).ok())
        })
    };
    let before = outside();
    command.mount(Mount::dir(&root, "/"));
    play(command.mount(Mount::dir(root.join("a"), "/a").read_only()))?;
    assert_eq!(outside(), before);
    Ok(())
}
