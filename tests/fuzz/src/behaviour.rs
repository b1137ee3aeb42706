//! A rewritten or [translated] module must do what the original does on stock Wasmtime.

use std::array::from_fn;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::Bounds;
use thinwall::memory::{Memories, Prepared};
use thinwall::rewrite::reserved;
use thinwall::wasmtime::{
    self, Config, Engine, Extern, FuncType, Instance, Linker, Memory, Module, Store, StoreLimits,
    StoreLimitsBuilder, Trap, Val, ValType,
};
use thinwall_test_translated::{Compiled, NativeInstances};
use wasmparser::{Operator, Parser, Payload};

use crate::modules::{generate, is_documented, rewriter};
use crate::{USELESS, translated};

fn config() -> Config {
    Config::new()
        .shared_memory(true)
        .wasm_custom_page_sizes(true)
        .parallel_compilation(false)
        .clone()
}

pub(crate) static STOCK: LazyLock<Engine> = LazyLock::new(|| Engine::new(&config()).unwrap());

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
    native: NativeInstances,
}

impl AsMut<NativeInstances> for Host {
    fn as_mut(&mut self) -> &mut NativeInstances {
        &mut self.native
    }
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

/// Arguments that are made from a number, unless one cannot be made up.
pub(crate) fn arguments(ty: &FuncType, number: u8) -> Option<Vec<Val>> {
    let (bytes, fraction) = ([number, !number, number / 3, 1], f32::from(number) / 3.0 - 40.0);
    let args = ty.params().map(|ty| match ty {
        ValType::I32 => Some(Val::I32(number.into())),
        ValType::I64 => Some(Val::I64(i64::from(i32::from_be_bytes(bytes)) << (number % 33))),
        ValType::F32 => Some(fraction.into()),
        ValType::F64 => Some(f64::from(fraction).into()),
        ValType::V128 => Some(u128::from_le_bytes(from_fn(|n| bytes[n % 3])).into()),
        ValType::Ref(_) => ty.default_value(),
    });
    args.collect()
}

fn show(value: &Val) -> String {
    (*value)
        .ref_()
        .map_or_else(|| format!("{value:?}"), |reference| reference.is_null().to_string())
}

impl Run {
    /// Every import returns zeroes.
    pub(crate) fn start(compiled: &Compiled) -> (Self, Ending) {
        let module = compiled.module();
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
        let started = compiled.instantiate(&linker, &mut store).and_then(|made| {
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
        let (args, mut results) = (arguments(&ty, number)?, vec![Val::I32(0); ty.results().len()]);
        Some(ending(function.call(&mut self.store, &args, &mut results).map(|()| results)))
    }

    /// The imports that have been called, with their arguments.
    pub(crate) fn calls(&self) -> &[String] {
        &self.store.data().calls
    }

    pub(crate) fn contents(&mut self, name: &str) -> Vec<u8> {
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
    translated::run_if_due(input.peek_bytes(input.len()).unwrap_or_default());
    rewritten(input)
}

pub(crate) fn rewritten(input: &mut Unstructured<'_>) -> Result<()> {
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
            || theirs.calls().iter().any(|call| call.contains("jmp"))
    };

    let (mut theirs, expected) = Run::start(&Prepared::from(&original).into());
    if differs(&theirs, &expected) {
        return USELESS;
    }
    let (mut ours, found) = Run::start(&rewritten.into());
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
    assert_eq!(ours.calls(), theirs.calls());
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
            let (mut run, _) = Run::start(&prepared.into());
            assert_eq!(run.call("allocate", 1), Some(Ok(Vec::new())));
            assert_eq!(run.call("allocate", 64), Some(Err(None)));
        }
    }
}
