//! The function that Wasmtime generates to initialise an instance's globals, tables and memories.

use wasmparser::{
    ConstExpr, Data, DataKind, Element, ElementItems, ElementKind, Global, Operator, Result, Table,
    TableInit,
};

use super::Cost;
use super::declarations::Declarations;
use super::function::Function;
use super::instructions::{BARRIER, TABLE_ACCESS};
use super::locals::Locals;

/// Wasmtime fills in a table of functions without code, up to this index.
const MOST_PRECOMPUTED: u64 = 1 << 20;

/// The weights of a segment, and of making a reference to a function.
const SEGMENT: f64 = 80.0;
const FUNCTION_REFERENCE: f64 = 13.0;

pub(super) struct Startup {
    function: Function,
    globals: u32,
    /// Whether all active element segments so far have needed no code. After one that does, all do.
    is_precomputed: bool,
}

impl Default for Startup {
    fn default() -> Self {
        Self {
            function: Function::new(u32::MAX, Locals::default()),
            globals: 0,
            is_precomputed: true,
        }
    }
}

impl Startup {
    pub(super) fn global(&mut self, module: &Declarations, global: &Global<'_>) -> Result<()> {
        use Operator::*;

        if let Some(
            I32Const { .. }
            | I64Const { .. }
            | F32Const { .. }
            | F64Const { .. }
            | V128Const { .. },
        ) = only_instruction(&global.init_expr)
        {
            return Ok(());
        }
        // Any number will do that no instruction uses.
        self.globals += 1;
        self.function.write_global(u32::MAX - self.globals);
        self.function.add(if global.ty.content_type.is_reference_type() { 60.0 } else { 7.0 });
        self.expression(module, &global.init_expr)
    }

    pub(super) fn table(&mut self, module: &Declarations, table: &Table<'_>) -> Result<()> {
        let TableInit::Expr(init) = &table.init else { return Ok(()) };
        self.is_precomputed = false;
        self.function.add(BARRIER);
        self.expression(module, init)
    }

    pub(super) fn elements(&mut self, module: &Declarations, segment: &Element<'_>) -> Result<()> {
        let store = match &segment.kind {
            ElementKind::Declared => return Ok(()),
            ElementKind::Passive => 0.0,
            ElementKind::Active { table_index, offset_expr } => {
                let index = table_index.unwrap_or(0);
                let table = module
                    .tables
                    .get(index as usize)
                    .filter(|_| index as usize >= module.imported_tables);
                self.is_precomputed &= match (table, only_instruction(offset_expr), &segment.items)
                {
                    (
                        Some(table),
                        Some(Operator::I32Const { value }),
                        ElementItems::Functions(items),
                    ) => {
                        u64::from(value.cast_unsigned()) + u64::from(items.count())
                            <= table.initial.min(MOST_PRECOMPUTED)
                    }
                    _ => false,
                };
                if self.is_precomputed {
                    return Ok(());
                }
                self.expression(module, offset_expr)?;
                if module.table_is_collected(index) { BARRIER } else { TABLE_ACCESS / 2.0 }
            }
        };
        self.function.add(SEGMENT / 3.0);
        match segment.items.clone() {
            ElementItems::Functions(items) => items
                .into_iter()
                .try_for_each(|it| it.map(|_| self.function.add(FUNCTION_REFERENCE + store))),
            ElementItems::Expressions(ty, items) => items.into_iter().try_for_each(|item| {
                self.function.add(store.max(if ty.is_func_ref() { 7.0 } else { BARRIER }));
                self.expression(module, &item?)
            }),
        }
    }

    pub(super) fn data(&mut self, module: &Declarations, segment: &Data<'_>) -> Result<()> {
        let DataKind::Active { offset_expr, .. } = &segment.kind else { return Ok(()) };
        self.function.add(SEGMENT);
        self.expression(module, offset_expr)
    }

    fn expression(&mut self, module: &Declarations, expression: &ConstExpr<'_>) -> Result<()> {
        self.function.read_code(module, expression.get_operators_reader())
    }

    pub(super) fn finish(self) -> (Cost, Cost) {
        self.function.finish().0
    }
}

fn only_instruction<'a>(expression: &ConstExpr<'a>) -> Option<Operator<'a>> {
    let mut operators = expression.get_operators_reader();
    let first = operators.read().ok()?;
    operators.is_end_then_eof().then_some(first)
}
