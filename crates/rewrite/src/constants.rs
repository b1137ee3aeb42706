//! Bounds what a module's constant expressions and segments make an instantiation do.
//!
//! Instantiating cannot be interrupted, and a few bytes can ask for an array or a table of any
//! length. All else that it does is in proportion to the module's size.

use std::collections::HashSet;

use wasmparser::{
    ConstExpr, DataKind, ElementItems, ElementKind, Operator, Parser, Payload, RefType, TableInit,
    TypeRef,
};

use crate::error::{Cause, OrInvalid, Result};

/// The elements of arrays and tables that any module may fill, besides one for each of its bytes.
const MOST_ELEMENTS: u64 = 2_000_000;
/// The huge pages that its data may lie in, besides one for each 64 KiB of its size. Linux clears
/// all of such a page for one byte.
const MOST_PAGES: usize = 64;
const HUGE_PAGE: u64 = 2 << 20;
/// Cranelift panics at 65,536 alias regions in a function. Each of these globals is one.
const MOST_GLOBALS: u32 = 60_000;

#[derive(Default)]
struct Constants {
    /// The value of each, if it is an `i32` that no import affects.
    globals: Vec<Option<u32>>,
    /// Those that are mutable, imported or computed.
    stored_globals: u32,
    /// For each table, up to where its elements are filled in.
    tables: Vec<u64>,
    array_elements: u64,
    /// By memory and number.
    pages: HashSet<(u32, u64)>,
}

/// The module must be valid.
pub(crate) fn check(wasm: &[u8]) -> Result<()> {
    let mut constants = Constants::default();
    Parser::new(0).parse_all(wasm).try_for_each(|it| constants.read(it?)).or_invalid()?;

    let (most_elements, most_pages) =
        (MOST_ELEMENTS + wasm.len() as u64, MOST_PAGES + (wasm.len() >> 16));
    let elements = constants.tables.into_iter().fold(constants.array_elements, u64::saturating_add);
    if elements > most_elements {
        Err(Cause::Elements(most_elements).into())
    } else if constants.pages.len() > most_pages {
        Err(Cause::Scattered(most_pages).into())
    } else if constants.stored_globals > MOST_GLOBALS {
        Err(Cause::Globals(MOST_GLOBALS).into())
    } else {
        Ok(())
    }
}

impl Constants {
    fn read(&mut self, payload: Payload<'_>) -> wasmparser::Result<()> {
        match payload {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    match import?.ty {
                        TypeRef::Global(_) => self.globals.push(None),
                        TypeRef::Table(_) => self.tables.push(0),
                        _ => {}
                    }
                }
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    let table = table?;
                    // A null table of functions is left untouched. The collector reads any other.
                    let mut is_filled = table.ty.element_type != RefType::FUNCREF;
                    if let TableInit::Expr(init) = &table.init {
                        self.evaluate(init)?;
                        is_filled = true;
                    }
                    self.tables.push(if is_filled { table.ty.initial } else { 0 });
                }
            }
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let global = global?;
                    let value = self.evaluate(&global.init_expr)?;
                    self.globals.push(value);
                    let is_literal = !global.ty.content_type.is_reference_type()
                        && global.init_expr.get_operators_reader().into_iter().count() == 2;
                    self.stored_globals += u32::from(global.ty.mutable || !is_literal);
                }
            }
            Payload::ElementSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    let count = match segment.items {
                        ElementItems::Functions(items) => items.count(),
                        ElementItems::Expressions(_, items) => {
                            items
                                .clone()
                                .into_iter()
                                .try_for_each(|it| self.evaluate(&it?).map(drop))?;
                            items.count()
                        }
                    };
                    if let ElementKind::Active { table_index, offset_expr } = &segment.kind {
                        // Wasmtime keeps a list of a table's first million functions, gaps included.
                        let offset =
                            self.evaluate(offset_expr)?.filter(|at| *at < 1 << 20).unwrap_or(0);
                        let filled = &mut self.tables[table_index.unwrap_or(0) as usize];
                        *filled = (u64::from(offset) + u64::from(count)).max(*filled);
                    }
                }
            }
            Payload::DataSection(segments) => {
                for segment in segments {
                    let segment = segment?;
                    if let DataKind::Active { memory_index, offset_expr } = &segment.kind
                        && let Some(start) = self.evaluate(offset_expr)?.map(u64::from)
                    {
                        let ends = [start, start + segment.data.len() as u64];
                        self.pages.extend(ends.map(|at| (*memory_index, at / HUGE_PAGE)));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Counts the arrays that an expression makes, and returns its value if that is a known `i32`.
    fn evaluate(&mut self, expression: &ConstExpr<'_>) -> wasmparser::Result<Option<u32>> {
        use Operator::*;

        // An `i32` is never made from anything else, so operands of other instructions can stay.
        let mut stack: Vec<Option<u32>> = Vec::new();
        for operator in expression.get_operators_reader() {
            let mut pop = || stack.pop().flatten();
            let mut apply =
                |operation: fn(u32, u32) -> u32| pop().zip(pop()).map(|(b, a)| operation(a, b));
            let value = match operator? {
                End => break,
                I32Const { value } => Some(value.cast_unsigned()),
                GlobalGet { global_index } => self.globals[global_index as usize],
                I32Add => apply(u32::wrapping_add),
                I32Sub => apply(u32::wrapping_sub),
                I32Mul => apply(u32::wrapping_mul),
                ArrayNew { .. } | ArrayNewDefault { .. } => {
                    self.array_elements += u64::from(pop().unwrap_or(u32::MAX));
                    None
                }
                _ => None,
            };
            stack.push(value);
        }
        Ok(stack.pop().flatten())
    }
}
