//! Overlays. `namespace` compares their calls with overlayfs's.

use std::path::PathBuf;

use thinwall::abi::consts::*;
use thinwall::{Isolation, Limit, Mount, Scratch, Syscall};

use crate::actors::KINDS;
use crate::remote::{self, Remote};
use crate::root::names;
use crate::tar::tar_of;
use crate::tree::{folder, snapshot};

const TREE: [&str; 5] = ["etc/", "etc/old = old", "etc/kept = kept", "gone/", "gone/file = "];

#[test]
fn changes_go_to_the_scratch_and_the_next_run_sees_them() {
    let (tar, host) = (tar_of(&TREE), folder(&TREE));
    let before = snapshot(host.path());
    for (kind, lower) in KINDS
        .into_iter()
        .flat_map(|kind| [(kind, Mount::tar(&tar, "/o")), (kind, Mount::dir(&host, "/o"))])
    {
        let (scratch, mut command) = (Scratch::new(100, 10).unwrap(), kind.command());
        let mut guest = kind.start(command.mount(lower.overlaid(&scratch)), "/o");
        guest.create("etc/old").and_then(|file| guest.write(file, &[b"c"])).unwrap();
        guest.rename("etc/old", "new").and_then(|()| guest.unlink("gone/file")).unwrap();

        let mut next = kind.start(&command, "/o");
        assert_eq!(
            [".", "etc", "gone"].map(|it| names(&mut next, it)),
            ["etc gone new", "kept", ""]
        );
        assert_eq!((next.cat("new"), next.cat("etc/old")), (Ok(b"cld".into()), Err("ENOENT")));
        assert_eq!(scratch.files().unwrap(), [PathBuf::from("new")]);
    }
    assert_eq!(snapshot(host.path()), before);
}

#[test]
fn a_copy_that_does_not_fit_changes_nothing() {
    for kind in KINDS {
        let scratch = Scratch::new(3, 10).unwrap();
        let mut guest =
            kind.start(kind.command().mount(Mount::overlay(&tar_of(&TREE), &scratch, "/o")), "/o");
        assert_eq!(
            [guest.create("etc/kept").map(drop), guest.rename("etc/kept", "new")],
            [Err("ENOSPC"); 2]
        );
        assert_eq!(
            (guest.cat("etc/kept").unwrap(), scratch.files().unwrap().len()),
            (b"kept".into(), 0)
        );
        assert!(guest.finish().1.hit(Limit::Scratch));
    }
}

#[test]
fn a_child_and_its_parent_have_one_overlay() {
    let scratch = Scratch::new(100, 10).unwrap();
    let mut command = remote::command(Isolation::Process);
    let mut guest = Remote::start(
        command.mount(Mount::overlay(&tar_of(&TREE), &scratch, "/")).current_dir("/etc"),
    );
    guest.in_child(|guest| {
        guest.call(Syscall::rename, &[&"old", &"new"]).unwrap();
        guest.call(Syscall::truncate, &[&"kept", &1]).unwrap();
    });
    assert_eq!(
        ["old", "new", "kept"].map(|it| guest.cat(it).ok()),
        [None, Some("old".into()), Some("k".into())]
    );

    // A descriptor from before the copy follows it as far as attributes go.
    let (file, room) = (guest.open("/gone/file", O_RDONLY).unwrap(), guest.room(144));
    guest.call(Syscall::fchmod, &[&file, &0o600]).unwrap();
    guest.call(Syscall::fstat, &[&file, &room]).unwrap();
    assert_eq!(guest.load(room + 24, 2), 0o100600_u16.to_le_bytes());
}
