//! The files of `--output`, in a QEMU that the test starts itself. Here the test can also damage the
//! initrd.

use std::net::TcpListener;

use thinwall::abi::boot::{Damage, Entry, EntryKind, Initrd};

use crate::*;

/// As docs/unikernel.md has it.
pub(crate) const MACHINE: &str = "-accel tcg -M microvm,acpi=off -m 64 -nodefaults -display none -no-reboot \
    -serial stdio -kernel out/kernel -initrd out/initrd";

pub(crate) const SERVER: &str = "--tcplisten 0.0.0.0:80 --tar site.tar::/ server.wasm";

impl Folder {
    pub(crate) fn write_out(&self, line: &str) -> Vec<u8> {
        self.shell(&format!("$T boot --output out {line}"));
        fs::read(self.0.path().join("out/initrd")).unwrap()
    }

    fn qemu(&self, options: &str) -> Command {
        let mut qemu = self.program(QEMU);
        qemu.args(MACHINE.split_whitespace().chain(options.split_whitespace()));
        qemu
    }

    /// What the machine prints before it turns itself off.
    fn console(&self, options: &str) -> String {
        let mut qemu = Running(self.qemu(options).spawn().unwrap());
        assert_eq!(qemu.code(), Some(0));
        let mut printed = Vec::new();
        qemu.0.stdout.take().unwrap().read_to_end(&mut printed).unwrap();
        String::from_utf8_lossy(&printed).into()
    }
}

#[test]
fn the_serial_port_has_the_output_and_the_end() {
    let Some(folder) = Folder::new() else { return };
    let first = folder.write_out("hello.wat");
    assert_eq!(folder.console("-cpu max"), "from WASI\nthinwall: hello.wat exited with status 0\n");
    assert!(folder.write_out("--no-cache hello.wat") == first, "the initrd is not reproducible");
    assert!(folder.console("-cpu qemu64,+rdrand").contains("not available on the host"));

    folder.write("spin.wat", module("", "(loop (br 0))"));
    folder.write_out("--timeout 100ms spin.wat");
    assert_eq!(folder.console("-cpu max"), "thinwall: spin.wat timed out\n");

    folder.write_out(SERVER);
    assert!(folder.console("-cpu max").contains("give the machine a virtio-net device"));
    assert!(folder.console("-cpu max -m 8").contains("too little memory"));
    folder.refuses("boot -o out", "--tcplisten 127.0.0.1:80 server.wasm", "such as 0.0.0.0:80");
}

#[test]
fn nothing_is_mapped_at_address_0_or_beneath_the_stack() {
    let Some(folder) = Folder::new() else { return };
    folder.write(
        "spin.wat",
        module("", "(drop (call $print (i32.const 1) (i32.const 64) (i32.const 1))) (loop (br 0))"),
    );
    folder.write_out("--max-stack 1MiB spin.wat");
    let mut qemu = folder.program(QEMU);
    qemu.args(MACHINE.replace("stdio", "file:serial -monitor stdio -cpu max").split_whitespace());
    let mut qemu = Running(qemu.spawn().unwrap());
    wait_until(|| fs::read(folder.0.path().join("serial")).is_ok_and(|it| !it.is_empty()));
    qemu.0.stdin.as_mut().unwrap().write_all(b"info registers\ninfo mem\nquit\n").unwrap();
    let report = std::io::read_to_string(qemu.0.stdout.take().unwrap()).unwrap();

    let number = |text: &str| u64::from_str_radix(text.get(..16)?, 16).ok();
    // QEMU joins pages that are next to each other.
    let mapped =
        Vec::from_iter(report.lines().filter_map(|it| Some(number(it)?..number(it.get(17..)?)?)));
    let pointer = number(report.split_once("RSP=").unwrap().1).unwrap();
    let stack = mapped.iter().find(|range| range.contains(&pointer)).unwrap();
    assert_eq!((mapped[0].start, stack.end - stack.start), (1 << 20, (1 << 20) + (512 << 10)));
}

#[test]
fn entropy_comes_from_the_processor_or_a_device_and_is_never_made_up() {
    let Some(folder) = Folder::new() else { return };
    folder.write_out("scenarios.wasm random");
    let [one, other] =
        [(); 2].map(|()| folder.console("-cpu max,-rdrand -device virtio-rng-device"));
    assert!(one.ends_with("status 0\n") && one != other, "{one}");
    assert!(folder.console("-cpu max,-rdrand").contains("give it RDRAND or virtio-rng"));
}

#[test]
fn the_date_comes_from_the_cmos_clock() {
    let Some(folder) = Folder::new() else { return };
    let import = r#"(module (import "wasi_snapshot_preview1" "clock_time_get" (func $time (param i32 i64 i32) (result i32)))"#;
    // It exits with the minutes since 1970, modulo 251.
    let body = "(drop (call $time (i32.const 0) (i64.const 0) (i32.const 16)))
        (call $exit (i32.wrap_i64 (i64.rem_u (i64.div_u (i64.load (i32.const 16)) (i64.const 60000000000)) (i64.const 251))))";
    folder.write("date.wat", module("", body).replacen("(module", import, 1));
    folder.write_out("date.wat");
    for date in ["2028-02-29T23:58:00", "2028-03-01T00:00:00", "2031-12-31T13:07:00"] {
        let since =
            humantime::parse_rfc3339_weak(date).unwrap().duration_since(std::time::UNIX_EPOCH);
        let expected = format!("status {}\n", since.unwrap().as_secs() / 60 % 251);
        assert!(
            folder.console(&format!("-cpu max -rtc base={date}")).ends_with(&expected),
            "{date}"
        );
    }
}

#[test]
fn a_page_is_served_with_dhcp_or_a_static_address() {
    let Some(folder) = Folder::new() else { return };
    for (options, ip) in
        [("", "10.0.2.15"), ("--address 10.0.2.99/24 --gateway 10.0.2.2", "10.0.2.99")]
    {
        folder.write_out(&format!("{options} {SERVER}"));
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let network = format!("-netdev user,id=net,restrict=on,hostfwd=tcp:{address}-{ip}:80");
        let _qemu = Running(
            folder
                .qemu(&format!("-cpu max {network} -device virtio-net-device,netdev=net"))
                .spawn()
                .unwrap(),
        );
        wait_until(|| try_to_get(address).is_some_and(|response| response.ends_with(PAGE)));
    }
}

#[test]
fn a_damaged_initrd_is_refused() {
    let Some(folder) = Folder::new() else { return };
    let (whole, mut random) = (folder.write_out("--tar site.tar::/ hello.wat"), Random(5));
    for at in (0..400).chain((0..100).map(|_| random.below(whole.len()))) {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(
            Initrd::decode(&changed).is_err() && Initrd::decode(&whole[..at]).is_err(),
            "at {at}"
        );
    }
    for (at, damage) in
        [(0, Damage::Foreign), (16, Damage::Stale), (31, Damage::Corrupt), (9999, Damage::Corrupt)]
    {
        let mut changed = whole.clone();
        changed[at] ^= 0x80;
        folder.write("out/initrd", changed);
        assert_eq!(folder.console("-cpu max"), format!("thinwall: {damage}\n"));
    }

    // These have the right checksum.
    let entry = |parent, kind| Entry { parent, name: b"name".into(), modified: 0, kind };
    for entry in [
        entry(99, EntryKind::Directory),
        entry(1, EntryKind::Directory),
        entry(0, EntryKind::File(0..1 << 40)),
        entry(0, EntryKind::Link(0)),
        entry(0, EntryKind::Link(99)),
    ] {
        let mut initrd = Initrd::decode(&whole).unwrap();
        initrd.manifest.mounts[0].entries.push(entry);
        folder.write("out/initrd", initrd.encode());
        assert!(folder.console("-cpu max").ends_with("the initrd's files are damaged\n"));
    }
}

#[test]
fn a_damaged_archive_is_refused_or_boots() {
    let Some(folder) = Folder::new() else { return };
    let (whole, mut random) = (fs::read(folder.0.path().join("site.tar")).unwrap(), Random(9));
    let codes = Vec::from_iter((0..24).map(|_| {
        let mut changed = whole.clone();
        changed[random.below(2048)] ^= 0x55;
        folder.write("changed.tar", changed);
        folder.same("--tar changed.tar::/ scenarios.wasm list", "").0
    }));
    assert!(codes.contains(&Some(0)) && codes.contains(&Some(125)), "{codes:?}");
}
