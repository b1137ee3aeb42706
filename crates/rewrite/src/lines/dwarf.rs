//! Reads the line tables of a module's DWARF.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{
    DebugLineOffset, Dwarf, EndianSlice, IncompleteLineProgram, LineProgramHeader, LittleEndian,
    SectionId,
};
use serde::{Deserialize, Serialize};

use crate::module::len;
use crate::validate::custom_sections;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// A line in a file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Location {
    /// An offset in [`Rows::paths`].
    pub(super) path: u32,
    pub(super) line: u32,
}

impl Location {
    pub(super) const NONE: Self = Self { path: 0, line: 0 };
}

/// The lines of all of a module's code.
#[derive(Default)]
pub(super) struct Rows {
    /// Each with the offset in the code section from which it holds, in that order.
    pub(super) rows: Vec<(u64, Location)>,
    /// Each followed by a NUL.
    pub(super) paths: Vec<u8>,
}

impl Rows {
    /// Returns `None` if the module has no lines, or if they are damaged. It is valid all the same.
    pub(super) fn read(wasm: &[u8]) -> Option<Self> {
        let sections: HashMap<_, _> = custom_sections(wasm).collect();
        let section = |id: SectionId| sections.get(id.name()).copied().unwrap_or_default();
        let dwarf = Dwarf::load(|id| gimli::Result::Ok(Reader::new(section(id), LittleEndian)));
        let dwarf = dwarf.ok()?;

        // The tables follow each other, so the units that they belong to need not be read.
        let (mut this, mut offset) = (Self::default(), 0);
        let mut budget = 2 * wasm.len() + (64 << 10);
        while offset < section(SectionId::DebugLine).len() {
            let table = dwarf.debug_line.program(DebugLineOffset(offset), 4, None, None).ok()?;
            let header = table.header();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            this.add_table(&dwarf, table, &mut budget)?;
        }
        // Where one sequence ends and another starts, the start counts.
        this.rows.sort_by_key(|&(address, location)| (address, location != Location::NONE));
        (!this.rows.is_empty()).then_some(this)
    }

    /// Files can share a long directory, so there is a `budget` for the bytes of their names.
    fn add_table<'a>(
        &mut self,
        dwarf: &Dwarf<Reader<'a>>,
        table: IncompleteLineProgram<Reader<'a>>,
        budget: &mut usize,
    ) -> Option<()> {
        let (mut rows, mut paths) = (table.rows(), HashMap::new());
        let mut is_linked = None;
        while let Some((header, row)) = rows.next_row().ok()? {
            let mut location = Location::NONE;
            if let Some(line) = row.line().filter(|_| !row.end_sequence()) {
                location.line = line.get().try_into().ok()?;
                location.path = *paths.entry(row.file_index()).or_insert(len(&self.paths));
                if location.path == len(&self.paths) {
                    let path = path(dwarf, header, row.file_index(), budget)?;
                    self.paths.extend(path.as_os_str().as_bytes().iter().chain(b"\0"));
                }
            }
            // Old linkers leave the lines of a function that they have removed at the address 0.
            if *is_linked.get_or_insert(row.address() > 0) {
                self.rows.push((row.address(), location));
            }
            is_linked.take_if(|_| row.end_sequence());
        }
        Some(())
    }
}

/// A file's path. One in the directory where it was compiled stays relative.
fn path<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    header: &LineProgramHeader<Reader<'a>>,
    index: u64,
    budget: &mut usize,
) -> Option<PathBuf> {
    let file = header.file(index)?;
    let directory = file.directory(header).filter(|_| file.directory_index() > 0);
    let names = directory.into_iter().chain([file.path_name()]);
    let read = |name| {
        let name = dwarf.attr_line_string(name).ok()?.slice();
        *budget = budget.checked_sub(name.len())?;
        Some(OsStr::from_bytes(name))
    };
    names.map(read).collect()
}
