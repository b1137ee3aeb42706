//! The functions that stand between a component's core code and its imports.

use std::collections::HashMap;
use std::hash::Hash;

use thinwall_abi::component::CANON;
use wasm_encoder::BlockType::Empty;
use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{Catch, InstructionSink, ValType};
use wasmtime_environ::Trap;

use super::output::Output;
use crate::world::{Context, Resource};
use crate::{TRAP, exports};

/// The functions of [`CANON`], each with the number of its parameters, and its results.
const FUNCTIONS: [(&str, usize, &[ValType]); 10] = [
    ("select", 3, &[]),
    ("insert", 3, &[I32]),
    ("take", 3, &[I32]),
    ("rep", 3, &[I32]),
    ("drop", 3, &[I64]),
    ("enter", 0, &[]),
    ("lend", 3, &[I32]),
    ("borrow", 3, &[I32]),
    ("leave", 0, &[]),
    ("finish", 0, &[]),
];

/// The arguments of `select` are packed in one word, with the encoding in its lowest bits.
const MEMORY_SHIFT: i32 = 2;
const INSTANCE_SHIFT: i32 = 16;

/// A table of handles: the component instance that has it, and the number of their type.
type Table = (u32, u32);

/// What the functions share.
pub(super) struct Glue {
    canon: HashMap<&'static str, u32>,
    /// The import [`TRAP`].
    pub(super) trap: u32,
    /// The function that sets `selected`, and tells the WASI module.
    select: u32,
    /// The global with the latest arguments of `select`.
    selected: u32,
    /// The global with the context of the import that is being called.
    context: u32,
    /// See [`may_leave`](Self::may_leave).
    may_leave: Vec<u32>,
}

impl Glue {
    /// Adds the last imports.
    pub(super) fn new(out: &mut Output, component_instances: u32) -> Self {
        let canon = HashMap::from(FUNCTIONS.map(|(name, params, results)| {
            (name, out.import((CANON, name), &[I32; 3][..params], results))
        }));
        let trap = out.import(TRAP, &[I32], &[]);
        let (selected, context) = (out.variable(0), out.variable(0));
        let may_leave = (0..component_instances).map(|_| out.variable(1)).collect();
        let select = out.define("select", &[I32], &[], |code| {
            code.local_get(0).global_set(selected);
            code.local_get(0).i32_const(INSTANCE_SHIFT).i32_shr_u();
            code.local_get(0).i32_const((1 << INSTANCE_SHIFT) - 1).i32_and();
            code.i32_const(MEMORY_SHIFT).i32_shr_u();
            code.local_get(0).i32_const((1 << MEMORY_SHIFT) - 1).i32_and();
            code.call(canon["select"]);
        });
        Self { canon, trap, select, selected, context, may_leave }
    }

    pub(super) fn canon(&self, name: &str) -> u32 {
        self.canon[name]
    }

    /// The global that is 0 while a component instance may call no import: in its `realloc` and
    /// after a return. That keeps it from entering the WASI module while that waits for it.
    pub(super) fn may_leave(&self, instance: u32) -> u32 {
        self.may_leave[instance as usize]
    }

    fn check_may_leave(&self, code: &mut InstructionSink<'_>, instance: u32) {
        code.global_get(self.may_leave(instance)).i32_eqz().if_(Empty);
        code.i32_const(Trap::CannotLeaveComponent as i32).call(self.trap).unreachable().end();
    }

    /// Calls `function`, whose arguments are on the stack, and lets it call no import.
    fn call_confined(&self, code: &mut InstructionSink<'_>, instance: u32, function: u32) {
        let may_leave = self.may_leave(instance);
        code.i32_const(0).global_set(may_leave).call(function).i32_const(1).global_set(may_leave);
    }

    /// `canon lower` of an import. The last argument is the number of its context, that context,
    /// and whether it has a memory.
    pub(super) fn lower(
        &self,
        out: &mut Output,
        name: &str,
        [params, results]: &[Vec<ValType>; 2],
        import: u32,
        (number, context, has_memory): (u32, Context, bool),
    ) -> u32 {
        let Context { instance, memory, encoding } = context;
        // Changing the memory is slow, so a call that needs none leaves it as it is.
        let matters = if has_memory { -1 } else { -1 << INSTANCE_SHIFT };
        let wanted = instance << INSTANCE_SHIFT | memory << MEMORY_SHIFT | encoding as u32;
        let wanted = wanted.cast_signed() & matters;
        out.define(name, params, results, |code| {
            self.check_may_leave(code, instance);
            code.global_get(self.selected).i32_const(matters).i32_and();
            code.i32_const(wanted).i32_ne().if_(Empty);
            code.global_get(self.selected).i32_const(!matters).i32_and();
            code.i32_const(wanted).i32_or().call(self.select).end();
            code.i32_const(number.cast_signed()).global_set(self.context);
            forward(code, params).call(import);
        })
    }

    pub(super) fn post_return(
        &self,
        out: &mut Output,
        instance: u32,
        params: &[ValType],
        function: u32,
    ) -> u32 {
        out.define("post-return", params, &[], |code| {
            self.call_confined(forward(code, params), instance, function);
        })
    }

    /// Calls `run`, and exits with its result if that is an error.
    pub(super) fn start(
        &self,
        out: &mut Output,
        run: u32,
        post_return: Option<u32>,
        exit: u32,
    ) -> u32 {
        out.define("_start", &[], &[], |code| {
            code.call(run).local_set(0);
            post_return.map(|function| code.local_get(0).call(function));
            code.call(self.canon("finish"));
            code.local_get(0).if_(Empty).local_get(0).call(exit).end();
        })
    }

    /// Exports the functions that allocate in the guest. `reallocs` has the component instance and
    /// the function for each context that has one.
    pub(super) fn export_allocator(&self, out: &mut Output, reallocs: &[Option<(u32, u32)>]) {
        let allocate = |code: &mut InstructionSink<'_>| {
            switch(code, 0, reallocs, |code, (instance, realloc)| {
                code.i32_const(0).i32_const(0).local_get(1).local_get(2);
                self.call_confined(code, instance, realloc);
            });
        };
        let can_throw = !out.tags.is_empty();
        let alloc_in = out.define(exports::ALLOC_IN, &[I32; 3], &[I32], |code| {
            if !can_throw {
                return allocate(code);
            }
            // An exception would unwind the import that waits for the memory, halfway through.
            allocate(code.block(Empty).try_table(Empty, [Catch::All { label: 0 }]));
            code.end()
                .end()
                .i32_const(Trap::UncaughtException as i32)
                .call(self.trap)
                .unreachable();
        });
        let alloc = out.define(exports::ALLOC, &[I32; 2], &[I32], |code| {
            code.global_get(self.context).local_get(0).local_get(1).call(alloc_in);
        });
        let context = out.define(exports::CONTEXT, &[], &[I32], |code| {
            code.global_get(self.context);
        });
        out.export_function(exports::ALLOC_IN, alloc_in);
        out.export_function(exports::ALLOC, alloc);
        out.export_function(exports::CONTEXT, context);
    }

    pub(super) fn export_handles(&self, out: &mut Output) {
        for name in exports::CANON {
            out.export_function(&exports::canon(name), self.canon(name));
        }
    }

    pub(super) fn resource_new(&self, out: &mut Output, table: Table) -> u32 {
        out.define("resource.new", &[I32], &[I32], |code| {
            self.check_may_leave(code, table.0);
            push(code, table).local_get(0).call(self.canon("insert"));
        })
    }

    pub(super) fn resource_rep(&self, out: &mut Output, table: Table) -> u32 {
        out.define("resource.rep", &[I32], &[I32], |code| {
            push(code, table).local_get(0).call(self.canon("rep"));
        })
    }

    pub(super) fn resource_drop(
        &self,
        out: &mut Output,
        table: Table,
        destructor: Option<u32>,
    ) -> u32 {
        let [handle, rep] = [0, 2];
        out.define("resource.drop", &[I32], &[], |code| {
            self.check_may_leave(code, table.0);
            push(code, table).local_get(handle).call(self.canon("drop")).local_set(rep);
            if let Some(destructor) = destructor {
                code.local_get(rep).i64_const(0).i64_ge_s().if_(Empty);
                code.local_get(rep).i32_wrap_i64().call(destructor).end();
            }
        })
    }

    /// `(handle, from, to) -> handle`, where `from` and `to` are indices into `tables`.
    pub(super) fn transfer_own(&self, out: &mut Output, tables: &[Option<Table>]) -> u32 {
        let lift = self.on_table(out, "take", tables, |_| false);
        let lower = self.on_table(out, "insert", tables, |_| false);
        transfer(out, lift, lower)
    }

    /// As [`transfer_own`](Self::transfer_own). A resource's owner gets the bare representation.
    pub(super) fn transfer_borrow(
        &self,
        out: &mut Output,
        tables: &[Option<Table>],
        resources: &[Resource],
    ) -> u32 {
        let is_owners = |(instance, ty): Table| resources[ty as usize].owner == Some(instance);
        let lift = self.on_table(out, "lend", tables, |_| false);
        let lower = self.on_table(out, "borrow", tables, is_owners);
        transfer(out, lift, lower)
    }

    /// `(value, index) -> value`, which calls a function of [`CANON`] on one of `tables`, unless it
    /// `skips` that one.
    fn on_table(
        &self,
        out: &mut Output,
        name: &str,
        tables: &[Option<Table>],
        skips: impl Fn(Table) -> bool,
    ) -> u32 {
        out.define(name, &[I32; 2], &[I32], |code| {
            switch(code, 1, tables, |code, table| match skips(table) {
                true => _ = code.local_get(0),
                false => _ = push(code, table).local_get(0).call(self.canon(name)),
            });
        })
    }

    /// Begins a call with borrows. An adapter passes three arguments, which only tasks need.
    pub(super) fn enter(&self, out: &mut Output) -> u32 {
        out.define("enter", &[I32; 3], &[], |code| _ = code.call(self.canon("enter")))
    }
}

fn transfer(out: &mut Output, lift: u32, lower: u32) -> u32 {
    out.define("resource.transfer", &[I32; 3], &[I32], |code| {
        code.local_get(0).local_get(1).call(lift).local_get(2).call(lower);
    })
}

fn push<'a, 'b>(code: &'a mut InstructionSink<'b>, table: Table) -> &'a mut InstructionSink<'b> {
    code.i32_const(table.0.cast_signed()).i32_const(table.1.cast_signed())
}

/// Pushes all parameters.
fn forward<'a, 'b>(
    code: &'a mut InstructionSink<'b>,
    params: &[ValType],
) -> &'a mut InstructionSink<'b> {
    (0..).take(params.len()).fold(code, InstructionSink::local_get)
}

/// Returns what `write` computes for the case that a local picks, and traps if there is none.
fn switch<T: Copy + Eq + Hash>(
    code: &mut InstructionSink<'_>,
    local: u32,
    cases: &[Option<T>],
    write: impl Fn(&mut InstructionSink<'_>, T),
) {
    let (mut labels, mut distinct) = (HashMap::from([(None, 0)]), Vec::new());
    for &case in cases.iter().flatten() {
        let next = u32::try_from(labels.len()).expect("the census limits them");
        labels.entry(Some(case)).or_insert_with(|| {
            distinct.push(case);
            next
        });
    }
    labels.iter().for_each(|_| _ = code.block(Empty));
    code.local_get(local).br_table(cases.iter().map(|case| labels[case]), 0).end().unreachable();
    for case in distinct {
        write(code.end(), case);
        code.return_();
    }
}
