//! The frame header (T.81 B.2.2).

use wavelith_core::{Result, bail, ensure};

/// No colour space of JPEG has more components.
pub const MAX_COMPONENTS: usize = 4;

/// How the samples are coded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Process {
    /// Baseline or extended: each block is coded whole, once.
    Sequential,
    /// Scans add bands and bits of the coefficients.
    Progressive,
    /// Differences from predicted samples.
    Lossless,
}

/// The picture as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// How it is coded.
    pub process: Process,
    /// Bits in a sample: 8 or 12, or 2 to 16 if lossless.
    pub precision: u8,
    /// Columns and rows, 1 to 65,535 each.
    pub size: [usize; 2],
    /// How many components there are: 1 to 4.
    pub components: usize,
    /// Each component's columns and rows of blocks in an MCU, 1 to 4 each. A lone one has `[1, 1]`.
    pub sampling: [[usize; 2]; MAX_COMPONENTS],
    is_arithmetic: bool,
    pub(crate) names: [u8; MAX_COMPONENTS],
    pub(crate) quantiser_slots: [u8; MAX_COMPONENTS],
}

impl Frame {
    /// Fails for a frame that can only be described.
    pub(crate) fn check_supported(&self) -> Result<()> {
        ensure!(!self.is_arithmetic, Unsupported, "JPEG with arithmetic coding is not supported");
        Ok(())
    }

    /// Reads the segment of a marker that starts a frame.
    pub(crate) fn read(marker: u8, body: &[u8]) -> Result<Self> {
        let process = match marker {
            0xC0 | 0xC1 | 0xC9 => Process::Sequential,
            0xC2 | 0xCA => Process::Progressive,
            0xC3 | 0xCB => Process::Lossless,
            0xF7 => bail!(Unsupported, "the data is JPEG-LS, not JPEG"),
            _ => bail!(Unsupported, "hierarchical JPEG is not supported"),
        };
        let Some((&[precision, y1, y0, x1, x0, count], entries)) = body.split_first_chunk() else {
            bail!(Corrupt, "the frame header has only {} bytes", body.len());
        };
        let components = usize::from(count);
        ensure!(
            components > 0 && entries.len() == 3 * components,
            Corrupt,
            "a frame header of {} bytes lists {components} components",
            body.len()
        );
        ensure!(
            components <= MAX_COMPONENTS,
            Unsupported,
            "JPEG with {components} components is not supported"
        );
        let is_allowed = match process {
            Process::Lossless => (2..=16).contains(&precision),
            _ => matches!(precision, 8 | 12),
        };
        ensure!(is_allowed, Unsupported, "{} JPEG with {precision} bits is not supported", process.name());
        let size = [[x1, x0], [y1, y0]].map(|side| usize::from(u16::from_be_bytes(side)));
        ensure!(size[0] > 0, Corrupt, "the frame header gives a width of 0");
        ensure!(size[1] > 0, Unsupported, "JPEG that leaves its height to a DNL marker is not supported");

        let mut frame = Self {
            is_arithmetic: marker >= 0xC9,
            process,
            precision,
            size,
            components,
            sampling: [[1, 1]; MAX_COMPONENTS],
            names: [0; MAX_COMPONENTS],
            quantiser_slots: [0; MAX_COMPONENTS],
        };
        for (index, &[name, factors, slot]) in entries.as_chunks().0.iter().enumerate() {
            let [across, down] = [factors >> 4, factors & 15].map(usize::from);
            ensure!(
                (1..=4).contains(&across) && (1..=4).contains(&down),
                Corrupt,
                "component {index} has the sampling factors {across}x{down}"
            );
            if components > 1 {
                frame.sampling[index] = [across, down];
            }
            frame.names[index] = name;
            frame.quantiser_slots[index] = slot;
        }
        Ok(frame)
    }

    /// Samples on a side of a block.
    pub fn block_side(&self) -> usize {
        if self.process == Process::Lossless { 1 } else { 8 }
    }

    /// The greatest sampling factors.
    pub fn max_sampling(&self) -> [usize; 2] {
        self.sampling.iter().fold([1, 1], |most, factors| [most[0].max(factors[0]), most[1].max(factors[1])])
    }

    /// The blocks in an MCU.
    pub fn mcu_blocks(&self) -> usize {
        self.sampling[..self.components].iter().map(|[across, down]| across * down).sum()
    }

    /// The columns and rows of MCUs.
    pub fn mcus(&self) -> [usize; 2] {
        let most = self.max_sampling();
        [0, 1].map(|axis| self.size[axis].div_ceil(most[axis] * self.block_side()))
    }

    /// The columns and rows of a component's samples.
    pub fn size_of(&self, component: usize) -> [usize; 2] {
        let most = self.max_sampling();
        [0, 1].map(|axis| (self.size[axis] * self.sampling[component][axis]).div_ceil(most[axis]))
    }
}

impl Process {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sequential => "sequential",
            Self::Progressive => "progressive",
            Self::Lossless => "lossless",
        }
    }
}
