//! Random types and values, against Wasmtime's own component model.
//!
//! A value is written into a guest by one runtime. The guest's memory is then copied to a twin in the
//! other runtime, which reads the value. So no mistake can be made up for by its reverse.

use std::fmt::Write;

use bytes::Bytes;
use serde_json::{Value, json};
use thinwall::wasmtime::component::{self, Component, Linker, Val};
use thinwall::wasmtime::{self, Engine, Store};
use thinwall::{Host, Instance};

use crate::RUNTIME;

#[derive(Clone, Debug)]
enum Ty {
    Primitive(&'static str),
    List(Box<Ty>),
    Option(Box<Ty>),
    Tuple(Vec<Ty>),
    Record(Vec<Ty>),
    Variant(Vec<Option<Ty>>),
    Result(Vec<Option<Ty>>),
    Enum(usize),
    Flags(usize),
}

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        self.0 ^ self.0 >> 32
    }

    fn below(&mut self, end: usize) -> usize {
        usize::try_from(self.next()).unwrap() % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn ty(&mut self, depth: u32) -> Ty {
        const PRIMITIVES: [&str; 14] = [
            "bool", "s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64", "f32", "f64", "char",
            "string", "string",
        ];
        let count = 1 + self.below(4);
        let part = |this: &mut Self| this.ty(depth - 1);
        let cases = |this: &mut Self, count| {
            (0..count).map(|_| (this.below(4) > 0).then(|| part(this))).collect()
        };
        match self.below(if depth == 0 { 7 } else { 20 }) {
            0 => Ty::Enum(self.pick(&[1, 3, 256, 257])),
            1 => Ty::Flags(self.pick(&[1, 8, 9, 16, 17, 32])),
            2..7 => Ty::Primitive(self.pick(&PRIMITIVES)),
            7..10 => Ty::List(part(self).into()),
            // JSON cannot tell `none` from `some(none)`.
            10..12 => match part(self) {
                option @ Ty::Option(_) => option,
                other => Ty::Option(other.into()),
            },
            12..14 => Ty::Tuple((0..count).map(|_| part(self)).collect()),
            14..16 => Ty::Record((0..count).map(|_| part(self)).collect()),
            16..19 => Ty::Variant(cases(self, count)),
            _ => Ty::Result(cases(self, 2)),
        }
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_possible_wrap, reason = "any bits do")]
    fn value(&mut self, ty: &Ty) -> Val {
        const CHARS: [char; 5] = ['a', '\0', 'ÿ', '€', '🦀'];
        let bits = self.next();
        let mut payload = |ty: &Option<Ty>| ty.as_ref().map(|ty| self.value(ty).into());
        let below = |end: usize| bits as usize % end;
        match ty {
            Ty::Primitive("bool") => Val::Bool(bits & 1 == 0),
            Ty::Primitive("s8") => Val::S8(bits as i8),
            Ty::Primitive("u8") => Val::U8(bits as u8),
            Ty::Primitive("s16") => Val::S16(bits as i16),
            Ty::Primitive("u16") => Val::U16(bits as u16),
            Ty::Primitive("s32") => Val::S32(bits as i32),
            Ty::Primitive("u32") => Val::U32(bits as u32),
            Ty::Primitive("s64") => Val::S64(bits as i64),
            Ty::Primitive("u64") => Val::U64(bits),
            Ty::Primitive("f32") => Val::Float32(bits as i32 as f32 / 7.0),
            Ty::Primitive("f64") => Val::Float64(bits as i64 as f64 / 7.0),
            Ty::Primitive("char") => Val::Char(self.pick(&CHARS)),
            Ty::Primitive(_) => Val::String((0..below(4)).map(|_| self.pick(&CHARS)).collect()),
            Ty::List(item) => Val::List((0..below(4)).map(|_| self.value(item)).collect()),
            Ty::Option(item) => Val::Option((below(3) > 0).then(|| self.value(item).into())),
            Ty::Tuple(items) => Val::Tuple(items.iter().map(|ty| self.value(ty)).collect()),
            Ty::Record(fields) => {
                Val::Record((0..).map(name).zip(fields.iter().map(|ty| self.value(ty))).collect())
            }
            Ty::Variant(cases) => {
                Val::Variant(name(below(cases.len())), payload(&cases[below(cases.len())]))
            }
            Ty::Result(cases) if below(2) == 0 => Val::Result(Ok(payload(&cases[0]))),
            Ty::Result(cases) => Val::Result(Err(payload(&cases[1]))),
            Ty::Enum(count) => Val::Enum(name(count - 1 - below(*count) / 64)),
            Ty::Flags(count) => {
                Val::Flags((0..*count).filter(|at| bits >> at & 1 == 1).map(name).collect())
            }
        }
    }
}

fn name(index: usize) -> String {
    format!("n{index}")
}

fn to_json(value: &Val) -> Value {
    let payload = |it: &Option<Box<Val>>| it.as_deref().map_or(Value::Null, to_json);
    match value {
        Val::Bool(it) => json!(it),
        Val::S8(it) => json!(it),
        Val::U8(it) => json!(it),
        Val::S16(it) => json!(it),
        Val::U16(it) => json!(it),
        Val::S32(it) => json!(it),
        Val::U32(it) => json!(it),
        Val::S64(it) => json!(it),
        Val::U64(it) => json!(it),
        Val::Float32(it) => json!(it),
        Val::Float64(it) => json!(it),
        Val::Char(it) => json!(it),
        Val::String(it) | Val::Enum(it) | Val::Variant(it, None) => json!(it),
        Val::Flags(it) => json!(it),
        Val::List(items) | Val::Tuple(items) => items.iter().map(to_json).collect(),
        Val::Record(fields) => fields.iter().map(|(name, it)| (name, to_json(it))).collect(),
        Val::Variant(name, it) => json!({name: payload(it)}),
        Val::Option(it) => payload(it),
        Val::Result(Ok(it)) => json!({"ok": payload(it)}),
        Val::Result(Err(it)) => json!({"err": payload(it)}),
        other => unreachable!("{other:?}"),
    }
}

impl Ty {
    /// Its core types. The validator checks them.
    fn flat(&self) -> Vec<&'static str> {
        let variant = |cases: Vec<&Ty>| {
            let mut all = vec!["i32"];
            for (at, ty) in cases.iter().flat_map(|case| (1..).zip(case.flat())) {
                match all.get(at) {
                    None => all.push(ty),
                    Some(&other) if other == ty => {}
                    Some(other) if other.ends_with("32") && ty.ends_with("32") => all[at] = "i32",
                    Some(_) => all[at] = "i64",
                }
            }
            all
        };
        match self {
            Self::Primitive("string") | Self::List(_) => vec!["i32"; 2],
            Self::Primitive("s64" | "u64") => vec!["i64"],
            Self::Primitive(float @ ("f32" | "f64")) => vec![float],
            Self::Primitive(_) | Self::Enum(_) | Self::Flags(_) => vec!["i32"],
            Self::Tuple(parts) | Self::Record(parts) => parts.iter().flat_map(Self::flat).collect(),
            Self::Option(item) => variant(vec![item]),
            Self::Variant(cases) | Self::Result(cases) => variant(cases.iter().flatten().collect()),
        }
    }

    /// Adds its definition to `text`, and returns its name there.
    fn define(&self, text: &mut String) -> String {
        let names = |count| (0..count).map(|at| format!(" {:?}", name(at))).collect::<String>();
        let mut define = |ty: &Ty| ty.define(text);
        let definition = match self {
            Self::Primitive(name) => return (*name).into(),
            Self::List(item) => format!("list {}", define(item)),
            Self::Option(item) => format!("option {}", define(item)),
            Self::Tuple(items) => {
                items.iter().fold("tuple".into(), |all, ty| format!("{all} {}", define(ty)))
            }
            Self::Record(fields) => (0..).zip(fields).fold("record".into(), |all, (at, ty)| {
                format!("{all} (field {:?} {})", name(at), define(ty))
            }),
            Self::Variant(cases) => (0..).zip(cases).fold("variant".into(), |all, (at, ty)| {
                format!(
                    "{all} (case {:?} {})",
                    name(at),
                    ty.as_ref().map(&mut define).unwrap_or_default()
                )
            }),
            Self::Result(cases) => {
                let ok = cases[0].as_ref().map(&mut define).unwrap_or_default();
                let error = cases[1].as_ref().map(|ty| format!("(error {})", define(ty)));
                format!("result {ok} {}", error.unwrap_or_default())
            }
            Self::Enum(count) => format!("enum{}", names(*count)),
            Self::Flags(count) => format!("flags{}", names(*count)),
        };
        let id = text.len();
        writeln!(
            text,
            r#"(type $d{id} ({definition})) (import "t{id}" (type $t{id} (eq $d{id})))"#
        )
        .unwrap();
        format!("$t{id}")
    }
}

/// The guest's memory holds its parameters, then a result, the allocator's pointer, and the heap.
const RESULT: usize = 128;
const NEXT: usize = 4092;

/// A component with three exports for each type. `take` keeps its parameter, `pass` gives that to the
/// import `host` and keeps the result, and `give` returns that.
fn component(types: &[Ty], encoding: &str) -> String {
    let mut text = format!(
        r#"(component (core module $base (memory (export "memory") 1)
            (data (i32.const {NEXT}) "\00\10")
            (func (export "realloc") (param $old i32) (param $had i32) (param $align i32) (param $size i32)
                (result i32) (local $new i32)
                (local.set $new (i32.and (i32.sub (i32.const 0) (local.get $align))
                    (i32.add (i32.load (i32.const {NEXT})) (local.get $align))))
                (i32.store (i32.const {NEXT}) (i32.add (local.get $new) (local.get $size)))
                (memory.copy (local.get $new) (local.get $old) (local.get $had))
                (local.get $new))
            (func (export "dump") (result i32)
                (i32.store (i32.const 65532) (i32.load (i32.const {NEXT}))) (i32.const 65528))
            (func (export "load") (param i32 i32) (memory.copy (i32.const 0) (local.get 0) (local.get 1)))
            (func (export "spare") (param i32 i32 i32 i32) (result i32) (i32.const 32768)))
        (core instance $base (instantiate $base))
        (alias core export $base "memory" (core memory $memory))
        (func (export "dump") (result (list u8)) (canon lift (core func $base "dump") (memory $memory)))
        (func (export "load") (param "all" (list u8))
            (canon lift (core func $base "load") (memory $memory) (realloc (core func $base "spare"))))"#
    );
    let options = format!(
        r#"(memory $memory) (realloc (core func $base "realloc")) string-encoding={encoding}"#
    );
    for (n, ty) in types.iter().enumerate() {
        let (wit, flat) = (ty.define(&mut text), ty.flat());
        let core = if flat.len() > 16 { &["i32"][..] } else { &flat };
        let each = |code: &dyn Fn(&str, usize) -> String| -> String {
            core.iter().zip(0..).map(|(ty, at)| code(ty, at)).collect()
        };
        let stores =
            each(&|ty, at| format!("({ty}.store (i32.const {}) (local.get {at}))", 8 * at));
        let loads = each(&|ty, at| format!("({ty}.load (i32.const {}))", 8 * at));
        let (params, at) = (core.join(" "), format!("(i32.const {RESULT})"));
        let (import, pass, give) = match flat[..] {
            [one] => (
                format!("(param {one}) (result {one})"),
                format!("({one}.store {at} (call $host {loads}))"),
                format!("(result {one}) ({one}.load {at})"),
            ),
            _ => (
                format!("(param {params} i32)"),
                format!("(call $host {loads} {at})"),
                format!("(result i32) {at}"),
            ),
        };
        write!(
            text,
            r#"(import "host{n}" (func $host{n} (param "x" {wit}) (result {wit})))
            (core func $host{n} (canon lower (func $host{n}) {options}))
            (core module $m{n} (import "base" "memory" (memory 1)) (import "" "host" (func $host {import}))
                (func (export "take") (param {params}) {stores})
                (func (export "pass") {pass})
                (func (export "give") {give}))
            (core instance $i{n} (instantiate $m{n}
                (with "base" (instance $base)) (with "" (instance (export "host" (func $host{n}))))))
            (func (export "take{n}") (param "x" {wit}) (canon lift (core func $i{n} "take") {options}))
            (func (export "pass{n}") (canon lift (core func $i{n} "pass")))
            (func (export "give{n}") (result {wit}) (canon lift (core func $i{n} "give") {options}))"#
        )
        .unwrap();
    }
    text + ")"
}

/// The guest in either runtime. Its import returns what it gets, and keeps that as JSON.
trait Twin {
    fn take(&mut self, n: usize, value: &Val);
    /// What the import gets, unless the guest traps first.
    fn pass(&mut self, n: usize) -> Option<Value>;
    fn give(&mut self, n: usize) -> Option<Value>;
    fn dump(&mut self) -> Vec<u8>;
    fn load(&mut self, memory: &[u8]);
}

impl Twin for Instance<Option<Value>> {
    fn take(&mut self, n: usize, value: &Val) {
        self.call_typed(&format!("take{n}"), [to_json(value)]).unwrap()
    }

    fn pass(&mut self, n: usize) -> Option<Value> {
        _ = self.call_typed::<_, ()>(&format!("pass{n}"), ());
        self.state_mut().take()
    }

    fn give(&mut self, n: usize) -> Option<Value> {
        self.call_typed(&format!("give{n}"), ()).ok()
    }

    fn dump(&mut self) -> Vec<u8> {
        self.call_typed::<_, Bytes>("dump", ()).unwrap().into()
    }

    fn load(&mut self, memory: &[u8]) {
        self.call_typed("load", (Bytes::copy_from_slice(memory),)).unwrap()
    }
}

struct Stock(Store<Option<Value>>, component::Instance);

impl Stock {
    fn call(&mut self, name: &str, params: &[Val], results: &mut [Val]) -> wasmtime::Result<()> {
        self.1.get_func(&mut self.0, name).unwrap().call(&mut self.0, params, results)
    }
}

impl Twin for Stock {
    fn take(&mut self, n: usize, value: &Val) {
        self.call(&format!("take{n}"), std::slice::from_ref(value), &mut []).unwrap();
    }

    fn pass(&mut self, n: usize) -> Option<Value> {
        _ = self.call(&format!("pass{n}"), &[], &mut []);
        self.0.data_mut().take()
    }

    fn give(&mut self, n: usize) -> Option<Value> {
        let mut result = [Val::Bool(false)];
        self.call(&format!("give{n}"), &[], &mut result).ok().map(|()| to_json(&result[0]))
    }

    fn dump(&mut self) -> Vec<u8> {
        let dump = self.1.get_typed_func::<(), (Vec<u8>,)>(&mut self.0, "dump").unwrap();
        dump.call(&mut self.0, ()).unwrap().0
    }

    fn load(&mut self, memory: &[u8]) {
        let load = self.1.get_typed_func::<(&[u8],), ()>(&mut self.0, "load").unwrap();
        load.call(&mut self.0, (memory,)).unwrap();
    }
}

fn compare(encoding: &str, seed: u64) {
    let mut random = Random(seed);
    let mut types = Vec::from_iter((0..50).map(|_| random.ty(3)));
    // The most that are passed flat, and one more.
    types.extend([16, 17].map(|count| Ty::Tuple(vec![Ty::Primitive("s16"); count])));
    let wasm = wat::parse_str(component(&types, encoding)).unwrap();

    let mut command = RUNTIME.load_bytes(&wasm).unwrap().command();
    let engine = Engine::default();
    let mut linker = Linker::<Option<Value>>::new(&engine);
    for name in (0..types.len()).map(|n| format!("host{n}")) {
        command.host_fn_typed(
            "",
            &name,
            |host: &mut Host<'_, Option<Value>>, (value,): (Value,)| {
                Ok(host.state().insert(value).clone())
            },
        );
        let echo = linker.root().func_new(&name, |mut store, _, params, results| {
            *store.data_mut() = Some(to_json(&params[0]));
            results.clone_from_slice(params);
            Ok(())
        });
        echo.unwrap();
    }
    let stock = linker.instantiate_pre(&Component::new(&engine, &wasm).unwrap()).unwrap();
    let twins = || -> [Box<dyn Twin>; 2] {
        let mut store = Store::new(&engine, None);
        let instance = stock.instantiate(&mut store).unwrap();
        [
            Box::new(command.instantiate_with(None::<Value>).unwrap()),
            Box::new(Stock(store, instance)),
        ]
    };

    let mut traps = 0;
    for (n, ty) in types.iter().enumerate().flat_map(|it| [it; 4]) {
        let value = random.value(ty);
        let expected = Some(to_json(&value));
        let [mut first, mut second] = twins();
        for _ in 0..2 {
            first.take(n, &value);
            second.load(&first.dump());
            assert_eq!(second.pass(n), expected, "{ty:?}");
            first.load(&second.dump());
            assert_eq!(first.give(n), expected, "{ty:?}");
            (first, second) = (second, first);
        }

        // With a damaged memory, both read the same value or both trap.
        let mut memory = first.dump();
        for area in [0..8 * ty.flat().len(), RESULT..RESULT + 16, NEXT + 4..memory.len()] {
            if !area.is_empty() {
                memory[area.start + random.below(area.len())] ^= 1 << random.below(8);
            }
        }
        let gives = random.below(2) == 0;
        let [ours, theirs] = [first, second].map(|mut twin| {
            twin.load(&memory);
            if gives { twin.give(n) } else { twin.pass(n) }
        });
        assert_eq!(ours, theirs, "{ty:?}");
        traps += usize::from(ours.is_none());
    }
    assert!(traps > 10, "{traps}");
}

#[test]
fn values_agree_in_utf8() {
    compare("utf8", 1);
}

#[test]
fn values_agree_in_utf16() {
    compare("utf16", 2);
}

#[test]
fn values_agree_in_latin1_or_utf16() {
    compare("latin1+utf16", 3);
}
