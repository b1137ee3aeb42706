//! Scenarios that must go as they do on wasmtime-wasi.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::LazyLock;

use tempfile::TempDir;
use thinwall::wasmtime::component::{Component, Linker, ResourceTable};
use thinwall::wasmtime::{Config, Engine, OptLevel, Result, Store};
use thinwall::{Command, Mount};
use wasmtime_wasi::p2::bindings::sync::CommandPre;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxView, WasiView, p2};

use super::{SCENARIOS, printed, scenario, trap};
use crate::tree::{folder, snapshot};

struct Host(WasiCtx, ResourceTable);

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.0, table: &mut self.1 }
    }
}

static PEER: LazyLock<CommandPre<Host>> = LazyLock::new(|| {
    let engine = Engine::new(Config::new().cranelift_opt_level(OptLevel::None)).unwrap();
    let mut linker = Linker::new(&engine);
    p2::add_to_linker_sync(&mut linker).unwrap();
    let component = Component::new(&engine, SCENARIOS).unwrap();
    CommandPre::new(linker.instantiate_pre(&component).unwrap()).unwrap()
});

const VARIABLES: [(&str, &str); 2] = [("EMPTY", ""), ("GRÖSSE", "a=b")];

/// A folder whose `root` is for the guest.
fn tree() -> TempDir {
    let folder =
        folder(&["secret = kept", "root/", "root/sub/", "root/file = text", "root/out -> .."]);
    symlink(folder.path(), folder.path().join("root/absolute")).unwrap();
    folder
}

fn on_peer(args: &[&str], folder: &Path) -> Result<String> {
    let stdout = MemoryOutputPipe::new(1 << 20);
    let mut wasi = WasiCtx::builder();
    wasi.allow_blocking_current_thread(true).arg("guest").args(args).envs(&VARIABLES);
    wasi.stdout(stdout.clone()).inherit_stderr().allow_tcp(true).allow_udp(true);
    wasi.socket_addr_check(|address, _| {
        Box::pin(async move { address.ip().is_loopback() || address.port() == 0 })
    });
    wasi.preopened_dir(folder.join("root"), "/", FsPerms::ReadWrite)?;
    let mut store = Store::new(PEER.engine(), Host(wasi.build(), ResourceTable::new()));
    PEER.instantiate(&mut store)?.wasi_cli_run().call_run(&mut store)?.unwrap();
    Ok(String::from_utf8(stdout.contents().into())?)
}

fn on_thinwall(args: &[&str], folder: &Path) -> Command {
    let mut command = scenario(args);
    command.mount(Mount::dir(folder.join("root"), "/")).envs(VARIABLES).max_descriptors(200);
    command.net("127.0.0.1".parse().unwrap()).net("[::1]".parse().unwrap());
    command
}

#[track_caller]
fn compare(args: &[&str]) {
    let (ours, theirs) = (tree(), tree());
    let transcript = printed(&on_thinwall(args, ours.path()));
    let expected = on_peer(args, theirs.path()).unwrap();
    let differences =
        Vec::from_iter(transcript.lines().zip(expected.lines()).filter(|(a, b)| a != b));
    assert!(transcript == expected, "{args:?}, here and on wasmtime-wasi: {differences:#?}");
    let [ours, theirs] = [ours, theirs].map(|folder| {
        let files =
            snapshot(folder.path()).into_iter().filter(|(path, _)| !path.ends_with("absolute"));
        Vec::from_iter(files.map(|(path, node)| (path, node.mode, node.contents)))
    });
    assert!(ours == theirs, "{args:?} leaves other files");
}

#[test]
fn files() {
    for name in ["contents", "names", "listings", "escapes", "std-files"] {
        compare(&[name]);
    }
}

#[test]
fn sockets() {
    for name in ["tcp", "udp", "bulk"] {
        compare(&[name]);
    }
}

#[test]
fn arguments_variables_and_clocks() {
    compare(&["environment", "", "zwölf 🦀"]);
    compare(&["clocks"]);
}

#[test]
fn misuse_traps_and_the_message_names_it() {
    let folder = tree();
    let cases = [
        ("result-outside", "104 bytes at pointer 4294967040 are out of bounds"),
        ("result-misaligned", "not aligned to 8 bytes"),
        ("list-outside", "out of bounds"),
        ("string-outside", "out of bounds"),
        ("string-invalid", "not valid UTF-8"),
        ("enum", "invalid discriminant 6 for `advice`"),
        ("handle-zero", "unknown handle 0"),
        ("handle-dropped", "unknown handle"),
        ("handle-mistyped", "input-stream, and not descriptor"),
        ("empty-poll", "`poll` takes from 1"),
        ("stream-with-pollable", "(input-stream) that has children"),
        ("socket-with-stream", "(tcp-socket) that has children"),
        ("long-blocking-write", "4097 bytes to a stream, but only 4096"),
        ("write-beyond-permit", "are permitted"),
        ("send-without-permit", "`check-send` has permitted 0"),
        ("second-udp-streams", "before it dropped the earlier ones"),
        ("huge-random", "do not fit"),
    ];
    compare(&["misuse", "none"]);
    for (how, message) in cases {
        assert!(on_peer(&["misuse", how], folder.path()).is_err(), "{how}");
        let trap = trap(&on_thinwall(&["misuse", how], folder.path()));
        assert!(trap.contains(message), "{how}: {trap}");
    }
}
