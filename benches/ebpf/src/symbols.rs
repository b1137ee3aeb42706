//! The functions of an x86-64 binary, and which of them call which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::process::CommandExt;

pub(super) type Address = u64;

pub(super) struct Symbols {
    functions: BTreeMap<Address, Function>,
}

#[derive(Default)]
struct Function {
    /// Demangled, and without hashes. Identical functions can share an address.
    names: Vec<String>,
    code: Vec<u8>,
}

impl Symbols {
    pub(super) fn read(binary: &Path) -> Result<Self> {
        let elf = fs::read(binary)?;
        let shift = code_shift(&elf).context("it is not a 64-bit ELF program")?;
        let mut nm = Command::new("nm");
        let listing =
            nm.args(["--demangle", "--print-size", "--defined-only"]).arg(binary).read()?;
        Ok(Self::parse(&listing, |address, size| {
            elf.get(usize::try_from(address.checked_sub(shift)?).ok()?..)?.get(..size)
        }))
    }

    pub(super) fn parse<'a>(
        listing: &str,
        code_at: impl Fn(Address, usize) -> Option<&'a [u8]>,
    ) -> Self {
        let mut functions = BTreeMap::<_, Function>::new();
        for (address, size, name) in listing.lines().filter_map(parse_function) {
            let function = functions.entry(address).or_default();
            function.names.push(name.to_owned());
            function.code = code_at(address, size).unwrap_or_default().to_vec();
        }
        Self { functions }
    }

    /// A generic function has a copy for each of its instances.
    pub(super) fn copies_of(&self, name: &str) -> impl Iterator<Item = Address> {
        let copies = self.functions.iter().filter(move |(_, f)| f.names.iter().any(|n| n == name));
        copies.map(|(&address, _)| address)
    }

    pub(super) fn names(&self, function: Address) -> impl Iterator<Item = &str> {
        self.functions[&function].names.iter().map(String::as_str)
    }

    /// The functions that this one calls or jumps to directly.
    ///
    /// Nothing is disassembled: other bytes are most unlikely to look like such an instruction and
    /// also lead to the very start of a function.
    pub(super) fn callees(&self, function: Address) -> BTreeSet<Address> {
        const CALL: u8 = 0xe8;
        const JUMP: u8 = 0xe9;

        let targets = (function + 5..).zip(self.functions[&function].code.windows(5));
        let targets = targets.filter_map(|(next, bytes)| match *bytes {
            [CALL | JUMP, a, b, c, d] => {
                next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
            }
            _ => None,
        });
        targets.filter(|target| self.functions.contains_key(target)).collect()
    }
}

fn parse_function(line: &str) -> Option<(Address, usize, &str)> {
    let [address, size, "t" | "T", name] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((Address::from_str_radix(address, 16).ok()?, usize::from_str_radix(size, 16).ok()?, name))
}

/// By how much the addresses of code exceed its offsets in the file.
fn code_shift(elf: &[u8]) -> Option<u64> {
    const PT_LOAD: u32 = 1;
    const PF_X: u32 = 1;

    fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }

    elf.starts_with(b"\x7fELF\x02").then_some(())?;
    let e_phoff = usize::try_from(u64::from_le_bytes(field(elf, 32)?)).ok()?;
    let e_phnum = u16::from_le_bytes(field(elf, 56)?);
    elf.get(e_phoff..)?.chunks(56).take(e_phnum.into()).find_map(|header| {
        let [p_type, p_flags] = [field(header, 0)?, field(header, 4)?].map(u32::from_le_bytes);
        let [p_offset, p_vaddr] = [field(header, 8)?, field(header, 16)?].map(u64::from_le_bytes);
        p_vaddr.checked_sub(p_offset).filter(|_| p_type == PT_LOAD && p_flags & PF_X != 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_found_by_their_whole_name() {
        let listing = "10 08 t <A as B>::f\n20 08 T <A as B>::f\n20 08 t alias\n\
                       30 08 t <A as B>::f::{{closure}}\n40 08 d <A as B>::f\n50 t unsized\n";
        let symbols = Symbols::parse(listing, |_, _| None);
        assert_eq!(Vec::from_iter(symbols.copies_of("<A as B>::f")), [0x10, 0x20]);
        assert_eq!(Vec::from_iter(symbols.copies_of("alias")), [0x20]);
    }

    #[test]
    fn a_call_counts_only_if_it_leads_to_the_start_of_a_function() {
        // A call back to 0x10, a call to 0x31, and a jump to 0x40.
        let code = b"\xe8\xeb\xff\xff\xff\xe8\x07\0\0\0\xe9\x11\0\0\0";
        let listing = "10 08 t a\n20 0f t b\n30 08 t c\n40 08 t d\n";
        let symbols = Symbols::parse(listing, |at, _| (at == 0x20).then_some(&code[..]));
        assert_eq!(symbols.callees(0x20), [0x10, 0x40].into());
    }
}
