//! `cargo xtask release`: what users get, tried as they would get it. It works on the last commit.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use xtask::packages;
use xtask::process::CommandExt;
use xtask::workspace::{Package, Workspace};

use crate::guest_tools;

const GUEST: &str = "tests/guests/hello.wat";
const GREETING: &str = "from WASI\n";

const MAIN: &str = r#"fn main() -> Result<(), thinwall::Error> {
    let program = thinwall::Runtime::new()?.load(std::env::args().nth(1).unwrap())?;
    program.command().stdout(thinwall::Stdio::inherit()).status().map(drop)
}
"#;

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    let published: Vec<_> = workspace.packages.iter().filter(|it| it.is_published).collect();
    // One folder for all builds, so that they share what they can.
    let target = workspace.target.join("release-check");
    let cargo = |args: &[&str]| {
        println!("==> cargo {}", args.join(" "));
        let mut cargo = workspace.cargo(args);
        cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo
    };
    let greets = |command: &mut Command| -> Result<()> {
        let output = command.arg(workspace.root.join(GUEST)).read()?;
        ensure!(output == GREETING, "the guest printed {output:?}");
        Ok(())
    };

    for Package { name, features, .. } in &published {
        let alone = features.iter().filter(|it| *it != "default").map(|it| &**it);
        for feature in alone.chain([""]).filter(|_| !features.is_empty()) {
            cargo(&["check", "--package", name, "--no-default-features", "--features", feature])
                .run()?;
        }
    }
    let names = published.iter().flat_map(|it| ["--package", &it.name]);
    cargo(&Vec::from_iter(["package"].into_iter().chain(names))).run()?;

    let folder = tempfile::tempdir()?;
    let mut patches = String::new();
    for Package { name, version, .. } in &published {
        let archive = target.join(format!("package/{name}-{version}.crate"));
        Command::new("tar").arg("-xf").arg(archive).current_dir(&folder).run()?;
        patches += &format!("{name} = {{ path = \"../{name}-{version}\" }}\n");
    }
    for (name, dependency) in [
        ("from-git", format!("thinwall = {{ git = \"file://{}\" }}", workspace.root.display())),
        ("from-packages", format!("thinwall = \"*\"\n[patch.crates-io]\n{patches}")),
    ] {
        let project = folder.path().join(name);
        new_project(&project, name, &dependency)?;
        greets(cargo(&["run", "--"]).current_dir(project))?;
    }

    cargo(&["install", "--path=crates/cli", "--debug", "--root"]).arg(folder.path()).run()?;
    guest_tools::provide_zig()?;
    let mut shell = Command::new("sh");
    shell.args(["-c", "echo 'int main() {}' | bin/thinwall cc -xc - && ./a.out"]);
    shell.current_dir(&folder).env("XDG_CACHE_HOME", folder.path()).run()?;
    // Without a home there is no cache.
    let installed = || {
        let mut thinwall = Command::new(folder.path().join("bin/thinwall"));
        thinwall.current_dir(&folder).env_clear().env("HOME", "/dev/null");
        thinwall
    };
    greets(installed().arg("run"))?;
    let guest = |name: &str| workspace.root.join(name);
    installed().args(["compile", "-o", "code"]).arg(guest(GUEST)).run()?;
    let output = installed().args(["run", "--allow-precompiled", "code"]).read()?;
    ensure!(output == GREETING, "precompiled, the guest printed {output:?}");
    let steps = guest("tests/steps/steps.wasm");
    installed().args(["snapshot", "-o", "warm.wasm"]).arg(steps).arg("count").run()?;
    fs::write(folder.path().join("input"), "count")?;
    let input = fs::File::open(folder.path().join("input"))?;
    let output = installed().args(["run", "warm.wasm"]).stdin(input).read()?;
    ensure!(output == "2\n", "the snapshot printed {output:?}");
    installed().args(["pack", "-o", "image.tar"]).arg(guest(GUEST)).run()?;
    Command::new("tar").args(["-xf", "image.tar", "index.json"]).current_dir(&folder).run()?;
    ensure!(folder.path().join("bin/thinwall-oci").exists(), "thinwall-oci is not installed");
    packages::require(&[packages::QEMU])?;
    greets(
        installed()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .args(["boot", "--accel=tcg"]),
    )
}

fn new_project(folder: &Path, name: &str, dependency: &str) -> Result<()> {
    fs::create_dir_all(folder.join("src"))?;
    fs::write(folder.join("src/main.rs"), MAIN)?;
    let manifest =
        format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n[dependencies]\n{dependency}\n");
    Ok(fs::write(folder.join("Cargo.toml"), manifest)?)
}
