//! The 46 functions of `wasi_snapshot_preview1` and those that WasmEdge adds to it, and
//! where each is implemented.
#![expect(unsafe_code, reason = "names the exports")]

use thinwall_abi::Errno;

use crate::state::with_state;
use crate::{Address, Fd, errno, sys};

#[cold]
fn failed(error: Errno) -> u16 {
    if error == errno::PAUSE {
        sys::runtime::pause();
    }
    sys::runtime::check_stop();
    errno::to_wasi(error)
}

/// A row is a function, then `as` the name that it has in place of its own, or `also` a second one.
macro_rules! exports {
    (@one [$($path:tt)*] ($($param:ident: $ty:ty),*) $public:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("wasi_snapshot_preview1#", $public))]
            extern "C" fn export($($param: $ty),*) -> u32 {
                with_state(|state| $($path)*(state, $($param),*))
                    .map_or_else(failed, |()| 0)
                    .into()
            }
        };
    };
    (@name $name:ident) => { stringify!($name) };
    (@name $name:ident $public:literal) => { $public };
    ($($module:ident::$name:ident $params:tt $(as $public:literal)? $(also $other:literal)?;)*) => {$(
        exports!(@one [crate::$module::$name] $params exports!(@name $name $($public)?));
        $(exports!(@one [crate::$module::$name] $params $other);)?
    )*};
}

exports! {
    process::args_get(pointers: Address, buffer: Address);
    process::args_sizes_get(count: Address, size: Address);
    process::environ_get(pointers: Address, buffer: Address);
    process::environ_sizes_get(count: Address, size: Address);
    process::clock_res_get(clock: u32, resolution: Address);
    process::clock_time_get(clock: u32, precision: u64, time: Address);
    process::proc_raise(signal: u32);
    process::random_get(buffer: Address, len: usize);
    process::sched_yield();

    table::fd_close(fd: Fd);
    table::fd_renumber(from: Fd, to: Fd);
    preopens::fd_prestat_get(fd: Fd, prestat: Address);
    preopens::fd_prestat_dir_name(fd: Fd, name: Address, len: usize);

    io::fd_read(fd: Fd, iovecs: Address, count: usize, read: Address);
    io::fd_write(fd: Fd, iovecs: Address, count: usize, written: Address);
    io::fd_pread(fd: Fd, iovecs: Address, count: usize, offset: i64, read: Address);
    io::fd_pwrite(fd: Fd, iovecs: Address, count: usize, offset: i64, written: Address);
    io::fd_seek(fd: Fd, offset: i64, whence: i32, position: Address);
    io::fd_tell(fd: Fd, position: Address);
    io::fd_advise(fd: Fd, offset: i64, len: i64, advice: usize);
    io::fd_datasync(fd: Fd);
    io::fd_sync(fd: Fd);

    attributes::fd_allocate(fd: Fd, offset: i64, len: i64);
    attributes::fd_fdstat_get(fd: Fd, fdstat: Address);
    attributes::fd_fdstat_set_flags(fd: Fd, flags: u32);
    attributes::fd_fdstat_set_rights(fd: Fd, base: u64, inheriting: u64);
    attributes::fd_filestat_get(fd: Fd, filestat: Address);
    attributes::fd_filestat_set_size(fd: Fd, size: i64);
    attributes::fd_filestat_set_times(fd: Fd, accessed: u64, modified: u64, flags: u32);
    attributes::path_filestat_get(fd: Fd, lookup: u32, path: Address, len: usize, filestat: Address);
    attributes::path_filestat_set_times(
        fd: Fd, lookup: u32, path: Address, len: usize, accessed: u64, modified: u64, flags: u32
    );

    listing::fd_readdir(fd: Fd, buffer: Address, len: usize, cookie: u64, used: Address);

    paths::path_open(
        fd: Fd, lookup: u32, path: Address, len: usize, open_flags: u32,
        base: u64, inheriting: u64, fd_flags: u32, opened: Address
    );
    paths::path_create_directory(fd: Fd, path: Address, len: usize);
    paths::path_remove_directory(fd: Fd, path: Address, len: usize);
    paths::path_unlink_file(fd: Fd, path: Address, len: usize);
    paths::path_rename(
        old_fd: Fd, old: Address, old_len: usize, new_fd: Fd, new: Address, new_len: usize
    );
    paths::path_link(
        old_fd: Fd, lookup: u32, old: Address, old_len: usize,
        new_fd: Fd, new: Address, new_len: usize
    );
    paths::path_symlink(target: Address, target_len: usize, fd: Fd, path: Address, len: usize);
    paths::path_readlink(
        fd: Fd, path: Address, len: usize, buffer: Address, buffer_len: usize, used: Address
    );

    poll::poll_oneoff(subscriptions: Address, events: Address, count: usize, ready: Address);

    sockets::sock_accept(fd: Fd, flags: u32, accepted: Address) also "sock_accept_v2";
    sockets::sock_recv(
        fd: Fd, iovecs: Address, count: usize, flags: u32, received: Address, out_flags: Address
    ) also "sock_recv_v2";
    sockets::sock_send(fd: Fd, iovecs: Address, count: usize, flags: u32, sent: Address)
        also "sock_send_v2";
    sockets::sock_shutdown(fd: Fd, how: u32);

    wasmedge::sock_open(family: u32, kind: u32, opened: Address) also "sock_open_v2";
    wasmedge::sock_bind(fd: Fd, address: Address, port: u32) also "sock_bind_v2";
    wasmedge::sock_connect(fd: Fd, address: Address, port: u32) also "sock_connect_v2";
    wasmedge::sock_listen(fd: Fd, backlog: i32) also "sock_listen_v2";
    wasmedge::sock_getlocaladdr(fd: Fd, to: Address, port: Address) also "sock_getlocaladdr_v2";
    wasmedge::sock_getpeeraddr(fd: Fd, to: Address, port: Address) also "sock_getpeeraddr_v2";
    wasmedge::sock_send_to(
        fd: Fd, iovecs: Address, count: usize, to: Address, port: u32, flags: u32, sent: Address
    ) also "sock_send_to_v2";
    wasmedge::sock_recv_from(
        fd: Fd, iovecs: Address, count: usize, from: Address, flags: u32,
        port: Address, received: Address, out_flags: Address
    ) also "sock_recv_from_v2";
    options::sock_getsockopt(fd: Fd, level: u32, name: usize, to: Address, len: Address);
    options::sock_setsockopt(fd: Fd, level: u32, name: usize, value: Address, len: usize);
    lookup::sock_getaddrinfo(
        node: Address, node_len: usize, service: Address, service_len: usize,
        hints: Address, results: Address, capacity: usize, count: Address
    );

    // A guest gets the version whose type it declares.
    wasmedge::sock_accept_v1(fd: Fd, accepted: Address) as "sock_accept#1";
    wasmedge::sock_getlocaladdr_v1(fd: Fd, to: Address, version: Address, port: Address)
        as "sock_getlocaladdr#1";
    wasmedge::sock_getpeeraddr_v1(fd: Fd, to: Address, version: Address, port: Address)
        as "sock_getpeeraddr#1";
    wasmedge::sock_recv_from_v1(
        fd: Fd, iovecs: Address, count: usize, from: Address, flags: u32,
        received: Address, out_flags: Address
    ) as "sock_recv_from#1";
}

#[unsafe(export_name = "wasi_snapshot_preview1#proc_exit")]
extern "C" fn proc_exit(status: i32) {
    sys::linux::exit(status)
}
