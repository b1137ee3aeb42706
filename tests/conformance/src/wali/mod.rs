//! WALI's own builds of real programs, unmodified.

mod bash;
mod lua;
mod memcached;
mod polls;
mod sqlite;
mod sshd;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use self::lua::Lua;
use self::sqlite::Sqlite;
use super::running::run;
use super::{BOUNDS, Report, Thinwall, existing};

pub(super) struct Suite {
    lua: Lua,
    sqlite: Sqlite,
    bash: PathBuf,
    memcached: PathBuf,
    sshd: PathBuf,
}

impl Suite {
    pub(super) fn open(checkout: &Path) -> Result<Self> {
        let file = |name| {
            existing(&checkout.join("examples/precompiled").join(name))
                .context("--wali needs a checkout of https://github.com/arjunr2/WALI")
        };
        Ok(Self {
            lua: Lua { module: file("lua/lua.wasm")? },
            sqlite: Sqlite::new(file("sqlite/sqlite3.wasm")?, file("sqlite/chinook.db")?)?,
            bash: file("bash/bash.wasm")?,
            memcached: file("memcached.wasm")?,
            sshd: file("sshd.wasm")?,
        })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, report: &mut Report) {
        for (name, module) in [("sqlite3", &self.sqlite.module), ("lua", &self.lua.module)] {
            report.case(&format!("{name} is refused without --linux"), |dir| {
                run(&mut thinwall.run(dir, &[], module), "")?.exits(125)?.complains("--linux")
            });
        }
        self.sqlite.run(thinwall, report);
        self.lua.run(thinwall, report);
        for bounds in BOUNDS {
            let options = ["--linux", "--bounds", bounds, "--env", "PATH"];
            let mut case = |name, module: &Path, case: fn(&Path, Command) -> Result<()>| {
                report.case(&format!("{name} under {bounds}"), |dir| {
                    case(dir, thinwall.run(dir, &options, module))
                });
            };
            case("bash matches native", &self.bash, bash::matches_native);
            case("memcached serves 16 clients and leaves", &self.memcached, memcached::serves);
            case("sshd checks a configuration", &self.sshd, sshd::checks_configuration);
        }
        report.case("bash knows its directory when confined", |dir| {
            let mut guest = thinwall.run(dir, &["--linux", "--dir", "."], &self.bash);
            let expected = format!("{}\n", dir.canonicalize()?.display());
            run(guest.args(["-c", "pwd"]), "")?.exits(0)?.prints(expected)
        });
        report.case("bash matches native in a root of an archive, an overlay and /dev", |dir| {
            bash::matches_native_in_root(dir, thinwall, &self.bash)
        });
        polls::print_cost(thinwall, &self.lua.module, &self.sqlite.module);
    }
}
