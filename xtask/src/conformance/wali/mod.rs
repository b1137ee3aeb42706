//! WALI's own builds of Lua and SQLite, unmodified.

mod lua;
mod sqlite;

use std::path::Path;

use anyhow::{Context, Result};

use self::lua::Lua;
use self::sqlite::Sqlite;
use super::running::run;
use super::{Report, Thinwall, existing};

pub(super) struct Suite {
    lua: Lua,
    sqlite: Sqlite,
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
    }
}
