//! A guest that makes whichever call of WASI a test sends to its standard input.
//!
//! A request is a slot of its table, nine arguments and room for data. It comes back with the call's
//! result in place of the slot.

use crate::*;

const AT: usize = 1024;
const SIZE: usize = 2048;
const DATA: usize = 80;

/// Where the guest has [`BULK`] bytes that it can send or overwrite.
pub(crate) const SPARE: u32 = 4096;
pub(crate) const BULK: u32 = 250_000;

/// Each function, with `i` for a parameter of 32 bits and `I` for one of 64.
const FUNCTIONS: &str = "clock_time_get:iIi random_get:ii sched_yield: poll_oneoff:iiii fd_read:iiii \
    fd_write:iiii fd_pread:iiiIi fd_pwrite:iiiIi fd_seek:iIii fd_close:i fd_allocate:iII fd_sync:i \
    fd_filestat_get:ii fd_filestat_set_size:iI fd_fdstat_set_flags:ii fd_readdir:iiiIi \
    path_open:iiiiiIIii path_filestat_get:iiiii path_create_directory:iii path_remove_directory:iii \
    path_unlink_file:iii path_rename:iiiiii path_link:iiiiiii path_symlink:iiiii \
    path_readlink:iiiiii sock_open:iii sock_bind:iii sock_listen:ii sock_accept:iii sock_connect:iii \
    sock_recv:iiiiii sock_send:iiiii sock_shutdown:ii sock_send_to:iiiiiii sock_recv_from:iiiiiiii \
    sock_getlocaladdr:iii sock_getpeeraddr:iii sock_setsockopt:iiiii";

#[derive(Clone, Debug)]
pub(crate) enum Arg {
    N(u64),
    /// A pointer to these bytes.
    In(Vec<u8>),
    /// A pointer and a length.
    Text(String),
    /// A pointer to so many bytes, which are returned.
    Out(usize),
    /// A pointer to iovecs for these buffers, which are returned.
    Buffers(Vec<Vec<u8>>),
}

use Arg::*;

pub(crate) fn text(text: &str) -> Arg {
    Text(text.into())
}

pub(crate) fn buffer(bytes: impl Into<Vec<u8>>) -> Arg {
    Buffers(vec![bytes.into()])
}

/// An iovec for the guest's spare bytes.
pub(crate) fn bulk(len: u32) -> Arg {
    In([SPARE, len].map(u32::to_le_bytes).concat())
}

pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn functions() -> impl Iterator<Item = (&'static str, &'static str)> {
    FUNCTIONS.split_whitespace().map(|it| it.split_once(':').unwrap())
}

pub(crate) fn source() -> String {
    let [mut imports, mut wrappers, mut slots] = [(); 3].map(|()| String::new());
    for (name, params) in functions() {
        let types = Vec::from_iter(params.chars().map(|it| if it == 'I' { "i64" } else { "i32" }));
        let load = |(index, ty)| format!("({ty}.load (i32.const {}))", AT + 8 + 8 * index);
        let (args, types) =
            (String::from_iter(types.iter().enumerate().map(load)), types.join(" "));
        imports += &format!(
            r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {types}) (result i32)))"#
        );
        wrappers += &format!("(func $.{name} (result i32) (call ${name} {args}))");
        slots += &format!("$.{name} ");
    }
    let grow = format!("(func $grow (result i32) (memory.grow (i32.load (i32.const {}))))", AT + 8);
    let body = format!(
        "(loop $again
            (if (i32.eqz (call $input (i32.const {AT}) (i32.const {SIZE}))) (then return))
            (i32.store (i32.const {AT}) (call_indirect (result i32) (i32.load (i32.const {AT}))))
            (drop (call $print (i32.const 1) (i32.const {AT}) (i32.const {SIZE})))
            (br $again))"
    );
    let fields = format!("{wrappers} {grow} (table funcref (elem {slots} $grow))");
    module(&fields, &body).replacen("(module", &format!("(module {imports}"), 1)
}

pub(crate) struct Puppet {
    pub(crate) process: Running,
}

impl Puppet {
    pub(crate) fn new(folder: &Folder, how: &str, options: &str) -> Self {
        if !folder.0.path().join("puppet.wat").exists() {
            folder.write("puppet.wat", source());
        }
        Self { process: folder.spawn(how, format!("{options} puppet.wat").trim_start()) }
    }

    /// Returns the result, and the bytes of each `Out` and each buffer. `grow` is `memory.grow`.
    pub(crate) fn call(&mut self, name: &str, args: &[Arg]) -> (u64, Vec<Vec<u8>>) {
        let slot = functions().map(|it| it.0).chain(["grow"]).position(|it| it == name).unwrap();
        let (mut words, mut data, mut results) = (vec![slot as u64], vec![0; DATA], Vec::new());
        let mut put = |bytes: &[u8], is_result: bool| {
            data.resize(data.len().next_multiple_of(8), 0);
            results.extend(is_result.then_some(data.len()..data.len() + bytes.len()));
            data.extend(bytes);
            (AT + data.len() - bytes.len()) as u64
        };
        for arg in args {
            match arg {
                N(number) => words.push(*number),
                In(bytes) => words.push(put(bytes, false)),
                Text(text) => words.extend([put(text.as_bytes(), false), text.len() as u64]),
                Out(len) => words.push(put(&vec![0; *len], true)),
                Buffers(all) => {
                    let iovecs = all.iter().map(|it| put(it, true) | (it.len() as u64) << 32);
                    let iovecs = Vec::from_iter(iovecs.flat_map(u64::to_le_bytes));
                    words.push(put(&iovecs, false));
                }
            }
        }
        assert!(data.len() <= SIZE);
        data.resize(SIZE, 0);
        data.splice(..8 * words.len(), words.into_iter().flat_map(u64::to_le_bytes));
        self.process.0.stdin.as_mut().unwrap().write_all(&data).unwrap();
        if self.process.0.stdout.as_mut().unwrap().read_exact(&mut data).is_err() {
            panic!(
                "{name}{args:?}: {:?}",
                std::io::read_to_string(self.process.0.stderr.take().unwrap())
            );
        }
        (number(&data[..4]), results.into_iter().map(|it| data[it].into()).collect())
    }

    #[track_caller]
    pub(crate) fn ok(&mut self, name: &str, args: &[Arg]) -> Vec<Vec<u8>> {
        let (errno, results) = self.call(name, args);
        assert_eq!(errno, 0, "{name}{args:?}");
        results
    }

    /// For a call whose last argument is for a number, which `args` leaves out.
    pub(crate) fn get(&mut self, name: &str, args: &[Arg]) -> Result<u64, u64> {
        match self.call(name, &[args, &[Out(8)]].concat()) {
            (0, results) => Ok(number(results.last().unwrap())),
            (errno, _) => Err(errno),
        }
    }

    /// Opens a file to read and write, and creates it if need be.
    pub(crate) fn create(&mut self, directory: u64, path: &str) -> Result<u64, u64> {
        self.get("path_open", &[N(directory), N(0), text(path), N(1), N(0x42), N(0), N(0)])
    }

    /// Lets it end, and returns its status.
    pub(crate) fn finish(mut self) -> Option<i32> {
        drop(self.process.0.stdin.take());
        self.process.code()
    }
}
