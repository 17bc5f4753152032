//! What all decompressors share: skipping, stopping, and saying what went wrong.

use wavelith_core::{Codec, Error, Result, error};

use super::Source;

/// Why data cannot be decompressed, in the words of its library.
pub type Damage = String;

/// The most bytes that are decompressed after a frame's own, in search of the end of the data.
const MAX_SURPLUS: u64 = 64 << 20;

pub trait Decompressor {
    /// Whether sound data always has a mark at its end, where any checksum is.
    const MUST_END: bool = false;

    /// Writes the next bytes to `out`, and counts them in `filled`, which starts at 0.
    ///
    /// It stops short of the end of `out` only if the data ends or is damaged.
    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage>;

    /// Fills `out` with all the data by a faster way, if there is one and the data is sound and of that size.
    fn fill_whole(&mut self, _out: &mut [u8]) -> bool {
        false
    }

    /// Whether the end of the data has been reached.
    fn has_ended(&self) -> bool {
        false
    }
}

/// A decompressor that should give `len` bytes. Any more are only counted, as writers pad their last strip.
pub struct Stream<D> {
    codec: Codec,
    decompressor: D,
    len: u64,
    position: u64,
    fault: Option<Error>,
}

impl<D: Decompressor> Stream<D> {
    pub fn new(codec: Codec, decompressor: D, len: u64) -> Self {
        Self { codec, decompressor, len, position: 0, fault: None }
    }

    fn damaged(&self, damage: &str) -> Error {
        error!(Corrupt, "the {} data is damaged: {damage}", self.codec)
    }

    fn next(&mut self, out: &mut [u8]) -> usize {
        if self.fault.is_some() {
            return 0;
        }
        if self.position == 0 && out.len() as u64 == self.len && self.decompressor.fill_whole(out) {
            self.position = self.len;
            return out.len();
        }
        let mut filled = 0;
        let result = self.decompressor.fill(out, &mut filled);
        self.position += filled as u64;
        let Self { codec, position, len, .. } = *self;
        self.fault = match result {
            Err(damage) => Some(self.damaged(&damage)),
            Ok(()) if filled == out.len() => None,
            Ok(()) => Some(error!(Truncated, "the {codec} data ends after {position} of its {len} bytes")),
        };
        filled
    }

    /// Goes on to the end of the data, and counts the bytes on the way.
    fn read_surplus(&mut self) -> Result<u64> {
        let (mut surplus, mut skipped) = (0, [0; 1024]);
        let outcome = loop {
            let mut filled = 0;
            let outcome = self.decompressor.fill(&mut skipped, &mut filled);
            surplus += filled as u64;
            if outcome.is_err() || self.decompressor.has_ended() {
                break outcome;
            } else if filled < skipped.len() {
                break Err("it has no end mark".to_owned());
            } else if surplus > MAX_SURPLUS {
                break Err(format!("it goes on for over {MAX_SURPLUS} bytes after its pixels"));
            }
        };
        match outcome {
            Err(damage) if D::MUST_END => Err(self.damaged(&damage)),
            _ => Ok(surplus),
        }
    }

    #[cold]
    fn skip_to(&mut self, at: u64) {
        let mut skipped = vec![0; (at - self.position).min(1 << 17) as usize];
        while self.position < at && self.fault.is_none() {
            let len = (at - self.position).min(skipped.len() as u64);
            self.next(&mut skipped[..len as usize]);
        }
    }
}

impl<D: Decompressor> Source for Stream<D> {
    fn read(&mut self, at: u64, out: &mut [u8]) -> usize {
        if self.position < at && self.fault.is_none() {
            self.skip_to(at);
        }
        self.next(out)
    }

    fn finish(&mut self) -> Result<u64> {
        match self.fault.take() {
            Some(fault) => Err(fault),
            None if self.position == self.len && !self.decompressor.has_ended() => self.read_surplus(),
            None => Ok(0),
        }
    }
}
