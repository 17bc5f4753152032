//! Patches and regions of tiled pictures.

use proptest::prelude::*;
use wavelith::{ChannelOrder, DenseCudaBatchLayout, ErrorKind, Region, SurfaceLayout};

use super::*;

const TILED: [&str; 6] =
    ["slide.svs", "slide_sparse.dcm", "subifds_jxr.tif", "scenes.czi", "pyramid.czi", "ct.dcm"];

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..Default::default() })]

    #[test]
    fn patches_are_crops_of_the_whole(
        name in prop::sample::select(&TILED[..]),
        corners in prop::collection::vec((-25i64..40, -20i64..30), 1..6),
        (width, height) in (1u32..24, 1u32..20),
        (reduce, first, scaled) in (0u8..2, any::<bool>(), any::<bool>()),
    ) {
        let file = open(name);
        let order = if first { ChannelOrder::First } else { ChannelOrder::Last };
        let mut options = DecodeOptions::new().with_order(order).with_reduce(reduce.min(file.info().unwrap().max_reduce));
        if scaled {
            options = options.with_sample_type(SampleType::F16).with_scale_offset(&[0.5], &[3.0]);
        }
        let (step, item) = (1 << options.reduce, file.item().with_plane(0).with_fill(8.0));
        let whole = CPU.decode(item, &options).unwrap();
        let planes: Vec<_> = (0..whole.layout().channels().len()).map(|index| channel(&whole, index)).collect();
        let (columns, rows) = (i64::from(whole.layout().width()), i64::from(whole.layout().height()));

        let before: Vec<_> = corners.iter().map(|&(x, y)| (x * step, y * step)).collect();
        let patches = item.patches(&before, (width * step as u32, height * step as u32));
        let batch = CPU.decode_dense(&patches, &options).unwrap().check().unwrap();
        let on_gpu = GPU.submit_dense(&patches, &options).unwrap().wait().unwrap();
        prop_assert_eq!(on_gpu.buffer().to_vec().unwrap(), batch.as_bytes());
        for (index, &(x0, y0)) in corners.iter().enumerate() {
            let patch = GPU.session().unwrap().readback_batch_image(&on_gpu, index).unwrap();
            assert_samples(&patch, name, |channel, x, y| match (x0 + i64::from(x), y0 + i64::from(y)) {
                (x, y) if (0..columns).contains(&x) && (0..rows).contains(&y) => planes[channel][(y * columns + x) as usize],
                _ => if scaled { 7.0 } else { 8.0 },
            });
        }
    }
}

#[test]
fn reduced_patches_have_one_size_wherever_they_start() {
    let (slide, options) = (open("slide.svs"), DecodeOptions::new().with_reduce(1));
    let corners = [(0, 0), (11, 21), (-3, 4)];
    let rounded = [(0, 0), (12, 22), (-2, 4)];
    for decoder in both() {
        let batch = slide.read_regions(decoder, 0, &corners, (13, 9), &options).unwrap().check().unwrap();
        let even = slide.read_regions(decoder, 0, &rounded, (14, 10), &options).unwrap().check().unwrap();
        assert_eq!((batch.layout().image().width(), batch.layout().image().height()), (7, 5));
        assert_eq!(batch.as_bytes(), even.as_bytes());
    }
    let region = CPU.decode(&slide, &options.with_region(Region::new(11, 21, 13, 9))).unwrap();
    assert_eq!((region.layout().width(), region.layout().height()), (6, 4));
}

#[test]
fn a_reduced_slide_is_made_of_its_reduced_tiles() {
    let (slide, options) = (open("slide_full.dcm"), DecodeOptions::new().with_reduce(1));
    let whole = CPU.decode(slide.item().with_plane(0), &options).unwrap();
    let tiles: Vec<_> =
        (0..6).map(|frame| CPU.decode(slide.item().with_frame(frame), &options).unwrap()).collect();
    assert_eq!((whole.layout().width(), whole.layout().height()), (35, 25));
    let sample = |index, x: u32, y: u32| {
        tiles[(y / 16 * 3 + x / 16) as usize].samples::<u8>().unwrap()
            [(y % 16 * 16 + x % 16) as usize * 3 + index]
    };
    assert_samples(&whole, "reduced", |index, x, y| sample(index, x, y).into());
}

#[test]
fn regions_count_in_pixels_of_their_level() {
    let (slide, region) = (open("slide.svs"), Region::new(30, 3, 4, 5));
    for decoder in both() {
        let image = slide.read_region(decoder, 1, (30, 3), (4, 5), &PLAIN).unwrap();
        assert_samples(&image, "level 1", |channel, x, y| pattern(SampleType::U8, 1, channel, 30 + x, 3 + y));
        let by_option = decoder.decode(slide.item().with_level(1), &DecodeOptions::new().with_region(region));
        let batch = slide.read_regions(decoder, 1, &[(30, 3); 2], (4, 5), &PLAIN).unwrap();
        assert_eq!(batch.samples::<u8>().unwrap(), by_option.unwrap().as_bytes().repeat(2));
    }
    let outside = CPU.decode(&slide, &DecodeOptions::new().with_region(Region::new(60, 0, 11, 1)));
    assert_eq!(outside.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn patches_go_into_strided_device_memory() {
    let slide = open("slide.svs");
    let image = SurfaceLayout::strided(40, 9, 3, SampleType::U8, [200, 4, 1]).unwrap();
    let layout = DenseCudaBatchLayout::with_stride(image, 2, 2000).unwrap();
    let session = GPU.session().unwrap();
    let buffer = session.context().upload(&vec![0xEE; layout.byte_len()]).unwrap();
    let destination = wavelith::CudaBatchDestination::new(buffer, layout).unwrap();
    let patches = slide.item().patches(&[(-3, 33), (20, 40)], (40, 9));
    let batch = GPU.submit_dense_into(&patches, &PLAIN, &destination).unwrap().wait().unwrap();
    for (index, &patch) in patches.iter().enumerate() {
        let got = session.readback_batch_image(&batch, index).unwrap();
        assert_eq!(got.as_bytes(), CPU.decode(patch, &PLAIN).unwrap().as_bytes());
    }
    assert!(batch.buffer().to_vec().unwrap().iter().skip(3).step_by(4).all(|&padding| padding == 0xEE));
}

#[test]
fn a_tile_that_many_patches_need_is_decoded_once() {
    cuda_sim::select();
    let scratch = |count| {
        let decoder = Decoder::new(Device::Cuda(0)).unwrap();
        let slide = open("slide_full.dcm");
        let patches = vec![slide.item().with_plane(0).with_patch((0, 0), (64, 50)); count];
        decoder.submit_dense(&patches, &PLAIN).unwrap().wait().unwrap();
        decoder.session().unwrap().scratch_bytes()
    };
    assert_eq!(scratch(60), scratch(1));
}
