//! Translates the body of one function.
//!
//! In the result `c` is the context, `m` the memory's address, `l0` a local and `t1` a temporary.

mod control;
mod operands;
mod plain;

use std::collections::{BTreeMap, BTreeSet};

use wasmparser::{FunctionBody, Operator, ValType};

use self::control::{Frame, Kind};
use self::operands::{Form, Operands};
use self::plain::Plain;
use crate::error::{Result, refuse};
use crate::module::Module;
use crate::syntax::{Dialect, list, number, push_line, zero};

/// rustc's time and memory grow faster than a function does. CPython's largest has 106,000
/// bytes, and that of Yosys 223,000.
const LARGEST: usize = 250_000;

/// The most bytes of Rust for one function. Real code gives about 5 for each of its own.
const LARGEST_SOURCE: usize = 10 * LARGEST;

/// What the functions need of the rest of the source.
#[derive(Default)]
pub(crate) struct Needs {
    /// The table and the type of each `call_indirect`.
    pub(crate) indirect_calls: BTreeSet<(u32, u32)>,
    /// The tables that other instructions use, and whether one of them is `table.grow`.
    pub(crate) tables: BTreeMap<u32, bool>,
    pub(crate) data: BTreeSet<u32>,
    pub(crate) elements: BTreeSet<u32>,
    pub(crate) vectors: bool,
}

/// A translated function.
#[derive(Default)]
pub(crate) struct Body {
    pub(crate) statements: String,
    pub(crate) callees: BTreeSet<u32>,
    pub(crate) calls_indirectly: bool,
    /// How many locals it uses.
    pub(crate) locals: usize,
}

struct Translator<'a> {
    module: &'a Module<'a>,
    dialect: Dialect,
    needs: &'a mut Needs,
    index: u32,
    operands: Operands,
    frames: Vec<Frame>,
    /// In code that cannot be reached, how many blocks have been opened there.
    skipped: Option<usize>,
    locals: BTreeSet<u32>,
    body: Body,
}

/// `room` is how many bytes of Rust it may take.
pub(crate) fn translate(
    module: &Module<'_>,
    dialect: Dialect,
    (index, code): (u32, &FunctionBody<'_>),
    needs: &mut Needs,
    room: usize,
) -> Result<Body> {
    let len = code.range().len();
    if len > LARGEST {
        refuse!(
            "function {index} has {len} bytes, and more than {LARGEST} are too large for rustc"
        );
    }
    let mut translator = Translator {
        module,
        dialect,
        needs,
        index,
        operands: Operands::new(dialect.most_lets()),
        frames: vec![Frame::FUNCTION],
        skipped: None,
        locals: BTreeSet::new(),
        body: Body::default(),
    };
    for operator in code.get_operators_reader()? {
        translator.instruction(&operator?)?;
        if translator.operands.written() >= room.min(LARGEST_SOURCE) {
            refuse!("function {index} passes so many values that its Rust is too large for rustc");
        }
    }

    let Translator { mut operands, mut locals, mut body, .. } = translator;
    body.locals = locals.len();
    // A few bytes can declare thousands of locals, so only those that are used are written.
    let mut end = module.function_type(index).params().len().try_into().expect("it is valid");
    locals = locals.split_off(&end);
    for group in code.get_locals_reader()? {
        let (count, ty) = group?;
        for local in locals.range(end..end + count) {
            let keyword =
                if operands.has_let(&[format!("l{local}")], "_") { "let mut " } else { "" };
            push_line!(body.statements, "{keyword}l{local} = {};", zero(ty));
        }
        end += count;
    }
    body.statements = operands.hoisted() + &body.statements + &operands.source;
    Ok(body)
}

impl Module<'_> {
    /// The value of an instruction that pushes a constant.
    pub(crate) fn constant(&self, operator: &Operator<'_>) -> Option<String> {
        match *operator {
            Operator::RefNull { .. } => Some(self.reference(None)),
            Operator::RefFunc { function_index } => Some(self.reference(Some(function_index))),
            Operator::GlobalGet { global_index } => {
                let (ty, value) = &self.globals[global_index as usize];
                self.constant(value).filter(|_| !ty.mutable)
            }
            _ => number(operator),
        }
    }

    /// A `funcref`, whose variant says what its type is.
    pub(crate) fn reference(&self, function: Option<u32>) -> String {
        let Some(function) = function else { return zero(ValType::FUNCREF).into() };
        let ty = self.canonical[self.functions[function as usize] as usize];
        format!("Function::T{ty}(f{function})")
    }
}

impl Translator<'_> {
    fn instruction(&mut self, operator: &Operator<'_>) -> Result<()> {
        use Operator::*;

        if let Some(open) = &mut self.skipped
            && !matches!((operator, *open), (End | Else, 0))
        {
            *open += usize::from(matches!(operator, Block { .. } | Loop { .. } | If { .. }));
            *open -= usize::from(matches!(operator, End));
            return Ok(());
        }
        if let Some(constant) = self.module.constant(operator) {
            self.operands.push_settled(constant);
            return Ok(());
        }
        let (dialect, attempt) = (self.dialect, self.dialect.attempt());
        let operands = &mut self.operands;
        match *operator {
            Nop => {}
            Unreachable => {
                operands.statement(0, |_| "return trap(Trap::Unreachable);".into());
                self.skipped = Some(0);
            }
            Block { blockty } => self.open(Kind::Block, blockty)?,
            Loop { blockty } => self.open(Kind::Loop(Vec::new()), blockty)?,
            If { blockty } => self.open(Kind::If(Vec::new()), blockty)?,
            Else => self.otherwise(),
            End => self.close(),
            Br { relative_depth } => self.branch(relative_depth),
            BrIf { relative_depth } => self.branch_if(relative_depth),
            BrTable { ref targets } => self.branch_table(targets)?,
            Return => self.branch((self.frames.len() - 1).try_into().expect("it is limited")),

            Call { function_index } => {
                self.body.callees.insert(function_index);
                let ty = self.module.function_type(function_index);
                operands.effect(ty.params().len(), ty.results().len(), |arguments| {
                    dialect.call(format_args!("f{function_index}"), arguments) + attempt
                });
            }
            CallIndirect { type_index, table_index } => {
                let index = self.module.canonical[type_index as usize];
                self.body.calls_indirectly = true;
                self.needs.indirect_calls.insert((table_index, index));
                let ty = &self.module.types[index as usize];
                operands.effect(ty.params().len() + 1, ty.results().len(), |arguments| {
                    dialect.call(format_args!("call{table_index}_{index}"), arguments) + attempt
                });
            }

            Drop => operands.statement(1, |value| format!("_ = {value};")),
            Select | TypedSelect { .. } => operands.fold_each(3, |it| {
                (format!("select({}, {}, {})", it[0], it[1], it[2].test()), Form::Atom)
            }),
            RefIsNull => operands.fold(1, |function| format!("ref_is_null({function})")),
            LocalGet { local_index } | LocalSet { local_index } | LocalTee { local_index } => {
                self.locals.insert(local_index);
                if !matches!(operator, LocalGet { .. }) {
                    operands.statement(1, |value| format!("l{local_index} = {value};"));
                }
                if !matches!(operator, LocalSet { .. }) {
                    operands.fold(0, |_| format!("l{local_index}"));
                }
            }
            GlobalGet { global_index } => operands.fold(0, |_| format!("c.state.g{global_index}")),
            GlobalSet { global_index } => {
                operands.statement(1, |value| format!("c.state.g{global_index} = {value};"));
            }
            _ => self.bulk(operator),
        }
        Ok(())
    }

    /// Translates an instruction on a table, a segment or the memory as a whole, or else a plain one.
    fn bulk(&mut self, operator: &Operator<'_>) {
        use Operator::*;

        let (attempt, needs, operands) =
            (self.dialect.attempt(), &mut *self.needs, &mut self.operands);
        let mut table = |index: u32| {
            *needs.tables.entry(index).or_default() |= matches!(operator, TableGrow { .. });
            format!("c.state.table{index}")
        };
        let mut data = |index: u32| {
            needs.data.insert(index);
            format!("c.state.data{index}")
        };
        let mut elements = |index: u32| {
            needs.elements.insert(index);
            format!("c.state.elements{index}")
        };
        // Each has a start of a call, and its numbers of operands and of results.
        let (call, count, results) = match *operator {
            DataDrop { data_index } => {
                return operands.statement(0, |_| data(data_index) + " = &[];");
            }
            ElemDrop { elem_index } => {
                return operands.statement(0, |_| elements(elem_index) + " = &[];");
            }
            MemorySize { .. } => ("memory_size(c".into(), 0, 1),
            MemoryGrow { .. } => ("memory_grow(c, ".into(), 1, 1),
            MemoryFill { .. } => ("memory_fill(c, ".into(), 3, 0),
            MemoryCopy { .. } => ("memory_copy(c, ".into(), 3, 0),
            MemoryInit { data_index, .. } => {
                (format!("memory_init(c, {}, ", data(data_index)), 3, 0)
            }
            TableSize { table: it } => (table(it) + ".size(", 0, 1),
            TableGrow { table: it } => (table(it) + ".grow(", 2, 1),
            TableGet { table: it } => (table(it) + ".get(", 1, 1),
            TableSet { table: it } => (table(it) + ".set(", 2, 0),
            TableFill { table: it } => (table(it) + ".fill(", 3, 0),
            TableCopy { dst_table: to, src_table: from } if to == from => {
                (table(to) + ".copy(", 3, 0)
            }
            TableCopy { dst_table: to, src_table: from } => {
                (format!("{}.init({}.elements(), ", table(to), table(from)), 3, 0)
            }
            TableInit { elem_index, table: it } => {
                (format!("{}.init({}, ", table(it), elements(elem_index)), 3, 0)
            }
            _ => return self.plain(&Plain::of(operator)),
        };
        let attempt =
            if results == 0 || matches!(operator, TableGet { .. }) { attempt } else { "" };
        // An operand that reads the memory would borrow all of the context.
        operands.settle();
        operands.effect(count, results, |arguments| format!("{call}{arguments}){attempt}"));
    }

    fn plain(&mut self, plain: &Plain) {
        self.needs.vectors |= plain.is_on_vectors();
        let memory = plain.is_access.then(|| self.dialect.memory().to_owned());
        let attempt = if plain.can_trap() { self.dialect.attempt() } else { "" };
        let call = |operands| {
            let arguments = memory.into_iter().chain([operands]).chain(plain.immediates.clone());
            format!("{}({}){attempt}", plain.path(), list(arguments))
        };
        match plain.results {
            0 => self.operands.effect(plain.operands, 0, call),
            _ => self.operands.fold_each(plain.operands, |operands| {
                plain
                    .with_operator(operands, !self.dialect.is_package)
                    .unwrap_or_else(|| (call(list(operands)), Form::Atom))
            }),
        }
    }
}
