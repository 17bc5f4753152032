//! Sorts blocks into warps. A warp is as slow as its slowest lane in every pass, so its blocks should
//! be alike; and until the device is full, the slowest warp sets the time, so heavy blocks get narrow ones.

use std::ops::Range;

use wavelith_j2k::{Block, BlockStyle};

use super::shared::blocks::{Job, MIN_CELLS_ACROSS, Warp};
use crate::stages::pixels::shared::WARP_SIZE;

/// A Part 1 block's time, in units of no particular size: bytes stand for decisions, and every pass
/// steps through every cell.
const COST_PER_BYTE: f32 = 10.0;
const COST_PER_CELL_VISIT: f32 = 1.3;
/// How much longer a warp takes each time that its blocks are doubled.
const SLOWDOWN_PER_DOUBLING: f32 = 0.2;
/// A block's time in `mqSolo` over its time alone in a warp of `mqRounds`.
const SOLO_TIME: f32 = 0.75;
/// The warps of each kernel that a multiprocessor runs before they slow each other down.
const ROUNDS_SLOTS: f32 = 5.0;
const SOLO_SLOTS: f32 = 14.0;
/// The fewest lanes that share an HT block.
const MIN_TEAM: u32 = 2;

/// A number on a scale with `1 << precision` steps in each doubling, rounded up.
fn log_scale(value: u32, precision: u32) -> u32 {
    let shift = (value.max(1).ilog2()).saturating_sub(precision);
    (shift << precision) + value.div_ceil(1 << shift)
}

/// The largest number that [`log_scale`] maps to `code`.
fn from_log_scale(code: u32, precision: u32) -> u32 {
    let shift = (code >> precision).saturating_sub(1);
    (code - (shift << precision)) << shift
}

/// Some bits of a [`Key`].
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    fn greatest(self) -> u32 {
        (1 << self.bits) - 1
    }

    fn of(self, key: Key) -> u32 {
        key.0 >> self.shift & self.greatest()
    }
}

/// What matters of a block for scheduling. Jobs run in descending order of their keys.
///
/// From the top: Part 1 or HT; coded or empty; bypass, or HT refinement; size; steps, which are
/// passes or HT rows; bytes. Blocks share a warp only if they agree in all but the bytes.
#[derive(Clone, Copy, Debug)]
pub struct Key(u32);

impl Key {
    const BYTES: Field = Field { shift: 0, bits: 7 };
    const STEPS: Field = Field { shift: 7, bits: 7 };
    const SIZE: Field = Field { shift: 14, bits: 5 };
    const SPECIAL: u32 = 1 << 19;
    const CODED: u32 = 1 << 20;
    const MQ: u32 = 1 << 21;
    const BITS: u32 = 22;

    /// What a block's size and style settle of its key, if it is a Part 1 block.
    pub fn blank_mq(block: &Block, style: BlockStyle) -> Self {
        // The cells, a stripe of zeros above and below them, and two that lanes load ahead.
        let across = u32::from(block.width.div_ceil(8)).max(MIN_CELLS_ACROSS);
        let extent = across * (u32::from(block.height.div_ceil(4)) + 2) + 2;
        let bypass = if style.has(BlockStyle::BYPASS) { Self::SPECIAL } else { 0 };
        Self(Self::MQ | bypass | (log_scale(extent, 2) - 8) << Self::SIZE.shift)
    }

    /// Likewise for an HT block.
    pub fn blank_ht(block: &Block) -> Self {
        let quads_across = u32::from(block.width.div_ceil(2));
        let team = quads_across.next_power_of_two().clamp(MIN_TEAM, WARP_SIZE);
        let turns = quads_across.div_ceil(WARP_SIZE) * u32::from(block.height.div_ceil(2));
        Self(team.ilog2() << Self::SIZE.shift | log_scale(turns, 2) << Self::STEPS.shift)
    }

    /// Adds to a blank key what the block holds.
    #[inline]
    pub fn filled(self, block: &Block) -> Self {
        let passes = u32::from(block.passes);
        let own = if self.0 >= Self::MQ {
            passes << Self::STEPS.shift
        } else {
            u32::from(passes > 1) * Self::SPECIAL
        };
        Self(
            self.0
                | own
                | (u32::from(passes > 0) * Self::CODED)
                | log_scale(block.len, 3).min(Self::BYTES.greatest()),
        )
    }

    fn size(self) -> u32 {
        Self::SIZE.of(self)
    }

    fn passes(self) -> u32 {
        Self::STEPS.of(self)
    }

    /// A Part 1 block's cells in each array.
    fn extent(self) -> u32 {
        from_log_scale(self.size() + 8, 2)
    }

    /// The words of scratch memory in a Part 1 block's state: two arrays of pairs, and its planes.
    fn state_words(self) -> usize {
        let is_coded_mq = self.0 >= Self::MQ | Self::CODED;
        if is_coded_mq { (self.extent() * (4 + (self.passes() + 4) / 3)) as usize } else { 0 }
    }

    /// Enough words for the states of these blocks, however they are put in warps.
    pub fn state_bound(keys: &[Self]) -> usize {
        keys.iter()
            .map(|key| key.state_words())
            .filter(|&words| words > 0)
            .map(|words| words + ALIGNMENT_PER_LANE)
            .sum()
    }

    fn cost(self) -> f32 {
        COST_PER_BYTE * from_log_scale(Self::BYTES.of(self), 3) as f32
            + COST_PER_CELL_VISIT * (self.passes() * self.extent()) as f32
    }
}

/// A warp's state is aligned to this many words for each lane, so a full one starts on a cache line.
const ALIGNMENT_PER_LANE: usize = 2;

/// From the top: a job's key, its bundle, and its index there.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u64);

impl Entry {
    const INDEX_BITS: u32 = 26;
    const KEY_SHIFT: u32 = u64::BITS - Key::BITS;

    fn new(key: Key, bundle: usize, index: usize) -> Self {
        Self(u64::from(key.0) << Self::KEY_SHIFT | (bundle as u64) << Self::INDEX_BITS | index as u64)
    }

    fn key(self) -> Key {
        Key((self.0 >> Self::KEY_SHIFT) as u32)
    }

    fn address(self, bundles: &[(u64, &[Key])]) -> u64 {
        let place = self.0 % (1 << Self::KEY_SHIFT);
        bundles[(place >> Self::INDEX_BITS) as usize].0
            + place % (1 << Self::INDEX_BITS) * size_of::<Job>() as u64
    }
}

/// Sorts by descending key: with many entries, by counting, half of the key's bits at a time.
fn sort(entries: &mut Vec<Entry>) {
    const DIGIT: u32 = Key::BITS / 2;
    if entries.len() < 512 {
        return entries.sort_unstable_by(|a, b| b.cmp(a));
    }
    let digit =
        |entry: Entry, place: usize| (!entry.key().0 >> (place as u32 * DIGIT)) as usize % (1 << DIGIT);
    let mut starts = [[0u32; 1 << DIGIT]; 2];
    for &entry in entries.iter() {
        (0..2).for_each(|place| starts[place][digit(entry, place)] += 1);
    }
    let mut other = vec![Entry::default(); entries.len()];
    for (place, starts) in starts.iter_mut().enumerate() {
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &entry in entries.iter() {
            let start = &mut starts[digit(entry, place)];
            other[*start as usize] = entry;
            *start += 1;
        }
        std::mem::swap(entries, &mut other);
    }
}

/// The order of a wave's jobs, and its warps.
#[derive(Debug, Default)]
pub struct Schedule {
    /// The jobs' addresses.
    pub order: Vec<u64>,
    /// Those of coded Part 1 blocks, heaviest first; of empty Part 1 blocks; and of HT blocks.
    pub warps: Vec<Warp>,
    pub coded_mq_warps: u32,
    pub mq_warps: u32,
    /// Whether each coded Part 1 block has a warp of `mqSolo`.
    pub is_solo: bool,
    /// The coded HT blocks in `order`, and how many of the first have refinement passes.
    pub coded_ht: Range<u32>,
    pub refined_ht: u32,
}

impl Schedule {
    /// `state` is where the Part 1 blocks' states may start. `multiprocessors` is the wave's share of the device.
    /// Each bundle has the address of its jobs, and their keys.
    pub fn new(bundles: &[(u64, &[Key])], state: usize, multiprocessors: f32) -> Self {
        let mut entries = Vec::with_capacity(bundles.iter().map(|bundle| bundle.1.len()).sum());
        for (bundle, (_, keys)) in bundles.iter().enumerate() {
            entries.extend(keys.iter().enumerate().map(|(index, &key)| Entry::new(key, bundle, index)));
        }
        sort(&mut entries);
        let end_of = |least: u32| entries.partition_point(|entry| entry.key().0 >= least);
        let (coded_mq, mq) = (end_of(Key::MQ | Key::CODED), end_of(Key::MQ));
        let sorted = Sorted(&entries);

        let mut schedule = Self {
            coded_ht: mq as u32..end_of(Key::CODED) as u32,
            refined_ht: (end_of(Key::CODED | Key::SPECIAL) - mq) as u32,
            ..Self::default()
        };
        schedule.add_coded_mq(sorted, coded_mq, state, multiprocessors);
        schedule.coded_mq_warps = schedule.warps.len() as u32;
        let warp = |jobs: Range<usize>, extent: u32| Warp {
            first: jobs.start as u32,
            state: 0,
            count: jobs.len() as u16,
            extent: extent as u16,
        };
        // One thread block writes a warp's zeros, so these stay narrow enough to spread out.
        schedule.warps.extend(sorted.warps(coded_mq..mq, |_| 4).map(|jobs| warp(jobs, 0)));
        schedule.mq_warps = schedule.warps.len() as u32;
        let ht = sorted.warps(mq..entries.len(), |key| WARP_SIZE >> key.size());
        schedule.warps.extend(ht.map(|jobs| warp(jobs.clone(), 1 << entries[jobs.start].key().size())));
        schedule.order = entries.into_iter().map(|entry| entry.address(bundles)).collect();
        schedule
    }

    /// Finds the shortest time in which the device can run all the warps side by side, and makes each
    /// warp as wide as that time allows.
    fn add_coded_mq(&mut self, sorted: Sorted, count: usize, mut state: usize, multiprocessors: f32) {
        let (rounds_slots, solo_slots) = (ROUNDS_SLOTS * multiprocessors, SOLO_SLOTS * multiprocessors);
        let key = |jobs: &Range<usize>| sorted.0[jobs.start].key();
        let time = |key: Key, doublings: u32| key.cost() * (1.0 + SLOWDOWN_PER_DOUBLING * doublings as f32);
        let warp_time = |jobs: &Range<usize>| time(key(jobs), jobs.len().next_power_of_two().ilog2());
        let full = || sorted.warps(0..count, |_| WARP_SIZE);
        let heaviest = full().map(|jobs| key(&jobs).cost()).fold(0.0, f32::max);
        let within = |limit: f32| {
            sorted.warps(0..count, move |key| {
                (0..=5)
                    .rfind(|&doublings| time(key, doublings) <= limit)
                    .map_or(1, |doublings| 1 << doublings)
            })
        };
        let fits = |&limit: &f32| {
            within(limit)
                .try_fold(limit * rounds_slots, |left, jobs| {
                    Some(left - warp_time(&jobs)).filter(|&left| left >= 0.0)
                })
                .is_some()
        };
        let limit = (0..5)
            .map(|doublings| heaviest * (1.0 + SLOWDOWN_PER_DOUBLING * doublings as f32))
            .find(fits)
            .unwrap_or(2.0 * heaviest);

        let total: f32 = full().map(|jobs| key(&jobs).cost() * jobs.len() as f32).sum();
        self.is_solo = (SOLO_TIME * heaviest).max(total / solo_slots) < limit;
        let mut warps: Vec<_> =
            within(if self.is_solo { 0.0 } else { limit }).map(|jobs| (warp_time(&jobs), jobs)).collect();
        warps.sort_unstable_by_key(|(time, _)| std::cmp::Reverse(time.to_bits()));
        self.warps.extend(warps.into_iter().map(|(_, jobs)| {
            let start = state.next_multiple_of(ALIGNMENT_PER_LANE << jobs.len().ilog2());
            state = start + key(&jobs).state_words() * jobs.len();
            Warp {
                first: jobs.start as u32,
                state: start as u32,
                count: jobs.len() as u16,
                extent: key(&jobs).extent() as u16,
            }
        }));
    }
}

#[derive(Clone, Copy)]
struct Sorted<'e>(&'e [Entry]);

impl Sorted<'_> {
    /// Cuts `jobs` into warps of at most `lanes(key of the first)` that differ only in their bytes.
    fn warps(self, mut jobs: Range<usize>, lanes: impl Fn(Key) -> u32) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let rest = &self.0[jobs.clone()];
            let first = rest.first()?.key();
            let most = &rest[..rest.len().min(lanes(first) as usize)];
            let is_alike = |entry: &Entry| entry.key().0 ^ first.0 <= Key::BYTES.greatest();
            let count =
                if most.last().is_some_and(is_alike) { most.len() } else { most.partition_point(is_alike) };
            jobs.start += count;
            Some(jobs.start - count..jobs.start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_scale_rounds_up_a_little() {
        for precision in [2, 3] {
            for value in 0..5000 {
                let (code, most) = (log_scale(value, precision), value + (value >> precision));
                assert!((value..=most).contains(&from_log_scale(code, precision)), "{value}");
                assert!(code <= log_scale(value + 1, precision), "{value}");
            }
        }
        // The smallest and largest extents fit the key's five bits.
        assert_eq!([3 * 3 + 2, 3 * 258 + 2].map(|extent| log_scale(extent, 2) - 8), [2, 27]);
    }

    #[test]
    fn counting_sorts_like_comparing() {
        let key = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - Key::BITS);
        let mut entries: Vec<_> =
            (0..3000).map(|index| Entry::new(Key(key(index) as u32), 0, index as usize)).collect();
        let mut expected = entries.clone();
        expected.sort_by_key(|entry| std::cmp::Reverse(entry.key().0));
        sort(&mut entries);
        assert!(entries == expected);
    }
}
