//! `wasi:cli`: arguments, variables, the standard streams and exiting.

use alloc::rc::Rc;
use core::cell::OnceCell;

use thinwall_abi::component::WasiResource;
use thinwall_wasi_common::sys::linux;
use thinwall_wasi_common::sys::runtime::Global;

use crate::canon::lift::{self, List};
use crate::canon::{lower, resources};
use crate::filesystem::File;
use crate::io::{InputStream, OutputStream};
use crate::settings;
use crate::sockets::backlog;

/// Gives the guest one of the embedder's strings. Traps if that is not text, because to replace some
/// of its bytes could make it name another file.
pub(crate) fn setting(bytes: &[u8], what: &str, name: &[u8]) -> List {
    let Ok(text) = str::from_utf8(bytes) else {
        let name = name[..name.len().min(40)].escape_ascii();
        trap!("the {what} `{name}` is not valid UTF-8, which a component's strings must be")
    };
    lower::string(text)
}

pub(crate) fn arguments() -> List {
    let args = settings().args;
    lower::list(args.count, args.strings().map(|arg| setting(arg, "argument", arg)))
}

pub(crate) fn environment() -> List {
    let variables = settings().environment;
    let pairs = variables.strings().map(|variable| {
        let mut parts = variable.splitn(2, |byte| *byte == b'=');
        let name = parts.next().unwrap_or_default();
        let value = parts.next().unwrap_or_default();
        (setting(name, "variable", name), setting(value, "variable", name))
    });
    lower::list(variables.count, pairs)
}

/// As in preview1, a guest has only its mounts.
pub(crate) fn initial_cwd() -> Option<List> {
    None
}

pub(crate) fn exit(status: u32) {
    exit_with_code(lift::case("result", &[0, 1], status));
}

pub(crate) fn exit_with_code(code: u8) {
    backlog::send_all();
    linux::exit(code.into())
}

fn standard_file(number: u8) -> Rc<File> {
    static FILES: Global<[OnceCell<Rc<File>>; 3]> = Global::new([const { OnceCell::new() }; 3]);

    FILES[usize::from(number)].get_or_init(|| Rc::new(File::standard(number.into()))).clone()
}

pub(crate) fn stdin() -> Rc<InputStream> {
    Rc::new(InputStream::of_file(standard_file(0), 0))
}

pub(crate) fn output<const NUMBER: u8>() -> Rc<OutputStream> {
    Rc::new(OutputStream::of_file(standard_file(NUMBER), Some(0)))
}

pub(crate) fn terminal<const NUMBER: i32>() -> Option<u32> {
    let ty = if NUMBER == 0 { WasiResource::TerminalInput } else { WasiResource::TerminalOutput };
    linux::is_terminal(NUMBER).then(|| resources::new_handle(ty, 0))
}
