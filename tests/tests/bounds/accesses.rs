//! Every instruction that loads or stores, in the text format.

use std::sync::LazyLock;

/// An instruction, with what turns a `v128` into its operands and its result into a `v128`.
#[derive(Debug)]
pub(crate) struct Access {
    pub(crate) name: String,
    pub(crate) width: u64,
    lane: &'static str,
    operands: String,
    result: String,
}

impl Access {
    /// Code that takes an address, may use the `v128` local `$value`, and leaves a `v128`.
    pub(crate) fn code(&self, memory: usize, offset: u32) -> String {
        let Self { name, lane, operands, result, .. } = self;
        format!("{operands} {name} {memory} offset={offset} {lane} {result}")
    }
}

pub(crate) static ACCESSES: LazyLock<Vec<Access>> = LazyLock::new(|| {
    const NOTHING: &str = "v128.const i64x2 0 0";
    const VALUE: &str = "local.get $value";

    let mut all = Vec::new();
    let mut add = |name: String, bits: u64, operands: &str, result: &str| {
        let lane = if name.ends_with("_lane") { "1" } else { "" };
        let (operands, result) = (operands.to_owned(), result.to_owned());
        all.push(Access { name, width: bits / 8, lane, operands, result });
    };

    for (ty, full) in [("i32", 32), ("i64", 64), ("f32", 32), ("f64", 64)] {
        let shape = format!("{ty}x{}", 128 / full);
        let (value, splat) = (format!("{VALUE} {shape}.extract_lane 0"), format!("{shape}.splat"));
        add(format!("{ty}.load"), full, "", &splat);
        add(format!("{ty}.store"), full, &value, NOTHING);
        if ty.starts_with('f') {
            continue;
        }
        for bits in [8, 16, 32, 64].into_iter().filter(|bits| *bits <= full) {
            let (n, u) = if bits < full { (bits.to_string(), "_u") } else { (String::new(), "") };
            if bits < full {
                add(format!("{ty}.load{n}_s"), bits, "", &splat);
                add(format!("{ty}.load{n}_u"), bits, "", &splat);
                add(format!("{ty}.store{n}"), bits, &value, NOTHING);
            }
            add(format!("{ty}.atomic.load{n}{u}"), bits, "", &splat);
            add(format!("{ty}.atomic.store{n}"), bits, &value, NOTHING);
            for operation in ["add", "sub", "and", "or", "xor", "xchg"] {
                add(format!("{ty}.atomic.rmw{n}.{operation}{u}"), bits, &value, &splat);
            }
            // Most of a memory is zero, so this exchange usually happens.
            let operands = format!("{ty}.const 0 {value}");
            add(format!("{ty}.atomic.rmw{n}.cmpxchg{u}"), bits, &operands, &splat);
        }
    }

    add("v128.load".into(), 128, "", "");
    add("v128.store".into(), 128, VALUE, NOTHING);
    for bits in [8, 16, 32, 64] {
        add(format!("v128.load{bits}_splat"), bits, "", "");
        add(format!("v128.load{bits}_lane"), bits, VALUE, "");
        add(format!("v128.store{bits}_lane"), bits, VALUE, NOTHING);
        if bits < 64 {
            add(format!("v128.load{bits}x{}_s", 64 / bits), 64, "", "");
            add(format!("v128.load{bits}x{}_u", 64 / bits), 64, "", "");
        }
        if bits >= 32 {
            add(format!("v128.load{bits}_zero"), bits, "", "");
        }
    }
    all
});
