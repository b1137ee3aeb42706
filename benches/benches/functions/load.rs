//! What a function does.

use thinwall::functions::{Item, Set};

const MATMUL: &[u8] = include_bytes!("../../../examples/function/matmul.wasm");

pub(crate) struct Load {
    pub(crate) name: String,
    pub(crate) wasm: Vec<u8>,
    /// One set with one item.
    pub(crate) inputs: [Set; 1],
    /// The one item that it returns.
    pub(crate) output: Vec<u8>,
    /// The input, if there is a native function for it.
    pub(crate) matrix: Option<Vec<i64>>,
}

fn encode(matrix: &[i64]) -> Vec<u8> {
    matrix.iter().flat_map(|cell| cell.to_le_bytes()).collect()
}

pub(crate) fn multiply(matrix: &[i64]) -> Vec<i64> {
    let mut product = vec![0; matrix.len()];
    thinwall_example_function::multiply(matrix, &mut product).unwrap();
    product
}

impl Load {
    pub(crate) fn matmul(rows: i64) -> Self {
        let matrix = Vec::from_iter([rows].into_iter().chain((0..rows * rows).map(|n| n % 19)));
        Self {
            name: format!("matmul {rows}"),
            wasm: MATMUL.into(),
            inputs: [Set::new("", [Item::new("", encode(&matrix))])],
            output: encode(&multiply(&matrix)),
            matrix: Some(matrix),
        }
    }

    /// Starts with `data` bytes of ones, and writes to some pages of 4 KiB from `first` on. It
    /// returns the sum of what it overwrote, which would show anything left by an earlier call.
    fn touching(name: &str, data: usize, first: &str, pages: u32, sum: u32) -> Self {
        let (initial, ones) = (data / 65536 + 1, r"\01".repeat(data));
        let text = format!(
            r#"(module (memory (export "memory") {initial}) (data (i32.const 64) "{ones}")
            (global (export "__dandelion_system_data") i32 (i32.const 0))
            (func (export "_start") (local $at i32) (local $left i32) (local $sum i32)
                (local.set $at {first})
                (local.set $left (i32.const {pages}))
                (loop
                    ;; A store comes first, because a load from a new page would make that two faults.
                    (i32.store8 offset=1 (local.get $at) (i32.const 2))
                    (local.set $sum (i32.add (local.get $sum) (i32.load8_u (local.get $at))))
                    (i32.store8 (local.get $at) (i32.const 2))
                    (local.set $at (i32.add (local.get $at) (i32.const 4096)))
                    (br_if 0 (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
                ;; The input becomes the output.
                (i32.store (i32.load offset=8 (i32.load (i32.const 28))) (local.get $sum))
                (i32.store (i32.const 32) (i32.load (i32.const 28)))
                (i32.store offset=20 (i32.load (i32.const 24)) (i32.const 1))))"#
        );
        let (wasm, inputs) =
            (wat::parse_str(text).unwrap(), [Set::new("", [Item::new("", [0; 4])])]);
        Self { name: name.into(), wasm, inputs, output: sum.to_le_bytes().into(), matrix: None }
    }

    pub(crate) fn working_set() -> Self {
        Self::touching("1 MiB written", 0, "(i32.load (i32.const 4))", 256, 0)
    }

    pub(crate) fn large_data() -> Self {
        Self::touching("1 MB of data", 1_000_000, "(i32.const 64)", 4, 4)
    }
}
