//! The oracle: a program that makes every supported syscall, in success and in
//! error, and prints what happened.
//!
//! It builds natively and as `oracle.wasm`. No case states its expected result:
//! whatever Linux answers is right, and Thinwall must print the same. So a case
//! prints nothing that varies between two runs, such as an address or a time,
//! and stays clear of the differences that the syscall table declares.
//!
//! `oracle SCENARIO` runs one of the [`SCENARIOS`], and expects an empty working
//! directory. After a change here, run `cargo xtask guests`.
#![no_std]

#[macro_use]
mod transcript;

mod alarms;
mod attributes;
mod descriptors;
mod directories;
mod extended_attributes;
mod files;
mod fixtures;
mod handlers;
mod ioctls;
mod ipc;
mod linux;
mod locks;
mod memory;
mod messages;
mod nodes;
mod opening;
mod own_process;
mod polling;
mod process;
mod scheduling;
mod signals;
mod socket_options;
mod sockets;
mod time;
mod transfers;

use thinwall_guest_rt::{args, entry, eprintln, sys};

/// A series of calls that runs in a process, or a guest, of its own.
pub struct Scenario {
    /// The argument that selects it.
    pub name: &'static str,
    run: fn(),
}

macro_rules! scenarios {
    ($($topic:ident: $($name:ident)*;)*) => {
        &[$($(Scenario {
            name: concat!(stringify!($topic), "::", stringify!($name)),
            run: $topic::$name,
        },)*)*]
    };
}

/// Every scenario.
pub const SCENARIOS: &[Scenario] = scenarios! {
    files: reading_and_writing bad_buffers vectors positions sizes syncing;
    opening: flags bad_paths resolution descriptor_paths descriptor_links;
    descriptors: numbering duplicating close_on_exec status_flags pipes events limit;
    locks: whole_files records open_file_records;
    ioctls: generic terminals terminal_modes namespaces interfaces;
    attributes: status extended_status file_systems access modes modes_with_flags owners times;
    directories: working_directory making_and_removing listing renaming hard_links symlinks;
    extended_attributes: values lists;
    nodes: making old_listing closing_ranges watching;
    transfers: sendfile splicing death_by_splice flagged_vectors flushing memory_files batches;
    ipc: semaphores message_queues shared_memory posix_queues;
    scheduling: policies processors priorities credentials times;
    polling: poll select high_descriptors epoll masks;
    time: clocks sleeping timers;
    sockets: creating tcp udp unix addresses;
    socket_options: socket_level ip tcp udp ipv6 netlink lengths;
    messages: data bad_headers rights truncated_rights credentials;
    memory: anonymous fixed bad_mappings private_files shared_files protecting unmapping;
    memory: remapping remapping_files syncing advising program_break locking;
    process: startup identity system limits prctl scheduling futexes inheriting_futexes several_futexes exit exit_group;
    signals: actions masks pending alternate_stack sending signalfd broken_pipes;
    signals: death_by_kill death_by_sigkill death_by_tkill death_on_unblocking death_by_sigpipe;
    signals: death_by_socket death_in_ppoll;
    handlers: masks information alternate_stack interruptions waiting_with_a_mask taking;
    alarms: intervals death_by_alarm posix_timers;
    own_process: forking signals_between_processes groups record_locks credentials limits executing;
    own_process: signals_for_input leases queue_notices pidfds adopting scheduling_children;
    own_process: inherited_mappings locking_all robust_mutexes attributes administering;
    own_process: executing_descriptors;
};

entry!(main);

/// Runs the scenario that the first argument names.
pub fn main() -> i32 {
    let wanted = args().nth(1).and_then(|name| name.to_str().ok());
    let Some(scenario) = SCENARIOS.iter().find(|scenario| Some(scenario.name) == wanted) else {
        eprintln!("usage: oracle SCENARIO, which is one of:");
        SCENARIOS.iter().for_each(|scenario| eprintln!("{}", scenario.name));
        return 2;
    };
    sys!(umask(0o022));
    (scenario.run)();
    0
}
