//! The functions of `wasi:cli/command` and those on handles, and where each is implemented.
#![expect(unsafe_code, reason = "names the exports")]

use thinwall_abi::consts::{SO_RCVBUF, SO_SNDBUF, TCP_KEEPIDLE, TCP_KEEPINTVL};
use thinwall_wasi_common::Address;

use crate::canon::lift::Lift;
use crate::canon::lower::{self, Flat};
use crate::canon::{self, handles, resources};
use crate::filesystem::{Listing, descriptor, listing, paths};
use crate::io::{InputStream, Pollable, error, input, output, poll};
use crate::sockets::{
    Addresses, IncomingDatagrams, OutgoingDatagrams, TcpSocket, UdpSocket, backlog, lookup,
    options, tcp, types, udp,
};
use crate::sys::imports::check_not_allocating;
use crate::{cli, clocks, random};

/// Defines one export. The first rules each turn a parameter into its core values, and into the
/// argument that is lifted from those. The last rules add the result.
macro_rules! export {
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] (i32 $($rest:tt)*) $($result:tt)?) => {
        export!($name, $function, [$($core)* a: u32,] [$($args)* Lift::lift(a),] ($($rest)*) $($result)?);
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] (i64 $($rest:tt)*) $($result:tt)?) => {
        export!($name, $function, [$($core)* a: u64,] [$($args)* Lift::lift(a),] ($($rest)*) $($result)?);
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] (list $($rest:tt)*) $($result:tt)?) => {
        export!(
            $name, $function, [$($core)* a: u32, b: u32,] [$($args)* Lift::lift([a, b]),]
            ($($rest)*) $($result)?
        );
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] (time $($rest:tt)*) $($result:tt)?) => {
        export!(
            $name, $function, [$($core)* a: u32, b: u64, c: u32,] [$($args)* Lift::lift((a, b, c)),]
            ($($rest)*) $($result)?
        );
    };
    // An address, optional or not, always comes last.
    ($name:expr, $function:expr, $core:tt $args:tt (address) memory) => {
        export!(@address $name, $function, $core $args [] [a b c d e f g h i j k l]);
    };
    ($name:expr, $function:expr, $core:tt $args:tt (optional_address) memory) => {
        export!(@address $name, $function, $core $args [case] [a b c d e f g h i j k l]);
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] ()) => {
        export!(@define $name, ($($core)*) { $function($($args)*); });
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] () i32) => {
        export!(@define $name, ($($core)*) -> u32 { $function($($args)*).flat() });
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] () i64) => {
        export!(@define $name, ($($core)*) -> u64 { $function($($args)*) });
    };
    ($name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] () memory) => {
        export!(@define $name, ($($core)* to: Address) { lower::store($function($($args)*), to) });
    };
    (@address $name:expr, $function:expr, [$($core:tt)*] [$($args:tt)*] [$($case:ident)?] [$($field:ident)*]) => {
        export!(
            $name, $function, [$($core)* $($case: u32,)? $($field: u32,)*]
            [$($args)* Lift::lift(($($case,)? [$($field),*])),] () memory
        );
    };
    (@define $name:expr, $params:tt $(-> $result:ty)? { $($body:tt)* }) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn export $params $(-> $result)? {
                check_not_allocating();
                $($body)*
            }
        };
    };
}

/// A block is an import module, and a prefix for the names in it. A row is a name, how the
/// parameters and the result are passed, and the function. A string is passed as a `list`. A result
/// in `memory` goes to an address that follows the parameters.
macro_rules! exports {
    ($($module:literal $prefix:literal {
        $($name:literal ($($param:ident),*) $(-> $result:ident)? = $function:expr;)*
    })*) => {$($(
        export!(concat!($module, "#", $prefix, $name), $function, [] [] ($($param)*) $($result)?);
    )*)*};
}

/// The one function that the canonical ABI lets an allocator call.
#[unsafe(export_name = "thinwall:canon#rep")]
extern "C" fn rep(instance: u32, ty: u32, handle: u32) -> u32 {
    handles::rep(instance, ty, handle)
}

exports! {
    "thinwall:canon" "" {
        "select" (i32, i32, i32) = canon::select;
        "insert" (i32, i32, i32) -> i32 = handles::insert;
        "take" (i32, i32, i32) -> i32 = handles::take;
        "drop" (i32, i32, i32) -> i64 = handles::drop;
        "enter" () = handles::enter;
        "lend" (i32, i32, i32) -> i32 = handles::lend;
        "borrow" (i32, i32, i32) -> i32 = handles::borrow;
        "leave" () = handles::leave;
        "finish" () = backlog::send_all;
    }

    "wasi:io/error@0.2" "" {
        "[method]error.to-debug-string" (i32) -> memory = error::to_debug_string;
        "[resource-drop]error" (i32) = resources::forget;
    }
    "wasi:io/poll@0.2" "" {
        "poll" (list) -> memory = poll::poll;
        "[method]pollable.ready" (i32) -> i32 = poll::ready;
        "[method]pollable.block" (i32) = poll::block;
        "[resource-drop]pollable" (i32) = resources::drop::<Pollable>;
    }
    "wasi:io/streams@0.2" "[method]input-stream." {
        "read" (i32, i64) -> memory = input::read::<false>;
        "blocking-read" (i32, i64) -> memory = input::read::<true>;
        "skip" (i32, i64) -> memory = input::skip::<false>;
        "blocking-skip" (i32, i64) -> memory = input::skip::<true>;
        "subscribe" (i32) -> i32 = input::subscribe;
    }
    "wasi:io/streams@0.2" "[method]output-stream." {
        "check-write" (i32) -> memory = output::check_write;
        "write" (i32, list) -> memory = output::write;
        "blocking-write-and-flush" (i32, list) -> memory = output::blocking_write_and_flush;
        "flush" (i32) -> memory = output::flush;
        "blocking-flush" (i32) -> memory = output::blocking_flush;
        "subscribe" (i32) -> i32 = output::subscribe;
        "write-zeroes" (i32, i64) -> memory = output::write_zeroes;
        "blocking-write-zeroes-and-flush" (i32, i64) -> memory = output::blocking_write_zeroes_and_flush;
        "splice" (i32, i32, i64) -> memory = output::splice;
        "blocking-splice" (i32, i32, i64) -> memory = output::blocking_splice;
    }
    "wasi:io/streams@0.2" "[resource-drop]" {
        "input-stream" (i32) = resources::drop::<InputStream>;
        "output-stream" (i32) = output::drop;
    }

    "wasi:clocks/monotonic-clock@0.2" "" {
        "now" () -> i64 = clocks::now;
        "resolution" () -> i64 = clocks::resolution;
        "subscribe-instant" (i64) -> i32 = clocks::subscribe_instant;
        "subscribe-duration" (i64) -> i32 = clocks::subscribe_duration;
    }
    "wasi:clocks/wall-clock@0.2" "" {
        "now" () -> memory = clocks::wall_now;
        "resolution" () -> memory = clocks::wall_resolution;
    }

    "wasi:random/random@0.2" "" {
        "get-random-bytes" (i64) -> memory = random::bytes;
        "get-random-u64" () -> i64 = random::number;
    }
    "wasi:random/insecure@0.2" "" {
        "get-insecure-random-bytes" (i64) -> memory = random::bytes;
        "get-insecure-random-u64" () -> i64 = random::number;
    }
    "wasi:random/insecure-seed@0.2" "" { "insecure-seed" () -> memory = random::insecure_seed; }

    "wasi:cli/environment@0.2" "" {
        "get-environment" () -> memory = cli::environment;
        "get-arguments" () -> memory = cli::arguments;
        "initial-cwd" () -> memory = cli::initial_cwd;
    }
    "wasi:cli/exit@0.2" "" {
        "exit" (i32) = cli::exit;
        "exit-with-code" (i32) = cli::exit_with_code;
    }
    "wasi:cli/stdin@0.2" "" { "get-stdin" () -> i32 = cli::stdin; }
    "wasi:cli/stdout@0.2" "" { "get-stdout" () -> i32 = cli::output::<1>; }
    "wasi:cli/stderr@0.2" "" { "get-stderr" () -> i32 = cli::output::<2>; }
    "wasi:cli/terminal-stdin@0.2" "" { "get-terminal-stdin" () -> memory = cli::terminal::<0>; }
    "wasi:cli/terminal-stdout@0.2" "" { "get-terminal-stdout" () -> memory = cli::terminal::<1>; }
    "wasi:cli/terminal-stderr@0.2" "" { "get-terminal-stderr" () -> memory = cli::terminal::<2>; }
    "wasi:cli/terminal-input@0.2" "[resource-drop]" { "terminal-input" (i32) = resources::forget; }
    "wasi:cli/terminal-output@0.2" "[resource-drop]" { "terminal-output" (i32) = resources::forget; }

    "wasi:filesystem/preopens@0.2" "" { "get-directories" () -> memory = descriptor::preopens; }
    "wasi:filesystem/types@0.2" "[method]descriptor." {
        "read-via-stream" (i32, i64) -> memory = descriptor::read_via_stream;
        "write-via-stream" (i32, i64) -> memory = descriptor::write_via_stream;
        "append-via-stream" (i32) -> memory = descriptor::append_via_stream;
        "advise" (i32, i64, i64, i32) -> memory = descriptor::advise;
        "sync-data" (i32) -> memory = descriptor::sync_data;
        "get-flags" (i32) -> memory = descriptor::flags;
        "get-type" (i32) -> memory = descriptor::kind;
        "set-size" (i32, i64) -> memory = descriptor::set_size;
        "set-times" (i32, time, time) -> memory = descriptor::set_times;
        "read" (i32, i64, i64) -> memory = descriptor::read;
        "write" (i32, list, i64) -> memory = descriptor::write;
        "sync" (i32) -> memory = descriptor::sync;
        "stat" (i32) -> memory = descriptor::stat;
        "is-same-object" (i32, i32) -> i32 = descriptor::is_same_object;
        "metadata-hash" (i32) -> memory = descriptor::metadata_hash;
        "read-directory" (i32) -> memory = listing::read_directory;
        "create-directory-at" (i32, list) -> memory = paths::create_directory;
        "stat-at" (i32, i32, list) -> memory = paths::stat;
        "set-times-at" (i32, i32, list, time, time) -> memory = paths::set_times;
        "link-at" (i32, i32, list, i32, list) -> memory = paths::link;
        "open-at" (i32, i32, list, i32, i32) -> memory = paths::open;
        "readlink-at" (i32, list) -> memory = paths::read_link;
        "remove-directory-at" (i32, list) -> memory = paths::remove_directory;
        "rename-at" (i32, list, i32, list) -> memory = paths::rename;
        "symlink-at" (i32, list, list) -> memory = paths::symlink;
        "unlink-file-at" (i32, list) -> memory = paths::unlink_file;
        "metadata-hash-at" (i32, i32, list) -> memory = paths::metadata_hash;
    }
    "wasi:filesystem/types@0.2" "" {
        "[method]directory-entry-stream.read-directory-entry" (i32) -> memory = listing::read_entry;
        "filesystem-error-code" (i32) -> memory = error::filesystem_error_code;
        "[resource-drop]descriptor" (i32) = descriptor::drop;
        "[resource-drop]directory-entry-stream" (i32) = resources::drop::<Listing>;
    }

    "wasi:sockets/network@0.2" "" { "[resource-drop]network" (i32) = resources::forget; }
    "wasi:sockets/instance-network@0.2" "" { "instance-network" () -> i32 = types::instance_network; }
    "wasi:sockets/ip-name-lookup@0.2" "" {
        "resolve-addresses" (i32, list) -> memory = lookup::resolve_addresses;
        "[resource-drop]resolve-address-stream" (i32) = resources::drop::<Addresses>;
    }
    "wasi:sockets/ip-name-lookup@0.2" "[method]resolve-address-stream." {
        "resolve-next-address" (i32) -> memory = lookup::next_address;
        "subscribe" (i32) -> i32 = poll::subscribe_ready::<Addresses>;
    }

    "wasi:sockets/tcp-create-socket@0.2" "" { "create-tcp-socket" (i32) -> memory = tcp::create; }
    "wasi:sockets/tcp@0.2" "[method]tcp-socket." {
        "start-bind" (i32, i32, address) -> memory = tcp::start_bind;
        "finish-bind" (i32) -> memory = tcp::finish_bind;
        "start-connect" (i32, i32, address) -> memory = tcp::start_connect;
        "finish-connect" (i32) -> memory = tcp::finish_connect;
        "start-listen" (i32) -> memory = tcp::start_listen;
        "finish-listen" (i32) -> memory = tcp::finish_listen;
        "accept" (i32) -> memory = tcp::accept;
        "local-address" (i32) -> memory = tcp::local_address;
        "remote-address" (i32) -> memory = tcp::remote_address;
        "is-listening" (i32) -> i32 = tcp::is_listening;
        "set-listen-backlog-size" (i32, i64) -> memory = tcp::set_listen_backlog_size;
        "subscribe" (i32) -> i32 = tcp::subscribe;
        "shutdown" (i32, i32) -> memory = tcp::shutdown;
        "address-family" (i32) -> i32 = options::family::<TcpSocket>;
        "keep-alive-enabled" (i32) -> memory = options::keep_alive_enabled;
        "set-keep-alive-enabled" (i32, i32) -> memory = options::set_keep_alive_enabled;
        "keep-alive-idle-time" (i32) -> memory = options::keep_alive_time::<TCP_KEEPIDLE>;
        "set-keep-alive-idle-time" (i32, i64) -> memory = options::set_keep_alive_time::<TCP_KEEPIDLE>;
        "keep-alive-interval" (i32) -> memory = options::keep_alive_time::<TCP_KEEPINTVL>;
        "set-keep-alive-interval" (i32, i64) -> memory = options::set_keep_alive_time::<TCP_KEEPINTVL>;
        "keep-alive-count" (i32) -> memory = options::keep_alive_count;
        "set-keep-alive-count" (i32, i32) -> memory = options::set_keep_alive_count;
        "hop-limit" (i32) -> memory = options::hop_limit::<TcpSocket>;
        "set-hop-limit" (i32, i32) -> memory = options::set_hop_limit::<TcpSocket>;
        "receive-buffer-size" (i32) -> memory = options::buffer_size::<TcpSocket, SO_RCVBUF>;
        "set-receive-buffer-size" (i32, i64) -> memory = options::set_buffer_size::<TcpSocket, SO_RCVBUF>;
        "send-buffer-size" (i32) -> memory = options::buffer_size::<TcpSocket, SO_SNDBUF>;
        "set-send-buffer-size" (i32, i64) -> memory = options::set_buffer_size::<TcpSocket, SO_SNDBUF>;
    }
    "wasi:sockets/tcp@0.2" "[resource-drop]" { "tcp-socket" (i32) = resources::drop::<TcpSocket>; }

    "wasi:sockets/udp-create-socket@0.2" "" { "create-udp-socket" (i32) -> memory = udp::create; }
    "wasi:sockets/udp@0.2" "[method]udp-socket." {
        "start-bind" (i32, i32, address) -> memory = udp::start_bind;
        "finish-bind" (i32) -> memory = udp::finish_bind;
        "stream" (i32, optional_address) -> memory = udp::stream;
        "local-address" (i32) -> memory = udp::local_address;
        "remote-address" (i32) -> memory = udp::remote_address;
        "subscribe" (i32) -> i32 = poll::subscribe_ready::<UdpSocket>;
        "address-family" (i32) -> i32 = options::family::<UdpSocket>;
        "unicast-hop-limit" (i32) -> memory = options::hop_limit::<UdpSocket>;
        "set-unicast-hop-limit" (i32, i32) -> memory = options::set_hop_limit::<UdpSocket>;
        "receive-buffer-size" (i32) -> memory = options::buffer_size::<UdpSocket, SO_RCVBUF>;
        "set-receive-buffer-size" (i32, i64) -> memory = options::set_buffer_size::<UdpSocket, SO_RCVBUF>;
        "send-buffer-size" (i32) -> memory = options::buffer_size::<UdpSocket, SO_SNDBUF>;
        "set-send-buffer-size" (i32, i64) -> memory = options::set_buffer_size::<UdpSocket, SO_SNDBUF>;
    }
    "wasi:sockets/udp@0.2" "[method]incoming-datagram-stream." {
        "receive" (i32, i64) -> memory = udp::receive;
        "subscribe" (i32) -> i32 = udp::subscribe_incoming;
    }
    "wasi:sockets/udp@0.2" "[method]outgoing-datagram-stream." {
        "check-send" (i32) -> memory = udp::check_send;
        "send" (i32, list) -> memory = udp::send;
        "subscribe" (i32) -> i32 = udp::subscribe_outgoing;
    }
    "wasi:sockets/udp@0.2" "[resource-drop]" {
        "udp-socket" (i32) = resources::drop::<UdpSocket>;
        "incoming-datagram-stream" (i32) = resources::drop::<IncomingDatagrams>;
        "outgoing-datagram-stream" (i32) = resources::drop::<OutgoingDatagrams>;
    }
}
