//! Programs of ours, beside their native builds.

use crate::project::Project;

const PROGRAMS: &str = "crates/cli/tests/toolchain/programs";

fn compare_builds(compiler: &str, arguments: &str, status: i32) {
    let Some(project) = Project::new(PROGRAMS) else { return };
    project.run(&format!("{compiler} -w {arguments} -pthread -lm -lrt -o native"));
    project
        .run(&format!("thinwall {compiler} {arguments} -Werror=format -pthread -lm -lrt -o guest"));
    project.compare("native", "guest", status);
}

#[test]
fn the_language_is_as_natively() {
    compare_builds("cc", "-O2 language.c", 3);
    compare_builds("cc", "-O0 -g -fstack-protector-all language.c", 3);
}

#[test]
fn structs_with_a_long_are_as_natively() {
    compare_builds("cc", "-O2 structs.c", 0);
}

#[test]
fn threads_are_as_natively() {
    compare_builds("cc", "-O2 -s threads.c", 0);
}

#[test]
fn signals_and_children_are_as_natively() {
    compare_builds("cc", "-O2 -flto processes.c", 0);
}

#[test]
fn the_signals_that_a_host_needs_are_as_natively() {
    compare_builds("cc", "-O1 signals.c", 0);
}

#[test]
fn faults_are_as_natively() {
    compare_builds("cc", "-O1 faults.c", 0);
}

#[test]
fn the_limit_on_descriptors_and_record_locks_are_as_natively() {
    compare_builds("cc", "-O1 descriptors.c", 0);
}

#[test]
fn robust_mutexes_and_raw_limits_are_as_natively() {
    compare_builds("cc", "-O1 resources.c", 0);
}

#[test]
fn a_native_program_under_a_timeout_inherits_the_same() {
    let Some(project) = Project::new(PROGRAMS) else { return };
    let guest = project.run("thinwall cc descriptors.c; thinwall run --linux --timeout 100s a.out");
    assert_eq!(guest, project.run("cc -w descriptors.c; ./a.out"));
}

#[test]
fn a_guest_that_fills_the_table_from_a_tar_still_loses_its_children_at_the_timeout() {
    let Some(project) = Project::new(PROGRAMS) else { return };
    let printed = project.run(
        "thinwall cc hoarder.c; for n in $(seq 0 299); do echo $n > $n; done; tar cf files.tar [0-9]*
        ulimit -n 256; thinwall run --linux --timeout 3s --tar files.tar::/files a.out | cat",
    );
    assert_eq!(printed, "full\n");
}

#[test]
fn cxx_is_as_natively() {
    compare_builds("c++", "-O2 -flto -std=c++20 library.cpp", 0);
}

#[test]
#[ignore = "builds Rust's standard library: `cargo xtask rust` runs it"]
fn rust_with_tokio_is_as_natively() {
    let Some(project) = Project::new("crates/cli/tests/toolchain/programs/rust") else { return };
    project.run("cargo build; thinwall cargo build");
    project.compare("target/debug/program", "target/wasm32-unknown-linux-musl/debug/program", 101);
    let message =
        project.fail("cargo new old; cd old; cargo add libc@=0.2.183; thinwall cargo build");
    assert!(message.contains("cargo update libc"), "{message}");
}
