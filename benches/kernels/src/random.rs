//! Inputs that are the same in every run.

/// Marsaglia's xorshift, on 32 bits.
pub(crate) struct Random(u32);

impl Random {
    pub(crate) fn new() -> Self {
        Self(0x9e37_79b9)
    }

    pub(crate) fn bits(&mut self) -> u32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 17;
        self.0 ^= self.0 << 5;
        self.0
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.bits().to_be_bytes()[0]
    }

    /// A number from -1 to 1.
    pub(crate) fn real(&mut self) -> f64 {
        f64::from(self.bits().cast_signed()) / f64::from(1_u32 << 31)
    }
}
