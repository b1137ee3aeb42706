//! The instructions that become a call of the runtime's function of the same name.

use wasmparser::Operator;

use super::operands::{Form, Operand};

/// An instruction on numbers or vectors, or a load or a store.
#[derive(Default)]
pub(super) struct Plain {
    /// Such as `visit_i32_add`.
    visitor: &'static str,
    pub(super) operands: usize,
    pub(super) results: usize,
    /// The arguments that follow the operands.
    pub(super) immediates: Vec<String>,
    pub(super) is_access: bool,
}

impl Plain {
    pub(super) fn of(operator: &Operator<'_>) -> Self {
        let mut plain = Self::default();
        macro_rules! immediate {
            (memarg $memarg:ident) => {{
                plain.is_access = true;
                plain.immediates.push($memarg.offset.to_string());
            }};
            (lane $lane:ident) => {
                plain.immediates.push($lane.to_string())
            };
            (lanes $lanes:ident) => {
                plain.immediates.push(format!("{:?}", $lanes))
            };
            ($name:ident $other:ident) => {
                _ = $other
            };
        }
        macro_rules! arity {
            (arity $operands:literal -> $results:literal) => {
                (plain.operands, plain.results) = ($operands, $results)
            };
            (arity custom) => {};
        }
        macro_rules! describe {
            ($(@$proposal:ident $op:ident $({ $($field:ident: $ty:ty),* })? => $visit:ident $arity:tt)*) => {
                match operator {
                    $(Operator::$op $({ $($field),* })? => {
                        plain.visitor = stringify!($visit);
                        arity!$arity;
                        $($(immediate!($field $field);)*)?
                    })*
                    other => unreachable!("{other:?} has passed validation"),
                }
            };
        }
        wasmparser::for_each_operator!(describe);
        plain
    }

    /// The type or the shape, such as `i32`, and the rest of the name, such as `add`.
    fn name(&self) -> (&'static str, &'static str) {
        self.visitor.trim_start_matches("visit_").split_once('_').expect("it names a type")
    }

    /// Such as `I32::add`.
    pub(super) fn path(&self) -> String {
        let (ty, operation) = self.name();
        format!("{}{}::{operation}", ty[..1].to_uppercase(), &ty[1..])
    }

    /// The instruction written with one of Rust's operators, if it has one.
    /// A call would take rustc much more time and memory. Arithmetic has one only if it
    /// `wraps`, which depends on rustc's options.
    pub(super) fn with_operator(
        &self,
        operands: &[Operand],
        wraps: bool,
    ) -> Option<(String, Form)> {
        let (ty, operation) = (!self.is_on_vectors()).then(|| self.name())?;
        let (stem, sign) = operation.split_once('_').unwrap_or((operation, ""));
        let (operator, form) = match (stem, operands) {
            ("eqz", [a]) => return Some((format!("!({})", a.test()), Form::Bool)),
            ("eq", _) => ("==", Form::Bool),
            ("ne", _) => ("!=", Form::Bool),
            ("lt", _) => ("<", Form::Bool),
            ("gt", _) => (">", Form::Bool),
            ("le", _) => ("<=", Form::Bool),
            ("ge", _) => (">=", Form::Bool),
            ("and", _) => ("&", Form::Operation),
            ("or", _) => ("|", Form::Operation),
            ("xor", _) => ("^", Form::Operation),
            _ if !wraps || ty.starts_with('f') => return None,
            ("add", _) => ("+", Form::Operation),
            ("sub", _) => ("-", Form::Operation),
            ("mul", _) => ("*", Form::Operation),
            ("shl", _) => ("<<", Form::Operation),
            ("shr", _) if sign == "u" => (">>", Form::Operation),
            _ => return None,
        };
        let [a, b] = [0, 1].map(|n| match sign {
            "s" => format!("({} as {ty})", operands[n].nested()),
            _ => operands[n].nested(),
        });
        Some((format!("{a} {operator} {b}"), form))
    }

    pub(super) fn is_on_vectors(&self) -> bool {
        self.name().0.len() > "i32".len()
    }

    pub(super) fn can_trap(&self) -> bool {
        let (_, operation) = self.name();
        self.is_access || ["div_", "rem_", "trunc_f"].iter().any(|it| operation.starts_with(it))
    }
}
