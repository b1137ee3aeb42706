// The instructions on vectors, lane by lane. LLVM makes vector instructions of them again.

use core::array::from_fn;

use super::*;

pub enum I8x16 {}
pub enum I16x8 {}
pub enum I32x4 {}
pub enum I64x2 {}
pub enum F32x4 {}
pub enum F64x2 {}

/// `lanes!(u32 4: a b => value)` is the vector with `value` of each lane of `a` and `b`.
macro_rules! lanes {
    ($lane:ident $count:literal: $($operand:ident)* => $value:expr) => {{
        $(let $operand = <[$lane; $count]>::from($operand);)*
        V128::from(from_fn::<_, $count, _>(#[inline(always)] |n| {
            $(let $operand = $operand[n];)*
            $value
        }))
    }};
}

/// The vector with `value` as lane `n`.
macro_rules! indexed {
    ($lane:ident $count:literal: $n:ident => $value:expr) => {
        V128::from(from_fn::<$lane, $count, _>(
            #[inline(always)]
            |$n| $value,
        ))
    };
}

impl V128 {
    inline! {
        fn not(a: V128) -> V128 { lanes!(u64 2: a => !a) }
        fn and(a: V128, b: V128) -> V128 { lanes!(u64 2: a b => a & b) }
        fn andnot(a: V128, b: V128) -> V128 { lanes!(u64 2: a b => a & !b) }
        fn or(a: V128, b: V128) -> V128 { lanes!(u64 2: a b => a | b) }
        fn xor(a: V128, b: V128) -> V128 { lanes!(u64 2: a b => a ^ b) }
        fn bitselect(a: V128, b: V128, mask: V128) -> V128 { Self::or(Self::and(a, mask), Self::andnot(b, mask)) }
        fn any_true(a: V128) -> u32 { (u128::from_le_bytes(a.into()) != 0) as u32 }

        fn load(m: Source, at: u32, offset: u32) -> Outcome<V128> { load(m, at, offset) }
        fn store(m: Sink, at: u32, a: V128, offset: u32) -> Outcome<()> { store(m, at, offset, a) }
        fn load32_zero(m: Source, at: u32, offset: u32) -> Outcome<V128> { ok([attempt!(load::<u32>(m, at, offset)), 0, 0, 0].into()) }
        fn load64_zero(m: Source, at: u32, offset: u32) -> Outcome<V128> { ok([attempt!(load::<u64>(m, at, offset)), 0].into()) }
    }
}

macro_rules! lane_accesses {
    ($($lane:ident $count:literal $splat:ident $load:ident $store:ident;)*) => { impl V128 { inline! { $(
        fn $splat(m: Source, at: u32, offset: u32) -> Outcome<V128> {
            ok([attempt!(load::<$lane>(m, at, offset)); $count].into())
        }
        fn $load(m: Source, at: u32, a: V128, offset: u32, n: usize) -> Outcome<V128> {
            let mut lanes = <[$lane; $count]>::from(a);
            lanes[n] = attempt!(load(m, at, offset));
            ok(lanes.into())
        }
        fn $store(m: Sink, at: u32, a: V128, offset: u32, n: usize) -> Outcome<()> {
            store(m, at, offset, <[$lane; $count]>::from(a)[n])
        }
    )* } } };
}

lane_accesses! {
    u8 16 load8_splat load8_lane store8_lane;
    u16 8 load16_splat load16_lane store16_lane;
    u32 4 load32_splat load32_lane store32_lane;
    u64 2 load64_splat load64_lane store64_lane;
}

macro_rules! shape {
    ($name:ident $lane:ident $count:literal $scalar:ident) => { impl $name { inline! {
        fn splat(a: $scalar) -> V128 { [a as $lane; $count].into() }
        fn extract_lane(a: V128, n: usize) -> $scalar { <[$lane; $count]>::from(a)[n] as $scalar }
        fn replace_lane(a: V128, b: $scalar, n: usize) -> V128 {
            let mut lanes = <[$lane; $count]>::from(a);
            lanes[n] = b as $lane;
            lanes.into()
        }
    } } };
}

macro_rules! comparisons {
    ($name:ident $lane:ident $count:literal $mask:ident: $($function:ident $operator:tt)*) => {
        impl $name { inline! { $(
            fn $function(a: V128, b: V128) -> V128 { lanes!($lane $count: a b => -((a $operator b) as $mask)) }
        )* } }
    };
}

macro_rules! integer {
    ($name:ident $u:ident $s:ident $count:literal $scalar:ident) => {
        shape!($name $u $count $scalar);
        comparisons!($name $s $count $s: eq == ne != lt_s < gt_s > le_s <= ge_s >=);
        comparisons!($name $u $count $s: lt_u < gt_u > le_u <= ge_u >=);

        impl $name { inline! {
            fn extract_lane_u(a: V128, n: usize) -> $scalar { Self::extract_lane(a, n) }
            fn extract_lane_s(a: V128, n: usize) -> $scalar { Self::extract_lane(a, n) as $s as $scalar }
            fn all_true(a: V128) -> u32 { (Self::bitmask(Self::eq(a, V128::constant(0))) == 0) as u32 }
            fn bitmask(a: V128) -> u32 {
                <[$s; $count]>::from(a).iter().rfold(0, |mask, lane| mask << 1 | (*lane < 0) as u32)
            }

            fn abs(a: V128) -> V128 { lanes!($s $count: a => a.wrapping_abs()) }
            fn neg(a: V128) -> V128 { lanes!($s $count: a => a.wrapping_neg()) }
            fn popcnt(a: V128) -> V128 { lanes!($u $count: a => a.count_ones() as $u) }
            fn shl(a: V128, by: u32) -> V128 { lanes!($u $count: a => a.wrapping_shl(by)) }
            fn shr_u(a: V128, by: u32) -> V128 { lanes!($u $count: a => a.wrapping_shr(by)) }
            fn shr_s(a: V128, by: u32) -> V128 { lanes!($s $count: a => a.wrapping_shr(by)) }

            fn add(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.wrapping_add(b)) }
            fn sub(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.wrapping_sub(b)) }
            fn mul(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.wrapping_mul(b)) }
            fn add_sat_u(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.saturating_add(b)) }
            fn add_sat_s(a: V128, b: V128) -> V128 { lanes!($s $count: a b => a.saturating_add(b)) }
            fn sub_sat_u(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.saturating_sub(b)) }
            fn sub_sat_s(a: V128, b: V128) -> V128 { lanes!($s $count: a b => a.saturating_sub(b)) }
            fn min_u(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.min(b)) }
            fn min_s(a: V128, b: V128) -> V128 { lanes!($s $count: a b => a.min(b)) }
            fn max_u(a: V128, b: V128) -> V128 { lanes!($u $count: a b => a.max(b)) }
            fn max_s(a: V128, b: V128) -> V128 { lanes!($s $count: a b => a.max(b)) }
            fn avgr_u(a: V128, b: V128) -> V128 { lanes!($u $count: a b => ((a as u32 + b as u32 + 1) >> 1) as $u) }
        } }
    };
}

integer!(I8x16 u8 i8 16 u32);
integer!(I16x8 u16 i16 8 u32);
integer!(I32x4 u32 i32 4 u32);
integer!(I64x2 u64 i64 2 u64);

/// The instructions that make lanes of twice the width.
macro_rules! widening {
    ($(
        $name:ident $wide:ident $count:literal $narrow:ident:
        $low:ident $high:ident $multiply_low:ident $multiply_high:ident $load:ident $($pairs:ident)?;
    )*) => {$(
        impl $name { inline! {
            fn $low(a: V128) -> V128 { indexed!($wide $count: n => <[$narrow; 2 * $count]>::from(a)[n] as $wide) }
            fn $high(a: V128) -> V128 { indexed!($wide $count: n => <[$narrow; 2 * $count]>::from(a)[n + $count] as $wide) }
            fn $multiply_low(a: V128, b: V128) -> V128 { Self::mul(Self::$low(a), Self::$low(b)) }
            fn $multiply_high(a: V128, b: V128) -> V128 { Self::mul(Self::$high(a), Self::$high(b)) }
            $(fn $pairs(a: V128) -> V128 {
                lanes!($wide $count: a => (a << $narrow::BITS >> $narrow::BITS) + (a >> $narrow::BITS))
            })?
        } }

        impl V128 { inline! {
            fn $load(m: Source, at: u32, offset: u32) -> Outcome<V128> {
                ok($name::$low(attempt!(Self::load64_zero(m, at, offset))))
            }
        } }
    )*};
}

widening! {
    I16x8 i16 8 i8: extend_low_i8x16_s extend_high_i8x16_s extmul_low_i8x16_s extmul_high_i8x16_s load8x8_s extadd_pairwise_i8x16_s;
    I16x8 u16 8 u8: extend_low_i8x16_u extend_high_i8x16_u extmul_low_i8x16_u extmul_high_i8x16_u load8x8_u extadd_pairwise_i8x16_u;
    I32x4 i32 4 i16: extend_low_i16x8_s extend_high_i16x8_s extmul_low_i16x8_s extmul_high_i16x8_s load16x4_s extadd_pairwise_i16x8_s;
    I32x4 u32 4 u16: extend_low_i16x8_u extend_high_i16x8_u extmul_low_i16x8_u extmul_high_i16x8_u load16x4_u extadd_pairwise_i16x8_u;
    I64x2 i64 2 i32: extend_low_i32x4_s extend_high_i32x4_s extmul_low_i32x4_s extmul_high_i32x4_s load32x2_s;
    I64x2 u64 2 u32: extend_low_i32x4_u extend_high_i32x4_u extmul_low_i32x4_u extmul_high_i32x4_u load32x2_u;
}

macro_rules! narrowing {
    ($($name:ident $function:ident $narrow:ident $count:literal $wide:ident;)*) => {$(
        impl $name { inline! {
            fn $function(a: V128, b: V128) -> V128 {
                let both: [[$wide; $count / 2]; 2] = [a.into(), b.into()];
                indexed!($narrow $count: n => both.as_flattened()[n].max($narrow::MIN as $wide).min($narrow::MAX as $wide) as $narrow)
            }
        } }
    )*};
}

narrowing! {
    I8x16 narrow_i16x8_s i8 16 i16;
    I8x16 narrow_i16x8_u u8 16 i16;
    I16x8 narrow_i32x4_s i16 8 i32;
    I16x8 narrow_i32x4_u u16 8 i32;
}

impl I8x16 {
    inline! {
        fn swizzle(a: V128, index: V128) -> V128 {
            lanes!(u8 16: index => if index < 16 { <[u8; 16]>::from(a)[index as usize] } else { 0 })
        }
        fn shuffle(a: V128, b: V128, indices: [usize; 16]) -> V128 {
            let (a, b) = (<[u8; 16]>::from(a), <[u8; 16]>::from(b));
            indexed!(u8 16: n => if indices[n] < 16 { a[indices[n]] } else { b[indices[n] % 16] })
        }
    }
}

impl I16x8 {
    inline! {
        fn q15mulr_sat_s(a: V128, b: V128) -> V128 {
            lanes!(i16 8: a b => ((a as i32 * b as i32 + 0x4000) >> 15).min(0x7fff) as i16)
        }
    }
}

impl I32x4 {
    inline! {
        fn dot_i16x8_s(a: V128, b: V128) -> V128 {
            let (a, b) = (<[i16; 8]>::from(a), <[i16; 8]>::from(b));
            let product = |n: usize| a[n] as i32 * b[n] as i32;
            indexed!(i32 4: n => product(2 * n).wrapping_add(product(2 * n + 1)))
        }
        fn trunc_sat_f32x4_s(a: V128) -> V128 { lanes!(f32 4: a => a as i32) }
        fn trunc_sat_f32x4_u(a: V128) -> V128 { lanes!(f32 4: a => a as u32) }
        fn trunc_sat_f64x2_s_zero(a: V128) -> V128 { let [x, y]: [f64; 2] = a.into(); [x as i32, y as i32, 0, 0].into() }
        fn trunc_sat_f64x2_u_zero(a: V128) -> V128 { let [x, y]: [f64; 2] = a.into(); [x as u32, y as u32, 0, 0].into() }
    }
}

macro_rules! float {
    ($name:ident $f:ident $count:literal $mask:ident $scalar:ident) => {
        shape!($name $f $count $f);
        comparisons!($name $f $count $mask: eq == ne != lt < gt > le <= ge >=);
        float!($name $f $count $scalar: abs(a) neg(a) sqrt(a) ceil(a) floor(a) trunc(a) nearest(a));
        float!($name $f $count $scalar: add(a b) sub(a b) mul(a b) div(a b) min(a b) max(a b));

        impl $name { inline! {
            fn pmin(a: V128, b: V128) -> V128 { lanes!($f $count: a b => if b < a { b } else { a }) }
            fn pmax(a: V128, b: V128) -> V128 { lanes!($f $count: a b => if a < b { b } else { a }) }
        } }
    };
    ($name:ident $f:ident $count:literal $scalar:ident: $($function:ident($($operand:ident)*))*) => {
        impl $name { inline! { $(
            fn $function($($operand: V128),*) -> V128 { lanes!($f $count: $($operand)* => $scalar::$function($($operand),*)) }
        )* } }
    };
}

float!(F32x4 f32 4 i32 F32);
float!(F64x2 f64 2 i64 F64);

impl F32x4 {
    inline! {
        fn convert_i32x4_s(a: V128) -> V128 { lanes!(i32 4: a => a as f32) }
        fn convert_i32x4_u(a: V128) -> V128 { lanes!(u32 4: a => a as f32) }
        fn demote_f64x2_zero(a: V128) -> V128 {
            let [x, y]: [f64; 2] = a.into();
            [F32::demote_f64(x), F32::demote_f64(y), 0.0, 0.0].into()
        }
    }
}

impl F64x2 {
    inline! {
        fn convert_low_i32x4_s(a: V128) -> V128 { indexed!(f64 2: n => <[i32; 4]>::from(a)[n] as f64) }
        fn convert_low_i32x4_u(a: V128) -> V128 { indexed!(f64 2: n => <[u32; 4]>::from(a)[n] as f64) }
        fn promote_low_f32x4(a: V128) -> V128 { indexed!(f64 2: n => F64::computed(<[f32; 4]>::from(a)[n] as f64)) }
    }
}
