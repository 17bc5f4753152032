//! The adaptive order of the coefficients in a block.

use super::automaton::LAST_PLACE;

/// One place of a [`Scan`].
#[derive(Clone, Copy)]
struct Slot {
    /// How often the place was used of late.
    total: u32,
    /// The index of its coefficient, times 16.
    offset: u8,
}

/// The adaptive order in which a block's coefficients are coded.
pub struct Scan {
    /// Place `n` is at `n + 1`. Place 0 is the DC coefficient's, which never moves.
    slots: [Slot; 17],
}

impl Scan {
    pub const HORIZONTAL: Self = Self::new([4, 1, 5, 8, 2, 9, 6, 12, 3, 10, 13, 7, 14, 11, 15]);
    pub const VERTICAL: Self = Self::new([1, 2, 5, 4, 3, 6, 9, 8, 7, 12, 15, 13, 10, 11, 14]);

    const fn new(order: [u8; 15]) -> Self {
        let (mut scan, mut at) = (Self { slots: [Slot { total: u32::MAX, offset: 0 }; 17] }, 0);
        while at < order.len() {
            scan.slots[at + 2].offset = 16 * order[at];
            at += 1;
        }
        scan.forget();
        scan
    }

    pub const fn forget(&mut self) {
        self.slots[1].total = u32::MAX / 2;
        let mut place = 1;
        while place <= LAST_PLACE {
            self.slots[place + 1].total = 34 - 2 * place as u32;
            place += 1;
        }
    }

    /// The total and the coefficient of each place.
    pub fn places(&self) -> [(u32, u8); 16] {
        std::array::from_fn(|place| (self.slots[place + 1].total, self.slots[place + 1].offset / 16))
    }

    /// Sixteen times the index of the coefficient at a place. The coefficient moves
    /// forward if it has become more common than the one before.
    #[inline(always)]
    pub fn visit(&mut self, place: usize) -> usize {
        let Slot { total, offset } = self.slots[place + 1];
        self.slots[place + 1].total = total + 1;
        if total >= self.slots[place].total {
            std::hint::cold_path();
            self.slots.swap(place, place + 1);
        }
        offset.into()
    }
}
