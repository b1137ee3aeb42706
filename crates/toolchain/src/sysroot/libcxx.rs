//! Builds libc++ and libc++abi, as one archive.

use std::fs;

use anyhow::Result;

use super::{Sysroot, WORK, files_in, unpack};
use crate::cache::Build;

pub(super) const ARCHIVE: &str = "libc++.a";

/// Sources for other systems and settings, one that the port wraps, and two whose functions the
/// builtins and libc++ have.
const LEFT_OUT: &str = "experimental support pstl cxa_noexception.cpp cxa_exception.cpp int128_builtins.cpp stdlib_new_delete.cpp";

pub(super) fn build(sysroot: &Sysroot<'_>, build: &Build<'_>) -> Result<()> {
    let (zig, work) = (&sysroot.zig.lib_dir, build.dir.join(WORK));
    unpack("cxx/", &work)?;
    let libraries = [
        ("libcxx", "-std=c++23 -D_LIBCPP_BUILDING_LIBRARY -DLIBCXX_BUILDING_LIBCXXABI"),
        ("libcxxabi", "-std=c++23 -D_LIBCPP_BUILDING_LIBRARY -D_LIBCXXABI_BUILDING_LIBRARY"),
    ];
    let mut steps = Vec::new();
    for (library, options) in libraries {
        let (src, objects) = (zig.join(library).join("src"), work.join(library));
        fs::create_dir_all(&objects)?;
        let mut sources = files_in(&src, "cpp")?;
        sources.retain(|source| {
            let parts = source.strip_prefix(&src).unwrap_or(source);
            !parts.iter().any(|part| LEFT_OUT.split(' ').any(|name| part == name))
        });
        if library == "libcxxabi" {
            sources.push(work.join("cxx/cxa_exception.cpp"));
        }
        for source in sources {
            let mut clang = sysroot.clang();
            clang.args(sysroot.include_options()).args(options.split(' '));
            clang.args(["-c", "-O2", "-w", "-DNDEBUG"]).arg(source).current_dir(&objects);
            for dir in ["", "libcxx/src", "libunwind/include"] {
                clang.arg("-I").arg(zig.join(dir));
            }
            steps.push(clang);
        }
    }
    build.run_all(steps)?;
    sysroot.archive(build, &build.dir.join(ARCHIVE))
}
