//! Regions, layouts and threads must not change a sample.

use proptest::prelude::*;
use wavelith_core::output::Declared;
use wavelith_core::{ChannelOrder, DecodeOptions, ErrorKind, Region, SampleType};

use crate::{IMAGES, cases, decode, decode_declared, fixtures, image, planes};

/// The part of each channel's rows that starts at `start` and is as large as that channel of `like`.
fn crop(whole: &[Vec<Vec<i64>>], start: [usize; 2], like: &[Vec<Vec<i64>>]) -> Vec<Vec<Vec<i64>>> {
    let crop = |(whole, like): (&Vec<Vec<i64>>, &Vec<Vec<i64>>)| {
        whole[start[1]..][..like.len()].iter().map(|row| row[start[0]..][..like[0].len()].to_vec()).collect()
    };
    whole.iter().zip(like).map(crop).collect()
}

/// The image's first point on the reference grid, from its SIZ marker.
fn origin(bytes: &[u8]) -> [u32; 2] {
    let start = bytes.windows(4).position(|bytes| bytes == [0xFF, 0x4F, 0xFF, 0x51]).unwrap();
    [16, 20].map(|at| u32::from_be_bytes(*bytes[start + at..].first_chunk().unwrap()))
}

proptest! {
    #![proptest_config(cases(1500))]

    #[test]
    fn a_region_is_the_crop_of_the_whole(
        index in 0..IMAGES.len(),
        corners: [[prop::sample::Index; 2]; 2],
        reduce in prop_oneof![Just(0), 0..3_u8],
        order in prop_oneof![Just(ChannelOrder::First), Just(ChannelOrder::Last)],
    ) {
        let (name, bytes) = &IMAGES[index];
        let full = decode(bytes, &DecodeOptions::new()).unwrap();
        let size = [full.layout().width(), full.layout().height()];
        let [x, y] = [0, 1].map(|axis| corners[axis].map(|corner| corner.index(size[axis] as usize) as u32));
        let region = Region::new(x[0].min(x[1]), y[0].min(y[1]), x[0].abs_diff(x[1]) + 1, y[0].abs_diff(y[1]) + 1);
        let options = DecodeOptions::new().with_reduce(reduce);
        match decode(bytes, &options.clone().with_region(region).with_order(order)) {
            Ok(part) => {
                let (part, whole, origin) = (planes(&part), planes(&decode(bytes, &options).unwrap()), origin(bytes));
                let reduced = |at: u32| at.div_ceil(1 << reduce) as usize;
                let start = [0, 1].map(|axis| reduced(origin[axis] + [region.x, region.y][axis]) - reduced(origin[axis]));
                prop_assert_eq!(crop(&whole, start, &part), part, "{} {}", name, region);
            }
            // Too few levels, or no pixel left.
            Err(error) => prop_assert!(reduce > 0 && error.kind() == ErrorKind::InvalidArgument, "{name}: {error}"),
        }
    }
}

/// The sample is large enough to be cut into slabs on one thread, and into strips on several.
#[test]
fn threads_do_not_change_the_samples() {
    let bytes = std::fs::read(fixtures().join("sample.jp2")).unwrap();
    let on = |threads, options: DecodeOptions| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        planes(&pool.install(|| decode(&bytes, &options)).unwrap())
    };
    let whole = on(1, DecodeOptions::new());
    for threads in [3, 24] {
        assert!(on(threads, DecodeOptions::new()) == whole, "{threads} threads");
        let part = on(threads, DecodeOptions::new().with_region(Region::new(77, 131, 500, 250)));
        assert!(crop(&whole, [77, 131], &part) == part, "{threads} threads");
    }
}

#[test]
fn scaling_applies_to_each_channel() {
    for name in ["ht-rgb.j2c", "mq-7-components.j2k", "sycc-420.jp2", "abgr.jp2"] {
        let plain = planes(&decode(image(name), &DecodeOptions::new()).unwrap());
        let scale: Vec<f32> = (1..=plain.len()).map(|channel| channel as f32).collect();
        let scaled = decode(image(name), &DecodeOptions::new().with_scale_offset(&scale, &[0.5])).unwrap();
        for (channel, plane) in plain.iter().enumerate() {
            let want = plane.iter().flatten().map(|&sample| sample as f32 * scale[channel] + 0.5);
            assert!(scaled.channel::<f32>(channel).unwrap().eq(want), "{name}");
        }
    }
}

#[test]
fn a_declared_sign_keeps_the_bits() {
    for (name, declared, least) in
        [("mq-reset.j2k", SampleType::I16, -2048), ("mq-signed-12.j2k", SampleType::U16, 0)]
    {
        let [plain, got] = [None, Some(declared)].map(|sample_type| {
            let declared = Declared { sample_type, ..Declared::default() };
            planes(&decode_declared(image(name), &DecodeOptions::new(), declared).unwrap()).concat().concat()
        });
        assert!(plain != got);
        assert!(plain.iter().map(|sample| (sample - least).rem_euclid(4096) + least).eq(got), "{name}");
    }
}
