//! The files and lines of a module's code, for backtraces.
//!
//! DWARF gives them by offsets, which the passes change. So before the passes, `mark` puts a few
//! instructions that do nothing wherever the line changes. After them `collect` takes those out, and
//! writes where they were to a [section](crate::reserved::LINES_SECTION). Wasmtime could read DWARF
//! itself, but would parse it again for each frame, whenever a guest exits.
//!
//! That section has the number of rows, the rows, and then the files' paths with a NUL after each. A
//! row is a function, an offset in its body, where a path starts, and a line. Each number has 32
//! bits. The line 0 stands for none.

mod dwarf;

use wasm_encoder::InstructionSink;
use wasmparser::{Operator, Parser, Payload};

use self::dwarf::{Location, Rows};
use crate::error::{OrInvalid, Result};
use crate::module::{Module, Original, len};
use crate::reserved;

type Row = [[u8; 4]; 4];

/// The file and the line of the code at `offset` in a function's body, by a module's section.
pub fn find(section: &[u8], function: u32, offset: usize) -> Option<(&[u8], u32)> {
    let (count, rest) = section.split_first_chunk()?;
    let (rows, paths) =
        rest.split_at_checked(u32::from_le_bytes(*count) as usize * size_of::<Row>())?;
    let rows: &[Row] = rows.as_chunks().0.as_chunks().0;
    let numbers = |row: &Row| row.map(u32::from_le_bytes);
    let place = [function, offset.try_into().ok()?];
    let following = rows.partition_point(|row| numbers(row)[..2] <= place[..]);
    let [own, _, path, line] = numbers(rows[..following].last()?);
    let path = paths.get(path as usize..)?.split(|byte| *byte == 0).next()?;
    (own == function && line > 0).then_some((path, line))
}

/// What the marks in a module stand for, by the number in each.
pub(crate) struct Marks {
    locations: Vec<Location>,
    paths: Vec<u8>,
}

/// Marks the code of `module`, which has just been parsed from `wasm`. Does nothing unless that has
/// DWARF which can be read.
pub(crate) fn mark(wasm: &[u8], module: &mut Module) -> Result<Option<Marks>> {
    let Some(Rows { rows, paths }) = Rows::read(wasm) else { return Ok(None) };
    let (mut section, mut ends) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.or_invalid()? {
            Payload::CodeSectionStart { range, .. } => section = range.start,
            Payload::CodeSectionEntry(body) => ends.push((body.range().end - section) as u64),
            _ => {}
        }
    }
    let (mut locations, mut ends) = (Vec::new(), ends.into_iter());
    let mut remaining = rows.into_iter().peekable();
    let mut location = Location::NONE;
    module.redraft(
        |_| true,
        |body, draft| {
            let size: usize = body.iter().map(|it| it.bytes.len()).sum();
            let mut address = ends.next().expect("each body has been seen") - size as u64;
            let (mut marked, mut before) = (Location::NONE, 0);
            for Original { operator, bytes } in body {
                while let Some((_, next)) = remaining.next_if(|(start, _)| *start <= address) {
                    location = next;
                }
                address += bytes.len() as u64;
                // Passes look for a constant just before its use, and a constant cannot trap.
                if let Operator::I32Const { .. } = operator {
                    draft.code.extend_from_slice(bytes);
                    continue;
                } else if std::mem::replace(&mut marked, location) != location {
                    let constants = draft.code.split_off(before);
                    write_mark(&mut draft.sink(), len(&locations));
                    locations.push(location);
                    draft.code.extend(constants);
                }
                draft.code.extend_from_slice(bytes);
                before = draft.code.len();
            }
            Ok(())
        },
    )?;
    Ok(Some(Marks { locations, paths }))
}

fn write_mark(code: &mut InstructionSink<'_>, number: u32) {
    code.nop().i32_const(number.cast_signed()).drop();
}

impl Marks {
    /// The location of the mark that `code` starts with, and the code after that.
    fn read<'a, 'b>(&self, code: &'a [Original<'b>]) -> Option<(Location, &'a [Original<'b>])> {
        use Operator::*;

        let ([first, second, third], rest) = code.split_first_chunk()?;
        match [first, second, third].map(|it| &it.operator) {
            [Nop, I32Const { value }, Drop] => {
                Some((*self.locations.get(value.cast_unsigned() as usize)?, rest))
            }
            _ => None,
        }
    }

    /// Replaces the marks with the section.
    pub(crate) fn collect(self, module: &mut Module) -> Result<()> {
        let mut rows = Vec::new();
        for (function, body) in module.defined_functions().zip(&mut module.bodies) {
            let (locals, code) = Original::all(body)?;
            let (mut unmarked, mut rest) = (locals.to_vec(), &code[..]);
            while let Some((next, others)) = rest.split_first() {
                let mark = self.read(rest);
                match mark {
                    Some((Location { path, line }, _)) => {
                        rows.push([function, len(&unmarked), path, line].map(u32::to_le_bytes));
                    }
                    None => unmarked.extend_from_slice(next.bytes),
                }
                rest = mark.map_or(others, |(_, after)| after);
            }
            *body = unmarked;
        }
        let count = len(&rows).to_le_bytes();
        let section = [&count, rows.as_flattened().as_flattened(), &self.paths].concat();
        module.custom.insert(reserved::LINES_SECTION, section);
        Ok(())
    }
}
