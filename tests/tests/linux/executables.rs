//! Modules behind a `#!` line, and the environment that they get.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use thinwall::abi::MAX_SHEBANG;
use thinwall::{Inspection, Isolation, Runtime, Syscall, Target};
use thinwall_tests::{TOOLS, command};

/// Prints its arguments and its variables, each with its NUL, and then where `/proc/self/exe` leads.
const PRINT: &str = r#"(module
    (import "wali" "__cl_get_argc" (func $argc (result i32)))
    (import "wali" "__cl_get_argv_len" (func $len (param i32) (result i32)))
    (import "wali" "__cl_copy_argv" (func $copy (param i32 i32)))
    (import "wali" "__get_environ_size" (func $size (result i32)))
    (import "wali" "__copy_environ" (func $environ (param i32) (result i32)))
    (import "wali" "SYS_readlink" (func $readlink (param i32 i32 i32) (result i32)))
    (import "wali" "SYS_write" (func $write (param i32 i32 i32)))
    (memory (export "memory") 1) (data (i32.const 8) "/proc/self/exe")
    (func $print (param i32) (call $write (i32.const 1) (i32.const 64) (local.get 0)))
    (func (export "_start") (local $n i32)
        (loop $next
            (call $copy (i32.const 64) (local.get $n))
            (call $print (i32.add (call $len (local.get $n)) (i32.const 1)))
            (local.tee $n (i32.add (local.get $n) (i32.const 1)))
            (br_if $next (i32.lt_u (call $argc))))
        (if (call $environ (i32.const 64)) (then unreachable))
        (call $print (call $size))
        (call $print (call $readlink (i32.const 8) (i32.const 64) (i32.const 4096)))))"#;

/// Executes `next` under the name `zero`, with a variable of two lines.
const EXECUTE: &str = r#"(module
    (import "wali" "SYS_execve" (func $execve (param i32 i32 i32) (result i32)))
    (import "wali" "SYS_exit" (func $exit (param i32)))
    (memory (export "memory") 1)
    (data (i32.const 8) "\45\00\00\00\00\00\00\00\4a") (data (i32.const 64) "next\00zero\00A=1\n2")
    (func (export "_start") (call $exit (i32.sub (i32.const 0)
        (call $execve (i32.const 64) (i32.const 8) (i32.const 16))))))"#;

/// `module` behind a line of `len` bytes, whose interpreter does not exist.
fn behind_line(len: usize, module: &[u8]) -> Vec<u8> {
    [format!("{:<1$}\n", "#!/missing", len - 1).as_bytes(), module].concat()
}

fn write_executable(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::write(path, bytes).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn a_variable_can_have_a_newline() {
    for isolation in [Isolation::Thread, Isolation::Process] {
        let mut print = command(PRINT);
        print.linux(isolation).arg0("zero").envs([("A", "1\n2"), ("B", "")]);
        // The module has no file, so it ends by printing a length that Linux refuses.
        assert_eq!(print.output().unwrap().stdout, b"zero\0A=1\n2\0B=\0");
    }
}

#[test]
fn execve_loads_the_module_behind_a_line() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let (next, print) = (folder.join("next"), folder.join("print"));
    let module = wat::parse_str(PRINT).unwrap();
    let execute =
        || command(EXECUTE).linux(Isolation::Process).current_dir(&folder).output().unwrap();
    let printed = || String::from_utf8(execute().stdout).unwrap();

    write_executable(&next, behind_line(MAX_SHEBANG, &module));
    assert_eq!(printed(), format!("zero\0A=1\n2\0{}", next.display()));

    write_executable(&next, behind_line(MAX_SHEBANG + 1, &module));
    assert_eq!(execute().status.code(), Some(libc::ENOENT));

    write_executable(&print, behind_line(20, &module));
    write_executable(&next, "#!print -x\n");
    assert_eq!(printed(), format!("print\0-x\0next\0A=1\n2\0{}", print.display()));
}

#[test]
fn whatever_takes_a_module_takes_one_behind_a_line() {
    let cache = tempfile::tempdir().unwrap();
    let mut options = Runtime::builder();
    let runtime = options.cache_dir(cache.path().join("cache")).build().unwrap();
    for len in [20, MAX_SHEBANG] {
        let mut hello = runtime.load_bytes(behind_line(len, TOOLS)).unwrap().command();
        assert!(hello.linux(Isolation::Thread).arg("hello").output().unwrap().status.success());
    }
    assert_eq!(fs::read_dir(cache.path().join("cache")).unwrap().count(), 1);

    let executable = behind_line(20, TOOLS);
    assert!(Inspection::of_bytes(&executable).unwrap().syscalls().contains(Syscall::write));
    let precompile = |bytes| options.precompile_bytes(&Target::default(), bytes).unwrap();
    assert!(precompile(&executable[..]) == precompile(TOOLS));
    let layer =
        wat::parse_str(r#"(module (memory (export "memory") 1) (func (export "env#f")))"#).unwrap();
    runtime.load_layer_bytes(behind_line(20, &layer)).unwrap();

    for script in [behind_line(MAX_SHEBANG + 1, TOOLS), behind_line(20, b"(module)")] {
        let error = runtime.load_bytes(script).unwrap_err().to_string();
        assert!(error.contains("it is a script"), "{error}");
    }
}
