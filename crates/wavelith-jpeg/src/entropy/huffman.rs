//! Decoding tables (T.81 annex C and F.2.2).
//!
//! A lookup has to wait for the one before it, so the time goes by the number of lookups. The
//! tables of [`Step`]s therefore decode two symbols at once where the first is short.

use std::cell::RefCell;
use std::rc::Rc;

use super::Fault;
use super::bits::Bits;
use crate::HuffmanTable;

/// The bits that index the table of single symbols.
const SYMBOL_BITS: u32 = 9;
/// The bits that index the table of steps.
const STEP_BITS: u32 = 11;
/// How many decoders a thread keeps. The tiles of a slide all have the same few.
const KEPT: usize = 12;

/// What a table is used for, which settles its steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It has no steps.
    Symbols,
    SequentialAc,
    Lossless,
}

/// One or two symbols with their values. The first may be absent, and then has the value 0.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub struct Step {
    /// The length of both with their extra bits.
    bits: u8,
    /// How many coefficients or samples they cover, plus [`Step::ENDS_BLOCK`] if they do that.
    pub advance: u8,
    /// The zeros before the first value.
    pub first_run: u8,
    /// `64 - bits`.
    shift: u8,
    pub first_value: i16,
    /// Ones for the extra bits of the second symbol.
    mask: u16,
}

impl Step {
    pub const ENDS_BLOCK: usize = 128;
    /// The `advance` where the table cannot tell: the code word is long, special or unassigned.
    pub const UNKNOWN: usize = 255;

    /// Passes over both symbols, and returns the second value.
    #[inline(always)]
    pub fn take(&self, bits: &mut Bits) -> i16 {
        let mask = u32::from(self.mask);
        extend(bits.advance(self.bits.into()).wrapping_shr(self.shift.into()) as u32 & mask, mask)
    }
}

/// The value that some extra bits stand for (EXTEND).
#[inline(always)]
fn extend(extra: u32, mask: u32) -> i16 {
    std::hint::select_unpredictable(2 * extra > mask, extra, extra.wrapping_sub(mask)) as i16
}

pub struct Decoder {
    steps: [Step; 1 << STEP_BITS],
    /// The length and the symbol of each short code word. A longer one has the length 0.
    short: [[u8; 2]; 1 << SYMBOL_BITS],
    /// For each length less one, the first 16 bits that need a longer code word.
    limits: [u32; 16],
    /// What to add to a code word of that length to find its symbol in the definition.
    offsets: [i32; 16],
    definition: Vec<u8>,
    role: Role,
}

thread_local! {
    /// The most recently used comes last.
    static RECENT: RefCell<Vec<Rc<Decoder>>> = const { RefCell::new(Vec::new()) };
}

impl Decoder {
    pub fn of(table: HuffmanTable, role: Role) -> Rc<Self> {
        RECENT.with_borrow_mut(|recent| {
            let known = recent.iter().position(|kept| kept.role == role && kept.definition == table.bytes());
            let decoder = known.map_or_else(|| Self::new(table, role), |at| recent.remove(at));
            if recent.len() == KEPT {
                recent.remove(0);
            }
            recent.push(decoder.clone());
            decoder
        })
    }

    fn new(table: HuffmanTable, role: Role) -> Rc<Self> {
        let mut shared = Rc::new(Self {
            steps: [Step { advance: Step::UNKNOWN as u8, ..Step::default() }; _],
            short: [[0; 2]; _],
            limits: [0; 16],
            offsets: [0; 16],
            definition: table.bytes().to_vec(),
            role,
        });
        let decoder = Rc::get_mut(&mut shared).expect("it is new");
        let mut word = 0;
        let mut place = 16;
        for (index, &count) in table.counts().iter().enumerate() {
            decoder.offsets[index] = place - word;
            place += i32::from(count);
            word = 2 * (word + i32::from(count));
            decoder.limits[index] = (word as u32 / 2) << (15 - index);
        }
        let mut short = &mut decoder.short[..];
        for (length, symbol) in code_words(table, SYMBOL_BITS) {
            let entries = short.split_off_mut(..1 << (SYMBOL_BITS - length)).expect("the code words fit");
            entries.fill([length as u8, symbol]);
        }
        if role != Role::Symbols {
            fill_steps(&mut decoder.steps, table, role);
        }
        shared
    }

    /// The step that the next bits begin.
    #[inline(always)]
    pub fn step(&self, bits: &Bits) -> &Step {
        &self.steps[bits.peek(STEP_BITS)]
    }

    /// The length and the symbol of the next code word (DECODE).
    #[inline(always)]
    fn look_up(&self, bits: &Bits) -> Result<[u8; 2], Fault> {
        match self.short[bits.peek(SYMBOL_BITS)] {
            [0, _] => self.look_up_long(bits.peek(16) as u32),
            found => Ok(found),
        }
    }

    #[inline(always)]
    fn look_up_long(&self, prefix: u32) -> Result<[u8; 2], Fault> {
        let index = self.limits.iter().filter(|&&limit| limit <= prefix).count();
        let offset = self.offsets.get(index).ok_or(Fault::InvalidCode)?;
        Ok([index as u8 + 1, self.definition[((prefix >> (15 - index)) as i32 + offset) as usize]])
    }

    /// Takes a symbol, and returns it with the value of the extra bits that its low half counts.
    #[inline(always)]
    pub fn take(&self, bits: &mut Bits) -> Result<(u8, i16), Fault> {
        let [length, symbol] = self.look_up(bits)?;
        let size = u32::from(symbol & 15);
        let total = u32::from(length) + size;
        let mask = (1 << size) - 1;
        Ok((symbol, extend((bits.advance(total) >> (64 - total)) as u32 & mask, mask)))
    }
}

/// The length and the symbol of each code word of up to `longest` bits, in their order.
fn code_words(table: HuffmanTable<'_>, longest: u32) -> impl Iterator<Item = (u32, u8)> {
    let lengths = (1..=longest).zip(table.counts());
    let lengths = lengths.flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
    lengths.zip(table.symbols().iter().copied())
}

fn fill_steps(steps: &mut [Step; 1 << STEP_BITS], table: HuffmanTable, role: Role) {
    // Each symbol alone, with the length of its code word.
    let alone = |(length, symbol): (u32, u8)| {
        let size = symbol & 15;
        let advance = match (role, symbol >> 4) {
            (Role::Lossless, 0) => 1,
            (Role::Lossless, _) => Step::UNKNOWN as u8,
            (_, run) if size > 0 || run == 15 => run + 1,
            _ => Step::ENDS_BLOCK as u8,
        };
        let bits = length as u8 + size;
        (length, Step { bits, advance, shift: 64 - bits, mask: (1 << size) - 1, ..Step::default() })
    };
    let singles: Vec<_> = code_words(table, STEP_BITS).map(alone).collect();

    let mut rest = &mut steps[..];
    for &(length, first) in &singles {
        let entries = rest.split_off_mut(..1 << (STEP_BITS - length)).expect("the code words fit");
        entries.fill(first);
        if u32::from(first.bits) >= STEP_BITS || usize::from(first.advance) >= Step::ENDS_BLOCK {
            continue;
        }
        let spare = STEP_BITS - u32::from(first.bits);
        for (extra, mut entries) in (0..).zip(entries.chunks_exact_mut(1 << spare)) {
            for &(length, second) in singles.iter().take_while(|single| single.0 <= spare) {
                let bits = first.bits + second.bits;
                let both = Step {
                    bits,
                    advance: first.advance.saturating_add(second.advance),
                    first_run: first.advance - 1,
                    shift: 64 - bits,
                    first_value: extend(extra, first.mask.into()),
                    mask: second.mask,
                };
                entries.split_off_mut(..1 << (spare - length)).expect("the code words fit").fill(both);
            }
        }
    }
}
