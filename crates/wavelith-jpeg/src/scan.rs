//! The scan header (T.81 B.2.3).

use std::ops::Range;

use wavelith_core::{Result, bail, ensure, error};

use crate::frame::{Frame, MAX_COMPONENTS, Process};
use crate::tables::{Slots, TableId};

/// The most blocks that a unit may have.
pub const MAX_UNIT_BLOCKS: usize = 10;

/// A component's part in a scan.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ScanComponent {
    /// Its place in the frame.
    pub index: usize,
    /// Its columns and rows of blocks in a unit. A unit has at most 10 blocks in all.
    pub blocks: [usize; 2],
    /// The table for DC or lossless differences. It is empty if the scan has none.
    pub dc: TableId,
    /// The table for AC coefficients. It is empty if the scan has none.
    pub ac: TableId,
}

/// One pass over some components.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// The columns and rows of units.
    pub units: [usize; 2],
    /// Units from one restart marker to the next, or 0. In a lossless scan they make whole rows.
    pub restart_interval: usize,
    /// Of a lossless scan: 1 to 7, as in T.81 table H.1.
    pub predictor: u8,
    /// How many low bits of the lossless samples, or of the progressive coefficients, are left out.
    pub point_transform: u8,
    /// Where the entropy-coded bytes are in the image's bytes. See [`Plan::data`](crate::Plan::data).
    pub data: Range<usize>,
    /// The coefficients that the scan codes.
    pub(crate) band: Range<usize>,
    /// Whether it adds one bit to coefficients that an earlier scan began.
    pub(crate) refines: bool,
    components: [ScanComponent; MAX_COMPONENTS],
    count: usize,
}

impl Scan {
    /// The components, in the order of their blocks in a unit.
    pub fn components(&self) -> &[ScanComponent] {
        &self.components[..self.count]
    }

    /// Reads an SOS segment, and leaves `data` empty.
    pub(crate) fn read(body: &[u8], frame: &Frame, slots: &Slots, restart_interval: usize) -> Result<Self> {
        let &[count, ref entries @ .., first, last, bits] = body else {
            bail!(Corrupt, "a scan header has only {} bytes", body.len());
        };
        let count = usize::from(count);
        ensure!(
            (1..=frame.components).contains(&count) && entries.len() == 2 * count,
            Corrupt,
            "a scan header of {} bytes lists {count} of {} components",
            body.len(),
            frame.components
        );
        let mut scan = Self {
            units: frame.mcus(),
            restart_interval,
            predictor: 0,
            point_transform: 0,
            data: 0..0,
            band: 0..64,
            refines: false,
            components: Default::default(),
            count,
        };
        scan.select(frame, [first, last, bits >> 4, bits & 15])?;

        for (at, &[name, tables]) in entries.as_chunks().0.iter().enumerate() {
            // Some writers give all components one name.
            let is_free = |index| scan.components[..at].iter().all(|earlier| earlier.index != index);
            let index = (0..frame.components).find(|&index| frame.names[index] == name && is_free(index));
            let index = index.ok_or_else(|| error!(Corrupt, "a scan has the unknown component {name}"))?;
            let has_dc = scan.band.start == 0 && !scan.refines;
            scan.components[at] = ScanComponent {
                index,
                blocks: if count == 1 { [1, 1] } else { frame.sampling[index] },
                dc: if has_dc { slots.huffman(0, tables >> 4)? } else { TableId::default() },
                ac: if scan.band.end > 1 { slots.huffman(1, tables & 15)? } else { TableId::default() },
            };
        }
        if count == 1 {
            scan.units =
                frame.size_of(scan.components[0].index).map(|side| side.div_ceil(frame.block_side()));
        }
        let blocks = scan.unit_blocks();
        ensure!(
            blocks <= MAX_UNIT_BLOCKS,
            Corrupt,
            "an MCU has {blocks} blocks, more than {MAX_UNIT_BLOCKS}"
        );
        ensure!(
            frame.process != Process::Lossless || restart_interval.is_multiple_of(scan.units[0]),
            Unsupported,
            "lossless JPEG that restarts within a row is not supported"
        );
        Ok(scan)
    }

    /// The blocks in a unit.
    pub fn unit_blocks(&self) -> usize {
        self.components().iter().map(|component| component.blocks[0] * component.blocks[1]).sum()
    }

    /// Takes in Ss, Se, Ah and Al, whose meaning depends on the process.
    fn select(&mut self, frame: &Frame, [first, last, high, low]: [u8; 4]) -> Result<()> {
        match frame.process {
            // They have one valid value each, which not all writers know.
            Process::Sequential => {}
            Process::Progressive => {
                let is_band =
                    if first == 0 { last == 0 } else { first <= last && last < 64 && self.count == 1 };
                ensure!(
                    is_band && low <= 13 && (high == 0 || high == low + 1),
                    Corrupt,
                    "a progressive scan has the coefficients {first} to {last} and the bits {high} to {low}"
                );
                self.band = first.into()..usize::from(last) + 1;
                self.refines = high > 0;
                self.point_transform = low;
            }
            Process::Lossless => {
                ensure!((1..=7).contains(&first), Corrupt, "a lossless scan has the predictor {first}");
                ensure!(low < frame.precision, Corrupt, "a point transform of {low} leaves no bits");
                self.band = 0..1;
                self.predictor = first;
                self.point_transform = low;
            }
        }
        Ok(())
    }
}
