//! `cargo xtask fuzz`: runs the targets in tests/fuzz under libFuzzer.
//!
//! Some make random syscalls. So each runs in a session and a folder of its own, and never as root.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use crate::toolchain;

/// Each with the files of the repository that it starts from.
const TARGETS: [(&str, &[&str]); 13] = [
    ("passes", &["examples/layer/loud.wasm", "examples/function/matmul.wasm"]),
    ("behaviour", &[]),
    ("fusing", &[]),
    ("legacy", &[]),
    ("snapshot", &[]),
    ("stopping", &[]),
    ("syscalls", &[]),
    ("wasi", &[]),
    ("wasip2", &[]),
    ("resolver", &[]),
    ("function", &[]),
    ("tar", &[]),
    ("text", &["tests/tests/layers/policy-1.toml", "tests/tests/layers/profile-1.json"]),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only these
    #[arg(value_name = "TARGET", value_parser = TARGETS.map(|(name, _)| name))]
    targets: Vec<String>,
    /// How long each one runs
    #[arg(long, default_value_t = 60)]
    seconds: u32,
}

pub(crate) fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    ensure!(
        workspace.cargo(&["fuzz", "--version"]).works(),
        "run `cargo install --locked cargo-fuzz` first"
    );
    // AddressSanitizer cannot follow a guest onto its own stack.
    let (base, triple) =
        (workspace.target.join("fuzz"), format!("{}-unknown-linux-gnu", env::consts::ARCH));
    let mut build =
        workspace.cargo(&["fuzz", "build", "--fuzz-dir=tests/fuzz", "--sanitizer=none"]);
    build.args(["--codegen-units=16", "--target", &triple, "--target-dir"]).arg(&base);
    build
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .env("RUSTC_WRAPPER", workspace.root.join("tests/fuzz/rustc-wrapper"))
        .run()?;

    let is_root = fs::metadata("/proc/self")?.uid() == 0;
    let chosen = TARGETS.iter().filter(|(name, _)| {
        options.targets.is_empty() || options.targets.iter().any(|it| it == name)
    });
    for &(name, seeds) in chosen {
        let folder = base.join(name);
        seed(&folder.join("corpus"), name, seeds, &workspace.root)?;
        fs::copy(base.join(&triple).join("release/fuzz"), folder.join("fuzz"))?;
        let mut fuzzer = Command::new("setsid");
        fuzzer.arg("--wait");
        if is_root {
            Command::new("chown").args(["-R", "65534"]).arg(&folder).run()?;
            fuzzer.args(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        let rustc = (is_root && name == "behaviour").then(|| copy_rustc(&triple)).transpose()?;
        fuzzer.envs(rustc.iter().map(|copy| ("RUSTC", copy.path().join("bin/rustc"))));
        fuzzer.args([
            "./fuzz",
            "corpus",
            "-max_len=8192",
            "-len_control=0",
            "-timeout=30",
            "-handle_xfsz=0",
        ]);
        fuzzer.arg(format!("-max_total_time={}", options.seconds)).env("THINWALL_FUZZ", name);
        let output = fuzzer
            .current_dir(&folder)
            .stdin(Stdio::null())
            .output()
            .context("cannot start the fuzzer")?;
        let log = String::from_utf8_lossy(&output.stderr);
        let news: Vec<_> =
            log.lines().filter(|line| !line.starts_with('#') || line.contains("DONE")).collect();
        ensure!(
            output.status.success(),
            "{name} has found a fault; see {}\n{}",
            folder.display(),
            news.join("\n")
        );
        println!("{name}: {}", news.iter().find(|line| line.contains("DONE")).unwrap_or(&""));
    }
    Ok(())
}

/// A copy of the compiler that any user can run, which is seldom true of root's own.
fn copy_rustc(triple: &str) -> Result<TempDir> {
    let sysroot = toolchain::rustc().arg("--print=sysroot").read()?;
    let copy = tempfile::tempdir()?;
    let script =
        r#"cp -R --parents bin/rustc lib/*.so* "lib/rustlib/$1" "$0" && chmod -R a+rX "$0""#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .arg(copy.path())
        .arg(triple)
        .current_dir(sysroot.trim_end())
        .run()?;
    Ok(copy)
}

fn seed(corpus: &Path, target: &str, files: &[&str], root: &Path) -> Result<()> {
    fs::create_dir_all(corpus)?;
    for (index, file) in files.iter().enumerate() {
        fs::copy(root.join(file), corpus.join(index.to_string()))?;
    }
    if target == "passes" {
        for name in ["family", "legacy_exceptions", "threaded"] {
            fs::write(
                corpus.join(name),
                wat::parse_file(root.join(format!("tests/guests/{name}.wat")))?,
            )?;
        }
    } else if target == "fusing" {
        for entry in fs::read_dir(root.join("tests/tests/fusing/components"))? {
            let entry = entry?;
            fs::write(corpus.join(entry.file_name()), wat::parse_file(entry.path())?)?;
        }
    } else if target == "tar" {
        let tree = tempfile::tempdir()?;
        let script = "mkdir a && echo x > a/b && ln a/b b && ln -s $(printf 'a/../%.0s' $(seq 25))a c && truncate -s 9999 d \
            && for format in gnu pax; do tar --format=$format --sparse -b1 -cf \"$0/$format\" a b c d; \
            tar --format=$format -b1 -cf \"$0/$format-plain\" a b c; done";
        Command::new("sh").args(["-c", script]).arg(corpus).current_dir(&tree).run()?;
    }
    Ok(())
}
