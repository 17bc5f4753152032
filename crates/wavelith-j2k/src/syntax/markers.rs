//! Marker codes (table A.2), and the walk over a header's marker segments.

use wavelith_core::{Result, bail, ensure, error};

pub const SOC: u16 = 0xff4f;
pub const SIZ: u16 = 0xff51;
pub const COD: u16 = 0xff52;
pub const COC: u16 = 0xff53;
pub const TLM: u16 = 0xff55;
pub const PLT: u16 = 0xff58;
pub const QCD: u16 = 0xff5c;
pub const QCC: u16 = 0xff5d;
pub const RGN: u16 = 0xff5e;
pub const POC: u16 = 0xff5f;
pub const PPM: u16 = 0xff60;
pub const PPT: u16 = 0xff61;
pub const COM: u16 = 0xff64;
pub const CAP: u16 = 0xff50;
pub const SOT: u16 = 0xff90;
pub const SOP: u16 = 0xff91;
pub const EPH: u16 = 0xff92;
pub const SOD: u16 = 0xff93;
pub const EOC: u16 = 0xffd9;

/// The marker segments of one header, whose lengths have been checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header<'a>(pub(super) &'a [u8]);

/// Takes the next marker and its contents off `bytes`.
fn next_segment<'a>(bytes: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let marker = marker_at(bytes.split_off(..2)?, 0)?;
    if (0xff30..0xff40).contains(&marker) {
        return Some((marker, &[])); // reserved markers that have no segment
    }
    let len = usize::from(marker_at(bytes, 0)?).max(2);
    Some((marker, &bytes.split_off(..len)?[2..]))
}

/// The two bytes at `at`.
pub fn marker_at(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().map(|&pair| u16::from_be_bytes(pair))
}

impl<'a> Header<'a> {
    /// The segments at the start of `bytes`, up to the marker `end`.
    pub fn until(end: u16, bytes: &'a [u8], what: &str) -> Result<Self> {
        let cut = || error!(Truncated, "the data ends inside {what}");
        let mut rest = bytes;
        loop {
            match marker_at(rest, 0).ok_or_else(cut)? {
                marker if marker == end => return Ok(Self(&bytes[..bytes.len() - rest.len()])),
                EOC => bail!(Truncated, "the codestream's end marker comes inside {what}"),
                marker @ (..0xff30 | SOC | SOT | SOD) => {
                    bail!(Corrupt, "{what} has {marker:04X} in place of a marker segment")
                }
                marker => {
                    let extension = part_2_feature(marker);
                    ensure!(
                        extension.is_empty(),
                        Unsupported,
                        "the image uses {extension}, an extension of JPEG 2000 Part 2"
                    );
                }
            }
            next_segment(&mut rest).ok_or_else(cut)?;
        }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn segments(mut self) -> impl Iterator<Item = (u16, &'a [u8])> {
        std::iter::from_fn(move || next_segment(&mut self.0))
    }

    /// The contents of every segment with this marker.
    pub fn all(self, marker: u16) -> impl Iterator<Item = &'a [u8]> {
        self.segments().filter(move |segment| segment.0 == marker).map(|segment| segment.1)
    }

    /// The same for segments that start with an index byte: in the order of that, and without it.
    pub fn in_order(self, marker: u16) -> Vec<&'a [u8]> {
        let mut segments: Vec<_> = self.all(marker).filter(|segment| !segment.is_empty()).collect();
        segments.sort_by_key(|segment| segment[0]);
        segments.iter_mut().for_each(|segment| *segment = &segment[1..]);
        segments
    }

    /// Appends the packet headers of the PPM or PPT segments, and returns whether there are any.
    pub fn append_packed(self, marker: u16, to: &mut Vec<u8>) -> bool {
        let segments = self.in_order(marker);
        segments.iter().for_each(|segment| to.extend_from_slice(segment));
        !segments.is_empty()
    }
}

/// What a marker of T.801 stands for. Skipping one would give wrong pixels.
fn part_2_feature(marker: u16) -> &'static str {
    match marker {
        0xff5a | 0xff5b => "quantisation by precinct",
        0xff70 => "a variable DC offset",
        0xff71 => "visual masking",
        0xff72 | 0xff73 => "an arbitrary decomposition",
        0xff74 | 0xff75 | 0xff77 | 0xff78 => "a multi-component transform",
        0xff76 => "a non-linear point transform",
        0xff79 => "an arbitrary wavelet kernel",
        _ => "",
    }
}
