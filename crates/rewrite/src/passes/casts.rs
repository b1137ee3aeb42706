//! Lets a function be called through a pointer of another type.
//!
//! C programs do that, and get away with it natively, but `call_indirect` traps.
//! So each indirect call first tests the slot with `ref.test`, which compiles to
//! the comparison that the call makes anyway, and calls an adapter if it fails.
//!
//! Adapters imitate a native calling convention. Integers and floats each have a
//! row of 64-bit *registers*, and one more for a result. The adapter for the
//! caller's type fills them, and `call_any` reads them as the callee's type has it.
//! That takes code for each type, not for each pair of types.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{BlockType, HeapType, InstructionSink};
use wasmparser::{FuncType, Operator, ValType};

use crate::error::Result;
use crate::module::Module;

/// A type with more parameters is not adapted, since every adapter pays for the widest.
const MOST_PARAMS: usize = 64;

pub(crate) fn casts(module: &mut Module) -> Result<()> {
    use Operator::*;

    if !module.has_function_table() || module.shares_table {
        return Ok(());
    }
    let (mut called, mut callers) = (BTreeSet::new(), BTreeSet::new());
    let mut can_change = false;
    module.scan(|function, operator| match *operator {
        TableSet { table: 0 } | TableGrow { table: 0 } | TableFill { table: 0 } => {
            can_change = true;
        }
        TableCopy { dst_table: 0, .. } | TableInit { table: 0, .. } => can_change = true,
        _ => {
            if let Some(ty) = called_type(operator) {
                called.insert(ty);
                callers.insert(function);
            }
        }
    })?;
    if can_change {
        return Ok(());
    }

    let functions = module.table_functions()?;
    let callees = adaptable(module, functions.iter().map(|&function| module.type_index(function)));
    let mut called = adaptable(module, called.into_iter());
    let distinct: HashSet<_> = callees.values().collect();
    called.retain(|_, ty| distinct.iter().any(|callee| *callee != ty));
    if called.is_empty() {
        return Ok(());
    }

    let registers = Registers::enough_for(callees.values());
    let call_any = add_call_any(module, registers, &callees)?;
    let mut adapters = BTreeMap::new();
    for (&index, ty) in &called {
        adapters.insert(index, add_adapter(module, registers, call_any, ty)?);
    }
    test_before_calls(module, &callers, &adapters)
}

fn called_type(operator: &Operator<'_>) -> Option<u32> {
    match *operator {
        Operator::CallIndirect { type_index, table_index: 0 }
        | Operator::ReturnCallIndirect { type_index, table_index: 0 } => Some(type_index),
        _ => None,
    }
}

/// Those of the types that take and return only what C's scalars become.
fn adaptable(module: &Module, types: impl Iterator<Item = u32>) -> BTreeMap<u32, FuncType> {
    let is_scalar = |ty: &ValType| !matches!(ty, ValType::V128 | ValType::Ref(_));
    types
        .filter_map(|index| Some((index, module.signature(index)?)))
        .filter(|(_, ty)| ty.params().len() <= MOST_PARAMS && ty.results().len() <= 1)
        .filter(|(_, ty)| ty.params().iter().chain(ty.results()).all(is_scalar))
        .map(|(index, ty)| (index, ty.clone()))
        .collect()
}

fn test_before_calls(
    module: &mut Module,
    callers: &BTreeSet<u32>,
    adapters: &BTreeMap<u32, u32>,
) -> Result<()> {
    module.redraft(
        |function| callers.contains(&function),
        |body, draft| {
            let mut slot = None;
            for original in body {
                let adapter =
                    called_type(&original.operator).and_then(|ty| adapters.get_key_value(&ty));
                let Some((&ty, &adapter)) = adapter else {
                    draft.code.extend_from_slice(original.bytes);
                    continue;
                };
                let slot = *slot.get_or_insert_with(|| draft.add_local(I32));
                let mut code = draft.sink();
                // A null passes the test, so that it traps where and as it did.
                code.local_tee(slot).table_get(0).ref_test_nullable(HeapType::Concrete(ty));
                code.if_(BlockType::FunctionType(ty)).local_get(slot);
                if let Operator::CallIndirect { .. } = original.operator {
                    code.call_indirect(0, ty).else_().local_get(slot).call(adapter).end();
                } else {
                    code.return_call_indirect(0, ty).else_().local_get(slot).return_call(adapter);
                    code.end().unreachable();
                }
            }
            Ok(())
        },
    )
}

/// How many there are for arguments. `call_any` takes the integers, the floats and
/// then the slot, and returns an integer and a float.
#[derive(Clone, Copy, Default)]
struct Registers {
    integers: u32,
    floats: u32,
}

impl Registers {
    fn enough_for<'a>(types: impl Iterator<Item = &'a FuncType>) -> Self {
        types.fold(Self::default(), |most, ty| {
            let mut used = Self::default();
            ty.params().iter().for_each(|&param| _ = used.take(param));
            Self {
                integers: most.integers.max(used.integers),
                floats: most.floats.max(used.floats),
            }
        })
    }

    /// Counts one more of the row for `ty`, and returns its position in that row.
    fn take(&mut self, ty: ValType) -> u32 {
        let row = if is_float(ty) { &mut self.floats } else { &mut self.integers };
        *row += 1;
        *row - 1
    }

    fn total(self) -> u32 {
        self.integers + self.floats
    }
}

fn is_float(ty: ValType) -> bool {
    matches!(ty, ValType::F32 | ValType::F64)
}

fn to_register(code: &mut InstructionSink<'_>, ty: ValType) {
    match ty {
        ValType::I32 => code.i64_extend_i32_u(),
        ValType::F32 => code.i32_reinterpret_f32().i64_extend_i32_u(),
        ValType::F64 => code.i64_reinterpret_f64(),
        _ => code,
    };
}

fn from_register(code: &mut InstructionSink<'_>, ty: ValType) {
    match ty {
        ValType::I32 => code.i32_wrap_i64(),
        ValType::F32 => code.i32_wrap_i64().f32_reinterpret_i32(),
        ValType::F64 => code.f64_reinterpret_i64(),
        _ => code,
    };
}

fn add_call_any(
    module: &mut Module,
    registers: Registers,
    callees: &BTreeMap<u32, FuncType>,
) -> Result<u32> {
    let slot = registers.total();
    let ty = module.add_type(&[vec![I64; slot as usize], vec![I32]].concat(), &[I64, I64])?;
    Ok(module.add_function("call_any", ty, |draft| {
        let [integer, float] = [I64, I64].map(|ty| draft.add_local(ty));
        let mut code = draft.sink();
        code.block(BlockType::Empty);
        for (remaining, (&index, ty)) in (0..callees.len()).rev().zip(callees) {
            // The last type goes untested, so a callee that fits none traps as it did.
            if remaining > 0 {
                code.local_get(slot).table_get(0).ref_test_non_null(HeapType::Concrete(index));
                code.if_(BlockType::Empty);
            }
            let mut next = Registers { integers: 0, floats: registers.integers };
            for &param in ty.params() {
                code.local_get(next.take(param));
                from_register(&mut code, param);
            }
            code.local_get(slot).call_indirect(0, index);
            if let [result] = *ty.results() {
                to_register(&mut code, result);
                code.local_set(if is_float(result) { float } else { integer });
            }
            if remaining > 0 {
                code.br(1).end();
            }
        }
        code.end().local_get(integer).local_get(float);
    }))
}

/// The adapter takes the arguments of `ty`, and then the slot.
fn add_adapter(
    module: &mut Module,
    registers: Registers,
    call_any: u32,
    ty: &FuncType,
) -> Result<u32> {
    let encoded = |types: &[ValType]| -> Vec<_> {
        types.iter().map(|&ty| ty.try_into().expect("scalars convert")).collect()
    };
    let params = [encoded(ty.params()), vec![I32]].concat();
    let adapter = module.add_type(&params, &encoded(ty.results()))?;
    Ok(module.add_function("cast", adapter, |draft| {
        let result = draft.add_local(I64);
        let slot = result - 1;
        let mut code = draft.sink();
        for (floats, count) in [(false, registers.integers), (true, registers.floats)] {
            let mut row = (0..).zip(ty.params()).filter(|(_, param)| is_float(**param) == floats);
            for _ in 0..count {
                match row.next() {
                    Some((local, &param)) => to_register(code.local_get(local), param),
                    None => _ = code.i64_const(0),
                }
            }
        }
        code.local_get(slot).call(call_any);
        match *ty.results() {
            [ty] if is_float(ty) => {
                from_register(code.local_set(result).drop().local_get(result), ty)
            }
            [ty] => from_register(code.drop(), ty),
            _ => _ = code.drop().drop(),
        }
    }))
}
