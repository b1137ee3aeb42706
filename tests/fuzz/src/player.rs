//! A guest that makes the calls of a script, and where it is safe to.
//!
//! The script stays in the host, so no call can change a later one. A path is written just
//! before its call, and never comes from the fuzzer's bytes.

use std::collections::VecDeque;
use std::fmt::Write;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use rustix::process::{Resource, Rlimit, geteuid, setrlimit};
use tempfile::TempDir;
use thinwall::{Command, Host, Output, Syscall};

use crate::RUNTIME;

const MEMORY: i64 = 2 << 16;
/// Where the fuzzer's bytes are, and where paths go.
const DATA: u32 = 64;
const PATHS: u32 = 0x8000;

pub(crate) struct Import {
    pub(crate) name: String,
    /// For each parameter, whether it has 64 bits.
    pub(crate) wide: Vec<bool>,
}

impl Import {
    pub(crate) fn of(syscall: Syscall) -> Self {
        let wide = syscall.kinds().iter().map(|kind| kind.is_wide()).collect();
        Self { name: format!("SYS_{syscall}"), wide }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Step {
    /// A position among the imports.
    pub(crate) import: usize,
    pub(crate) args: Vec<i64>,
    writes: Vec<(u32, Vec<u8>)>,
}

/// The step under way comes first.
static SCRIPT: Mutex<VecDeque<Step>> = Mutex::new(VecDeque::new());

impl Step {
    /// With arguments that are mostly small numbers, addresses and the edges of both.
    pub(crate) fn generate(input: &mut Unstructured<'_>, imports: &[Import]) -> Result<Self> {
        let import = input.choose_index(imports.len())?;
        let mut number = || -> Result<i64> {
            Ok(match input.int_in_range(0..=9)? {
                0..=3 => input.int_in_range(0..=9)?,
                4 | 5 => i64::from(DATA) + 4 * input.int_in_range(0..=63)?,
                6 => input
                    .choose(&[0, 4096, MEMORY, 1 << 31, i64::MAX])?
                    .wrapping_add(input.arbitrary::<i8>()?.into()),
                7 => 4096 * input.int_in_range(0..=63)?,
                8 => input.arbitrary::<u16>()?.into(),
                _ => input.arbitrary()?,
            })
        };
        let args = imports[import].wide.iter().map(|_| number()).collect::<Result<_>>()?;
        let words = (0..input.int_in_range(0..=12)?).map(|_| number_in_memory(input));
        let writes = vec![(DATA, words.collect::<Result<Vec<_>>>()?.concat())];
        Ok(Self { import, args, writes })
    }

    /// Makes an argument point to a path, and returns its length.
    pub(crate) fn set_path(&mut self, index: usize, path: &str) -> i64 {
        let address = PATHS + 1024 * u32::try_from(index).unwrap();
        self.writes.push((address, [path.as_bytes(), b"\0"].concat()));
        self.args[index] = address.into();
        path.len().try_into().unwrap()
    }
}

fn number_in_memory(input: &mut Unstructured<'_>) -> Result<[u8; 4]> {
    Ok(if input.arbitrary()? { [input.arbitrary()?, 0, 0, 0] } else { input.arbitrary()? })
}

/// A relative path of a few of these names.
pub(crate) fn path(input: &mut Unstructured<'_>, names: &[&str]) -> Result<String> {
    let names = (0..input.int_in_range(0..=3)?).map(|_| input.choose(names).copied());
    let path = names.collect::<Result<Vec<_>>>()?.join("/");
    Ok(if !path.is_empty() && input.ratio(1, 8)? { path + "/" } else { path })
}

/// The guest for these imports of `module`, which all return a `result`.
pub(crate) fn command(module: &str, imports: &[Import], result: &str) -> Command {
    let (mut declarations, mut calls) = (String::new(), String::new());
    for (index, Import { name, wide }) in imports.iter().enumerate() {
        let params: String = wide.iter().map(|wide| if *wide { " i64" } else { " i32" }).collect();
        write!(
            declarations,
            r#"(import "{module}" "{name}" (func (param{params}) (result {result})))"#
        )
        .unwrap();
        write!(calls, "local.get 0 i32.const {index} i32.eq if").unwrap();
        for (position, wide) in wide.iter().enumerate() {
            write!(
                calls,
                " i32.const {position} call $arg {}",
                if *wide { "" } else { "i32.wrap_i64" }
            )
            .unwrap();
        }
        write!(calls, " call {index} drop br $next end ").unwrap();
    }
    let text = format!(
        r#"(module {declarations}
        (import "script" "next" (func $next (result i32)))
        (import "script" "arg" (func $arg (param i32) (result i64)))
        (memory (export "memory") 2 256)
        (func (export "_start") (local i32) (loop $next (local.set 0 (call $next)) {calls})))"#
    );
    let next = |host: &mut Host<'_>| {
        let mut script = SCRIPT.lock().unwrap();
        script.pop_front();
        // If the guest has protected the place of a path, what is there now could be any path.
        let step = script
            .front()
            .filter(|step| step.writes.iter().all(|(at, bytes)| host.write(*at, bytes).is_ok()));
        Ok(step.map_or(u32::MAX, |step| step.import.try_into().unwrap()))
    };
    let arg =
        |_: &mut Host<'_>, position: u32| Ok(SCRIPT.lock().unwrap()[0].args[position as usize]);
    let mut command = RUNTIME.load_bytes(text).unwrap().command();
    command.host_fn("script", "next", next).host_fn("script", "arg", arg);
    command.timeout(Duration::from_millis(20)).max_descriptors(64).max_output(1 << 16).clone()
}

pub(crate) fn play(command: &Command, steps: &[Step]) -> Output {
    *SCRIPT.lock().unwrap() = [&[Step::default()], steps].concat().into();
    let open = || fs::read_dir("/proc/self/fd").unwrap().count();
    let (before, output) = (open(), command.output().unwrap());
    // The first run opens a few for good, and a tar keeps the files that were opened last.
    assert!(open() < before + 40 && open() < 100, "descriptors are leaking: {steps:?}");
    output
}

/// A new folder in the working directory.
pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    /// `root`, within it, has the directory `a`, the files `b` and `a/b`, and the link `c`.
    pub(crate) fn new(root: &str) -> Self {
        assert!(!geteuid().is_root(), "this target makes random syscalls, so not as root");
        setrlimit(Resource::Fsize, Rlimit { current: Some(8 << 20), maximum: Some(8 << 20) })
            .unwrap();
        let folder = tempfile::tempdir_in(".").unwrap();
        let root = folder.path().join(root);
        fs::create_dir_all(root.join("a")).unwrap();
        ["b", "a/b"].iter().for_each(|name| fs::write(root.join(name), [1; 5000]).unwrap());
        symlink("a", root.join("c")).unwrap();
        Self(folder)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fn unlock(directory: &Path) {
            fs::set_permissions(directory, fs::Permissions::from_mode(0o700)).unwrap();
            let entries = fs::read_dir(directory).unwrap().flatten();
            entries.filter(|it| it.file_type().unwrap().is_dir()).for_each(|it| unlock(&it.path()));
        }
        unlock(self.0.path());
    }
}
