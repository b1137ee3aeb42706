//! Calls that must trap.

use std::mem;

use wasip2::cli::{stdin, stdout};
use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::io::poll::poll;
use wasip2::random::random::get_random_bytes;
use wasip2::sockets::udp::OutgoingDatagram;

use crate::{files, sockets};

#[link(wasm_import_module = "wasi:filesystem/types@0.2.12")]
unsafe extern "C" {
    #[link_name = "[method]descriptor.create-directory-at"]
    safe fn create_directory(directory: u32, path: usize, len: usize, result: usize);
    #[link_name = "[method]descriptor.advise"]
    safe fn advise(file: u32, offset: u64, len: u64, advice: u32, result: usize);
    #[link_name = "[method]descriptor.stat"]
    safe fn stat(file: u32, result: usize);
    #[link_name = "[method]descriptor.write"]
    safe fn write(file: u32, bytes: usize, len: usize, offset: u64, result: usize);
}

const OUTSIDE: usize = 0xffff_ff00;

pub(crate) fn commit(how: &str) {
    let (root, input) = (files::root(), stdin::get_stdin());
    let result = Vec::leak(vec![0_u64; 20]).as_mut_ptr().expose_provenance();
    match how {
        "result-outside" => stat(root.handle(), OUTSIDE),
        "result-misaligned" => stat(root.handle(), result + 4),
        "list-outside" => write(root.handle(), OUTSIDE, 0x200, 0, result),
        "string-outside" => create_directory(root.handle(), result, 1 << 30, result),
        "string-invalid" => {
            create_directory(root.handle(), b"a\xff".as_ptr().expose_provenance(), 2, result)
        }
        "enum" => advise(root.handle(), 0, 0, 6, result),
        "handle-zero" => stat(0, result),
        "handle-dropped" => {
            let handle = files::root().handle();
            stat(handle, result);
        }
        "handle-mistyped" => stat(input.handle(), result),
        "empty-poll" => drop(poll(&[])),
        "stream-with-pollable" => mem::forget(input.subscribe()),
        "socket-with-stream" => mem::forget(sockets::pair(&sockets::listen()).0.output),
        "long-blocking-write" => drop(stdout::get_stdout().blocking_write_and_flush(&[0; 4097])),
        "write-beyond-permit" => {
            let (client, _server) = sockets::pair(&sockets::listen());
            let permit = usize::try_from(client.output.check_write().unwrap()).unwrap();
            drop(client.output.write(&vec![0; permit + 1]));
        }
        "send-without-permit" => {
            let socket = sockets::bound_udp(sockets::any_port()).unwrap();
            let (_, outgoing) = socket.stream(socket.local_address().ok()).unwrap();
            _ = outgoing.send(&[OutgoingDatagram { data: vec![], remote_address: None }]);
        }
        "second-udp-streams" => {
            let socket = sockets::bound_udp(sockets::any_port()).unwrap();
            drop([socket.stream(None), socket.stream(None)]);
        }
        "huge-random" => drop(get_random_bytes(1 << 40)),
        "endless-handles" => loop {
            mem::forget(subscribe_duration(0));
        },
        _ => {}
    }
}
