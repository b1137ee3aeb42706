//! The preview1 cases of the WASI test suite, under each bounds-check strategy on Cranelift, and
//! under one on another back end. They also run as components, through the preview1 adapter, and in
//! the unikernel.
//!
//! The cases for wasi-threads run if the checkout has them, and only on Cranelift.

mod specification;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::specification::Specification;
use super::running::{Running, run};
use super::{BOUNDS, Backend, Peer, Report, Thinwall, existing, folders};

const LANGUAGES: [&str; 3] = ["assemblyscript", "c", "rust"];

/// The folder of the cases for wasi-threads, which only the branch prod/testsuite-all has.
const THREADS: &str = "tests/proposals/wasi-threads";

/// The cases that the adapter itself breaks, with the status that they end with, on wasmtime-wasi
/// too. docs/wasi.md has the same list.
const BROKEN_BY_ADAPTER: [(&str, i32); 4] = [
    // These two overwrite the adapter's state, and it traps when it finds that out.
    ("assemblyscript/args_get-multiple-arguments", 134),
    ("assemblyscript/environ_get-multiple-variables", 134),
    // The adapter lets a write of nothing succeed without looking at the descriptor.
    ("assemblyscript/fd_write-to-invalid-fd", 1),
    // The adapter exits with success or failure, and no number.
    ("assemblyscript/proc_exit-failure", 1),
];

pub(super) struct Suite {
    cases: Vec<Case>,
}

struct Case {
    name: String,
    module: PathBuf,
    specification: Specification,
    has_threads: bool,
}

impl Suite {
    pub(super) fn open(checkout: &Path) -> Result<Self> {
        let mut cases = Vec::new();
        let preview1 = LANGUAGES.map(|it| (it, format!("tests/{it}/testsuite/wasm32-wasip1")));
        let threads = checkout.join(THREADS).exists().then(|| ("threads", THREADS.into()));
        for (group, folder) in preview1.into_iter().chain(threads) {
            let modules = find_modules(&checkout.join(&folder)).context(
                "--wasi needs a checkout of https://github.com/WebAssembly/wasi-testsuite, \
                 on its branch prod/testsuite-base or prod/testsuite-all",
            )?;
            for module in modules {
                let name = module.file_stem().context("a case has no name")?.display();
                cases.push(Case {
                    name: format!("{group}/{name}"),
                    specification: Specification::of(&module)?,
                    module,
                    has_threads: folder == THREADS,
                });
            }
        }
        Ok(Self { cases })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, backend: Backend, report: &mut Report) {
        let strategies = match backend {
            Backend::Cranelift => &BOUNDS[..],
            Backend::Rustc => &["mprotect"],
            Backend::SafeRust => &["trap"],
        };
        for bounds in strategies {
            for case in self
                .cases
                .iter()
                .filter(|it| !it.has_threads || matches!(backend, Backend::Cranelift))
            {
                let name = format!("{} on {} under {bounds}", case.name, backend.name());
                report.case(&name, |dir| case.run(thinwall, backend, bounds, dir));
            }
        }
    }

    pub(super) fn run_booted(&self, thinwall: &Thinwall, report: &mut Report) {
        for case in self.cases.iter().filter(|it| !it.has_threads) {
            report.case(&format!("{} in the unikernel", case.name), |dir| {
                case.check(dir, "overlay", |dir, it| thinwall.boot(dir, it, &case.module))
            });
        }
    }

    pub(super) fn run_adapted(
        self,
        jco: &Path,
        thinwall: &Thinwall,
        peer: &Peer,
        report: &mut Report,
    ) {
        for mut case in self.cases.into_iter().filter(|it| !it.has_threads) {
            let mut name = format!("{} through the adapter", case.name);
            if let Some(&(_, code)) = BROKEN_BY_ADAPTER.iter().find(|it| it.0 == case.name) {
                case.specification.exit_code = code;
                name += ", which breaks it";
            }
            report.case(&name, |dir| {
                let file = dir.join("component.wasm");
                let mut adapt = Command::new(jco);
                adapt.args(["new", "--wasi-command", "--output"]).args([&file, &case.module]);
                run(&mut adapt, "")?.exits(0)?;
                let theirs =
                    case.check(&dir.join("peer"), "dir", |dir, it| peer.run(dir, it, &file));
                theirs.context("on the peer")?;
                case.check(&dir.join("thinwall"), "dir", |dir, it| thinwall.run(dir, it, &file))
            });
        }
    }
}

impl Case {
    fn run(&self, thinwall: &Thinwall, backend: Backend, bounds: &str, dir: &Path) -> Result<()> {
        let file = thinwall.prepare(backend, bounds, &self.module, dir)?;
        let strategy = ["--allow-precompiled", "--bounds", bounds];
        self.check(dir, "dir", |dir, options| {
            thinwall.run(dir, &[&strategy, options].concat(), file)
        })
    }

    /// Runs the command that `runtime` makes of a folder and options. `mount` is the option that gives
    /// the case a copy of each of its folders.
    fn check(
        &self,
        dir: &Path,
        mount: &str,
        runtime: impl FnOnce(&Path, &[&str]) -> Command,
    ) -> Result<()> {
        let Specification { args, env, root, dirs, exit_code, stdout, stderr } =
            &self.specification;
        fs::create_dir_all(dir)?;
        let mut options = Vec::from_iter(env.iter().flat_map(|it| ["--env".into(), it.clone()]));
        let mounts = root.iter().map(|it| (it, "/")).chain(dirs.iter().map(|it| (it, &**it)));
        for (index, (folder, name)) in mounts.enumerate() {
            let (from, to) = (self.module.with_file_name(folder), dir.join(index.to_string()));
            folders::copy(&from, &to)?;
            options.extend([format!("--{mount}"), format!("{index}::{name}")]);
        }

        let mut command = runtime(dir, &Vec::from_iter(options.iter().map(String::as_str)));
        let finished = match self.has_threads {
            // These count on a read of standard input to block.
            true => Running::start(command.args(args))?.wait()?,
            false => run(command.args(args), "")?,
        };
        finished.exits(*exit_code)?;
        // Upstream's runner looks only at how a stream starts. Its cases print nothing more.
        stdout.iter().try_for_each(|text| finished.prints(text))?;
        stderr.iter().try_for_each(|text| finished.complains(text))
    }
}

fn find_modules(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = existing(folder)?;
    let mut modules = Vec::new();
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "wasm") {
            modules.push(path);
        }
    }
    ensure!(!modules.is_empty(), "{} has no .wasm file", folder.display());
    modules.sort();
    Ok(modules)
}
