//! What the kernels share with the host.

use wavelith_jxr::twin;

use crate::stages::pixels::shared::{Target, YccRange};

kernels! {
    TILES = "jxr_tiles" {
        tiles: JxrTiles = "jxrTiles"(JxrTileArgs),
    }
    PIXELS = "jxr" {
        pixels: JxrPixels = "jxrPixels"(JxrArgs),
    }
}

shared! {
    constants {
        const JXR_THREADS: u32 = 128;
        /// Macroblocks on a side of the patch that a thread block makes.
        const JXR_PATCH: i32 = 2;
        /// Macroblocks around a patch whose lowpass values it can depend on.
        const JXR_REACH: i32 = 2;
        /// The most coded channels of a task: all that a colour transform mixes.
        const JXR_CHANNELS: u32 = 4;
        /// The most output channels that come of them: RGBE and alpha.
        const JXR_OUTPUTS: u32 = 5;
        const JXR_MIX_RGB: u8 = 1;
        const JXR_MIX_CMYK: u8 = 2;
        const JXR_FINISH_RGBE: u8 = 1;
        const JXR_FINISH_YCC: u8 = 2;

        /// Bits of a status word. Those from `JXR_RANK` on make the first damaged tile's word the greatest.
        const JXR_CUT: u32 = 2;
        const JXR_DAMAGED: u32 = 4;
        const JXR_RANK: u32 = 3;
        /// What a warp keeps of its tile between two turns.
        const JXR_MEMORY_WORDS: u32 = 320;

        /// The families of adaptive codes, and the most symbols in one.
        const JXR_FIRST_FAMILY: u32 = 0;
        const JXR_INDEX_FAMILY: u32 = 1;
        const JXR_LEVEL_FAMILY: u32 = 2;
        const JXR_COUNT_FAMILY: u32 = 3;
        const JXR_YUV_COUNT_FAMILY: u32 = 4;
        const JXR_SYMBOLS: u32 = 12;

        /// A *step* is what a byte says of one coefficient. Its length stands below this bit, and from there on
        /// come three flags, the cells that count its index and its magnitude, and its value. The value is 0
        /// if it does not fit, and then the step covers only the index.
        const JXR_STEP_FIELDS: u32 = 14;
        const JXR_GOES_ON: u32 = 1 << JXR_STEP_FIELDS;
        const JXR_ZEROS_FOLLOW: u32 = JXR_GOES_ON << 1;
        const JXR_ZEROS_PRECEDE: u32 = JXR_GOES_ON << 2;
        const JXR_STEP_SYMBOL: u32 = JXR_STEP_FIELDS + 3;
        const JXR_STEP_LEVEL: u32 = JXR_STEP_SYMBOL + 5;
        const JXR_STEP_VALUE: u32 = JXR_STEP_LEVEL + 5;
        /// A symbol that neither INDEX nor ABS_LEVEL_INDEX has, so that counting it changes nothing.
        const JXR_UNCOUNTED: u32 = JXR_LEVEL_ESCAPE + 1;
        /// The step of a place without a coefficient.
        const JXR_NO_STEP: u32 = (JXR_SYMBOLS + JXR_UNCOUNTED) << JXR_STEP_SYMBOL | JXR_UNCOUNTED << JXR_STEP_LEVEL;
        /// The longest code of a run of zeros.
        const JXR_RUN_BITS: u32 = 7;

        /// `wavelith_jxr::twin` explains these. The ranges of magnitudes have four bits for each symbol.
        const JXR_TILE_CHANNELS: u32 = twin::CHANNELS as u32;
        const JXR_DC: u32 = twin::DC as u32;
        const JXR_LOWPASS: u32 = twin::LOWPASS as u32;
        const JXR_HIGHPASS: u32 = twin::HIGHPASS as u32;
        const JXR_FLEXBITS: u32 = twin::FLEXBITS as u32;
        const JXR_BANDS: u32 = JXR_FLEXBITS + 1;
        const JXR_LAST_PLACE: u32 = twin::LAST_PLACE as u32;
        const JXR_PERIOD: u32 = twin::PERIOD as u32;
        const JXR_THRESHOLD: i32 = twin::THRESHOLD;
        const JXR_MOST_EVIDENCE: i32 = twin::MOST_EVIDENCE;
        const JXR_MODEL_TARGET: i32 = twin::MODEL_TARGET;
        const JXR_MOST_PLAIN_BITS: i32 = twin::MOST_PLAIN_BITS as i32;
        const JXR_LOWPASS_BALANCE: i32 = twin::LOWPASS_BALANCE;
        const JXR_PATTERN_BALANCE: i32 = twin::PATTERN_BALANCE;
        const JXR_LEVEL_ESCAPE: u32 = twin::LEVEL_ESCAPE as u32;
        const JXR_LEVEL_BASES: u32 = level_ranges().0;
        const JXR_LEVEL_BITS: u32 = level_ranges().1;
    }

    /// `wavelith_jxr::staged::Unit`.
    struct JxrUnit {
        lowpass: [i32; 16],
        step: i32,
        leak_limit: i32,
        start: u16,
        rows: u16,
        width: u16,
        edges: u16,
    }

    /// `wavelith_jxr::conversion::Channel`, with its source counted from the task's first channel.
    struct JxrFormat {
        source: u32,
        bias: i32,
        down: u32,
        up: u32,
        least: i32,
        greatest: i32,
        keep: i32,
        flip: i32,
        sign: i32,
        float_bits: u32,
        mantissa_bits: u32,
        exponent_bias: i32,
    }

    /// Some channels of one codestream. `wavelith_jxr::Part` and its fields explain the rest.
    struct JxrTask {
        /// The staged macroblocks of the area, row by row.
        index: u64 as "const JxrUnit* const*",
        /// One for three channels, if there are so many, and then one for each.
        targets: [Target; 3],
        formats: [JxrFormat; JXR_OUTPUTS as usize],
        ycc: YccRange,
        /// Its first thread block in the launch.
        first_group: u32,
        macroblocks: [u32; 2],
        /// The rows of them that each turn makes, and how many more it reads on every side.
        turn_rows: u32,
        reach: u32,
        /// From the corner of the area.
        crop_start: [i32; 2],
        crop_length: [i32; 2],
        doubled: u32,
        gain: i32,
        first_channel: u8,
        channels: u8,
        outputs: u8,
        overlap: u8,
        subsampling: [u8; 2],
        centring: [u8; 2],
        flip: [u8; 2],
        transpose: u8,
        legacy: u8,
        lowpass_only: u8,
        shrink: u8,
        mix: u8,
        finish: u8,
    }

    struct JxrArgs {
        tasks: u64 as "const JxrTask*",
        task_count: u32,
        turn: u32,
    }

    /// `wavelith_jxr::twin::Family`. A prefix code has a value and then a length for each pattern of bits.
    struct JxrFamily {
        codes: [[u16; 256]; 5],
        gains: [[i32; JXR_SYMBOLS as usize]; 4],
        choices: u32,
        first_choice: u32,
    }

    /// The coefficients and the blocks of a channel. The lowpass block of subsampled U also holds V, from 16 on.
    struct JxrOrder {
        /// Where each block lies in a staged row, in four bits.
        columns: u64,
        /// The places in its lowpass block.
        count: u64,
        /// The coefficient at each place, unless the scan adapts, and in the order of the plain bits.
        scan: [u8; 16],
        refined: [u8; 16],
    }

    struct JxrTables {
        /// The steps of a block's first coefficient, by the choices of its code and of the magnitudes' two.
        first: [[[[u32; 256]; 2]; 2]; 5],
        /// Those of later ones, after the first zero and before it. Each choice has them for most places, for the
        /// last two, and for what lies past the block.
        broken: [[[[u32; 256]; 4]; 2]; 4],
        unbroken: [[[[[u32; 256]; 4]; 2]; 2]; 4],
        /// By the place before a run of zeros: the length of its code, and then the place after it.
        runs: [[u16; 1 << JXR_RUN_BITS]; 16],
        /// `wavelith_jxr::twin::TABLES`, with the chroma of 4:4:4 and of 4:2:2.
        flags: [[u16; 64]; 5],
        quadrant: [[u16; 64]; 9],
        chroma_flags: [[u16; 64]; 2],
        dc_flags: [u16; 256],
        /// At full size and subsampled.
        lowpass_patterns: [[u16; 256]; 2],
        /// Horizontal and vertical: each place's total times 256, plus its coefficient.
        scans: [[u32; 16]; 2],
        /// By how many times the channel is halved.
        orders: [JxrOrder; 3],
        families: [JxrFamily; 5],
    }

    /// The bits of a packet from the end of its header on.
    struct JxrPacket {
        words: u64 as "const u32*",
        start: u32,
        end: u32,
    }

    /// One tile for `jxrTiles`. `wavelith_jxr::twin::TileStart` explains the rest.
    struct JxrTile {
        packets: [JxrPacket; JXR_BANDS as usize],
        steps: [[i32; JXR_TILE_CHANNELS as usize]; 3],
        leak_limits: [i32; JXR_TILE_CHANNELS as usize],
        weights: [[u32; 2]; 3],
        plain_bits: [u32; 3],
        /// Its macroblocks, down to the last row that is wanted, and where the first lies in the area.
        columns: u32,
        rows: u32,
        corner: [i32; 2],
        /// The rows that each turn reads, and how many more the first does.
        turn_rows: u32,
        lead_rows: u32,
        /// Words of scratch memory: the area's index, its latest rows of macroblocks, the tile's latest lowpass
        /// coefficients in each column, and what its lanes keep between turns.
        index: u32,
        ring: u32,
        latest: u32,
        memory: u32,
        area_columns: u32,
        ring_rows: u32,
        macroblock_words: u32,
        /// Its image's status word, and what damage raises that to, without the cause.
        image: u32,
        verdict: u32,
        bands: u32,
        channels: u32,
        halvings: u32,
        trim: u32,
        separate: u32,
        edges: u16,
        last_packets: u16,
    }

    struct JxrTileArgs {
        tiles: u64 as "const JxrTile*",
        tables: u64 as "const JxrTables*",
        scratch: u64 as "u32*",
        status: u64 as "u32*",
        turn: u64,
    }
}

const fn level_ranges() -> (u32, u32) {
    let (mut bases, mut lens, mut symbol) = (0, 0, 0);
    while symbol < twin::LEVEL_ESCAPE {
        bases |= twin::LEVEL_RANGES[symbol].0 << (4 * symbol);
        lens |= twin::LEVEL_RANGES[symbol].1 << (4 * symbol);
        symbol += 1;
    }
    (bases, lens)
}

/// Checks that a struct here has the layout of the codec's own.
macro_rules! same_layout {
    ($ours:ty, $theirs:ty: $($field:ident)*) => {
        const _: () = {
            assert!(size_of::<$ours>() == size_of::<$theirs>());
            $(assert!(std::mem::offset_of!($ours, $field) == std::mem::offset_of!($theirs, $field));)*
        };
    };
}
same_layout!(JxrUnit, wavelith_jxr::staged::Unit: lowpass step leak_limit start rows width edges);
same_layout!(JxrFormat, wavelith_jxr::conversion::Channel:
    source bias down up least greatest keep flip sign float_bits mantissa_bits exponent_bias);
