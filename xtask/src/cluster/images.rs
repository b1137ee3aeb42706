//! The cluster's images, and the modules that its pods get as a volume.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use super::daemons::FOLDER;
use super::kubectl;

pub(super) const PAGE: &str = "Hello from a pod";

/// busybox is the native container, and also holds each pod's namespaces.
const SCRIPT: &str = r#"
    root=$1 debian=$2 page=$3
    mkdir site busybox busybox/bin modules

    printf %s "$page" > site/index.html
    tar -cf site.tar -C site .
    thinwall pack --tar site.tar::/site -o server.tar "$root/examples/server/server.wasm"
    thinwall pack -o steps.tar "$root/tests/steps/steps.wasm" 'say from the image'
    thinwall pack --linux -o tools.tar "$root/examples/guests/tools.wasm" hello pod

    cp "$debian/bin/busybox" busybox/bin
    for name in sh sleep httpd echo cat wget; do ln -s busybox busybox/bin/$name; done
    tar -cf layer.tar -C busybox .
    printf '{ "os": "linux", "architecture": "%s", "config": { "Cmd": ["/bin/sleep", "1d"], "Env": ["PATH=/bin"] },
        "rootfs": { "type": "layers", "diff_ids": ["sha256:%s"] } }' \
        "$(dpkg --print-architecture)" "$(sha256sum < layer.tar | cut -c-64)" > config.json
    echo '[{ "Config": "config.json", "RepoTags": ["localhost/busybox:latest"], "Layers": ["layer.tar"] }]' > manifest.json
    tar -cf busybox.tar manifest.json config.json layer.tar

    for image in server steps tools busybox; do ctr --namespace k8s.io images import $image.tar; done

    cd modules
    cp "$root"/tests/steps/steps*.wasm "$root/examples/guests/tools.wasm" .
    head -c 1000 steps.wasm > cut.wasm
    echo '<html>' > page.wasm
    printf 'version = 1\ndeny = ["@files"]\n' > policy.toml
"#;

/// A Linux guest whose child executes `/modules/tools.wasm hello`.
const FORKING: &str = r#"(module
    (import "wali" "SYS_fork" (func $fork (result i32)))
    (import "wali" "SYS_execve" (func $execve (param i32 i32 i32)))
    (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32)))
    (memory (export "memory") 1)
    (data (i32.const 48) "\40\00\00\00\54\00\00\00") (data (i32.const 64) "/modules/tools.wasm\00hello")
    (func (export "_start") (if (call $fork)
        (then (call $wait (i32.const -1) (i32.const 0) (i32.const 0) (i32.const 0)))
        (else (call $execve (i32.const 64) (i32.const 48) (i32.const 0))))))"#;

const MODULES: [(&str, &str); 3] = [
    ("forking.wasm", FORKING),
    ("trap.wasm", r#"(module (func (export "_start") unreachable))"#),
    ("imports.wasm", r#"(module (import "env" "missing" (func)) (func (export "_start")))"#),
];

pub(super) fn import(workspace: &Workspace, debian: &Path) -> Result<()> {
    println!("==> packing and importing images");
    let mut shell = Command::new("sh");
    shell.args(["-euc", SCRIPT, "sh"]).args([&workspace.root, debian]).arg(PAGE);
    shell.current_dir(FOLDER).run()?;
    for (name, text) in MODULES {
        fs::write(Path::new(FOLDER).join("modules").join(name), wat::parse_str(text)?)?;
    }
    kubectl("create configmap modules --from-file=modules").run()
}
