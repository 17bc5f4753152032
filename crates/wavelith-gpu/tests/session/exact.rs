//! The kernels give the CPU's samples, whatever is asked of them.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use wavelith_core::colour::DeclaredColour;
use wavelith_core::output::Declared;
use wavelith_core::{ChannelOrder, Codec, Colour, Region, SampleType, SurfaceLayout};

use super::*;

fn check_batch(session: &CudaDecoderSession, named: &[(String, CudaDecodePlan)]) {
    let plans: Vec<_> = named.iter().map(|(_, plan)| plan).collect();
    for ((name, plan), image) in named.iter().zip(session.decode_batch_to_host(&plans).unwrap()) {
        let image = image.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(image.backend(), Backend::Cuda(0));
        assert_exact(&image, plan, name);
    }
}

fn all_plans(options: &DecodeOptions) -> Vec<(String, CudaDecodePlan<'static>)> {
    fixtures()
        .iter()
        .map(|(name, bytes)| (name.clone(), CudaDecodePlan::new(bytes, options).unwrap()))
        .collect()
}

#[test]
fn every_fixture_in_one_batch() {
    let session = session();
    cuda_sim::in_both_orders(|| check_batch(&session, &all_plans(&DecodeOptions::new())));
    check_batch(&session, &all_plans(&DecodeOptions::new().with_raw(true)));
}

/// Small batches take the kernel that gives a warp a single block.
#[test]
fn every_fixture_alone() {
    let session = session();
    for named in all_plans(&DecodeOptions::new()) {
        check_batch(&session, &[named]);
    }
}

/// Enough blocks to fill a GPU, so that every lane of a warp has one.
#[test]
fn many_blocks_in_each_warp() {
    let session = session();
    let copies = if cuda_sim::select() == cuda_sim::Backend::Gpu { 2000 } else { 12 };
    let names = [
        "mq-gray.j2k",
        "mq-all-styles.j2k",
        "mq-bypass.j2k",
        "mq-97-roi.j2k",
        "mq-causal.j2k",
        "mq-terminate.j2k",
        "mq-reset.j2k",
        "mq-24-bit.j2k",
        "ht-magref.j2c",
    ];
    let plans = names.map(plan);
    let batch: Vec<_> = plans.iter().cycle().take(copies * names.len()).collect();
    let images: Vec<_> =
        session.decode_batch_to_host(&batch).unwrap().into_iter().map(Result::unwrap).collect();
    for (index, image) in images.iter().enumerate() {
        match index.checked_sub(names.len()) {
            None => assert_exact(image, &plans[index], names[index]),
            Some(twin) => assert!(image.as_bytes() == images[twin].as_bytes(), "image {index}"),
        }
    }
}

#[test]
fn a_container_can_change_the_sign_and_the_colours() {
    let cases = [
        ("mq-signed-12.j2k", DeclaredColour::NotStated, Some(SampleType::U16)),
        ("mq-gray.j2k", DeclaredColour::NotStated, Some(SampleType::I16)),
        ("mq-4-components.j2k", DeclaredColour::Ycc, None),
    ];
    let planned = cases.map(|(name, colour, sample_type)| {
        let mut frame = Frame::plain(fixture(name));
        frame.coding.declared = Declared { colour, sample_type, bits_stored: None };
        let plan = wavelith_codecs::Plan::new(frame, &DecodeOptions::new()).unwrap();
        (name.to_owned(), wavelith_gpu::plan::wrap(plan))
    });
    check_batch(&session(), &planned);
}

/// A fixture, and options that suit it.
fn requests() -> impl Strategy<Value = (usize, DecodeOptions)> {
    let types = prop::sample::select(vec![
        None,
        None,
        Some(SampleType::F16),
        Some(SampleType::BF16),
        Some(SampleType::F32),
    ]);
    (0..fixtures().len(), prop::option::weighted(0.8, any::<[u32; 4]>()), 0..4u8, types, any::<[bool; 4]>())
        .prop_map(|(index, corners, reduce, sample_type, [first, raw, scaled, unchanged])| {
            let info = wavelith_codecs::info(&Frame::plain(&fixtures()[index].1)).unwrap();
            let mut options = DecodeOptions::new()
                .with_reduce(reduce.saturating_sub(1).min(info.max_reduce))
                .with_raw(raw && unchanged);
            let mut size = (info.width, info.height);
            // Raw JPEG XR is not turned.
            if options.raw && info.codec == Codec::JpegXr {
                let whole = CudaDecodePlan::new(&fixtures()[index].1, &DecodeOptions::new().with_raw(true));
                size = whole.map(|plan| (plan.layout().width(), plan.layout().height())).unwrap();
            }
            options.region = corners.map(|[x, y, width, height]| {
                let (x, y) = (x % size.0, y % size.1);
                Region::new(x, y, 1 + width % (size.0 - x), 1 + height % (size.1 - y))
            });
            options.sample_type = sample_type;
            options.order = if first { ChannelOrder::First } else { ChannelOrder::Last };
            options.colour = if unchanged { Colour::Unchanged } else { Colour::Auto };
            if scaled && sample_type.is_some() {
                let channels = if options.raw { info.components.len() } else { info.channels };
                let scale: Vec<_> =
                    (0..channels).map(|channel| 0.017 / (1 + 900 * (channel % 3)) as f32).collect();
                options = options.with_scale_offset(&scale, &[-0.000_03]);
            }
            (index, options)
        })
}

/// Few cases on the simulator, and many on a GPU.
fn runner(cases: u32) -> TestRunner {
    let cases = if cuda_sim::select() == cuda_sim::Backend::Gpu { 20 * cases } else { cases };
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    })
}

/// The plan of a request, unless reducing leaves no pixels of its region.
fn planned((index, options): &(usize, DecodeOptions)) -> Option<(String, CudaDecodePlan<'static>)> {
    let (name, bytes) = &fixtures()[*index];
    let plan = CudaDecodePlan::new(bytes, options);
    assert!(plan.is_ok() || options.reduce > 0, "{name} {options:?}: {plan:?}");
    Some((format!("{name} {options:?}"), plan.ok()?))
}

#[test]
fn mixed_batches_of_regions_reductions_and_types() {
    let session = session();
    let check = |requests: Vec<_>| {
        check_batch(&session, &requests.iter().filter_map(planned).collect::<Vec<_>>());
        Ok(())
    };
    runner(24).run(&prop::collection::vec(requests(), 0..32), check).unwrap();
}

#[test]
fn any_strides_leave_the_padding_alone() {
    const PAINT: u8 = 0xa7;
    let session = session();
    let nestings = Just(vec![0usize, 1, 2]).prop_shuffle();
    let check = |(request, nesting, gaps, lead): (_, Vec<usize>, [usize; 3], usize)| {
        let Some((what, plan)) = planned(&request).filter(|(_, plan)| plan.layout().shape().is_some()) else {
            return Ok(());
        };
        let (compact, sample) = (plan.layout(), plan.layout().sample_type());
        let counts = [compact.height() as usize, compact.width() as usize, compact.channels().len()];
        let (mut strides, mut inner) = ([0; 3], sample.size());
        for (axis, gap) in nesting.into_iter().zip(gaps) {
            strides[axis] = inner + gap * sample.size();
            inner = strides[axis] * counts[axis].max(1);
        }
        let layout =
            SurfaceLayout::strided(compact.width(), compact.height(), counts[2], sample, strides).unwrap();
        let (lead, stream) = (lead * sample.size(), session.context().default_stream());
        let all = stream.allocate_from(&vec![PAINT; lead + layout.byte_len() + 64]).unwrap();
        // SAFETY: the range lies in `all`, which the owner keeps, and is not used again until the wait is over.
        let foreign = unsafe {
            wavelith_cuda::CudaBuffer::from_raw(
                &stream,
                all.device_ptr() + lead as u64,
                layout.byte_len(),
                all.clone(),
            )
        };
        let destination = wavelith_gpu::CudaDestination::new(foreign.unwrap(), layout.clone()).unwrap();
        let image = session.submit_into(&plan, destination).unwrap().wait().unwrap();
        assert_exact(&session.readback(&image).unwrap(), &plan, &what);

        let mut bytes = all.to_vec().unwrap();
        for channel in layout.channels() {
            for (y, x) in (0..counts[0]).flat_map(|y| (0..counts[1]).map(move |x| (y, x))) {
                bytes[lead + channel.offset + y * channel.row_stride + x * channel.pixel_stride..]
                    [..sample.size()]
                    .fill(PAINT);
            }
        }
        assert!(
            bytes.iter().all(|&byte| byte == PAINT),
            "{what}: padding was written with strides {strides:?}"
        );
        Ok(())
    };
    let gap = || prop::sample::select(vec![0usize, 0, 0, 1, 4]);
    runner(80).run(&(requests(), nestings, [gap(), gap(), gap()], gap()), check).unwrap();
}

#[test]
fn bare_samples_go_up_in_their_own_type_and_are_converted_on_the_device() {
    let session = session();
    let mut frame = Frame::plain((0..32 * 8 * 3).map(|at| (at * 37 % 251) as u8).collect::<Vec<_>>());
    frame.coding.compression = wavelith_core::coding::Compression::None;
    frame.coding.samples = Some(wavelith_core::coding::SampleLayout::new(32, 8, 3, SampleType::U8));
    let options = DecodeOptions::new().with_colour(Colour::Ycc).with_order(ChannelOrder::First);
    let plan = wavelith_codecs::Plan::new(frame, &options.with_scale_offset(&[0.5], &[])).unwrap();
    let plan = wavelith_gpu::plan::wrap(plan);
    let image = session.decode_to_host(&plan).unwrap();
    assert_exact(&image, &plan, "bare samples");
    // Y, Cb and Cr of 0, 37 and 74 give a green of 70.
    assert_eq!(image.channel::<f32>(1).unwrap().next(), Some(35.0));
    assert_eq!(session.upload_cache_diagnostics().uploaded_bytes, 32 * 8 * 3);
}
