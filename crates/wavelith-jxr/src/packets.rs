//! INDEX_TABLE_TILES: where the packets of each tile lie.

use std::ops::Range;

use wavelith_core::{Result, ensure, memory};

use crate::bits::Bits;
use crate::header::Header;

const INDEX_TABLE_STARTCODE: u32 = 1;
/// Stands for the offset of a packet that was left out.
const ABSENT: u64 = u64::MAX;

/// The packets of a codestream, tile by tile and band by band.
#[derive(Clone, Debug)]
pub struct Packets {
    /// From the start of the codestream.
    offsets: Vec<u64>,
    /// The same in ascending order: a packet ends where the next one starts.
    sorted: Vec<u64>,
    len: usize,
}

impl Packets {
    /// Reads from the end of the header of a codestream of `len` bytes.
    pub fn read(bits: &mut Bits, header: &Header, len: usize) -> Result<Self> {
        let count = header.tiles().iter().product::<usize>() * header.packets_per_tile();
        ensure!(count <= len, Truncated, "the codestream is too short for an index of {count} packets");
        let (mut offsets, mut sorted) = (memory::zeroed::<u64>(count)?, memory::zeroed::<u64>(count)?);
        if header.has_index {
            let started = bits.read(16) == INDEX_TABLE_STARTCODE;
            ensure!(started || bits.overran(), Corrupt, "the index table lacks its start code");
            offsets.fill_with(|| variable_word(bits).unwrap_or(ABSENT));
            // Adobe's encoder writes an escape for the offset 0.
            if offsets[0] == ABSENT {
                offsets[0] = 0;
            }
        }
        // The profile and level lie here. They promise nothing that decoding needs.
        let skipped = variable_word(bits).unwrap_or(0);
        ensure!(!bits.overran(), Truncated, "the codestream ends before its first packet");
        let first = skipped.saturating_add(bits.position() / 8);
        for offset in offsets.iter_mut().filter(|offset| **offset != ABSENT) {
            *offset = offset.saturating_add(first).min(ABSENT - 1);
        }
        sorted.copy_from_slice(&offsets);
        sorted.sort_unstable();
        Ok(Self { offsets, sorted, len })
    }

    /// What the codestream holds of a packet, or `None` if the encoder left it out.
    pub fn get(&self, index: usize) -> Option<Range<usize>> {
        let start = Some(self.offsets[index]).filter(|&start| start != ABSENT)?;
        let next = self.sorted.get(self.sorted.partition_point(|&other| other <= start));
        let inside = |offset: u64| offset.min(self.len as u64) as usize;
        Some(inside(start)..next.map_or(self.len, |&end| inside(end)))
    }

    /// About the memory that it takes.
    pub fn byte_len(&self) -> usize {
        2 * size_of_val(&self.offsets[..])
    }

    /// Whether a packet starts past the end of the codestream.
    pub fn is_cut(&self) -> bool {
        self.sorted.iter().rfind(|&&start| start != ABSENT).is_some_and(|&start| start >= self.len as u64)
    }
}

/// Reads VLW_ESC. An escape has no value.
fn variable_word(bits: &mut Bits) -> Option<u64> {
    let first = bits.read(8);
    let mut read = |count| u64::from(bits.read(count));
    match first {
        0..0xfb => Some(u64::from(first) << 8 | read(8)),
        0xfb => Some(read(32)),
        0xfc => Some(read(32) << 32 | read(32)),
        _ => None,
    }
}
