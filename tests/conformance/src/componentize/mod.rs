//! Components from componentize-py and componentize-js.

pub(super) mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xtask::process::CommandExt;
use xtask::workspace::Workspace;

use super::running::{run, run_long};
use super::{Peer, Report, Thinwall};

const SOURCES: [(&str, &str); 3] = [
    ("command.wit", include_str!("command.wit")),
    ("app.py", include_str!("app.py")),
    ("app.js", include_str!("app.js")),
];

pub(super) struct Suite {
    /// Has the sources, `python.wasm` and `javascript.wasm`. They stay, for the benchmarks.
    dir: PathBuf,
}

impl Suite {
    pub(super) fn open(workspace: &Workspace) -> Result<Self> {
        let dir = workspace.target.join("componentize/apps");
        fs::create_dir_all(&dir)?;
        SOURCES.iter().try_for_each(|(name, text)| fs::write(dir.join(name), text))?;
        let build = |tool: PathBuf, args: &str| {
            Command::new(tool).current_dir(&dir).args(args.split(' ')).run()
        };
        build(tools::python(workspace)?, "-q -d command.wit componentize app -o python.wasm")?;
        let javascript = tools::node(workspace, "componentize-js")?;
        build(javascript, "--wit command.wit -o javascript.wasm app.js")?;
        Ok(Self { dir })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, peer: &Peer, report: &mut Report) {
        report.case("componentize-py uses streams, files and sockets as native Python", |dir| {
            self.python(dir, thinwall, peer)
        });
        // The peer lacks wasi:http, which the engine imports.
        report.case("componentize-js prints, waits, and is refused a fetch", |dir| {
            let mut command = thinwall.run(dir, &[], self.dir.join("javascript.wasm"));
            let long = "x".repeat(100_000);
            let expected = format!("{{\"zwölf\":[1,4,27]}}\n{long}\ntrue true\nrefused\n");
            run_long(&mut command, "")?.exits(0)?.prints(expected)
        });
    }

    fn python(&self, dir: &Path, thinwall: &Thinwall, peer: &Peer) -> Result<()> {
        const SCRIPT: &str = include_str!("script.py");
        let input: String = (0..300_000).map(|line| format!("{line}\n")).collect();
        let mut native = Command::new("python3");
        native.args(["-c", SCRIPT]).env("WORK", dir).env("GREETING", "grüß");
        let expected = run(native.env("PYTHONUTF8", "1"), &input)?;
        expected.exits(0).context("natively")?;

        let options = "--dir .::/work --env WORK=/work --env GREETING=grüß --net localhost";
        let options: Vec<_> = options.split(' ').collect();
        let check = |mut command: Command| {
            run_long(command.arg(SCRIPT), &input)?.exits(0)?.prints(&expected.stdout)
        };
        let file = self.dir.join("python.wasm");
        check(peer.run(dir, &options, &file)).context("on the peer")?;
        check(thinwall.run(dir, &options, &file))
    }
}
