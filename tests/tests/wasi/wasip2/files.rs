//! Mounts, limits and layers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::{fs, thread};

use rustix::fs::{CWD, Mode, mkfifoat};
use thinwall::layers::{Fault, Faults, Trace};
use thinwall::{Limit, Mount, Tar};
use thinwall_tests::Recorder;

use super::{output, pattern, printed, scenario};
use crate::tree::{folder, snapshot};

const TREE: [&str; 3] = ["file = text", "sub/", "sub/inner = more"];

#[test]
fn a_read_only_mount_refuses_every_change() {
    let folder = folder(&TREE);
    let before = snapshot(folder.path());
    let mount = || Mount::dir(&folder, "/");
    assert_eq!(printed(scenario(&["changes"]).mount(mount().read_only())), "read-only false\n");
    assert_eq!(snapshot(folder.path()), before);
    assert_eq!(printed(scenario(&["changes"]).mount(mount())), "ok true\n");
}

#[test]
fn an_archive_can_be_listed_and_read() {
    let large = pattern(300_000);
    let tar = Tar::builder().file("file", &*large).file("sub/inner", "more").build().unwrap();
    let run = |args| output(scenario(args).mount(Mount::tar(&tar, "/")));
    assert!(run(&["print", "/file"]) == large);
    assert_eq!(run(&["changes"]), b"read-only false\n");
    assert!(
        run(&["list"])
            .starts_with(b"file DescriptorType::RegularFile, sub DescriptorType::Directory;")
    );
}

#[test]
fn a_name_that_is_not_text_is_an_error_and_the_listing_goes_on() {
    let folder = folder(&["a = ", "z -> a"]);
    fs::write(folder.path().join(OsStr::from_bytes(b"m\xff")), "").unwrap();
    assert_eq!(
        printed(scenario(&["list"]).mount(Mount::dir(&folder, "/data"))),
        "a DescriptorType::RegularFile, illegal-byte-sequence, z DescriptorType::SymbolicLink; /data /dev\n"
    );
}

#[test]
fn a_named_pipe_is_read_without_offsets() {
    let folder = folder(&[]);
    let path = folder.path().join("pipe");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let writer = thread::spawn(move || fs::write(path, pattern(200_000)));
    assert!(
        output(scenario(&["print", "/pipe"]).mount(Mount::dir(&folder, "/"))) == pattern(200_000)
    );
    writer.join().unwrap().unwrap();
}

#[test]
fn a_named_pipe_permits_only_what_it_has_room_for_and_a_flush_waits_for_no_more() {
    let folder = folder(&[]);
    mkfifoat(CWD, folder.path().join("pipe"), Mode::RWXU).unwrap();
    assert_eq!(printed(scenario(&["fill", "pipe"]).mount(Mount::dir(&folder, "/"))), "");
}

#[test]
fn a_file_counts_towards_the_limit_until_its_streams_are_dropped() {
    let folder = folder(&TREE);
    let output = scenario(&["open-all"])
        .mount(Mount::dir(&folder, "/data"))
        .max_descriptors(14)
        .output()
        .unwrap();
    // The three streams and the mount count too.
    assert_eq!(output.stdout, b"10 0 10\n");
    assert!(output.status.usage().hit(Limit::Descriptors));
}

#[test]
fn layers_see_the_syscalls_and_can_shorten_them() {
    let (folder, log) = (folder(&TREE), Recorder::default());
    let mut command = scenario(&["print", "/sub/inner"]);
    command.mount(Mount::dir(&folder, "/"));
    assert_eq!(printed(command.clone().layer(Trace::new(log.clone()))), "more");
    let trace = log.text();
    for call in [r#"openat(3, "sub/inner""#, r#"pread64("#, r#"write(1, "more", 4) = 4"#] {
        assert!(trace.contains(call), "{trace}");
    }

    fs::write(folder.path().join("sub/inner"), pattern(300_000)).unwrap();
    let faults = Faults::seeded(1).with(Fault::short("write,pread64"));
    assert!(output(command.layer(faults)) == pattern(300_000));
}
