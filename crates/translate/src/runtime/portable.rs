// Floats and vectors in safe Rust, for any processor.

use core::array::from_fn;

/// Whether [`Float::opaque`] hides a value from the optimiser.
pub const IS_OPAQUE: bool = false;

pub trait Float: Sized {
    #[inline(always)]
    fn opaque(self) -> Self {
        self
    }

    fn square_root(self) -> Self;
}

impl Float for f32 {
    /// An `f64` has enough digits that rounding twice does no harm.
    #[inline]
    fn square_root(self) -> Self {
        (self as f64).square_root() as f32
    }
}

impl Float for f64 {
    #[cfg(feature = "std")]
    #[inline]
    fn square_root(self) -> Self {
        self.sqrt()
    }

    /// `core` has no square root.
    #[cfg(not(feature = "std"))]
    fn square_root(self) -> Self {
        const SCALE: f64 = (1u64 << 27) as f64;
        if !(self > 0.0 && self < f64::INFINITY) {
            return if self < 0.0 { f64::NAN } else { self };
        } else if self.is_subnormal() {
            return (self * SCALE * SCALE).square_root() / SCALE;
        }
        // This is the exponent with twice its bias, which halving leaves with the right one.
        let exponent = (self.to_bits() >> 52) + 1023;
        let mantissa = (self.to_bits() % (1 << 52) + (1 << 52)) << (exponent % 2);
        // The root has one bit more than is kept, and is never exactly between two results.
        let root = ((mantissa as u128) << 54).isqrt() as u64;
        f64::from_bits(((exponent / 2 - 1) << 52) + root.div_ceil(2))
    }
}

#[derive(Clone, Copy)]
#[repr(align(16))]
pub struct V128([u8; 16]);

macro_rules! conversions {
    ($($lane:ident $count:literal),*) => {$(
        impl From<V128> for [$lane; $count] {
            #[inline(always)]
            fn from(vector: V128) -> Self {
                from_fn(|n| $lane::from_le_bytes(vector.0.as_chunks().0[n]))
            }
        }

        impl From<[$lane; $count]> for V128 {
            #[inline(always)]
            fn from(lanes: [$lane; $count]) -> Self {
                let mut bytes = [0; 16];
                bytes.copy_from_slice(lanes.map($lane::to_le_bytes).as_flattened());
                Self(bytes)
            }
        }
    )*};
}

for_each_shape!(conversions);
