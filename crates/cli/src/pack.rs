//! `thinwall pack`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use tar::{Builder, EntryType};
use thinwall::fs::{FileKind, FileSystem, ROOT_INODE};
use thinwall::inspect::Kind;
use thinwall::{Inspection, Tar};
use thinwall_oci::image::{Image, Reference, header};

use crate::destination::Destination;
use crate::mounts;

/// Writes an OCI image of a program and its files, for Kubernetes or containerd.
///
/// The same inputs always give the same bytes.
#[derive(clap::Args)]
#[command(mut_arg("tar", |it| it.help("Put the files of a tar, tar.gz, tar.zst or zip file at GUEST")))]
pub(crate) struct Pack {
    /// The image's name, such as example.com/shop/server:1.0 [default: localhost/ and the name of FILE]
    #[arg(long, value_name = "NAME")]
    tag: Option<Reference>,

    /// Grant the Linux interface, and with it all of the container's authority
    #[arg(long)]
    linux: bool,

    #[command(flatten)]
    archives: mounts::Archives,

    /// Where the image goes
    #[arg(short, long, value_name = "IMAGE.tar")]
    output: PathBuf,

    /// The module, in binary or as text, and then the arguments that it gets by default
    #[arg(value_names = ["FILE", "ARG"], num_args = 1.., required = true, trailing_var_arg = true)]
    file_and_args: Vec<String>,
}

impl Pack {
    pub(crate) fn execute(mut self) -> Result<ExitCode> {
        let file = PathBuf::from(self.file_and_args.remove(0));
        let output = Destination::open(
            &self.output,
            &[&[file.clone()][..], &self.archives.files()].concat(),
        )?;
        check_name(&file)?;
        let module = self.read_module(&file)?;
        let is_text = file.extension().is_some_and(|it| it == "wat");
        let name = if is_text { file.with_extension("wasm") } else { file.clone() };
        let name = name.file_name().unwrap_or_default().display().to_string();
        let reference = match self.tag {
            Some(reference) => reference,
            None => format!("localhost/{}", name.trim_end_matches(".wasm").to_lowercase())
                .parse()
                .ok()
                .with_context(|| {
                    format!("an image cannot be named after {name}; pass --tag NAME")
                })?,
        };

        let archives = self.archives.read()?.into_iter().map(|(place, files)| {
            let place = Path::new("/").join(place);
            let layer = layer(&place, &files)
                .with_context(|| format!("cannot pack the files for {}", place.display()));
            Ok((place, layer?))
        });
        let mut archives = archives.collect::<Result<Vec<_>>>()?;
        // What is further in lies on top.
        archives.sort_by_key(|(place, _)| place.components().count());
        let mut layers = Vec::from_iter(archives.into_iter().map(|(_, layer)| layer));
        let mut last = Builder::new(Vec::new());
        last.append_data(
            &mut header(EntryType::Regular, 0o755, module.len() as u64),
            &name,
            &*module,
        )?;
        layers.push(last.into_inner()?);

        let summary = format!("the image is {reference}");
        let entry_point = format!("/{name}");
        let image = Image {
            reference,
            layers,
            entry_point,
            args: self.file_and_args,
            grants_linux: self.linux,
        };
        let (tar, digest) = image.into_tar()?;
        output.write(&tar)?;
        crate::report(format_args!("{summary}@{digest}"));
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the module in binary, unless no container could start it.
    fn read_module(&self, file: &Path) -> Result<Vec<u8>> {
        let (inspection, module) = Inspection::with_binary(file)?;
        let name = file.display();
        if let Some(problem) = inspection.problem() {
            bail!("{name} would not start: {problem}");
        }
        ensure!(inspection.is_command(), "{name} has no entry point, so no container can start it");
        ensure!(
            self.linux || *inspection.kind() != Kind::Linux,
            "{name} uses the Linux interface. Pass --linux before the file to grant it; \
             the program can then do whatever its container can"
        );
        Ok(module)
    }
}

/// An archive's files beneath `place`. As under `thinwall run`, every one can be read, and none is a
/// device.
fn layer(place: &Path, files: &Tar) -> Result<Vec<u8>> {
    ensure!(!place.components().any(|it| it == Component::ParentDir), "the path has `..` in it");
    let place = place.components().filter(|it| matches!(it, Component::Normal(_)));
    let (mut tar, mut first_names) = (Builder::new(Vec::new()), HashMap::new());
    let mut pending = vec![(PathBuf::from_iter(place), ROOT_INODE)];
    while let Some((path, inode)) = pending.pop() {
        check_name(&path)?;
        let metadata = files.metadata(inode)?;
        let header = |kind, readable: u32, len| {
            let mut header = header(kind, metadata.permissions & 0o1777 | readable, len);
            header.set_mtime(metadata.modified.try_into().unwrap_or(0));
            header
        };
        match (metadata.kind, first_names.entry(inode)) {
            (FileKind::Directory, _) => {
                if path.file_name().is_some() {
                    tar.append_data(
                        &mut header(EntryType::Directory, 0o555, 0),
                        &path,
                        io::empty(),
                    )?;
                }
                let mut names = files.read_dir(inode)?;
                names.sort();
                pending
                    .extend(names.into_iter().rev().map(|(name, inode)| (path.join(name), inode)));
            }
            (FileKind::Symlink, _) => {
                tar.append_link(
                    &mut header(EntryType::Symlink, 0, 0),
                    path,
                    files.read_link(inode)?,
                )?;
            }
            (FileKind::File, Entry::Occupied(first)) => {
                tar.append_link(&mut header(EntryType::Link, 0o444, 0), path, first.get())?;
            }
            (FileKind::File, Entry::Vacant(first)) => {
                let contents = files.contents(inode)?;
                let file = File::open(format!("/proc/self/fd/{}", contents.as_fd().as_raw_fd()))?;
                let mut header = header(EntryType::Regular, 0o444, metadata.len);
                tar.append_data(&mut header, first.insert(path), file.take(metadata.len))?;
            }
            _ => {}
        }
    }
    Ok(tar.into_inner()?)
}

fn check_name(path: &Path) -> Result<()> {
    let is_whiteout = path.file_name().is_some_and(|it| it.as_bytes().starts_with(b".wh."));
    ensure!(
        !is_whiteout,
        "in an image, {} would stand for a deleted file; rename it",
        path.display()
    );
    Ok(())
}
