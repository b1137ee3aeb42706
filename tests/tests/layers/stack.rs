//! All layers at once, and a layer of the embedder's that owns descriptors.

use std::fs::File;
use std::io::{Seek, Write};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use thinwall::layers::{Fault, Faults, Policy, Profiler, Recorder, Trace};
use thinwall::{Call, Errno, Isolation, Layer, Mount, Next, Scratch, Syscall, SyscallSet, Tar};

use crate::actors::KINDS;
use crate::remote::{self, Remote};
use crate::tree::folder;

#[test]
fn each_layer_sees_what_those_before_it_pass_on() {
    for kind in KINDS {
        let (scratch, log) = (Scratch::new(6, 10).unwrap(), thinwall_tests::Recorder::default());
        let mut command = kind.command();
        command
            .layer(crate::wasm::meddler())
            .layer(Profiler::new())
            .layer(Policy::allow_all().deny("mkdir"))
            .layer(Recorder::new())
            .layer(Faults::seeded(0).with(Fault::error("write", Errno::EIO).at_most(1)))
            .layer(Trace::new(log.clone()).only("write,mkdir"))
            .mount(Mount::scratch(&scratch, "/work"))
            .mount(Mount::tar(
                &Tar::builder().file("b", "from the tar").build().unwrap(),
                "/work/tar",
            ));
        let mut guest = kind.start(&command, "/work");
        let file = guest.create("a").unwrap();
        assert_eq!(
            [(); 4].map(|()| guest.write(file, &[b"12345678"])),
            [Err("EIO"), Ok(4), Ok(2), Err("ENOSPC")]
        );
        assert_eq!(guest.mkdir("new"), Err("EPERM"));
        match guest.linux() {
            Some(guest) => assert_eq!(guest.cat("/work/tar/a").unwrap(), "from the tar"),
            None => {
                let crate::actors::Actor::Wasi(guest) = &mut guest else { unreachable!() };
                let file = guest.get("path_open", &[&4, &0, &"a", &0, &2, &0, &0]).unwrap();
                assert_eq!(guest.read(file).unwrap(), "from the tar");
            }
        }

        let (layers, usage) = guest.finish();
        assert_eq!(scratch.read("b").unwrap(), b"123412");
        let syscalls = layers.get::<Profiler>().unwrap().profile("", usage).syscalls;
        assert_eq!(
            (syscalls["write"].count, syscalls["write"].errors, syscalls["mkdirat"].count),
            (4, 2, 1)
        );
        let recorded = layers.get::<Recorder>().unwrap().policy().to_toml();
        assert!(recorded.contains("\"write\"") && !recorded.contains("mkdirat"));
        assert_eq!(
            log.text().lines().map(|it| it.contains("\"1234\", 4)")).collect::<Vec<_>>(),
            [true; 3]
        );
    }
}

/// Serves one name from memory, as a file that cannot seek.
struct Motd;

impl Layer for Motd {
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        [Syscall::openat, Syscall::lseek].into()
    }

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        if let Some(errno) =
            call.int("fd").and_then(|fd| call.attached::<Errno>(fd.try_into().ok()?))
        {
            return Err(*errno);
        } else if !call.paths().any(|path| path.ends_with("motd")) {
            return next.run(call);
        }
        let mut file = File::from(memfd_create("motd", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(b"from memory").and_then(|()| file.rewind()).unwrap();
        call.install(file.into(), false, Arc::new(Errno::ESPIPE)).map(i64::from)
    }
}

#[test]
fn a_layer_can_own_descriptors_and_inherit_the_rest() {
    let folder = folder(&["file = on disk"]);
    for kind in &KINDS[..2] {
        let mut guest = kind.start_in(&folder, |it| it.layer(Motd));
        let own = guest.open("motd").unwrap();
        assert_eq!(
            (guest.seek(own, 1), guest.read(own, 99).unwrap()),
            (Err("ESPIPE"), b"from memory".into())
        );
        guest.close(own).unwrap();
        // The number is used again, without what was attached.
        let other = guest.open("file").unwrap();
        assert_eq!((other, guest.seek(other, 1)), (own, Ok(())));
    }
    let error = Remote::try_start(remote::command(Isolation::Process).layer(Motd)).err().unwrap();
    assert!(
        error
            .to_string()
            .contains("your own layers and host functions cannot go to another process")
    );
}
