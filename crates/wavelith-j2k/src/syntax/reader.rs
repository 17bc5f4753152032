//! Big-endian fields.

use wavelith_core::{Result, error};

/// Reads the fields of one box or marker segment, and names it if they run out.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    pub rest: &'a [u8],
    what: &'static str,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], what: &'static str) -> Self {
        Self { rest: bytes, what }
    }

    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| error!(Corrupt, "the {} is too short", self.what))
    }

    /// An unsigned number of up to four bytes.
    pub fn number(&mut self, len: usize) -> Result<u32> {
        Ok(self.bytes(len)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }

    pub fn u8(&mut self) -> Result<u8> {
        Ok(self.number(1)? as u8)
    }

    pub fn u16(&mut self) -> Result<u16> {
        Ok(self.number(2)? as u16)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.number(4)
    }

    /// A depth byte, as in SIZ and the palette box: bits and signedness.
    pub fn depth(&mut self) -> Result<(u8, bool)> {
        let byte = self.u8()?;
        Ok(((byte & 0x7f) + 1, byte & 0x80 != 0))
    }
}
