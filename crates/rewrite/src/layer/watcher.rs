//! A module that tells the host about each call of a layer's functions.

use wasm_encoder::{
    CodeSection, EntityType, ExportKind, ExportSection, Function, FunctionSection, ImportSection,
    TypeSection, ValType,
};

/// The hooks, which are the first types and the first functions.
const ENTER: u32 = 0;
const LEAVE: u32 = 1;

/// It imports `enter(index: i32)`, `leave(result: i64)` and then functions with these
/// parameters and results, and exports a wrapper for each, in order. A result that is not one
/// `i32` is reported as `i64::MAX`.
pub fn module(signatures: &[(Vec<ValType>, Vec<ValType>)]) -> Vec<u8> {
    let (mut types, mut imports) = (TypeSection::new(), ImportSection::new());
    let hooks = [(vec![ValType::I32], vec![]), (vec![ValType::I64], vec![])];
    for (index, (params, results)) in (0..).zip(hooks.iter().chain(signatures)) {
        types.ty().function(params.iter().copied(), results.iter().copied());
        imports.import("", "", EntityType::Function(index));
    }

    let (mut functions, mut exports, mut bodies) =
        (FunctionSection::new(), ExportSection::new(), CodeSection::new());
    for (index, (params, results)) in (0..).zip(signatures) {
        let wrapped = LEAVE + 1 + index;
        functions.function(wrapped);
        exports.export(&index.to_string(), ExportKind::Func, imports.len() + index);

        let (mut body, mut local) = (Function::new([(1, ValType::I32)]), 0);
        let mut code = body.instructions();
        code.i32_const(index.cast_signed()).call(ENTER);
        for _ in params {
            code.local_get(local);
            local += 1;
        }
        match (code.call(wrapped), &results[..]) {
            (code, [ValType::I32]) => code.local_tee(local).local_get(local).i64_extend_i32_s(),
            (code, _) => code.i64_const(i64::MAX),
        };
        code.call(LEAVE).end();
        bodies.function(&body);
    }
    let mut module = wasm_encoder::Module::new();
    module.section(&types).section(&imports).section(&functions);
    module.section(&exports).section(&bodies);
    module.finish()
}
