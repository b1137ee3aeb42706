//! Calls into a component and out of it, through serde and through Wasmtime's typed functions.

use std::hint::black_box;
use std::time::Duration;

use bytes::Bytes;
use rustix::thread::sched_getcpu;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use thinwall::{Host, Runtime};
use thinwall_benches::{Table, pin_to, quick_criterion, race, report};
use wasmtime::component::{
    self, Component, ComponentNamedList, ComponentType, Lift, Linker, Lower,
};
use wasmtime::{Config, Engine, Store};

const PLUGIN: &[u8] = include_bytes!("../../tests/plugin/plugin.wasm");
const HOST: &str = "test:plugin/host@1.2.3";
const VALUES: &str = "test:plugin/values@1.2.3";

#[derive(Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
struct User {
    id: u64,
    #[component(name = "display-name")]
    display_name: String,
    score: f64,
    home: Point,
}

#[derive(Serialize, Deserialize, ComponentType, Lift, Lower)]
#[component(record)]
struct Point {
    x: i32,
    y: i32,
}

/// Makes this many repetitions of a load.
type Run = Box<dyn FnMut(u32)>;

struct Contenders {
    thinwall: thinwall::Command,
    wasmtime: component::InstancePre<()>,
}

impl Contenders {
    fn new() -> wasmtime::Result<Self> {
        let mut thinwall = Runtime::new()?.load_bytes(PLUGIN)?.command();
        for unused in ["change", "counter.new", "counter.add", "counter.merge"] {
            thinwall.host_fn_typed(HOST, unused, |_: &mut Host<'_>, _: IgnoredAny| Ok(()));
        }
        thinwall.host_fn_typed(HOST, "log", |_: &mut Host<'_>, (line,): (String,)| Ok(line.len()));

        // Support for async components makes every call slower.
        let engine = Engine::new(Config::new().concurrency_support(false))?;
        let component = Component::new(&engine, PLUGIN)?;
        let mut linker = Linker::new(&engine);
        let log = |_: wasmtime::StoreContextMut<'_, ()>, (line,): (String,)| {
            Ok((u32::try_from(line.len())?,))
        };
        linker.allow_shadowing(true).instance(HOST)?.func_wrap("log", log)?;
        linker.define_unknown_imports_as_traps(&component)?;
        Ok(Self { thinwall, wasmtime: linker.instantiate_pre(&component)? })
    }

    /// A function that calls this export of a new instance.
    fn thinwall<P: Serialize, R: DeserializeOwned>(
        &self,
        export: &'static str,
    ) -> impl FnMut(P) + use<P, R> {
        let mut instance = self.thinwall.instantiate().unwrap();
        move |params| drop(black_box(instance.call_typed::<P, R>(export, params).unwrap()))
    }

    fn wasmtime<P, R>(&self, export: &str) -> impl FnMut(P) + use<P, R>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        let mut store = Store::new(self.wasmtime.engine(), ());
        let instance = self.wasmtime.instantiate(&mut store).unwrap();
        let values = instance.get_export_index(&mut store, None, VALUES);
        let index = [values.as_ref(), None]
            .into_iter()
            .find_map(|from| instance.get_export_index(&mut store, from, export));
        let function = instance.get_typed_func::<P, R>(&mut store, index.unwrap()).unwrap();
        move |params| drop(black_box(function.call(&mut store, params).unwrap()))
    }
}

fn repeat<P: Copy + 'static>(mut call: impl FnMut(P) + 'static, params: P) -> Run {
    Box::new(move |count| (0..count).for_each(|_| call(black_box(params))))
}

fn loads(all: &Contenders) -> [(&'static str, [Run; 2]); 7] {
    let home = Point { x: 1, y: 2 };
    let user = &*Box::leak(Box::new(User { id: 7, display_name: "Ada".into(), score: 0.5, home }));
    let bytes = &*vec![7_u8; 64 << 10].leak();
    let text = &*"Grüße, world! ".repeat(64).leak();

    let mut ours = all.thinwall::<_, ()>("log-often");
    let mut theirs = all.wasmtime::<_, ()>("log-often");
    let same_bytes = || repeat(all.wasmtime::<_, (Vec<u8>,)>("same-bytes"), (bytes,));
    let same_text = |text: &'static str| {
        [
            repeat(all.thinwall::<_, String>("same-text"), (text,)),
            repeat(all.wasmtime::<_, (String,)>("same-text"), (text,)),
        ]
    };
    [
        (
            "empty",
            [
                repeat(all.thinwall::<_, ()>("nothing"), ()),
                repeat(all.wasmtime::<_, ()>("nothing"), ()),
            ],
        ),
        (
            "record",
            [
                repeat(all.thinwall::<_, User>("same-user"), (user,)),
                repeat(all.wasmtime::<_, (User,)>("same-user"), (user,)),
            ],
        ),
        ("string-12", same_text("hello, world")),
        ("string-1k", same_text(text)),
        ("bytes-64k", [repeat(all.thinwall::<_, Bytes>("same-bytes"), (bytes,)), same_bytes()]),
        ("vec-64k", [repeat(all.thinwall::<_, Vec<u8>>("same-bytes"), (bytes,)), same_bytes()]),
        (
            "import",
            [Box::new(move |count| ours((count,))), Box::new(move |count| theirs((count,)))],
        ),
    ]
}

fn main() {
    let mut criterion = quick_criterion(Duration::from_millis(100), Duration::from_millis(300));
    pin_to(sched_getcpu());

    let mut table = Table::new("typed-calls", ["Load", "Thinwall, ns", "Wasmtime, ns", "Ratio"]);
    let mut complete = true;
    for (name, mut runs) in loads(&Contenders::new().unwrap()) {
        let run = |contender: usize, count| runs[contender](count);
        let Some(times) = race(&mut criterion, name, &["thinwall", "wasmtime"], run) else {
            complete = false;
            continue;
        };
        let nanos = [0, 1].map(|index| format!("{:.0}", times.median(index, |&time| time)));
        let ratio = format!("{:.2}", times.ratio(0, 1, |&time| time));
        table.push([name.to_owned()].into_iter().chain(nanos).chain([ratio]));
    }
    criterion.final_summary();
    report(&[table], complete, env!("CARGO_TARGET_TMPDIR"));
}
