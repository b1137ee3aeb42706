//! What an instruction takes and leaves, and whether it accesses a memory.
//!
//! This is derived from the parser's own list of instructions, so that no load
//! or store can be forgotten.

use wasm_encoder::ValType;
use wasmparser::{MemArg, Operator};

/// The effect on the stack of an instruction whose opcode determines it.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) operands: usize,
    pub(crate) results: usize,
    pub(crate) access: Option<Access>,
}

/// A load, store or read-modify-write. Its first operand is the address.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) memarg: MemArg,
    /// The type of the operands after the address.
    pub(crate) ty: ValType,
    pub(crate) atomic: bool,
}

impl Access {
    /// Every access is named for the type of its values. That leaves out
    /// `memory.atomic.wait` and `notify`.
    fn named(name: &str, memarg: MemArg, proposal: &str) -> Option<Self> {
        let ty = match &name[..3] {
            "I32" => ValType::I32,
            "I64" => ValType::I64,
            "F32" => ValType::F32,
            "F64" => ValType::F64,
            "V12" => ValType::V128,
            _ => return None,
        };
        Some(Self { memarg, ty, atomic: proposal == "threads" })
    }
}

impl Shape {
    /// `None` for blocks, branches, calls and the like, whose effect depends on a type.
    #[expect(unused_variables, reason = "every immediate is bound, and only `memarg` is read")]
    pub(crate) fn of(operator: &Operator<'_>) -> Option<Self> {
        // An immediate's name comes twice: once to be matched, and once as the variable.
        macro_rules! access {
            ($proposal:ident $op:ident memarg $memarg:ident $($others:ident)*) => {
                Access::named(stringify!($op), *$memarg, stringify!($proposal))
            };
            ($($other:ident)*) => {
                None
            };
        }
        macro_rules! shape {
            ((arity $operands:literal -> $results:literal) $($names:ident)*) => {
                Some(Self { operands: $operands, results: $results, access: access!($($names)*) })
            };
            ((arity custom) $($names:ident)*) => {
                None
            };
        }
        macro_rules! shapes {
            ($(
                @$proposal:ident $op:ident $({ $($field:ident: $ty:ty),* })?
                    => $visit:ident $arity:tt
            )*) => {
                match operator {
                    $(Operator::$op $({ $($field),* })? => {
                        shape!($arity $proposal $op $($($field $field)*)?)
                    })*
                    _ => unreachable!("the list is the one that defines `Operator`"),
                }
            };
        }
        wasmparser::for_each_operator!(shapes)
    }
}
