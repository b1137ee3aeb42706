//! The trace layer.

use thinwall::Syscall;
use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::layers::Trace;
use thinwall_tests::{Puppet, Recorder, Stage};

fn trace(script: impl FnOnce(&mut Puppet<'_, '_>) + Send + 'static) -> String {
    let (recorder, folder) = (Recorder::default(), tempfile::tempdir().unwrap());
    let mut kernel = Kernel::builder();
    kernel.current_dir(&folder).layer(Trace::new(recorder.clone()));
    Stage::usual().try_run(&kernel, script).0.unwrap();
    recorder.text()
}

#[test]
fn lines_read_as_those_of_strace() {
    let text = trace(|guest| {
        let fd = guest.open("notes", O_RDWR | O_CREAT).unwrap();
        let (data, room) = (guest.put(&[b'x'; 40]), guest.put(&[0; 200]));
        let (iovecs, polled) =
            (guest.words(&[room, 2, room, 50]), guest.words(&[fd, POLLIN.into()]));
        let address = guest.put(&[2, 0, 0, 80, 127, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        let calls: [(Syscall, &[i64]); 12] = [
            (Syscall::write, &[fd, data, 40]),
            (Syscall::pread64, &[fd, room, 200, 37]),
            (Syscall::preadv, &[fd, iovecs, 2, 35]),
            (Syscall::fstat, &[fd, room]),
            (Syscall::fcntl, &[fd, F_SETFL.into(), O_APPEND.into()]),
            (Syscall::ioctl, &[fd, 0x1234, room]),
            (Syscall::poll, &[polled, 1, 0]),
            (Syscall::connect, &[fd, address, 16]),
            (Syscall::mmap, &[0, 4096, PROT_READ.into(), MAP_SHARED.into(), fd]),
            (Syscall::unlink, &[0xffff_fff0]),
            (Syscall::mount, &[]),
            (Syscall::exit_group, &[3]),
        ];
        calls.into_iter().for_each(|(syscall, args)| drop(guest.try_call(syscall, args)));
    });
    let expected = r#"openat(AT_FDCWD, "notes", O_RDWR|O_CREAT, 0600) = 0
write(0, "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"..., 40) = 40
pread64(0, "xxx", 200, 37) = 3
preadv(0, [{iov_base="xx", iov_len=2}, {iov_base="xxx", iov_len=50}], 2, 35, 0) = 5
fstat(0, {st_mode=S_IFREG|0600, st_size=40, ...}) = 0
fcntl(0, F_SETFL, O_RDONLY|O_APPEND) = 0
ioctl(0, 0x1234) = -1 ENOTTY (Inappropriate ioctl for device)
ppoll([{fd=0, events=POLLIN, revents=POLLIN}], 1, {tv_sec=0, tv_nsec=0}, NULL, 8) = 1
connect(0, {sa_family=AF_INET, sin_port=htons(80), sin_addr="127.0.0.1"}, 16) = -1 ENOTSOCK (Socket operation on non-socket)
mmap(NULL, 4096, PROT_READ, MAP_SHARED, 0, 0) = 0x10000
unlinkat(AT_FDCWD, 0xfffffff0, 0) = -1 EFAULT (Bad address)
mount(...) = -1 ENOSYS (Function not implemented)
exit_group(3) = ?
+++ exited with 3 +++
"#;
    assert_eq!(text, expected);
}

#[test]
fn guest_text_stays_text() {
    let text = trace(|guest| {
        guest.open("a\"\\\n\x1b[2J\u{202e}", O_RDONLY).unwrap_err();
        let every_byte = guest.put(&(0..=255).collect::<Vec<u8>>());
        for start in (0..256).step_by(32) {
            guest.call(Syscall::write, &[9, every_byte + start, 32]).unwrap_err();
        }
    });
    assert!(
        text.starts_with(r#"openat(AT_FDCWD, "a\"\\\n\033[2J\342\200\256", O_RDONLY) = -1 ENOENT"#),
        "{text}"
    );
    assert_eq!(text.lines().count(), 9);
    assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')));
}
