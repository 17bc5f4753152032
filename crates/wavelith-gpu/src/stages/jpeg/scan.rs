//! Which plans the kernels take, how their scans are cut, and where their parts lie in scratch memory.

use bytemuck::Zeroable;
use wavelith_jpeg::{HuffmanTable, Plan, Process, Scan, ScanComponent};

use super::shared::{
    JPEG_BATCH, JPEG_CHUNK_BYTES, JPEG_RUN, JPEG_SEGMENT, JpegComponent, JpegInterval, JpegPiece, JpegScan,
    JpegSums, JpegTables,
};

/// A stream that never falls into step is walked by one thread. This bounds how long that takes.
const MAX_CODED_BYTES: usize = 32 << 20;
/// Each run of DC differences adds its sum to every later one, so the time grows with the square of this.
/// A status word also has room for no more intervals.
const MAX_LOSSY_BLOCKS: usize = 1 << 24;
/// Kernels count differences in 32 bits.
const MAX_LOSSLESS_SAMPLES: usize = 1 << 30;
/// Shorter pieces give more threads, and longer ones fewer wrong guesses. A piece is about this long,
/// or as long as so many blocks if that is more.
const LOSSLESS_PIECE_BYTES: usize = 68;
const LOSSY_PIECE_BYTES: usize = 132;
const PIECE_BLOCKS: usize = 12;
const MIN_PIECE_BYTES: usize = 36;
const MAX_PIECE_BYTES: usize = 1024;
/// With one pair of tables a guess has only to find a block's start; with two, also its place in the unit.
const RUN_UP_BYTES: [u32; 2] = [24, 256];
/// A walk may read one block past the end of the stream.
const STREAM_OVERRUN: usize = 512;
/// A lossless row is loaded in whole runs, which may end this many differences after it.
const ROW_OVERRUN: usize = 16;
/// Parts start at multiples of this many words, which is a sector of memory.
const PART_WORDS: usize = 8;

/// What a plan adds to a bundle.
pub struct Footprint {
    /// Its row, as if its scratch memory started at 0. What depends on the bundle is left out.
    pub scan: JpegScan,
    /// Its words of scratch memory.
    pub scratch: usize,
}

/// The DC and the AC table of a component.
pub fn tables<'p>(plan: &'p Plan, component: &ScanComponent) -> [HuffmanTable<'p>; 2] {
    [plan.huffman(component.dc), plan.huffman(component.ac)]
}

impl JpegScan {
    pub fn chunks(&self) -> u32 {
        self.coded_bytes.div_ceil(JPEG_CHUNK_BYTES).max(1)
    }

    pub fn parts(&self) -> &[JpegComponent] {
        &self.components[..self.component_count as usize]
    }

    /// The same scan with its scratch memory at `start`.
    pub fn moved_to(mut self, start: u32) -> Self {
        let own = [
            &mut self.tables,
            &mut self.chunk_counts,
            &mut self.stream,
            &mut self.interval_list,
            &mut self.pieces,
            &mut self.segment_blocks,
            &mut self.blocks,
        ];
        own.into_iter().for_each(|word| *word += start);
        for JpegComponent { sums, plane, .. } in &mut self.components {
            [&mut sums.in_runs, &mut sums.bases, plane].into_iter().for_each(|word| *word += start);
        }
        self
    }
}

/// Whether the kernels decode this kind of scan.
fn is_usual(plan: &Plan, scan: &Scan) -> bool {
    let components = scan.components();
    let blocks = scan.units[0] * plan.mcus()[1].end * scan.unit_blocks();
    let suits_process = match plan.frame().process {
        Process::Sequential => {
            plan.frame().precision == 8 && plan.conversion().sign_shift == 0 && blocks <= MAX_LOSSY_BLOCKS
        }
        Process::Lossless => {
            let is_plain = |(at, component): (usize, &ScanComponent)| {
                component.index == at
                    && component.blocks == [1, 1]
                    && tables(plan, component) == tables(plan, &components[0])
            };
            scan.predictor == 1
                && matches!(components.len(), 1 | 3)
                && components.iter().enumerate().all(is_plain)
                && blocks <= MAX_LOSSLESS_SAMPLES
        }
        Process::Progressive => false,
    };
    // Only the host finds its way back after a lost restart marker.
    suits_process && scan.data.len() <= MAX_CODED_BYTES && (!plan.is_lenient() || plan.restarts_in_turn(scan))
}

/// The length of the pieces: even over whole segments, and an odd number of words, which spreads
/// neighbouring threads over the banks of the cache.
fn piece_bytes(coded_bytes: usize, blocks: usize, is_lossless: bool) -> usize {
    let usual = if is_lossless { LOSSLESS_PIECE_BYTES } else { LOSSY_PIECE_BYTES };
    let longest = (PIECE_BLOCKS * coded_bytes / blocks).clamp(usual, MAX_PIECE_BYTES);
    let slots = (coded_bytes / longest + 2).next_multiple_of(JPEG_SEGMENT as usize) - 1;
    4 * ((coded_bytes / slots + 1).max(MIN_PIECE_BYTES).div_ceil(4) | 1)
}

impl Footprint {
    /// `None` if the kernels do not take the plan.
    pub fn new(plan: &Plan) -> Option<Self> {
        let coded = plan.only_scan().filter(|scan| is_usual(plan, scan))?;
        let is_lossless = plan.frame().process == Process::Lossless;
        let [columns, rows] = plan.mcus();
        let across = coded.units[0];
        let columns = if is_lossless { &(0..across) } else { columns };
        let unit_blocks = coded.unit_blocks();
        let units = (rows.end - 1) * across + columns.end;
        let interval_units =
            if coded.restart_interval == 0 { units } else { coded.restart_interval.min(units) };
        let intervals = units.div_ceil(interval_units);
        let interval_pitch = (interval_units * unit_blocks).next_multiple_of(if is_lossless {
            JPEG_BATCH as usize
        } else {
            1
        });
        let coded_bytes = coded.data.len();
        let piece_bytes = piece_bytes(coded_bytes, across * coded.units[1] * unit_blocks, is_lossless);
        let segments = (intervals + coded_bytes / piece_bytes).div_ceil(JPEG_SEGMENT as usize);
        let scan = JpegScan {
            coded_bytes: coded_bytes as u32,
            is_lossless: is_lossless.into(),
            piece_bytes: piece_bytes as u32,
            segments: segments as u32,
            intervals: intervals as u32,
            interval_units: interval_units as u32,
            interval_pitch: interval_pitch as u32,
            unit_blocks: unit_blocks as u32,
            units_across: across as u32,
            window_start: [columns.start as u32, rows.start as u32],
            window_right: columns.end as u32,
            units_to_window_end: units as u32,
            is_lenient: plan.is_lenient().into(),
            component_count: coded.components().len() as u32,
            ..JpegScan::zeroed()
        };
        let mut footprint = Self { scan, scratch: 0 };
        footprint.pair_tables(plan, coded)?;

        footprint.scan.tables = footprint.take::<JpegTables>(1);
        footprint.scan.chunk_counts = footprint.take::<u32>(scan.chunks() as usize);
        footprint.scan.stream = footprint.take::<u8>(coded_bytes + STREAM_OVERRUN);
        footprint.scan.interval_list = footprint.take::<JpegInterval>(intervals);
        footprint.scan.pieces = footprint.take::<JpegPiece>(segments * JPEG_SEGMENT as usize);
        footprint.scan.segment_blocks = footprint.take::<u32>(segments);
        footprint.scan.blocks = if is_lossless {
            footprint.take::<u16>(intervals * interval_pitch + ROW_OVERRUN)
        } else {
            footprint.take::<u32>(units * unit_blocks)
        };
        for (at, component) in coded.components().iter().enumerate() {
            let differences =
                if is_lossless { rows.end } else { units * component.blocks[0] * component.blocks[1] };
            footprint.scan.components[at].differences = differences as u32;
            footprint.scan.components[at].sums = JpegSums {
                in_runs: footprint.take::<u16>(differences),
                bases: footprint.take::<u32>(differences.div_ceil(JPEG_RUN as usize)),
            };
            if !is_lossless {
                footprint.place_plane(at, &plan.components()[component.index]);
            }
        }
        Some(footprint)
    }

    /// Takes scratch memory for `count` values.
    fn take<T>(&mut self, count: usize) -> u32 {
        let start = self.scratch;
        self.scratch += (count * size_of::<T>()).div_ceil(size_of::<u32>()).next_multiple_of(PART_WORDS);
        start as u32
    }

    /// Gives each component its place in the unit and its pair of tables, unless there are more than two.
    fn pair_tables(&mut self, plan: &Plan, coded: &Scan) -> Option<()> {
        let first = tables(plan, &coded.components()[0]);
        let mut second = None;
        let mut cycle = 0;
        let mut blocks = 0;
        for (row, component) in self.scan.components.iter_mut().zip(coded.components()) {
            let pair = tables(plan, component);
            let is_second = blocks > 0 && pair != first;
            if is_second && *second.get_or_insert(pair) != pair {
                return None;
            }
            let count = component.blocks[0] * component.blocks[1];
            row.pair = is_second.into();
            row.blocks = component.blocks.map(|side| side as u8);
            row.first_in_unit = blocks as u16;
            cycle |= if is_second { ((1 << count) - 1) << blocks } else { 0 };
            blocks += count;
        }
        self.scan.cycle = cycle | 1 << if second.is_some() { blocks } else { 1 };
        self.scan.run_up_bytes = RUN_UP_BYTES[usize::from(second.is_some())];
        Some(())
    }

    fn place_plane(&mut self, at: usize, component: &wavelith_jpeg::Component) {
        let size = component.block_size;
        let start = component.needed.each_ref().map(|samples| samples.start / size);
        let blocks = [0, 1].map(|axis| component.needed[axis].end.div_ceil(size) - start[axis]);
        let pitch = (blocks[0] * size).next_multiple_of(size_of::<u64>());
        let plane = self.take::<u8>(pitch * blocks[1] * size);
        let row = &mut self.scan.components[at];
        row.plane = plane;
        row.pitch = pitch as u32;
        row.plane_start = start.map(|block| block as u16);
        row.plane_blocks = blocks.map(|count| count as u16);
        row.block_size = size as u16;
    }
}
