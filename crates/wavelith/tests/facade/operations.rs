//! Pixel operations. Python's tests compare them with Pillow, pydicom and Little CMS.

use proptest::prelude::*;
use wavelith::{ChannelOrder, Channels, ErrorKind, Filter, Fit, Icc, Item, Voi};

use super::*;

const MIXED: [&str; 10] = [
    "slide.svs",
    "slide_sparse.dcm",
    "subifds_jxr.tif",
    "ct.dcm",
    "float.czi",
    "jpeg/cmyk.jpg",
    "jpeg/gray.jpg",
    "jpeg/gray_12.jpg",
    "jpeg/large_420.jpg",
    "jpeg/one_pixel.jpg",
];

fn any_options() -> impl Strategy<Value = DecodeOptions> {
    use prop::option::of;
    use prop::sample::select;
    let filters = select(&[Filter::Bilinear, Filter::Bicubic, Filter::Area, Filter::Nearest][..]);
    let resize = (of((1u32..90, 1u32..60)), filters, select(&[Fit::Stretch, Fit::Contain, Fit::Cover][..]));
    let values = (any::<bool>(), of(select(&[Voi::File, Voi::Window(90.0, 150.0)][..])));
    let colours = (of(Just(Icc::Srgb)), of(select(&[Channels::Rgb, Channels::Gray][..])));
    let output = (of(select(&[SampleType::F16, SampleType::U8][..])), any::<bool>());
    (resize, values, colours, output).prop_map(|(resize, values, colours, (sample_type, first))| {
        let mut options = DecodeOptions::new();
        (options.resize, options.filter, options.fit) = resize;
        (options.file_rescale, options.voi) = values;
        (options.icc, options.channels) = colours;
        options.sample_type = sample_type.filter(|sample| sample.is_float() || options.voi.is_some());
        options.with_order(if first { ChannelOrder::First } else { ChannelOrder::Last })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_kernel_and_its_twin_give_the_same(options in any_options(), corner in (-9i64..30, -9i64..30)) {
        let files = MIXED.map(open);
        let whole = files.iter().map(|file| file.item().with_plane(0).with_fill(7.0));
        let items: Vec<_> = whole.flat_map(|item| [item, item.with_patch(corner, (41, 33))]).collect();
        let expected = CPU.decode_batch(&items, &options);
        prop_assert!(expected.iter().filter(|image| image.is_ok()).count() >= items.len() - 2, "{expected:?}");
        for (index, (got, expected)) in GPU.decode_batch(&items, &options).iter().zip(&expected).enumerate() {
            let samples = |image: &DecodedImage| (image.layout().clone(), image.as_bytes().to_vec());
            prop_assert!(got.as_ref().map(samples) == expected.as_ref().map(samples), "{}", MIXED[index / 2]);
        }
    }
}

#[test]
fn pictures_of_any_size_and_channels_share_a_dense_batch() {
    let names = ["slide.svs", "jpeg/cmyk.jpg", "jpeg/gray.jpg", "jpeg/large_420.jpg"];
    let paths = names.map(path);
    let items: Vec<Item> = paths.iter().map(Item::from).collect();
    let options = DecodeOptions::new().with_channels(Channels::Rgb).with_resize(24, 16).with_fit(Fit::Cover);
    let batch = CPU.decode_dense(&items, &options).unwrap().check().unwrap();
    let each: Vec<_> =
        items.iter().flat_map(|&item| CPU.decode(item, &options).unwrap().as_bytes().to_vec()).collect();
    assert_eq!((batch.as_bytes(), each.len()), (&each[..], 4 * 24 * 16 * 3));
    let on_gpu = GPU.submit_dense(&items, &options).unwrap().wait().unwrap();
    assert_eq!(on_gpu.buffer().to_vec().unwrap(), each);
}

#[test]
fn the_launches_do_not_grow_with_the_batch() {
    let Some(simulator) = cuda_sim::simulator() else { return };
    let files = ["slide.svs", "ct.dcm", "jpeg/gray.jpg"].map(open);
    let options = DecodeOptions::new().with_voi(Voi::File).with_channels(Channels::Rgb).with_resize(9, 7);
    let launches = |copies: usize| {
        let items: Vec<_> = files.iter().map(ImageFile::item).cycle().take(3 * copies).collect();
        // The simulator logs the calls of one thread.
        let calls =
            |decoder: &Decoder| Ok(simulator.calls(|| drop(decoder.submit_dense(&items, &options).unwrap())));
        let calls = GPU.clone().with_threads(1).interruptibly(calls, || false).unwrap();
        calls.iter().filter(|call| call.starts_with("cuLaunchKernel")).count()
    };
    assert!(launches(1) > 0 && launches(12) == launches(1));
}

#[test]
fn sources_take_turns_within_the_budget() {
    let (slide, options) = (open("slide.svs"), DecodeOptions::new().with_resize(5, 4));
    let mut items = slide.item().patches(&[(0, 0), (9, 3), (30, 20), (-4, 7), (11, 11)], (60, 40));
    items.insert(2, slide.item().with_level(9));
    let expected = CPU.decode_dense(&items, &options).unwrap();
    cuda_sim::select();
    let decoder = Decoder::new(Device::Cuda(0)).unwrap();
    decoder.session().unwrap().set_scratch_budget(30_000);
    let batch = decoder.submit_dense(&items, &options).unwrap().wait().unwrap();
    assert_eq!(batch.buffer().to_vec().unwrap(), expected.as_bytes());
    assert_eq!(batch.results(), expected.results());
}

#[test]
fn planes_become_channels_and_gaps_take_a_colour() {
    let file = open("stack_basic_table.dcm");
    let kind = file.info().unwrap().sample_type;
    let (planes, fill) = ([2, 0, 2, 1], [1.0, 2.0, 3.0, 4.0]);
    let item = file.item().with_planes(&planes).with_patch((-2, 0), (20, 10)).with_fill_colour(&fill);
    let slide = open("slide.svs");
    for decoder in both() {
        assert_samples(&decoder.decode(item, &PLAIN).unwrap(), "planes", |channel, x, y| match x {
            ..2 => fill[channel] as f32,
            _ => pattern(kind, planes[channel], 0, x - 2, y),
        });
        let outside = slide.item().with_patch((-9, 0), (4, 4)).with_fill_colour(&fill[..3]);
        assert_samples(&decoder.decode(outside, &PLAIN).unwrap(), "a colour", |channel, _, _| {
            fill[channel] as f32
        });
        let error = decoder.decode(outside.with_fill_colour(&fill[..2]), &PLAIN).unwrap_err();
        assert_eq!(error.message(), "2 fill values for 3 channel(s)");
    }
}

#[test]
fn a_patch_at_a_resolution_comes_from_the_coarsest_level_that_is_fine_enough() {
    let slide = open("slide.svs");
    let step = slide.levels()[1].downsample();
    let at = |mpp| slide.item().with_patch((8, 4), (10, 6)).with_source_mpp(1.0).with_mpp(mpp);
    let stored = |level, corner, size| {
        let item = slide.item().with_level(level).with_patch(corner, size);
        CPU.decode(item, &DecodeOptions::new().with_resize(10, 6)).unwrap()
    };
    let corner = ((8.0 / step).round() as i64, (4.0 / step).round() as i64);
    for (mpp, expected) in [
        (1.0, stored(0, (8, 4), (10, 6))),
        (1.5, stored(0, (8, 4), (15, 9))),
        (step * 0.99, stored(1, corner, (10, 6))),
        (0.5, stored(0, (8, 4), (5, 3))),
    ] {
        for decoder in both() {
            assert_eq!(decoder.decode(at(mpp), &PLAIN).unwrap().as_bytes(), expected.as_bytes(), "{mpp}");
        }
    }
    let photo = open("jpeg/gray.jpg");
    let error = CPU.decode(photo.item().with_patch((0, 0), (4, 4)).with_mpp(0.5), &PLAIN).unwrap_err();
    assert!(error.message().contains("source_mpp"), "{error}");
}

#[test]
fn an_automatic_reduction_reads_the_smallest_resolution_that_will_do() {
    let (slide, photo) = (open("slide.svs"), open("jpeg/large_420.jpg"));
    let second = &slide.levels()[1];
    let quarter = (photo.levels()[0].width() / 4, photo.levels()[0].height() / 4);
    for (item, (width, height), stored, reduce) in [
        (slide.item(), (second.width() - 1, second.height() - 1), slide.item().with_level(1), 0),
        (slide.item(), (second.width() + 1, second.height()), slide.item(), 0),
        (photo.item(), quarter, photo.item(), 2),
    ] {
        let options = DecodeOptions::new().with_resize(width, height);
        let got = CPU.decode(item, &options.clone().with_auto_reduce(true)).unwrap();
        assert_eq!(got.as_bytes(), CPU.decode(stored, &options.with_reduce(reduce)).unwrap().as_bytes());
    }
    let size = |bounds| {
        let layout = slide.item().with_thumbnail(bounds).layout(&PLAIN).unwrap();
        (layout.width(), layout.height())
    };
    assert_eq!([size((14, 14)), size((500, 500))], [(14, 10), SIZE]);
}

#[test]
fn operations_without_meaning_are_refused() {
    let new = DecodeOptions::new;
    for (name, options, words) in [
        ("slide.svs", new().with_resize(0, 4), "resized to 0x4"),
        ("slide.svs", new().with_auto_reduce(true), "needs a resize"),
        ("slide.svs", new().with_resize(4, 4).with_raw(true), "raw components"),
        ("ct.dcm", new().with_voi(Voi::Window(0.0, 0.0)), "width 0"),
        ("ct.dcm", new().with_file_rescale(true).with_sample_type(SampleType::U8), "uint8 cannot"),
        ("float.czi", new().with_voi(Voi::File), "give a window"),
    ] {
        let error = CPU.decode(open(name).item().with_plane(0), &options).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.message().contains(words), "{error}");
    }
}
