//! Rewrites a function so that a jump can re-enter it.
//!
//! ```text
//! take a token
//! loop
//!   block
//!     try_table, which catches jumps
//!       the body
//!     end
//!     return
//!   end
//!   pass on a jump that has another token
//!   restore the stack pointer, set `resume` to the site, and loop
//! end
//! ```
//!
//! Control can enter a block only at its start. So in a sequence with waypoints,
//! all that precedes each is put in a block of its own, which is left at once if
//! `resume` names a site there. Operands cannot cross the end of such a block, and
//! go through locals that serve nothing else, so they are still there after a jump.
//! The function's own locals keep their latest values, which C allows.

use wasm_encoder::ValType::{self, I32, I64};
use wasm_encoder::{BlockType, Catch};
use wasmparser::Operator;

use super::sites::{Routes, Waypoint, routes};
use super::{Kind, Support, bypass, unsupported};
use crate::error::Result;
use crate::module::{Draft, Labels, Original, Types};

/// As many as an engine has to accept.
const MOST_LOCALS: u32 = 50_000;

// Labels are numbered from the outermost, which is the loop.
const CAUGHT: u32 = 1;
const BODY: u32 = 2;

/// What has to be known of a function besides its instructions.
pub(super) struct Outline {
    /// For errors.
    pub(super) name: String,
    pub(super) params: usize,
    /// The type of a block with the function's results.
    pub(super) body: BlockType,
    pub(super) types: Types,
}

struct Writer<'a> {
    support: &'a Support,
    outline: Outline,
    draft: &'a mut Draft,
    routes: Routes,
    /// For each open sequence, the waypoints still ahead, the next one last.
    ahead: Vec<Vec<Waypoint>>,
    labels: Labels,
    /// Local: this frame's token.
    token: u32,
    /// Local: the token of the next frame out.
    outer: u32,
    /// Local: the site that a jump is on its way to, or 0.
    resume: u32,
    /// Local: what `setjmp` returns.
    value: u32,
}

pub(super) fn write(
    support: &Support,
    outline: Outline,
    body: &[Original<'_>],
    draft: &mut Draft,
) -> Result<()> {
    let routes = routes(support, body);
    // Validation would no longer see that such a local is set before it is read.
    if !routes.is_empty()
        && outline.types.locals().skip(outline.params).any(|local| !local.is_defaultable())
    {
        return Err(unsupported(format!("{} has a local that cannot be null", outline.name)));
    }
    let [token, outer, resume, value] = [I64, I64, I32, I32].map(|ty| draft.add_local(ty));
    let (ahead, labels) = (Vec::new(), Labels::default());
    let mut writer =
        Writer { support, outline, draft, routes, ahead, labels, token, outer, resume, value };
    writer.prologue()?;
    for (at, original) in body.iter().enumerate() {
        writer.instruction(at, original)?;
    }
    writer.epilogue();
    Ok(())
}

impl Writer<'_> {
    fn prologue(&mut self) -> Result<()> {
        let &Support { last_token, innermost, tag, caught, .. } = self.support;
        let mut code = self.draft.sink();
        code.global_get(last_token).i64_const(1).i64_add().local_tee(self.token);
        code.global_set(last_token).global_get(innermost).local_set(self.outer);
        code.local_get(self.token).global_set(innermost);
        // The polls know this shape, and put the loop's inside the `try_table`.
        code.loop_(BlockType::Empty).block(BlockType::FunctionType(caught));
        code.try_table(self.outline.body, [Catch::One { tag, label: 0 }]);
        self.labels.add(BODY);
        self.labels.enter();
        self.start_sequence(0)
    }

    fn epilogue(&mut self) {
        let [target, sp] = [I64, I32].map(|ty| self.draft.add_local(ty));
        self.leave_frame();
        let mut code = self.draft.sink();
        code.return_().end();
        code.local_set(self.value).local_set(sp).local_set(self.resume).local_tee(target);
        code.local_get(self.token).i64_eq().if_(BlockType::Empty);
        if let Some(global) = self.support.stack_pointer {
            code.local_get(sp).global_set(global);
        }
        code.local_get(self.token).global_set(self.support.innermost).br(1).end().end();
        self.leave_frame();
        let mut code = self.draft.sink();
        code.local_get(target).local_get(self.resume).local_get(sp).local_get(self.value);
        code.call(self.support.throw).unreachable().end();
    }

    fn leave_frame(&mut self) {
        self.draft.sink().local_get(self.outer).global_set(self.support.innermost);
    }

    fn instruction(&mut self, at: usize, original: &Original<'_>) -> Result<()> {
        use Operator::*;

        let operator = &original.operator;
        let ahead = self.ahead.last_mut().expect("the function is open");
        if let Some(waypoint) = ahead.pop_if(|waypoint| waypoint.at == at) {
            let operands = self.spill()?;
            if let Some(kind) = self.support.site(operator) {
                self.site(kind, waypoint.first_site, &operands);
                return self.outline.types.step(operator);
            }
            self.arrive(&operands);
            if let If { .. } = operator {
                self.choose_arm(waypoint.else_site);
            }
        }
        self.copy(original)?;
        self.outline.types.step(operator)?;
        if let Else | End = operator {
            self.ahead.pop();
        }
        if let Block { .. } | Loop { .. } | If { .. } | Else | TryTable { .. } = operator {
            self.start_sequence(at + 1)?;
        }
        Ok(())
    }

    /// Opens a block for each waypoint, and leaves the one that `resume` calls for.
    fn start_sequence(&mut self, start: usize) -> Result<()> {
        let waypoints = self.routes.remove(&start).unwrap_or_default();
        self.ahead.push(waypoints.iter().rev().copied().collect());
        if waypoints.is_empty() {
            return Ok(());
        }
        let params = self.spill()?;
        let mut code = self.draft.sink();
        for _ in &waypoints {
            code.block(BlockType::Empty);
            self.labels.add(1);
        }
        code.local_get(self.resume).if_(BlockType::Empty);
        for (depth, next) in (1..).zip(&waypoints[1..]) {
            code.local_get(self.resume).i32_const(next.first_site.cast_signed()).i32_lt_u();
            code.br_if(depth);
        }
        code.br(u32::try_from(waypoints.len()).expect("validation bounds a body")).end();
        self.reload(&params);
        Ok(())
    }

    /// Moves the current block's operands to new locals, which it returns topmost first.
    fn spill(&mut self) -> Result<Vec<u32>> {
        let refuse = |cause| unsupported(format!("{} has {cause}", self.outline.name));
        let mut locals = Vec::new();
        for operand in self.outline.types.operands() {
            let ty = ValType::try_from(operand).ok().filter(|_| operand.is_defaultable());
            let ty = ty.ok_or_else(|| refuse("a typed reference on the stack at a call"))?;
            let local = self.draft.add_local(ty);
            if local >= MOST_LOCALS {
                return Err(refuse("too many operands on the stack at its calls"));
            }
            self.draft.sink().local_set(local);
            locals.push(local);
        }
        Ok(locals)
    }

    fn reload(&mut self, operands: &[u32]) {
        for &operand in operands.iter().rev() {
            self.draft.sink().local_get(operand);
        }
    }

    /// Ends the block that a jump leaves to get here.
    fn arrive(&mut self, operands: &[u32]) {
        self.draft.sink().end();
        self.labels.remove(1);
        self.reload(operands);
    }

    /// Overrules the condition on a jump: the `if` may have gone the other way since.
    fn choose_arm(&mut self, else_site: u32) {
        let mut code = self.draft.sink();
        code.local_get(self.resume).i32_const(else_site.cast_signed()).i32_lt_u();
        code.local_get(self.resume).i32_eqz().select();
    }

    fn site(&mut self, kind: Kind, site: u32, operands: &[u32]) {
        let (arguments, others) = operands.split_at(kind.params());
        self.reload(arguments);
        let mut code = self.draft.sink();
        if kind == Kind::Setjmp {
            code.i32_const(0);
        }
        code.local_get(self.token).i32_const(site.cast_signed()).call(self.support.save);
        code.i32_const(0).local_set(self.value);
        self.arrive(others);
        let mut code = self.draft.sink();
        code.i32_const(0).local_set(self.resume).local_get(self.value);
    }

    fn copy(&mut self, original: &Original<'_>) -> Result<()> {
        use Operator::*;

        match &original.operator {
            Return => _ = self.draft.sink().br(self.labels.depth_of(BODY)),
            ReturnCall { .. } | ReturnCallIndirect { .. } | ReturnCallRef { .. } => {
                self.leave_frame();
                self.labels.copy(original, self.draft)?;
            }
            _ => bypass::copy(self.support, CAUGHT, original, &mut self.labels, self.draft)?,
        }
        Ok(())
    }
}
