//! A module that would run for ever must be stopped, at any moment and soon.

use std::time::Duration;

use arbitrary::{Result, Unstructured};
use thinwall::Error;
use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{
    BlockType, CodeSection, ExportKind, ExportSection, Function, FunctionSection, TypeSection,
};

use crate::{RUNTIME, USELESS};

/// Far more CPU time than a stop may take, since this build is instrumented.
const OVERRUN: Duration = Duration::from_secs(1);

fn validate(wasm: &[u8]) -> wasmparser::types::Types {
    wasmparser::Validator::new_with_features(wasmparser::WasmFeatures::all())
        .validate_all(wasm)
        .unwrap()
}

fn generate(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let config = wasm_smith::Config {
        max_imports: 0,
        max_exports: 0,
        min_types: 1,
        min_funcs: 1,
        max_funcs: 8,
        max_memories: 2,
        max_instructions: 200,
        allow_start_export: false,
        memory64_enabled: false,
        wide_arithmetic_enabled: false,
        ..Default::default()
    };
    // Only without these can the generator keep a module from trapping.
    let config = match input.ratio(1, 4)? {
        true => wasm_smith::Config {
            disallow_traps: true,
            gc_enabled: false,
            threads_enabled: false,
            exceptions_enabled: false,
            ..config
        },
        false => config,
    };
    let (wasm, mut module) =
        (wasm_smith::Module::new(config, input)?.to_bytes(), wasm_encoder::Module::new());
    let types = validate(&wasm);
    let types = types.as_ref();
    let function = |index| types[types.core_function_at(index)].unwrap_func().clone();
    let functions = Vec::from_iter((0..types.function_count()).map(function));
    let mut endless = Endless { functions, types: types.core_type_count_in_module() };
    endless.parse_core_module(&mut module, wasmparser::Parser::new(0), &wasm).unwrap();
    if endless.functions.is_empty() {
        return Err(arbitrary::Error::IncorrectFormat);
    }
    let wasm = module.finish();
    validate(&wasm);
    Ok(wasm)
}

/// Adds a `_start` that calls the module's functions for ever, and catches what they throw.
struct Endless {
    functions: Vec<wasmparser::FuncType>,
    types: u32,
}

impl Endless {
    fn exports(&self) -> ExportSection {
        let mut exports = ExportSection::new();
        exports.export("_start", ExportKind::Func, self.functions.len().try_into().unwrap());
        exports
    }
}

type Reencoded = std::result::Result<(), reencode::Error>;

impl Reencode for Endless {
    type Error = std::convert::Infallible;

    fn parse_type_section(
        &mut self,
        to: &mut TypeSection,
        from: wasmparser::TypeSectionReader<'_>,
    ) -> Reencoded {
        reencode::utils::parse_type_section(self, to, from).map(|()| to.ty().function([], []))
    }

    fn parse_function_section(
        &mut self,
        to: &mut FunctionSection,
        from: wasmparser::FunctionSectionReader<'_>,
    ) -> Reencoded {
        reencode::utils::parse_function_section(self, to, from)
            .map(|()| _ = to.function(self.types))
    }

    fn parse_export_section(
        &mut self,
        to: &mut ExportSection,
        _: wasmparser::ExportSectionReader<'_>,
    ) -> Reencoded {
        *to = self.exports();
        Ok(())
    }

    fn intersperse_section_hook(
        &mut self,
        module: &mut wasm_encoder::Module,
        after: Option<wasm_encoder::SectionId>,
        before: Option<wasm_encoder::SectionId>,
    ) -> Reencoded {
        use wasm_encoder::SectionId::{Code, DataCount, Element, Export};

        let follows = |section| matches!(section, Some(Element | DataCount | Code));
        if follows(before) && !follows(after) && after != Some(Export) {
            module.section(&self.exports());
        }
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        to: &mut CodeSection,
        from: wasmparser::CodeSectionReader<'_>,
    ) -> Reencoded {
        reencode::utils::parse_code_section(self, to, from)?;
        // A local starts out as zero or null, which makes it an argument.
        let functions = (0..).zip(self.functions.clone());
        let is_plain = |ty: &wasmparser::ValType| {
            ty.as_reference_type().is_none_or(|it| it.is_nullable() && !it.is_concrete_type_ref())
        };
        let callable = Vec::from_iter(functions.filter(|(_, ty)| ty.params().iter().all(is_plain)));
        let locals =
            callable.iter().flat_map(|(_, ty)| ty.params()).map(|ty| (*ty).try_into().unwrap());
        let (mut start, mut local) = (Function::new_with_locals_types(locals), 0..);
        let mut code = start.instructions();
        code.loop_(BlockType::Empty);
        for (function, ty) in callable {
            code.block(BlockType::Empty)
                .try_table(BlockType::Empty, [wasm_encoder::Catch::All { label: 0 }]);
            local.by_ref().take(ty.params().len()).for_each(|local| _ = code.local_get(local));
            code.call(function).br(0).end().end();
        }
        code.br(0).end().end();
        to.function(&start);
        Ok(())
    }
}

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let timeout = Duration::from_micros(input.int_in_range(0..=3000)?);
    let program = match RUNTIME.load_bytes(generate(input)?) {
        Err(error @ Error::Engine { .. }) => panic!("{error}"),
        Err(_) => return USELESS,
        Ok(program) => program,
    };
    let status = match program.command().timeout(timeout).status() {
        Err(Error::Instantiate { .. }) => return USELESS,
        status => status.unwrap(),
    };
    assert!(status.usage().cpu_time() < timeout + OVERRUN, "{status:?}");
    match status.trap() {
        Some(_) => return USELESS,
        None => assert!(status.timed_out(), "{status}"),
    }
    Ok(())
}
