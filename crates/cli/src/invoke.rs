//! `thinwall invoke`.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use thinwall::functions::{Item, Set};
use thinwall::{Error, Stdio};

use crate::destination::{self, Identity, Replacement, Route};
use crate::{guest, interrupt, loading, mounts, status};

/// Calls a function once: a pure one, or a WASI program whose sets are files.
///
/// Exits as `run` does, and with 134 if the function's outputs are not valid.
#[derive(clap::Args)]
pub(crate) struct Invoke {
    /// Add a file, or each file in a directory, to an input set; - is standard input, and nothing an empty set
    #[arg(long, value_name = "SET=FILE", value_parser = assignment())]
    input: Vec<(String, PathBuf)>,

    /// Write each item of an output set to a file in this directory
    #[arg(long, value_name = "SET=DIR", value_parser = assignment())]
    output: Vec<(String, PathBuf)>,

    #[command(flatten)]
    guest: guest::Options,

    #[command(flatten)]
    mounts: mounts::Options,

    #[command(flatten)]
    loading: loading::Options,

    /// The module, in binary or as text, and then a WASI program's arguments
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    file_and_args: Vec<OsString>,
}

/// Parses `SET=PATH`.
fn assignment() -> impl TypedValueParser<Value = (String, PathBuf)> {
    OsStringValueParser::new().try_map(|value: OsString| -> Result<_> {
        let mut parts = value.as_bytes().splitn(2, |byte| *byte == b'=');
        let (set, path) =
            parts.next().zip(parts.next()).context("expected a set's name, = and a path")?;
        Ok((
            str::from_utf8(set).context("a set's name must be UTF-8")?.into(),
            OsStr::from_bytes(path).into(),
        ))
    })
}

impl Invoke {
    pub(crate) fn execute(self) -> Result<ExitCode> {
        let (file, args) = self.file_and_args.split_first().expect("clap requires a file");
        let file = Path::new(file);
        let mut sources = vec![PathBuf::from(file)];
        let inputs = read_sets(&self.input, &mut sources)?;
        sources.extend(self.mounts.files());
        let mounts = self.mounts.load()?;
        let mut command =
            self.loading.load(&self.loading.runtime()?, file, |_, _| false)?.command();
        self.guest.apply(command.args(args));
        if self.output.iter().all(|(set, _)| set != "stdio") {
            command.stdout(Stdio::inherit()).stderr(Stdio::inherit());
        }
        let sets = || self.output.iter().map(|(set, _)| set);
        command.function(sets())?;
        let mut directories = HashSet::new();
        let mut routes = Vec::new();
        for (set, path) in &self.output {
            let directory = fs::create_dir_all(path).and_then(|()| identity(path));
            let directory = directory.with_context(|| cannot_use(path))?;
            ensure!(directories.insert(directory), "the set {set:?} needs a directory of its own");
            routes.push((&**path, Route::to_directory(path).with_context(|| cannot_use(path))?));
        }

        // Hold signals back: the call has to return, to remove its scratch directories.
        let call = || -> Result<_> {
            let _scratches = mounts.apply(&mut command)?;
            Ok(command
                .function(sets())?
                .invoke_with_kill_handle(&inputs, interrupt::kill_on_signal))
        };
        let outputs = match interrupt::defer(call)?? {
            Err(Error::Ended(status)) => {
                status
                    .code()
                    .filter(|_| !status.needs_report())
                    .inspect(|_| status.report(&file.display().to_string(), self.guest.timeout));
                return Ok(status::imitate(file, &status, self.guest.timeout));
            }
            Err(error @ Error::Outputs { .. }) => {
                crate::report(error);
                return Ok(status::TRAPPED.into());
            }
            outputs => outputs?,
        };
        write_sets(&outputs, &routes, &sources)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn identity(path: &Path) -> io::Result<Identity> {
    fs::metadata(path).map(|it| destination::identity(&it))
}

fn cannot_use(path: &Path) -> String {
    format!("cannot use {path:?} as a directory")
}

/// Reads the input sets, in the order in which they are first named. Each file that is read is
/// added to `sources`.
fn read_sets(options: &[(String, PathBuf)], sources: &mut Vec<PathBuf>) -> Result<Vec<Set>> {
    let mut sets = Vec::<(&String, Vec<Item>)>::new();
    for (name, path) in options {
        let position = sets.iter().position(|(other, _)| *other == name).unwrap_or(sets.len());
        sets.extend((position == sets.len()).then(|| (name, Vec::new())));
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        for file in files_at(path).with_context(|| unreadable(path))? {
            sets[position].1.push(read_item(&file).with_context(|| unreadable(&file))?);
            sources.push(file);
        }
    }
    if let Some((_, items)) = sets.iter_mut().find(|(name, _)| *name == "stdio")
        && let [only] = &mut items[..]
    {
        *only = Item::new("stdin", only.data().to_vec());
    }
    Ok(sets.into_iter().map(|(name, items)| Set::new(name, items)).collect())
}

/// The files that a value of `--input` names: one file, those in a directory, or none if it is
/// empty.
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if path == "-" || !path.is_dir() {
        return Ok(Vec::from_iter((path != "").then(|| path.into())));
    }
    let mut files =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| !file.is_dir());
    files.sort();
    Ok(files)
}

fn read_item(path: &Path) -> io::Result<Item> {
    if path != "-" {
        return Ok(Item::new(path.file_name().unwrap_or_default(), fs::read(path)?));
    }
    let mut data = Vec::new();
    io::stdin().read_to_end(&mut data).map(|_| Item::new("stdin", data))
}

/// Writes each set into its directory: either every item, or none.
fn write_sets(sets: &[Set], routes: &[(&Path, Route)], sources: &[PathBuf]) -> Result<()> {
    let mut places = Vec::new();
    for (set, (path, route)) in sets.iter().zip(routes) {
        places.push((path, route.restore().with_context(|| cannot_use(path))?, set.file_names()));
    }
    let sources: HashSet<_> = sources.iter().flat_map(|path| identity(path)).collect();
    let mut files = Vec::new();
    for (set, (path, directory, names)) in sets.iter().zip(&places) {
        for (item, name) in set.items().iter().zip(names) {
            let path = path.join(name);
            ensure!(
                !identity(&path).is_ok_and(|it| sources.contains(&it)),
                "will not replace the input {} with an output",
                path.display()
            );
            let (name, contents) = (name.as_ref(), item.data());
            files.push(Replacement { path, directory, name, contents, like: None });
        }
    }
    destination::replace_all(&files)
}
