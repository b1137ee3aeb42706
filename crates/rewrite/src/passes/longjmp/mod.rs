//! Implements `setjmp` and `longjmp`, which WALI's libc imports, with exceptions.
//!
//! Each call of a function that calls `setjmp` takes a fresh *token*. `setjmp`
//! stores that in the buffer, with the number of its *site* in the function and the
//! stack pointer. All of it is in the buffer because programs copy buffers.
//! `longjmp` throws the three, and the frame with that token catches them and finds
//! its way back to the site: see [`frame`]. On its way a jump takes a [`bypass`] around
//! each `catch_all`.
//!
//! Tokens grow along the stack, and a global holds the innermost. A larger one
//! belongs to a frame that has returned. Only then is the imported `longjmp`
//! called, for the host to say so.

mod bypass;
mod frame;
mod sites;

use std::collections::{BTreeSet, HashMap};

use wasm_encoder::ValType::{self, I32, I64};
use wasm_encoder::{BlockType, InstructionSink, MemArg};
use wasmparser::Operator;

use super::stack::stack_pointer;
use crate::error::{Cause, Error, Result};
use crate::module::Module;

// The fields of a `jmp_buf`. libc leaves its first 208 bytes to the implementation.
const TOKEN: MemArg = field(0);
const SITE: MemArg = field(8);
const STACK_POINTER: MemArg = field(12);
const HAS_MASK: MemArg = field(16);
const MASK: i32 = 24;

const fn field(offset: u64) -> MemArg {
    MemArg { offset, align: 0, memory_index: 0 }
}

/// What is thrown: the token, the site, the stack pointer, and what `setjmp` is to return.
const JUMP: [ValType; 4] = [I64, I32, I32, I32];

const SIGPROCMASK: &str = "SYS_rt_sigprocmask";
const SIG_SETMASK: i32 = 2;
const SIGSET_SIZE: i32 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Setjmp,
    Sigsetjmp,
    Longjmp,
}

/// What the rewritten functions refer to.
struct Support {
    imports: HashMap<u32, Kind>,
    stack_pointer: Option<u32>,
    /// Global: the last token that was taken.
    last_token: u32,
    /// Global: the token of the innermost frame that has one, or 0.
    innermost: u32,
    tag: u32,
    /// The type of a block that results in a [`JUMP`].
    caught: u32,
    /// Function: `(buffer, save_mask, token, site)`.
    save: u32,
    /// Function that takes a [`JUMP`].
    throw: u32,
}

pub(crate) fn longjmp(module: &mut Module) -> Result<()> {
    let imports: Vec<(u32, Kind)> = (0..)
        .zip(&module.imported_functions)
        .filter(|(_, (from, _))| from == thinwall_abi::MODULE)
        .filter_map(|(index, (_, name))| Some((index, Kind::of(name)?)))
        .collect();
    let find = |wanted: Kind| imports.iter().find(|(_, kind)| *kind == wanted).map(|found| found.0);
    // With only one of the pair, no jump can succeed, and the host's stubs will do.
    let (Some(host_longjmp), Some(_)) =
        (find(Kind::Longjmp), find(Kind::Setjmp).or(find(Kind::Sigsetjmp)))
    else {
        return Ok(());
    };
    if module.memories.is_empty() {
        return Err(unsupported("it has no memory"));
    }
    for &(import, kind) in &imports {
        check_type(module, import, kind)?;
    }
    let mask = find(Kind::Sigsetjmp).map(|_| Sigprocmask::import(module)).transpose()?;

    let guest_functions = module.defined_functions();
    let (last_token, innermost) = (module.add_counter(), module.add_counter());
    let jump = module.add_type(&JUMP, &[])?;
    let tag = module.add_tag(jump)?;
    let stack_pointer = stack_pointer(module);
    let support = Support {
        imports: imports.iter().copied().collect(),
        stack_pointer,
        last_token,
        innermost,
        tag,
        caught: module.add_type(&[], &JUMP)?,
        save: add_save(module, stack_pointer, mask.as_ref())?,
        throw: add_throw(module, jump, tag, innermost, host_longjmp),
    };
    rewrite_frames(module, &support)?;

    let mut substitutes = HashMap::new();
    for &(import, kind) in &imports {
        let substitute = match kind {
            Kind::Longjmp => add_longjmp(module, import, support.throw, mask.as_ref()),
            Kind::Setjmp | Kind::Sigsetjmp => add_frameless_setjmp(module, import),
        };
        substitutes.insert(import, substitute);
    }
    module.redirect(
        |function| guest_functions.contains(&function),
        |function| substitutes.get(&function).copied().unwrap_or(function),
    )
}

impl Kind {
    fn of(name: &str) -> Option<Self> {
        match name {
            "setjmp" | "_setjmp" => Some(Self::Setjmp),
            "sigsetjmp" => Some(Self::Sigsetjmp),
            "longjmp" | "_longjmp" => Some(Self::Longjmp),
            _ => None,
        }
    }

    fn params(self) -> usize {
        if self == Self::Setjmp { 1 } else { 2 }
    }
}

impl Support {
    /// Which `setjmp` this instruction calls, if any.
    fn site(&self, operator: &Operator<'_>) -> Option<Kind> {
        let Operator::Call { function_index } = operator else { return None };
        self.imports.get(function_index).copied().filter(|kind| *kind != Kind::Longjmp)
    }
}

fn unsupported(cause: impl Into<String>) -> Error {
    Cause::Setjmp(cause.into()).into()
}

fn wrong_type(module: &Module, import: u32) -> Error {
    let (_, name) = &module.imported_functions[import as usize];
    unsupported(format!("it imports {name} with the wrong type"))
}

fn check_type(module: &Module, import: u32, kind: Kind) -> Result<()> {
    let words = |count| vec![wasmparser::ValType::I32; count];
    let results = usize::from(kind != Kind::Longjmp);
    match module.function_type(import) {
        Some(ty) if ty.params() == words(kind.params()) && ty.results() == words(results) => Ok(()),
        _ => Err(wrong_type(module, import)),
    }
}

fn rewrite_frames(module: &mut Module, support: &Support) -> Result<()> {
    let (mut functions, mut catching) = (BTreeSet::new(), BTreeSet::new());
    module.scan(|function, operator| {
        if support.site(operator).is_some() {
            functions.insert(function);
        } else if bypass::catches_all(operator) {
            catching.insert(function);
        }
    })?;
    let selected = |function| functions.contains(&function);
    module.redraft(
        |function| catching.contains(&function) && !selected(function),
        |body, draft| bypass::write(support, body, draft),
    )?;

    let mut types = module.types_in(selected)?;
    let mut outlines = HashMap::new();
    for &function in &functions {
        let ty = module.function_type(function).expect("a body has a function type");
        let params = ty.params().len();
        let results = ty.results().iter().map(|&ty| ValType::try_from(ty).map_err(Error::invalid));
        let results = results.collect::<Result<Vec<_>>>()?;
        let outline = frame::Outline {
            name: match module.function_names.get(&function) {
                Some(name) => format!("the function {name:?}"),
                None => "a function".to_owned(),
            },
            params,
            body: BlockType::FunctionType(module.add_type(&[], &results)?),
            types: types.remove(&function).expect("the function was selected"),
        };
        outlines.insert(function, outline);
    }
    module.redraft(selected, |body, draft| {
        let outline = outlines.remove(&draft.function).expect("the function was selected");
        frame::write(support, outline, body, draft)
    })
}

/// The syscall, at whichever type the guest imports it.
struct Sigprocmask {
    function: u32,
    /// For each of its four parameters, whether it is an `i64`.
    is_wide: Vec<bool>,
    results: usize,
}

impl Sigprocmask {
    fn import(module: &mut Module) -> Result<Self> {
        use wasmparser::ValType as Parsed;

        let function = match module.imported_function(thinwall_abi::MODULE, SIGPROCMASK) {
            Some(function) => function,
            None => {
                module.add_imports(thinwall_abi::MODULE, &[(SIGPROCMASK, &[I32; 4], &[I64])])?
            }
        };
        let ty = module.function_type(function).expect("a function has a function type");
        if !matches!(ty.params(), [_, _, _, _])
            || !ty.params().iter().all(|param| matches!(param, Parsed::I32 | Parsed::I64))
        {
            return Err(wrong_type(module, function));
        }
        let is_wide = ty.params().iter().map(|param| *param == Parsed::I64).collect();
        Ok(Self { function, is_wide, results: ty.results().len() })
    }

    /// Passes the mask of the buffer in local 0 as the argument at this position.
    fn call(&self, code: &mut InstructionSink<'_>, position: usize) {
        for (at, constant) in [SIG_SETMASK, 0, 0, SIGSET_SIZE].into_iter().enumerate() {
            if at == position {
                code.local_get(0).i32_const(MASK).i32_add();
            } else {
                code.i32_const(constant);
            }
            if self.is_wide[at] {
                code.i64_extend_i32_u();
            }
        }
        code.call(self.function);
        for _ in 0..self.results {
            code.drop();
        }
    }

    fn restore(&self, code: &mut InstructionSink<'_>) {
        self.call(code, 1);
    }

    fn save(&self, code: &mut InstructionSink<'_>) {
        self.call(code, 2);
    }
}

fn add_save(
    module: &mut Module,
    stack_pointer: Option<u32>,
    mask: Option<&Sigprocmask>,
) -> Result<u32> {
    let ty = module.add_type(&[I32, I32, I64, I32], &[])?;
    Ok(module.add_function("setjmp", ty, |draft| {
        let [buffer, save_mask, token, site] = [0, 1, 2, 3];
        let mut code = draft.sink();
        code.local_get(buffer).local_get(token).i64_store(TOKEN);
        code.local_get(buffer).local_get(site).i32_store(SITE);
        if let Some(global) = stack_pointer {
            code.local_get(buffer).global_get(global).i32_store(STACK_POINTER);
        }
        // This comes last, because a handler that runs after it may use the buffer.
        if let Some(mask) = mask {
            code.local_get(buffer).local_get(save_mask).i32_store(HAS_MASK);
            mask.save(code.local_get(save_mask).if_(BlockType::Empty));
            code.end();
        }
    }))
}

fn add_throw(module: &mut Module, ty: u32, tag: u32, innermost: u32, host_longjmp: u32) -> u32 {
    module.add_function("unwind", ty, |draft| {
        let [token, site, sp, value] = [0, 1, 2, 3];
        let mut code = draft.sink();
        // The subtraction makes 0, which no frame has, the largest.
        code.local_get(token).i64_const(1).i64_sub().global_get(innermost).i64_ge_u();
        code.if_(BlockType::Empty).i32_const(0).local_get(value).call(host_longjmp);
        code.unreachable().end();
        code.local_get(token).local_get(site).local_get(sp).local_get(value).throw(tag);
    })
}

fn add_longjmp(module: &mut Module, import: u32, throw: u32, mask: Option<&Sigprocmask>) -> u32 {
    module.add_function("longjmp", module.type_index(import), |draft| {
        let [buffer, value] = [0, 1];
        let mut code = draft.sink();
        if let Some(mask) = mask {
            mask.restore(code.local_get(buffer).i32_load(HAS_MASK).if_(BlockType::Empty));
            code.end();
        }
        code.local_get(buffer).i64_load(TOKEN).local_get(buffer).i32_load(SITE);
        code.local_get(buffer).i32_load(STACK_POINTER);
        code.local_get(value).i32_const(1).local_get(value).select().call(throw);
    })
}

/// Stands in where `setjmp` is reached through a pointer or by a tail call, which C
/// does not allow. A jump to that buffer is one to a frame that has returned.
fn add_frameless_setjmp(module: &mut Module, import: u32) -> u32 {
    module.add_function("setjmp", module.type_index(import), |draft| {
        let mut code = draft.sink();
        code.local_get(0).i64_const(0).i64_store(TOKEN);
        code.local_get(0).i32_const(0).i32_store(HAS_MASK).i32_const(0);
    })
}
