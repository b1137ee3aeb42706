//! Estimates the time and memory that Wasmtime would take to compile a module.
//!
//! Estimating takes time in proportion to the module's size, and comes before validation, which
//! does not. The figures were measured with Wasmtime 48, on modules that each push one thing to
//! an extreme, so real programs cost much less. `tests/tests/safety/loading.rs` has such modules.

mod declarations;
mod flow;
mod function;
mod instructions;
mod locals;
mod stack;
mod startup;
mod values;

use std::collections::HashSet;
use std::ops::{Add, AddAssign, Mul, Sub};

use wasmparser::{
    CompositeInnerType, ConstExpr, ElementItems, ExternalKind, FunctionBody, Operator, Parser,
    Payload, Result,
};

use self::declarations::Declarations;
use self::function::Function;
use self::locals::Locals;
use self::startup::Startup;

/// For each function, and kept until all are compiled.
const FUNCTION: Cost = Cost::new(60_000.0, 6_000.0);
/// For each function type, and each function that the host could call. Kept too.
const TRAMPOLINE: Cost = Cost::new(160_000.0, 8_000.0);
/// For each of a trampoline's parameters and results.
const TRAMPOLINE_VALUE: Cost = Cost::new(8_000.0, 200.0);
/// For each other type, import or export.
const DECLARATION: Cost = Cost::new(25_000.0, 1_000.0);
/// How much of a function's memory is kept once it is compiled: its code and its tables.
const KEPT: f64 = 0.05;

/// Nanoseconds of CPU, and bytes of memory.
#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    time: f64,
    memory: f64,
}

/// What compiling a module would cost.
#[derive(Debug, Default)]
pub struct Estimate {
    /// All of the time, and the memory that is kept to the end.
    total: Cost,
    /// The memory that each function takes while it is compiled, the largest first.
    peaks: Vec<f64>,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "these saturate")]
impl Estimate {
    /// For a module as Wasmtime will get it. If it is malformed, this covers as much as
    /// validation will read.
    pub fn of(wasm: &[u8]) -> Self {
        Estimator::run(wasm, true)
    }

    /// Leaves out data segments, which a pass may yet take away.
    pub fn before_passes(wasm: &[u8]) -> Self {
        Estimator::run(wasm, false)
    }

    /// The CPU time of all threads together.
    pub fn nanoseconds(&self) -> u64 {
        self.total.time as u64
    }

    /// The peak memory, if so many functions are compiled at once.
    pub fn bytes(&self, threads: usize) -> u64 {
        (self.total.memory + self.peaks.iter().take(threads).sum::<f64>()) as u64
    }
}

#[derive(Default)]
struct Estimator {
    estimate: Estimate,
    module: Declarations,
    /// Reused from one function to the next.
    locals: Locals,
    /// The functions that need a trampoline from the host.
    escaping: HashSet<u32>,
}

impl Estimator {
    fn run(wasm: &[u8], with_data: bool) -> Estimate {
        let (mut estimator, mut startup) = (Self::default(), Startup::default());
        let _ = estimator.read(wasm, &mut startup, with_data);
        estimator.add_function(startup.finish());
        for &function in &estimator.escaping {
            let width = estimator
                .module
                .function_type(function)
                .map_or(0, |ty| ty.params().len() + ty.results().len());
            estimator.estimate.total += TRAMPOLINE + TRAMPOLINE_VALUE * width as f64;
        }
        estimator.estimate.peaks.sort_by(|a, b| b.total_cmp(a));
        estimator.estimate
    }

    fn read(&mut self, wasm: &[u8], startup: &mut Startup, with_data: bool) -> Result<()> {
        let mut next_function = 0;
        for payload in Parser::new(0).parse_all(wasm) {
            let payload = payload?;
            // What precedes a malformed entry still counts.
            let declared = self.module.read(&payload);
            match payload {
                Payload::TypeSection(_) => self.add_types(),
                Payload::ImportSection(_) => {
                    next_function = self.module.functions.len();
                    self.estimate.total += DECLARATION * next_function as f64;
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        self.estimate.total += DECLARATION;
                        self.escaping
                            .extend((export.kind == ExternalKind::Func).then_some(export.index));
                    }
                }
                Payload::TableSection(tables) => {
                    for table in tables {
                        let table = table?;
                        if let wasmparser::TableInit::Expr(init) = &table.init {
                            self.note_escapes(init)?;
                        }
                        startup.table(&self.module, &table)?;
                    }
                }
                Payload::GlobalSection(globals) => {
                    for global in globals {
                        let global = global?;
                        self.note_escapes(&global.init_expr)?;
                        startup.global(&self.module, &global)?;
                    }
                }
                Payload::ElementSection(segments) => {
                    for segment in segments {
                        let segment = segment?;
                        match segment.items.clone() {
                            ElementItems::Functions(all) => all
                                .into_iter()
                                .try_for_each(|it| it.map(|it| _ = self.escaping.insert(it)))?,
                            ElementItems::Expressions(_, all) => {
                                all.into_iter().try_for_each(|it| self.note_escapes(&it?))?
                            }
                        }
                        startup.elements(&self.module, &segment)?;
                    }
                }
                Payload::DataSection(segments) if with_data => {
                    segments.into_iter().try_for_each(|it| startup.data(&self.module, &it?))?;
                }
                Payload::CodeSectionEntry(body) => {
                    self.add_body(next_function, &body)?;
                    next_function += 1;
                }
                _ => {}
            }
            declared?;
        }
        Ok(())
    }

    fn add_types(&mut self) {
        for ty in &self.module.types {
            self.estimate.total += match &ty.composite_type.inner {
                CompositeInnerType::Func(ty) => {
                    TRAMPOLINE + TRAMPOLINE_VALUE * (ty.params().len() + ty.results().len()) as f64
                }
                _ => DECLARATION,
            };
        }
    }

    fn note_escapes(&mut self, expression: &ConstExpr<'_>) -> Result<()> {
        for operator in expression.get_operators_reader() {
            if let Operator::RefFunc { function_index } = operator? {
                self.escaping.insert(function_index);
            }
        }
        Ok(())
    }

    fn add_body(&mut self, index: usize, body: &FunctionBody<'_>) -> Result<()> {
        let ty = self.module.functions.get(index).copied().unwrap_or(u32::MAX);
        let mut function = Function::new(ty, std::mem::take(&mut self.locals));
        let read = function.read(&self.module, body);
        let cost;
        (cost, self.locals) = function.finish();
        self.add_function(cost);
        read
    }

    fn add_function(&mut self, (code, analyses): (Cost, Cost)) {
        let Cost { time, memory } = code + analyses;
        self.estimate.total += FUNCTION + Cost::new(time, code.memory * KEPT);
        self.estimate.peaks.push(memory);
    }
}

impl Cost {
    const fn new(time: f64, memory: f64) -> Self {
        Self { time, memory }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.time + other.time, self.memory + other.memory)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.time - other.time, self.memory - other.memory)
    }
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, count: f64) -> Self {
        Self::new(self.time * count, self.memory * count)
    }
}
