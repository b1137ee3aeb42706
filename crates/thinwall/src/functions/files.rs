//! A WASI program as a function: its sets are directories.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use super::{Item, Set};
use crate::message::describe;
use crate::sets::escape;
use crate::stdio::Reader;
use crate::waiter::RunCaller;
use crate::{Command, Error, Limit, Mount, Scratch, Stdio, Tar, guest};

/// The name of the set whose items are the standard streams.
const STREAMS: &str = "stdio";

/// How many files and directories a call may make.
const MAX_ENTRIES: u64 = 1 << 16;

/// The descriptors of a call's mounts and its standard input, and those that it takes to
/// walk its scratch.
const DESCRIPTORS: usize = 14;

/// For how many of its files a tar keeps a descriptor.
const KEPT_BY_TAR: usize = 32;

/// Checks that the names of sets can be those of directories: none is empty, and no two are equal.
pub(super) fn check_names<'a>(
    command: &Command,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<(), Error> {
    let mut seen = HashSet::new();
    match names.find(|name| name.is_empty() || !seen.insert(*name)) {
        Some(name) => Err(command.unsupported(&format!(
            "each set is a directory, and so needs a name of its own, unlike {name:?}"
        ))),
        None => Ok(()),
    }
}

/// Runs the program once, with the inputs in a tar at `/in`, and a scratch at `/out` for the
/// outputs.
pub(super) fn invoke(
    mut command: Command,
    (inputs, outputs): (&[Set], &[String]),
    timeout: Option<Duration>,
    caller: RunCaller<'_>,
) -> Result<Vec<Set>, Error> {
    check_names(&command, inputs.iter().map(|set| &set.name))?;
    let has_directories =
        has_directories(&command, inputs.iter().map(|set| &set.name).chain(outputs))?;
    let program = command.program.clone();
    let limit = command.settings.limits.output;
    let unready = |error| program.cannot_start(crate::kernel::Error::Layer(error));
    timeout.into_iter().for_each(|timeout| _ = command.timeout(timeout));
    let reader =
        if outputs.iter().any(|name| name == STREAMS) { Reader::Memory } else { Reader::Nobody };
    let mut needs = guest::needs_of_run(&command, reader);
    let files = inputs.iter().flat_map(Set::items);
    needs.given +=
        u32::try_from(DESCRIPTORS + files.take(KEPT_BY_TAR).count()).expect("it is small");
    needs.opens = true;
    let admission = guest::admit(&command, needs, caller)?;
    // The command gets the mounts, so it has to be dropped before the admission. Binding it again
    // here ensures that.
    let mut command = command;

    let scratch = has_directories.then(|| mount(&mut command, inputs, outputs));
    let scratch = scratch.transpose().map_err(unready)?;
    let streams = inputs.iter().filter(|set| set.name == STREAMS).flat_map(Set::items);
    for input in streams.filter(|item| item.name() == "stdin") {
        command.stdin(Stdio::bytes(input.data()));
    }
    let (output, ()) = command.run_on_this_thread(&admission, reader, (), caller)?;
    if output.status.code() != Some(0) {
        return Err(Error::ended(output));
    }

    let mut sets: Vec<_> = outputs.iter().map(|name| Set::new(name, [])).collect();
    if let Some(set) = sets.iter_mut().find(|set| set.name == STREAMS) {
        set.items.extend([Item::new("stdout", output.stdout), Item::new("stderr", output.stderr)]);
    }
    let was_full = scratch.as_ref().is_some_and(Scratch::has_been_full);
    let collected = match output.status.usage().hit(Limit::Output) || was_full {
        true => Err(too_large(limit)),
        false => scratch.map_or(Ok(()), |scratch| collect(&scratch, &mut sets, limit)),
    };
    collected
        .map(|()| sets)
        .map_err(|it| Error::Outputs { program: program.name(), reason: describe(it) })
}

/// Whether the program gets `/in` and `/out`. A snapshot that was made without them cannot, and so has
/// only its streams.
fn has_directories<'a>(
    command: &Command,
    mut sets: impl Iterator<Item = &'a String>,
) -> Result<bool, Error> {
    let directories = ["/in".into(), "/out".into()];
    if command.program.snapshot().is_none_or(|it| it.origin.mounts.ends_with(&directories)) {
        return Ok(true);
    }
    sets.find(|name| *name != STREAMS).map_or(Ok(false), |name| {
        Err(command.unsupported(&format!(
            "it is a snapshot that has no directory for the set {name:?}; use only the set \
             {STREAMS:?}, or make it with /in and /out as its last mounts"
        )))
    })
}

/// Mounts the sets, and returns the scratch for the outputs.
fn mount(command: &mut Command, inputs: &[Set], outputs: &[String]) -> io::Result<Scratch> {
    let tar = pack(inputs)?;
    let scratch = Scratch::new(command.settings.limits.output as u64, MAX_ENTRIES)?;
    outputs.iter().try_for_each(|name| scratch.create_dir(escape(name.as_ref())))?;
    command.mount(Mount::tar(&tar, "/in")).mount(Mount::scratch(&scratch, "/out"));
    Ok(scratch)
}

/// Makes a tar with a directory for each set, and a file for each item.
fn pack(inputs: &[Set]) -> io::Result<Tar> {
    let mut tar = Tar::builder().max_size(u64::MAX);
    for set in inputs {
        let directory = escape(set.name.as_ref());
        tar = tar.dir(&directory);
        for (item, name) in set.items.iter().zip(set.file_names()) {
            tar = tar.file(Path::new(&directory).join(name), item.data());
        }
    }
    Ok(tar.build()?)
}

fn too_large(limit: usize) -> io::Error {
    io::Error::other(format!("they take more than the limit of {limit} bytes"))
}

/// Reads the files that the program has left into `sets`, up to `limit` bytes in all. A file can
/// have many names, so the scratch's own limit is not enough.
fn collect(scratch: &Scratch, sets: &mut [Set], limit: usize) -> io::Result<()> {
    let too_large = || too_large(limit);
    let streams = sets.iter().flat_map(Set::items).map(Item::cost).sum();
    let paths = scratch.files()?;
    let mut left = limit.checked_sub(streams).ok_or_else(too_large)?;
    for set in sets {
        let directory = escape(set.name.as_ref());
        for (path, name) in
            paths.iter().filter_map(|it| Some((it, it.strip_prefix(&directory).ok()?)))
        {
            let mut data = Vec::new();
            scratch.open(path)?.take(left as u64).read_to_end(&mut data)?;
            let item = Item::new(name, data);
            left = left.checked_sub(item.cost()).ok_or_else(too_large)?;
            set.items.push(item);
        }
    }
    Ok(())
}
