//! From a scan's bytes to coefficients or lossless samples.

mod bits;
mod blocks;
pub mod coefficients;
mod huffman;
mod intervals;
mod lossless;
mod progressive;
mod sequential;

pub use blocks::BlockReader;
pub use lossless::SampleReader;

/// Why some bits cannot be decoded.
#[derive(Clone, Copy)]
enum Fault {
    InvalidCode,
    /// A coefficient lies past the last that its scan codes.
    PastBand,
}

/// The first damage of each of the first few scans that have any.
fn warnings<'a>(scans: impl Iterator<Item = &'a intervals::Intervals<'a>>) -> Vec<String> {
    const SHOWN: usize = 4;
    scans.filter_map(|scan| scan.damage.as_ref()).take(SHOWN).map(ToString::to_string).collect()
}
