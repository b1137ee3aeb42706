//! A guest's address space as procfs shows it. No line names a file.

use std::ops::Range;

use thinwall_abi::consts::{PROT_EXEC, PROT_READ, PROT_WRITE};
use thinwall_os::lock;

use crate::mm::Mappings;
use crate::mm::regions::Mapping;

fn line(Range { start, end }: Range<u64>, mapping: Mapping) -> String {
    let [read, write, execute] = [(PROT_READ, 'r'), (PROT_WRITE, 'w'), (PROT_EXEC, 'x')]
        .map(|(bit, letter)| if mapping.protection & bit == 0 { '-' } else { letter });
    let sharing = if mapping.is_shared { 's' } else { 'p' };
    format!("{start:08x}-{end:08x} {read}{write}{execute}{sharing} 00000000 00:00 0 \n")
}

/// The addresses that a line of `smaps` starts with, if it is the first of a mapping.
fn range_of(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split_once(' ')?.0.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

impl Mappings {
    /// The contents of `maps`.
    pub(crate) fn describe(&self) -> String {
        let regions = &lock(&self.table).regions;
        regions.pieces(0..regions.end()).filter_map(|(at, state)| Some(line(at, state?))).collect()
    }

    /// The contents of `smaps`: those entries of the host's file that lie in the guest's memory.
    pub(crate) fn describe_usage(&self, hosts: &str) -> String {
        let table = lock(&self.table);
        let (mut text, mut is_guests) = (String::new(), false);
        for given in hosts.split_inclusive('\n') {
            if let Some(range) = range_of(given) {
                let [start, end] = [range.start, range.end]
                    .map(|address| address.saturating_sub(table.base).min(table.regions.end()));
                let first = table.regions.pieces(start..end).find_map(|(_, state)| state);
                is_guests = first.inspect(|mapping| text += &line(start..end, *mapping)).is_some();
            } else if is_guests {
                text += given;
            }
        }
        text
    }
}
