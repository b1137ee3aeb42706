//! Every instruction on numbers and vectors that is translated, and every load and store, gives
//! what it does on stock Wasmtime, for values at the edges.

use std::collections::BTreeMap;

use thinwall::memory::Prepared;
use thinwall::wasmtime::{Engine, Instance, Linker, Memory, Module, Store, Trap, Val};
use thinwall::{Backend, Bounds};
use thinwall_test_translated::{Compiled, Compiler, NativeInstances};
use wasm_encoder::ValType::{self, F32, F64, I32, I64, V128};
use wasm_encoder::{
    CodeSection, ExportKind, ExportSection, Function, FunctionSection, Instruction, MemArg,
    MemorySection, MemoryType, TypeSection,
};

/// Where a function stores the result of its first case. Each has 16 bytes.
const RESULTS: usize = 0x4000;

#[test]
fn on_rustc() {
    compare(Backend::Rustc, Bounds::Mprotect);
}

#[test]
fn on_safe_rust() {
    compare(Backend::SafeRust, Bounds::Trap);
}

/// An instruction, perhaps with a constant operand or followed by another.
#[derive(Clone)]
struct Case {
    /// Such as `f32_add`.
    name: &'static str,
    params: Vec<ValType>,
    result: Option<ValType>,
    code: Vec<Instruction<'static>>,
}

impl Case {
    fn can_trap(&self) -> bool {
        ["load", "store", "div_", "rem_", "trunc_f"].iter().any(|part| self.name.contains(part))
    }

    /// The bytes in a lane of the result, if a NaN there may be any quiet one.
    fn computed_float(&self) -> Option<usize> {
        let words = Vec::from_iter(self.name.split('_'));
        let computes = "add sub mul div sqrt min max ceil floor trunc nearest demote promote";
        let width = words[0].strip_prefix('f')?[..2].parse::<usize>().unwrap() / 8;
        computes.split(' ').any(|it| it == words[1]).then_some(width)
    }

    fn accepts(&self, found: &[u8], expected: &[u8]) -> bool {
        let Some(width) = self.computed_float() else { return found == expected };
        let is_quiet_nan = |lane: &[u8]| match *lane {
            [_, _, low, high] => u16::from_le_bytes([low, high]) & 0x7fc0 == 0x7fc0,
            [.., low, high] => u16::from_le_bytes([low, high]) & 0x7ff8 == 0x7ff8,
            _ => unreachable!(),
        };
        let mut lanes = found.chunks(width).zip(expected.chunks(width));
        lanes.all(|(a, b)| a == b || is_quiet_nan(a) && is_quiet_nan(b))
    }
}

/// All that wasmparser knows whose name starts with a type, with their numbers of operands.
fn instructions() -> Vec<(&'static str, Instruction<'static>, usize)> {
    use wasm_encoder::reencode::{Reencode, RoundtripReencoder};

    let memarg = wasmparser::MemArg { align: 0, max_align: 0, offset: 1, memory: 0 };
    let mut all = Vec::new();
    macro_rules! add {
        ($op:ident $visit:ident (arity $operands:literal -> $results:literal) $($field:ident)*) => {
            add!(@$op $visit $operands [$($field)*])
        };
        (@$op:ident $visit:ident $operands:literal []) => { add!(@@$visit $operands $op {}) };
        (@$op:ident $visit:ident $operands:literal [memarg]) => { add!(@@$visit $operands $op { memarg }) };
        (@$op:ident $visit:ident $operands:literal [lane]) => { add!(@@$visit $operands $op { lane: 1 }) };
        (@$op:ident $visit:ident $operands:literal [memarg lane]) => { add!(@@$visit $operands $op { memarg, lane: 1 }) };
        (@$op:ident $visit:ident $operands:literal [lanes]) => {
            add!(@@$visit $operands $op { lanes: [31, 0, 16, 15, 7, 7, 24, 1, 30, 17, 2, 9, 20, 13, 28, 5] })
        };
        (@@$visit:ident $operands:literal $op:ident $fields:tt) => {
            all.push((stringify!($visit), wasmparser::Operator::$op $fields, $operands))
        };
        ($($other:tt)*) => {};
    }
    macro_rules! add_each {
        ($(@$proposal:ident $op:ident $({ $($field:ident: $ty:ty),* })? => $visit:ident $arity:tt)*) => {
            $(add!($op $visit $arity $($($field)*)?);)*
        };
    }
    wasmparser::for_each_operator!(add_each);
    let typed = all.into_iter().filter_map(|(visitor, operator, operands)| {
        let name = visitor.strip_prefix("visit_")?;
        let is_typed = name[1..].starts_with(|it: char| it.is_ascii_digit());
        is_typed.then(|| (name, RoundtripReencoder.instruction(operator).unwrap(), operands))
    });
    typed.collect()
}

/// The instruction on parameters, with the only types for which the translator accepts it.
fn typed(name: &'static str, instruction: &Instruction<'static>, operands: usize) -> Option<Case> {
    const TYPES: [ValType; 5] = [V128, I32, I64, F32, F64];
    let mut lists = vec![Vec::new()];
    for _ in 0..operands {
        lists = lists.iter().flat_map(|list| TYPES.map(|ty| [list, &[ty][..]].concat())).collect();
    }
    let code = (0..).take(operands).map(Instruction::LocalGet).chain([instruction.clone()]);
    let code = Vec::from_iter(code);
    let mut cases = lists.into_iter().flat_map(|params| {
        let (results, code) = (TYPES.map(Some).into_iter().chain([None]), &code);
        results.map(move |result| Case { name, params: params.clone(), result, code: code.clone() })
    });
    cases.find(|case| thinwall_translate::Module::parse(&encode(&[vec![case.clone()]])).is_ok())
}

/// Operands with which an optimiser would drop or simplify the instruction.
fn constants(name: &str, ty: ValType) -> Vec<Instruction<'static>> {
    let singles = [0.0, -0.0, 1.0, -1.0, f32::NEG_INFINITY, f32::from_bits(0x7fa0_0000)];
    let doubles = [0.0, -0.0, 1.0, -1.0, f64::NEG_INFINITY, f64::from_bits(0x7ff4 << 48)];
    let splat = |lane: &[u8]| Instruction::V128Const(vector(lane.iter().cycle()).cast_signed());
    match (ty, &name[..5]) {
        (I32, _) => [0, -1].map(Instruction::I32Const).into(),
        (I64, _) => [0, -1].map(Instruction::I64Const).into(),
        (F32, _) => singles.map(|it| Instruction::F32Const(it.into())).into(),
        (F64, _) => doubles.map(|it| Instruction::F64Const(it.into())).into(),
        (_, "f32x4") => singles.map(|it| splat(&it.to_le_bytes())).into(),
        (_, "f64x2") => doubles.map(|it| splat(&it.to_le_bytes())).into(),
        _ => Vec::new(),
    }
}

/// The cases of each function. They have the same parameters, and one that can trap is alone.
fn functions() -> Vec<Vec<Case>> {
    let instructions = instructions();
    let typed = instructions.iter().filter_map(|(name, it, operands)| typed(name, it, *operands));
    let plain = Vec::from_iter(typed);
    // WebAssembly 2.0 has these, besides constants.
    assert_eq!(plain.len(), 136 + 23 + 235);

    let mut cases = plain.clone();
    for case in plain.iter().filter(|case| case.params.len() == 2 && case.result.is_some()) {
        for (operand, ty) in case.params.iter().enumerate() {
            for constant in constants(case.name, *ty) {
                let mut case = case.clone();
                case.code[operand] = constant;
                cases.push(case);
            }
        }
    }
    let conversions = plain.iter().filter(|case| case.name.contains("mote_"));
    for first in conversions.clone() {
        for second in conversions.clone().filter(|it| it.params.first() == first.result.as_ref()) {
            // Demoting a vector twice would make a number of the payload of a NaN, which is free.
            if second.name != first.name {
                let code = [&first.code[..], &second.code[1..]].concat();
                cases.push(Case { params: first.params.clone(), code, ..second.clone() });
            }
        }
    }

    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for (index, case) in cases.into_iter().enumerate() {
        let key = (case.params.clone(), case.can_trap().then_some(index));
        functions.entry(key).or_default().push(case);
    }
    functions.into_values().collect()
}

/// A module that exports each function by its index.
fn encode(functions: &[Vec<Case>]) -> Vec<u8> {
    let (mut types, mut declared) = (TypeSection::new(), FunctionSection::new());
    let (mut exports, mut code) = (ExportSection::new(), CodeSection::new());
    for (cases, index) in functions.iter().zip(0..) {
        types.ty().function(cases[0].params.clone(), []);
        declared.function(index);
        exports.export(&index.to_string(), ExportKind::Func, index);
        let mut function = Function::new([]);
        for (case, offset) in cases.iter().zip((RESULTS as u64..).step_by(16)) {
            let at = MemArg { offset, align: 0, memory_index: 0 };
            let store = case.result.map(|ty| match ty {
                I32 => Instruction::I32Store(at),
                I64 => Instruction::I64Store(at),
                F32 => Instruction::F32Store(at),
                F64 => Instruction::F64Store(at),
                _ => Instruction::V128Store(at),
            });
            let address = case.result.map(|_| Instruction::I32Const(0));
            for instruction in address.iter().chain(&case.code).chain(&store) {
                function.instruction(instruction);
            }
        }
        code.function(function.instruction(&Instruction::End));
    }
    let (mut module, mut memories) = (wasm_encoder::Module::new(), MemorySection::new());
    memories.memory(MemoryType {
        minimum: 1,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    });
    exports.export("memory", ExportKind::Memory, 0);
    module.section(&types).section(&declared).section(&memories).section(&exports).section(&code);
    module.finish()
}

/// Integers of this width, some of which are the limits of narrower ones or of the memory.
fn integers(bits: u32) -> Vec<u64> {
    let (sign, half) = (1 << (bits - 1), 1 << (bits / 2));
    let mut all = vec![0, 1, 2, 7, bits.into(), u64::from(bits) + 1, sign - 1, sign, sign + 1];
    all.extend([half / 2 - 1, half / 2, half - 8, half - 2, half, !(half / 2), !1, !0]);
    // The last is rounded wrongly by a conversion to `f32` that goes through `f64`.
    all.extend([0x9e37_79b9_7f4a_7c15, 0x20_0000_2000_0001]);
    all
}

/// The bits of floats, each with either sign.
macro_rules! floats {
    ($f:ident) => {{
        let below = |it: $f| it.next_down();
        let [i32, u32, i64, u64] = [31, 32, 63, 64].map(|bits| <$f>::powi(2.0, bits));
        let small = [0.0, $f::from_bits(1), below(0.5), 0.5, below(1.0), 1.0, 1.5, 2.5];
        let large = [below(1.0 / $f::EPSILON), below(i32), i32, i32 + 1.0, u32, i64, u64, $f::MAX];
        let signalling = $f::from_bits($f::INFINITY.to_bits() + 1);
        let all = [&small[..], &large, &[$f::INFINITY, $f::NAN, signalling]].concat();
        Vec::from_iter(all.into_iter().flat_map(|it| [it, -it].map($f::to_bits)))
    }};
}

fn vector<'a>(mut bytes: impl Iterator<Item = &'a u8>) -> u128 {
    u128::from_le_bytes(std::array::from_fn(|_| *bytes.next().unwrap()))
}

/// The values at the edges, in families whose members are combined with each other.
fn edges(ty: ValType) -> Vec<Vec<Val>> {
    let lanes = |width: usize, values: Vec<u64>| {
        let bytes = Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()[..width].to_vec()));
        let from = |lane| Val::V128(vector(bytes.iter().cycle().skip(lane * width)).into());
        Vec::from_iter((0..values.len()).map(from).chain([Val::V128(0.into())]))
    };
    #[expect(clippy::cast_possible_truncation, reason = "the low bits are wanted")]
    match ty {
        I32 => vec![integers(32).into_iter().map(|it| Val::I32(it as i32)).collect()],
        I64 => vec![integers(64).into_iter().map(|it| Val::I64(it.cast_signed())).collect()],
        F32 => vec![floats!(f32).into_iter().map(Val::F32).collect()],
        F64 => vec![floats!(f64).into_iter().map(Val::F64).collect()],
        _ => Vec::from_iter(
            [8, 16, 32, 64].map(|bits| lanes(bits as usize / 8, integers(bits))).into_iter().chain(
                [
                    lanes(4, floats!(f32).into_iter().map(u64::from).collect()),
                    lanes(8, floats!(f64)),
                ],
            ),
        ),
    }
}

/// Every pair of values for the first two parameters. A third takes its values in turn.
fn arguments(params: &[ValType]) -> Vec<Vec<Val>> {
    let edges = Vec::from_iter(params.iter().copied().map(edges));
    let mut all = Vec::new();
    for family in 0..edges.iter().map(Vec::len).max().unwrap() {
        let values = Vec::from_iter(edges.iter().map(|it| &it[family % it.len()]));
        for n in 0..values.iter().take(2).map(|it| it.len()).product() {
            let indices = [n, n / values[0].len(), n / 3];
            all.push(values.iter().zip(indices).map(|(it, n)| it[n % it.len()]).collect());
        }
    }
    all
}

struct Run {
    store: Store<NativeInstances>,
    instance: Instance,
    memory: Memory,
}

impl Run {
    fn start(module: &Compiled) -> Self {
        let engine = module.module().engine();
        let mut store = Store::new(engine, NativeInstances::default());
        let instance = module.instantiate(&Linker::new(engine), &mut store).unwrap();
        let memory = instance.get_memory(&mut store, "memory").unwrap();
        Self { store, instance, memory }
    }

    /// Returns the memory after the call.
    fn call(&mut self, function: usize, args: &[Val]) -> Result<&[u8], Trap> {
        // For loads, these are negative numbers and signalling NaNs.
        const BYTES: &[u8] =
            b"\x81\xff\xf1\xa2\xff\x03\x84\xf5\xff\x06\x87\x7f\x99\x0a\x8b\xfc\x8d";
        let memory = self.memory.data_mut(&mut self.store);
        for at in [0, RESULTS, memory.len() - BYTES.len()] {
            memory[at..][..BYTES.len()].copy_from_slice(BYTES);
        }
        let function = self.instance.get_func(&mut self.store, &function.to_string()).unwrap();
        function
            .call(&mut self.store, args, &mut [])
            .map_err(|it| it.downcast::<Trap>().unwrap())?;
        Ok(self.memory.data(&self.store))
    }
}

fn compare(backend: Backend, bounds: Bounds) {
    let functions = functions();
    let wasm = encode(&functions);
    let stock = Prepared::from(&Module::new(&Engine::default(), &wasm).unwrap()).into();
    let translated = Compiler::new(backend, bounds).unwrap().compile(&wasm).unwrap();
    for (function, cases) in functions.iter().enumerate() {
        let [mut theirs, mut ours] = [&stock, &translated].map(Run::start);
        for args in arguments(&cases[0].params) {
            let (found, expected) = (ours.call(function, &args), theirs.call(function, &args));
            let (Ok(found), Ok(expected)) = (found, expected) else {
                assert_eq!(found.err(), expected.err(), "{:?} of {args:x?}", cases[0].code);
                continue;
            };
            let (start, end) = (RESULTS, RESULTS + 16 * cases.len());
            let results = found[start..].chunks(16).zip(expected[start..].chunks(16));
            for (case, (found, expected)) in cases.iter().zip(results) {
                assert!(
                    found == expected || case.accepts(found, expected),
                    "{:x?} of {args:x?} gives {found:x?}, and not {expected:x?}",
                    case.code
                );
            }
            let is_same = found[..start] == expected[..start] && found[end..] == expected[end..];
            assert!(is_same, "{:?} of {args:x?} stores something else", cases[0].code);
        }
    }
}
