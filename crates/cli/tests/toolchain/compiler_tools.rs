//! The manual's commands, the tools' options and errors, and the sysroot in the cache.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use thinwall::{Isolation, Runtime};

use crate::project::{Project, THINWALL};

#[test]
#[ignore = "builds Rust's standard library: `cargo xtask rust` runs it"]
fn the_manual_on_rust_is_true() {
    if let Some(project) = Project::new("examples/c") {
        project.follow_manual(&["Rust"]);
    }
}

#[test]
fn the_manual_is_true() {
    if let Some(project) = Project::new("examples/c") {
        project.follow_manual(&["Linux guest", "configure and CMake", "Running it"]);
    }
}

#[test]
fn the_output_is_small_and_a_module_that_the_library_loads() {
    let Some(project) = Project::new("examples/c") else { return };
    project.run("thinwall cc hello.c");
    let path = project.0.path().join("a.out");
    assert!(fs::metadata(&path).unwrap().len() < 100_000);
    let program = Runtime::new().unwrap().load(path).unwrap();
    let output = program.command().linux(Isolation::Thread).arg("library").output().unwrap();
    assert_eq!(output.stdout, b"Hello, library\n");
}

#[test]
fn the_usual_options_and_libraries_are_taken() {
    let Some(project) = Project::new("examples/c") else { return };
    let printed = project.run(
        "thinwall cc -c -fPIC -march=native -MD -Werror hello.c
        thinwall ar rc libhello.a hello.o; thinwall ranlib libhello.a
        echo '-L. -lhello -o \"my app\"' > options
        echo \"'-Map=my map'\" > linker-options
        thinwall cc @options -Wl,@linker-options -pie -rdynamic -ldl -Wl,--as-needed,-z,relro,-rpath,/lib,-E -Wl,--fatal-warnings
        test -s 'my map'; env -i './my app' archive
        ar rc libhost.a hello.o; ranlib libhost.a; thinwall cc libhost.a; ./a.out \"host's ar\"
        echo 'int puts(); void main(void) { puts(\"void\"); }' | thinwall cc -w -xc - -o void; ./void || true
        mkdir 'a b'; cp \"$(command -v thinwall)\" 'a b'; 'a b/thinwall' cc hello.c; env -i ./a.out space
        thinwall cc -dumpmachine",
    );
    assert_eq!(
        printed,
        "Hello, archive\nHello, host's ar\nvoid\nHello, space\nwasm32-unknown-linux-musl\n"
    );

    assert!(project.fail("thinwall cc -shared hello.o").contains("--disable-shared"));
    let missing =
        "echo 'int absent(); int main() { return absent(); }' | thinwall cc -xc - -o broken";
    assert!(project.fail(missing).contains("undefined symbol: absent"));
    assert!(!project.0.path().join("broken").exists());
}

#[test]
fn libtool_makes_static_libraries_unasked() {
    let Some(project) = Project::new("examples/c") else { return };
    let printed = project.run(
        "sed -i '/AC_PROG_CC/a LT_INIT' configure.ac
        echo 'lib_LTLIBRARIES = libhello.la\nlibhello_la_SOURCES = hello.c' >> Makefile.am
        echo 'hello_SOURCES =\nhello_LDADD = libhello.la' >> Makefile.am
        autoreconf --install; CC='thinwall cc' ./configure; make check",
    );
    assert!(printed.contains("PASS: hello"), "{printed}");
}

#[test]
fn an_executed_program_dies_of_a_null_pointer_as_natively() {
    let Some(project) = Project::new("examples/c") else { return };
    project.run("echo 'int main() { return *(volatile int *)0; }' | thinwall cc -xc -");
    let output = project.script("ulimit -c 0; exec ./a.out").output().unwrap();
    assert_eq!(output.status.signal(), Some(11));
}

#[test]
fn a_killed_build_and_parallel_ones_leave_the_sysroot_whole() {
    let Some(project) = Project::new("examples/c") else { return };
    let mut first = project.script("XDG_CACHE_HOME=$PWD exec thinwall cc hello.c");
    let mut first = first.stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(first.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.contains("building the C library"), "{said}");
    // Its compilers outlive it.
    project.run("until find thinwall -name '*.o' | grep -q .; do sleep 0.1; done");
    first.kill().unwrap();
    assert_eq!(first.wait().unwrap().signal(), Some(9));

    let printed = project.run(
        "export XDG_CACHE_HOME=$PWD
        for n in 1 2 3; do thinwall cc hello.c -o $n 2>> log & done; wait
        ./1 a; ./2 b; ./3 c; wc -l < log; find thinwall -name '*.partial'",
    );
    assert_eq!(printed, "Hello, a\nHello, b\nHello, c\n1\n");
}

#[test]
fn a_cache_that_others_can_write_to_is_refused() {
    let Some(project) = Project::new("examples/c") else { return };
    let script = "mkdir -p -m 777 thinwall/toolchain; XDG_CACHE_HOME=$PWD thinwall cc hello.c";
    assert!(project.fail(script).contains("another user can write to it"));
}

#[test]
fn a_missing_tool_is_an_error_with_the_command_that_installs_it() {
    let home = tempfile::tempdir().unwrap();
    for (tool, remedy) in [("cc", "pip install"), ("cargo", "rustup toolchain install")] {
        let mut command = Command::new(THINWALL);
        command.arg(tool).env_clear().env("HOME", home.path()).env("PATH", home.path());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(String::from_utf8(output.stderr).unwrap().contains(remedy));
    }
}

#[test]
fn a_backtrace_has_the_files_and_lines_of_dwarf() {
    let Some(project) = Project::new("examples/c") else { return };
    let source = "#include <string.h>
        __attribute__((noinline)) int divide(int by) {
            char room[64];
            memset(room, by, by + 1);
            return 100 / room[0];
        }
        int main(int count, char **args) {
            int zero = count - 1;
            return divide(zero) + 1;
        }";
    fs::write(project.0.path().join("fault.c"), source).unwrap();
    project
        .run("thinwall cc -g -O0 -fno-sanitize=undefined fault.c; thinwall compile a.out -o a.bin");
    for run in ["a.out", "--bounds clamp a.out", "--allow-precompiled a.bin", "--timeout 1h a.out"]
    {
        let message = project.fail(&format!("thinwall run --linux {run}"));
        let frames = Vec::from_iter(message.lines().skip(1).take(2));
        assert!(
            frames[0].contains("0: divide at ") && frames[0].ends_with("fault.c:5"),
            "{message}"
        );
        assert!(frames[1].ends_with("fault.c:9"), "{message}");
    }
}
