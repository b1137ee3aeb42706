//! Random functions that call `setjmp` and `longjmp`, against an interpreter in
//! which `setjmp` simply copies the whole state.
//!
//! Every statement takes one `i32` from the stack and leaves one, so each block has
//! a parameter and a result.

mod common;

use std::collections::HashMap;

use common::host::Guest;
use proptest::prelude::*;
use thinwall_rewrite::Rewriter;
use thinwall_rewrite::internal::Plan;

/// How many backward branches and jumps a run may take.
const FUEL: i32 = 40;

#[derive(Clone, Debug)]
enum Statement {
    Log,
    /// Adds what `setjmp` returns for this buffer.
    Setjmp(u8),
    /// Jumps to this buffer from a callee, if it has been set.
    Longjmp(u8),
    /// Throws an exception from a callee, sometimes.
    Throw,
    Return,
    /// The numbers choose among the enclosing labels.
    Br(usize),
    BrIf(usize),
    BrTable(usize, usize),
    Block(Vec<Statement>),
    /// A loop that takes its operand as a parameter, or else through a local.
    Loop(bool, Vec<Statement>),
    /// A `try_table` that catches by tag or catches all.
    Try(bool, Vec<Statement>),
    If(Vec<Statement>, Option<Vec<Statement>>),
    /// Runs statements with a constant below them on the stack, and adds that.
    Above(i32, Vec<Statement>),
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    use Statement::*;

    let leaf = prop_oneof![
        8 => Just(Log),
        10 => (0..3_u8).prop_map(Setjmp),
        10 => (0..3_u8).prop_map(Longjmp),
        2 => Just(Throw),
        1 => Just(Return),
        1 => (0..9_usize).prop_map(Br),
        6 => (0..9_usize).prop_map(BrIf),
        1 => (0..9_usize, 0..9_usize).prop_map(|(first, second)| BrTable(first, second)),
    ];
    let statement = leaf.prop_recursive(5, 60, 4, |inner| {
        let list = || prop::collection::vec(inner.clone(), 0..5);
        prop_oneof![
            list().prop_map(Block),
            (any::<bool>(), list()).prop_map(|(has_param, body)| Loop(has_param, body)),
            (any::<bool>(), list()).prop_map(|(all, body)| Try(all, body)),
            (list(), prop::option::of(list())).prop_map(|(then, other)| If(then, other)),
            (1..1000, list()).prop_map(|(constant, body)| Above(constant, body)),
        ]
    });
    prop::collection::vec(statement, 1..8)
}

/// An instruction of the model.
#[derive(Clone, Copy)]
enum Op {
    Label(usize),
    Log,
    Push(i32),
    Add,
    Swap,
    Setjmp(u8),
    Longjmp(u8),
    Throw(Target),
    Goto(Target),
    /// Goes there if `$flip`, or else `$spend`, returns this.
    GotoIf(Target, Test, bool),
}

#[derive(Clone, Copy)]
enum Test {
    Flip,
    Spend,
}

/// A label, and the number of operands below the one that a branch carries there.
#[derive(Clone, Copy)]
struct Target {
    label: usize,
    height: usize,
}

/// Writes a function both as text and for the model.
#[derive(Default)]
struct Compiler {
    wat: String,
    ops: Vec<Op>,
    /// Each enclosing block that carries a value, and whether it is a loop.
    open: Vec<Option<(Target, bool)>>,
    handler: Option<Target>,
    height: usize,
    labels: usize,
}

impl Compiler {
    fn emit(&mut self, wat: &str, ops: &[Op]) {
        self.wat.extend([wat, "\n"]);
        self.ops.extend(ops);
    }

    fn target(&mut self) -> Target {
        self.labels += 1;
        Target { label: self.labels, height: self.height }
    }

    /// The depth and target of an enclosing label. Only `br_if` may go to a loop.
    fn choose(&self, choice: usize, loops: bool) -> (usize, Target, bool) {
        let all = self
            .open
            .iter()
            .rev()
            .enumerate()
            .filter_map(|(depth, open)| open.map(|(target, is_loop)| (depth, target, is_loop)));
        let allowed: Vec<_> = all.filter(|(.., is_loop)| loops || !is_loop).collect();
        allowed[choice % allowed.len()]
    }

    fn inside(&mut self, target: Target, is_loop: bool, body: &[Statement]) {
        self.open.push(Some((target, is_loop)));
        body.iter().for_each(|statement| self.statement(statement));
        self.open.pop();
    }

    fn statement(&mut self, statement: &Statement) {
        const TYPE: &str = "(param i32) (result i32)";
        let target = self.target();
        let label = Op::Label(target.label);
        match statement {
            Statement::Log => self.emit("call $mix", &[Op::Log]),
            &Statement::Setjmp(buffer) => self.emit(
                &format!("(call $setjmp (call $mark (i32.const {buffer}))) i32.add"),
                &[Op::Setjmp(buffer), Op::Add],
            ),
            &Statement::Longjmp(buffer) => {
                self.emit(&format!("(call $jump (i32.const {buffer}))"), &[Op::Longjmp(buffer)]);
            }
            Statement::Throw if self.handler.is_none() => {}
            Statement::Throw => self.emit("call $throw", &[Op::Throw(self.handler.unwrap())]),
            Statement::Return => self.emit("return", &[Op::Goto(self.open[0].unwrap().0)]),
            &Statement::Br(choice) => {
                let (depth, to, _) = self.choose(choice, false);
                self.emit(&format!("br {depth}"), &[Op::Goto(to)]);
            }
            &Statement::BrIf(choice) => {
                let (depth, to, is_loop) = self.choose(choice, true);
                let (name, test) =
                    if is_loop { ("spend", Test::Spend) } else { ("flip", Test::Flip) };
                self.emit(
                    &format!("local.tee 0 call ${name} br_if {depth}"),
                    &[Op::GotoIf(to, test, true)],
                );
            }
            &Statement::BrTable(first, second) => {
                let (first, second) = (self.choose(first, false), self.choose(second, false));
                self.emit(
                    &format!("call $flip br_table {} {}", first.0, second.0),
                    &[Op::GotoIf(first.1, Test::Flip, false), Op::Goto(second.1)],
                );
            }
            Statement::Block(body) => {
                self.emit(&format!("block {TYPE}"), &[]);
                self.inside(target, false, body);
                self.emit("end", &[label]);
            }
            Statement::Loop(has_param, body) => {
                let through_local = "local.set 0 loop (result i32) local.get 0".to_owned();
                self.emit(
                    &if *has_param { format!("loop {TYPE}") } else { through_local },
                    &[label],
                );
                self.inside(target, true, body);
                self.emit("end", &[]);
            }
            Statement::Try(all, body) => {
                // Either way, the handler results in -1.
                let catch = if *all { "catch_all" } else { "catch $error" };
                let handler = self.target();
                let outer = self.handler.replace(handler);
                self.emit(&format!("block {TYPE} block (param i32)"), &[]);
                self.emit(&format!("try_table {TYPE} ({catch} 0)"), &[]);
                self.open.extend([Some((target, false)), None]);
                self.inside(target, false, body);
                self.open.truncate(self.open.len() - 2);
                self.handler = outer;
                self.emit(
                    "end br 1 end i32.const -1 end",
                    &[
                        Op::Goto(target),
                        Op::Label(handler.label),
                        Op::Push(-1),
                        Op::Goto(target),
                        label,
                    ],
                );
            }
            Statement::If(then, other) => {
                let otherwise = self.target();
                let test = Op::GotoIf(otherwise, Test::Flip, false);
                self.emit(&format!("call $flip if {TYPE}"), &[test]);
                self.inside(target, false, then);
                self.emit("", &[Op::Goto(target), Op::Label(otherwise.label)]);
                if let Some(other) = other {
                    self.emit("else", &[]);
                    self.inside(target, false, other);
                }
                self.emit("end", &[label]);
            }
            Statement::Above(constant, body) => {
                let wat = format!("local.set 0 i32.const {constant} local.get 0");
                self.emit(&wat, &[Op::Push(*constant), Op::Swap]);
                self.height += 1;
                body.iter().for_each(|statement| self.statement(statement));
                self.height -= 1;
                self.emit("i32.add", &[Op::Add]);
            }
        }
    }
}

/// What the function under test calls. `$jump` has a frame for jumps to pass, and
/// `$flip` can raise a signal, which must make no difference.
const HELPERS: &str = r#"
    (import "wali" "setjmp" (func $setjmp (param i32) (result i32)))
    (import "wali" "longjmp" (func $longjmp (param i32 i32)))
    (import "wali" "SYS_rt_sigaction" (func))
    (import "env" "log" (func $log (param i32)))
    (import "env" "raise" (func $raise (param i32 i32 i32)))
    (memory 1) (tag $error) (table funcref (elem $handler))
    (global $signals (mut i32) (i32.const 0))
    (func $handler (param i32))
    (global $coins (mut i32) (i32.const 0))
    (global $fuel (mut i32) (i32.const 0))
    (global $set (mut i32) (i32.const 0))
    (func $mix (param i32) (result i32)
        (call $log (local.get 0)) (i32.add (i32.mul (local.get 0) (i32.const 31)) (i32.const 1)))
    (func $flip (result i32)
        (if (global.get $signals) (then (call $raise (i32.const 1) (i32.const 0) (i32.const 1))))
        (global.set $coins (i32.rotr (global.get $coins) (i32.const 1)))
        (i32.and (global.get $coins) (i32.const 1)))
    (func $spend (result i32)
        (global.set $fuel (i32.sub (global.get $fuel) (i32.const 1)))
        (i32.and (call $flip) (i32.gt_s (global.get $fuel) (i32.const 0))))
    (func $mark (param i32) (result i32)
        (global.set $set (i32.or (global.get $set) (i32.shl (i32.const 1) (local.get 0))))
        (i32.mul (local.get 0) (i32.const 344)))
    (func $jump (param i32)
        (if (call $setjmp (i32.const 2000)) (then unreachable))
        (if (i32.and (call $spend) (i32.shr_u (global.get $set) (local.get 0)))
            (then (call $longjmp (call $mark (local.get 0)) (global.get $fuel)))))
    (func $throw (if (call $flip) (then (throw $error))))
    (func (export "run") (param $coins i32) (param $fuel i32) (param $signals i32)
        (global.set $signals (local.get $signals))
        (global.set $coins (local.get $coins)) (global.set $fuel (local.get $fuel))
        (global.set $set (i32.const 0))
        (call $log (call $test (i32.const 0))))"#;

fn compile(body: &[Statement]) -> (String, Vec<Op>) {
    let mut compiler = Compiler::default();
    let end = compiler.target();
    compiler.emit("i32.const 1", &[Op::Push(1)]);
    compiler.inside(end, false, body);
    compiler.emit("", &[Op::Label(end.label), Op::Log]);
    let wat = format!("(module {HELPERS} (func $test (param i32) (result i32) {}))", compiler.wat);
    (wat, compiler.ops)
}

struct Dice {
    coins: i32,
    fuel: i32,
}

impl Dice {
    fn test(&mut self, test: Test) -> bool {
        self.coins = self.coins.rotate_right(1);
        let is_spent = matches!(test, Test::Spend) && {
            self.fuel -= 1;
            self.fuel <= 0
        };
        self.coins & 1 == 1 && !is_spent
    }
}

/// Returns the log.
fn interpret(ops: &[Op], coins: i32) -> Vec<i64> {
    let find = |to: Target| ops.iter().position(|op| matches!(op, Op::Label(l) if *l == to.label));
    let mut dice = Dice { coins, fuel: FUEL };
    let (mut next, mut stack, mut log) = (0, Vec::<i32>::new(), Vec::new());
    let mut buffers = HashMap::new();
    while let Some(&op) = ops.get(next) {
        next += 1;
        let top = stack.len().wrapping_sub(1);
        match op {
            Op::Log => {
                log.push(stack[top].into());
                stack[top] = stack[top].wrapping_mul(31).wrapping_add(1);
            }
            Op::Push(value) => stack.push(value),
            Op::Add => stack[top - 1] = stack[top - 1].wrapping_add(stack.pop().unwrap()),
            Op::Swap => stack.swap(top - 1, top),
            Op::Setjmp(buffer) => {
                buffers.insert(buffer, (next, stack.clone()));
                stack.push(0);
            }
            Op::Longjmp(buffer) => {
                if let (true, Some(saved)) = (dice.test(Test::Spend), buffers.get(&buffer)) {
                    (next, stack) = saved.clone();
                    stack.push(dice.fuel);
                }
            }
            Op::Throw(to) if dice.test(Test::Flip) => {
                stack.truncate(to.height);
                next = find(to).unwrap();
            }
            Op::GotoIf(_, test, wanted) if dice.test(test) != wanted => {}
            Op::Goto(to) | Op::GotoIf(to, ..) => {
                stack.drain(to.height..top);
                next = find(to).unwrap();
            }
            Op::Label(_) | Op::Throw(_) => {}
        }
    }
    log
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn jumps_agree_with_the_model(
        body in statements(),
        runs in prop::collection::vec(any::<i32>(), 16),
        (signals, clamp) in any::<(bool, bool)>(),
    ) {
        let (wat, ops) = compile(&body);
        let wasm = wat::parse_str(&wat).unwrap();
        let rewriter = Rewriter::new().signals(signals).clone();
        let (wasm, _) = Plan { guest: Some(&rewriter), clamp, image: false }.apply(&wasm).unwrap();
        let mut guest = Guest::new(&wasmtime::Module::new(&common::ENGINE, wasm).unwrap());
        for coins in runs {
            guest.call::<_, ()>("run", (coins, FUEL, i32::from(signals))).unwrap();
            prop_assert_eq!(std::mem::take(&mut guest.host().log), interpret(&ops, coins), "{}", wat);
        }
    }
}
