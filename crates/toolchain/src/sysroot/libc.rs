//! Builds musl with the port laid over it, and the compiler's builtins.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{DataModel, Sysroot, WORK, files_in, unpack, write};
use crate::cache::Build;

/// The port is x32, whose structs are laid out for a 64-bit Linux, but for these headers of `bits`.
const OTHER_BITS: [(&str, &str); 5] = [
    ("alltypes.h", "include/x86_64-linux-muslx32"),
    ("syscall.h", "include/x86_64-linux-musl"),
    ("float.h", "musl/arch/aarch64"),
    ("fenv.h", "musl/arch/generic"),
    ("io.h", "musl/arch/generic"),
];

/// x32 pads each `long` in these, which is wrong for one of 8 bytes.
const PADDED_BITS: [&str; 3] = ["msg.h", "shm.h", "statfs.h"];

/// The sources that are taken from other folders than those directly in `src`. Here and below, a
/// source is named without its extension.
const BORROWED: [&str; 2] = ["signal/x32/getitimer", "signal/x32/setitimer"];

/// musl's sources whose functions are defined elsewhere. So is any with the name of a port's file.
const REPLACED: &str = "env/__reset_tls ipc/msgrcv ipc/msgsnd math/ceil math/ceilf math/floor \
    math/floorf math/rint math/rintf math/sqrt math/sqrtf math/trunc math/truncf signal/getitimer \
    signal/restore signal/setitimer string/memset thread/__syscall_cp";

/// Libraries that programs ask for, and whose functions are in others.
const EMPTY_LIBRARIES: &str =
    "atomic c++ c++abi crypt dl gcc gcc_s m pthread resolv rt unwind util xnet";

/// How many files one run of clang's driver is given.
const BATCH: usize = 32;

pub(super) fn build(sysroot: &Sysroot<'_>, build: &Build<'_>, syscalls: &str) -> Result<()> {
    let (work, lib) = (build.dir.join(WORK), build.dir.join("lib"));
    let musl = sysroot.zig.lib_dir.join("libc/musl");
    unpack("include/", build.dir)?;
    unpack("", &work)?;
    borrow_headers(sysroot, &build.dir.join("borrowed/bits"))?;
    write(&work.join("arch/syscall_table.h"), syscalls)?;
    for name in EMPTY_LIBRARIES.split(' ') {
        write(&lib.join(format!("lib{name}.a")), "!<arch>\n")?;
    }

    // The port's headers come before musl's internal ones, some of which wrap the public ones too.
    let includes = [
        work.join("arch"),
        build.dir.join("include"),
        musl.join("src/include"),
        musl.join("src/internal"),
        build.dir.join("borrowed"),
        musl.join("include"),
        // For kstat.h and fp_arch.h.
        musl.join("arch/x32"),
        musl.join("arch/generic"),
        // The port's sources include musl's from here.
        musl.clone(),
        sysroot.zig.lib_dir.join("libunwind/include"),
    ];
    let compile = |dir: &Path| {
        let mut clang = sysroot.clang();
        clang.args("-c -O2 -w -std=c99 -ffreestanding -fno-strict-aliasing".split(' '));
        clang.arg("-D_XOPEN_SOURCE=700").current_dir(dir);
        includes.iter().for_each(|dir| _ = clang.arg("-I").arg(dir));
        clang
    };

    let mut steps = vec![builtins(sysroot, &work)?, compile(&lib)];
    steps[1].arg(work.join("crt1.c"));
    for (folder, sources) in sources(&musl.join("src"), &work.join("src"))? {
        let objects = work.join("objects").join(folder);
        fs::create_dir_all(&objects)?;
        for batch in sources.chunks(BATCH) {
            let mut clang = compile(&objects);
            clang.args(batch);
            steps.push(clang);
        }
    }
    build.run_all(steps)?;
    fs::remove_dir_all(work.join("zig"))?;
    sysroot.archive(build, &lib.join("libc.a"))
}

fn borrow_headers(sysroot: &Sysroot<'_>, bits: &Path) -> Result<()> {
    let libc = sysroot.zig.lib_dir.join("libc");
    let mut headers = files_in(&libc.join("musl/arch/generic/bits"), "h")?;
    let is_right = |header: &PathBuf| {
        sysroot.model == DataModel::Ilp32 || !PADDED_BITS.iter().any(|name| header.ends_with(name))
    };
    headers.extend(files_in(&libc.join("musl/arch/x32/bits"), "h")?.into_iter().filter(is_right));
    headers.extend(OTHER_BITS.map(|(name, dir)| libc.join(dir).join("bits").join(name)));
    for header in headers {
        write(&bits.join(header.file_name().unwrap_or_default()), &fs::read_to_string(&header)?)?;
    }
    Ok(())
}

/// The sources to compile, by their folder in `src`.
fn sources(musl: &Path, port: &Path) -> Result<BTreeMap<PathBuf, Vec<PathBuf>>> {
    let mut by_name = BTreeMap::new();
    for root in [musl, port] {
        for source in files_in(root, "c")? {
            let name = source.strip_prefix(root)?.with_extension("");
            let is_portable = name.components().count() == 2 || name.starts_with("malloc/mallocng");
            if is_portable || BORROWED.iter().any(|borrowed| name == Path::new(borrowed)) {
                by_name.insert(name, source);
            }
        }
    }
    REPLACED.split(' ').for_each(|name| _ = by_name.remove(Path::new(name)));
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for (name, source) in by_name {
        by_folder.entry(name.with_file_name("")).or_default().push(source);
    }
    Ok(by_folder)
}

/// The step that builds Zig's compiler-rt, for `long double`, `__int128` and complex numbers.
///
/// It is one object, so whatever else it defined would take the place of musl's.
fn builtins(sysroot: &Sysroot<'_>, work: &Path) -> Result<Command> {
    let (zig_lib, dir) = (&sysroot.zig.lib_dir, work.join("zig"));
    let is_in_libc = |line: &&str| {
        let name = line.split_once("compiler_rt/").and_then(|(_, rest)| rest.split_once(".zig"));
        name.is_some_and(|(name, _)| {
            let has = |folder| zig_lib.join(format!("libc/musl/src/{folder}/{name}.c")).exists();
            has("math") || has("string") || matches!(name, "memcpy" | "memmove" | "ssp")
        })
    };
    let root = fs::read_to_string(zig_lib.join("compiler_rt.zig"))?;
    let root: Vec<_> = root.lines().filter(|line| !is_in_libc(line)).collect();
    write(&dir.join("builtins.zig"), &root.join("\n"))?;
    std::os::unix::fs::symlink(zig_lib.join("compiler_rt"), dir.join("compiler_rt"))?;

    let mut zig = sysroot.zig.tool("build-lib");
    zig.args("builtins.zig -target wasm32-freestanding -OReleaseFast -fstrip".split(' '));
    zig.args("-mcpu generic+atomics+bulk_memory -fno-builtin -fno-compiler-rt".split(' '));
    zig.args("--cache-dir . --global-cache-dir . --zig-lib-dir".split(' ')).arg(zig_lib);
    // Where clang looks for it.
    zig.arg("-femit-bin=../../lib/libclang_rt.builtins-wasm32.a").current_dir(dir);
    Ok(zig)
}
