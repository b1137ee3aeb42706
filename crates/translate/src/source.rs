//! Puts together the source of a crate: the [runtime](crate::runtime), and the module's functions,
//! globals, tables and segments.

use std::collections::BTreeSet;

use wasmparser::{DataKind, FuncType, ValType};

use crate::error::{Result, refuse};
use crate::function::{self, Needs};
use crate::module::{self, Module};
use crate::recursion::stack_tests;
use crate::syntax::{self, Accesses, Dialect, list, names, push_line, type_name};

/// The functions are spread over this many modules, which rustc compiles in parallel.
pub(crate) const PARTS: usize = 16;

/// How many elements `table.grow` can add to a table. Its room is set aside from the start.
const TABLE_GROWTH: u64 = 4096;

/// The source of the functions may be this many times as large as the module.
const MOST_GROWTH: usize = 100;

/// Rust would find much to say about generated code.
const LINTS: &str = "#![allow(warnings, arithmetic_overflow, clippy::all)]";

/// What an output adds to the source.
pub(crate) struct Glue {
    /// The start of the crate's root.
    pub(crate) root: String,
    /// Safe items beside the module's functions. They include `f0` and so on, for its imports.
    pub(crate) guest: String,
}

/// A module of the source.
pub(crate) fn inline_module(name: &str, contents: &str) -> String {
    format!("mod {name} {{\n{contents}}}\n")
}

impl Module<'_> {
    pub(crate) fn source(&self, dialect: Dialect, glue: &Glue) -> Result<String> {
        let mut needs = Needs::default();
        let functions = self.function_items(dialect, &mut needs)?;
        let memory = match dialect.accesses {
            Accesses::Unchecked => include_str!("runtime/unchecked.rs"),
            _ => include_str!("runtime/checked.rs"),
        };
        let portable = inline_module("cpu", include_str!("runtime/portable.rs"));
        let cpu = match dialect.is_package {
            true => portable,
            false => format!(
                "cfg_select! {{ any(all(target_arch = \"x86_64\", target_feature = \"sse2\"), \
                 all(target_arch = \"aarch64\", target_feature = \"neon\", target_endian = \"little\")) \
                 => {{ {} }} _ => {{ {portable} }} }}\n",
                inline_module("cpu", include_str!("runtime/hardware.rs"))
            ),
        };
        let guest = [
            "#![forbid(unsafe_code)]\n",
            "use crate::{Context, Outcome, Trap, cpu::*, memory::*, ok, trap};\n",
            "pub use {bulk::*, scalars::*};\n",
            &inline_module("bulk", include_str!("runtime/bulk.rs")),
            &inline_module("scalars", include_str!("runtime/scalars.rs")),
            // These take rustc as long as a small module does.
            &match needs.vectors {
                true => {
                    inline_module("vectors", include_str!("runtime/vectors.rs"))
                        + "use vectors::*;\n"
                }
                false => String::new(),
            },
            &self.constants(dialect),
            &self.tables(dialect, &needs),
            &self.state(dialect, &needs)?,
            &glue.guest,
            &functions,
        ];
        let safety = if dialect.is_package { "#![forbid(unsafe_code)]\n" } else { "" };
        Ok([
            &format!("#![no_std]\n{safety}{LINTS}\n"),
            include_str!("runtime/macros.rs"),
            &glue.root,
            &inline_module("trap", include_str!("trap.rs")),
            &cpu,
            &inline_module("memory", memory),
            &inline_module("guest", &guest.concat()),
        ]
        .concat())
    }

    /// The functions, in parts of equal size. Neighbours stay together, since they call each other.
    fn function_items(&self, dialect: Dialect, needs: &mut Needs) -> Result<String> {
        let indices = || (0..).skip(self.imports.len());
        let (mut bodies, mut total) = (Vec::new(), 0);
        for code in indices().zip(&self.bodies) {
            let room = (MOST_GROWTH * self.len.max(10_000)).saturating_sub(total);
            let body = function::translate(self, dialect, code, needs, room)?;
            total +=
                body.statements.len() + dialect.signature(self.function_type(code.0), "").len();
            bodies.push(body);
        }
        let tests = stack_tests(&bodies, self.imports.len());
        let (mut parts, mut written) = (vec![String::new(); PARTS], 0);
        for ((index, body), tests_stack) in indices().zip(&bodies).zip(tests) {
            let part = &mut parts[written * PARTS / total];
            written += body.statements.len();
            let signature = dialect.signature(self.function_type(index), "mut ");
            push_line!(part, "pub fn f{index}{signature} {{");
            if tests_stack {
                push_line!(part, "check_stack(c){};", dialect.attempt());
            }
            push_line!(part, "{}}}", body.statements);
        }
        let module =
            |(n, part)| format!("use part{n}::*;\nmod part{n} {{\nuse super::*;\n{part}}}\n");
        Ok(parts.iter().enumerate().map(module).collect())
    }

    fn constants(&self, dialect: Dialect) -> String {
        let pages = self.memory.map_or((0, 0), |it| (it.initial, it.maximum.unwrap_or(1 << 16)));
        format!(
            "/// The pages of 64 KiB that the memory starts with.\npub const INITIAL_PAGES: u32 = {};\n\
             /// The pages that the module lets it grow to.\npub const MAX_PAGES: u32 = {};\n\
             pub const IS_HARDENED: bool = {};\n",
            pages.0,
            pages.1,
            dialect.accesses == Accesses::Hardened
        )
    }

    /// The type of a `funcref`, each table's initial elements, and a function for each kind of
    /// `call_indirect`.
    fn tables(&self, dialect: Dialect, needs: &Needs) -> String {
        let called = needs.indirect_calls.iter().map(|(_, ty)| *ty);
        let types = self.functions.iter().map(|ty| self.canonical[*ty as usize]).chain(called);
        let variant = |ty| format!("T{ty}(fn{})", dialect.signature(&self.types[ty as usize], ""));
        let variants = list(BTreeSet::from_iter(types).into_iter().map(variant));
        let mut source =
            format!("#[derive(Clone, Copy)]\npub enum Function {{ Null, Outside, {variants} }}\n");
        for (index, table) in self.tables.iter().enumerate() {
            let (len, elements) = (table.initial.len() + 1, self.references(&table.initial));
            push_line!(
                source,
                "static TABLE{index}: [Function; {len}] = [{elements} Function::Outside];"
            );
        }
        for &(table, index) in &needs.indirect_calls {
            let ty = &self.types[index as usize];
            let with_index =
                FuncType::new([ty.params(), &[ValType::I32]].concat(), ty.results().to_vec());
            let slots = match needs.tables.contains_key(&table) {
                true => format!("c.state.table{table}.slots"),
                false => format!("TABLE{table}"),
            };
            push_line!(
                source,
                "#[inline(always)]\nfn call{table}_{index}{} {{ match element(&{slots}, l{}) {{ \
                 &Function::T{index}(f) => {}, other => cannot_call(other) }} }}",
                dialect.signature(&with_index, ""),
                ty.params().len(),
                dialect.call("f", list(names('l', ty.params().len())))
            );
        }
        source
    }

    fn references(&self, functions: &[Option<u32>]) -> String {
        functions.iter().map(|function| self.reference(*function) + ",\n").collect()
    }

    /// The struct with all that an instance can change, besides its memory.
    fn state(&self, dialect: Dialect, needs: &Needs) -> Result<String> {
        let mut fields: Vec<(String, String, String)> = Vec::new();
        for (index, (ty, value)) in self.globals.iter().enumerate().filter(|it| it.1.0.mutable) {
            let value = self.constant(value).expect("a global starts with a constant");
            fields.push((format!("g{index}"), type_name(ty.content_type).into(), value));
        }
        let mut slots = 0;
        for (&index, &grows) in &needs.tables {
            let ty = self.tables[index as usize].ty;
            let room =
                (ty.initial + TABLE_GROWTH * u64::from(grows)).min(ty.maximum.unwrap_or(u64::MAX));
            slots += room;
            let value = format!("Table::new(&TABLE{index})");
            fields.push((format!("table{index}"), format!("Table<{}>", room + 1), value));
        }
        if slots > dialect.most_slots() {
            refuse!(
                "the tables that its instructions can change need room for more than {} elements",
                dialect.most_slots()
            );
        }
        for &index in &needs.elements {
            let value =
                format!("const {{ &[{}] }}", self.references(&self.elements[index as usize]));
            fields.push((format!("elements{index}"), "&'static [Function]".into(), value));
        }
        for &index in &needs.data {
            let data = &self.data[index as usize];
            let value =
                syntax::bytes(if let DataKind::Passive = data.kind { data.data } else { &[] });
            fields.push((format!("data{index}"), "&'static [u8]".into(), value));
        }
        Ok(format!(
            "pub struct State {{ {} }}\nimpl State {{ pub fn new() -> Self {{ Self {{ {} }} }} }}\n",
            list(fields.iter().map(|(name, ty, _)| format!("{name}: {ty}"))),
            list(fields.iter().map(|(name, _, value)| format!("{name}: {value}"))),
        ))
    }

    /// The function that applies the active data segments and runs the start function, for an
    /// output that has no stub to do so.
    pub(crate) fn initialize(&self, dialect: Dialect) -> Result<String> {
        let mut source = "static DATA: &[(u32, &[u8])] = &[\n".to_owned();
        for data in &self.data {
            if let DataKind::Active { offset_expr, .. } = &data.kind {
                push_line!(
                    source,
                    "({}, {}),",
                    module::offset(offset_expr)?,
                    syntax::bytes(data.data)
                );
            }
        }
        let start = self.start.map(|start| dialect.call(format_args!("f{start}"), ""));
        push_line!(
            source,
            "];\npub fn initialize(c: &mut Context) -> Outcome<()> {{\n\
             for (to, data) in DATA {{ attempt!(memory_init(c, data, *to, 0, data.len() as u32)); }}\n\
             {} {} }}",
            dialect.enter(),
            start.as_deref().unwrap_or("ok(())")
        );
        Ok(source)
    }
}
