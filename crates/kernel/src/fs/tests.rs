use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::fstat;
use thinwall_abi::Errno;
use thinwall_abi::consts::{AT_FDCWD, F_GETLK, F_SETLK};

use super::*;
use crate::fd::tests::map;
use crate::sys::{StopWord, UNLOCK, WRITE_LOCK, flock_range};

struct Blank;

impl Describe for Blank {
    fn smaps(&self, _: &str) -> String {
        String::new()
    }

    fn cmdline(&self) -> Vec<u8> {
        Vec::new()
    }

    fn maps(&self) -> String {
        String::new()
    }
}

#[test]
fn a_path_leads_to_the_guests_descriptors_and_never_to_the_hosts() {
    let (fds, stop) = (map(16), StopWord::default());
    let (files, meter) = (Files::default(), Arc::default());
    let guests = thinwall_os::memfd("guests").unwrap();
    let hosts = rustix::io::fcntl_dupfd_cloexec(&guests, 100).unwrap();
    let inode = fstat(&guests).unwrap().st_ino;
    // The host has a descriptor 2 as well.
    fds.replace(2, guests.into(), false).unwrap();
    let find = |path: &str| {
        let fds = fds.view_without_held();
        let resolver = Resolver { files: &files, fds, stop: &stop, meter: &meter, guest: &Blank };
        let file = resolver.file(AT_FDCWD, path.as_bytes(), Rules::FOLLOW);
        file.map(|file| resolver.stat(&file).unwrap().st_ino)
    };
    assert_eq!(
        ["/dev/fd/2", "/proc/self/fd/2", "//proc/./self/fd/../fd/2"].map(find),
        [Ok(inode); 3]
    );
    assert_eq!(find("/dev/fd/4"), Err(Errno::ENOENT));
    assert_eq!(find(&format!("/proc/self/./fd/{}", hosts.as_raw_fd())), Err(Errno::ENOENT));
    let parents = format!("/proc/{}/cwd", std::os::unix::process::parent_id());
    assert_eq!(find(&parents), Err(Errno::ELOOP));
}

#[test]
fn a_file_that_exposes_memory_is_refused() {
    let check = |path| proc_guard::check_opened(File::open(path).unwrap().as_fd());
    assert_eq!(["/proc/self/mem", "/proc/self/environ"].map(check), [Err(Errno::EACCES); 2]);
    assert_eq!(["/proc/self/status", "/dev/null"].map(check), [Ok(true), Ok(false)]);
}

#[test]
fn two_guests_in_one_process_exclude_each_other_until_one_closes_the_file() {
    let file = thinwall_os::memfd("locked").unwrap();
    let [first, second] = [(); 2].map(|()| {
        let fds = map(16);
        fds.replace(0, file.try_clone().unwrap().into(), false).unwrap();
        (fds, Locks::default())
    });
    let ask = |(fds, locks): &(crate::fd::FdMap, Locks), command| {
        let asked = Ok(flock_range(WRITE_LOCK, 0, 0));
        locks
            .fcntl(&StopWord::default(), fds.view_without_held(), 0, command, asked)
            .map(|it| it.l_type)
    };
    assert_eq!([ask(&first, F_SETLK), ask(&first, F_GETLK)], [Ok(WRITE_LOCK), Ok(UNLOCK)]);
    assert_eq!(
        [ask(&second, F_SETLK), ask(&second, F_GETLK)],
        [Err(Errno::EAGAIN), Ok(WRITE_LOCK)]
    );
    first.1.release_file_of(&first.0, 0);
    assert_eq!(ask(&second, F_SETLK), Ok(WRITE_LOCK));
}
