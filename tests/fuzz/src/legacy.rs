//! Programs with the legacy exception instructions, which neither wasm-smith nor Wasmtime knows.

#[path = "../../../crates/rewrite/tests/legacy_model/mod.rs"]
mod model;

use arbitrary::{Result, Unstructured};
use thinwall::wasmtime::Val;

use self::model::Program;
use crate::behaviour::{OURS, Run, ending};
use crate::modules::rewriter;

/// Wasmtime validates what the passes make of a program, and it must return what the model says.
pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let ((engine, memories), rewriter) = (input.choose(&*OURS)?, rewriter(input)?);
    let Program { text, expected } = Program::generate(input)?;
    let rewritten = memories.compile_guest(engine, &wat::parse_str(&text).unwrap(), &rewriter);
    let (mut run, _) = Run::start(&rewritten.unwrap().into());
    assert_eq!(run.call("run", 0), Some(ending(Ok(vec![Val::I32(expected)]))), "{text}");
    Ok(())
}
