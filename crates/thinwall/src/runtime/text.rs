//! From WebAssembly's text format to its binary one.

use wast::component::{
    Component, ComponentField, ComponentKind, CoreModule, CoreModuleKind, CoreTypeUse,
    NestedComponent, NestedComponentKind,
};
use wast::core::{FuncKind, InnerTypeKind, Instruction, Module, ModuleField, ModuleKind};
use wast::lexer::{Lexer, TokenKind};
use wast::parser::{self, ParseBuffer};
use wast::token::Index;
use wast::{Error, Wat};

use crate::message::{describe, printable};

/// The most [`resolving_steps`] that are allowed for each byte of text. Real programs need a few.
const STEPS_PER_BYTE: usize = 400;
/// The steps for copying one of a type's parameters.
const COPY: usize = 10;
/// The steps for such a copy in a function, which keeps it: 100 bytes for each parameter.
const KEPT_COPY: usize = 100;
/// The most bytes of a line that an error quotes.
const QUOTED: usize = 200;

/// Converts a module from text to binary. An error has the line and the column, and quotes that
/// line.
pub(crate) fn parse(text: &str) -> Result<Vec<u8>, String> {
    let explain = |error: Error| {
        let (line, column) = error.span().linecol_in(text);
        let quote = printable(text.lines().nth(line).unwrap_or_default().trim(), QUOTED);
        let message = describe(error.message());
        format!("{message}, at line {}, column {}\n    {quote}", line + 1, column + 1)
    };
    let buffer = ParseBuffer::new(text).map_err(explain)?;
    let mut wat = parser::parse(&buffer).map_err(explain)?;
    let steps = match &wat {
        Wat::Module(Module { kind: ModuleKind::Text(fields), .. }) => resolving_steps(fields),
        Wat::Component(Component { kind: ComponentKind::Text(fields), .. }) => {
            nested_steps(fields) + inserting_steps(text)
        }
        _ => 0,
    };
    if steps > STEPS_PER_BYTE * text.len().max(1 << 20) {
        return Err(
            "its text nests too many blocks, uses too wide a type too often, or has too long a \
                    component, to be read in time; convert it to binary first, as with \
                    `wasm-tools parse`"
                .into(),
        );
    }
    wat.encode().map_err(explain)
}

/// The [`resolving_steps`] of all the modules in a component.
fn nested_steps(fields: &[ComponentField<'_>]) -> usize {
    let steps = fields.iter().map(|field| match field {
        ComponentField::CoreModule(CoreModule {
            kind: CoreModuleKind::Inline { fields }, ..
        }) => resolving_steps(fields),
        ComponentField::CoreModule(CoreModule {
            kind: CoreModuleKind::Import { ty: CoreTypeUse::Inline(ty), .. },
            ..
        }) => ty.decls.len().pow(2),
        ComponentField::Component(NestedComponent {
            kind: NestedComponentKind::Inline(fields),
            ..
        }) => nested_steps(fields),
        _ => 0,
    });
    steps.sum()
}

/// Estimates the work of a component outside its core modules. For each inline type or alias, the
/// parser moves all that follows in the same list.
fn inserting_steps(text: &str) -> usize {
    // For each open list, how many lists it has so far, or `None` within a core module.
    let (mut open, mut steps, mut last_word) = (vec![Some(0)], 0, "");
    for token in Lexer::new(text).iter(0).map_while(Result::ok) {
        let Some(items) = open.last_mut() else { break };
        match token.kind {
            TokenKind::LParen => {
                *items = items.map(|count| count + 1);
                steps += 2 * items.unwrap_or(0);
                let inner = items.and(Some(0));
                open.push(inner);
                last_word = "";
            }
            TokenKind::RParen => _ = open.pop(),
            TokenKind::Keyword => {
                let word = token.keyword(text);
                items.take_if(|_| (last_word, word) == ("core", "module"));
                last_word = word;
            }
            _ => {}
        }
    }
    steps
}

/// Estimates the work that grows faster than the text. The parser searches all open blocks for each
/// label, and copies a function type for each use of it.
fn resolving_steps(fields: &[ModuleField<'_>]) -> usize {
    use Instruction::*;

    let types = fields.iter().flat_map(|field| match field {
        ModuleField::Type(ty) => std::slice::from_ref(ty),
        ModuleField::Rec(group) => &group.types,
        _ => &[],
    });
    let widths = types.map(|ty| match &ty.def.kind {
        InnerTypeKind::Func(ty) => ty.params.len() + ty.results.len(),
        _ => 0,
    });
    let (mut copies, mut searches) = (0, 0);
    for field in fields {
        let function = match field {
            ModuleField::Func(function) => function,
            ModuleField::Import(_) | ModuleField::Tag(_) => {
                copies += COPY;
                continue;
            }
            _ => continue,
        };
        copies += if function.ty.index.is_some() { KEPT_COPY } else { 0 };
        let FuncKind::Inline { expression, .. } = &function.kind else { continue };
        let mut depth = 0_usize;
        for instruction in &expression.instrs {
            searches += depth * labels_to_find(instruction);
            let ty = match instruction {
                Block(block) | Loop(block) | If(block) | Try(block) => Some(&block.ty),
                TryTable(table) => Some(&table.block.ty),
                _ => None,
            };
            depth = (depth + usize::from(ty.is_some()))
                .saturating_sub(matches!(instruction, End(_) | Delegate(_)).into());
            let is_call = matches!(instruction, CallIndirect(_) | ReturnCallIndirect(_));
            copies += if is_call || ty.is_some_and(|ty| ty.index.is_some()) { COPY } else { 0 };
        }
    }
    searches + copies * widths.max().unwrap_or(0)
}

/// At most how many labels the parser has to search for in this instruction.
fn labels_to_find(instruction: &Instruction<'_>) -> usize {
    use Instruction::*;

    let is_name = |label: &Index<'_>| matches!(label, Index::Id(_));
    match instruction {
        Br(label) | BrIf(label) | BrOnNull(label) | BrOnNonNull(label) => is_name(label).into(),
        Rethrow(label) | Delegate(label) => is_name(label).into(),
        BrTable(table) => {
            table.labels.iter().chain([&table.default]).filter(|it| is_name(it)).count()
        }
        TryTable(table) => table.catches.len(),
        Resume(resume) => resume.table.handlers.len(),
        ResumeThrow(resume) => resume.table.handlers.len(),
        ResumeThrowRef(resume) => resume.table.handlers.len(),
        BrOnCast(_) | BrOnCastFail(_) | BrOnCastDescEq(_) | BrOnCastDescEqFail(_) => 1,
        _ => 0,
    }
}
