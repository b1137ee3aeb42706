//! sqlite3.wasm, with the native `sqlite3` as its oracle and as its rival for locks.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use xtask::packages;
use xtask::process::CommandExt;

use crate::running::{Running, run};
use crate::{BOUNDS, Report, Thinwall};

const DATABASE: &str = "test.db";
/// Stops at the first error, and ignores the user's ~/.sqliterc.
const ARGS: [&str; 5] = ["-batch", "-bail", "-init", "/dev/null", DATABASE];
const CHANGES: &str = "PRAGMA mmap_size = 16777216;
    UPDATE artists SET name = upper(name); DELETE FROM playlist_track WHERE trackid % 2;
    CREATE TABLE copy AS SELECT * FROM tracks; VACUUM; PRAGMA integrity_check;\n";

pub(super) struct Sqlite {
    pub(super) module: PathBuf,
    chinook: PathBuf,
}

impl Sqlite {
    pub(super) fn new(module: PathBuf, chinook: PathBuf) -> Result<Self> {
        packages::require(&[("sqlite3", "sqlite3")])?;
        Ok(Self { module, chinook })
    }

    pub(super) fn run(&self, thinwall: &Thinwall, report: &mut Report) {
        let guest_with = |dir: &Path, options: &[&str]| {
            let mut command = thinwall.run(dir, options, &self.module);
            command.args(ARGS);
            command
        };
        let guest = |dir: &Path| guest_with(dir, &["--linux"]);

        for bounds in BOUNDS {
            for (name, sql) in queries() {
                report.case(&format!("sqlite3 matches native under {bounds}: {name}"), |dir| {
                    let expected = run(&mut native(&self.copy_chinook(dir, "native")?), sql)?;
                    ensure!(!expected.exits(0)?.stdout.is_empty(), "the query has no result");
                    let dir = self.copy_chinook(dir, "guest")?;
                    let actual = run(&mut guest_with(&dir, &["--linux", "--bounds", bounds]), sql)?;
                    actual.exits(0)?.prints(&expected.stdout)
                });
            }
        }
        report.case("sqlite3 reports an error in a query", |dir| {
            run(&mut guest(dir), "SELECT * FROM absent;")?.exits(1)?.complains("no such table")
        });
        report.case("sqlite3 writes 200,000 rows in WAL mode with mmap on", |dir| {
            large_wal_database(guest_with(dir, &["--linux", "--trace"]), native(dir))
        });
        report.case("sqlite3 queries a database in a tar mount", |dir| {
            let source = self.copy_chinook(dir, "source")?;
            Command::new("tar").current_dir(&source).args(["-cf", "../db.tar", DATABASE]).run()?;
            let mut guest = guest_with(dir, &["--linux", "--tar", "db.tar::."]);
            let only_read = queries().take_while(|(name, _)| !name.contains("temporary files"));
            for (mapped, (_, sql)) in [0, 1 << 24].into_iter().cycle().zip(only_read) {
                let sql = format!("PRAGMA mmap_size = {mapped};\n{sql}");
                run(&mut guest, &sql)?
                    .exits(0)?
                    .prints(&run(&mut native(&source), &sql)?.stdout)?;
            }
            run(&mut guest, "DELETE FROM albums;")?.exits(1)?.complains("readonly database")
        });
        for journal in ["delete", "wal"] {
            report.case(&format!("sqlite3 writes in an overlay ({journal})"), |dir| {
                let source = self.copy_chinook(dir, "source")?;
                Command::new("tar").current_dir(&source).args(["-cf", "../db.tar", "."]).run()?;
                let queries: String = queries().map(|(_, sql)| sql).collect();
                let sql = format!("PRAGMA journal_mode = {journal};\n{CHANGES}{queries}");
                let expected = run(&mut native(&self.copy_chinook(dir, "native")?), &sql)?;
                for lower in ["db.tar::.", "source::."] {
                    let mut guest = guest_with(dir, &["--linux", "--overlay", lower]);
                    run(&mut guest, &sql)?.exits(0)?.prints(&expected.exits(0)?.stdout)?;
                }
                let is_kept = fs::read(source.join(DATABASE))? == fs::read(&self.chinook)?;
                ensure!(is_kept, "the directory under the overlay has changed");
                Ok(())
            });
            report.case(&format!("sqlite3 survives each write failing ({journal})"), |dir| {
                let dir = self.copy_chinook(dir, "guest")?;
                let faulty = |fault: &str| guest_with(&dir, &["--linux", "--fault", fault]);
                survives_write_errors(&dir, faulty, journal)
            });
            report.case(&format!("sqlite3's write lock excludes native ({journal})"), |dir| {
                lock_excludes(guest(dir), native(dir), journal)
            });
            report.case(&format!("native's write lock excludes sqlite3 ({journal})"), |dir| {
                lock_excludes(native(dir), guest(dir), journal)
            });
        }
    }

    /// Makes a folder that holds a copy of the sample database.
    fn copy_chinook(&self, parent: &Path, name: &str) -> Result<PathBuf> {
        let dir = parent.join(name);
        fs::create_dir(&dir)?;
        // `fs::copy` would keep the permissions of a read-only checkout.
        fs::write(dir.join(DATABASE), fs::read(&self.chinook)?)?;
        Ok(dir)
    }
}

fn native(dir: &Path) -> Command {
    let mut command = Command::new("sqlite3");
    command.current_dir(dir).args(ARGS);
    command
}

/// Each query's name and text.
fn queries() -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = include_str!("queries.sql").split("-- query: ").skip(1);
    sections.map(|section| section.split_once('\n').expect("a query follows its name"))
}

fn large_wal_database(mut traced_guest: Command, mut native: Command) -> Result<()> {
    const ROWS: u64 = 200_000;
    const BATCH: u64 = 10_000;
    const MMAP_SIZE: u64 = 256 << 20;
    const CHECKSUM: &str = "SELECT count(*), sum(id * value % 65521), \
                            sum(label = printf('row %040d', value)) FROM rows;\n";
    let sum: u64 = (1..=ROWS).map(|id| id * (id * id % 1_000_003) % 65_521).sum();
    let checksum = format!("{ROWS}|{sum}|{ROWS}\n");

    let mut script = format!(
        "PRAGMA journal_mode = WAL;
         PRAGMA mmap_size = {MMAP_SIZE};
         CREATE TABLE rows (id INTEGER PRIMARY KEY, value INTEGER, label TEXT);
         CREATE INDEX by_value ON rows (value);\n"
    );
    // Checkpoints between the transactions grow the file, so SQLite has to map it anew.
    for done in (0..ROWS / BATCH).map(|batch| batch * BATCH) {
        script += &format!(
            "WITH RECURSIVE ids(id) AS
                 (SELECT {done} + 1 UNION ALL SELECT id + 1 FROM ids LIMIT {BATCH})
             INSERT INTO rows
             SELECT id, id * id % 1000003, printf('row %040d', id * id % 1000003) FROM ids;\n"
        );
    }
    let written = run(&mut traced_guest, script + CHECKSUM)?;
    written.exits(0)?.prints(format!("wal\n{MMAP_SIZE}\n{checksum}"))?;

    // SQLite quietly falls back to `read` when `mmap` fails. It maps the WAL's
    // index whatever `mmap_size` says, so that mapping alone proves too little.
    let mapped = shared_mappings(&written.stderr);
    for file in [DATABASE.to_owned(), format!("{DATABASE}-shm")] {
        ensure!(mapped.contains(&&*file), "the trace shows no MAP_SHARED mapping of {file}");
    }

    run(&mut native, format!("PRAGMA journal_mode; PRAGMA integrity_check; {CHECKSUM}"))?
        .exits(0)?
        .prints(format!("wal\nok\n{checksum}"))
}

/// The names of the files that a trace shows being mapped with `MAP_SHARED`.
fn shared_mappings(trace: &str) -> Vec<&str> {
    let mut files = HashMap::new();
    let mut mapped = vec![];
    for (call, result) in trace.lines().filter_map(|line| line.rsplit_once(" = ")) {
        let Some((name, args)) = call.split_once('(') else { continue };
        let args: Vec<_> = args.trim_end().trim_end_matches(')').split(", ").collect();
        match (name, &args[..]) {
            _ if result.starts_with('-') => {}
            ("openat", [_, path, ..]) => {
                files.insert(result, path.trim_matches('"').rsplit('/').next().unwrap_or(path));
            }
            ("close", [fd]) => {
                files.remove(fd);
            }
            ("mmap", [_, _, _, flags, fd, _]) if flags.contains("MAP_SHARED") => {
                mapped.extend(files.get(fd));
            }
            _ => {}
        }
    }
    mapped
}

/// Fails every write from the first on, then from the second on, and so on until the
/// transaction gets through. Until then, it has to be reported and to leave no trace.
fn survives_write_errors(dir: &Path, guest: impl Fn(&str) -> Command, journal: &str) -> Result<()> {
    const CHANGE: &str = "UPDATE artists SET name = upper(name) || '!';";
    const CHECK: &str = "PRAGMA integrity_check; SELECT sum(name LIKE '%!') > 0 FROM artists;";

    run(&mut native(dir), format!("PRAGMA journal_mode = {journal};"))?.exits(0)?;
    let original = fs::read(dir.join(DATABASE))?;
    for spared in 0..200 {
        let fault = format!("write,pwrite64:error=EIO:after={spared}:beneath=.");
        let (attempt, check) = (run(&mut guest(&fault), CHANGE)?, run(&mut native(dir), CHECK)?);
        if attempt.status.success() {
            ensure!(spared > 5, "only {spared} writes were needed");
            return check.prints("ok\n1\n");
        }
        attempt.complains("disk I/O error").and(check.prints("ok\n0\n"))?;
        ensure!(
            fs::read(dir.join(DATABASE))? == original,
            "failing write {spared} changed the file"
        );
    }
    bail!("the transaction never got through")
}

fn lock_excludes(mut holder: Command, mut rival: Command, journal: &str) -> Result<()> {
    const WRITE: &str = "INSERT INTO log VALUES ('rival'); SELECT who FROM log ORDER BY rowid;";

    let mut holder = Running::start(&mut holder)?;
    holder.send(&format!(
        "PRAGMA journal_mode = {journal};
         CREATE TABLE log (who);
         BEGIN IMMEDIATE;
         INSERT INTO log VALUES ('holder') RETURNING 'locked';\n"
    ))?;
    let mut holder = holder.expect_line(journal)?.expect_line("locked")?;
    run(&mut rival, WRITE)?.complains("database is locked")?;

    // The holder stays alive, so it is the commit that must release the lock.
    holder.send("COMMIT; SELECT 'released';\n")?;
    let holder = holder.expect_line("released")?;
    run(&mut rival, WRITE)?.exits(0)?.prints("holder\nrival\n")?;
    holder.close_stdin().wait()?.exits(0)?.prints("")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shared_mapping_that_succeeded_counts() {
        let trace = r#"openat(AT_FDCWD, "/a/failed", O_RDWR, 0644) = 3
mmap(NULL, 4096, PROT_READ, MAP_SHARED, 3, 0) = -1 ENOMEM
mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, 3, 0) = 0x1000
close(3) = 0
mmap(NULL, 4096, PROT_READ, MAP_SHARED, 3, 0) = 0x2000
openat(AT_FDCWD, "/a/mapped", O_RDWR, 0644) = 3
mmap(NULL, 4096, PROT_READ, MAP_SHARED, 3, 0) = 0x3000"#;
        assert_eq!(shared_mappings(trace), ["mapped"]);
    }
}
