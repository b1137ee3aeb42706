//! A rewritten module must do what the original does on stock Wasmtime.

use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::Bounds;
use thinwall::memory::{Memories, Prepared};
use thinwall::rewrite::reserved;
use thinwall::wasmtime::{
    self, Config, Engine, Extern, Instance, Linker, Memory, Module, Store, StoreLimits,
    StoreLimitsBuilder, Trap, Val,
};
use wasmparser::{Operator, Parser, Payload};

use crate::USELESS;
use crate::modules::{generate, is_documented, rewriter};

fn config() -> Config {
    Config::new()
        .shared_memory(true)
        .wasm_custom_page_sizes(true)
        .parallel_compilation(false)
        .clone()
}

static STOCK: LazyLock<Engine> = LazyLock::new(|| Engine::new(&config()).unwrap());

pub(crate) static OURS: LazyLock<[(Engine, Memories); 3]> = LazyLock::new(|| {
    [Bounds::Mprotect, Bounds::Trap, Bounds::Clamp].map(|bounds| {
        let mut config = config();
        let memories = Memories::builder().bounds(bounds).configure(&mut config).unwrap();
        (Engine::new(&config).unwrap(), memories)
    })
});

/// The generator bounds memories and tables, but not what a module asks of the GC heap.
const MAX_MEMORY: usize = 16 << 20;

#[derive(Default)]
struct Host {
    limits: StoreLimits,
    /// The imports that have been called.
    calls: Vec<String>,
    /// Of a module that polls for signals. It stays up for a few polls, and no signal comes.
    flag: Option<Memory>,
    polls: u32,
}

pub(crate) struct Run {
    store: Store<Host>,
    instance: Option<Instance>,
}

/// How a call ended. A trap is compared by its kind, and any other error is one of a kind.
type Ending = std::result::Result<Vec<String>, Option<Trap>>;

pub(crate) fn ending(result: wasmtime::Result<Vec<Val>>) -> Ending {
    result.map(|values| values.iter().map(show).collect()).map_err(|error| error.downcast().ok())
}

fn show(value: &Val) -> String {
    (*value)
        .ref_()
        .map_or_else(|| format!("{value:?}"), |reference| reference.is_null().to_string())
}

impl Run {
    /// Every import returns zeroes.
    pub(crate) fn start(prepared: &Prepared) -> (Self, Ending) {
        let module = prepared.module();
        let limits = StoreLimitsBuilder::new().memory_size(MAX_MEMORY).build();
        let mut store = Store::new(module.engine(), Host { limits, ..Host::default() });
        store.limiter(|host| &mut host.limits);
        let mut linker = Linker::<Host>::new(module.engine());
        for import in module.imports() {
            let (name, ty) = (import.name().to_owned(), import.ty().unwrap_func().clone());
            let zeroes = Vec::from_iter(ty.results().flat_map(|ty| ty.default_value()));
            linker
                .allow_shadowing(true)
                .func_new(import.module(), import.name(), ty, move |mut caller, args, results| {
                    let host = caller.data_mut();
                    host.polls += 1;
                    let is_up = name != reserved::SIGNAL_BEGIN || host.polls % 5 != 0;
                    if name != reserved::SIGNAL_BEGIN {
                        host.calls.push(format!("{name}{args:?}"));
                    }
                    if let Some(flag) = host.flag {
                        flag.write(&mut caller, 0, &[is_up.into()])?;
                    }
                    results.copy_from_slice(&zeroes);
                    Ok(())
                })
                .unwrap();
        }
        let mut instance = None;
        let started = prepared.link(&linker).unwrap().instantiate(&mut store).and_then(|made| {
            if made.get_func(&mut store, reserved::DELIVER).is_some() {
                let flag = made.get_memory(&mut store, reserved::SIGNAL_FLAG).unwrap();
                flag.write(&mut store, 0, &[1])?;
                store.data_mut().flag = Some(flag);
            }
            made.get_func(&mut store, reserved::START)
                .map_or(Ok(()), |it| it.call(&mut store, &[], &mut []))?;
            instance = Some(made);
            Ok(Vec::new())
        });
        (Self { store, instance }, ending(started))
    }

    fn export(&mut self, name: &str) -> Extern {
        self.instance.unwrap().get_export(&mut self.store, name).unwrap()
    }

    /// Returns `None` for what is not a function, or takes what cannot be made up.
    pub(crate) fn call(&mut self, name: &str, number: u8) -> Option<Ending> {
        let function = self.export(name).into_func()?;
        let ty = function.ty(&self.store);
        let args = ty
            .params()
            .map(|ty| if ty.is_i32() { Some(Val::I32(number.into())) } else { ty.default_value() });
        let (args, mut results) =
            (args.collect::<Option<Vec<_>>>()?, vec![Val::I32(0); ty.results().len()]);
        Some(ending(function.call(&mut self.store, &args, &mut results).map(|()| results)))
    }

    fn contents(&mut self, name: &str) -> Vec<u8> {
        match self.export(name) {
            Extern::Global(global) => show(&global.get(&mut self.store)).into(),
            Extern::Memory(memory) => memory.data(&self.store).into(),
            Extern::SharedMemory(memory) => memory.size().to_le_bytes().into(),
            Extern::Table(table) => table.size(&self.store).to_le_bytes().into(),
            _ => Vec::new(),
        }
    }
}

/// The original could wait for ever, and here nothing would serve the rewritten one.
fn waits(wasm: &[u8]) -> bool {
    use Operator::{MemoryAtomicNotify, MemoryAtomicWait32, MemoryAtomicWait64};

    Parser::new(0).parse_all(wasm).flatten().any(|payload| {
        let Payload::CodeSectionEntry(body) = payload else { return false };
        let mut operators = body.get_operators_reader().unwrap().into_iter().flatten();
        operators.any(|it| {
            matches!(
                it,
                MemoryAtomicNotify { .. } | MemoryAtomicWait32 { .. } | MemoryAtomicWait64 { .. }
            )
        })
    })
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let ((engine, memories), number) = (input.choose(&*OURS)?, input.arbitrary()?);
    let (rewriter, wasm) = (rewriter(input)?, generate(input)?);
    let Some(original) = Module::new(&STOCK, &wasm).ok().filter(|_| !waits(&wasm)) else {
        return USELESS;
    };
    let rewritten = match memories.compile_guest(engine, &wasm, &rewriter) {
        Err(error) if is_documented(&error.to_string()) => return USELESS,
        rewritten => rewritten.unwrap(),
    };
    // Where the passes are meant to make a difference.
    let differs = |theirs: &Run, ending: &Ending| {
        let is_clamped = memories.bounds() == Bounds::Clamp
            && matches!(ending, Err(Some(Trap::MemoryOutOfBounds | Trap::HeapMisaligned)));
        is_clamped
            || matches!(ending, Err(Some(Trap::BadSignature | Trap::StackOverflow)))
            || theirs.store.data().calls.iter().any(|call| call.contains("jmp"))
    };

    let (mut theirs, expected) = Run::start(&Prepared::from(&original));
    if differs(&theirs, &expected) {
        return USELESS;
    }
    let (mut ours, found) = Run::start(&rewritten);
    assert_eq!(found, expected, "at the start");
    if expected.is_err() {
        return USELESS;
    }
    for name in original.exports().map(|export| export.name()) {
        let Some(expected) = theirs.call(name, number) else { continue };
        if differs(&theirs, &expected) {
            return USELESS;
        }
        assert_eq!(ours.call(name, number), Some(expected), "{name:?}");
    }
    for name in original.exports().map(|export| export.name()) {
        assert!(ours.contents(name) == theirs.contents(name), "{name:?} differs");
    }
    assert_eq!(ours.store.data().calls, theirs.store.data().calls);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_beyond_the_limit_fails_alike_on_both_sides() {
        let text = r#"(module (type $bytes (array i8)) (memory 1)
            (func (export "allocate") (param $mebibytes i32)
                (drop (array.new_default $bytes (i32.shl (local.get $mebibytes) (i32.const 20))))))"#;
        let wasm = wat::parse_str(text).unwrap();
        let stock = Prepared::from(&Module::new(&STOCK, &wasm).unwrap());
        let ours = OURS.iter().map(|(engine, memories)| {
            memories.compile_guest(engine, &wasm, &thinwall::rewrite::Rewriter::new()).unwrap()
        });
        for prepared in ours.chain([stock]) {
            let (mut run, _) = Run::start(&prepared);
            assert_eq!(run.call("allocate", 1), Some(Ok(Vec::new())));
            assert_eq!(run.call("allocate", 64), Some(Err(None)));
        }
    }
}
