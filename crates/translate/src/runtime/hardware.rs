// Floats and vectors in the registers of x86-64 or aarch64.

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::{uint8x16_t as Register, *};
use core::arch::asm;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::{__m128i as Register, *};
use core::mem::transmute;

/// Whether [`Float::opaque`] hides a value from the optimiser.
pub const IS_OPAQUE: bool = true;

macro_rules! opaque {
    ($value:expr) => {{
        let mut value = $value;
        // SAFETY: there is no instruction.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("/* {0} */", inout(xmm_reg) value, options(pure, nomem, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("/* {0:v} */", inout(vreg) value, options(pure, nomem, nostack, preserves_flags));
        }
        value
    }};
}

pub trait Float {
    fn opaque(self) -> Self;
    fn square_root(self) -> Self;
}

macro_rules! float {
    ($f:ident: $a:ident => $x86_64:expr, $aarch64:expr) => {
        impl Float for $f {
            #[inline(always)]
            fn opaque(self) -> Self {
                opaque!(self)
            }

            #[inline(always)]
            fn square_root(self) -> Self {
                let $a = self;
                // SAFETY: this module is used only where there is SSE2 or NEON.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    return $x86_64;
                    #[cfg(target_arch = "aarch64")]
                    return $aarch64;
                }
            }
        }
    };
}

float!(f32: a => _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(a))), vget_lane_f32::<0>(vsqrt_f32(vdup_n_f32(a))));
float!(f64: a => _mm_cvtsd_f64(_mm_sqrt_pd(_mm_set_sd(a))), vget_lane_f64::<0>(vsqrt_f64(vdup_n_f64(a))));

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct V128(Register);

macro_rules! conversions {
    ($($lane:ident $count:literal),*) => {$(
        impl From<V128> for [$lane; $count] {
            #[inline(always)]
            fn from(vector: V128) -> Self {
                // SAFETY: any 16 bytes are valid for both types.
                unsafe { transmute(vector) }
            }
        }

        impl From<[$lane; $count]> for V128 {
            /// The result is opaque, so LLVM sees each instruction alone, and joins its lanes
            /// again. It would not do so for a long expression that it had split.
            #[inline(always)]
            fn from(lanes: [$lane; $count]) -> Self {
                // SAFETY: any 16 bytes are valid for both types.
                Self(opaque!(unsafe { transmute::<[$lane; $count], Register>(lanes) }))
            }
        }
    )*};
}

for_each_shape!(conversions);
