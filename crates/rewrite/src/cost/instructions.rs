//! How much code Wasmtime makes of each instruction.

use wasmparser::{FuncType, HeapType, Operator, ValType};

use super::declarations::Declarations;

/// Wasmtime expands an instruction that weighs this much into several blocks, about one for
/// each such share of its weight.
pub(super) const BLOCK: f64 = 36.0;
/// That of an instruction which only names a value.
pub(super) const TRIVIAL: f64 = 0.7;
/// That of most arithmetic.
pub(super) const PLAIN: f64 = 7.0;
/// For each value that a call passes or returns.
pub(super) const ARGUMENT: f64 = 4.5;
/// For reading or writing a reference that the garbage collector counts.
pub(super) const BARRIER: f64 = 320.0;
pub(super) const TABLE_ACCESS: f64 = 90.0;

/// The microseconds that compiling an instruction takes at most, whatever surrounds it.
/// `values` is how many it takes and leaves.
pub(super) fn weight(module: &Declarations, operator: &Operator<'_>, values: f64) -> f64 {
    use Operator::*;

    let by_field =
        |ty, field, plain| if module.field_is_reference(ty, field) { BARRIER } else { plain };
    let by_table =
        |table, plain| if module.table_is_collected(table) { 4.0 * plain } else { plain };
    match *operator {
        LocalGet { .. } | LocalSet { .. } | LocalTee { .. } | Drop | Nop => TRIVIAL,
        I32Const { .. } | I64Const { .. } => TRIVIAL,
        Block { .. } | Else | End | Br { .. } | Unreachable => 2.5 + values / 2.0,
        Catch { .. } | CatchAll | Delegate { .. } => 2.5 + values / 2.0,
        Loop { .. } | If { .. } | BrIf { .. } | BrTable { .. } | TryTable { .. } => {
            7.0 + values / 2.0
        }
        Return | Call { .. } | ReturnCall { .. } => 10.0 + ARGUMENT * values,
        CallRef { .. } | ReturnCallRef { .. } | RefFunc { .. } => 13.0 + ARGUMENT * values,
        CallIndirect { .. } | ReturnCallIndirect { .. } => 120.0 + ARGUMENT * values,

        // Division by a constant becomes a multiplication and several shifts.
        I32DivS | I32DivU | I32RemS | I32RemU | I64DivS | I64DivU | I64RemS | I64RemU => 35.0,
        MemorySize { .. } | MemoryGrow { .. } => 20.0,
        MemoryFill { .. } | MemoryCopy { .. } | MemoryInit { .. } => 89.0,

        GlobalGet { global_index } | GlobalSet { global_index }
            if module.global_is_reference(global_index) =>
        {
            BARRIER
        }
        TableGet { table } | TableSet { table } => by_table(table, TABLE_ACCESS),
        TableGrow { table } | TableFill { table } => by_table(table, 160.0),
        TableCopy { dst_table: table, .. } | TableInit { table, .. } => by_table(table, 650.0),

        Throw { .. } | ThrowRef | Rethrow { .. } => 110.0 + 65.0 * values,
        StructNew { struct_type_index: ty } | StructNewDefault { struct_type_index: ty } => {
            70.0 + 60.0 * module.fields(ty) as f64
        }
        ArrayNewFixed { array_size, .. } => 70.0 + 250.0 * f64::from(array_size),
        StructGet { struct_type_index: ty, field_index: field }
        | StructSet { struct_type_index: ty, field_index: field } => by_field(ty, field, 25.0),
        StructGetS { .. } | StructGetU { .. } | ArrayLen => 25.0,
        ArrayGet { array_type_index: ty } | ArraySet { array_type_index: ty } => {
            90.0 + by_field(ty, 0, 0.0)
        }
        ArrayGetS { .. } | ArrayGetU { .. } => 90.0,
        ArrayNew { .. } | ArrayNewDefault { .. } | ArrayFill { .. } => 450.0,
        ArrayNewData { .. } | ArrayInitData { .. } => 450.0,
        ArrayCopy { .. } | ArrayNewElem { .. } | ArrayInitElem { .. } => 2000.0,
        RefTestNonNull { hty }
        | RefTestNullable { hty }
        | RefCastNonNull { hty }
        | RefCastNullable { hty } => {
            let index = match hty {
                HeapType::Concrete(index) => index.as_module_index(),
                _ => None,
            };
            if index.and_then(|ty| module.signature(ty)).is_some() { 60.0 } else { 180.0 }
        }
        BrOnCast { .. } | BrOnCastFail { .. } => 180.0 + values / 2.0,
        _ => by_proposal(operator) + values / 2.0,
    }
}

/// The weight of a catch of this tag, or of all.
pub(super) fn catch(module: &Declarations, tag: Option<u32>) -> f64 {
    let ty = tag.and_then(|tag| module.signature(*module.tags.get(tag as usize)?));
    let payload = ty.map_or(&[][..], FuncType::params);
    // Looking at each of many would take too long.
    let is_plain = payload.len() <= 8 && !payload.iter().any(ValType::is_reference_type);
    25.0 + payload.len() as f64 * if is_plain { 15.0 } else { BARRIER }
}

fn by_proposal(operator: &Operator<'_>) -> f64 {
    macro_rules! weight {
        (simd $($fields:ident)*) => {
            32.0
        };
        (relaxed_simd $($fields:ident)*) => {
            32.0
        };
        (threads $($fields:ident)*) => {
            27.0
        };
        // Under the strategy trap, each access has a check.
        (mvp memarg) => {
            18.0
        };
        ($($other:ident)*) => {
            PLAIN
        };
    }
    macro_rules! weights {
        ($(@$proposal:ident $op:ident $({ $($field:ident: $ty:ty),* })? => $visit:ident $arity:tt)*) => {
            match operator {
                $(Operator::$op { .. } => weight!($proposal $($($field)*)?),)*
                _ => unreachable!("the list is the one that defines `Operator`"),
            }
        };
    }
    wasmparser::for_each_operator!(weights)
}
