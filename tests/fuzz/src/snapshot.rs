//! A module must go on from a snapshot as it would have without one.

use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::wasmtime::Trap;
use thinwall::{Command, Error, ExitStatus, Host, Instance, Program};
use wasmparser::ValType;

use crate::{RUNTIME, USELESS, modules};

/// The functions 0 and 1 of each module.
static IMPORTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let text = r#"(module (import "env" "note" (func (param i64) (result i32)))
        (import "wasi_snapshot_preview1" "fd_read" (func (param i32 i32 i32 i32) (result i32))))"#;
    wat::parse_str(text).unwrap()
});

/// `$tick` reads standard input if the host says so.
const TICK: &str = r#"(memory $io (export "memory") 1) (data (memory $io) (i32.const 4) "\01")
    (func $tick (param i64) (if (call 0 (local.get 0))
        (then (drop (call 1 (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8))))))"#;

/// What the guest has noted, and how many notes it takes until it is told to read.
#[derive(Default)]
struct Notes(Vec<i64>, Option<u8>);

/// Code that notes the value on the stack.
fn note(ty: ValType) -> &'static str {
    match ty {
        ValType::I32 => "i64.extend_i32_u call $tick\n",
        ValType::I64 => "call $tick\n",
        ValType::F32 => "i32.reinterpret_f32 i64.extend_i32_u call $tick\n",
        ValType::F64 => "i64.reinterpret_f64 call $tick\n",
        ValType::V128 => {
            "local.tee $v i64x2.extract_lane 0 call $tick local.get $v i64x2.extract_lane 1 call $tick\n"
        }
        ValType::Ref(_) => "ref.is_null i64.extend_i32_u call $tick\n",
    }
}

/// The body of a `_start` that calls each function, and notes the results and all state.
fn driver(wasm: &[u8]) -> String {
    let types = wasmparser::validate(wasm).unwrap();
    let (types, mut code) = (types.as_ref(), String::new());
    for index in 2..types.function_count() {
        let ty = types[types.core_function_at(index)].unwrap_func();
        let args = ty.params().iter().map(|ty| match ty {
            ValType::V128 => Some(format!("v128.const i64x2 {index} -1 ")),
            ValType::Ref(_) => None,
            number => Some(format!("{number}.const {index} ")),
        });
        if let Some(args) = args.collect::<Option<String>>() {
            code += &format!("{args} call {index}\n");
            code.extend(ty.results().iter().rev().map(|ty| note(*ty)));
        }
    }
    for index in 0..types.global_count() {
        code += &format!("global.get {index} {}", note(types.global_at(index).content_type));
    }
    for index in 0..types.table_count() {
        code += &format!(
            "(local.set $at (table.size {index})) (block (loop (br_if 1 (i32.eqz (local.get $at)))
                (table.get {index} (local.tee $at (i32.sub (local.get $at) (i32.const 1))))
                ref.is_null i64.extend_i32_u call $tick (br 0)))\n"
        );
    }
    for index in 0..types.memory_count() {
        code += &format!(
            "(local.set $at (i32.shl (memory.size {index}) (i32.const 16)))
            (block (loop (br_if 1 (i32.eqz (local.get $at)))
                (local.set $sum (i64.add (i64.mul (local.get $sum) (i64.const 31))
                    (i64.load {index} (local.tee $at (i32.sub (local.get $at) (i32.const 8))))))
                (br 0)))
            (call $tick (i64.xor (local.get $sum) (i64.extend_i32_u (memory.size {index}))))\n"
        );
    }
    code
}

/// A command that can be told to read between any two of its instructions.
fn generate(input: &mut Unstructured<'_>) -> Result<String> {
    let spacing = input.int_in_range(1..=20)?;
    let config = wasm_smith::Config {
        module_shape: Some(IMPORTS.clone()),
        available_imports: None,
        export_everything: false,
        gc_enabled: false,
        threads_enabled: false,
        ..modules::config(input)?
    };
    let mut module = wasm_smith::Module::new(config, input)?;
    module.ensure_termination(300).map_err(|_| arbitrary::Error::IncorrectFormat)?;
    let wasm = module.to_bytes();
    let mut text = String::new();
    let printed = wasmprinter::print_bytes(&wasm).unwrap();
    for (number, line) in printed.trim_end().strip_suffix(')').unwrap().lines().enumerate() {
        let is_instruction = line.starts_with("    ") && !line.trim_start().starts_with('(');
        if is_instruction && number % spacing == 0 {
            text += &format!("i64.const {number} call $tick\n");
        }
        text += &format!("{line}\n");
    }
    let locals = "(local $v v128) (local $at i32) (local $sum i64)";
    Ok(format!(r#"{text} {TICK} (func (export "_start") {locals} {}))"#, driver(&wasm)))
}

fn command(program: &Program) -> Command {
    let note = |host: &mut Host<'_, Notes>, value: i64| {
        let Notes(values, left) = host.state();
        values.push(value);
        let reads = *left == Some(0);
        *left = left.and_then(|left| left.checked_sub(1));
        Ok(i32::from(reads))
    };
    program.command().host_fn("env", "note", note).clone()
}

/// The snapshot, unless it is refused for a reason that the manual gives.
fn unless_refused<T>(snapshot: std::result::Result<T, Error>) -> Result<T> {
    snapshot.map_err(|error| {
        let reasons =
            ["never read", "holds a reference", "holds a typed reference", "compile cost"];
        assert!(reasons.iter().any(|it| error.to_string().contains(it)), "{error}");
        arbitrary::Error::IncorrectFormat
    })
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (is_reactor, pause) = (input.ratio(1, 4)?, input.arbitrary::<u8>()?);
    let program = match RUNTIME.load_bytes(generate(input)?) {
        Err(error) if modules::is_documented(&error.to_string()) => return USELESS,
        program => program.unwrap(),
    };
    if is_reactor { reactor(&program) } else { paused(&program, pause) }
}

fn ending(status: &ExitStatus) -> (Option<i32>, Option<Trap>) {
    (status.code(), status.trap().and_then(thinwall::Trap::code))
}

fn paused(program: &Program, pause: u8) -> Result<()> {
    let Ok((expected, Notes(all, _))) = command(program).status_with(Notes::default()) else {
        return USELESS;
    };
    let pause = u8::try_from(all.len()).map_or(pause, |count| pause % count.max(1));
    let snapshot = command(program).snapshot_with(Notes(Vec::new(), Some(pause)));
    let (snapshot, Notes(early, _)) = unless_refused(snapshot)?;
    for _ in 0..2 {
        let (status, notes) = command(&snapshot).status_with(Notes(early.clone(), None)).unwrap();
        assert_eq!((ending(&status), &notes.0), (ending(&expected), &all));
    }
    Ok(())
}

fn reactor(program: &Program) -> Result<()> {
    let round = |instance: &mut Instance<Notes>| {
        instance.state_mut().0.clear();
        let ending = instance.call::<(), ()>("_start", ()).map_err(|error| match error {
            Error::Ended(status) => ending(&status),
            error => panic!("{error}"),
        });
        (ending, instance.state().0.clone())
    };
    let Ok(mut original) = command(program).instantiate_with(Notes::default()) else {
        return USELESS;
    };
    round(&mut original).0.or(USELESS)?;
    let snapshot = unless_refused(original.snapshot())?;
    let stored = RUNTIME.load_bytes(snapshot.to_bytes().unwrap()).unwrap();
    let expected = round(&mut original);
    for program in [&snapshot, &snapshot, &stored] {
        let mut instance = command(program).instantiate_with(Notes::default()).unwrap();
        assert!(instance.state().0.is_empty(), "the start function has run again");
        assert_eq!(round(&mut instance), expected);
    }
    Ok(())
}
