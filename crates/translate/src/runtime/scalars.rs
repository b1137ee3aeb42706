// The instructions on scalars: `i32.add` is `I32::add`. Integers are kept unsigned. Comparisons
// and bitwise instructions are written with operators instead.
//
// LLVM may turn `x * 1.0` into `x`, which leaves a signalling NaN unquieted. So every float is made
// `opaque` where it comes into being. Where that does nothing, each result is quieted instead.

use super::*;

pub enum I32 {}
pub enum I64 {}
pub enum F32 {}
pub enum F64 {}

#[inline(always)]
pub fn select<T>(first: T, second: T, condition: bool) -> T {
    if condition { first } else { second }
}

/// As `inline!`, but each function is a constant pointer to one. So LLVM inlines these many calls,
/// where rustc would need a third more memory.
macro_rules! accesses {
    ($(fn $name:ident($($param:ident: $ty:ty),*) -> $result:ty $body:block)*) => {$(
        pub const $name: fn($($ty),*) -> $result = {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn access($($param: $ty),*) -> $result $body
            access
        };
    )*};
}

macro_rules! integer {
    ($name:ident $u:ident $s:ident) => { impl $name { inline! {
        fn clz(a: $u) -> $u { a.leading_zeros() as $u }
        fn ctz(a: $u) -> $u { a.trailing_zeros() as $u }
        fn popcnt(a: $u) -> $u { a.count_ones() as $u }
        fn extend8_s(a: $u) -> $u { a as i8 as $u }
        fn extend16_s(a: $u) -> $u { a as i16 as $u }

        fn add(a: $u, b: $u) -> $u { a.wrapping_add(b) }
        fn sub(a: $u, b: $u) -> $u { a.wrapping_sub(b) }
        fn mul(a: $u, b: $u) -> $u { a.wrapping_mul(b) }
        fn shl(a: $u, b: $u) -> $u { a.wrapping_shl(b as u32) }
        fn shr_u(a: $u, b: $u) -> $u { a.wrapping_shr(b as u32) }
        fn shr_s(a: $u, b: $u) -> $u { (a as $s).wrapping_shr(b as u32) as $u }
        fn rotl(a: $u, b: $u) -> $u { a.rotate_left(b as u32) }
        fn rotr(a: $u, b: $u) -> $u { a.rotate_right(b as u32) }

        fn div_u(a: $u, b: $u) -> Outcome<$u> {
            if b == 0 { trap(Trap::IntegerDivisionByZero) } else { ok(a / b) }
        }
        fn rem_u(a: $u, b: $u) -> Outcome<$u> {
            if b == 0 { trap(Trap::IntegerDivisionByZero) } else { ok(a % b) }
        }
        fn div_s(a: $u, b: $u) -> Outcome<$u> {
            match (a as $s).checked_div(b as $s) {
                Some(quotient) => ok(quotient as $u),
                None if b == 0 => trap(Trap::IntegerDivisionByZero),
                None => trap(Trap::IntegerOverflow),
            }
        }
        fn rem_s(a: $u, b: $u) -> Outcome<$u> {
            match b as $s {
                0 => trap(Trap::IntegerDivisionByZero),
                b => ok((a as $s).wrapping_rem(b) as $u),
            }
        }

        fn trunc_sat_f32_s(a: f32) -> $u { a as $s as $u }
        fn trunc_sat_f64_s(a: f64) -> $u { a as $s as $u }
        fn trunc_sat_f32_u(a: f32) -> $u { a as $u }
        fn trunc_sat_f64_u(a: f64) -> $u { a as $u }
        fn trunc_f32_s(a: f32) -> Outcome<$u> { Self::trunc_f64_s(a as f64) }
        fn trunc_f32_u(a: f32) -> Outcome<$u> { Self::trunc_f64_u(a as f64) }
        fn trunc_f64_s(a: f64) -> Outcome<$u> {
            const LEAST: f64 = $s::MIN as f64;
            if a - LEAST > -1.0 && a < -LEAST { ok(a as $s as $u) } else { unconvertible(a) }
        }
        fn trunc_f64_u(a: f64) -> Outcome<$u> {
            if a > -1.0 && a < $u::MAX as f64 + 1.0 { ok(a as $u) } else { unconvertible(a) }
        }
    } accesses! {
        fn load(m: Source, at: u32, offset: u32) -> Outcome<$u> { load(m, at, offset) }
        fn load8_u(m: Source, at: u32, offset: u32) -> Outcome<$u> { ok(attempt!(load::<u8>(m, at, offset)) as $u) }
        fn load8_s(m: Source, at: u32, offset: u32) -> Outcome<$u> { ok(attempt!(load::<i8>(m, at, offset)) as $u) }
        fn load16_u(m: Source, at: u32, offset: u32) -> Outcome<$u> { ok(attempt!(load::<u16>(m, at, offset)) as $u) }
        fn load16_s(m: Source, at: u32, offset: u32) -> Outcome<$u> { ok(attempt!(load::<i16>(m, at, offset)) as $u) }
        fn store(m: Sink, at: u32, a: $u, offset: u32) -> Outcome<()> { store(m, at, offset, a) }
        fn store8(m: Sink, at: u32, a: $u, offset: u32) -> Outcome<()> { store(m, at, offset, a as u8) }
        fn store16(m: Sink, at: u32, a: $u, offset: u32) -> Outcome<()> { store(m, at, offset, a as u16) }
    } } };
}

integer!(I32 u32 i32);
integer!(I64 u64 i64);

#[cold]
fn unconvertible<T>(a: f64) -> Outcome<T> {
    trap(if a.is_nan() { Trap::BadConversionToInteger } else { Trap::IntegerOverflow })
}

impl I32 {
    inline! {
        fn wrap_i64(a: u64) -> u32 { a as u32 }
        fn reinterpret_f32(a: f32) -> u32 { a.to_bits() }
    }
}

impl I64 {
    inline! {
        fn extend_i32_u(a: u32) -> u64 { a as u64 }
        fn extend_i32_s(a: u32) -> u64 { a as i32 as u64 }
        fn extend32_s(a: u64) -> u64 { a as i32 as u64 }
        fn reinterpret_f64(a: f64) -> u64 { a.to_bits() }
    }

    accesses! {
        fn load32_u(m: Source, at: u32, offset: u32) -> Outcome<u64> { ok(attempt!(load::<u32>(m, at, offset)) as u64) }
        fn load32_s(m: Source, at: u32, offset: u32) -> Outcome<u64> { ok(attempt!(load::<i32>(m, at, offset)) as u64) }
        fn store32(m: Sink, at: u32, a: u64, offset: u32) -> Outcome<()> { store(m, at, offset, a as u32) }
    }
}

macro_rules! float {
    ($name:ident $f:ident) => { impl $name { inline! {
        fn quiet(a: $f) -> $f {
            if a.is_nan() { $f::from_bits(a.to_bits() | 1 << ($f::MANTISSA_DIGITS - 2)) } else { a }
        }
        /// The result of arithmetic, which is never a signalling NaN.
        fn computed(a: $f) -> $f { if IS_OPAQUE { a } else { Self::quiet(a) } }

        fn abs(a: $f) -> $f { a.abs() }
        fn neg(a: $f) -> $f { -a }
        fn copysign(a: $f, b: $f) -> $f { a.copysign(b) }
        fn add(a: $f, b: $f) -> $f { Self::computed(a + b) }
        fn sub(a: $f, b: $f) -> $f { Self::computed(a - b) }
        fn mul(a: $f, b: $f) -> $f { Self::computed(a * b) }
        fn div(a: $f, b: $f) -> $f { Self::computed(a / b) }
        fn sqrt(a: $f) -> $f { Self::computed(a.square_root()) }

        // Each of the two choices is one instruction. They differ only for zeroes and for NaN.
        fn min(a: $f, b: $f) -> $f {
            let (first, second) = (if a < b { a } else { b }, if b < a { b } else { a });
            if a.is_nan() | b.is_nan() { Self::add(a, b) } else { $f::from_bits(first.to_bits() | second.to_bits()) }
        }
        fn max(a: $f, b: $f) -> $f {
            let (first, second) = (if a > b { a } else { b }, if b > a { b } else { a });
            if a.is_nan() | b.is_nan() { Self::add(a, b) } else { $f::from_bits(first.to_bits() & second.to_bits()) }
        }

        fn nearest(a: $f) -> $f {
            // From here up there are only whole numbers, so adding it rounds.
            const WHOLE: $f = 1.0 / $f::EPSILON;
            if a.abs() < WHOLE { (a.abs() + WHOLE - WHOLE).copysign(a) } else { Self::quiet(a) }
        }
        fn floor(a: $f) -> $f {
            let nearest = Self::nearest(a);
            if nearest > a { nearest - 1.0 } else { nearest }
        }
        fn ceil(a: $f) -> $f { -Self::floor(-a) }
        fn trunc(a: $f) -> $f { Self::floor(a.abs()).copysign(a) }

        fn convert_i32_u(a: u32) -> $f { (a as $f).opaque() }
        fn convert_i64_u(a: u64) -> $f { (a as $f).opaque() }
        fn convert_i32_s(a: u32) -> $f { (a as i32 as $f).opaque() }
        fn convert_i64_s(a: u64) -> $f { (a as i64 as $f).opaque() }
    } accesses! {
        fn load(m: Source, at: u32, offset: u32) -> Outcome<$f> { load(m, at, offset) }
        fn store(m: Sink, at: u32, a: $f, offset: u32) -> Outcome<()> { store(m, at, offset, a) }
    } } };
}

float!(F32 f32);
float!(F64 f64);

impl F32 {
    inline! {
        fn reinterpret_i32(a: u32) -> f32 { f32::from_bits(a).opaque() }
        fn demote_f64(a: f64) -> f32 { Self::computed(a as f32) }
    }
}

impl F64 {
    inline! {
        fn reinterpret_i64(a: u64) -> f64 { f64::from_bits(a).opaque() }
        fn promote_f32(a: f32) -> f64 { Self::computed(a as f64).opaque() }
    }
}

// A module can hold and pass vectors without any instruction of `vectors`.
impl V128 {
    inline! {
        fn constant(a: u128) -> V128 { a.to_le_bytes().into() }
    }
}
