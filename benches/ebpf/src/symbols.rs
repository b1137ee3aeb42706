//! The functions of an x86-64 binary, and which of them call which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustc_demangle::demangle;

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
        let bytes = fs::read(binary)?;
        let elf: ElfFile64<'_> =
            ElfFile64::parse(&*bytes).context("it is not a 64-bit ELF program")?;
        let functions = elf.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let mut functions = Vec::from_iter(functions);
        // The order of the names that share an address must not depend on the linker.
        functions.sort_by_cached_key(|it| it.name().ok());
        Ok(Self::new(functions.iter().filter_map(|symbol| {
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            let code = section.data_range(symbol.address(), symbol.size()).ok()??;
            Some((symbol.address(), format!("{:#}", demangle(symbol.name().ok()?)), code))
        })))
    }

    /// Takes the address, the demangled name and the code of each function.
    pub(super) fn new<'a>(
        symbols: impl IntoIterator<Item = (Address, impl Into<String>, &'a [u8])>,
    ) -> Self {
        let mut functions = BTreeMap::<_, Function>::new();
        for (address, name, code) in symbols {
            let function = functions.entry(address).or_default();
            function.names.push(name.into());
            function.code = code.to_vec();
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

#[cfg(test)]
mod tests {
    use std::env;
    use std::hint::black_box;

    use super::*;

    #[test]
    fn a_binary_gives_its_functions_and_not_its_data() -> Result<()> {
        static DATA: u8 = 1;
        black_box(&DATA);

        let symbols = Symbols::read(&env::current_exe()?)?;
        let test = concat!(module_path!(), "::a_binary_gives_its_functions_and_not_its_data");
        let function = symbols.copies_of(test).next().context("this test is missing")?;
        assert!(!symbols.functions[&function].code.is_empty());
        assert_eq!(symbols.copies_of(&format!("{test}::DATA")).count(), 0);
        Ok(())
    }

    #[test]
    fn copies_are_found_by_their_whole_name() {
        let functions = [
            (0x10, "<A as B>::f"),
            (0x20, "<A as B>::f"),
            (0x20, "alias"),
            (0x30, "<A as B>::f::{{closure}}"),
        ];
        let symbols = Symbols::new(functions.map(|(at, name)| (at, name, &[][..])));
        assert_eq!(Vec::from_iter(symbols.copies_of("<A as B>::f")), [0x10, 0x20]);
        assert_eq!(Vec::from_iter(symbols.copies_of("alias")), [0x20]);
    }

    #[test]
    fn a_call_counts_only_if_it_leads_to_the_start_of_a_function() {
        // A call back to 0x10, a call to 0x31, and a jump to 0x40.
        let code = b"\xe8\xeb\xff\xff\xff\xe8\x07\0\0\0\xe9\x11\0\0\0";
        let symbols = Symbols::new([
            (0x10, "a", &[][..]),
            (0x20, "b", code),
            (0x30, "c", &[]),
            (0x40, "d", &[]),
        ]);
        assert_eq!(symbols.callees(0x20), [0x10, 0x40].into());
    }
}
