//! Running out of memory, and getting it back.

use crate::puppet::{Arg::*, BULK, Puppet, bulk, text};
use crate::*;

const ENOSPC: u64 = 51;
const REFUSED: u64 = u32::MAX as u64;

/// Grows the puppet's memory as far as it will, and returns by how many pages.
pub(crate) fn take_all(puppet: &mut Puppet) -> usize {
    (0..).take_while(|_| puppet.call("grow", &[N(1)]).0 != REFUSED).count()
}

#[test]
fn the_room_of_a_removed_file_can_become_the_guests_memory() {
    let Some(folder) = Folder::new() else { return };
    let [mut idle, mut puppet] =
        [(); 2].map(|()| Puppet::new(&folder, BOOT, "--memory 32MiB --scratch 1GiB::/"));
    let file = puppet.create(3, "file").unwrap();
    let error = (0..).find_map(|_| puppet.get("fd_write", &[N(file), bulk(BULK), N(1)]).err());
    assert_eq!((error, take_all(&mut puppet)), (Some(ENOSPC), 0));
    puppet.ok("path_unlink_file", &[N(3), text("file")]);
    puppet.ok("fd_close", &[N(file)]);
    let (all, regained) = (take_all(&mut idle), take_all(&mut puppet));
    assert!(all > 250 && regained + 8 > all, "{regained} of {all} pages");

    // With no memory left, calls fail and the machine goes on.
    assert_eq!((0..).find_map(|it| idle.create(3, &it.to_string()).err()), Some(ENOSPC));
    assert_eq!(idle.finish(), Some(0));
}

#[test]
fn a_guest_that_fails_for_lack_of_memory_is_told_so() {
    let Some(folder) = Folder::new() else { return };
    let fields = "(table $t 0 funcref) (type $list (struct (field anyref) (field (ref $bytes)))) \
        (type $bytes (array i8)) (global $all (mut anyref) (ref.null any))";
    let fields =
        fields.replace("(type $list", "(rec (type $list").replace("(array i8))", "(array i8)))");
    for body in [
        "(loop (br_if 0 (i32.ge_s (memory.grow (i32.const 7)) (i32.const 0))))",
        "(loop (br_if 0 (i32.ge_s (table.grow $t (ref.null func) (i32.const 50000)) (i32.const 0))))",
        "(loop (global.set $all (struct.new $list (global.get $all) (array.new_default $bytes (i32.const 99999)))) (br 0))",
    ] {
        folder.write("greedy.wat", module(&fields, &format!("{body} unreachable")));
        let (code, _, stderr) = texts(folder.output(BOOT, "--memory 32MiB greedy.wat", b""));
        assert!(
            code == Some(134) && stderr.contains("(at its limit on memory)"),
            "{body}: {stderr}"
        );
    }
}

#[test]
fn the_least_memory_that_is_accepted_is_enough_to_start() {
    let Some(folder) = Folder::new() else { return };
    folder.shell("mkdir many; cd many; seq -f 'a-file-with-a-name-of-a-usual-length-%g' 20000 | xargs touch; tar -cf ../many.tar .");
    for line in [
        "hello.wat",
        "--max-stack 64KiB hello.wat",
        "--tar many.tar::/ --tcplisten 127.0.0.1:0 scenarios.wasm clocks",
    ] {
        let (_, _, message) = texts(folder.output(BOOT, &format!("--memory 1MiB {line}"), b""));
        let (_, rest) = message.split_once("needs a machine of ").expect(&message);
        let least = rest.split(' ').next().unwrap();
        let (code, _, stderr) =
            texts(folder.output(BOOT, &format!("--memory {least} {line}"), b""));
        assert_eq!(code, Some(0), "{line} in {least}: {stderr}");
    }
}

#[test]
fn memory_is_zero_and_costs_the_host_nothing_until_it_is_touched() {
    let Some(folder) = Folder::new() else { return };
    // This reaches the machine's memory beyond 4 GiB.
    let body = "(if (i32.lt_s (memory.grow (i32.const 65532)) (i32.const 0)) (then unreachable))
        (loop $again
            (local.set $n (i32.sub (local.get $n) (i32.const 0x4000000)))
            (if (i32.load (local.get $n)) (then unreachable))
            (i32.store (local.get $n) (i32.const 1))
            (br_if $again (local.get $n)))
        (drop (call $print (i32.const 1) (i32.const 64) (i32.const 1)))
        (drop (call $input (i32.const 64) (i32.const 1)))";
    folder.write("sparse.wat", module("", body));
    let mut guest = folder.spawn(BOOT, "--memory 5GiB sparse.wat");
    guest.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let statm = fs::read_to_string(guest.qemu().join("statm")).unwrap();
    assert!(statm.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096 < 1 << 30, "{statm}");
}

#[test]
fn scraps_of_memory_and_endless_sockets_end_in_errors() {
    let Some(folder) = Folder::new() else { return };
    let mut puppet = Puppet::new(&folder, BOOT, "--memory 24MiB --scratch 1GiB::/ --net 127.0.0.1");
    // Two files take the pages in turn, and one of them goes.
    let files = ["a", "b"].map(|name| puppet.create(3, name).unwrap());
    files.iter().cycle().find_map(|fd| puppet.get("fd_write", &[N(*fd), bulk(4096), N(1)]).err());
    puppet.ok("fd_filestat_set_size", &[N(files[0]), N(0)]);
    let mut errors = (0..)
        .map(|it| puppet.call("path_create_directory", &[N(3), text(&format!("{it:0200}"))]).0);
    assert!(errors.position(|errno| errno == ENOSPC) > Some(1000));
    puppet.ok("fd_filestat_set_size", &[N(files[1]), N(0)]);
    assert!((0..).position(|_| puppet.get("sock_open", &[N(1), N(2)]).is_err()) > Some(50));
    assert_eq!(puppet.finish(), Some(0));
}

#[test]
fn a_deep_tree_does_not_overflow_the_kernels_stack() {
    let Some(folder) = Folder::new() else { return };
    let (mut puppet, mut directory) =
        (Puppet::new(&folder, BOOT, "--max-stack 16KiB --scratch 1GiB::/"), 3);
    for _ in 0..6000 {
        puppet.ok("path_create_directory", &[N(directory), text("d")]);
        directory = puppet
            .get("path_open", &[N(directory), N(0), text("d"), N(2), N(2), N(0), N(0)])
            .unwrap();
    }
    (3..=directory).rev().for_each(|fd| _ = puppet.ok("fd_close", &[N(fd)]));
    assert_eq!(puppet.finish(), Some(0));
}
