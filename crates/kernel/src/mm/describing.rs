//! A guest's address space as procfs shows it. No line names a file.

use std::ops::Range;

use thinwall_abi::consts::{PROT_EXEC, PROT_READ, PROT_WRITE};
use thinwall_os::lock;

use crate::mm::regions::Mapping;
use crate::mm::{Mappings, Table};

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

/// An entry of `smaps`. Its last field has its flags.
struct Entry<'a> {
    range: Range<u64>,
    fields: Vec<Field<'a>>,
}

enum Field<'a> {
    /// An amount of memory, in KiB.
    Size(&'a str, u64),
    Other(&'a str),
}

impl Entry<'_> {
    fn is_locked(&self) -> bool {
        matches!(self.fields.last(), Some(Field::Other(flags)) if flags.contains(" lo "))
    }

    fn add(&mut self, fields: &[Field<'_>]) {
        for pair in self.fields.iter_mut().zip(fields) {
            if let (Field::Size(_, sum), Field::Size(_, size)) = pair {
                *sum += size;
            }
        }
    }
}

fn parse(smaps: &str) -> Vec<Entry<'_>> {
    let mut entries = Vec::new();
    for line in smaps.lines() {
        let size = line.split_once(':').and_then(|(name, value)| {
            let size = value.strip_suffix("kB")?.trim().parse().ok()?;
            (!name.ends_with("PageSize")).then_some(Field::Size(name, size))
        });
        match (range_of(line), entries.last_mut()) {
            (Some(range), _) => entries.push(Entry { range, fields: Vec::new() }),
            (None, Some(last)) => last.fields.push(size.unwrap_or(Field::Other(line))),
            (None, None) => {}
        }
    }
    entries
}

impl Mappings {
    /// The contents of `maps`.
    pub(crate) fn describe(&self) -> String {
        let regions = &lock(&self.table).regions;
        regions.pieces(0..regions.end()).filter_map(|(at, state)| Some(line(at, state?))).collect()
    }

    /// The contents of `smaps`: those entries of the host's file that lie in the guest's memory.
    /// Where the host has several for one mapping, their sizes are added up.
    pub(crate) fn describe_usage(&self, hosts: &str) -> String {
        let Table { regions, base, .. } = &*lock(&self.table);
        let mut entries = Vec::<Entry<'_>>::new();
        for entry in parse(hosts) {
            let [start, end] = [entry.range.start, entry.range.end]
                .map(|it| it.saturating_sub(*base).min(regions.end()));
            let is_continued = regions.at(start).is_some_and(|(region, _)| region.start < start);
            match entries.last_mut() {
                _ if regions.is_free(start..end) => {}
                Some(last) if is_continued && last.is_locked() == entry.is_locked() => {
                    last.range.end = end;
                    last.add(&entry.fields);
                }
                _ => entries.push(Entry { range: start..end, ..entry }),
            }
        }
        let mut text = String::new();
        for Entry { range, fields } in entries {
            let mapping = regions.pieces(range.clone()).find_map(|(_, state)| state);
            text.extend(mapping.map(|mapping| line(range, mapping)));
            text.extend(fields.into_iter().map(|field| match field {
                Field::Size(name, size) => format!("{:<16}{size:>8} kB\n", format!("{name}:")),
                Field::Other(line) => format!("{line}\n"),
            }));
        }
        text
    }
}
