//! Random programs with the legacy exception instructions, and an interpreter that says what each
//! must return. The fuzzer uses this file too.
//!
//! A program hashes every value that it meets, so its result tells the path that it took.

use arbitrary::{Result, Unstructured};

/// The parameters or results of a block, or the values of a tag.
type Types = &'static [&'static str];

const TYPES: [Types; 5] = [&[], &["i32"], &["i64"], &["i32", "i64"], &["f64", "i32", "i32"]];
/// The first two differ only in identity.
const TAGS: [Types; 4] = [TYPES[1], TYPES[1], TYPES[0], TYPES[4]];
const RESULTS: Types = TYPES[3];

const MOST_NESTING: usize = 7;
const MULTIPLIER: u32 = 0x9e37_79b1;
/// What is hashed when `setjmp` returns for the second time.
const JUMPED: u32 = 1;

/// A module whose export `run` takes nothing and must return `expected`, the first time.
pub(crate) struct Program {
    pub(crate) text: String,
    pub(crate) expected: i32,
}

/// Leaves the operand stack as it was. Any values that it makes count up from its `id`.
struct Statement {
    id: u32,
    kind: Kind,
}

enum Kind {
    Mix,
    Throw {
        tag: usize,
        from: Thrower,
    },
    Rethrow(usize),
    Branch {
        depth: usize,
        carried: Types,
        by: Branch,
    },
    Longjmp,
    /// Has a value below it on the stack.
    Block {
        params: Types,
        results: Types,
        body: Vec<Statement>,
        form: Form,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Thrower {
    Here,
    Callee,
    TailCallee,
}

#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Br,
    BrIf,
    BrTable,
}

enum Form {
    Block,
    Loop,
    /// With its second arm.
    If(Vec<Statement>),
    /// With a tag, or `None` for all, and a body for each handler.
    Try(Vec<(Option<usize>, Vec<Statement>)>),
    Delegate(usize),
    /// With perhaps a catch of a tag or of all, and the depth of its label.
    TryTable(Option<(Option<usize>, usize)>),
}

impl Program {
    pub(crate) fn generate(input: &mut Unstructured<'_>) -> Result<Self> {
        let (coins, is_linux): (u64, bool) = input.arbitrary()?;
        let mut generator = Generator { input, is_linux, labels: Vec::new(), last_id: 0 };
        let body = generator.sequence(Label { carried: RESULTS, ..Label::default() })?;

        let mut model = Model { hash: 0, coins, handled: Vec::new() };
        model.run(&body);
        Ok(Self { text: module(&body, coins, is_linux), expected: model.hash.cast_signed() })
    }
}

#[derive(Clone, Copy, Default)]
struct Label {
    carried: Types,
    is_loop: bool,
    is_handler: bool,
}

struct Generator<'a, 'b> {
    input: &'a mut Unstructured<'b>,
    is_linux: bool,
    /// The innermost first, so that an index is a depth.
    labels: Vec<Label>,
    last_id: u32,
}

impl Generator<'_, '_> {
    fn sequence(&mut self, label: Label) -> Result<Vec<Statement>> {
        self.labels.insert(0, label);
        let count = self.input.int_in_range(1..=3)?;
        let statements = (0..count).map(|_| self.statement()).collect();
        self.labels.remove(0);
        statements
    }

    fn statement(&mut self) -> Result<Statement> {
        let depth = self.input.choose_index(self.labels.len())?;
        let handler = (depth..self.labels.len()).chain(0..depth);
        let handler = handler.into_iter().find(|&it| self.labels[it].is_handler);
        let tag = self.input.choose_index(TAGS.len())?;
        // The deeper it is, the likelier that it is no block.
        let is_leaf = self.input.int_in_range(1..=MOST_NESTING)? < self.labels.len();
        let kind = match (self.input.int_in_range(0..=29)?, handler) {
            (0, _) => Kind::Mix,
            _ if !is_leaf => self.block(tag, depth)?,
            (1, _) => Kind::Throw { tag, from: Thrower::TailCallee },
            (2, _) if self.is_linux => Kind::Longjmp,
            (2..=7, _) => {
                let Label { carried, is_loop, .. } = self.labels[depth];
                let by = *self.input.choose(&[Branch::Br, Branch::BrIf, Branch::BrTable])?;
                // The coins run out, so that a loop ends.
                Kind::Branch { depth, carried, by: if is_loop { Branch::BrIf } else { by } }
            }
            (8..=13, Some(handler)) => Kind::Rethrow(handler),
            (8..=19, _) => Kind::Mix,
            _ => Kind::Throw { tag, from: *self.input.choose(&[Thrower::Here, Thrower::Callee])? },
        };
        self.last_id += 10;
        Ok(Statement { id: self.last_id, kind })
    }

    fn block(&mut self, tag: usize, depth: usize) -> Result<Kind> {
        let (params, results) = (*self.input.choose(&TYPES)?, *self.input.choose(&TYPES)?);
        let mut label = Label { carried: results, ..Label::default() };
        let form = match self.input.int_in_range(0..=13)? {
            0 => Form::Block,
            1 => {
                label = Label { carried: params, is_loop: true, is_handler: false };
                Form::Loop
            }
            2 => Form::If(self.sequence(label)?),
            3 | 4 => Form::TryTable(match self.labels[depth] {
                Label { is_loop: true, .. } => None,
                Label { carried: [], .. } => Some((None, depth)),
                Label { carried, .. } => (carried == TAGS[tag]).then_some((Some(tag), depth)),
            }),
            5..=8 => Form::Delegate(depth),
            _ => {
                let mut handlers = Vec::new();
                for _ in 0..self.input.int_in_range(0..=2)? {
                    handlers.push(Some(self.input.choose_index(TAGS.len())?));
                }
                handlers.extend(self.input.ratio(2, 3)?.then_some(None));
                let label = Label { is_handler: true, ..label };
                let with_body = |tag| Ok((tag, self.sequence(label)?));
                Form::Try(handlers.into_iter().map(with_body).collect::<Result<_>>()?)
            }
        };
        Ok(Kind::Block { params, results, body: self.sequence(label)?, form })
    }
}

/// Pushes values that count up from `first`.
fn push(types: Types, first: u32) -> String {
    (first..).zip(types).map(|(value, ty)| format!("{ty}.const {value} ")).collect()
}

/// Pops values and hashes them.
fn mix(types: Types) -> String {
    types.iter().rev().map(|ty| format!("call $mix_{ty} ")).collect()
}

fn catch(tag: Option<usize>) -> String {
    tag.map_or("catch_all".into(), |tag| format!("catch {tag}"))
}

fn payload(tag: Option<usize>) -> Types {
    tag.map_or(&[], |tag| TAGS[tag])
}

fn text(body: &[Statement]) -> String {
    body.iter().map(|statement| statement.text() + "\n").collect()
}

impl Statement {
    fn text(&self) -> String {
        let id = self.id;
        match self.kind {
            Kind::Mix => format!("i32.const {id} call $mix_i32"),
            Kind::Throw { tag, from } => {
                let values = push(TAGS[tag], id);
                match from {
                    Thrower::Here => format!("{values} throw {tag}"),
                    Thrower::Callee => format!("{values} call $throw_{tag} {}", mix(RESULTS)),
                    Thrower::TailCallee => format!("{values} return_call $throw_{tag}"),
                }
            }
            Kind::Rethrow(depth) => format!("rethrow {depth}"),
            Kind::Branch { depth, carried, by } => {
                let values = push(carried, id);
                match by {
                    Branch::Br => format!("{values} br {depth}"),
                    Branch::BrIf => format!("{values} call $flip br_if {depth} {}", mix(carried)),
                    Branch::BrTable => format!("{values} i32.const 0 br_table {depth} {depth}"),
                }
            }
            Kind::Longjmp => "i32.const 0 i32.const 1 call $longjmp".into(),
            Kind::Block { params, results, ref body, ref form } => {
                let ty = format!("(param {}) (result {})", params.join(" "), results.join(" "));
                let arm =
                    |taken, body| format!("{}\n{}{}", mix(taken), text(body), push(results, id));
                let body = arm(params, body);
                let block = match form {
                    Form::Block => format!("block {ty} {body} end"),
                    Form::Loop => format!("loop {ty} {body} end"),
                    Form::If(other) => {
                        format!("call $flip if {ty} {body} else {} end", arm(params, other))
                    }
                    Form::Try(handlers) => {
                        let handlers = handlers.iter().map(|(tag, body)| {
                            format!("\n{} {}", catch(*tag), arm(payload(*tag), body))
                        });
                        format!("try {ty} {body} {} end", String::from_iter(handlers))
                    }
                    Form::Delegate(depth) => format!("try {ty} {body} delegate {depth}"),
                    Form::TryTable(None) => format!("try_table {ty} {body} end"),
                    Form::TryTable(Some((tag, depth))) => {
                        format!("try_table {ty} ({} {depth}) {body} end", catch(*tag))
                    }
                };
                format!(
                    "i32.const {id} {} {block} {} call $mix_i32",
                    push(params, id),
                    mix(results)
                )
            }
        }
    }
}

fn module(body: &[Statement], coins: u64, is_linux: bool) -> String {
    let results = RESULTS.join(" ");
    let (mut tags, mut handlers) = (String::new(), String::new());
    for (tag, types) in TAGS.into_iter().enumerate() {
        let params = types.join(" ");
        let values: String = (0..types.len()).map(|param| format!("local.get {param} ")).collect();
        tags += &format!(
            "(tag (param {params}))
            (func $throw_{tag} (param {params}) (result {results}) {values} throw {tag})\n"
        );
        handlers += &format!("catch {tag} {} i32.const {tag} call $mix_i32\n", mix(types));
    }
    let imports = match is_linux {
        true => {
            r#"(import "wali" "setjmp" (func $setjmp (param i32) (result i32)))
            (import "wali" "longjmp" (func $longjmp (param i32 i32)))
            (import "wali" "SYS_rt_sigaction" (func))"#
        }
        false => "(func $setjmp (param i32) (result i32) i32.const 0)",
    };
    format!(
        r#"(module {imports} (memory 1) {tags}
        (global $hash (mut i32) (i32.const 0))
        (global $coins (mut i64) (i64.const {coins}))
        (func $mix_i32 (param i32)
            (global.set $hash
                (i32.add (i32.mul (global.get $hash) (i32.const {MULTIPLIER})) (local.get 0))))
        (func $mix_i64 (param i64) (call $mix_i32 (i32.wrap_i64 (local.get 0))))
        (func $mix_f64 (param f64) (call $mix_i32 (i32.trunc_f64_u (local.get 0))))
        (func $flip (result i32)
            (i32.and (i32.wrap_i64 (global.get $coins)) (i32.const 1))
            (global.set $coins (i64.shr_u (global.get $coins) (i64.const 1))))
        (func $body (result {results})
{}{})
        (func (export "run") (result i32)
            try
                (if (call $setjmp (i32.const 0))
                    (then (call $mix_i32 (i32.const {JUMPED})))
                    (else call $body {}))
            {handlers} end
            global.get $hash))"#,
        text(body),
        push(RESULTS, 0),
        mix(RESULTS),
    )
}

#[derive(Clone, Copy)]
struct Exception {
    tag: usize,
    first_value: u32,
}

/// Why control has left a statement early.
enum Exit {
    Branch {
        depth: usize,
        first_value: u32,
    },
    /// The blocks that `skipped` counts let it pass, whatever handlers they have.
    Throw {
        exception: Exception,
        skipped: usize,
    },
    Longjmp,
}

struct Model {
    hash: u32,
    coins: u64,
    /// For each open label, the innermost first: the exception, if it is a handler's.
    handled: Vec<Option<Exception>>,
}

impl Model {
    fn mix(&mut self, types: Types, first_value: u32) {
        for value in Vec::from_iter((first_value..).take(types.len())).into_iter().rev() {
            self.mix_one(value);
        }
    }

    fn mix_one(&mut self, value: u32) {
        self.hash = self.hash.wrapping_mul(MULTIPLIER).wrapping_add(value);
    }

    fn flip(&mut self) -> bool {
        let coin = self.coins & 1;
        self.coins >>= 1;
        coin == 1
    }

    fn run(&mut self, body: &[Statement]) {
        match self.sequence(body, None) {
            Ok(()) => self.mix(RESULTS, 0),
            Err(Exit::Branch { first_value, .. }) => self.mix(RESULTS, first_value),
            Err(Exit::Throw { exception: Exception { tag, first_value }, .. }) => {
                self.mix(TAGS[tag], first_value);
                self.mix_one(tag.try_into().unwrap());
            }
            Err(Exit::Longjmp) => self.mix_one(JUMPED),
        }
    }

    fn sequence(&mut self, body: &[Statement], handled: Option<Exception>) -> Result<(), Exit> {
        self.handled.insert(0, handled);
        let outcome = body.iter().try_for_each(|statement| self.statement(statement));
        self.handled.remove(0);
        outcome
    }

    fn statement(&mut self, &Statement { id, ref kind }: &Statement) -> Result<(), Exit> {
        match *kind {
            Kind::Mix => self.mix_one(id),
            Kind::Throw { tag, from } => {
                let skipped = if from == Thrower::TailCallee { self.handled.len() } else { 0 };
                return Err(Exit::Throw { exception: Exception { tag, first_value: id }, skipped });
            }
            Kind::Rethrow(depth) => {
                return Err(Exit::Throw { exception: self.handled[depth].unwrap(), skipped: 0 });
            }
            Kind::Branch { carried, by: Branch::BrIf, .. } if !self.flip() => self.mix(carried, id),
            Kind::Branch { depth, .. } => return Err(Exit::Branch { depth, first_value: id }),
            Kind::Longjmp => return Err(Exit::Longjmp),
            Kind::Block { params, results, ref body, ref form } => {
                let first_result = self.block(id, params, body, form)?;
                self.mix(results, first_result);
                self.mix_one(id);
            }
        }
        Ok(())
    }

    /// Returns the first of the values that it leaves.
    fn block(
        &mut self,
        id: u32,
        params: Types,
        body: &[Statement],
        form: &Form,
    ) -> Result<u32, Exit> {
        let body = match form {
            Form::If(other) if !self.flip() => other,
            _ => body,
        };
        self.mix(params, id);
        let mut outcome = self.sequence(body, None);
        while let (Form::Loop, &Err(Exit::Branch { depth: 0, first_value })) = (form, &outcome) {
            self.mix(params, first_value);
            outcome = self.sequence(body, None);
        }
        if let Err(Exit::Throw { exception, skipped: 0 }) = outcome {
            let matches = |tag: Option<usize>| tag.is_none_or(|tag| tag == exception.tag);
            match *form {
                Form::Delegate(skipped) => return Err(Exit::Throw { exception, skipped }),
                Form::TryTable(Some((tag, depth))) if matches(tag) => {
                    return Err(Exit::Branch { depth, first_value: exception.first_value });
                }
                Form::Try(ref handlers) => {
                    if let Some((tag, body)) = handlers.iter().find(|(tag, _)| matches(*tag)) {
                        self.mix(payload(*tag), exception.first_value);
                        outcome = self.sequence(body, Some(exception));
                    }
                }
                _ => {}
            }
        }
        match outcome {
            Ok(()) => Ok(id),
            Err(Exit::Branch { depth: 0, first_value }) => Ok(first_value),
            Err(Exit::Branch { depth, first_value }) => {
                Err(Exit::Branch { depth: depth - 1, first_value })
            }
            Err(Exit::Throw { exception, skipped }) => {
                Err(Exit::Throw { exception, skipped: skipped.saturating_sub(1) })
            }
            Err(Exit::Longjmp) => Err(Exit::Longjmp),
        }
    }
}
