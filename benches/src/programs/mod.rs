//! Real programs, built on demand for WASI and for this machine, each with a load.
//!
//! Their C sources come from crates that Cargo downloads but never builds. The drivers and the
//! loads are in `benches/programs`, and what is built goes to `target/bench-programs`.
//!
//! Every build of a program gives the same answer to its load: a checksum of 64 bits.

mod build;
mod native;
mod text;

pub use self::build::Build;
pub use self::native::Native;

/// A C library, with a driver that runs a load on it.
pub struct Program {
    /// In lower case. The driver is `<name>.c`.
    pub name: &'static str,
    /// Makes the input, which takes native code some milliseconds.
    pub load: fn() -> String,
    /// The crate that has the sources.
    package: &'static str,
    /// The folder of that crate that has the public headers.
    root: &'static str,
    /// The folders below `root` whose C files are compiled.
    folders: &'static [&'static str],
    /// The C files in those folders that are not.
    omitted: &'static [&'static str],
    /// The same for both targets.
    defines: &'static [&'static str],
}

/// Lua 5.4, on a script of calls, floats, objects, sorting and strings.
pub const LUA: Program = Program {
    name: "lua",
    load: || include_str!("../../programs/load.lua").into(),
    package: "lua-src",
    root: "lua-5.4.9",
    folders: &["."],
    // These need `longjmp`, or more of an operating system than WASI is.
    omitted: &["lcorolib.c", "ldblib.c", "linit.c", "liolib.c", "loadlib.c", "loslib.c"],
    // WASI has no signals. Without randomness, each run does the same work.
    defines: &["l_signalT=int", "luai_makeseed(L)=0", "l_randomizePivot()=0"],
};

/// SQLite, on inserts, joins, a window and updates in memory.
pub const SQLITE: Program = Program {
    name: "sqlite",
    load: || include_str!("../../programs/load.sql").into(),
    package: "libsqlite3-sys",
    root: "sqlite3",
    folders: &["."],
    omitted: &["wasm32-wasi-vfs.c"],
    defines: &["SQLITE_THREADSAFE=0", "SQLITE_OMIT_LOAD_EXTENSION", "SQLITE_TEMP_STORE=3"],
};

/// zstd, which compresses 1 MB of text and restores it.
pub const ZSTD: Program = Program {
    name: "zstd",
    load: || text::generate(1_000_000),
    package: "zstd-sys",
    root: "zstd/lib",
    folders: &["common", "compress", "decompress"],
    omitted: &[],
    // Only the native build would have assembly and tracing.
    defines: &["ZSTD_DISABLE_ASM", "ZSTD_TRACE=0"],
};

/// Every program.
pub const ALL: [&Program; 3] = [&LUA, &SQLITE, &ZSTD];
