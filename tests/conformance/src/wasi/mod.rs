//! The preview1 cases of the WASI test suite, under each bounds-check strategy on Cranelift, and
//! under one on another back end.

mod specification;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::specification::Specification;
use super::running::run;
use super::{BOUNDS, Backend, Report, Thinwall, existing, folders};

const LANGUAGES: [&str; 3] = ["assemblyscript", "c", "rust"];

pub(super) struct Suite {
    cases: Vec<Case>,
}

struct Case {
    name: String,
    module: PathBuf,
    specification: Specification,
}

impl Suite {
    pub(super) fn open(checkout: &Path) -> Result<Self> {
        let mut cases = Vec::new();
        for language in LANGUAGES {
            let modules = find_modules(checkout, language).context(
                "--wasi needs a checkout of https://github.com/WebAssembly/wasi-testsuite, \
                 on its branch prod/testsuite-base",
            )?;
            for module in modules {
                let name = module.file_stem().context("a case has no name")?.display();
                cases.push(Case {
                    name: format!("{language}/{name}"),
                    specification: Specification::of(&module)?,
                    module,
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
            for case in &self.cases {
                let name = format!("{} on {} under {bounds}", case.name, backend.name());
                report.case(&name, |dir| case.run(thinwall, backend, bounds, dir));
            }
        }
    }
}

impl Case {
    fn run(&self, thinwall: &Thinwall, backend: Backend, bounds: &str, dir: &Path) -> Result<()> {
        let Specification { args, env, root, exit_code, stdout, stderr } = &self.specification;
        let file = thinwall.prepare(backend, bounds, &self.module, dir)?;
        let mut options = vec!["--allow-precompiled", "--bounds", bounds];
        options.extend(env.iter().flat_map(|entry| ["--env", entry]));
        if let Some(root) = root {
            folders::copy(&self.module.with_file_name(root), &dir.join("root"))?;
            options.extend(["--dir", "root::/"]);
        }

        let finished = run(thinwall.run(dir, &options, file).args(args), "")?;
        finished.exits(*exit_code)?;
        // Upstream's runner looks only at how a stream starts. Its cases print nothing more.
        stdout.iter().try_for_each(|text| finished.prints(text))?;
        stderr.iter().try_for_each(|text| finished.complains(text))
    }
}

fn find_modules(checkout: &Path, language: &str) -> Result<Vec<PathBuf>> {
    let folder = existing(&checkout.join("tests").join(language).join("testsuite/wasm32-wasip1"))?;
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
