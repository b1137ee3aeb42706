//! Running each example.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use xtask::process::CommandExt;
use xtask::server::{ANY_PORT, Server};
use xtask::workspace::{self, Workspace};

use crate::test::EVERYTHING;

/// A request with its body, and the status and the end of the response.
type Exchange = ((&'static str, &'static str), (u16, &'static str));

const FAAS: &[Exchange] = &[
    (("POST /square", "1 2 3 4; 3"), (200, "5 11 11 25\n9\n")),
    (("POST /square", "1 2 3"), (422, "status 1\n")),
    (("POST /square", "one"), (400, "invalid digit found in string\n")),
    (("POST /cube", "1"), (404, "\"/cube\"\n")),
    (("POST /fourth", "1 2 3 4; 2"), (200, "146 330 330 746\n16\n")),
];

const HTTP_SERVER: &[Exchange] = &[
    (("GET /", ""), (200, "Hello from a WASI guest.\n")),
    (("GET /index%2Ehtml?query", ""), (200, "Hello from a WASI guest.\n")),
    (("HEAD /", ""), (200, "\r\n\r\n")),
    (("GET /../index.html", ""), (404, "Not Found\n")),
    (("PUT /", ""), (400, "Bad Request\n")),
];

/// Each response ends with its last chunk.
const SCRIPTS: &[Exchange] = &[
    (("POST /", "++++++++[>++++++++<-]>+."), (200, "\r\nA\r\n0\r\n\r\n")),
    (("POST /", "++++++++[>++++++++<-]>++."), (200, "\r\nB\r\n0\r\n\r\n")),
    (("POST /", "+[]"), (200, "error: the script timed out\n\r\n0\r\n\r\n")),
    (("POST /", "+[>+]"), (200, "trapped: out of bounds memory access\n\r\n0\r\n\r\n")),
];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    // `cargo run --example` would select one package, and so build Wasmtime with other features.
    let mut cargo = workspace.cargo(&["build", "--examples"]);
    let mut examples =
        workspace::build(cargo.args(EVERYTHING), |target| target["kind"].contains("example"))?;
    ensure!(!examples.is_empty(), "the workspace has no examples");
    examples.sort();
    for example in examples {
        let name = example.file_name().unwrap_or_default().to_string_lossy();
        println!("--> {name}");
        let mut command = Command::new(&example);
        command.current_dir(&workspace.root).stdin(Stdio::null());
        match &*name {
            "faas" => talk_to(&mut command, FAAS)?,
            "http_server" => talk_to(&mut command, HTTP_SERVER)?,
            "scripts" => talk_to(&mut command, SCRIPTS)?,
            "precompiled" => without_compiler(workspace)?,
            "dprint" | "prism" | "ruby" => println!("`cargo xtask conformance --plugins` runs it."),
            _ => command.run()?,
        }
    }
    Ok(())
}

fn talk_to(example: &mut Command, exchanges: &[Exchange]) -> Result<()> {
    let server = Server::start(example.arg(ANY_PORT))?;
    exchanges.iter().try_for_each(|(request, response)| server.expect(*request, *response))
}

/// Builds the example `precompiled` without the compiler, and has it run each kind of guest.
fn without_compiler(workspace: &Workspace) -> Result<()> {
    let thinwall = workspace.test_program("--bin", "thinwall")?;
    let host = workspace.build_program(
        &["--package=thinwall", "--no-default-features", "--example=precompiled"],
        "precompiled",
    )?;

    let folder = tempfile::tempdir()?;
    for (guest, backend, args, expected) in [
        ("examples/guests/tools.wasm", "cranelift", &["hello"][..], "Hello, world!\n"),
        ("tests/guests/threaded.wat", "cranelift", &[], "from a thread\n"),
        ("tests/guests/hello.wat", "cranelift", &[], "from WASI\n"),
        ("tests/guests/hello.wat", "rustc", &[], "from WASI\n"),
    ] {
        let code = folder.path().join("code");
        Command::new(&thinwall)
            .args(["compile", "--backend", backend])
            .arg(workspace.root.join(guest))
            .arg("-o")
            .arg(&code)
            .run()?;
        let output = Command::new(&host).arg(code).args(args).read()?;
        ensure!(output.starts_with(expected), "{guest} printed {output:?}");
    }
    Ok(())
}
