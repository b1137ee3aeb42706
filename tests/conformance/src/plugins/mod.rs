//! Published plug-ins, each with a short host among the examples: ruby.wasm, Prism, and dprint's
//! formatter for JSON.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use thinwall::{Error, Runtime};
use xtask::workspace::Workspace;

use super::running::{run, run_long};
use super::{Report, npm, ruby};

const PACKAGES: [&str; 2] = ["@ruby/prism@2.1.0", "@dprint/json@0.26.0"];

/// Each host has fewer lines than this, with its comments and its blank lines.
const LINES: usize = 40;

pub(super) fn run_suite(workspace: &Workspace, report: &mut Report) -> Result<()> {
    let ruby_wasm = ruby::install(workspace)?;
    let packages = npm::install(workspace, "plugins", &PACKAGES)?;

    let ruby = host(workspace, "ruby", report)?;
    report.case("Ruby evaluates code that uses its library", |_| {
        let code = r#"require "json"; JSON.generate("größe".upcase => (1..25).inject(:*))"#;
        let finished = run_long(Command::new(ruby).arg(&ruby_wasm).arg(code), "")?;
        finished.exits(0)?.prints("{\"GRÖSSE\":15511210043330985984000000}\n")
    });
    report.case("Ruby keeps its variables, survives exceptions, and times out", |_| {
        ruby_takes_many_calls(&ruby_wasm)
    });

    let prism = host(workspace, "prism", report)?;
    report.case("Prism parses Ruby, and finds a syntax error", |_| {
        prism_parses(&prism, &packages.join("@ruby/prism/src"))
    });

    let dprint = host(workspace, "dprint", report)?;
    report.case("dprint formats JSON, and finds a syntax error", |_| {
        const FORMATTED: &str = "{\n  \"größe\": [1, 2],\n  \"b\": { \"c\": null }\n}\n";
        let plugin = packages.join("@dprint/json/plugin.wasm");
        let format = |text| run(Command::new(&dprint).arg(&plugin).arg("a.json"), text);
        format("{\n\"größe\":[1,2],\"b\":{\"c\":null}}")?.exits(0)?.prints(FORMATTED)?;
        format(FORMATTED)?.exits(0)?.prints(FORMATTED)?;
        format("{\"a\":")?.exits(1)?.complains("cannot format a.json: Line 1")
    });
    Ok(())
}

/// Builds the example `name`, and checks its length.
fn host(workspace: &Workspace, name: &str, report: &mut Report) -> Result<PathBuf> {
    report.case(&format!("the example {name} has under {LINES} lines"), |_| {
        let source = workspace.root.join(format!("examples/examples/{name}.rs"));
        let lines = fs::read_to_string(source)?.lines().count();
        ensure!(lines < LINES, "it has {lines}");
        Ok(())
    });
    workspace.test_program("--example", name)
}

fn ruby_takes_many_calls(module: &Path) -> Result<()> {
    let mut command = Runtime::new()?.load(module)?.command();
    let mut instance = ruby::link(&mut command).timeout(Duration::from_secs(10)).instantiate()?;
    ruby::init(&mut instance)?;
    for (code, expected) in [
        ("answer = 6", Some("6")),
        ("answer / 0", None),
        ("$!.message", Some("divided by 0")),
        ("answer +* (", None),
        ("GC.start; Fiber.new { Fiber.yield answer * 7 }.resume", Some("42")),
    ] {
        let value = ruby::eval(&mut instance, code);
        ensure!(value.as_deref().ok() == expected, "`{code}` gave {value:?}, not {expected:?}");
    }
    let endless = ruby::eval(&mut instance, "loop {}").map_err(anyhow::Error::downcast);
    ensure!(
        matches!(&endless, Err(Ok(Error::Ended(status))) if status.timed_out()),
        "an endless loop gave {endless:?}"
    );
    Ok(())
}

/// Prism's own JavaScript, in the folder `package`, reads the trees that the host prints.
fn prism_parses(host: &Path, package: &Path) -> Result<()> {
    let outline = |code: &str, expected: &str| {
        let parsed = run(Command::new(host).arg(package.join("prism.wasm")), code)?;
        let mut node = Command::new("node");
        node.current_dir(package).args(["--input-type=module", "--eval"]);
        node.args([include_str!("outline.js"), code]);
        run(&mut node, &parsed.exits(0)?.stdout)?.exits(0)?.prints(expected)
    };
    outline(
        "def größe(a) = a + 1",
        "ProgramNode StatementsNode DefNode:größe ParametersNode RequiredParameterNode:a \
         StatementsNode CallNode:+ LocalVariableReadNode:a ArgumentsNode IntegerNode\n",
    )?;
    outline("[1", "array_term\n")
}
