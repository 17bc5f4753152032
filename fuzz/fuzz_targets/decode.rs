//! Any bytes, opened and decoded on the CPU. Formats are told by content, so the seeds choose the parser.
#![no_main]

use std::sync::LazyLock;

use wavelith::{Channels, DecodeOptions, Decoder, Device, Icc, ImageFile, Region, Voi};

static DECODER: LazyLock<Decoder> = LazyLock::new(|| Decoder::new(Device::Cpu).unwrap().with_threads(1));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(file) = ImageFile::from_bytes(bytes.to_vec()) else { return };
    let file = file.scene(bytes.len() % file.scene_count()).unwrap_or(file);
    let _ = (file.info(), file.metadata());
    // The options follow from the length, so that a seed is a plain image file.
    let choice = |bit: u32| bytes.len() >> bit & 1 == 1;
    let mut options = DecodeOptions::new()
        .with_max_bytes(1 << 18)
        .with_lenient(choice(0))
        .with_raw(choice(1) && choice(2))
        .with_reduce(if choice(3) && choice(4) { 1 + (bytes.len() >> 6) as u8 % 3 } else { 0 });
    options.region = choice(5).then_some(Region::new(3, 2, 13, 9));
    if choice(6) && choice(7) && !options.raw {
        options = options.with_voi(Voi::File).with_icc(Icc::Srgb).with_channels(Channels::Rgb).with_resize(5, 7);
    }
    let item = if choice(1) { file.item().with_frame(0) } else { file.item().with_plane(0) };
    let decoded = DECODER.decode(item, &options);
    if let Ok(image) = &decoded {
        assert!(image.as_bytes().len() <= 1 << 18);
    } else if !options.lenient
        && let Ok(image) = DECODER.decode(item, &options.with_lenient(true))
    {
        assert!(!image.warnings().is_empty(), "lenient decoding hides {decoded:?}");
    }
});
