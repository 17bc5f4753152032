//! The frames of `fixtures/packed` and `fixtures/jpegls`. The GPU's tests use them too.

use std::path::Path;
use std::sync::LazyLock;

use wavelith_core::SampleType;
use wavelith_core::coding::{ByteOrder, Coding, Compression, Frame, Packing, Predictor, SampleLayout};

pub struct Fixture {
    /// Without its extension.
    pub name: String,
    pub frame: Frame<'static>,
    /// The width, height, channels, sample type and checksum of its samples.
    pub expected: String,
}

pub static ALL: LazyLock<Vec<Fixture>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for folder in ["packed", "jpegls"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(folder);
        for line in std::fs::read_to_string(folder.join("expected.txt")).unwrap().lines() {
            let fields: Vec<_> = line.split(' ').collect();
            let bytes = std::fs::read(folder.join(fields[0])).unwrap();
            let frame = Frame { coding: coding(&fields), ..Frame::plain(bytes) };
            let name = fields[0].split_once('.').unwrap().0.to_owned();
            all.push(Fixture { name, frame, expected: fields[1..6].join(" ") });
        }
    }
    assert!(all.len() > 70, "the fixtures are missing");
    all
});

/// Those that take no time to decode.
pub fn small() -> impl Iterator<Item = &'static Fixture> {
    let pixels = |fixture: &Fixture| -> u32 {
        fixture.expected.split(' ').take(2).map(|side| side.parse::<u32>().unwrap()).product()
    };
    ALL.iter().filter(move |fixture| pixels(fixture) < 20_000)
}

fn coding(fields: &[&str]) -> Coding {
    use SampleType::*;
    let types = [U8, I8, U16, I16, U32, I32, U64, I64, F16, F32, F64];
    let sample_type = types.into_iter().find(|each| each.name() == fields[4]).unwrap();
    let [width, height, channels] = [1, 2, 3].map(|index| fields[index].parse().unwrap());
    let mut samples = SampleLayout::new(width, height, channels as usize, sample_type);
    let mut compression = Compression::Unstated;
    for field in &fields[6..] {
        match field.split_once('=').unwrap() {
            ("compression", "none") => compression = Compression::None,
            ("compression", "rle") => compression = Compression::Rle,
            ("compression", "packbits") => compression = Compression::PackBits,
            ("compression", "lzw") => compression = Compression::Lzw,
            ("compression", "deflate") => compression = Compression::Deflate,
            ("compression", "bare") => compression = Compression::BareDeflate,
            ("compression", "zstd") => compression = Compression::Zstd,
            ("compression", "zstd1") => compression = Compression::CziZstd1,
            ("predictor", "1") | ("order", "little") | ("bgr", "0") => {}
            ("predictor", "2") => samples.predictor = Predictor::Horizontal,
            ("predictor", "3") => samples.predictor = Predictor::FloatingPoint,
            ("order", "big") => samples.byte_order = ByteOrder::Big,
            ("order", "pairs") => samples.byte_order = ByteOrder::SwappedPairs,
            ("packing", "bitmap") => samples.packing = Packing::Bitmap,
            ("packing", bits) => samples.packing = Packing::Rows(bits.parse().unwrap()),
            ("bgr", "1") => samples.is_bgr = true,
            ("planar", "1") => samples.is_planar = true,
            ("reversed", "1") => samples.has_reversed_bits = true,
            ("skipped", bits) => samples.skipped_bits = bits.parse().unwrap(),
            ("stored", bits) => samples.bits_stored = bits.parse().ok(),
            ("low", bit) => samples.low_bit = bit.parse().unwrap(),
            ("subsampling", both) => samples.subsampling = [0, 2].map(|at| both.as_bytes()[at] - b'0'),
            _ => panic!("{field} is unknown"),
        }
    }
    Coding { compression, samples: (fields.len() > 6).then_some(samples), ..Coding::default() }
}
