//! The lossless colour transforms of HP's encoder, which are not in the standard.

#[derive(Clone, Copy, Debug)]
pub enum Transform {
    /// R - G, G and B - G.
    Hp1,
    /// R - G, G and B - (R + G) / 2.
    Hp2,
    /// Luma, B - G and R - G.
    Hp3,
}

impl Transform {
    /// Gives back red, green and blue. All sums wrap at `precision` bits.
    #[inline(always)]
    pub fn undo(self, precision: u8, [first, second, third]: [&mut [i32]; 3]) {
        let (mask, half) = ((1 << precision) - 1, 1 << (precision - 1));
        for ((first, second), third) in first.iter_mut().zip(second).zip(third) {
            let red = (*first + *second - half) & mask;
            let rgb = match self {
                Self::Hp1 => [red, *second, *third + *second - half],
                Self::Hp2 => [red, *second, *third + ((red + *second) >> 1) - half],
                Self::Hp3 => {
                    let green = *first - ((*second + *third) >> 2) + half / 2;
                    [*third + green - half, green, *second + green - half]
                }
            };
            [*first, *second, *third] = rgb.map(|sample| sample & mask);
        }
    }
}
