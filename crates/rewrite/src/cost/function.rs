//! The cost of one function: its instructions, and the products by which Cranelift's analyses grow.

use std::collections::HashMap;

use wasmparser::{
    BlockType, Catch, ContType, FrameKind, FuncType, FunctionBody, ModuleArity, Operator,
    OperatorsReader, RefType, Result, SubType, TryTable,
};

use super::Cost;
use super::declarations::Declarations;
use super::flow::{Flow, Position, Scope};
use super::instructions::{self, BLOCK, PLAIN, TRIVIAL};
use super::locals::Locals;
use super::stack::Stack;
use super::values::{Value, Values};
use crate::module::Shape;

/// For each unit of an instruction's weight.
const WEIGHT: Cost = Cost::new(1000.0, 260.0);
/// For each parameter and declared local.
const LOCAL: Cost = Cost::new(500.0, 50.0);
/// For each edge that a `br_table` or a catch adds.
const EDGE: Cost = Cost::new(3500.0, 800.0);
/// For each variable and block. SSA construction has a table of both.
const VARIABLE_BY_BLOCK: Cost = Cost::new(8.0, 4.5);
/// For each edge and each value that is live on it.
const LIVE_BY_EDGE: Cost = Cost::new(100.0, 8.0);
/// The same for a conditional exit, which cuts a hole in each live range.
const LIVE_BY_EXIT: Cost = Cost::new(600.0, 140.0);
/// For each call or edge and each reference that is live there. Any operand could be one.
const REFERENCE_BY_CALL: Cost = Cost::new(300.0, 25.0);
/// For each value that differs between the paths into a block, and again for each path.
const PHI: Cost = Cost::new(4000.0, 1400.0);
const PHI_BY_EDGE: Cost = Cost::new(2300.0, 250.0);
/// At a loop's head, for each such value and each pair of paths, and for each pair of variables.
const PHI_BY_BACK_EDGES: Cost = Cost::new(12.0, 0.0);
const LOOP_VARIABLE_PAIR: Cost = Cost::new(3.0, 0.0);
/// For each plain instruction and each pair of the loops around it, which it might be hoisted from.
const HOIST_BY_LOOP_PAIR: Cost = Cost::new(3.0, 0.0);
/// Alias analysis has a region for each global and each spilled reference. It visits them all
/// at each instruction, and at each edge again for each that is written.
const REGION_BY_INSTRUCTION: Cost = Cost::new(8.0, 0.0);
const REGION_BY_EDGE_BY_WRITTEN: Cost = Cost::new(3.0, 0.0);

/// The weight of one instruction of arithmetic, with its operands and its result.
const SMALL: f64 = PLAIN + 2.0;

/// An open block, or the function itself.
struct Frame {
    kind: FrameKind,
    ty: BlockType,
    scope: Scope,
    start: Position,
    /// The operands below it.
    height: u64,
    /// The paths to its label.
    paths: f64,
    /// How many locals it writes. Those that an open block within it writes are not yet added,
    /// and those that would then count twice are already taken off.
    written: f64,
    /// For a `try_table`, the index of the frame that each catch goes to.
    catches: Vec<usize>,
}

/// A place where paths meet.
struct Merge {
    at: usize,
    is_loop: bool,
    paths: f64,
    written: f64,
    operands: f64,
}

#[derive(Default)]
pub(super) struct Function {
    /// What grows with the code that is generated.
    code: Cost,
    /// What is freed again.
    analyses: Cost,
    /// The instructions that are not trivial.
    operations: f64,
    /// The most operands at any call.
    most_spilled: f64,
    /// Those of all open `try_table`s.
    catches: f64,
    frames: Vec<Frame>,
    merges: Vec<Merge>,
    flow: Flow,
    stack: Stack,
    values: Values,
    locals: Locals,
    /// Whether each that is used is written.
    globals: HashMap<u32, bool>,
}

impl Function {
    /// `ty` is the index of its type.
    pub(super) fn new(ty: u32, locals: Locals) -> Self {
        let mut function = Self { locals, ..Self::default() };
        function.open(FrameKind::Block, BlockType::FuncType(ty), 0);
        function
    }

    pub(super) fn read(&mut self, module: &Declarations, body: &FunctionBody<'_>) -> Result<()> {
        if let BlockType::FuncType(ty) = self.frames[0].ty
            && let Some(ty) = module.signature(ty)
        {
            self.code += LOCAL * ty.params().len() as f64;
            for run in ty.params().chunk_by(PartialEq::eq) {
                self.locals.declare(run.len().try_into().unwrap_or(u32::MAX), run[0]);
            }
        }
        for run in body.get_locals_reader()? {
            let (count, ty) = run?;
            self.analyses += LOCAL * f64::from(count);
            self.locals.declare(count, ty);
        }
        self.read_code(module, body.get_operators_reader()?)?;
        self.step(module, &Operator::End, &[])
    }

    /// Reads all but the last `end`, and drops the results.
    pub(super) fn read_code(
        &mut self,
        module: &Declarations,
        mut code: OperatorsReader<'_>,
    ) -> Result<()> {
        while !code.is_end_then_eof() {
            let mut bytes = code.get_binary_reader();
            let operator = code.read()?;
            let len = code.original_position() - bytes.original_position();
            self.step(module, &operator, bytes.read_bytes(len)?)?;
        }
        self.stack.resize(0);
        Ok(())
    }

    fn step(&mut self, module: &Declarations, operator: &Operator<'_>, bytes: &[u8]) -> Result<()> {
        use Operator::*;

        let arity = operator.operator_arity(&Context { module, frames: &self.frames });
        let (taken, left) = arity.unwrap_or_default();
        let weight = instructions::weight(module, operator, f64::from(taken) + f64::from(left));
        self.flow.here.instructions += 1;

        // What only passes through an instruction stays on the stack.
        let through = match operator {
            Block { .. } | Loop { .. } | If { .. } | TryTable { .. } | End | BrIf { .. } => left,
            Try { .. } | Delegate { .. } => left,
            _ => 0,
        };
        let floor = self.frames.last().map_or(0, |frame| frame.height);
        let below = self.stack.height().saturating_sub(taken.into()).max(floor);
        let operands = self.stack.resize(below + u64::from(through));
        let result = self.evaluate(operator, (bytes, weight), &operands);
        self.add(weight);
        match *operator {
            GlobalGet { global_index } => _ = self.globals.entry(global_index).or_default(),
            GlobalSet { global_index } => self.write_global(global_index),
            Block { blockty } => self.open(FrameKind::Block, blockty, left),
            Loop { blockty } => self.open(FrameKind::Loop, blockty, left),
            If { blockty } => self.open(FrameKind::If, blockty, left),
            TryTable { ref try_table } => self.open_try(module, try_table, left),
            Else => self.open_else(),
            Try { blockty } => self.open(FrameKind::LegacyTry, blockty, left),
            Catch { tag_index } => self.open_legacy_catch(module, Some(tag_index)),
            CatchAll => self.open_legacy_catch(module, None),
            End | Delegate { .. } => self.close(module, left),
            Br { relative_depth } => self.branch(relative_depth),
            BrIf { relative_depth }
            | BrOnNull { relative_depth }
            | BrOnNonNull { relative_depth }
            | BrOnCast { relative_depth, .. }
            | BrOnCastFail { relative_depth, .. } => {
                self.branch(relative_depth);
                self.cross(LIVE_BY_EXIT);
            }
            BrTable { ref targets } => {
                for target in targets.targets().chain([Ok(targets.default())]) {
                    self.code += EDGE;
                    self.branch(target?);
                }
            }
            Call { .. } | CallIndirect { .. } | CallRef { .. } | Throw { .. } | ThrowRef => {
                self.call();
            }
            Rethrow { .. } | MemoryGrow { .. } | RefFunc { .. } => self.call(),
            _ => {}
        }
        match operator {
            Br { .. } | BrTable { .. } | Return | Unreachable => _ = self.stack.resize(floor),
            Throw { .. } | ThrowRef | Rethrow { .. } => _ = self.stack.resize(floor),
            _ if left == 1 && through == 0 => self.stack.push(result, self.values.delayed(result)),
            _ => _ = self.stack.resize(below + u64::from(left)),
        }
        Ok(())
    }

    /// Follows the values that an instruction takes, and returns the one that it may leave.
    fn evaluate(
        &mut self,
        operator: &Operator<'_>,
        (bytes, weight): (&[u8], f64),
        operands: &[Value],
    ) -> Value {
        use Operator::*;

        let opaque = Value::opaque(&self.flow);
        let shape = match *operator {
            LocalGet { local_index } => {
                return self.locals.get(local_index).read(local_index, &self.flow);
            }
            LocalSet { local_index } | LocalTee { local_index } => {
                let value = operands.first().copied().unwrap_or(opaque);
                self.write_local(local_index, value);
                return value;
            }
            I32Const { .. } | I64Const { .. } => return Value::constant(bytes),
            Drop | GlobalGet { .. } => return opaque,
            _ => Shape::of(operator).filter(|shape| shape.results == 1 && weight < BLOCK),
        };
        if shape.is_some_and(|shape| shape.access.is_none()) {
            return self.values.compute(bytes, weight, operands, &self.flow);
        }
        operands.iter().for_each(|&operand| self.values.consume(operand, &self.flow));
        shape.map_or(opaque, |_| self.values.load(bytes, operands, &self.flow))
    }

    fn write_local(&mut self, index: u32, value: Value) {
        let local = self.locals.get(index);
        // The frames that were open at its last write have counted it.
        let last = local.last_write.instructions;
        let counted = self.frames.partition_point(|frame| frame.start.instructions < last);
        local.write(value, &self.flow);
        self.frames.last_mut().into_iter().for_each(|frame| frame.written += 1.0);
        self.frames[..counted].last_mut().into_iter().for_each(|frame| frame.written -= 1.0);
    }

    pub(super) fn write_global(&mut self, global: u32) {
        self.globals.insert(global, true);
    }

    /// Adds code of this [weight](instructions::weight).
    pub(super) fn add(&mut self, weight: f64) {
        self.code += WEIGHT * weight;
        self.analyses += HOIST_BY_LOOP_PAIR * (weight / PLAIN * self.flow.loop_depth().powi(2));
        if weight > TRIVIAL {
            self.operations += 1.0;
        }
        if weight >= BLOCK {
            self.split(weight / BLOCK, weight / BLOCK);
            self.safepoint();
        }
    }

    fn split(&mut self, blocks: f64, edges: f64) {
        self.flow.last_split = self.flow.here.instructions;
        self.flow.here.blocks += blocks;
        self.flow.here.edges += edges;
        self.analyses += REFERENCE_BY_CALL * (self.stack.height() as f64 * edges);
        self.cross(LIVE_BY_EDGE * edges);
    }

    /// Adds a place that costs this much for each live value.
    fn cross(&mut self, cost: Cost) {
        self.flow.here.live += cost;
        self.analyses += cost * (self.stack.height() as f64 + self.stack.delayed() / PLAIN);
    }

    fn safepoint(&mut self) {
        let height = self.stack.height() as f64;
        self.flow.here.calls += 1.0;
        self.code += REFERENCE_BY_CALL * height;
        self.most_spilled = self.most_spilled.max(height);
    }

    fn call(&mut self) {
        self.safepoint();
        if self.catches > 0.0 {
            self.code += EDGE * (self.catches + 4.0);
            self.split(1.0, self.catches + 1.0);
            self.cross(LIVE_BY_EXIT);
        }
    }

    fn branch(&mut self, depth: u32) {
        if let Some(target) = self.frames.len().checked_sub(depth as usize + 1) {
            self.add_paths(target, 1.0);
        }
        self.split(1.0, 1.5);
    }

    fn add_paths(&mut self, target: usize, paths: f64) {
        let frame = &mut self.frames[target];
        frame.paths += paths;
        if frame.kind != FrameKind::Loop {
            self.flow.allow_skipping(frame.scope);
        }
    }

    fn open(&mut self, kind: FrameKind, ty: BlockType, params: u32) {
        let scope =
            if kind == FrameKind::Loop { self.flow.enter_loop() } else { self.flow.enter() };
        let (start, height) = (self.flow.here, self.stack.height() - u64::from(params));
        let (paths, written, catches) = (1.0, 0.0, Vec::new());
        self.frames.push(Frame { kind, ty, scope, start, height, paths, written, catches });
        match kind {
            FrameKind::Block => self.split(1.0, 1.0),
            FrameKind::If => {
                self.add_paths(self.frames.len() - 1, 1.0);
                self.split(2.0, 3.0);
                self.start_arm();
            }
            _ => self.split(2.0, 2.0),
        }
        self.analyses += VARIABLE_BY_BLOCK * (f64::from(params) * self.flow.here.blocks);
    }

    fn open_else(&mut self) {
        let Some(frame) = self.frames.last_mut() else { return };
        self.flow.leave(frame.scope);
        frame.scope = self.flow.enter();
        self.flow.allow_skipping(frame.scope);
        self.split(1.0, 0.0);
        self.start_arm();
    }

    fn start_arm(&mut self) {
        self.flow.here.arms += 1.0;
        self.code += WEIGHT * self.stack.delayed();
    }

    fn open_try(&mut self, module: &Declarations, table: &TryTable, params: u32) {
        let mut catches = Vec::new();
        for catch in &table.catches {
            let (tag, label) = match *catch {
                Catch::One { tag, label } | Catch::OneRef { tag, label } => (Some(tag), label),
                Catch::All { label } | Catch::AllRef { label } => (None, label),
            };
            self.add(instructions::catch(module, tag));
            catches.extend(self.frames.len().checked_sub(label as usize + 1));
        }
        catches.iter().for_each(|&target| self.add_paths(target, 0.0));
        self.catches += catches.len() as f64;
        self.open(FrameKind::TryTable, table.ty, params);
        self.frames.last_mut().expect("it was just opened").catches = catches;
    }

    /// Covers validating and translating it. The edges from the calls in its `try`, which have been
    /// read by now, are counted after the passes.
    fn open_legacy_catch(&mut self, module: &Declarations, tag: Option<u32>) {
        let context = Context { module, frames: &[] };
        let arity = self.frames.last().and_then(|frame| context.block_type_arity(frame.ty));
        let (params, _) = arity.unwrap_or_default();
        // It becomes a block that takes the parameters of its `try`.
        self.add(instructions::catch(module, tag) + f64::from(params));
        self.branch(0);
        self.open_else();
    }

    fn close(&mut self, module: &Declarations, results: u32) {
        let Some(frame) = self.frames.pop() else { return };
        let Frame { kind, ty, scope, start, paths, written, catches, .. } = frame;
        let here = self.flow.here;
        self.flow.leave(scope);
        self.analyses += VARIABLE_BY_BLOCK * (f64::from(results) * here.blocks);
        self.catches -= catches.len() as f64;
        catches.into_iter().for_each(|target| self.add_paths(target, here.calls - start.calls));
        self.frames.last_mut().into_iter().for_each(|outer| outer.written += written);

        let is_loop = kind == FrameKind::Loop;
        let (at, operands) = match (Context { module, frames: &[] }).block_type_arity(ty) {
            Some((params, _)) if is_loop => (start.instructions, params),
            _ => (here.instructions, results),
        };
        if paths > 1.0 || is_loop {
            self.merges.push(Merge { at, is_loop, paths, written, operands: operands.into() });
        }
        if paths > 1.0 && kind == FrameKind::Block {
            self.start_arm();
        }
    }

    /// Returns the cost of its code and that of its analyses, and `Locals` for another function.
    pub(super) fn finish(mut self) -> ((Cost, Cost), Locals) {
        let (mut starts, mut ends, mut references) = (Vec::new(), Vec::new(), 0.0);
        for local in self.locals.take() {
            let (start, end) = (local.start, local.end(&self.flow));
            let blocks = end.blocks.max(local.last_write.blocks);
            self.analyses += VARIABLE_BY_BLOCK * blocks + (end.live - start.live);
            if local.is_reference {
                self.code +=
                    REFERENCE_BY_CALL * (end.edges - start.edges + end.calls - start.calls);
                references += 1.0;
            }
            for write in local.writes.iter().filter(|it| it.at.instructions < end.instructions) {
                // Each arm may get a copy, and all its inputs stay live. Real code has many
                // expressions of one instruction, so for those it is worth telling which arms.
                let (delayed, end) =
                    (self.values.delayed(write.value), write.end(&self.flow).min(end));
                let arms = end.arms - write.at.arms;
                let (small, large) = (delayed.min(SMALL), (delayed - SMALL).max(0.0));
                let copies = if write.is_merged { arms } else { write.reads.min(arms) };
                self.analyses += WEIGHT * (small * copies + large * arms)
                    + (end.live - write.at.live) * (large / PLAIN * 2.0);
            }
            starts.push(start.instructions);
            ends.push(end.instructions);
        }
        starts.sort_unstable();
        ends.sort_unstable();

        for &Merge { at, is_loop, paths, written, operands } in &self.merges {
            let live = starts.partition_point(|&it| it <= at) - ends.partition_point(|&it| it < at);
            let (live, phis) = (live as f64, written.min(live as f64) + operands);
            self.code += (PHI + PHI_BY_EDGE * paths) * phis;
            if is_loop {
                self.analyses +=
                    PHI_BY_BACK_EDGES * (phis * paths * paths) + LOOP_VARIABLE_PAIR * (live * live);
            }
        }

        let (here, spilled) = (self.flow.here, references + self.most_spilled);
        let regions = self.globals.len() as f64 + spilled;
        let written = self.globals.values().filter(|it| **it).count() as f64 + spilled;
        self.analyses += self.values.kept(&self.flow)
            // What was read from a global or written to it is kept too.
            + here.live * self.globals.len() as f64
            + REGION_BY_INSTRUCTION * (regions * self.operations)
            + REGION_BY_EDGE_BY_WRITTEN * (regions * here.edges * written);
        ((self.code, self.analyses), self.locals)
    }
}

/// What the parser needs to tell how many values an instruction takes and leaves.
struct Context<'a> {
    module: &'a Declarations,
    frames: &'a [Frame],
}

impl ModuleArity for Context<'_> {
    fn sub_type_at(&self, ty: u32) -> Option<&SubType> {
        self.module.types.get(ty as usize)
    }

    fn tag_type_arity(&self, tag: u32) -> Option<(u32, u32)> {
        self.sub_type_arity(self.sub_type_at(*self.module.tags.get(tag as usize)?)?)
    }

    fn type_index_of_function(&self, function: u32) -> Option<u32> {
        self.module.functions.get(function as usize).copied()
    }

    fn func_type_of_cont_type(&self, _: &ContType) -> Option<&FuncType> {
        None
    }

    fn sub_type_of_ref_type(&self, ty: &RefType) -> Option<&SubType> {
        self.sub_type_at(ty.type_index()?.as_module_index()?)
    }

    fn control_stack_height(&self) -> u32 {
        self.frames.len().try_into().unwrap_or(u32::MAX)
    }

    fn label_block(&self, depth: u32) -> Option<(BlockType, FrameKind)> {
        self.frames.iter().nth_back(depth as usize).map(|frame| (frame.ty, frame.kind))
    }
}
