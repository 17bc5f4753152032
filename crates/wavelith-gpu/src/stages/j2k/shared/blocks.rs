//! What `mq.cu` and `ht.cu` share with the host.

use wavelith_j2k::BlockStyle;
use wavelith_j2k::tables::{ht, mq};

/// A context is one word: above, the byte offset of its pair in [`MqTables::successors`]; below, Qe.
/// States whose more probable symbol is 1 come last, so one comparison finds it.
pub const fn context_word(state: usize, more_probable: usize) -> u32 {
    (((state + mq::STATES.len() * more_probable) * size_of::<[u32; 2]>()) as u32) << 16
        | mq::STATES[state].qe as u32
}

const fn initial_word(context: usize) -> u32 {
    context_word(mq::initial_state(context), 0)
}

shared! {
    constants {
        const BLOCK_THREADS: u32 = 128;
        const ASSEMBLE_THREADS: u32 = 256;
        const BYPASS: u8 = BlockStyle::BYPASS;
        const RESET: u8 = BlockStyle::RESET;
        const TERMINATE_ALL: u8 = BlockStyle::TERMINATE_ALL;
        const CAUSAL: u8 = BlockStyle::CAUSAL;
        const SEGMENTATION: u8 = BlockStyle::SEGMENTATION;
        /// In a job's style, in place of the HT flags.
        const REVERSIBLE: u8 = 64;
        /// Likewise: damage zeros the block and is not fatal.
        const LENIENT: u8 = 128;
        /// In a status word.
        const BAD_SEGMENTATION_SYMBOL: u32 = 2;
        /// In a status word.
        const BAD_HT_BLOCK: u32 = 4;
        /// Bytes of the little-endian length before each segment of a block that can have several.
        const SEGMENT_HEADER: u32 = 3;
        /// A lane loads two cells ahead, and the cell above that one must have been stored.
        const MIN_CELLS_ACROSS: u32 = 3;
        /// Entries in a table that a sample's neighbourhood indexes.
        const PATTERNS: u32 = 2048;
        const RUN_CONTEXT: u32 = mq::RUN as u32;
        const SEGMENTATION_SYMBOL: u32 = mq::SEGMENTATION_SYMBOL;
        const QUIET_WORD: u32 = initial_word(0);
        const FRESH_WORD: u32 = initial_word(1);
        const RUN_WORD: u32 = initial_word(mq::RUN);
        const UNIFORM_WORD: u32 = initial_word(mq::UNIFORM);
        const MPS_IS_ONE: u32 = context_word(0, 1) & !0xffff;
        const LAST_MEL_STATE: u32 = ht::MEL_EXPONENTS.len() as u32 - 1;
    }

    /// One code-block. Places in scratch memory are counted in 32-bit words.
    struct Job {
        /// Kernels load whole aligned words, up to 16 bytes beyond either end.
        data: u64 as "const u8*",
        len: u32,
        /// Its first coefficient, and the distance between rows, which is a multiple of four.
        out: u32,
        pitch: u32,
        /// For an HT block, where its quads' words go.
        state: u32,
        step: f32,
        /// Its status word.
        image: u32,
        width: u16,
        height: u16,
        planes: u8,
        passes: u8,
        /// For a Part 1 block, its table in [`MqTables::significance`].
        context_table: u8,
        /// For an HT block, its band's planes.
        max_planes: u8,
        roi_shift: u8,
        style: u8,
        padding: [u16; 3],
    }

    /// The jobs `order[first..first + count]`, which one warp takes.
    struct Warp {
        first: u32,
        /// For Part 1 blocks, where their state is.
        state: u32,
        count: u16,
        /// For Part 1 blocks, the cells in each array of each block. For HT, the lanes that share a block.
        extent: u16,
    }

    /// The integer ALU is the busiest unit. Factors that the compiler cannot see keep additions, moves
    /// and shifts as multiply-adds, which run on another one.
    struct MqFactors {
        one: u32,
        two: u32,
        minus_one: u32,
        to_window: u32,
        /// A byte for each row: the neighbours that lie in the stripe above or below.
        edge_by_row: u32,
        padding: u32,
    }

    struct BlockArgs {
        order: u64 as "const Job* const*",
        warps: u64 as "const Warp*",
        scratch: u64 as "u32*",
        status: u64 as "u32*",
        /// [`MqTables`] or [`HtTables`].
        lookup: u64 as "const void*",
        /// The warps to run; or, for a kernel that gives a thread a block, the jobs.
        count: u32,
        /// For a kernel that gives a thread a block, the jobs in each warp.
        lanes: u32,
        factors: MqFactors,
    }

    /// The look-up tables of Part 1, in shared memory. `mq_cell.cuh` explains the patterns.
    struct MqTables {
        /// For LL and LH, for HL, and for HH.
        significance: [u8; 3 * PATTERNS as usize],
        /// Indexed by the significance of the four nearest neighbours, each with its sign one bit higher.
        sign_context: [u8; PATTERNS as usize],
        sign_flip: [u8; PATTERNS as usize],
        /// The context word after a renormalising decision of 0 or 1.
        successors: [[u32; 2]; 2 * mq::STATES.len()],
        /// By bit number + 1 (an idle lane has bit -1), the later samples that a new significance concerns:
        /// first its neighbours in the cell; then, for cleanup, the rest of its column and the next, which
        /// are runs no more.
        woken: [[u32; 34]; 2],
    }

    /// The look-up tables of the HT cleanup pass, in shared memory. `ht.cu` explains the entries.
    struct HtTables {
        /// For the first row and the others, by context and the next seven bits.
        quads: [[u16; 1024]; 2],
        /// By mode and the next six bits. The mode is both quads' `u_off`, or in the first row, where
        /// both have it, 4 plus a MEL event.
        residuals: [u32; 6 * 64],
        mel_exponents: [u8; 16],
    }
}
