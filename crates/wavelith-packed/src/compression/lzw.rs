//! TIFF's LZW (TIFF 6.0, section 13), and the form that early versions of libtiff wrote.

use weezl::decode::{Configuration, Decoder};
use weezl::{BitOrder, LzwStatus};

use super::stream::{Damage, Decompressor};

pub struct Lzw<'a> {
    rest: &'a [u8],
    state: Decoder,
}

impl<'a> Lzw<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        // The first code is 256. The old form has its lowest bit first, and lengthens codes one step later.
        let form = match bytes {
            [0, second, ..] if second & 1 == 1 => Configuration::new(BitOrder::Lsb, 8),
            _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
        };
        // Writers leave out the end code, so what follows the last byte must not be looked at.
        Self { rest: bytes, state: form.with_yield_on_full_buffer(true).build() }
    }
}

impl Decompressor for Lzw<'_> {
    fn fill(&mut self, out: &mut [u8], filled: &mut usize) -> Result<(), Damage> {
        while *filled < out.len() {
            let step = self.state.decode_bytes(self.rest, &mut out[*filled..]);
            self.rest = &self.rest[step.consumed_in..];
            *filled += step.consumed_out;
            match step.status {
                Ok(LzwStatus::Ok) => {}
                Ok(LzwStatus::NoProgress) if step.consumed_in + step.consumed_out > 0 => {}
                Ok(_) => break,
                Err(_) => return Err("a code is not in the table".to_owned()),
            }
        }
        Ok(())
    }
}
