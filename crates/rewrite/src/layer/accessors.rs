//! Lets a Wasm layer reach the memory of its guest.
//!
//! The guest imports the layer's functions, so the layer is instantiated first
//! and cannot import the guest's memory. It imports *accessors* instead. Here
//! each call of one becomes a call through a slot of the layer's table. A third
//! module, which imports both memories, fills those slots when it is
//! instantiated. Until then they hold what the layer imported.

use wasm_encoder::ValType::{I32, I64};
use wasm_encoder::{
    CodeSection, ConstExpr, ElementSection, Elements, Encode, ExportKind, Function,
    FunctionSection, ImportSection, InstructionSink, MemArg, MemoryType, RefType, SectionId,
    TableType, TypeSection, ValType,
};
use wasmparser::{BinaryReader, Operator, TableInit, TableSectionReader};

use crate::error::{Error, OrInvalid, Result};
use crate::module::{Edit, Module};
use crate::reserved::{ACCESSORS, LAYER_TABLE};

const GUEST: u32 = 0;
const LAYER: u32 = 1;

struct Accessor {
    name: &'static str,
    params: &'static [ValType],
    results: &'static [ValType],
    /// What it does once its parameters are on the stack.
    code: for<'a, 'b> fn(&'a mut InstructionSink<'b>) -> &'a mut InstructionSink<'b>,
}

const ANYWHERE: MemArg = MemArg { offset: 0, align: 0, memory_index: GUEST };

const ALL: [Accessor; 6] = [
    Accessor {
        name: "size",
        params: &[],
        results: &[I64],
        code: |code| code.memory_size(GUEST).i64_extend_i32_u().i64_const(16).i64_shl(),
    },
    Accessor { name: "load64", params: &[I32], results: &[I64], code: |c| c.i64_load(ANYWHERE) },
    Accessor { name: "store32", params: &[I32; 2], results: &[], code: |c| c.i32_store(ANYWHERE) },
    Accessor {
        name: "store64",
        params: &[I32, I64],
        results: &[],
        code: |c| c.i64_store(ANYWHERE),
    },
    Accessor {
        name: "copy_in",
        params: &[I32; 3],
        results: &[],
        code: |code| code.memory_copy(LAYER, GUEST),
    },
    Accessor {
        name: "copy_out",
        params: &[I32; 3],
        results: &[],
        code: |code| code.memory_copy(GUEST, LAYER),
    },
];

/// The accessor that is one of the guest's own functions. Its slot comes before the others.
const ALLOC: Accessor = Accessor { name: "alloc", params: &[I32; 2], results: &[I32], code: |c| c };

/// How many slots the accessors take at the end of the layer's table, the first being that of
/// `alloc`.
pub const SLOTS: u64 = 1 + ALL.len() as u64;

/// Makes a layer call its accessors through its table.
pub(super) fn redirect(module: &mut Module) -> Result<()> {
    let first = extend_table(module)?;
    module.add_export(LAYER_TABLE, ExportKind::Table, 0);

    // By function index: the slot, and the type.
    let mut redirected = vec![None; module.imported_functions.len()];
    for (function, (from, name)) in (0..).zip(module.imported_functions.clone()) {
        if from == ACCESSORS {
            let slot = slot_of(module, function, &name, first)?;
            redirected[function as usize] = Some((slot, module.type_index(function)));
            module.add_element(slot, function);
        }
    }
    module.edit_code(
        |_| true,
        |operator, code| {
            let (&Operator::Call { function_index } | &Operator::ReturnCall { function_index }) =
                operator
            else {
                return Edit::Keep;
            };
            let Some(&Some((slot, ty))) = redirected.get(function_index as usize) else {
                return Edit::Keep;
            };
            match operator {
                Operator::Call { .. } => code.i32_const(slot).call_indirect(0, ty),
                _ => code.i32_const(slot).return_call_indirect(0, ty),
            };
            Edit::Replace
        },
    )
}

fn slot_of(module: &Module, function: u32, name: &str, first: i32) -> Result<i32> {
    let is = |declared: &[wasmparser::ValType], expected: &[ValType]| {
        declared.iter().map(|ty| ValType::try_from(*ty).ok()).eq(expected.iter().copied().map(Some))
    };
    let fits = |accessor: &Accessor| {
        accessor.name == name
            && module.function_type(function).is_some_and(|ty| {
                is(ty.params(), accessor.params) && is(ty.results(), accessor.results)
            })
    };
    (first..)
        .zip([&ALLOC].into_iter().chain(&ALL))
        .find_map(|(slot, accessor)| fits(accessor).then_some(slot))
        .ok_or_else(|| Error::invalid(format!("there is no accessor {name:?} of that type")))
}

/// Adds the slots, and returns the first. A second table would be simpler, but
/// Wasmtime's pooling allocator allows a module only one by default.
fn extend_table(module: &mut Module) -> Result<i32> {
    let unsuitable = || Error::invalid("a layer may have only one table, of functions");
    let contents = module.section_contents(SectionId::Table).unwrap_or_else(|| vec![0]);
    let tables = TableSectionReader::new(BinaryReader::new(&contents, 0)).or_invalid()?;
    let (used, maximum) = match tables.into_iter().collect::<Result<Vec<_>, _>>().or_invalid()?[..]
    {
        [] => (0, Some(0)),
        [wasmparser::Table { ty, init: TableInit::RefNull }]
            if ty.element_type == wasmparser::RefType::FUNCREF =>
        {
            (ty.initial, ty.maximum)
        }
        _ => return Err(unsuitable()),
    };
    let first = i32::try_from(used + SLOTS).and(i32::try_from(used)).map_err(|_| unsuitable())?;
    let mut contents = vec![1];
    table(used + SLOTS, maximum.map(|maximum| maximum + SLOTS)).encode(&mut contents);
    module.replace_section(SectionId::Table, &contents).map(|()| first)
}

fn table(minimum: u64, maximum: Option<u64>) -> TableType {
    TableType { element_type: RefType::FUNCREF, table64: false, minimum, maximum, shared: false }
}

/// The module that fills the last slots of a table of this size. It imports the
/// guest's memory, the layer's memory and the layer's table, in that order.
pub fn module(table_size: u64) -> Vec<u8> {
    let memory = MemoryType {
        minimum: 0,
        maximum: None,
        memory64: false,
        shared: false,
        page_size_log2: None,
    };
    let mut imports = ImportSection::new();
    imports.import("guest", "memory", memory);
    imports.import("layer", "memory", memory);
    imports.import("layer", "table", table(table_size, None));

    let (mut types, mut functions, mut bodies) =
        (TypeSection::new(), FunctionSection::new(), CodeSection::new());
    for (index, accessor) in (0..).zip(&ALL) {
        types.ty().function(accessor.params.iter().copied(), accessor.results.iter().copied());
        functions.function(index);
        let mut body = Function::new([]);
        let mut code = body.instructions();
        for (param, _) in (0..).zip(accessor.params) {
            code.local_get(param);
        }
        (accessor.code)(&mut code).end();
        bodies.function(&body);
    }
    let first = i32::try_from(table_size - SLOTS + 1).expect("`redirect` has checked the size");
    let all: Vec<u32> = (0..functions.len()).collect();
    let mut elements = ElementSection::new();
    elements.active(None, &ConstExpr::i32_const(first), Elements::Functions(all.into()));

    let mut module = wasm_encoder::Module::new();
    module.section(&types).section(&imports).section(&functions);
    module.section(&elements).section(&bodies);
    module.finish()
}
