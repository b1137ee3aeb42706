//! A guest that exports every function of WASI, for tests to call one by one.

use std::path::Path;
use std::sync::LazyLock;

use thinwall::wasmtime::{self, Store};
use thinwall::{Command, Instance, Mount, Program, Runtime};

use crate::preview1::*;

pub(crate) const PAGE: u64 = 1 << 16;
/// The descriptor of the first preopen.
pub(crate) const ROOT: u64 = 3;
/// Where results go.
pub(crate) const OUT: u64 = 64;
/// The puppet's memory, which has room for thousands of subscriptions.
pub(crate) const MEMORY: &str = r#"(memory (export "memory") 16)"#;
const ARGUMENTS: std::ops::Range<u64> = 1024..16 * PAGE;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A module with these fields, which can call each function of WASI by its name.
pub(crate) fn module(fields: &str) -> String {
    importing(&FUNCTIONS, fields)
}

fn importing(functions: &[Function], fields: &str) -> String {
    let import = |&(name, params): &Function| {
        let ty = |param: &Param| if *param == Param::Wide { " i64" } else { " i32" };
        let params: String = params.iter().map(ty).collect();
        let result = if name == "proc_exit" { "" } else { "(result i32)" };
        format!(
            r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param{params}) {result}))"#
        )
    };
    format!("(module {} {fields})", functions.iter().map(import).collect::<String>())
}

/// A command for such a [`module`].
pub(crate) fn command(fields: &str) -> Command {
    RUNTIME.load_bytes(module(fields)).unwrap().command()
}

/// The puppet. Its exports all have one type, and `.grow` is `memory.grow`.
pub(crate) fn puppet_module(memory: &str) -> String {
    puppet_of(&FUNCTIONS, memory)
}

const PUPPET_TYPE: &str = "(param i64 i64 i64 i64 i64 i64 i64 i64 i64) (result i32)";

pub(crate) fn puppet_of(functions: &[Function], memory: &str) -> String {
    let export = |&(name, params): &Function| {
        let arg = |(index, param): (usize, &Param)| {
            format!(
                "local.get {index} {}",
                if *param == Param::Wide { "" } else { "i32.wrap_i64 " }
            )
        };
        let args: String = params.iter().enumerate().map(arg).collect();
        let rest = if name == "proc_exit" { "unreachable" } else { "" };
        format!(r#"(func (export "{name}") {PUPPET_TYPE} {args} call ${name} {rest})"#)
    };
    let grow = format!(
        r#"(func (export ".grow") {PUPPET_TYPE} (memory.grow (i32.wrap_i64 (local.get 0))))"#
    );
    importing(
        functions,
        &format!("{memory} {grow} {}", functions.iter().map(export).collect::<String>()),
    )
}

/// A command for the puppet.
pub(crate) fn puppet() -> Command {
    static PUPPET: LazyLock<Program> =
        LazyLock::new(|| RUNTIME.load_bytes(puppet_module(MEMORY)).unwrap());
    PUPPET.command()
}

/// A command for a puppet with two threads, which take turns at its calls.
pub(crate) fn threaded_puppet() -> Command {
    static PUPPET: LazyLock<Program> = LazyLock::new(|| {
        let [mut table, mut exports] = [String::new(), String::new()];
        let args = String::from_iter((0..9).map(|index| format!("local.get {index} ")));
        for (slot, (name, _)) in FUNCTIONS.iter().enumerate() {
            table += &format!("$.{name} ");
            exports += &format!(
                r#"(func (export "{name}") {PUPPET_TYPE} {args} (call $relay (i32.const {slot})))"#
            );
        }
        let relay = include_str!("relay.wat");
        let module = puppet_module(&format!("{relay} (table funcref (elem {table})) EXPORTS"));
        // The plain puppet's exports become the functions in the table.
        let module = FUNCTIONS.iter().fold(module, |module, (name, _)| {
            module.replace(&format!(r#"(export "{name}")"#), &format!("$.{name}"))
        });
        RUNTIME.load_bytes(module.replace("EXPORTS", &exports)).unwrap()
    });
    PUPPET.command()
}

/// An instance of the puppet, however it is embedded.
pub(crate) trait Embedding {
    fn invoke(&mut self, name: &str, args: [u64; 9]) -> wasmtime::Result<u32>;
    fn load(&mut self, at: u32, len: u32) -> Vec<u8>;
    fn store(&mut self, at: u32, bytes: &[u8]);
}

type Params = (u64, u64, u64, u64, u64, u64, u64, u64, u64);

impl Embedding for Instance {
    fn invoke(&mut self, name: &str, args: [u64; 9]) -> wasmtime::Result<u32> {
        Ok(self.call::<Params, u32>(name, args.into())?)
    }

    fn load(&mut self, at: u32, len: u32) -> Vec<u8> {
        self.read(at, len).unwrap()
    }

    fn store(&mut self, at: u32, bytes: &[u8]) {
        self.write(at, bytes).unwrap();
    }
}

impl<T: 'static> Embedding for (Store<T>, wasmtime::Instance) {
    fn invoke(&mut self, name: &str, args: [u64; 9]) -> wasmtime::Result<u32> {
        self.1.get_typed_func::<Params, u32>(&mut self.0, name)?.call(&mut self.0, args.into())
    }

    fn load(&mut self, at: u32, len: u32) -> Vec<u8> {
        let memory = self.1.get_memory(&mut self.0, "memory").unwrap();
        memory.data(&self.0)[at as usize..][..len as usize].to_vec()
    }

    fn store(&mut self, at: u32, bytes: &[u8]) {
        let memory = self.1.get_memory(&mut self.0, "memory").unwrap();
        memory.write(&mut self.0, at as usize, bytes).unwrap();
    }
}

/// A number, or a string that stands for a pointer and a length.
pub(crate) trait Arg {
    fn number_or_bytes(&self) -> Result<u64, &[u8]>;
}

impl Arg for u64 {
    fn number_or_bytes(&self) -> Result<u64, &[u8]> {
        Ok(*self)
    }
}

impl Arg for i32 {
    fn number_or_bytes(&self) -> Result<u64, &[u8]> {
        Ok(i64::from(*self).cast_unsigned())
    }
}

impl Arg for &[u8] {
    fn number_or_bytes(&self) -> Result<u64, &[u8]> {
        Err(self)
    }
}

impl Arg for &str {
    fn number_or_bytes(&self) -> Result<u64, &[u8]> {
        Err(self.as_bytes())
    }
}

impl Arg for String {
    fn number_or_bytes(&self) -> Result<u64, &[u8]> {
        Err(self.as_bytes())
    }
}

pub(crate) type Args<'a> = &'a [&'a dyn Arg];

pub(crate) struct Guest<E = Instance> {
    pub(crate) instance: E,
    next_free: u64,
}

impl Guest {
    pub(crate) fn of(command: &Command) -> Self {
        Self::new(command.instantiate().unwrap())
    }

    /// A puppet with this folder as [`ROOT`].
    pub(crate) fn in_dir(folder: impl AsRef<Path>) -> Self {
        Self::of(puppet().mount(Mount::dir(folder, "/")))
    }
}

impl<E: Embedding> Guest<E> {
    pub(crate) fn new(instance: E) -> Self {
        Self { instance, next_free: ARGUMENTS.start }
    }

    pub(crate) fn load(&mut self, at: u64, len: u64) -> Vec<u8> {
        self.instance.load(at.try_into().unwrap(), len.try_into().unwrap())
    }

    pub(crate) fn store(&mut self, at: u64, bytes: &[u8]) {
        self.instance.store(at.try_into().unwrap(), bytes);
    }

    /// Puts bytes where they stay until most of the memory has been used again.
    pub(crate) fn put(&mut self, bytes: &[u8]) -> u64 {
        // With a gap, so that neighbours never pass for one buffer.
        let size = (bytes.len() as u64 + 1).next_multiple_of(8);
        let fits = self.next_free + size <= ARGUMENTS.end;
        let at = if fits { self.next_free } else { ARGUMENTS.start };
        self.next_free = at + size;
        self.store(at, bytes);
        at
    }

    /// Calls an export that may end the guest. Missing arguments are zero.
    pub(crate) fn invoke(&mut self, name: &str, args: &[u64]) -> wasmtime::Result<u32> {
        let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        self.instance.invoke(name, args)
    }

    pub(crate) fn call_raw(&mut self, name: &str, args: &[u64]) -> Outcome {
        let errno = self.invoke(name, args);
        outcome(errno.unwrap_or_else(|error| panic!("{name}{args:x?}: {error:?}")).into())
    }

    pub(crate) fn call(&mut self, name: &str, args: Args<'_>) -> Outcome {
        let mut raw = Vec::new();
        for arg in args {
            match arg.number_or_bytes() {
                Ok(number) => raw.push(number),
                Err(bytes) => raw.extend([self.put(bytes), bytes.len() as u64]),
            }
        }
        self.call_raw(name, &raw)
    }

    /// Calls a function whose last parameter, which `args` leaves out, points to its result.
    pub(crate) fn fetch(&mut self, name: &str, args: Args<'_>) -> Outcome<Vec<u8>> {
        let (_, params) = FUNCTIONS.iter().chain(&EXTENSION).find(|(own, _)| *own == name).unwrap();
        let Some(&Param::Out(size)) = params.last() else { panic!("{name} has no result") };
        self.store(OUT, &[0xaa; 72]);
        self.call(name, &[args, &[&OUT]].concat())?;
        assert_eq!(self.load(OUT + size, 8), [0xaa; 8], "{name} wrote past its result");
        Ok(self.load(OUT, size))
    }

    /// As [`fetch`](Self::fetch), for a result that is a number.
    pub(crate) fn get(&mut self, name: &str, args: Args<'_>) -> Outcome<u64> {
        self.fetch(name, args).map(|bytes| number(&bytes))
    }

    /// Opens a path under [`ROOT`], following symlinks.
    pub(crate) fn open(&mut self, path: impl Arg, oflags: u64, rights: u64) -> Outcome<u64> {
        self.get("path_open", &[&ROOT, &FOLLOW, &path, &oflags, &rights, &0, &0])
    }

    pub(crate) fn stat(&mut self, dir: u64, lookup: u64, path: impl Arg) -> Outcome<Filestat> {
        self.fetch("path_filestat_get", &[&dir, &lookup, &path]).map(Filestat::decode)
    }

    pub(crate) fn fstat(&mut self, fd: u64) -> Outcome<Filestat> {
        self.fetch("fd_filestat_get", &[&fd]).map(Filestat::decode)
    }

    pub(crate) fn fdstat(&mut self, fd: u64) -> Outcome<Fdstat> {
        self.fetch("fd_fdstat_get", &[&fd]).map(Fdstat::decode)
    }

    /// An array of iovecs for these addresses and lengths.
    pub(crate) fn iovecs(&mut self, buffers: &[(u64, u64)]) -> u64 {
        let iovec = |(at, len): &(u64, u64)| (len << 32 | at).to_le_bytes();
        self.put(&buffers.iter().flat_map(iovec).collect::<Vec<_>>())
    }

    /// Calls a function that writes iovecs. `rest` is what comes after them.
    pub(crate) fn gather(
        &mut self,
        name: &str,
        fd: u64,
        parts: &[impl AsRef<[u8]>],
        rest: Args<'_>,
    ) -> Outcome<u64> {
        let parts = parts.iter().map(AsRef::as_ref);
        let buffers: Vec<_> = parts.map(|part| (self.put(part), part.len() as u64)).collect();
        let (iovecs, count) = (self.iovecs(&buffers), buffers.len() as u64);
        self.get(name, &[&[&fd as &dyn Arg, &iovecs, &count], rest].concat())
    }

    /// Calls a function that reads into iovecs of these lengths, and joins what it read.
    pub(crate) fn scatter(
        &mut self,
        name: &str,
        fd: u64,
        lens: &[usize],
        rest: Args<'_>,
    ) -> Outcome<Vec<u8>> {
        let buffers: Vec<_> =
            lens.iter().map(|&len| (self.put(&vec![0xaa; len]), len as u64)).collect();
        let (iovecs, count) = (self.iovecs(&buffers), buffers.len() as u64);
        let read = self.get(name, &[&[&fd as &dyn Arg, &iovecs, &count], rest].concat())?;
        let bytes: Vec<_> = buffers.iter().flat_map(|&(at, len)| self.load(at, len)).collect();
        Ok(bytes[..read.try_into().unwrap()].to_vec())
    }

    pub(crate) fn write(&mut self, fd: u64, text: &str) -> Outcome<u64> {
        self.gather("fd_write", fd, &[text], &[])
    }

    /// Reads up to 100 bytes of text.
    pub(crate) fn read(&mut self, fd: u64) -> Outcome<String> {
        self.scatter("fd_read", fd, &[100], &[]).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    pub(crate) fn readlink(&mut self, dir: u64, path: impl Arg, room: usize) -> Outcome<Vec<u8>> {
        let buffer = self.put(&vec![0xaa; room]);
        let len = self.get("path_readlink", &[&dir, &path, &buffer, &(room as u64)])?;
        Ok(self.load(buffer, len))
    }

    /// One `fd_readdir`.
    pub(crate) fn readdir(&mut self, fd: u64, room: usize, cookie: u64) -> Outcome<Vec<u8>> {
        let buffer = self.put(&vec![0xaa; room + 1]);
        let len = self.get("fd_readdir", &[&fd, &buffer, &(room as u64), &cookie])?;
        assert_eq!(self.load(buffer + room as u64, 1), [0xaa], "wrote past the buffer");
        Ok(self.load(buffer, len))
    }

    /// Lists a folder as wasi-libc does: a full buffer means that there is more.
    pub(crate) fn list(&mut self, fd: u64, room: usize) -> Outcome<Vec<Dirent>> {
        let mut entries = Vec::<Dirent>::new();
        loop {
            let before = entries.len();
            let bytes = self.readdir(fd, room, entries.last().map_or(0, |entry| entry.next))?;
            let mut rest = &bytes[..];
            entries.extend(std::iter::from_fn(|| Dirent::decode(&mut rest)));
            if bytes.len() < room {
                return Ok(entries);
            }
            assert!((before + 1..100_000).contains(&entries.len()), "the listing goes nowhere");
        }
    }

    /// `poll_oneoff`, with each subscription's index as its userdata. Events are in that order.
    pub(crate) fn poll(&mut self, subscriptions: &[Subscription]) -> Outcome<Vec<Event>> {
        let encoded: Vec<_> = (0..).zip(subscriptions).map(|(n, it)| it.encode(n)).collect();
        let input = self.put(encoded.as_flattened());
        let output = self.put(&vec![0xaa; encoded.len() * 32]);
        let count = self.get("poll_oneoff", &[&input, &output, &(encoded.len() as u64)])?;
        let mut events: Vec<_> =
            self.load(output, count * 32).chunks(32).map(Event::decode).collect();
        events.sort_by_key(|event| event.userdata);
        for event in &events {
            assert_eq!(event.tag, subscriptions[usize::try_from(event.userdata).unwrap()].tag());
        }
        Ok(events)
    }

    /// The indices of the subscriptions that fire, none with an error.
    pub(crate) fn ready(&mut self, subscriptions: &[Subscription]) -> Vec<u64> {
        let events = self.poll(subscriptions).unwrap();
        events.iter().map(|event| event.error.map(|()| event.userdata).unwrap()).collect()
    }

    pub(crate) fn now(&mut self, clock: u64) -> u64 {
        self.get("clock_time_get", &[&clock, &0]).unwrap()
    }

    /// The strings of `args` or `environ`, found through their pointers.
    pub(crate) fn strings(&mut self, list: &str) -> Vec<Vec<u8>> {
        let size = self.get(&format!("{list}_sizes_get"), &[&(OUT - 4)]).unwrap();
        let count = number(&self.load(OUT - 4, 4));
        let [pointers, buffer] =
            [count * 4, size].map(|len| self.put(&vec![0xaa; len.try_into().unwrap()]));
        self.call(&format!("{list}_get"), &[&pointers, &buffer]).unwrap();
        let (pointers, bytes) = (self.load(pointers, count * 4), self.load(buffer, size));
        let string = |pointer| {
            let rest = &bytes[usize::try_from(number(pointer) - buffer).unwrap()..];
            std::ffi::CStr::from_bytes_until_nul(rest).unwrap().to_bytes().to_vec()
        };
        let strings: Vec<_> = pointers.chunks(4).map(string).collect();
        assert_eq!(strings.iter().map(|string| string.len() + 1).sum::<usize>(), bytes.len());
        strings
    }

    /// The name of a preopen.
    pub(crate) fn preopen(&mut self, fd: u64) -> Outcome<Vec<u8>> {
        let prestat = self.fetch("fd_prestat_get", &[&fd])?;
        assert_eq!(prestat[0], 0);
        let len = number(&prestat[4..]);
        self.call("fd_prestat_dir_name", &[&fd, &OUT, &len])?;
        Ok(self.load(OUT, len))
    }
}
