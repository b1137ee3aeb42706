//! A pure function that returns random descriptors.

use std::collections::HashSet;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use thinwall::Error;
use thinwall::functions::{Function, Item, Set};

use crate::{RUNTIME, USELESS};

const LIMIT: usize = 5000;

/// Copies its input to address 0, where its system data is, and the part after that to its output sets.
static FUNCTION: LazyLock<Function> = LazyLock::new(|| {
    let text = r#"(module (import "env" "memory" (memory 1))
        (global (export "__dandelion_system_data") i32 (i32.const 0))
        (func (export "_start") (local $input i32)
            (local.set $input (i32.load offset=8 (i32.load (i32.const 28))))
            (memory.copy (i32.load (i32.const 24)) (i32.add (local.get $input) (i32.const 36)) (i32.const 36))
            (memory.copy (i32.const 4) (i32.add (local.get $input) (i32.const 4)) (i32.const 1020))))"#;
    RUNTIME
        .load_bytes(text)
        .unwrap()
        .command()
        .max_memory(2 << 16)
        .max_output(LIMIT)
        .function(["a", "b"])
        .unwrap()
});

pub(crate) fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let mut word = |_| -> Result<[u8; 4]> {
        let near: [u32; 6] = [0, 0, 0, 0x1_ff80, 0xffff_ff00, input.arbitrary()?];
        Ok(input.choose(&near)?.wrapping_add(input.arbitrary::<u8>()?.into()).to_le_bytes())
    };
    let bytes = (0..256).map(&mut word).collect::<Result<Vec<_>>>()?.concat();
    let sets = match FUNCTION.invoke(&[Set::new("", [Item::new("", bytes)])]) {
        Err(Error::Outputs { .. }) => return USELESS,
        sets => sets.unwrap(),
    };
    assert!(
        sets.iter().flat_map(Set::items).map(|it| it.name().len() + it.data().len()).sum::<usize>()
            <= LIMIT
    );
    for set in sets {
        let is_safe = |name: &String| {
            (1..256).contains(&name.len()) && !name.starts_with('.') && !name.contains(['/', '\0'])
        };
        assert_eq!(
            HashSet::<_>::from_iter(set.file_names().into_iter().filter(is_safe)).len(),
            set.items().len()
        );
    }
    Ok(())
}
