//! Native children of a confined guest, which only Landlock can keep to its mounts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use thinwall::kernel::NativeRefusal;
use thinwall::{Command, Errno, Isolation, Mount, Stdio, Syscall};
use thinwall_tests::{alone, can_run, forbid_syscall, landlock_level, mock_landlock_level};

use crate::remote::{self, Remote};
use crate::tree::folder;

/// A guest that has the host's programs, and `work` as its working directory.
fn with_programs(work: &Path) -> Command {
    let mut command = remote::command(Isolation::Process);
    for system in ["/bin", "/lib", "/lib64", "/usr"].into_iter().filter(|it| Path::new(it).exists())
    {
        command.mount(Mount::dir(system, system).read_only());
    }
    fs::write(work.join("script"), "#!/bin/sh\ncat input; cat ../canary; echo done > output")
        .unwrap();
    fs::set_permissions(work.join("script"), PermissionsExt::from_mode(0o755)).unwrap();
    command.mount(Mount::dir(work, "/work")).current_dir("/work").stdout(Stdio::piped()).clone()
}

#[test]
fn a_native_child_works_in_the_mounts_and_nowhere_else() {
    if can_run(landlock_level() >= 1, "Landlock") {
        let top = folder(&["work/", "work/input = text", "canary = secret"]);
        let mut guest = Remote::start(&with_programs(&top.path().join("work")));
        assert_eq!(guest.call(Syscall::execve, &[&"/work/script"]), Err(Errno::ECHILD));
        assert_eq!(guest.finish().stdout, b"text");
        assert_eq!(fs::read(top.path().join("work/output")).unwrap(), b"done\n");
    }
}

fn refusal_in_child(command: &Command) -> (Option<NativeRefusal>, String) {
    let mut guest = Remote::start(command);
    guest.in_child(|guest| {
        assert_eq!(guest.call(Syscall::execve, &[&"script"]), Err(Errno::EACCES))
    });
    let status = guest.finish().status;
    (status.usage().refusals().native_program(), status.to_string())
}

#[test]
fn it_is_refused_with_the_reason_where_landlock_cannot_keep_the_mounts() {
    let work = folder(&["config/"]);
    let (config, command) = (work.path().join("config"), || with_programs(work.path()));
    let (reason, status) =
        refusal_in_child(command().mount(Mount::dir(&config, "/config").read_only()));
    assert!(
        reason == Some(NativeRefusal::ReadOnlyMount) && status.contains("side by side"),
        "{status}"
    );
    let (reason, _) = refusal_in_child(command().protect(work.path().join("no/cache")));
    assert_eq!(reason, Some(NativeRefusal::Protected));
}

#[test]
fn it_is_refused_without_landlock() {
    alone(|| {
        forbid_syscall(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        let work = folder(&[]);
        let (reason, status) = refusal_in_child(&with_programs(work.path()));
        assert!(
            reason == Some(NativeRefusal::NoLandlock) && status.contains("Landlock is missing"),
            "{status}"
        );
    });
}

#[test]
fn with_the_first_landlock_a_guest_moves_files_and_its_native_child_is_confined() {
    alone(|| {
        if can_run(landlock_level() >= 1, "Landlock") {
            mock_landlock_level(1);
            assert_eq!(landlock_level(), 1);
            let top = folder(&["work/", "work/from/", "work/from/input = text", "canary = secret"]);
            let mut guest = Remote::start(&with_programs(&top.path().join("work")));
            assert_eq!(guest.call(Syscall::rename, &[&"from/input", &"input"]), Ok(0));
            assert_eq!(guest.call(Syscall::execve, &[&"script"]), Err(Errno::ECHILD));
            assert_eq!(guest.finish().stdout, b"text");
        }
    });
}
