//! Samples as unsigned integers in arrays of bytes, which need no alignment.

/// The bytes of one sample, in the host's order.
pub trait Word: bytemuck::Pod {
    /// The low bits of `value`.
    fn from_bits(value: u64) -> Self;

    fn swap_bytes(self) -> Self;

    fn wrapping_add(self, other: Self) -> Self;

    /// Shifts left and then right, bringing in zeros or copies of the highest bit.
    fn shift<const IS_SIGNED: bool>(self, left: u32, right: u32) -> Self;
}

macro_rules! words {
    ($($size:literal: $unsigned:ty, $signed:ty;)*) => {$(
        impl Word for [u8; $size] {
            #[inline(always)]
            fn from_bits(value: u64) -> Self {
                (value as $unsigned).to_ne_bytes()
            }

            #[inline(always)]
            fn swap_bytes(self) -> Self {
                <$unsigned>::from_le_bytes(self).to_be_bytes()
            }

            #[inline(always)]
            fn wrapping_add(self, other: Self) -> Self {
                <$unsigned>::from_ne_bytes(self).wrapping_add(<$unsigned>::from_ne_bytes(other)).to_ne_bytes()
            }

            #[inline(always)]
            fn shift<const IS_SIGNED: bool>(self, left: u32, right: u32) -> Self {
                let high = <$unsigned>::from_ne_bytes(self).wrapping_shl(left);
                if IS_SIGNED {
                    (high as $signed).wrapping_shr(right).to_ne_bytes()
                } else {
                    high.wrapping_shr(right).to_ne_bytes()
                }
            }
        }
    )*};
}

words! {
    1: u8, i8;
    2: u16, i16;
    4: u32, i32;
    8: u64, i64;
}
