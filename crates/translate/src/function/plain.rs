//! The instructions that become a call of the runtime's function of the same name.

use wasmparser::Operator;

use super::operands::Operand;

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

    /// The instruction written with one of Rust's operators, if it has one, and whether that gives
    /// a `bool`. A call would take rustc much more time and memory. Arithmetic has one only if it
    /// `wraps`, which depends on rustc's options.
    pub(super) fn with_operator(
        &self,
        operands: &[Operand],
        wraps: bool,
    ) -> Option<(String, bool)> {
        let (ty, operation) = Some(self.name()).filter(|_| !self.is_on_vectors())?;
        let (stem, sign) = operation.split_once('_').unwrap_or((operation, ""));
        let (operator, is_bool) = match (stem, operands) {
            ("eqz", [a]) => return Some((format!("(!{})", a.test()), true)),
            ("eq", _) => ("==", true),
            ("ne", _) => ("!=", true),
            ("lt", _) => ("<", true),
            ("gt", _) => (">", true),
            ("le", _) => ("<=", true),
            ("ge", _) => (">=", true),
            ("and", _) => ("&", false),
            ("or", _) => ("|", false),
            ("xor", _) => ("^", false),
            _ if !wraps || ty.starts_with('f') => return None,
            ("add", _) => ("+", false),
            ("sub", _) => ("-", false),
            ("mul", _) => ("*", false),
            ("shl", _) => ("<<", false),
            ("shr", _) if sign == "u" => (">>", false),
            _ => return None,
        };
        let [a, b] = [0, 1].map(|n| match sign {
            "s" => format!("({} as {ty})", operands[n]),
            _ => operands[n].to_string(),
        });
        Some((format!("({a} {operator} {b})"), is_bool))
    }

    pub(super) fn is_on_vectors(&self) -> bool {
        self.name().0.len() > "i32".len()
    }

    pub(super) fn can_trap(&self) -> bool {
        let (_, operation) = self.name();
        self.is_access || ["div_", "rem_", "trunc_f"].iter().any(|it| operation.starts_with(it))
    }
}
