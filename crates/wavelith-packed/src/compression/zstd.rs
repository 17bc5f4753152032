//! Zstandard (RFC 8878).

use wavelith_core::{Result, error};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, get_error_name};

use super::stream::{Damage, Decompressor};

pub struct Zstd<'a> {
    input: InBuffer<'a>,
    state: DCtx<'static>,
    /// Whether a zstd frame has just ended. Another can follow.
    has_ended: bool,
}

impl<'a> Zstd<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let state =
            DCtx::try_create().ok_or_else(|| error!(OutOfMemory, "cannot allocate a zstd decoder"))?;
        Ok(Self { input: InBuffer::around(bytes), state, has_ended: false })
    }
}

impl Decompressor for Zstd<'_> {
    const HAS_CHECKSUM: bool = true;

    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage> {
        let mut output = OutBuffer::around(out);
        while *filled < output.capacity() {
            let before = (self.input.pos(), *filled);
            let wanted = self.state.decompress_stream(&mut output, &mut self.input);
            self.has_ended = wanted.map_err(get_error_name)? == 0;
            *filled = output.pos();
            if before == (self.input.pos(), *filled) || (self.has_ended && self.is_padding()) {
                break;
            }
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}

impl Zstd<'_> {
    /// Whether what follows the end of a frame starts like no other frame.
    fn is_padding(&self) -> bool {
        let rest = &self.input.src[self.input.pos()..];
        !matches!(rest, [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..])
    }
}
