//! Random modules, and whether the passes leave them valid.

use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::rewrite::Rewriter;
use thinwall::rewrite::internal::Plan;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ConstExpr, DataCountSection, DataSection, RawSection};
use wasmparser::{Parser, Payload, Validator, WasmFeatures};

use crate::USELESS;

/// Those that set off the repairs.
static IMPORTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let text = r#"(module
        (import "wali" "SYS_getpid" (func (result i64)))
        (import "wali" "SYS_close" (func (param i32) (result i32)))
        (import "wali" "SYS_sync" (func))
        (import "wali" "SYS_rt_sigaction" (func (param i32 i32 i32 i32) (result i64)))
        (import "wali" "__init" (func (result i32)))
        (import "wali" "__wasm_thread_spawn" (func (param i32 i32) (result i32)))
        (import "wali" "setjmp" (func (param i32) (result i32)))
        (import "wali" "sigsetjmp" (func (param i32 i32) (result i32)))
        (import "wali" "longjmp" (func (param i32 i32))))"#;
    wat::parse_str(text).unwrap()
});

/// For small modules that give the same results each time, and export all that they have.
pub(crate) fn config(input: &mut Unstructured<'_>) -> Result<wasm_smith::Config> {
    let config = wasm_smith::Config {
        available_imports: Some(IMPORTS.clone()),
        max_imports: input.int_in_range(0..=9)?,
        export_everything: true,
        min_types: 1,
        min_funcs: 2,
        max_funcs: 12,
        min_memories: 1,
        max_memories: input.int_in_range(1..=2)?,
        max_memory32_bytes: 1 << 20,
        memory_max_size_required: true,
        max_tables: 2,
        max_table_elements: 100,
        table_max_size_required: true,
        max_instructions: 300,
        canonicalize_nans: true,
        disallow_traps: input.ratio(1, 3)?,
        gc_enabled: input.ratio(1, 4)?,
        threads_enabled: input.arbitrary()?,
        simd_enabled: input.arbitrary()?,
        allow_start_export: input.ratio(1, 4)?,
        relaxed_simd_enabled: false,
        memory64_enabled: false,
        wide_arithmetic_enabled: false,
        ..Default::default()
    };
    // The generator cannot keep these from trapping.
    Ok(match config.disallow_traps {
        true => wasm_smith::Config {
            gc_enabled: false,
            threads_enabled: false,
            exceptions_enabled: false,
            ..config
        },
        false => config,
    })
}

/// A valid module of that [`config`] that ends.
pub(crate) fn generate(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let has_image = input.ratio(1, 8)?;
    let mut module = wasm_smith::Module::new(config(input)?, input)?;
    module.ensure_termination(500).map_err(|_| arbitrary::Error::IncorrectFormat)?;
    Ok(if has_image { with_large_segment(&module.to_bytes()) } else { module.to_bytes() })
}

/// The generator's segments are too small to become an image.
fn with_large_segment(wasm: &[u8]) -> Vec<u8> {
    let mut module = wasm_encoder::Module::new();
    for payload in Parser::new(0).parse_all(wasm).map(|it| it.unwrap()) {
        match payload {
            Payload::DataCountSection { count, .. } if count > 0 => {
                _ = module.section(&DataCountSection { count: count + 1 })
            }
            Payload::DataSection(segments) if segments.count() > 0 => {
                let mut data = DataSection::new();
                RoundtripReencoder.parse_data_section(&mut data, segments).unwrap();
                module.section(data.active(0, &ConstExpr::i32_const(100), vec![7; 70_000]));
            }
            other => other
                .as_section()
                .into_iter()
                .for_each(|(id, range)| _ = module.section(&RawSection { id, data: &wasm[range] })),
        }
    }
    module.finish()
}

pub(crate) fn rewriter(input: &mut Unstructured<'_>) -> Result<Rewriter> {
    let [interruptible, adapt_casts, signals] = input.arbitrary()?;
    Ok(Rewriter::new()
        .interruptible(interruptible)
        .adapt_casts(adapt_casts)
        .signals(signals)
        .snapshots(true)
        .clone())
}

/// An input that starts as a module does is taken as one. That brings names, and what is not valid.
pub(crate) fn passes(input: &mut Unstructured<'_>) -> Result<()> {
    let is_raw = input.peek_bytes(4) == Some(b"\0asm");
    let (mut rewriter, clamp, wasm) = match is_raw {
        true => (
            Rewriter::new().signals(true).snapshots(true).lines(true).clone(),
            input.len().is_multiple_of(2),
            input.bytes(input.len())?.into(),
        ),
        false => (rewriter(input)?, input.arbitrary()?, generate(input)?),
    };
    let plan = Plan { guest: Some(rewriter.threads(true).functions(true)), clamp, image: true };
    match plan.apply(&wasm) {
        Ok((rewritten, _)) => {
            let mut validator =
                Validator::new_with_features(WasmFeatures::WASM3 | WasmFeatures::CUSTOM_PAGE_SIZES);
            validator.validate_all(&rewritten).map(drop).expect("the passes have broken a module");
            Ok(())
        }
        Err(error) if is_raw || is_documented(&error.to_string()) => USELESS,
        Err(error) => panic!("a valid module is refused: {error}"),
    }
}

pub(crate) fn is_documented(refusal: &str) -> bool {
    ["its use of setjmp", "reserved for Thinwall", "too long to instantiate"]
        .iter()
        .any(|reason| refusal.contains(reason))
}
