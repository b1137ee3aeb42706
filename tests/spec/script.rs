//! The commands of one script.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use thinwall::memory::Prepared;
use thinwall::wasmtime::{
    Error, Instance, Linker, Result, Store, ThrownException, Trap, Val, bail, ensure, format_err,
};
use wasmparser::{Validator, WasmFeatures};
use wast::parser::{self, ParseBuffer};
use wast::token::Id;
use wast::{QuoteWat, Wast, WastDirective, WastExecute};

use crate::unfold::unfold;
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

pub(crate) fn run(host: &Host, path: &Path, tally: &mut Tally) -> Result<()> {
    let text = unfold(&fs::read_to_string(path)?)?;
    let buffer = ParseBuffer::new(&text)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut script = Script {
        host,
        store: Store::new(&host.engine, ()),
        linker: Linker::new(&host.engine),
        instances: HashMap::new(),
        unregistered: HashMap::new(),
        strays_trap: host.checks_bounds()
            || BULK_SCRIPTS.iter().any(|prefix| name.starts_with(prefix)),
    };
    let spectest = host.memories.compile(&host.engine, &wat::parse_str(SPECTEST)?)?;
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
    host: &'a Host,
    store: Store<()>,
    linker: Linker<()>,
    /// By name, with the latest under `None`. A skipped module leaves its reason.
    instances: HashMap<Option<&'a str>, Result<Instance, &'static str>>,
    /// The names under which skipped modules would have been registered, with the reasons.
    unregistered: HashMap<&'a str, &'static str>,
    strays_trap: bool,
}

impl<'a> Script<'a> {
    fn command(&mut self, command: WastDirective<'a>) -> Result<(), Stop> {
        match command {
            WastDirective::Module(mut module) => {
                self.instances.remove(&None);
                let instance = match self.instantiate(&module.encode()?) {
                    Ok(instance) => Ok(instance),
                    Err(Stop::Skipped(reason)) => Err(reason),
                    Err(failure) => return Err(failure),
                };
                let name = module.name().map(|id| id.name());
                self.instances.extend([(None, instance), (name, instance)]);
                instance.map_err(Stop::Skipped)?;
            }
            WastDirective::ModuleDefinition(mut module) => drop(self.compile(&module.encode()?)?),
            WastDirective::Register { name, module, .. } => {
                let instance = self.instance(module);
                if let Err(Stop::Skipped(reason)) = instance {
                    self.unregistered.insert(name, reason);
                }
                self.linker.instance(&mut self.store, name, instance?)?;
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
            WastDirective::AssertException { exec, .. } => {
                let error = failure(self.execute(exec))?;
                if !error.is::<ThrownException>() {
                    return Err(error.context("expected an exception").into());
                }
                self.store.take_pending_exception();
            }
            WastDirective::AssertUnlinkable { mut module, message, .. } => {
                let error = failure(self.instantiate(&module.encode()?))?;
                if !format!("{error:#}").contains(message) {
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

    fn compile(&self, wasm: &[u8]) -> Result<Prepared, Stop> {
        let narrow = WasmFeatures::WASM3.difference(WasmFeatures::MEMORY64);
        self.host.memories.compile(&self.host.engine, wasm).map_err(|error| {
            let is_wide = is_valid(wasm, WasmFeatures::WASM3) && !is_valid(wasm, narrow);
            if is_wide && !self.host.checks_bounds() {
                Stop::Skipped(SIXTY_FOUR_BITS)
            } else {
                error.into()
            }
        })
    }

    fn instantiate(&mut self, wasm: &[u8]) -> Result<Instance, Stop> {
        let prepared = self.compile(wasm)?;
        for import in prepared.module().imports() {
            if let Some(reason) = self.unregistered.get(import.module()) {
                return Err(Stop::Skipped(reason));
            }
        }
        Ok(prepared.link(&self.linker)?.instantiate(&mut self.store)?)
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
                Ok(vec![global.ok_or_else(|| missing(name))?.get(&mut self.store)])
            }
        }
    }

    fn expect_refusal(&self, mut module: QuoteWat<'_>, message: &str) -> Result<(), Stop> {
        let Ok(wasm) = module.encode() else { return Ok(()) };
        if is_valid(&wasm, WasmFeatures::WASM3) {
            return Err(Stop::Skipped(OUTDATED));
        }
        match self.host.memories.compile(&self.host.engine, &wasm) {
            Ok(_) => Err(format_err!("expected {message:?}, but the module compiled").into()),
            Err(_) => Ok(()),
        }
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
        "out of bounds table access" | "undefined element" => Trap::TableOutOfBounds,
        "integer divide by zero" => Trap::IntegerDivisionByZero,
        "unreachable" => Trap::UnreachableCodeReached,
        _ if message.starts_with("uninitialized element") => Trap::IndirectCallToNull,
        _ => bail!("the trap {message:?} is not supported"),
    };
    ensure!(error.downcast_ref() == Some(&expected), "expected {message:?}, got {error:#}");
    Ok(())
}
