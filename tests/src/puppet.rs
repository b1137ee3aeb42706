//! A guest that does whatever a test's closure says.

use std::fmt::Write;
use std::sync::{LazyLock, mpsc};

use thinwall::kernel::{self, Exit, Kernel, KernelBuilder};
use thinwall::memory::Memories;
use thinwall::rewrite::Rewriter;
use thinwall::wasmtime::{
    Caller, Config, Engine, Instance, Linker, Module, Result, Store, WasmParams, WasmResults,
};
use thinwall::{Bounds, Errno, Syscall};

type Script = Box<dyn FnOnce(&mut Puppet<'_, '_>) + Send>;

type Instantiate = Box<dyn Fn(&mut Store<Host>) -> Result<Instance> + Send + Sync>;

struct Host {
    kernel: Kernel,
    script: Option<Script>,
}

/// A compiled puppet.
pub struct Stage {
    engine: Engine,
    instantiate: Instantiate,
}

/// The guest, from its own thread. Each method runs real Wasm code.
pub struct Puppet<'a, 'b> {
    caller: &'a mut Caller<'b, Host>,
    next_free: i64,
}

impl Stage {
    /// Compiles a puppet for an engine that knows nothing of Thinwall's memories.
    /// `memory` is a type, such as `1 100 shared`.
    pub fn new(config: Config, memory: &str) -> Self {
        Self::compile(config, None, memory)
    }

    fn compile(mut config: Config, memories: Option<Memories>, memory: &str) -> Self {
        let mut imports = String::new();
        let mut functions = String::new();
        for syscall in Syscall::ALL {
            // At its usual type, so that a call can take the short way.
            let wide = syscall.kinds().iter().map(|kind| kind.is_wide());
            let params: String =
                wide.clone().map(|wide| if wide { " i64" } else { " i32" }).collect();
            let arg = |(index, wide)| {
                format!("local.get {index} {}", if wide { "" } else { "i32.wrap_i64 " })
            };
            let args: String = wide.enumerate().map(arg).collect();
            let import = format!("(func ${syscall} (param{params}) (result i64))");
            let ty = "(param i64 i64 i64 i64 i64 i64) (result i64)";
            writeln!(imports, r#"(import "wali" "SYS_{syscall}" {import})"#).unwrap();
            writeln!(functions, r#"(func (export "{syscall}") {ty} {args} call ${syscall})"#)
                .unwrap();
        }
        let wat = format!(
            r#"(module (import "test" "script" (func $script)) {imports} {functions}
                (memory (export "memory") {memory})
                (func (export "_start") call $script)
                (func (export ".size") (result i32) memory.size)
                (func (export ".grow") (param i32) (result i32) (memory.grow (local.get 0)))
                (func (export ".load") (param i32) (result i32) (i32.load8_u (local.get 0)))
                (func (export ".store") (param i32 i32) (i32.store8 (local.get 0) (local.get 1)))
                (func (export ".fill") (param i32 i32 i32)
                    (memory.fill (local.get 0) (local.get 1) (local.get 2)))
                (func (export ".copy") (param i32 i32 i32)
                    (memory.copy (local.get 0) (local.get 1) (local.get 2))))"#
        );
        let engine = Engine::new(config.shared_memory(true).wasm_custom_page_sizes(true)).unwrap();
        let (wasm, rewriter) = (wat::parse_str(wat).unwrap(), Rewriter::new());
        let prepared =
            memories.map(|memories| memories.compile_guest(&engine, &wasm, &rewriter).unwrap());
        let module = match &prepared {
            Some(prepared) => prepared.module().clone(),
            None => Module::new(&engine, rewriter.rewrite(&wasm).unwrap()).unwrap(),
        };

        let mut linker = Linker::new(&engine);
        kernel::add_imports_to_linker(&mut linker, &module, |host: &mut Host| &mut host.kernel)
            .unwrap();
        let perform = |mut caller: Caller<'_, Host>| {
            let script = caller.data_mut().script.take().unwrap();
            script(&mut Puppet { caller: &mut caller, next_free: 64 });
        };
        linker.func_wrap("test", "script", perform).unwrap();
        let instantiate: Instantiate =
            match prepared.map(|prepared| prepared.link(&linker).unwrap()) {
                Some(linked) => Box::new(move |store| linked.instantiate(store)),
                None => Box::new(move |store| linker.instantiate(store, &module)),
            };
        Self { engine, instantiate }
    }

    /// As Thinwall's runtime would have it.
    pub fn with_bounds(bounds: Bounds, memory: &str) -> Self {
        let mut config = Config::new();
        let memories = Memories::builder().bounds(bounds).configure(&mut config).unwrap();
        Self::compile(config, Some(memories), memory)
    }

    /// A puppet with a shared memory, as WALI's programs have.
    pub fn usual() -> &'static Self {
        static USUAL: LazyLock<Stage> =
            LazyLock::new(|| Stage::with_bounds(Bounds::default(), "1 32768 shared"));
        &USUAL
    }

    /// Runs a script as the guest, and returns how the guest ended and what the
    /// script returned.
    pub fn try_run<R: Send + 'static>(
        &self,
        kernel: &KernelBuilder,
        script: impl FnOnce(&mut Puppet<'_, '_>) -> R + Send + 'static,
    ) -> (Result<Exit>, R) {
        let (sender, receiver) = mpsc::channel();
        let script: Script = Box::new(move |puppet| sender.send(script(puppet)).unwrap());
        let host = Host { kernel: kernel.build().unwrap(), script: Some(script) };
        let mut store = Store::new(&self.engine, host);
        let instance = (self.instantiate)(&mut store).unwrap();
        let (exit, _) = kernel::spawn(store, instance, |host| &mut host.kernel).unwrap().join();
        (exit, receiver.recv().unwrap())
    }

    /// Runs a script that must leave the guest alive.
    pub fn run<R: Send + 'static>(
        &self,
        kernel: &KernelBuilder,
        script: impl FnOnce(&mut Puppet<'_, '_>) -> R + Send + 'static,
    ) -> R {
        let (exit, returned) = self.try_run(kernel, script);
        assert_eq!(exit.unwrap(), Exit::Code(0));
        returned
    }
}

fn address(value: i64) -> u32 {
    value.try_into().unwrap()
}

impl Puppet<'_, '_> {
    fn invoke<P: WasmParams, R: WasmResults>(&mut self, name: &str, params: P) -> Result<R> {
        let function = self.caller.get_export(name).unwrap().into_func().unwrap();
        function.typed(&*self.caller)?.call(&mut *self.caller, params)
    }

    /// Makes a syscall that may end the guest.
    pub fn try_call(&mut self, syscall: Syscall, args: &[i64]) -> Result<Result<i64, Errno>> {
        let [a, b, c, d, e, f] = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        self.invoke(syscall.name(), (a, b, c, d, e, f)).map(Errno::from_result)
    }

    /// Makes a syscall. Missing arguments are zero.
    pub fn call(&mut self, syscall: Syscall, args: &[i64]) -> Result<i64, Errno> {
        self.try_call(syscall, args).unwrap()
    }

    /// Opens a path, with mode 0600 if that creates it.
    pub fn open(&mut self, path: impl AsRef<std::ffi::OsStr>, flags: i32) -> Result<i64, Errno> {
        let path = self.string(path);
        self.call(Syscall::open, &[path, flags.into(), 0o600])
    }

    /// Calls `mmap` with offset 0.
    pub fn mmap(
        &mut self,
        at: i64,
        len: i64,
        prot: i32,
        flags: i32,
        fd: i64,
    ) -> Result<i64, Errno> {
        self.call(Syscall::mmap, &[at, len, prot.into(), flags.into(), fd])
    }

    /// The memory's size in bytes.
    pub fn size(&mut self) -> i64 {
        i64::from(self.invoke::<(), u32>(".size", ()).unwrap()) << 16
    }

    /// `memory.grow`.
    pub fn grow(&mut self, pages: u32) -> i32 {
        self.invoke(".grow", pages).unwrap()
    }

    /// Where the memory lies in the host.
    pub fn base(&mut self) -> usize {
        let export = self.caller.get_export("memory").unwrap();
        match export.clone().into_memory() {
            Some(memory) => memory.data_ptr(&*self.caller).addr(),
            None => export.into_shared_memory().unwrap().data().as_ptr().addr(),
        }
    }

    /// `i32.load8_u`.
    pub fn load(&mut self, at: i64) -> Result<u8> {
        Ok(self.invoke::<u32, u32>(".load", address(at))?.try_into()?)
    }

    /// `i32.store8`.
    pub fn store(&mut self, at: i64, byte: u8) -> Result<()> {
        self.invoke(".store", (address(at), u32::from(byte)))
    }

    /// `memory.fill`.
    pub fn fill(&mut self, at: i64, byte: u8, len: i64) -> Result<()> {
        self.invoke(".fill", (address(at), u32::from(byte), address(len)))
    }

    /// `memory.copy`.
    pub fn copy(&mut self, to: i64, from: i64, len: i64) -> Result<()> {
        self.invoke(".copy", (address(to), address(from), address(len)))
    }

    /// Reads bytes that must be readable.
    pub fn read(&mut self, at: i64, len: i64) -> Vec<u8> {
        (at..at + len).map(|at| self.load(at).unwrap()).collect()
    }

    /// Writes bytes where they must be writable.
    pub fn write(&mut self, at: i64, bytes: &[u8]) {
        (at..).zip(bytes).for_each(|(at, byte)| self.store(at, *byte).unwrap());
    }

    /// Puts bytes somewhere new in the first page, and returns their address.
    pub fn put(&mut self, bytes: &[u8]) -> i64 {
        let at = self.next_free;
        self.next_free += i64::try_from(bytes.len().next_multiple_of(8)).unwrap();
        self.write(at, bytes);
        at
    }

    /// As [`put`](Self::put), for 32-bit words.
    pub fn words(&mut self, words: &[i64]) -> i64 {
        let bytes: Vec<u8> =
            words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(4)).collect();
        self.put(&bytes)
    }

    /// As [`put`](Self::put), with a NUL.
    pub fn string(&mut self, text: impl AsRef<std::ffi::OsStr>) -> i64 {
        self.put(&[text.as_ref().as_encoded_bytes(), b"\0"].concat())
    }
}
