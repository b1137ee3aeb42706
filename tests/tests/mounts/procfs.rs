//! `/proc/self` describes the guest, whether or not it is confined.

use std::fs::{self, File};

use thinwall::abi::consts::*;
use thinwall::{Errno, Mount, Syscall};

use crate::actors::{Actor, LINUX};
use crate::guest::RUNTIME;
use crate::remote::{self, Remote};
use crate::root::names;
use crate::tar::cwd;
use crate::tree::folder;

#[test]
fn it_has_the_guests_descriptors_program_arguments_and_mappings() {
    let host = folder(&["file = text", &format!("app.wat = {}", remote::module())]);
    let top = host.path().canonicalize().unwrap();
    let program = RUNTIME.load(top.join("app.wat")).unwrap();
    for (isolation, mounts) in
        LINUX.into_iter().flat_map(|it| (0..3).map(move |mounts| (it, mounts)))
    {
        let mut command = program.command();
        command
            .linux(isolation)
            .arg0("app")
            .arg("a b")
            .fd(40, File::open(top.join("file")).unwrap());
        match mounts {
            0 => &mut command,
            1 => command.mount(Mount::dir(&top, "/app")),
            _ => command.mount(Mount::dir("/", "/").read_only()),
        };
        let at = if mounts == 1 { "/app" } else { top.to_str().unwrap() };
        let mut guest = Actor::Linux(Remote::start(&command), "/".into());
        for way in ["proc/self/fd", "dev/fd", "proc/thread-self/fdinfo", "proc/./self/../self/fd"] {
            assert_eq!(names(&mut guest, way), "0 1 2 3 40 99", "{way} with {mounts}");
        }
        let links = ["proc/self/fd/40", "proc/self/exe"]
            .map(|it| String::from_utf8(guest.readlink(it).unwrap()).unwrap());
        assert_eq!(links, [format!("{at}/file"), format!("{at}/app.wat")]);
        assert_eq!(guest.cat("proc/self/exe").unwrap(), fs::read(top.join("app.wat")).unwrap());
        assert_eq!(guest.cat("proc/self/cmdline").unwrap(), b"app\0a b\0");

        let guest = guest.linux().unwrap();
        guest.call(Syscall::lseek, &[&40, &3, &SEEK_SET]).unwrap();
        guest.call(Syscall::fcntl, &[&40, &F_SETFD, &FD_CLOEXEC]).unwrap();
        assert!(
            guest.cat("/proc/self/fdinfo/40").unwrap().starts_with("pos:\t3\nflags:\t02100000\n")
        );
        let page = guest
            .call(Syscall::mmap, &[&0, &4096, &PROT_READ, &(MAP_PRIVATE | MAP_ANONYMOUS), &-1])
            .unwrap();
        let maps = guest.cat("/proc/self/maps").unwrap();
        assert!(
            maps.starts_with("00000000-")
                && maps.contains(&format!("{page:08x}-{:08x} r--p", page + 4096)),
            "{maps}"
        );

        let flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
        guest.call(Syscall::mmap, &[&0xf_0000, &8192, &PROT_EXEC, &flags, &-1]).unwrap();
        // For the host, this splits the mapping.
        guest.call(Syscall::madvise, &[&0xf_0000, &4096, &MADV_DONTDUMP]).unwrap();
        let usage = guest.cat("/proc/self/smaps").unwrap();
        let entry = usage.split_once("000f0000-000f2000 --xs").expect(&usage).1;
        assert!(usage.starts_with("00000000-") && entry.lines().nth(1).unwrap().ends_with(" 8 kB"));

        guest.call(Syscall::chdir, &[&"/dev/fd"]).unwrap();
        assert_eq!(cwd(guest), format!("/proc/{}/fd", guest.call(Syscall::getpid, &[]).unwrap()));
        assert_eq!([guest.cat("40"), guest.cat("41")], [Ok("text".into()), Err(Errno::ENOENT)]);
        guest.call(Syscall::chdir, &[&".."]).unwrap();
        assert_eq!(guest.call(Syscall::access, &[&"fd/40", &R_OK]), Ok(0));
    }
}
