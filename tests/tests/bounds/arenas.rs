//! The pool, images, limits and huge pages, under each strategy.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::{fs, thread};

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use thinwall::abi::consts::*;
use thinwall::kernel::Kernel;
use thinwall::memory::{Linked, Memories, MemoriesBuilder};
use thinwall::wasmtime::{Config, Engine, Instance, Linker, Module, Result, Store, Trap};
use thinwall::{Bounds, Errno, Isolation, Runtime, Syscall};
use thinwall_tests::{Stage, alone, seeded, strategies};
use wasm_encoder::{ConstExpr, DataSection};

const WASM_PAGE: u32 = 64 << 10;

const FUNCTIONS: &str = r#"
    (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0)))
    (func (export "load") (param i32) (result i32) (i32.load8_u (local.get 0)))
    (func (export "store") (param i32) (result i32) (i32.store8 (local.get 0) (i32.const 9)) i32.const 0)"#;

struct Setup(Engine, Memories);

impl Setup {
    fn new(builder: &MemoriesBuilder) -> Self {
        let mut config = Config::new();
        let memories = builder.configure(config.shared_memory(true)).unwrap();
        Self(Engine::new(&config).unwrap(), memories)
    }

    fn of(bounds: Bounds) -> Self {
        Self::new(Memories::builder().bounds(bounds))
    }

    fn link(&self, memory: &str, rest: &str) -> Linked<()> {
        let prepared = self.1.compile(&self.0, &wasm(memory, rest)).unwrap();
        prepared.link(&Linker::new(&self.0)).unwrap()
    }

    /// A module like a snapshot: all of its memory is an image of ones.
    fn link_snapshot(&self, mebibytes: usize) -> Linked<()> {
        let (mut data, mut tail) = (DataSection::new(), wasm_encoder::Module::new());
        tail.section(data.active(0, &ConstExpr::i32_const(0), vec![1; mebibytes << 20]));
        let mut wasm = wasm(&(mebibytes * 16).to_string(), "");
        wasm.extend(&tail.finish()[wasm_encoder::Module::HEADER.len()..]);
        self.1.compile(&self.0, &wasm).unwrap().link(&Linker::new(&self.0)).unwrap()
    }

    fn start(&self, linked: &Linked<()>) -> Result<Guest> {
        let mut store = Store::new(&self.0, ());
        Ok(Guest { instance: linked.instantiate(&mut store)?, store })
    }
}

fn wasm(memory: &str, rest: &str) -> Vec<u8> {
    wat::parse_str(format!(r#"(module (memory (export "memory") {memory}) {FUNCTIONS} {rest})"#))
        .unwrap()
}

/// Enough data to become an image, in two segments that overlap.
fn large_data() -> String {
    let (first, second) = ("ab".repeat(40_000), "c".repeat(5000));
    format!(r#"(data (i32.const 70000) "{first}") (data (i32.const 100000) "{second}")"#)
}

struct Guest {
    store: Store<()>,
    instance: Instance,
}

impl Guest {
    fn call(&mut self, name: &str, arg: u32) -> Result<i32, Trap> {
        let function = self.instance.get_typed_func(&mut self.store, name).unwrap();
        function.call(&mut self.store, arg).map_err(|error| error.downcast().unwrap())
    }

    fn contents(&mut self) -> &[u8] {
        self.instance.get_memory(&mut self.store, "memory").unwrap().data(&self.store)
    }

    /// Writes a byte to every `step`th page of 4 KiB in a range of mebibytes.
    fn dirty(&mut self, mebibytes: Range<usize>, step: usize) {
        let memory = self.instance.get_memory(&mut self.store, "memory").unwrap();
        let bytes =
            &mut memory.data_mut(&mut self.store)[mebibytes.start << 20..mebibytes.end << 20];
        bytes.iter_mut().step_by(step << 12).for_each(|byte| *byte = 9);
    }

    fn base(&mut self) -> usize {
        self.contents().as_ptr().addr()
    }
}

/// What stock Wasmtime gives a new instance.
fn stock_contents(memory: &str, rest: &str) -> Vec<u8> {
    let mut store = Store::<()>::default();
    let module = Module::new(store.engine(), wasm(memory, rest)).unwrap();
    let instance = Instance::new(&mut store, &module, &[]).unwrap();
    Guest { store, instance }.contents().to_vec()
}

#[test]
fn a_reused_arena_reads_as_new() {
    let modules = [
        ("1 40", String::new()),
        ("3 40", r#"(data (i32.const 9) "small")"#.into()),
        ("4 40", large_data()),
    ];
    let fresh = modules.each_ref().map(|(memory, rest)| stock_contents(memory, rest));
    // Which module, by how much it grows, and where it writes: inside, just outside, or anywhere.
    let addresses = prop_oneof![4 => 0..8 * WASM_PAGE, 2 => (1..20_u32).prop_map(|n| n * WASM_PAGE), 1 => any::<u32>()];
    let lives = prop::collection::vec(
        (0..3_usize, 0..16_u32, prop::collection::vec(addresses, 0..200)),
        2..8,
    );

    for &bounds in strategies() {
        let setup = Setup::of(bounds);
        let linked = modules.each_ref().map(|(memory, rest)| setup.link(memory, rest));
        let test = |lives: Vec<(usize, u32, Vec<u32>)>| {
            let mut written = Vec::new();
            for (module, growth, stores) in lives {
                let mut guest = setup.start(&linked[module]).unwrap();
                prop_assert!(guest.contents() == fresh[module]);
                prop_assert!(guest.call("grow", growth).unwrap() > 0);
                let mut expected = fresh[module].clone();
                expected.resize(expected.len() + (growth * WASM_PAGE) as usize, 0);
                prop_assert!(guest.contents() == expected);

                let outside = match bounds {
                    Bounds::None | Bounds::Clamp => Ok(0),
                    _ => Err(Trap::MemoryOutOfBounds),
                };
                for &address in
                    written.iter().filter(|address| **address as usize >= expected.len())
                {
                    prop_assert_eq!(guest.call("load", address), outside);
                }
                stores.iter().for_each(|address| _ = guest.call("store", *address));
                written = stores;
            }
            Ok(())
        };
        TestRunner::new(seeded(12))
            .run(&lives, test)
            .unwrap_or_else(|error| panic!("{bounds}: {error}"));
    }
}

#[test]
fn a_large_arena_is_reused_and_reads_as_new_however_much_was_written() {
    let fresh = [vec![1; 10 << 20], vec![0; 40 << 20]].concat();
    // The size in MiB, which of them are written, and how sparsely. The last has huge pages.
    let lives = [(10, 0..10, 7), (24, 0..24, 1), (12, 9..12, 1), (30, 5..30, 2), (50, 8..50, 99)];
    for &bounds in strategies() {
        let setup = Setup::of(bounds);
        let linked = setup.link_snapshot(10);
        let base = setup.start(&linked).unwrap().base();
        for (size, written, step) in lives.iter().chain(&lives).cloned() {
            let mut guest = setup.start(&linked).unwrap();
            assert_eq!(guest.base(), base, "{bounds}");
            guest.call("grow", (size - 10) * 16).unwrap();
            assert!(guest.contents() == &fresh[..(size as usize) << 20], "{bounds}, {size}");
            guest.dirty(written, step);
            drop(guest);
            // Over all lives, these are enough for the arena to be trimmed.
            (0..9).for_each(|_| setup.start(&linked).unwrap().dirty(1..2, 50));
        }
    }
}

#[test]
fn a_page_that_another_thread_or_a_syscall_writes_first_is_reset_too() {
    alone(|| {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&[9], 0).unwrap();
        for &bounds in strategies() {
            let setup = Setup::of(bounds);
            let linked = setup.link_snapshot(2);
            for life in 0..400 {
                let mut guest = setup.start(&linked).unwrap();
                assert!(guest.contents().iter().step_by(4096).all(|byte| *byte == 1), "{bounds}");
                let memory = guest.instance.get_memory(&mut guest.store, "memory").unwrap();
                let byte = &mut memory.data_mut(&mut guest.store)[life << 12..][..1];
                match life % 10 {
                    0 => thread::scope(|scope| _ = scope.spawn(|| byte.fill(9))),
                    5 => file.read_exact_at(byte, 0).unwrap(),
                    _ => guest.dirty(0..2, 100),
                }
            }
        }
    });
}

/// A number of KiB from this process's `status`.
fn status_kib(field: &str) -> usize {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_pooled_arena_keeps_at_most_8_mib_and_only_while_instances_write_them() {
    alone(|| {
        for &bounds in strategies() {
            let setup = Setup::of(bounds);
            let linked = setup.link_snapshot(10);
            drop(setup.start(&linked));
            let before = status_kib("RssAnon:");
            // Each leaves pages that lie beyond the next one's memory.
            for size in [60, 40, 30, 20, 10] {
                let mut guest = setup.start(&linked).unwrap();
                guest.call("grow", (size - 10) * 16).unwrap();
                guest.dirty(size as usize - 10..size as usize, 1);
                drop(guest);
                assert!(status_kib("RssAnon:") < before + (9 << 10), "{bounds}, {size}");
            }
            (0..64).for_each(|_| setup.start(&linked).unwrap().dirty(0..10, 100));
            assert!(status_kib("RssAnon:") < before + (1 << 10), "{bounds}");
        }
    });
}

#[test]
fn the_page_tables_of_one_instance_do_not_stay_for_ever() {
    alone(|| {
        let setup = Setup::new(Memories::builder().huge_pages(false));
        let linked = setup.link("1", "");
        let mut reader = setup.start(&linked).unwrap();
        let before = status_kib("VmPTE:");
        reader.call("grow", 1 << 14).unwrap();
        (0..512).for_each(|table| assert_eq!(reader.call("load", table << 21), Ok(0)));
        drop(reader);
        assert!(status_kib("VmPTE:") > before + 1024);
        (0..4096).for_each(|_| drop(setup.start(&linked)));
        assert!(status_kib("VmPTE:") < before + 1024);
    });
}

#[test]
fn the_pool_keeps_no_image_of_a_module_that_has_gone() {
    alone(|| {
        let is_mapped =
            || fs::read_to_string("/proc/self/maps").unwrap().contains("thinwall-image");
        let setup = Setup::of(Bounds::default());
        let linked = setup.link_snapshot(1);
        let [first, last] = [(); 2].map(|()| setup.start(&linked).unwrap());
        drop((first, linked));
        assert!(is_mapped());
        drop(last);
        assert!(!is_mapped());
    });
}

/// A number from this process's `smaps`, in KiB, for the mapping at `address`.
fn smaps(address: usize, field: &str) -> String {
    let text = fs::read_to_string("/proc/self/smaps").unwrap();
    let contains = |line: &str| {
        let mut ends = line.split([' ', '-']).map(|end| usize::from_str_radix(end, 16).ok());
        Some((ends.next()??..ends.next()??).contains(&address))
    };
    let mut lines = text.lines().skip_while(|line| contains(line) != Some(true));
    lines
        .find_map(|line| line.strip_prefix(field))
        .expect("the address is mapped")
        .trim()
        .to_owned()
}

fn mappings() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

#[test]
fn the_pool_keeps_no_more_than_its_size_and_can_be_off() {
    alone(|| {
        let reserved_gib = || {
            let pages = fs::read_to_string("/proc/self/statm").unwrap();
            pages.split(' ').next().unwrap().parse::<usize>().unwrap() >> 18
        };
        for size in [0, 3] {
            let setup = Setup::new(Memories::builder().pool_size(size));
            let (linked, before) = (setup.link("1", ""), reserved_gib());
            drop((0..10).map(|_| setup.start(&linked).unwrap()).collect::<Vec<_>>());
            assert_eq!((reserved_gib() - before + 2) / 8, size);
            // Those that were kept are used before any new one.
            let _again: Vec<_> = (0..3).map(|_| setup.start(&linked).unwrap()).collect();
            assert_eq!((reserved_gib() - before + 2) / 8, 3);
        }
    });
}

#[test]
fn instances_share_an_image_until_they_write_to_it() {
    for &bounds in strategies() {
        let setup = Setup::of(bounds);
        let linked = setup.link("4", &large_data());
        let (mut first, mut second) =
            (setup.start(&linked).unwrap(), setup.start(&linked).unwrap());
        first.call("store", 70_000).unwrap();
        assert_eq!(
            [first.call("load", 70_000), second.call("load", 70_000)],
            [Ok(9), Ok(b'a'.into())]
        );
        assert_eq!(smaps(second.base() + 70_000, "Anonymous:"), "0 kB", "{bounds}");
    }
}

#[test]
fn an_image_survives_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let start = r#"(func (export "_start") (br_if 0 (i32.eq (i32.load8_u (i32.const 100000)) (i32.const 99))) unreachable)"#;
    for &bounds in strategies().iter().chain(strategies()) {
        let runtime = Runtime::builder()
            .bounds(bounds)
            .cache_dir(folder.path().join("cache"))
            .build()
            .unwrap();
        let program = runtime.load_bytes(wasm("4", &(large_data() + start))).unwrap();
        assert!(program.command().status().unwrap().success(), "{bounds}");
    }
    assert_eq!(fs::read_dir(folder.path().join("cache")).unwrap().count(), strategies().len());
}

#[test]
fn a_module_never_runs_without_its_clamps_or_its_image() {
    let cause = |result: Result<Instance>| format!("{:#}", result.unwrap_err());
    let Setup(engine, memories) = Setup::of(Bounds::Clamp);
    let (mut store, linker) = (Store::new(&engine, ()), Linker::new(&engine));
    let unclamped = Module::new(&engine, wasm("1", "")).unwrap();
    assert!(cause(linker.instantiate(&mut store, &unclamped)).contains("clamped"));
    let for_another = Setup::of(Bounds::None).1.compile(&engine, &wasm("1", "")).unwrap();
    assert!(cause(for_another.link(&linker).unwrap().instantiate(&mut store)).contains("clamped"));

    let stripped = memories.compile(&engine, &wasm("4", &large_data())).unwrap();
    assert!(cause(linker.instantiate(&mut store, stripped.module())).contains("Prepared::link"));
    let mut stock = Store::<()>::default();
    let foreign = memories.compile(stock.engine(), &wasm("4", &large_data())).unwrap();
    let linked = foreign.link(&Linker::new(stock.engine())).unwrap();
    assert!(cause(linked.instantiate(&mut stock)).contains("not configured"));
}

#[test]
fn the_limit_holds_for_plain_and_shared_memories() {
    for (&bounds, shared) in
        strategies().iter().flat_map(|bounds| [(bounds, ""), (bounds, "shared")])
    {
        let setup = Setup::new(
            Memories::builder().bounds(bounds).max_memory(u64::from(10 * WASM_PAGE) + 1),
        );
        let mut linked = setup.link(&format!("2 100 {shared}"), "");
        let mut guest = setup.start(&linked).unwrap();
        assert_eq!(
            [9, 8, 1].map(|pages| guest.call("grow", pages)),
            [Ok(-1), Ok(2), Ok(-1)],
            "{bounds}"
        );
        let error = setup.start(linked.max_memory(WASM_PAGE.into())).err().unwrap();
        assert!(error.to_string().contains("the limit is 65536"), "{error}");
    }
}

#[test]
fn mmap_fails_at_a_commands_limit() {
    // Exits with the number of mebibytes that it could map.
    let module = r#"(module
        (import "wali" "SYS_mmap" (func $mmap (param i32 i32 i32 i32 i32) (result i64)))
        (import "wali" "SYS_exit" (func $exit (param i32)))
        (memory (export "memory") 16 32768 shared)
        (func (export "_start") (local $n i32)
            (loop (if (i64.gt_s (call $mmap (i32.const 0) (i32.const 0x100000) (i32.const 3) (i32.const 0x22) (i32.const -1)) (i64.const 0))
                (then (local.set $n (i32.add (local.get $n) (i32.const 1))) br 1)))
            (call $exit (local.get $n))))"#;
    for &bounds in strategies() {
        let mut command = Runtime::builder()
            .bounds(bounds)
            .build()
            .unwrap()
            .load_bytes(module)
            .unwrap()
            .command();
        assert_eq!(
            command.linux(Isolation::Thread).max_memory(16 << 20).status().unwrap().code(),
            Some(15)
        );
    }
}

#[test]
fn only_a_large_memory_asks_for_huge_pages() {
    for (&bounds, enabled) in
        strategies().iter().flat_map(|bounds| [(bounds, true), (bounds, false)])
    {
        let setup = Setup::new(Memories::builder().bounds(bounds).huge_pages(enabled));
        // An image does not count. The second instance of each has the arena of the first.
        for linked in [setup.link("1", ""), setup.link_snapshot(24)].iter().flat_map(|it| [it; 2]) {
            let mut guest = setup.start(linked).unwrap();
            let asks = [200, 400].map(|pages| {
                guest.call("grow", pages).unwrap();
                let last = guest.base() + guest.contents().len() - 1;
                smaps(last, "VmFlags:").split(' ').any(|flag| flag == "hg")
            });
            assert_eq!(asks, [false, enabled && bounds != Bounds::Uffd], "{bounds}");
        }
    }
}

#[test]
fn twenty_thousand_instances_live_at_once_under_trap() {
    alone(|| {
        let setup = Setup::new(Memories::builder().bounds(Bounds::Trap).max_memory(16 << 20));
        for rest in [String::new(), large_data()] {
            let linked = setup.link("4", &rest);
            let mut guests: Vec<_> = (0..20_000).map(|_| setup.start(&linked).unwrap()).collect();
            assert!(mappings() < 65_530, "beyond Linux's default limit");
            assert!(
                guests
                    .iter_mut()
                    .all(|guest| guest.call("store", 5).and(guest.call("load", 5)) == Ok(9))
            );
        }
    });
}

#[test]
fn under_a_limit_on_address_space_trap_runs_and_the_others_name_it() {
    alone(|| {
        let linked: Vec<_> = strategies()
            .iter()
            .map(|bounds| Setup::of(*bounds))
            .map(|setup| (setup.link("1", ""), setup))
            .collect();
        let limit = rustix::process::Rlimit { current: Some(3 << 30), maximum: None };
        rustix::process::setrlimit(rustix::process::Resource::As, limit).unwrap();
        for (linked, setup) in linked {
            match setup.start(&linked) {
                Ok(mut guest) => {
                    assert_eq!((setup.1.bounds(), guest.call("grow", 100)), (Bounds::Trap, Ok(1)))
                }
                Err(error) => assert!(
                    setup.1.bounds() != Bounds::Trap && error.to_string().contains("strategy trap")
                ),
            }
        }
    });
}

#[test]
#[expect(unsafe_code, reason = "changes the user")]
fn uffd_works_for_a_user_who_is_not_root() {
    alone(|| {
        // SAFETY: these take no pointers.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
        let setup = Setup::of(Bounds::Uffd);
        let linked = setup.link("1", "");
        for _ in 0..2 {
            let mut guest = setup.start(&linked).unwrap();
            assert_eq!(guest.call("load", WASM_PAGE), Err(Trap::MemoryOutOfBounds));
            guest.call("grow", 1).unwrap();
            assert_eq!([guest.call("load", WASM_PAGE), guest.call("store", WASM_PAGE)], [Ok(0); 2]);
        }
    });
}

#[test]
fn syscalls_reach_untouched_and_discarded_pages_and_a_mapped_file_survives_reuse() {
    for (&bounds, memory) in
        strategies().iter().flat_map(|bounds| [(bounds, "2 100"), (bounds, "2 100 shared")])
    {
        let (stage, file) = (Stage::with_bounds(bounds, memory), tempfile::tempfile().unwrap());
        file.write_all_at(&[7; 8192], 0).unwrap();
        for _ in 0..3 {
            stage.run(Kernel::builder().fd(0, file.try_clone().unwrap()), |guest| {
                let initial = i64::from(WASM_PAGE);
                assert_eq!([guest.load(initial).unwrap(), guest.load(4096).unwrap()], [0; 2]);
                let grown = i64::from(guest.grow(1)) << 16;
                let read_into = |guest: &mut thinwall_tests::Puppet<'_, '_>, at| {
                    assert_eq!(guest.call(Syscall::pread64, &[0, at, 4096]), Ok(4096));
                };
                [initial, grown].into_iter().for_each(|at| read_into(guest, at));
                let mapped = guest
                    .mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)
                    .unwrap();
                for at in [initial, grown, mapped] {
                    guest.call(Syscall::madvise, &[at, 4096, MADV_DONTNEED.into()]).unwrap();
                    read_into(guest, at);
                }
                let beyond = guest.size();
                assert_eq!(guest.call(Syscall::pread64, &[0, beyond, 1]), Err(Errno::EFAULT));

                guest.mmap(4096, 8192, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, 0).unwrap();
                guest.store(8192, 8).unwrap();
            });
        }
        let mut contents = [0; 8192];
        file.read_exact_at(&mut contents, 0).unwrap();
        assert!(
            contents[4096] == 8 && contents.iter().filter(|byte| **byte == 7).count() == 8191,
            "{bounds}"
        );
    }
}

#[test]
fn the_limit_holds_for_the_heap_of_gc() {
    let allocating = r#"(type $bytes (array i8)) (func (export "new") (param i32) (result i32)
        (array.len (array.new_default $bytes (local.get 0))))"#;
    let setup = Setup::of(Bounds::default());
    let Guest { mut store, instance } =
        setup.start(setup.link("1", allocating).max_memory(1 << 20)).unwrap();
    let new = instance.get_typed_func::<u32, u32>(&mut store, "new").unwrap();
    assert_eq!(new.call(&mut store, 1000).unwrap(), 1000);
    assert!(new.call(&mut store, 2 << 20).is_err());
}

#[test]
fn a_strategy_is_never_silently_replaced() {
    let mut config = Config::new();
    Memories::builder().bounds(Bounds::Uffd).configure(&mut config).unwrap();
    let engine = Engine::new(config.memory_guard_size(1 << 20)).unwrap();
    let module = Module::new(&engine, wasm("1", "")).unwrap();
    let error = Instance::new(&mut Store::new(&engine, ()), &module, &[]).unwrap_err();
    assert!(error.to_string().contains("was changed"), "{error}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn trap_is_hardened_unless_that_is_turned_off() {
    const UD2: [u8; 2] = [0x0f, 0x0b];

    // A branch needs an invalid instruction to go to; a conditional move does not.
    let mut unhardened = Memories::builder();
    unhardened.spectre_hardening(false);
    let invalid_instructions = [unhardened, Memories::builder()].map(|mut builder| {
        let setup = Setup::new(builder.bounds(Bounds::Trap));
        let mut guest = setup.start(&setup.link("1", "")).unwrap();
        assert_eq!(guest.call("load", WASM_PAGE), Err(Trap::MemoryOutOfBounds));
        guest.instance.module(&guest.store).text().windows(2).filter(|pair| *pair == UD2).count()
    });
    assert_eq!(
        invalid_instructions[0],
        invalid_instructions[1] + 2,
        "one for the load, one for the store"
    );
}

#[test]
fn exceptions_work_under_each_strategy() {
    let throwing = r#"(tag $tag (param i32)) (func (export "throw") (param i32) (result i32)
        (block (result i32) (try_table (catch $tag 0) (throw $tag (local.get 0))) unreachable))"#;
    for &bounds in strategies() {
        let setup = Setup::of(bounds);
        assert_eq!(setup.start(&setup.link("1", throwing)).unwrap().call("throw", 5), Ok(5));
    }
}

/// Wasmtime panics on a fault that is within reach of two memories.
#[test]
fn no_arena_can_lie_within_reach_of_a_flag_for_signals() {
    use thinwall::wasmtime::{Config, Engine, Linker, Store};

    let mut config = Config::new();
    let memories = thinwall::memory::Memories::builder().configure(&mut config).unwrap();
    let engine = Engine::new(config.wasm_custom_page_sizes(true)).unwrap();
    let wasm = wat::parse_str(r#"(module (import "wali" "SYS_rt_sigaction" (func)))"#).unwrap();
    let guest = memories.compile_guest(&engine, &wasm, &Default::default()).unwrap();
    let mut linker = Linker::new(&engine);
    linker.define_unknown_imports_as_traps(guest.module()).unwrap();
    let linked = guest.link(&linker).unwrap();

    let mut store = Store::new(&engine, ());
    let flag =
        linked.instantiate(&mut store).unwrap().get_memory(&mut store, "thinwall.signal_flag");
    let flag = flag.unwrap().data_ptr(&store).addr();

    // The mapping after the flag's must be inaccessible, and reach that far.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mappings = maps.lines().map(|line| {
        let mut fields = line.split(['-', ' ']);
        let [start, end] =
            [(); 2].map(|()| usize::from_str_radix(fields.next().unwrap(), 16).unwrap());
        (start, end, line.contains(" ---p "))
    });
    let above: Vec<_> = mappings.filter(|(_, end, _)| *end > flag).take(2).collect();
    let [(_, own_end, _), (start, end, is_closed)] = above[..] else { panic!("{maps}") };
    assert!(start == own_end && end >= flag + (8 << 30) && is_closed, "{flag:#x} in {maps}");
}
