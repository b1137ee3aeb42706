//! What a short-lived instance does.

const SIZE: u32 = 1 << 20;
const WASM_PAGE: u32 = 1 << 16;

/// A guest that grows to 1 MiB, and writes to pages that are spread evenly over that.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) name: &'static str,
    /// How many pages of 4 KiB it writes to.
    pages: u32,
    /// The size of its data segment, in which each byte is 1.
    data: u32,
}

impl Load {
    pub(crate) const ALL: [Self; 3] = [
        Self { name: "all pages", pages: 256, data: 0 },
        Self { name: "8 pages", pages: 8, data: 0 },
        Self { name: "1 MB of data", pages: 4, data: 1_000_000 },
    ];

    /// The export `run` returns the sum of the bytes that it overwrote.
    pub(crate) fn wasm(self) -> Vec<u8> {
        let initial = self.data.div_ceil(WASM_PAGE).max(1);
        let growth = SIZE / WASM_PAGE - initial;
        let stride = SIZE / self.pages;
        let data = match self.data {
            0 => String::new(),
            len => format!(r#"(data (i32.const 0) "{}")"#, r"\01".repeat(len as usize)),
        };
        // A store comes first, because a load from a new page would make that two faults.
        wat::parse_str(format!(
            r#"(module (memory {initial}) {data}
                (func (export "run") (result i32) (local $at i32) (local $sum i32)
                    (drop (memory.grow (i32.const {growth})))
                    (loop $pages
                        (i32.store8 offset=1 (local.get $at) (i32.const 2))
                        (local.set $sum (i32.add (local.get $sum) (i32.load8_u (local.get $at))))
                        (i32.store8 (local.get $at) (i32.const 2))
                        (local.set $at (i32.add (local.get $at) (i32.const {stride})))
                        (br_if $pages (i32.lt_u (local.get $at) (i32.const {SIZE}))))
                    (local.get $sum)))"#
        ))
        .unwrap()
    }

    /// What `run` returns in a memory that holds nothing of an earlier instance.
    pub(crate) fn checksum(self) -> u32 {
        self.data.div_ceil(SIZE / self.pages)
    }
}
