//! Small pieces of Rust source.

use std::fmt::Display;

use wasmparser::{FuncType, Operator, ValType};

/// Appends a line to a `String`.
macro_rules! push_line {
    ($source:expr, $($format:tt)*) => {{
        use std::fmt::Write;
        writeln!($source, $($format)*).expect("a string takes any text")
    }};
}

pub(crate) use push_line;

/// What generated code does about an access outside the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accesses {
    /// It leaves that to the hardware. The memory has to start 8 GiB that are reserved for it.
    Unchecked,
    /// It checks each access in safe Rust.
    Checked,
    /// As `Checked`, and not even speculation gets outside. This needs a 64-bit target.
    Hardened,
}

/// How the functions of one translation call each other, and trap.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) accesses: Accesses,
    /// Whether it is for a package. That has no `unsafe`, is compiled with its user's options, and
    /// returns a trap as an `Err`. Elsewhere a trap does not return.
    pub(crate) is_package: bool,
}

impl Dialect {
    /// How deeply a function may nest its blocks. rustc's memory grows with the square of that. A
    /// package gets less, since it is compiled on the stack that rustc has by default, which is
    /// full at about 650.
    pub(crate) fn deepest(self) -> usize {
        if self.is_package { 500 } else { 2000 }
    }

    /// How many `let`s a function may have where it needs them. In a package's debug information
    /// each opens a scope, and rustc's stack is full at 2,000 to 3,000 of those.
    pub(crate) fn most_lets(self) -> usize {
        if self.is_package { 800 } else { usize::MAX }
    }

    /// The room in all the tables that instructions can change, which pass through the stack. A
    /// package gets less, since an unoptimised build has many copies of an instance there.
    pub(crate) fn most_slots(self) -> u64 {
        if self.is_package { 10_000 } else { 40_000 }
    }

    /// What follows an expression that can trap.
    pub(crate) fn attempt(self) -> &'static str {
        if self.is_package { "?" } else { "" }
    }

    /// The first argument of a load or a store.
    pub(crate) fn memory(self) -> &'static str {
        if self.accesses == Accesses::Unchecked { "m" } else { "c" }
    }

    /// The statement that gives an entry point what [`call`](Self::call) passes besides `c`.
    pub(crate) fn enter(self) -> &'static str {
        if self.accesses == Accesses::Unchecked { "let m = Base::of(c);" } else { "" }
    }

    /// A call of one of the module's functions, which gives an `Outcome`.
    pub(crate) fn call(self, function: impl Display, arguments: impl Display) -> String {
        let base = if self.accesses == Accesses::Unchecked { " m," } else { "" };
        format!("{function}(c,{base} {arguments})")
    }

    /// What follows the name of a function, whose parameters are `l0` and so on. `qualifier` goes
    /// before each of those.
    pub(crate) fn signature(self, ty: &FuncType, qualifier: &str) -> String {
        let base = if self.accesses == Accesses::Unchecked { " m: Base," } else { "" };
        let params = ty.params().iter().enumerate();
        let params = list(params.map(|(n, ty)| format!("{qualifier}l{n}: {}", type_name(*ty))));
        let results = tuple(ty.results().iter().copied().map(type_name));
        format!("(c: &mut Context,{base} {params}) -> Outcome<{results}>")
    }
}

pub(crate) fn type_name(ty: ValType) -> &'static str {
    match ty {
        ValType::I32 => "u32",
        ValType::I64 => "u64",
        ValType::F32 => "f32",
        ValType::F64 => "f64",
        ValType::V128 => "V128",
        ValType::Ref(_) => "Function",
    }
}

/// The value that a local starts with.
pub(crate) fn zero(ty: ValType) -> &'static str {
    match ty {
        ValType::I32 => "0u32",
        ValType::I64 => "0u64",
        ValType::F32 => "0f32.opaque()",
        ValType::F64 => "0f64.opaque()",
        ValType::V128 => "V128::constant(0)",
        ValType::Ref(_) => "Function::Null",
    }
}

/// The value of an instruction that pushes a number or a vector.
pub(crate) fn number(operator: &Operator<'_>) -> Option<String> {
    Some(match operator {
        Operator::I32Const { value } => format!("{}u32", value.cast_unsigned()),
        Operator::I64Const { value } => format!("{}u64", value.cast_unsigned()),
        Operator::F32Const { value } => format!("F32::reinterpret_i32({:#x})", value.bits()),
        Operator::F64Const { value } => format!("F64::reinterpret_i64({:#x})", value.bits()),
        Operator::V128Const { value } => format!("V128::constant({:#x})", value.i128()),
        _ => return None,
    })
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// One item as it is, and any other number of them as a tuple.
pub(crate) fn tuple(items: impl IntoIterator<Item: ToString>) -> String {
    match &Vec::from_iter(items)[..] {
        [only] => only.to_string(),
        items => format!("({})", list(items.iter().map(ToString::to_string))),
    }
}

/// The names `{prefix}0` and so on.
pub(crate) fn names(prefix: char, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |n| format!("{prefix}{n}"))
}

/// A name from the module, with `_` for each character that an identifier of C could not have.
/// This and [`bytes`] are the only ways for a module's text to reach the source.
pub(crate) fn identifier(name: &str) -> String {
    name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect()
}

/// A literal of these bytes.
pub(crate) fn bytes(bytes: &[u8]) -> String {
    format!("b\"{}\"", bytes.escape_ascii())
}
