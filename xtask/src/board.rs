//! `cargo xtask board`: a guest's object file on an emulated Cortex-M7, with `examples/board`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::packages;
use xtask::process::{CommandExt, Unavailable};
use xtask::workspace::Workspace;

use crate::test::warnings;
use crate::toolchain::{provide_target, rustc};

const BOARD: &str = "thumbv7em-none-eabi";
const WASI: &str = "wasm32-wasip1";
const QEMU: &str = "qemu-system-arm";
const QEMU_OPTIONS: &str = "-M mps2-an500 -accel tcg -semihosting -display none -monitor none \
    -serial none -kernel";

/// What makes the example's guest trap, and the host's report of that.
const TRAPS: [(&str, &str); 2] = [("stray", "trap 2\n"), ("recurse", "trap 9\n")];

#[derive(clap::Args, Default)]
pub(crate) struct Options {
    /// Run this WASI command with your standard streams, instead of checking the example's
    guest: Option<PathBuf>,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    packages::require(&[(QEMU, QEMU)])?;
    let (sources, folder) = (workspace.root.join("examples/board"), workspace.target.join("board"));
    fs::create_dir_all(&folder)?;
    let guest = options.guest.clone().unwrap_or_else(|| folder.join("guest.wasm"));
    if options.guest.is_none() {
        compiler(WASI, &sources.join("guest.rs"), &guest)?.arg("-Cstrip=symbols").run()?;
    }

    let thinwall = workspace.test_program("--bin", "thinwall")?;
    let (object, image) = (folder.join("guest.o"), folder.join("image.elf"));
    let mut link = compiler(BOARD, &sources.join("host.rs"), &image)?;
    Command::new(&thinwall)
        .args(["compile", "--emit=object", "--target", BOARD, "-o"])
        .args([&object, &guest])
        .run()?;
    for input in [sources.join("link.ld"), object] {
        link.arg(format!("-Clink-arg={}", input.display()));
    }
    link.run()?;

    match options.guest {
        Some(_) => Command::new(QEMU).args(QEMU_OPTIONS.split(' ')).arg(image).run(),
        None => {
            let text = workspace.root.join("LICENSE-APACHE");
            let mut on_linux = Command::new(thinwall);
            on_linux.args(["run", "--no-cache"]).arg(guest).stdin(File::open(&text)?);
            check(&image, &text, (0, &on_linux.read()?, ""))?;
            TRAPS.iter().try_for_each(|(input, report)| {
                fs::write(folder.join("input"), input)?;
                check(&image, &folder.join("input"), (134, "", report))
            })
        }
    }
}

/// The command that compiles a program of one file. The target is installed if need be.
fn compiler(target: &str, source: &Path, output: &Path) -> Result<Command> {
    ensure!(provide_target(target), Unavailable(format!("run `rustup target add {target}`")));
    let mut rustc = rustc();
    rustc.args(["--edition=2024", "-O", warnings(), "--target", target]);
    rustc.arg(source).arg("-o").arg(output);
    Ok(rustc)
}

/// Boots the image, and compares its exit status, its output and its errors.
fn check(image: &Path, input: &Path, expected: (i32, &str, &str)) -> Result<()> {
    let mut qemu = Command::new("timeout");
    qemu.args(["60", QEMU]).args(QEMU_OPTIONS.split(' ')).arg(image).stdin(File::open(input)?);
    let ended = qemu.output().context("cannot start the emulator")?;
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
    let found = (ended.status.code().unwrap_or(-1), &*stdout, &*stderr);
    ensure!(found == expected, "the board gave {found:?}, and not {expected:?}");
    print!("{stdout}{stderr}");
    Ok(())
}
