//! `thinwall run --invoke`: calls an export with numbers from the command line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use thinwall::inspect::Item;
use thinwall::wasmtime::{FuncType, Val, ValType};
use thinwall::{Command, Output, Program, Stdio};

use crate::{interrupt, mounts};

/// The most exports that a message lists.
const MOST_LISTED: usize = 200;

/// An export, and arguments that fit its type.
pub(crate) struct ExportCall<'a> {
    pub(crate) name: &'a str,
    pub(crate) args: Vec<Val>,
}

impl<'a> ExportCall<'a> {
    /// Finds the export `name` of the program from `file`, and reads `words` as its parameters.
    pub(crate) fn new(
        program: &Program,
        file: &Path,
        name: &'a str,
        words: &[OsString],
    ) -> Result<Self> {
        let args = find(program, name).and_then(|(export, ty)| {
            arguments(&ty, words).with_context(|| format!("its type is {}", export.ty()))
        });
        let args = args.with_context(|| format!("cannot invoke {name:?} in {}", file.display()))?;
        Ok(Self { name, args })
    }

    /// Runs the guest with this process's streams, removes its scratches, and prints the results.
    pub(crate) fn run(&self, command: &mut Command, mounts: &mounts::Loaded<'_>) -> Result<Output> {
        command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).stderr(Stdio::inherit());
        // Hold signals back: the call has to return, to remove its scratch directories.
        let (output, results) = interrupt::defer(|| -> Result<_> {
            let _scratches = mounts.apply(command)?;
            Ok(command.invoke_export(self.name, &self.args, interrupt::kill_on_signal)?)
        })??;
        let results = results.iter().filter(|_| output.status.success());
        let lines = String::from_iter(results.map(|value| text(value) + "\n"));
        match io::stdout().write_all(lines.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context("cannot print the results")
            }
            _ => Ok(output),
        }
    }
}

fn find(program: &Program, name: &str) -> Result<(Item, FuncType)> {
    ensure!(!program.uses_linux(), "a Linux guest runs only as a command; leave out --invoke");
    let exports = program.exports();
    ensure!(
        exports.iter().all(|export| export.core_type().is_some()),
        "it is a component, and --invoke passes only a core module's numbers; call it from Rust, \
         with `Instance::call_typed`"
    );
    let functions = exports.into_iter().filter_map(|export| {
        let ty = export.core_type()?.func()?.clone();
        Some((export, ty))
    });
    let (mut found, others): (Vec<_>, Vec<_>) = functions.partition(|(it, _)| it.name() == name);
    found.pop().with_context(|| {
        let listed =
            others.iter().take(MOST_LISTED).map(|(it, _)| format!("\n  {it}: {}", it.ty()));
        let listed = String::from_iter(listed);
        match others.len().saturating_sub(MOST_LISTED) {
            _ if others.is_empty() => "it exports no functions".into(),
            0 => format!("it exports only these functions:{listed}"),
            more => format!("it exports only these functions:{listed}\n  and {more} more"),
        }
    })
}

fn arguments(ty: &FuncType, words: &[OsString]) -> Result<Vec<Val>> {
    if ty.params().chain(ty.results()).any(|ty| ty.is_ref()) {
        bail!("only numbers and vectors can be passed");
    }
    let (expected, given) = (ty.params().len(), words.len());
    let plural = if expected == 1 { "" } else { "s" };
    ensure!(expected == given, "give it {expected} argument{plural} after the file, not {given}");
    let argument = |(ty, word): (ValType, &OsString)| {
        let value = word.to_str().and_then(|word| parse(&ty, word));
        value.with_context(|| format!("{word:?} is not a number of the type {ty}"))
    };
    ty.params().zip(words).map(argument).collect()
}

fn parse(ty: &ValType, word: &str) -> Option<Val> {
    Some(match ty {
        ValType::I32 => Val::I32(u32::try_from(integer(word, 32)?).ok()?.cast_signed()),
        ValType::I64 => Val::I64(u64::try_from(integer(word, 64)?).ok()?.cast_signed()),
        ValType::F32 => word.parse::<f32>().ok()?.into(),
        ValType::F64 => word.parse::<f64>().ok()?.into(),
        ValType::V128 => Val::V128(integer(word, 128)?.into()),
        ValType::Ref(_) => return None,
    })
}

/// Reads an integer in decimal, or in hexadecimal after `0x`. A negative one becomes its two's
/// complement in this many bits.
fn integer(word: &str, bits: u32) -> Option<u128> {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let magnitude = match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hexadecimal) => u128::from_str_radix(hexadecimal, 16).ok()?,
        None => digits.parse().ok()?,
    };
    if digits == word {
        return Some(magnitude);
    }
    (magnitude <= 1 << (bits - 1)).then(|| magnitude.wrapping_neg() & (u128::MAX >> (128 - bits)))
}

fn text(value: &Val) -> String {
    match *value {
        Val::I32(number) => number.to_string(),
        Val::I64(number) => number.to_string(),
        Val::F32(bits) => f32::from_bits(bits).to_string(),
        Val::F64(bits) => f64::from_bits(bits).to_string(),
        Val::V128(vector) => vector.as_u128().to_string(),
        _ => unreachable!("a function that returns a reference is not called"),
    }
}
