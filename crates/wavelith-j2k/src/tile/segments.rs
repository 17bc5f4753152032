//! How a block's new passes divide into codeword segments, and the lengths that a packet header
//! gives them (T.800 B.10.7, T.814 B.3).

use wavelith_core::{Result, ensure};

use super::bits::HeaderBits;
use crate::BlockStyle;
use crate::syntax::Bytes;
use crate::tables::mq::PASSES_BEFORE_RAW;

/// The value of Lblock before any increment.
const FIRST_LENGTH_BITS: u32 = 3;
const MAX_EXTRA_LENGTH_BITS: u8 = 22;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Coder {
    /// No bytes yet. With the HT style, passes so far have been placeholders.
    #[default]
    Unknown,
    Mq,
    Ht,
}

/// What some passes add to a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Part 1 passes that start a segment.
    MqStart,
    /// Part 1 passes that go on with one.
    MqMore,
    /// An HT cleanup pass. Unless it is empty, it replaces all before it.
    HtCleanup,
    /// The SigProp or MagRef pass of the last cleanup, or both.
    HtRefinement,
}

#[derive(Clone, Copy)]
pub struct Contribution {
    pub role: Role,
    pub len: u32,
    /// The block's passes with these.
    pub passes: u32,
}

/// What packet headers have said of one block's passes.
#[derive(Clone, Copy, Default)]
pub struct Passes {
    count: u16,
    extra_length_bits: u8,
    coder: Coder,
}

impl Passes {
    pub fn any(&self) -> bool {
        self.count > 0
    }

    /// Reads the number of new passes and their lengths.
    #[inline(always)]
    pub fn read(
        &mut self,
        style: BlockStyle,
        bits: &mut HeaderBits<impl Bytes>,
        mut emit: impl FnMut(Contribution),
    ) -> Result<()> {
        let mut done = u32::from(self.count);
        let end = done + read_pass_count(bits);
        ensure!(end <= 1024, Corrupt, "a code-block has {end} coding passes");
        self.extra_length_bits +=
            bits.run(true, (MAX_EXTRA_LENGTH_BITS + 1 - self.extra_length_bits).into()) as u8;
        ensure!(
            self.extra_length_bits <= MAX_EXTRA_LENGTH_BITS,
            Corrupt,
            "a code-block's length has too many bits"
        );
        self.count = end as u16;
        let base = FIRST_LENGTH_BITS + u32::from(self.extra_length_bits);

        if self.coder == Coder::Unknown && style.has(BlockStyle::HT) {
            let Some(first) = self.read_first_ht(style, base, done, end, bits)? else { return Ok(()) };
            done = first.passes;
            emit(first);
        }
        while done < end {
            let (role, most) = match (self.coder, done % 3) {
                (Coder::Ht, 0) => (Role::HtCleanup, 1),
                (Coder::Ht, phase) => (Role::HtRefinement, 3 - phase),
                _ => mq_segment(style, done),
            };
            let count = most.min(end - done);
            done += count;
            emit(Contribution { role, len: bits.read(base + count.ilog2()), passes: done });
        }
        Ok(())
    }

    /// Reads the first length of a block that has had only placeholder passes, if any.
    ///
    /// If the new passes hold an HT cleanup, the length covers those up to the last cleanup position.
    /// Otherwise it covers them all, as in Part 1, which may take a bit more. In a mixed stream an HT
    /// block shows itself by Lblock over 3 and a length whose top bit is 0.
    #[inline(always)]
    fn read_first_ht(
        &mut self,
        style: BlockStyle,
        base: u32,
        done: u32,
        end: u32,
        bits: &mut HeaderBits<impl Bytes>,
    ) -> Result<Option<Contribution>> {
        let (mixed, cleanup_end) = (style.has(BlockStyle::MIXED), end - (end - 1) % 3);
        let (mut len, mut width) = (0, 0);
        if cleanup_end > done {
            width = base + (cleanup_end - done).ilog2();
            len = bits.read(width);
            if len > 0 && (!mixed || base > FIRST_LENGTH_BITS && len > 1 && len >> (width - 1) == 0) {
                self.coder = Coder::Ht;
                return Ok(Some(Contribution { role: Role::HtCleanup, len, passes: cleanup_end }));
            }
        }
        let more = base + (end - done).ilog2() - width;
        len = len.unbounded_shl(more) | bits.read(more);
        if len == 0 {
            return Ok(None);
        }
        ensure!(mixed, Corrupt, "an HT code-block has bytes before its first cleanup pass");
        self.coder = Coder::Mq;
        Ok(Some(Contribution { role: Role::MqStart, len, passes: end }))
    }
}

/// The role of pass `index`, and how many passes its segment has from there (tables D.8 and D.9).
fn mq_segment(style: BlockStyle, index: u32) -> (Role, u32) {
    let role = |starts| if starts { Role::MqStart } else { Role::MqMore };
    if style.has(BlockStyle::TERMINATE_ALL) {
        (Role::MqStart, 1)
    } else if !style.has(BlockStyle::BYPASS) {
        (role(index == 0), u32::MAX)
    } else if index < PASSES_BEFORE_RAW {
        (role(index == 0), PASSES_BEFORE_RAW - index)
    } else {
        // Two raw passes share a segment, and the cleanup has its own.
        let phase = (index - PASSES_BEFORE_RAW) % 3;
        (role(phase != 1), if phase == 0 { 2 } else { 1 })
    }
}

/// Table B.4: each field that is all ones leads to a longer one.
#[inline(always)]
fn read_pass_count(bits: &mut HeaderBits<impl Bytes>) -> u32 {
    let mut count = 1;
    for width in [1, 1, 2, 5, 7] {
        let field = bits.read(width);
        count += field;
        if field != (1 << width) - 1 {
            break;
        }
    }
    count
}
