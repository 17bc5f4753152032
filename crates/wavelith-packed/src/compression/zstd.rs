//! Zstandard (RFC 8878).

use std::cell::Cell;

use wavelith_core::{Result, ensure};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective, get_error_name};

use super::stream::{Damage, Decompressor};

/// A thread keeps no decoder whose buffers have grown past this many bytes.
const MAX_KEPT: usize = 4 << 20;

thread_local! {
    /// Making a decoder asks the processor for its features, which is slow in a virtual machine.
    static KEPT: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub struct Zstd<'a> {
    input: InBuffer<'a>,
    /// It is taken out only in dropping.
    state: Option<DCtx<'static>>,
    /// Whether a zstd frame has just ended. Another can follow.
    has_ended: bool,
}

impl<'a> Zstd<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let state = KEPT.take().or_else(DCtx::try_create);
        ensure!(state.is_some(), OutOfMemory, "cannot allocate a zstd decoder");
        Ok(Self { input: InBuffer::around(bytes), state, has_ended: false })
    }

    /// Whether what follows the end of a frame starts like no other frame.
    fn is_padding(&self) -> bool {
        let rest = &self.input.src[self.input.pos()..];
        !matches!(rest, [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..])
    }
}

impl Drop for Zstd<'_> {
    fn drop(&mut self) {
        if let Some(mut state) = self.state.take()
            && state.sizeof() <= MAX_KEPT
            && state.reset(ResetDirective::SessionOnly).is_ok()
        {
            KEPT.set(Some(state));
        }
    }
}

impl Decompressor for Zstd<'_> {
    const MUST_END: bool = true;

    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage> {
        let mut output = OutBuffer::around(out);
        while *filled < output.capacity()
            && let Some(state) = &mut self.state
        {
            let before = (self.input.pos(), *filled);
            let wanted = state.decompress_stream(&mut output, &mut self.input);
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
