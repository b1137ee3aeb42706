//! The commands of one script.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use thinwall::Backend;
use thinwall::wasmtime::{
    Error, Instance, Linker, Result, Store, ThrownException, Trap, Val, bail, ensure, format_err,
};
use thinwall_test_translated::{Compiled, NativeInstances, adapt};
use thinwall_translate::Error::{Invalid, Unsupported};
use wasmparser::{Parser, Payload, TypeRef, Validator, WasmFeatures};
use wast::parser::{self, ParseBuffer};
use wast::token::Id;
use wast::{QuoteWat, Wast, WastDirective, WastExecute};

use crate::unfold::{lexer, unfold};
use crate::{Host, Tally, values};

/// What the scripts may import. A module defines it, so that its memories come from the creator.
const SPECTEST: &str = r#"(module
    (memory (export "memory") 1 2)
    (memory (export "shared_memory") 1 2 shared)
    (table (export "table") 10 20 funcref)
    (global (export "global_i32") i32 (i32.const 666))
    (global (export "global_i64") i64 (i64.const 666))
    (global (export "global_f32") f32 (f32.const 666.6))
    (global (export "global_f64") f64 (f64.const 666.6))
    (func (export "print"))
    (func (export "print_i32") (param i32))
    (func (export "print_i64") (param i64))
    (func (export "print_f32") (param f32))
    (func (export "print_f64") (param f64))
    (func (export "print_i32_f32") (param i32 f32))
    (func (export "print_f64_f64") (param f64 f64)))"#;

/// Scripts that go out of bounds only by bulk instructions, which trap under any strategy.
const BULK_SCRIPTS: [&str; 4] = ["bulk", "memory_copy", "memory_fill", "memory_init"];

const SIXTY_FOUR_BITS: &str = "they need a 64-bit memory or table, which this strategy refuses";
const STRAY: &str = "they expect a stray access to trap, which this strategy does not promise";
const OUTDATED: &str = "they expect a module to be invalid that WebAssembly 3.0 allows";
const SHARED: &str = "a skipped module may have been meant to change their instance";
const UNEXPORTED: &str = "they need a table or a mutable global, which a stub does not export";

/// Why a command did not pass.
enum Stop {
    Skipped(&'static str),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(crate) fn run(host: &mut Host, path: &Path, tally: &mut Tally) -> Result<()> {
    let text = unfold(&fs::read_to_string(path)?)?;
    let buffer = ParseBuffer::new_with_lexer(lexer(&text))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (engine, memories) = (&host.compiler.engine, &host.compiler.memories);
    let spectest = memories.compile(engine, &wat::parse_str(SPECTEST)?)?;
    let mut script = Script {
        store: Store::new(engine, NativeInstances::default()),
        linker: Linker::new(engine),
        instances: HashMap::new(),
        definitions: HashMap::new(),
        registered: HashMap::new(),
        strays_trap: host.checks_bounds()
            || BULK_SCRIPTS.iter().any(|prefix| name.starts_with(prefix)),
        host,
    };
    let spectest = spectest.link(&script.linker)?.instantiate(&mut script.store)?;
    script.linker.allow_shadowing(true).instance(&mut script.store, "spectest", spectest)?;

    for command in parser::parse::<Wast<'_>>(&buffer)?.directives {
        let span = command.span();
        match script.command(command) {
            Ok(()) => tally.passed += 1,
            Err(Stop::Skipped(reason)) => *tally.skipped.entry(reason).or_default() += 1,
            Err(Stop::Failed(error)) => {
                eprintln!("{}:{}: {error:#}", path.display(), span.linecol_in(&text).0 + 1);
                tally.failed += 1;
            }
        }
    }
    Ok(())
}

struct Script<'a> {
    host: &'a mut Host,
    store: Store<NativeInstances>,
    linker: Linker<NativeInstances>,
    /// By name, with the latest under `None`. A skipped module leaves its reason.
    instances: HashMap<Option<&'a str>, Result<Instance, &'static str>>,
    /// The modules that have been defined without an instance, by name.
    definitions: HashMap<Option<&'a str>, Vec<u8>>,
    /// The instances that modules can import from, or why they have been skipped.
    registered: HashMap<&'a str, Result<Instance, &'static str>>,
    strays_trap: bool,
}

impl<'a> Script<'a> {
    fn command(&mut self, command: WastDirective<'a>) -> Result<(), Stop> {
        match command {
            WastDirective::Module(mut module) => {
                self.add_instance(module.name(), &module.encode()?)?;
            }
            WastDirective::ModuleDefinition(mut module) => {
                let wasm = module.encode()?;
                self.definitions.insert(module.name().map(|id| id.name()), wasm.clone());
                self.compile(&wasm)?;
            }
            WastDirective::ModuleInstance { instance, module, .. } => {
                let wasm = self.definitions.get(&module.map(|id| id.name())).cloned();
                self.add_instance(instance, &wasm.ok_or_else(|| format_err!("it is undefined"))?)?;
            }
            WastDirective::Register { name, module, .. } => {
                let instance = skippable(self.instance(module))?;
                self.registered.insert(name, instance);
                self.linker.instance(&mut self.store, name, instance.map_err(Stop::Skipped)?)?;
            }
            WastDirective::Invoke(call) => drop(self.execute(WastExecute::Invoke(call))?),
            WastDirective::AssertReturn { exec, results: expected, .. } => {
                let actual = self.execute(exec)?;
                let same = actual.iter().zip(&expected).all(|(a, b)| values::matches(a, b));
                if !same || actual.len() != expected.len() {
                    return Err(format_err!("expected {expected:?}, got {actual:?}").into());
                }
            }
            WastDirective::AssertTrap { exec, message, .. } => {
                // Running it would be no better: a stray store could upset later assertions.
                if let WastExecute::Invoke(call) = &exec
                    && message == "out of bounds memory access"
                    && !self.strays_trap
                {
                    self.instance(call.module)?;
                    return Err(Stop::Skipped(STRAY));
                }
                expect_trap(&failure(self.execute(exec))?, message)?;
            }
            WastDirective::AssertExhaustion { call, message, .. } => {
                expect_trap(&failure(self.execute(WastExecute::Invoke(call)))?, message)?;
            }
            WastDirective::AssertException { exec, .. } => {
                let error = failure(self.execute(exec))?;
                if !error.is::<ThrownException>() {
                    return Err(error.context("expected an exception").into());
                }
                self.store.take_pending_exception();
            }
            WastDirective::AssertUnlinkable { mut module, message, .. } => {
                let error = failure(self.instantiate(&module.encode()?))?;
                let text = format!("{error:#}");
                if !text.contains(message) {
                    if self.host.backend != Backend::Cranelift && text.contains("unknown import") {
                        return Err(Stop::Skipped(UNEXPORTED));
                    }
                    return Err(error.context(format!("expected {message:?}")).into());
                }
            }
            WastDirective::AssertInvalid { module, message, .. }
            | WastDirective::AssertMalformed { module, message, .. } => {
                self.expect_refusal(module, message)?;
            }
            _ => return Err(format_err!("this command is not supported").into()),
        }
        Ok(())
    }

    fn instance(&self, name: Option<Id<'a>>) -> Result<Instance, Stop> {
        let instance = self.instances.get(&name.map(|id| id.name()));
        instance.ok_or_else(|| format_err!("its module is missing"))?.map_err(Stop::Skipped)
    }

    fn add_instance(&mut self, name: Option<Id<'a>>, wasm: &[u8]) -> Result<(), Stop> {
        self.instances.remove(&None);
        let instance = skippable(self.instantiate(wasm))?;
        self.instances.extend([(None, instance), (name.map(|id| id.name()), instance)]);
        instance.map(drop).map_err(Stop::Skipped)
    }

    /// A module that is not translated as it is gets a second try, without its types of references.
    fn compile(&mut self, wasm: &[u8]) -> Result<Compiled, Stop> {
        let error = match self.host.compiler.compile(wasm) {
            Ok(compiled) => return Ok(compiled),
            Err(error) => error,
        };
        if let Some(reason) = refusal(&error) {
            let adapted = adapt(wasm).ok().filter(|it| is_valid(it, WasmFeatures::WASM2));
            let adapted = adapted.ok_or(Stop::Skipped(reason))?;
            let compiled = self.host.compiler.compile(&adapted);
            return compiled.map_err(|error| refusal(&error).map_or(error.into(), Stop::Skipped));
        }
        let narrow = WasmFeatures::WASM3.difference(WasmFeatures::MEMORY64);
        let is_wide = is_valid(wasm, WasmFeatures::WASM3) && !is_valid(wasm, narrow);
        if is_wide && !self.host.checks_bounds() {
            return Err(Stop::Skipped(SIXTY_FOUR_BITS));
        }
        Err(error.into())
    }

    fn instantiate(&mut self, wasm: &[u8]) -> Result<Instance, Stop> {
        let compiled = self.compile(wasm).and_then(|compiled| {
            let skipped =
                compiled.module().imports().find_map(|it| self.registered.get(it.module())?.err());
            skipped.map_or(Ok(compiled), |reason| Err(Stop::Skipped(reason)))
        });
        if let Err(Stop::Skipped(_)) = compiled {
            self.skip_what_is_shared_with(wasm)?;
        }
        Ok(compiled?.instantiate(&self.linker, &mut self.store)?)
    }

    /// If a skipped module imports an instance's state, gives up all that could depend on that.
    fn skip_what_is_shared_with(&mut self, wasm: &[u8]) -> Result<()> {
        for payload in Parser::new(0).parse_all(wasm) {
            let Payload::ImportSection(imports) = payload? else { continue };
            for import in imports.into_imports() {
                let import = import?;
                let is_state = match import.ty {
                    TypeRef::Global(ty) => ty.mutable,
                    ty => matches!(ty, TypeRef::Memory(_) | TypeRef::Table(_)),
                };
                if is_state && let Some(Ok(_)) = self.registered.get(import.module) {
                    self.instances.values_mut().for_each(|it| *it = it.and(Err(SHARED)));
                }
            }
        }
        Ok(())
    }

    fn execute(&mut self, action: WastExecute<'a>) -> Result<Vec<Val>, Stop> {
        let missing = |name| format_err!("nothing suitable is exported as {name:?}");
        match action {
            WastExecute::Invoke(call) => {
                let function = self.instance(call.module)?.get_func(&mut self.store, call.name);
                let function = function.ok_or_else(|| missing(call.name))?;
                let args = call.args.iter().map(values::argument).collect::<Result<Vec<_>>>()?;
                let mut results = vec![Val::I32(0); function.ty(&self.store).results().len()];
                function.call(&mut self.store, &args, &mut results)?;
                Ok(results)
            }
            WastExecute::Wat(mut module) => self.instantiate(&module.encode()?).map(|_| Vec::new()),
            WastExecute::Get { module, global: name, .. } => {
                let global = self.instance(module)?.get_global(&mut self.store, name);
                match global {
                    Some(global) => Ok(vec![global.get(&mut self.store)]),
                    None if self.host.backend == Backend::Cranelift => Err(missing(name).into()),
                    None => Err(Stop::Skipped(UNEXPORTED)),
                }
            }
        }
    }

    fn expect_refusal(&mut self, mut module: QuoteWat<'_>, message: &str) -> Result<(), Stop> {
        let Ok(wasm) = module.encode() else { return Ok(()) };
        if is_valid(&wasm, WasmFeatures::WASM3) {
            return Err(Stop::Skipped(OUTDATED));
        }
        match self.host.compiler.compile(&wasm) {
            Ok(_) => Err(format_err!("expected {message:?}, but the module compiled").into()),
            Err(error) => match error.downcast_ref() {
                None | Some(Invalid(_) | Unsupported(_)) => Ok(()),
                Some(_) => Err(error.into()),
            },
        }
    }
}

/// Why a module is not translated, without what is particular to that module.
fn refusal(error: &Error) -> Option<&'static str> {
    let Some(Unsupported(why)) = error.downcast_ref() else { return None };
    let words = why.split(" (at offset").next()?.split(' ');
    Some(Vec::from_iter(words.map(|it| it.parse::<u32>().map_or(it, |_| "N"))).join(" ").leak())
}

/// Keeps the reason for skipping as a value, and passes on only a failure.
fn skippable<T>(outcome: Result<T, Stop>) -> Result<Result<T, &'static str>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Skipped(reason)) => Ok(Err(reason)),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn is_valid(wasm: &[u8], features: WasmFeatures) -> bool {
    Validator::new_with_features(features).validate_all(wasm).is_ok()
}

/// The error of something that should have failed.
fn failure<T>(outcome: Result<T, Stop>) -> Result<Error, Stop> {
    match outcome {
        Ok(_) => Err(format_err!("it should have failed").into()),
        Err(Stop::Failed(error)) => Ok(error),
        Err(skipped) => Err(skipped),
    }
}

fn expect_trap(error: &Error, message: &str) -> Result<()> {
    let expected = match message {
        "out of bounds memory access" => Trap::MemoryOutOfBounds,
        "unaligned atomic" => Trap::HeapMisaligned,
        "out of bounds table access" => Trap::TableOutOfBounds,
        "indirect call type mismatch" => Trap::BadSignature,
        "integer overflow" => Trap::IntegerOverflow,
        "invalid conversion to integer" => Trap::BadConversionToInteger,
        "call stack exhausted" => Trap::StackOverflow,
        "integer divide by zero" => Trap::IntegerDivisionByZero,
        "unreachable" => Trap::UnreachableCodeReached,
        _ if message.starts_with("undefined element") => Trap::TableOutOfBounds,
        _ if message.starts_with("uninitialized element") => Trap::IndirectCallToNull,
        _ => bail!("the trap {message:?} is not supported"),
    };
    ensure!(error.downcast_ref() == Some(&expected), "expected {message:?}, got {error:#}");
    Ok(())
}
