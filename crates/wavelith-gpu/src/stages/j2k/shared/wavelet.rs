//! What `wavelet.cu` shares with the host.

use wavelith_j2k::tables::transform::{ICT, LIFTING};

use crate::stages::pixels::shared::{Target, WARP_SIZE};

shared! {
    constants {
        const WAVELET_THREADS: u32 = 128;
        /// The lanes at either end of a warp only feed their neighbours.
        const USEFUL_LANES: u32 = WARP_SIZE - 2;
        const DELTA: f32 = LIFTING[0];
        const GAMMA: f32 = LIFTING[1];
        const BETA: f32 = LIFTING[2];
        const ALPHA: f32 = LIFTING[3];
        const ICT_CR_IN_RED: f32 = ICT[0];
        const ICT_CB_IN_GREEN: f32 = ICT[1];
        const ICT_CR_IN_GREEN: f32 = ICT[2];
        const ICT_CB_IN_BLUE: f32 = ICT[3];
    }

    /// One direction of a level, moved by an even distance to start at 0 or 1.
    struct Axis {
        /// The signal is `first..=last`.
        first: i32,
        last: i32,
        /// The window to make is `start..end`.
        start: i32,
        end: i32,
        /// If 0, samples are only interleaved.
        lifts: u32,
    }

    /// Rows of words in scratch memory. As an input, a pitch of 0 stands for zeros.
    struct Input {
        start: u32,
        pitch: u32,
    }

    struct Synthesis {
        /// Across, then down.
        axes: [Axis; 2],
        /// Its first warp in the launch.
        first_warp: u32,
        slots_across: u32,
        /// Rows that a lane makes: an even number.
        strip_rows: u32,
        /// Words from one of a band's samples to the next: 2 where one array stands for all four bands.
        column_step: u32,
        /// The factor for LL.
        gain: f32,
        reversible: u32,
    }

    /// A level of one component, into scratch memory.
    struct LevelTask {
        synthesis: Synthesis,
        /// LL, HL, LH and HH.
        inputs: [Input; 4],
        /// The window's first sample. Even columns that are 4 apart from it are aligned to 16 bytes.
        out: Input,
    }

    struct Depth {
        /// Of the centred range, whose least is its complement.
        greatest: i32,
        shift: i32,
    }

    /// The last level of one or three components, into pixels.
    struct FinishTask {
        synthesis: Synthesis,
        inputs: [[Input; 4]; 3],
        depths: [Depth; 3],
        transforms_colour: u64,
        target: Target,
    }
}
