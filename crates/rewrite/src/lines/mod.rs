//! The files and lines of a module's code, for backtraces.
//!
//! DWARF gives them by offsets, which the passes change. So before the passes, [`Marks`] puts a few
//! instructions that do nothing wherever the line changes. After them it takes those out, and
//! writes where they were to a [section](crate::reserved::LINES_SECTION). Wasmtime could read DWARF
//! itself, but would parse it again for each frame.
//!
//! A fused component and a snapshot have no DWARF. They keep the marks in their code, and what those
//! stand for in [another section](crate::reserved::MARKS_SECTION).
//!
//! The first section has the number of rows, the rows, and then the files' paths with a NUL after each. A
//! row is a function, an offset in its body, where a path starts, and a line. Each number has 32
//! bits. The line 0 stands for none.

mod dwarf;

use serde::{Deserialize, Serialize};
use wasm_encoder::InstructionSink;
use wasmparser::{Operator, Parser, Payload};

use self::dwarf::{Location, Rows};
use crate::error::Result;
use crate::module::{Module, Original, len};
use crate::reserved;

type Row = [[u8; 4]; 4];

/// How many instructions a mark has.
const MARK_LEN: usize = 3;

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

/// What the marks in a module stand for, by the number in each. Snapshots store it, as postcard
/// encodes it.
#[derive(Default, Serialize, Deserialize)]
pub struct Marks {
    locations: Vec<Location>,
    paths: Vec<u8>,
}

/// Marks the code of `module`, which has just been parsed from `wasm`, if that has DWARF.
pub(crate) fn mark(wasm: &[u8], module: &mut Module) {
    let mut marks = Marks::default();
    if !module.custom.contains_key(reserved::MARKS_SECTION)
        && let Some(bodies) = marks.add(wasm)
    {
        module.bodies = bodies;
        module.custom.extend(marks.section().map(|section| (reserved::MARKS_SECTION, section)));
    }
}

/// Replaces any marks with the section of lines.
pub(crate) fn collect(module: &mut Module) -> Result<()> {
    let section = module.custom.remove(reserved::MARKS_SECTION);
    let marks = section.and_then(|section| postcard::from_bytes::<Marks>(&section).ok());
    marks.map_or(Ok(()), |marks| marks.collect(module))
}

/// The last mark in `code`, which gives the line of what follows it.
pub(crate) fn last_mark<'a, 'b>(code: &'a [Original<'b>]) -> &'a [Original<'b>] {
    code.windows(MARK_LEN).rfind(|it| number_of(it).is_some()).unwrap_or_default()
}

/// The number in these instructions, if they are a mark.
fn number_of(code: &[Original<'_>]) -> Option<usize> {
    use Operator::*;

    match code.first_chunk::<MARK_LEN>()?.each_ref().map(|it| &it.operator) {
        [Nop, I32Const { value }, Drop] => Some(value.cast_unsigned() as usize),
        _ => None,
    }
}

impl Marks {
    /// Returns the bodies of a module's functions with marks, unless it has no DWARF that can be read.
    pub fn add(&mut self, wasm: &[u8]) -> Option<Vec<Vec<u8>>> {
        let Rows { rows, paths } = Rows::read(wasm)?;
        let first_path = len(&self.paths);
        self.paths.extend(paths);
        let (mut rows, mut location) = (rows.into_iter().peekable(), Location::NONE);
        let (mut section, mut bodies) = (0, Vec::new());
        for payload in Parser::new(0).parse_all(wasm) {
            match payload.ok()? {
                Payload::CodeSectionStart { range, .. } => section = range.start,
                Payload::CodeSectionEntry(body) => {
                    let start = body.range().start - section;
                    bodies.push(self.add_to(body.as_bytes(), |offset| {
                        while let Some((_, next)) =
                            rows.next_if(|it| it.0 <= (start + offset) as u64)
                        {
                            location = Location { path: first_path + next.path, ..next };
                        }
                        location
                    })?);
                }
                _ => {}
            }
        }
        Some(bodies)
    }

    /// `locate` gets the offsets in the body in order.
    fn add_to(
        &mut self,
        body: &[u8],
        mut locate: impl FnMut(usize) -> Location,
    ) -> Option<Vec<u8>> {
        let (locals, originals) = Original::all(body).ok()?;
        let (mut code, mut marked) = (locals.to_vec(), None);
        let (mut offset, mut before) = (locals.len(), locals.len());
        for Original { operator, bytes } in originals {
            let location = locate(offset);
            offset += bytes.len();
            // Passes look for a constant just before its use, and a constant cannot trap.
            if let Operator::I32Const { .. } = operator {
                code.extend_from_slice(bytes);
                continue;
            } else if marked.replace(location) != Some(location) {
                let constants = code.split_off(before);
                InstructionSink::new(&mut code)
                    .nop()
                    .i32_const(len(&self.locations).cast_signed())
                    .drop();
                self.locations.push(location);
                code.extend(constants);
            }
            code.extend_from_slice(bytes);
            before = code.len();
        }
        Some(code)
    }

    /// The contents of the [section](reserved::MARKS_SECTION), if there are any marks.
    pub fn section(&self) -> Option<Vec<u8>> {
        (!self.locations.is_empty()).then(|| postcard::to_allocvec(self).expect("it is plain data"))
    }

    /// The location of the mark that `code` starts with, and the code after that.
    fn read<'a, 'b>(&self, code: &'a [Original<'b>]) -> Option<(Location, &'a [Original<'b>])> {
        let (mark, rest) = code.split_first_chunk::<MARK_LEN>()?;
        Some((*self.locations.get(number_of(mark)?)?, rest))
    }

    fn collect(self, module: &mut Module) -> Result<()> {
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
