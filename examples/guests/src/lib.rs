//! `tools.wasm`: two small Linux programs in one guest, chosen by the first
//! argument.
//!
//! - `hello [NAME]` greets, and says which kernel and directory it runs in.
//! - `cat [FILE]...` copies the files, or standard input, to standard output.
#![no_std]

use core::ffi::CStr;
use core::fmt;

use thinwall_abi::Errno;
use thinwall_abi::consts::{AT_FDCWD, O_RDONLY};
use thinwall_guest_rt::{args, entry, eprintln, println, sys, write_all};

const STDIN: i64 = 0;
const STDOUT: i32 = 1;

entry!(main);

/// Runs the tool that the first argument names, and gives its exit status.
pub fn main() -> i32 {
    let mut args = args().skip(1);
    match args.next().map(CStr::to_bytes) {
        Some(b"hello") => report("hello", hello(args.next().unwrap_or(c"world"))),
        Some(b"cat") => cat(args),
        _ => {
            eprintln!("usage: tools.wasm hello [NAME]\n       tools.wasm cat [FILE]...");
            2
        }
    }
}

fn hello(name: &CStr) -> Result<(), Errno> {
    println!("Hello, {}!", text(name.to_bytes()));

    // `struct utsname` is six strings of 65 bytes.
    let mut utsname = [[0_u8; 65]; 6];
    Errno::from_result(sys!(uname(&mut utsname)))?;
    let [sysname, _nodename, release, ..] = &utsname;

    let mut cwd = [0_u8; 4096];
    Errno::from_result(sys!(getcwd(&mut cwd, cwd.len())))?;

    println!("I am WebAssembly on {} {}, in {}.", text(sysname), text(release), text(&cwd));
    Ok(())
}

fn cat(paths: impl Iterator<Item = &'static CStr>) -> i32 {
    // Like cat(1), carry on after a file that fails.
    paths
        .map(|path| report(format_args!("cat: {}", text(path.to_bytes())), print_file(path)))
        .max()
        .unwrap_or_else(|| report("cat: standard input", print_rest(STDIN)))
}

fn print_file(path: &CStr) -> Result<(), Errno> {
    let fd = Errno::from_result(sys!(openat(AT_FDCWD, path, O_RDONLY, 0)))?;
    let result = print_rest(fd);
    sys!(close(fd));
    result
}

fn print_rest(fd: i64) -> Result<(), Errno> {
    let mut buffer = [0_u8; 16 * 1024];
    loop {
        let count = Errno::from_result(sys!(read(fd, &mut buffer, buffer.len())))?;
        match usize::try_from(count) {
            Ok(count @ 1..) => write_all(STDOUT, &buffer[..count])?,
            _ => return Ok(()),
        }
    }
}

/// Turns a result into an exit status, and explains a failure.
fn report(subject: impl fmt::Display, result: Result<(), Errno>) -> i32 {
    let Err(errno) = result else { return 0 };
    eprintln!("{subject}: failed with {errno} (errno {})", errno.number());
    1
}

/// Shows the bytes before the first NUL.
fn text(bytes: &[u8]) -> &str {
    let string = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    str::from_utf8(string).unwrap_or("(not UTF-8)")
}
