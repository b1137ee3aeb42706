//! The layer as a module: what it can call, what a guest can see of it, and its syscalls.

use std::mem;
use std::sync::Mutex;

use thinwall::wasi::MODULE_BYTES;
use thinwall::{Call, Errno, Error, Layer, Mount, Next, Syscall, SyscallSet};
use wasmparser::{Parser, Payload};

use crate::guest::{Guest, MEMORY, ROOT, RUNTIME, puppet};
use crate::preview1::*;
use crate::tree::folder;

/// The modules and names of the layer's imports, and the names of its exports.
fn interface() -> (Vec<(&'static str, &'static str)>, Vec<&'static str>) {
    let (mut imports, mut exports) = (Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(MODULE_BYTES) {
        match payload.unwrap() {
            Payload::ImportSection(section) => {
                imports.extend(section.into_imports().flatten().map(|it| (it.module, it.name)));
            }
            Payload::ExportSection(section) => {
                exports.extend(section.into_iter().map(|export| export.unwrap().name));
            }
            _ => {}
        }
    }
    imports.sort_unstable();
    exports.sort_unstable();
    (imports, exports)
}

const PRIVATE_EXPORTS: [&str; 7] = [
    "__data_end",
    "__heap_base",
    "memory",
    "snapshot_make_room",
    "snapshot_pause",
    "snapshot_restore",
    "snapshot_save",
];

#[test]
fn the_module_imports_these_and_nothing_else() {
    const FOR_ITSELF: &str = "accept4 bind clock_getres clock_gettime close connect epoll_create1 \
        epoll_ctl epoll_pwait2 exit_group fadvise fallocate fcntl fdatasync fstat fsync ftruncate \
        getdents64 getpeername getsockname getsockopt ioctl linkat listen lseek mkdirat newfstatat \
        openat2 ppoll renameat2 sched_yield setsockopt shutdown socket symlinkat unlinkat utimensat";
    const FOR_THE_GUEST: &str = "getrandom pread64 preadv pwrite64 pwritev read readlinkat readv \
        recvmsg sendmsg write writev";
    let expected = [
        ("guest ", "copy_in copy_out load64 size store32 store64"),
        ("layer ", "check_stop fail out_of_descriptors path_of pause settings"),
        ("wali SYS_", FOR_ITSELF),
        ("wali.guest SYS_", FOR_THE_GUEST),
    ];
    let expected =
        expected.map(|(prefix, names)| names.split(' ').map(move |it| [prefix, it].concat()));
    let imports: Vec<_> =
        interface().0.iter().map(|(module, name)| format!("{module} {name}")).collect();
    assert_eq!(imports, expected.into_iter().flatten().collect::<Vec<_>>());
}

#[test]
fn the_module_exports_the_46_functions_the_extension_and_little_else() {
    let public = FUNCTIONS.iter().chain(&EXTENSION).map(|(name, _)| name.to_string());
    let public = public.chain(FIRST_VERSION.map(|(name, _)| format!("{name}#1")));
    let public = public.chain(SECOND_VERSION.map(|name| format!("{name}_v2")));
    let public = public.map(|name| format!("wasi_snapshot_preview1#{name}"));
    let mut expected = Vec::from_iter(public.chain(PRIVATE_EXPORTS.map(String::from)));
    expected.sort_unstable();
    assert_eq!(interface().1, expected);
}

#[test]
fn a_guest_can_import_nothing_of_the_layers_but_wasi() {
    let private = PRIVATE_EXPORTS.map(|name| ("wasi_snapshot_preview1", name));
    let disguised = [
        ("wasi_snapshot_preview1", "SYS_close"),
        ("wasi_snapshot_preview1", "wasi_snapshot_preview1#fd_close"),
        ("", "wasi_snapshot_preview1#fd_close"),
    ];
    let (imports, _) = interface();
    // One of each module's is enough.
    let own = imports.chunk_by(|a, b| a.0 == b.0).map(|same| same[0]);
    for (module, name) in own.chain(private).chain(disguised) {
        // The right type for those that are private or disguised.
        let ty = match name {
            "memory" => "(memory 0)",
            "__data_end" | "__heap_base" => "(global i32)",
            "SYS_close" => "(func (param i32) (result i64))",
            _ => "(func (param i32) (result i32))",
        };
        let wat = format!(
            r#"(module (import "wasi_snapshot_preview1" "sched_yield" (func (result i32)))
                (import "{module}" "{name}" {ty}) {MEMORY} (func (export "_start")))"#
        );
        let error = RUNTIME.load_bytes(wat).and_then(|it| it.command().status()).unwrap_err();
        let Error::Link { reason, .. } = &error else { panic!("{module} {name}: {error}") };
        assert!(reason.contains(if module == "wali" { "do not mix" } else { name }), "{reason}");
    }
}

#[test]
fn overwriting_all_of_the_guests_memory_leaves_the_layer_as_it_was() {
    let folder = folder(&["file = text"]);
    let mut guest = Guest::of(puppet().env("A", "1").mount(Mount::dir(&folder, "/data")));
    let file = guest.open("file", 0, READ).unwrap();
    guest.store(0, &vec![0xff; 1 << 20]);
    assert_eq!(guest.read(file).unwrap(), "text");
    assert_eq!(guest.preopen(ROOT).unwrap(), b"/data");
    assert_eq!(guest.strings("environ"), [b"A=1"]);
}

struct Log;

impl Layer for Log {
    type State = Mutex<Vec<Syscall>>;

    fn call(&self, log: &Self::State, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        log.lock().unwrap().push(call.syscall());
        next.run(call)
    }
}

#[test]
fn each_read_write_seek_open_and_close_is_one_syscall() {
    use Syscall::*;
    let folder = folder(&["a/", "a/b/", "a/b/file = "]);
    let guest = &mut Guest::of(puppet().mount(Mount::dir(&folder, "/")).layer(Log));
    let mut one_of = |allowed: &[Syscall], action: &dyn Fn(&mut Guest) -> Outcome<u64>| {
        let take = |guest: &Guest| {
            mem::take(&mut *guest.instance.layers().get::<Log>().unwrap().lock().unwrap())
        };
        take(guest);
        let result = action(guest).unwrap();
        let made = take(guest);
        assert!(made.len() == 1 && allowed.contains(&made[0]), "{made:?}, for one of {allowed:?}");
        result
    };
    let len = |bytes: Vec<u8>| bytes.len() as u64;
    let fd = one_of(&[openat], &|guest| guest.open("a/b/file", 0, READ | WRITE));
    for count in [1, 2, 1000] {
        let (parts, lens) = (vec!["Hello, world!"; count], vec![13; count]);
        let written = [
            one_of(&[write, writev], &|guest| guest.gather("fd_write", fd, &parts, &[])),
            one_of(&[pwrite64, pwritev], &|guest| guest.gather("fd_pwrite", fd, &parts, &[&0])),
            one_of(&[write, writev], &|guest| guest.gather("fd_write", 1, &parts, &[])),
        ];
        one_of(&[lseek], &|guest| guest.get("fd_seek", &[&fd, &0, &0]));
        let were_read = [
            one_of(&[read, readv], &|guest| guest.scatter("fd_read", fd, &lens, &[]).map(len)),
            one_of(&[pread64, preadv], &|guest| {
                guest.scatter("fd_pread", fd, &lens, &[&0]).map(len)
            }),
            one_of(&[lseek], &|guest| guest.get("fd_tell", &[&fd])),
        ];
        assert_eq!([written, were_read], [[13 * count as u64; 3]; 2]);
    }
    one_of(&[fstat], &|guest| guest.fstat(fd).map(|it| it.size));
    one_of(&[newfstatat], &|guest| guest.stat(ROOT, FOLLOW, "a").map(|it| it.size));
    one_of(&[close], &|guest| guest.call("fd_close", &[&fd]).map(|()| 0));
}

/// Has a full disk, and random bytes that are all fours.
struct Overrides;

impl Layer for Overrides {
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        [Syscall::mkdirat, Syscall::getrandom].into()
    }

    fn call(&self, (): &(), call: &mut Call<'_>, _: Next<'_>) -> Result<i64, Errno> {
        let Some(thinwall::kernel::Value::Buffer(buffer)) = call.args().next().map(|it| it.value())
        else {
            return Err(Errno::ENOSPC);
        };
        call.write_memory(buffer.address(), &vec![4; buffer.len() as usize])?;
        Ok(buffer.len().into())
    }
}

#[test]
fn a_host_layer_overrides_a_few_calls_and_inherits_the_rest() {
    let folder = folder(&["file = text"]);
    let mut guest = Guest::of(puppet().mount(Mount::dir(&folder, "/")).layer(Overrides));
    assert_eq!(guest.call("path_create_directory", &[&ROOT, &"new"]), Err("ENOSPC"));
    guest.call("random_get", &[&100, &3]).unwrap();
    assert_eq!(guest.load(99, 5), [0, 4, 4, 4, 0]);
    let file = guest.open("file", 0, READ).unwrap();
    assert_eq!(guest.read(file).unwrap(), "text");
}
