//! What `store.cuh` and `compose.cu` share with the host.

use wavelith_core::SampleType;
use wavelith_core::output::Ycc;

shared! {
    constants {
        const WARP_SIZE: u32 = 32;
        /// Pixels that a thread stores at once: enough for whole 32-bit words even of bytes.
        const RUN: i32 = 4;
        const SAMPLE_U8: u8 = SampleType::U8 as u8;
        const SAMPLE_I8: u8 = SampleType::I8 as u8;
        const SAMPLE_U16: u8 = SampleType::U16 as u8;
        const SAMPLE_I16: u8 = SampleType::I16 as u8;
        const SAMPLE_U32: u8 = SampleType::U32 as u8;
        const SAMPLE_F16: u8 = SampleType::F16 as u8;
        const SAMPLE_BF16: u8 = SampleType::BF16 as u8;
        const SAMPLE_F32: u8 = SampleType::F32 as u8;
        const CR_IN_RED: i64 = Ycc::FACTORS[0] as i64;
        const CB_IN_GREEN: i64 = Ycc::FACTORS[1] as i64;
        const CR_IN_GREEN: i64 = Ycc::FACTORS[2] as i64;
        const CB_IN_BLUE: i64 = Ycc::FACTORS[3] as i64;
        const COMPOSE_THREADS: u32 = 128;
        /// Runs that one thread block of `compose` makes.
        const COMPOSE_RUNS: u32 = 1024;
        /// In an image's status word: it has failed. The other bits say why.
        const FATAL: u32 = 1;
        /// In place of a status word's index.
        const KNOWN_TO_FAIL: u32 = u32::MAX;
    }

    /// Where one channel's samples go, from the first that the task makes.
    struct Channel {
        address: u64 as "u8*",
        row_stride: i64,
        pixel_stride: i64,
        scale: f32,
        offset: f32,
    }

    /// Where a task stores its one or three channels, and as what.
    struct Target {
        channels: [Channel; 3],
        count: u8,
        /// The type of the words that the task makes.
        native: u8,
        /// The type in memory, and its bytes.
        sample: u8,
        size: u8,
        /// Whether words go through `f32`, the scale and the offset.
        converts: u16,
        /// Whether three channels fill their pixels, in order.
        interleaved: u16,
    }

    /// One channel's samples, as `wavelith_core::pixels::ChannelSource` describes them.
    struct ChannelSource {
        address: u64 as "const u8*",
        row_stride: u64,
        pixel_stride: u64,
        /// Null if there is none.
        palette: u64 as "const u32*",
        last_entry: u32,
        rewrap: u32,
        step: [u32; 2],
        phase: [i32; 2],
        /// The last column and row.
        last: [u32; 2],
    }

    /// The fields of [`Ycc`].
    struct YccRange {
        neutral: u32,
        range: [i32; 2],
    }

    struct ComposeTask {
        sources: [ChannelSource; 3],
        target: Target,
        width: u32,
        height: u32,
        /// Its first thread block in the launch.
        first_group: u32,
        source_type: u8,
        rewraps_signed: u8,
        is_ycc: u16,
        ycc: YccRange,
        padding: u32,
    }

    /// One bundle's work in a launch.
    struct Slice {
        tasks: u64 as "const void*",
        /// The task of each warp or thread block, and their number.
        owners: u64 as "const u32*",
        count: u64,
    }

    struct TaskArgs {
        /// One for each row of the grid.
        slices: u64 as "const Slice*",
        scratch: u64 as "u32*",
    }

    /// An image of the destination, and a status word on which it depends.
    struct Suspect {
        image: u32,
        status: u32,
    }

    /// A channel of the destination's first image.
    struct Plane {
        channel: Channel,
        width: u32,
        height: u32,
    }

    struct EraseArgs {
        suspects: u64 as "const Suspect*",
        status: u64 as "const u32*",
        planes: u64 as "const Plane*",
        image_stride: u64,
        plane_count: u32,
        /// Bytes in a sample.
        size: u32,
    }
}

impl From<Ycc> for YccRange {
    fn from(ycc: Ycc) -> Self {
        Self { neutral: ycc.neutral as u32, range: ycc.range.into() }
    }
}
