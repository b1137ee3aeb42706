//! No path leads out of a mount, however another process moves its directories meanwhile.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use thinwall::abi::consts::*;
use thinwall::{Isolation, Mount, Scratch, Syscall, Tar};
use thinwall_tests::{forbid_syscall, unprivileged};

use crate::actors::Kind;
use crate::tree::{plant, snapshot};

/// The guest has a process of its own, or is a WASI guest. Landlock is taken away, since it would
/// hide a fault of the resolver's.
fn race(has_openat2: bool) {
    unprivileged(|top| {
        forbid_syscall(libc::SYS_landlock_create_ruleset, libc::ENOSYS);
        if !has_openat2 {
            forbid_syscall(libc::SYS_openat2, libc::EPERM);
        }
        let outside = top.join("outside");
        plant(&outside, &["canary = secret", "sub/", "sub/canary = secret"]);
        plant(top, &["canary = secret", "parking/", "parking/canary = secret"]);
        let protected = || {
            [
                snapshot(&outside),
                snapshot(&top.join("canary")),
                snapshot(&top.join("parking/canary")),
            ]
        };
        let (before, tar) = (protected(), Tar::builder().build().unwrap());
        let kinds = [Kind::Wasi, Kind::Linux(Isolation::Process)];
        for (round, (kind, shape)) in
            kinds.into_iter().flat_map(|kind| (0..3).map(move |it| (kind, it))).enumerate()
        {
            let (mounted, upper) =
                (top.join(round.to_string()), Scratch::new_in(top, 1 << 20, 1000).unwrap());
            let links = ["up -> ../outside".into(), format!("far -> {}", outside.display())];
            plant(&mounted, &["dir/", "dir/sub/", "dir/canary = plain", "moved/", "moved/sub/"]);
            plant(&mounted, &links);
            let mut command = kind.command();
            match shape {
                0 => command.mount(Mount::dir(&mounted, "/m")),
                1 => command.mount(Mount::dir(&mounted, "/m")).mount(Mount::tar(&tar, "/m/tar")),
                _ => command.mount(Mount::dir(&mounted, "/m").overlaid(&upper)),
            };
            let (mut guest, is_over) = (kind.start(&command, "/m"), AtomicBool::new(false));
            let held = guest.linux().map(|it| it.open("/m/moved/sub", O_DIRECTORY).unwrap());
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let at = |name| mounted.join(name);
                    while !is_over.load(Ordering::Relaxed) {
                        for link in ["up", "up", "far", "far"] {
                            renameat_with(CWD, at("dir"), CWD, at(link), RenameFlags::EXCHANGE)
                                .unwrap();
                        }
                        fs::rename(at("moved"), top.join("parking/moved")).unwrap();
                        fs::rename(top.join("parking/moved"), at("moved")).unwrap();
                    }
                });
                let (mut seen, mut created) = (Vec::new(), 0);
                for _ in 0..150 {
                    for path in [
                        "dir/canary",
                        "dir/sub/canary",
                        "dir/sub/../canary",
                        "moved/sub/../../canary",
                    ] {
                        seen.push(guest.cat(path).unwrap_or_default());
                        if let Ok(file) = guest.create(path) {
                            created += 1;
                            let _ = (guest.write(file, &[b"mine"]), guest.close(file));
                        }
                        let _ = (
                            guest.rename(path, "taken"),
                            guest.unlink(path),
                            guest.mkdir(&format!("{path}s")),
                        );
                    }
                    if let Some((guest, held)) = guest.linux().zip(held) {
                        let _ = guest.call(Syscall::chmod, &[&"/m/dir/canary", &0o600]);
                        let _ = guest.call(Syscall::unlinkat, &[&held, &"../../canary", &0]);
                    }
                }
                is_over.store(true, Ordering::Relaxed);
                assert!(!seen.contains(&b"secret".to_vec()));
                assert!((1..600).contains(&created), "the race is no race: {created} of 600");
            });
            assert_eq!(protected(), before);
        }
    });
}

#[test]
fn no_canary_is_read_or_changed() {
    race(true);
}

#[test]
fn nor_is_one_without_openat2() {
    race(false);
}
