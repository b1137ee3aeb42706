//! Single calls of WASI 0.2, beside the same work in preview1.

use std::cell::LazyCell;
use std::path::Path;

use criterion::Criterion;
use thinwall::{Instance, Mount, Runtime};
use thinwall_benches::{Table, race};
use wasmtime::Engine;
use wasmtime::component::Val;
use wasmtime_wasi::FsPerms;

use crate::peer::Peer;
use crate::{COMPONENT, folder};

const PREVIEW1: &[u8] = include_bytes!("../wasi_io/loads.wat");
const CONTENDERS: [&str; 3] = ["preview1", "thinwall", "wasmtime-wasi"];

/// Its name, which the module exports; the component's export; and the length that this takes.
type Load = (&'static str, &'static str, Option<u32>);

const LOADS: [Load; 9] = [
    ("write-13", "write-file", Some(13)),
    ("write-4k", "write-file", Some(4 << 10)),
    ("write-64k", "write-file", Some(64 << 10)),
    ("read-13", "read-file", Some(13)),
    ("read-4k", "read-file", Some(4 << 10)),
    ("read-64k", "read-file", Some(64 << 10)),
    ("open-close", "open-close", None),
    ("stat", "stat-file", None),
    ("clock", "read-clock", None),
];

pub(crate) fn measure(criterion: &mut Criterion, complete: &mut bool) -> Table {
    let folder = folder::create();
    let mut preview1 = LazyCell::new(|| instantiate(PREVIEW1, folder.path()));
    let mut thinwall = LazyCell::new(|| instantiate(COMPONENT, folder.path()));
    let mut peer = LazyCell::new(|| peer(folder.path()));

    let header =
        ["Load", "preview1, ns", "0.2, ns", "wasmtime-wasi, ns", "To preview1", "Speed-up"];
    let mut table = Table::new("components", header);
    for (name, export, len) in LOADS {
        let run = |contender, count| match (contender, len) {
            (0, _) => preview1.call(name, count).unwrap(),
            (1, Some(len)) => thinwall.call_typed(export, (count, len)).unwrap(),
            (1, None) => thinwall.call_typed(export, (count,)).unwrap(),
            _ => (*peer)(export, &Vec::from_iter([count].into_iter().chain(len).map(Val::U32))),
        };
        let Some(times) = race(criterion, name, &CONTENDERS, run) else {
            *complete = false;
            continue;
        };
        let nanos = [0, 1, 2].map(|index| format!("{:.0}", times.median(index, |&time| time)));
        let ratios = [1, 2].map(|index| format!("{:.2}", times.ratio(index, index - 1, |&it| it)));
        table.push([name.to_owned()].into_iter().chain(nanos).chain(ratios));
    }
    table
}

fn instantiate(wasm: &[u8], folder: &Path) -> Instance {
    let mut command = Runtime::new().unwrap().load_bytes(wasm).unwrap().command();
    command.max_descriptors(u32::MAX).mount(Mount::dir(folder, "/")).instantiate().unwrap()
}

fn peer(folder: &Path) -> impl FnMut(&str, &[Val]) + use<> {
    let peer = Peer::new(&Engine::default(), COMPONENT);
    let mut store = peer.store(|wasi| {
        wasi.preopened_dir(folder, "/", FsPerms::ReadWrite).unwrap();
    });
    let instance = peer.0.instance_pre().instantiate(&mut store).unwrap();
    move |export, params| {
        instance.get_func(&mut store, export).unwrap().call(&mut store, params, &mut []).unwrap();
    }
}
