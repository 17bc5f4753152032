//! What the JPEG kernels share with the host. Places in scratch memory are counted in 32-bit words.

use crate::stages::pixels::shared::{Target, YccRange};

kernels! {
    UNSTUFF = "jpeg_unstuff" {
        survey: Survey = "jpegSurvey"(JpegArgs),
        unstuff: Unstuff = "jpegUnstuff"(JpegArgs),
    }
    WALK = "jpeg_walk" {
        synchronise: Synchronise = "jpegSynchronise"(JpegArgs),
        join: Join = "jpegJoin"(JpegArgs),
        index: Index = "jpegIndex"(JpegArgs),
        differences: Differences = "jpegDifferences"(JpegArgs),
    }
    BLOCKS = "jpeg_blocks" {
        sums: Sums = "jpegSums"(JpegArgs),
        planes: Planes = "jpegPlanes"(JpegArgs),
    }
    PIXELS = "jpeg_pixels" {
        pixels: Pixels = "jpegPixels"(JpegArgs),
        rows: Rows = "jpegRows"(JpegArgs),
    }
}

shared! {
    constants {
        const JPEG_COMPONENTS: u32 = 4;
        /// The most symbols in a Huffman table.
        const JPEG_SYMBOLS: u32 = 256;
        /// Bits that index the tables which pass over symbols, and those which decode one.
        const JPEG_STEP_BITS: u32 = 11;
        const JPEG_SYMBOL_BITS: u32 = 10;
        /// A thread block unstuffs a chunk.
        const JPEG_CHUNK_BYTES: u32 = 4096;
        const JPEG_CHUNK_THREADS: u32 = 256;
        /// Pieces that a thread block synchronises, one for each thread.
        const JPEG_SEGMENT: u32 = 512;
        /// Lossless differences that a thread stores at once.
        const JPEG_BATCH: u32 = 16;
        /// Differences that a thread block sums.
        const JPEG_RUN: u32 = 1024;
        const JPEG_SUM_THREADS: u32 = 256;
        const JPEG_BLOCK_THREADS: u32 = 128;
        const JPEG_PIXEL_THREADS: u32 = 128;
        /// Rows of one run each that a thread makes.
        const JPEG_STRIP_ROWS: i32 = 16;
        /// In a status word. Above the greatest, it says where the fault is.
        const JPEG_BAD_RESTART: u32 = 2;
        const JPEG_MISSING_RESTART: u32 = 4;
        const JPEG_CUT: u32 = 8;
        const JPEG_EARLY_MARKER: u32 = 16;
        const JPEG_LONG_BLOCK: u32 = 32;
        const JPEG_BAD_CODE_WORD: u32 = 64;
    }

    /// A Huffman code in canonical form (T.81 F.2.2.3), by the length of its code words less one.
    struct JpegCode {
        /// The first 16 bits that need a longer code word.
        limits: [u32; 16],
        /// Added to a code word, it gives the index of its meaning.
        offsets: [u32; 16],
        /// Symbols without their lengths. One more stands for all unassigned code words.
        meanings: [u16; JPEG_SYMBOLS as usize + 8],
    }

    /// For walking with a pair of tables. Each array has one for the start of a block, and one for its rest.
    struct JpegStepTable {
        steps: [[u16; 1 << JPEG_STEP_BITS]; 2],
        codes: [JpegCode; 2],
    }

    /// For decoding AC coefficients or lossless differences. A symbol is 0 if its code word is too long.
    struct JpegSymbolTable {
        symbols: [u16; 1 << JPEG_SYMBOL_BITS],
        code: JpegCode,
    }

    /// What the device builds from a scan's definitions.
    struct JpegTables {
        steps: [JpegStepTable; 2],
        symbols: [JpegSymbolTable; 2],
        /// The period of a flat area's bits, or 0, and the first 32 of them.
        flat_bits: u32,
        flat_window: u32,
    }

    struct JpegInterval {
        /// The byte of the stream after its last.
        end: u32,
        /// What is wrong if its blocks need more bytes. That depends on what ends it.
        fault_if_short: u32,
        /// Its blocks before the first damage, or more than it has.
        sound_blocks: u32,
    }

    /// Where a piece's first block begins, where the next piece's does, and the blocks between.
    struct JpegPiece {
        entry: u32,
        exit: u32,
        blocks: u32,
    }

    /// Where the running sums of a component's differences are: 16 bits for each, counted from the start
    /// of its run, and a word for all before each run. They go on across restarts.
    struct JpegSums {
        in_runs: u32,
        bases: u32,
    }

    struct JpegComponent {
        /// Its DC differences up to the last unit that is read, or if lossless those of its first column.
        differences: u32,
        sums: JpegSums,
        /// Its plane, which holds only the blocks that are needed, and the bytes from row to row.
        plane: u32,
        pitch: u32,
        /// The plane's first thread block in the launch.
        first_group: u32,
        /// The plane's first column and row of blocks, and how many it has.
        plane_start: [u16; 2],
        plane_blocks: [u16; 2],
        /// Its columns and rows of blocks in a unit, and the blocks before them.
        blocks: [u8; 2],
        first_in_unit: u16,
        /// Which pair of tables codes it.
        pair: u16,
        /// Samples on a side of a decoded block.
        block_size: u16,
    }

    /// An image's only scan. `wavelith_jpeg` explains units, intervals and which of them are read.
    struct JpegScan {
        /// It is aligned for, and may be read in, units of 16 bytes.
        coded: u64 as "const u8*",
        /// For each pair, the DC and the AC table as a file defines them. Null if an earlier scan has
        /// the same, whose tables it then uses.
        definitions: u64 as "const u8*",
        /// For each component, its quantiser's 64 steps.
        steps: u64 as "const u16*",
        coded_bytes: u32,
        /// Its status word.
        status: u32,
        is_lossless: u32,
        /// From the lowest bit up, the pair of each block until the pairs repeat; and then a 1. With one
        /// pair the bits cannot tell the components apart, so the cycle is one block.
        cycle: u32,
        piece_bytes: u32,
        /// How far before a piece its guess starts.
        run_up_bytes: u32,
        segments: u32,
        /// Up to the last that is read.
        intervals: u32,
        interval_units: u32,
        /// From one interval to the next in `blocks`.
        interval_pitch: u32,
        unit_blocks: u32,
        units_across: u32,
        /// The window is the units that are needed: its first column and row, the column after its last,
        /// and all units up to its last.
        window_start: [u32; 2],
        window_right: u32,
        units_to_window_end: u32,
        /// Its first thread blocks in the launches.
        first_chunk_group: u32,
        first_segment_group: u32,
        first_run_group: u32,
        /// Its [`JpegTables`].
        tables: u32,
        /// For each chunk, its kept bytes, and above them its markers.
        chunk_counts: u32,
        stream: u32,
        /// A [`JpegInterval`] for each interval.
        interval_list: u32,
        /// A [`JpegPiece`] for each slot.
        pieces: u32,
        /// For each segment, its blocks of the interval that goes on in the next.
        segment_blocks: u32,
        /// For each block, the bit where it begins; or, in 16 bits, its lossless difference.
        blocks: u32,
        component_count: u32,
        is_lenient: u32,
        components: [JpegComponent; JPEG_COMPONENTS as usize],
    }

    /// A plane as the source of a channel. Columns and rows are the whole component's.
    struct JpegSource {
        plane: u32,
        pitch_words: u32,
        /// The plane's first sample.
        origin: [i32; 2],
        /// The needed samples. Past them, the nearest repeats.
        first: [i32; 2],
        last: [i32; 2],
        upsampling: [u8; 2],
        is_smooth: u16,
    }

    /// One or three channels of a lossy image.
    struct JpegPicture {
        target: Target,
        sources: [JpegSource; 3],
        /// The part of the upsampled components that is stored.
        start: [i32; 2],
        size: [i32; 2],
        /// Its first thread block in the launch.
        first_group: u32,
        is_ycc: u32,
        inverts: u32,
    }

    /// All channels of a lossless image.
    struct JpegRows {
        target: Target,
        /// [`JpegScan::blocks`], and the differences from one row, and one interval, to the next.
        differences: u32,
        pitch: u32,
        interval_pitch: u32,
        interval_rows: u32,
        interval_list: u32,
        columns: [JpegSums; 3],
        first_prediction: u32,
        /// The part of the reduced picture that is stored.
        start: [i32; 2],
        size: [i32; 2],
        /// Its first thread block in the launch.
        first_group: u32,
        ycc: YccRange,
        is_ycc: u16,
        reduce: u8,
        is_signed: u8,
        /// A sum becomes a sample by a shift up, and then one down that may extend its sign.
        up: u16,
        down: u16,
    }

    struct JpegArgs {
        /// One for each row of the grid.
        slices: u64 as "const Slice*",
        scratch: u64 as "u32*",
        status: u64 as "u32*",
    }
}
