//! The block kernels' look-up tables, derived from the normative ones.

use bytemuck::Zeroable;
use wavelith_cuda::{CudaContext, CudaDeviceBuffer};
use wavelith_j2k::Orientation;
use wavelith_j2k::tables::{ht, mq};

use super::jobs::context_table;
use super::shared::blocks::{HtTables, MqTables, PATTERNS, context_word};

/// The tables in device memory.
#[derive(Debug)]
pub struct Lookup {
    pub mq: CudaDeviceBuffer,
    pub ht: CudaDeviceBuffer,
}

impl Lookup {
    pub fn upload(context: &CudaContext) -> wavelith_cuda::Result<Self> {
        // Kernels copy them 16 bytes at a time.
        const { assert!(size_of::<MqTables>().is_multiple_of(16) && size_of::<HtTables>().is_multiple_of(16)) };
        Ok(Self {
            mq: context.upload(bytemuck::bytes_of(&mq_tables()))?,
            ht: context.upload(bytemuck::bytes_of(&ht_tables()))?,
        })
    }
}

fn mq_tables() -> MqTables {
    let mut tables = MqTables::zeroed();
    for pattern in 0..PATTERNS {
        let count = |mask: u32| (pattern & mask).count_ones();
        for band in [Orientation::LL, Orientation::HL, Orientation::HH] {
            tables.significance[(u32::from(context_table(band)) * PATTERNS + pattern) as usize] =
                mq::significance_context(band as usize, count(0x202), count(0x050), count(0x505));
        }
        let sign = |bit: u32| (pattern >> bit & 1) as i32 * if pattern >> bit & 2 == 0 { 1 } else { -1 };
        let (context, flip) = mq::sign_context(sign(1) + sign(9), sign(4) + sign(6));
        (tables.sign_context[pattern as usize], tables.sign_flip[pattern as usize]) = (context, flip.into());
    }
    for (index, pair) in tables.successors.iter_mut().enumerate() {
        let (state, more_probable) = (mq::STATES[index % mq::STATES.len()], index / mq::STATES.len());
        pair[more_probable] = context_word(state.after_mps.into(), more_probable);
        pair[1 - more_probable] =
            context_word(state.after_lps.into(), more_probable ^ usize::from(state.swaps));
    }
    for bit in 0..32usize {
        // By row from the bottom: the neighbours that come later in the scan, around bit 5.
        let later_neighbours: u64 = [0x06, 0x17, 0x17, 0x13][bit % 4];
        tables.woken[0][1 + bit] = (later_neighbours << bit >> 5) as u32;
        tables.woken[1][1 + bit] = (1 << bit) - (1 << ((bit / 4).saturating_sub(1) * 4));
    }
    tables
}

fn ht_tables() -> HtTables {
    let mut tables = HtTables::zeroed();
    for (entries, first_row) in tables.quads.iter_mut().zip([true, false]) {
        *entries = ht::quad_codes(first_row).map(|code| {
            let samples = code.rho & !code.e_k | code.e_1 | code.e_k << 4;
            u16::from_le_bytes([code.len | u8::from(code.u_off) << 3 | code.rho << 4, samples])
        });
    }
    for (index, entry) in tables.residuals.iter_mut().enumerate() {
        let (mode, bits) = (index / 64, index as u32 % 64);
        let u_off = [mode.min(3) & 1 != 0, mode >= 2];
        let pair = ht::pair_residuals(u_off, (mode >= 4).then_some(mode == 5), bits);
        *entry = u32::from_le_bytes([
            pair.prefix_len,
            pair.suffix_len[0] | pair.suffix_len[1] << 4,
            pair.base[0],
            pair.base[1],
        ]);
    }
    tables.mel_exponents[..ht::MEL_EXPONENTS.len()].copy_from_slice(&ht::MEL_EXPONENTS);
    tables
}
