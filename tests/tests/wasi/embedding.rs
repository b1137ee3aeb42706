//! WASI on someone else's Engine, Store and Linker.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::LazyLock;

use thinwall::Bounds;
use thinwall::memory::Memories;
use thinwall::rewrite::Rewriter;
use thinwall::wasi::{Context, Exit, Wasi, WasiPre};
use thinwall::wasmtime::{
    Config, Engine, Instance, Linker, Module, PoolingAllocationConfig, Result, Store, StoreLimits,
    StoreLimitsBuilder, Trap,
};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, p1};

use crate::commands::main;
use crate::guest::{Embedding, Guest, MEMORY, OUT, PAGE, ROOT, module, puppet_module};
use crate::preview1::*;
use crate::tree::folder;

struct Data {
    wasi: Context,
    limits: StoreLimits,
}

struct Host {
    engine: Engine,
    wasi: Wasi,
}

static PLAIN: LazyLock<Host> = LazyLock::new(|| Host::new(&Config::new()));

impl Host {
    fn new(config: &Config) -> Self {
        let engine = Engine::new(config).unwrap();
        Self { wasi: Wasi::new(&engine).unwrap(), engine }
    }

    fn compile(&self, wat: &str) -> Module {
        Module::new(&self.engine, wat::parse_str(wat).unwrap()).unwrap()
    }

    fn link(&self, module: &Module) -> WasiPre<Data> {
        self.wasi
            .link(&Linker::new(&self.engine), module, |data: &mut Data| &mut data.wasi)
            .unwrap()
    }

    fn command(&self, fields: &str) -> WasiPre<Data> {
        self.link(&self.compile(&module(fields)))
    }

    fn store_with(&self, wasi: Context) -> Store<Data> {
        Store::new(&self.engine, Data { wasi, limits: StoreLimits::default() })
    }

    fn store(&self) -> Store<Data> {
        self.store_with(Context::builder().capture_stdout().build().unwrap())
    }

    fn puppet(&self, wasi: Context) -> Guest<(Store<Data>, Instance)> {
        let mut store = self.store_with(wasi);
        let instance = self.link(&self.compile(&puppet_module(MEMORY))).instantiate(&mut store);
        Guest::new((store, instance.unwrap()))
    }
}

fn run(pre: &WasiPre<Data>, store: &mut Store<Data>) -> Result<()> {
    pre.instantiate(&mut *store)?.get_typed_func::<(), ()>(&mut *store, "_start")?.call(store, ())
}

#[test]
fn an_exit_is_an_error_to_downcast() {
    let pre = PLAIN.command(&main("call $hello (call $proc_exit (i32.const 200))"));
    for mut store in [PLAIN.store(), PLAIN.store()] {
        assert_eq!(run(&pre, &mut store).unwrap_err().downcast_ref(), Some(&Exit::Code(200)));
        assert_eq!(store.data_mut().wasi.take_stdout(), b"hello\n");
    }
}

#[test]
fn a_context_has_what_its_builder_was_given_and_nothing_more() {
    let mut bare = PLAIN.puppet(Context::builder().build().unwrap());
    assert_eq!((bare.strings("args").len(), bare.strings("environ").len()), (0, 0));
    assert_eq!((bare.read(0), bare.write(1, "lost")), (Ok(String::new()), Ok(4)));
    assert_eq!(bare.preopen(ROOT), Err("EBADF"));

    let (folder, mut builder) = (folder(&["file = text"]), Context::builder());
    builder.args(["app", "x"]).envs([("A", "1")]).stdin_bytes("input").capture_stderr();
    builder.preopen_read_only(&folder, "/ro").max_descriptors(5);
    for _ in 0..2 {
        let mut guest = PLAIN.puppet(builder.build().unwrap());
        assert_eq!(
            [guest.strings("args"), guest.strings("environ")].concat().join(&b' '),
            b"app x A=1"
        );
        assert_eq!(guest.read(0).unwrap(), "input");
        let opened = [WRITE, READ, READ].map(|rights| guest.open("file", 0, rights));
        assert_eq!(opened, [Err("EROFS"), Ok(5), Err("EMFILE")]);
        guest.write(2, "error").unwrap();
        assert_eq!(guest.instance.0.data_mut().wasi.take_stderr(), b"error");
    }
}

#[test]
fn a_context_serves_one_guest() {
    let (pre, mut store) = (PLAIN.command(&main("call $hello")), PLAIN.store());
    let first = pre.instantiate(&mut store).unwrap();
    assert!(pre.instantiate(&mut store).is_err());
    first.get_typed_func::<(), ()>(&mut store, "_start").unwrap().call(&mut store, ()).unwrap();
    assert_eq!(store.data_mut().wasi.take_stdout(), b"hello\n");
}

#[test]
fn other_imports_come_from_the_embedders_linker() {
    let fields = format!(
        r#"(import "host" "code" (func $code (result i32))) {}"#,
        main("(call $proc_exit (call $code))")
    );
    let (module, mut linker) = (PLAIN.compile(&module(&fields)), Linker::new(&PLAIN.engine));
    let link = |linker: &_| PLAIN.wasi.link(linker, &module, |data: &mut Data| &mut data.wasi);
    assert!(format!("{:#}", link(&linker).map(drop).unwrap_err()).contains("code"));
    linker.func_wrap("host", "code", || 42).unwrap();
    let error = run(&link(&linker).unwrap(), &mut PLAIN.store()).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Exit::Code(42)));
}

#[test]
fn the_linker_overrides_a_few_functions_and_the_rest_are_inherited() {
    let module = PLAIN.compile(&module(&main("call $hello (call $proc_exit (call $sched_yield))")));
    let (mut linker, mut store) = (Linker::new(&PLAIN.engine), PLAIN.store());
    linker.func_wrap("wasi_snapshot_preview1", "sched_yield", || 42).unwrap();
    let pre = PLAIN.wasi.link(&linker, &module, |data: &mut Data| &mut data.wasi).unwrap();
    assert_eq!(run(&pre, &mut store).unwrap_err().downcast_ref(), Some(&Exit::Code(42)));
    assert_eq!(store.data_mut().wasi.take_stdout(), b"hello\n");
}

#[test]
fn a_start_section_that_calls_wasi_needs_the_rewriter_and_says_so() {
    let fields = main("call $hello") + "(start $hello)";
    let error = run(&PLAIN.command(&fields), &mut PLAIN.store()).unwrap_err();
    assert!(format!("{error:#}").contains("start"), "{error:#}");

    let wasm = wat::parse_str(module(&fields)).unwrap();
    let wasm = Rewriter::new().interruptible(false).rewrite(&wasm).unwrap();
    let mut store = PLAIN.store();
    run(&PLAIN.link(&Module::new(&PLAIN.engine, wasm).unwrap()), &mut store).unwrap();
    assert_eq!(store.data_mut().wasi.take_stdout(), b"hello\nhello\n");
}

#[test]
fn fuel_and_epochs_stop_a_guest() {
    let host = Host::new(Config::new().consume_fuel(true).epoch_interruption(true));
    let pre = host.command(&main("(loop call $hello br 0)"));
    let mut store = host.store();
    store.set_fuel(100_000).unwrap();
    store.set_epoch_deadline(1);
    assert_eq!(run(&pre, &mut store).unwrap_err().downcast_ref(), Some(&Trap::OutOfFuel));
    assert!(store.data_mut().wasi.take_stdout().starts_with(b"hello\nhello\n"));

    let mut store = host.store();
    store.set_fuel(u64::MAX).unwrap();
    store.set_epoch_deadline(1);
    let start = pre.instantiate(&mut store).unwrap().get_typed_func::<(), ()>(&mut store, "_start");
    host.engine.increment_epoch();
    let error = start.unwrap().call(&mut store, ()).unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&Trap::Interrupt));
}

#[test]
fn wherever_fuel_runs_out_later_calls_work_or_are_all_refused() {
    let (host, folder) = (Host::new(Config::new().consume_fuel(true)), folder(&["file = text"]));
    let pre = host.link(&host.compile(&puppet_module(MEMORY)));
    let mut seen = BTreeSet::new();
    for fuel in (0..3000).step_by(10) {
        let mut store = host.store_with(Context::builder().preopen(&folder, "/").build().unwrap());
        store.set_fuel(u64::MAX).unwrap();
        let instance = pre.instantiate(&mut store).unwrap();
        store.set_fuel(fuel).unwrap();
        let mut guest = Guest::new((store, instance));
        let path = guest.put(b"file");
        let trapped = guest.invoke("path_open", &[ROOT, 0, path, 4, 0, READ, 0, 0, OUT]).is_err();
        guest.instance.0.set_fuel(u64::MAX).unwrap();
        seen.insert((trapped, guest.open("file", 0, READ).and_then(|file| guest.read(file))));
    }
    let expected =
        [(false, Ok("text".into())), (true, Ok("text".into())), (true, Err("ENOTRECOVERABLE"))];
    assert_eq!(seen, expected.into());
}

#[test]
fn store_limits_count_the_documented_extras_and_cap_the_guest() {
    let body = "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1))))
        (call $proc_exit (memory.size))";
    let pre = PLAIN.command(&main(body));
    let exit = |instances, memories, tables| {
        let limits =
            StoreLimitsBuilder::new().instances(instances).memories(memories).tables(tables);
        let mut store = PLAIN.store();
        store.data_mut().limits = limits.memory_size(2 << 20).build();
        store.limiter(|data| &mut data.limits);
        run(&pre, &mut store).unwrap_err().downcast::<Exit>().ok()
    };
    assert_eq!(exit(3, 2, 1), Some(Exit::Code(32)));
    assert_eq!([exit(2, 2, 1), exit(3, 1, 1), exit(3, 2, 0)], [None; 3]);
}

#[test]
fn the_pooling_allocator_gets_its_slots_back_clean() {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_core_instances(3).total_memories(2).total_tables(1).max_memory_size(1 << 20);
    let host = Host::new(Config::new().allocation_strategy(pool));
    let pre = host.command(&main("call $hello (drop (call $fd_close (i32.const 1)))"));
    for _ in 0..5 {
        let mut store = host.store();
        run(&pre, &mut store).unwrap();
        assert_eq!(store.data_mut().wasi.take_stdout(), b"hello\n");
    }
}

#[test]
fn memories_may_move_as_they_grow() {
    let mut config = Config::new();
    config.memory_reservation(0).memory_reservation_for_growth(0).memory_guard_size(0);
    let folder = folder(&["file = text"]);
    let mut guest =
        Host::new(&config).puppet(Context::builder().preopen(&folder, "/").build().unwrap());
    let file = guest.open("file", 0, READ).unwrap();
    for pages in 16..20 {
        let iovecs = guest.iovecs(&[(pages * PAGE, 4)]);
        assert_eq!(guest.get("fd_pread", &[&file, &iovecs, &1, &0]), Err("EFAULT"));
        // By the guest and by the host, in turn.
        if pages % 2 == 0 {
            guest.invoke(".grow", &[1]).unwrap();
        } else {
            let (store, instance) = &mut guest.instance;
            instance.get_memory(&mut *store, "memory").unwrap().grow(store, 1).unwrap();
        }
        assert_eq!(guest.get("fd_pread", &[&file, &iovecs, &1, &0]), Ok(4));
        assert_eq!(guest.load(pages * PAGE, 4), b"text");
    }
    // This takes more room than the layer's own memory starts with.
    assert_eq!(guest.ready(&[Subscription::Readable(file); 10_000]).len(), 10_000);
    assert_eq!(guest.stat(ROOT, FOLLOW, "file").unwrap().size, 4);
}

#[test]
fn an_engine_with_thinwalls_memories_takes_a_prepared_module() {
    let mut config = Config::new();
    let memories = Memories::builder().bounds(Bounds::Clamp).configure(&mut config).unwrap();
    let engine = Engine::new(&config).unwrap();
    // So much data becomes an image.
    let data = format!(r#"(data (i32.const 1000) "{}")"#, "x".repeat(100_000));
    let wasm = wat::parse_str(module(&(main("call $hello") + &data))).unwrap();
    let prepared = memories.compile(&engine, &wasm).unwrap();
    let host = Host { wasi: Wasi::with_memories(&engine, &memories).unwrap(), engine };
    let pre =
        host.wasi.link(&Linker::new(&host.engine), &prepared, |data: &mut Data| &mut data.wasi);
    let mut store = host.store();
    run(&pre.unwrap(), &mut store).unwrap();
    assert_eq!(store.data_mut().wasi.take_stdout(), b"hello\n");
}

/// Ordinary use of most structs of WASI.
fn session(guest: &mut Guest<impl Embedding>) -> Vec<String> {
    let mut log = Vec::new();
    let mut note = |value: &dyn Debug| log.push(format!("{value:?}"));
    note(&(guest.strings("args"), guest.strings("environ"), guest.preopen(ROOT)));
    note(&guest.call("path_create_directory", &[&ROOT, &"dir"]));
    let file = guest.open("dir/file", CREAT | EXCL, READ | WRITE).unwrap();
    note(&[
        guest.open("dir/file", CREAT | EXCL, WRITE),
        guest.open("../x", 0, READ),
        guest.open("x", 0, READ),
    ]);
    note(&(
        guest.write(file, "0123456789"),
        guest.get("fd_seek", &[&file, &-4, &2]),
        guest.read(file),
    ));
    note(&guest.call("fd_filestat_set_times", &[&file, &5, &7, &(ATIM | MTIM)]));
    note(&guest.call("path_symlink", &[&"dir/file", &ROOT, &"link"]));
    note(&guest.readlink(ROOT, "link", 99));
    note(
        &guest
            .stat(ROOT, FOLLOW, "link")
            .map(|it| (it.filetype, it.nlink, it.size, it.atim, it.mtim)),
    );
    note(&guest.call("fd_fdstat_set_flags", &[&file, &APPEND]));
    note(&guest.fdstat(file).map(|it| (it.filetype, it.flags, it.base & (READ | WRITE))));
    let mut entries = guest.list(ROOT, 40).unwrap();
    entries.sort();
    entries.iter().for_each(|entry| note(&(&entry.name, entry.filetype)));
    note(
        &guest
            .poll(&[Subscription::After(MONOTONIC, 1 << 50), Subscription::After(MONOTONIC, 1)])
            .map(|it| it[0].userdata),
    );
    note(&[
        guest.call("path_remove_directory", &[&ROOT, &"dir"]),
        guest.call("fd_close", &[&file]),
        guest.call("fd_close", &[&file]),
    ]);
    log
}

fn on_wasmtime_wasi(folder: &Path) -> Guest<(Store<p1::WasiP1Ctx>, Instance)> {
    let mut builder = WasiCtxBuilder::new();
    builder.arg("app").env("A", "1").preopened_dir(folder, "/data", FsPerms::ReadWrite).unwrap();
    let (mut store, mut linker) =
        (Store::new(&PLAIN.engine, builder.build_p1()), Linker::new(&PLAIN.engine));
    p1::add_to_linker_sync(&mut linker, |context| context).unwrap();
    let instance = linker.instantiate(&mut store, &PLAIN.compile(&puppet_module(MEMORY))).unwrap();
    Guest::new((store, instance))
}

/// This also checks the puppet's own idea of the signatures and the structs.
#[test]
fn ordinary_use_looks_as_it_does_on_wasmtime_wasi() {
    let [ours, theirs] = [(); 2].map(|()| folder(&[]));
    let context = Context::builder().arg("app").env("A", "1").preopen(&ours, "/data").build();
    assert_eq!(
        session(&mut PLAIN.puppet(context.unwrap())),
        session(&mut on_wasmtime_wasi(theirs.path()))
    );
}

#[test]
fn a_guest_whose_context_was_replaced_cannot_use_the_new_one() {
    let (folder, context) = (folder(&["file = text"]), Context::builder());
    let pre = PLAIN.link(&PLAIN.compile(&puppet_module(MEMORY)));
    // A call that takes the short way, one that is decoded, and the first of all.
    for (name, is_first) in [("fd_sync", false), ("fd_fdstat_get", false), ("fd_sync", true)] {
        for has_successor in [false, true] {
            let mut guest = PLAIN.puppet(context.build().unwrap());
            if !is_first {
                guest.call("sched_yield", &[]).unwrap();
            }
            let store = &mut guest.instance.0;
            store.data_mut().wasi = context.clone().preopen(&folder, "/").build().unwrap();
            if has_successor {
                pre.instantiate(store).unwrap();
            }
            let error = guest.invoke(name, &[1, OUT]).unwrap_err();
            assert!(format!("{error:#}").contains("not the one that the guest"), "{error:#}");
        }
    }
}
