//! The ways to submit, and to wait.

use std::time::{Duration, Instant};

use wavelith_codecs::Plan;
use wavelith_codecs::batch::{BatchPlan, Image, Paste, Pasted, Tiles};
use wavelith_core::coding::{Compression, SampleLayout};
use wavelith_core::{
    ChannelOrder, DenseCudaBatchLayout, ErrorKind, Region, SampleType, SurfaceLayout, error,
};
use wavelith_cuda::{CudaBuffer, Stream};

use super::*;

#[test]
fn each_submission_can_be_awaited() {
    let (session, plan) = (session(), plan("ht-rgb.j2c"));
    let dense = DenseCudaBatchLayout::new(plan.layout().clone(), 2).unwrap();
    let submissions = (
        session.submit(&plan).unwrap(),
        session.submit_batch(&[&plan, &plan]).unwrap(),
        session.submit_dense_batch(&[&plan, &plan]).unwrap(),
        session.submit_into(&plan, session.allocate_destination(plan.layout().clone()).unwrap()).unwrap(),
        session
            .submit_batch_into(&[&plan, &plan], session.allocate_batch_destination(dense).unwrap())
            .unwrap(),
    );
    let images = pollster::block_on(async {
        [
            submissions.4.await.unwrap().image(1).unwrap(),
            submissions.3.await.unwrap(),
            submissions.2.await.unwrap().image(0).unwrap(),
            submissions.1.await.unwrap().remove(1).unwrap(),
            submissions.0.await.unwrap(),
        ]
    });
    images.iter().for_each(|image| assert_exact(&session.readback(image).unwrap(), &plan, "awaited"));
}

#[test]
fn a_consumer_is_ordered_without_a_wait_on_the_host() {
    let session = session();
    let expected = on_cpu(&plan("mq-rgb.j2k")).unwrap();
    let consumer = Stream::new(session.context()).unwrap();
    for is_foreign in [false, true] {
        // The plan and the submission are gone before the work ends.
        let submission = session.submit(&plan("mq-rgb.j2k")).unwrap();
        let mut pixels = submission.destination().buffer().clone();
        if is_foreign {
            // SAFETY: the owner keeps the memory, and `order_before` orders its use.
            pixels =
                unsafe { CudaBuffer::from_raw(&consumer, pixels.device_ptr(), pixels.len(), pixels.clone()) }
                    .unwrap();
            submission.order_before(&consumer).unwrap();
        }
        drop(submission);
        assert!(consumer.download_vec(&pixels).unwrap() == expected.as_bytes());
    }
    let submission = session.submit(&plan("mq-rgb.j2k")).unwrap();
    submission.event().synchronize().unwrap();
    assert!(submission.is_complete());
}

#[test]
fn batches_of_the_wrong_length() {
    let (session, plan) = (session(), plan("ht-gray.j2c"));
    let none: [&CudaDecodePlan; 0] = [];
    assert!(session.decode_batch_to_host(&none).unwrap().is_empty());
    assert_eq!(session.submit_dense_batch(&none).unwrap_err().kind(), ErrorKind::InvalidArgument);
    let destination =
        session.allocate_batch_destination(DenseCudaBatchLayout::new(plan.layout().clone(), 2).unwrap());
    let refusal = session.submit_batch_into(&[&plan], destination.unwrap()).unwrap_err();
    assert_eq!(refusal.to_string(), "the destination has 2 slots for 1 images");
}

/// A batch of two lists. The stated sizes are large enough for a wave of each plan.
#[derive(Clone, Copy)]
struct Listed<'l> {
    images: usize,
    image: &'l (dyn Fn(usize) -> Result<Image<Plan<'static>>> + Sync),
    tile: &'l (dyn Fn(usize) -> Result<Plan<'static>> + Sync),
    pastes: &'l [Paste],
}

impl BatchPlan<'static> for Listed<'_> {
    fn count(&self) -> usize {
        self.images
    }

    fn sizes(&self) -> Vec<usize> {
        vec![64 << 20; self.images]
    }

    fn image(&self, index: usize) -> Result<Image<Plan<'static>>> {
        (self.image)(index)
    }

    fn in_parts(&self, _: usize, _: &wavelith_codecs::Plan) -> Option<(Pasted, Vec<String>)> {
        None
    }

    fn tiles(&self, _: &[usize], _: usize) -> Result<impl Tiles<'static>> {
        Ok(*self)
    }

    fn is_background(&self) -> bool {
        false
    }
}

impl Tiles<'static> for Listed<'_> {
    fn sizes(&self) -> Vec<usize> {
        vec![64 << 20; self.pastes.last().unwrap().tile + 1]
    }

    fn pastes(&self) -> &[Paste] {
        self.pastes
    }

    fn plan(&self, tile: usize) -> Result<Plan<'static>> {
        (self.tile)(tile)
    }

    fn name(&self, tile: usize) -> String {
        format!("tile {tile}")
    }
}

fn codec_plan(bytes: impl Into<std::borrow::Cow<'static, [u8]>>) -> Result<Plan<'static>> {
    Plan::new(Frame::plain(bytes), &DecodeOptions::new())
}

#[test]
fn planning_in_waves_keeps_the_order_and_the_errors() {
    let session = session();
    let names = ["mq-rgb.j2k", "", "ht-gray.j2c", "", "palette.jp2"];
    let make = |index: usize| {
        if names[index].is_empty() {
            Err(error!(Io, "no file {index}"))
        } else {
            codec_plan(fixture(names[index]))
        }
    };
    let batch = Listed { images: 5, image: &|index| make(index).map(Image::Whole), tile: &make, pastes: &[] };
    let submission = wavelith_gpu::submit_each(&session, &batch).unwrap();
    assert!(submission.destinations().map(|place| place.is_ok()).eq(names.map(|name| !name.is_empty())));
    for (index, image) in wavelith_gpu::decode_each_to_host(&session, &batch).unwrap().into_iter().enumerate()
    {
        match make(index) {
            Ok(plan) => assert_exact(&image.unwrap(), &wavelith_gpu::plan::wrap(plan), names[index]),
            Err(error) => assert_eq!(image.unwrap_err(), error),
        }
    }
}

#[test]
fn a_mosaic_pastes_and_fails_with_its_tiles() {
    let session = session();
    let tile = on_cpu(&plan("ht-rgb.j2c")).unwrap();
    let layout = SurfaceLayout::new(9, 9, 3, SampleType::U8, ChannelOrder::First).unwrap();
    let mut gap = Frame::plain(&[7, 8, 9][..]);
    gap.coding.compression = Compression::None;
    gap.coding.samples = Some(SampleLayout::new(1, 1, 3, SampleType::U8));
    let make = |index| match index {
        0 => codec_plan(fixture("ht-rgb.j2c")),
        1 => Plan::new(gap.clone(), &DecodeOptions::new()),
        _ => codec_plan(damage::bad_block("ht-rgb.j2c")),
    };
    let (left, right) = (Region::new(0, 0, 5, 9), Region::new(5, 0, 4, 9));
    let pastes = [
        (0, 0, [3, 2], left),
        (0, 1, [0, 0], left),
        (0, 2, [0, 0], left),
        (1, 0, [2, 0], right),
        (2, 1, [0, 0], right),
    ];
    let pastes = pastes.map(|(tile, image, from, to)| Paste { tile, image, from, channel: 0, to });
    let image = |index| {
        if index < 2 {
            Ok(Image::Pasted(Pasted::Result(layout.clone()), Vec::new()))
        } else {
            Err(error!(Io, "unread"))
        }
    };
    let destination =
        session.allocate_batch_destination(DenseCudaBatchLayout::new(layout.clone(), 3).unwrap()).unwrap();
    let batch = Listed { images: 3, image: &image, tile: &make, pastes: &pastes };
    let batch = wavelith_gpu::submit_into(&session, &batch, destination).unwrap().wait().unwrap();

    assert!(batch.results().iter().map(|result| result.as_ref().err().map(|error| error.kind())).eq([
        None,
        Some(ErrorKind::Corrupt),
        Some(ErrorKind::Io)
    ]));
    let bytes = batch.buffer().to_vec().unwrap();
    for (at, &byte) in bytes.iter().enumerate() {
        let (channel, y, x) = (at / 81, at / 9 % 9, at % 9);
        let from_tile = || tile.as_bytes()[((y + 2) * tile.layout().width() as usize + x + 3) * 3 + channel];
        assert_eq!(
            byte,
            if channel >= 3 {
                0
            } else if x < 5 {
                from_tile()
            } else {
                7 + channel as u8
            },
            "byte {at}"
        );
    }
}

/// `WAVELITH_SOAK_SECONDS` sets how long they go on.
#[test]
fn sixteen_threads_share_a_session() {
    let session = session();
    let seconds = std::env::var("WAVELITH_SOAK_SECONDS").map_or(1, |seconds| seconds.parse().unwrap());
    let shared: Vec<_> = fixtures().iter().map(|(name, _)| plan(name)).collect();
    let expected: Vec<_> = shared.iter().map(|plan| on_cpu(plan).unwrap()).collect();
    // However slow the machine, each half meets every fixture, so the second needs no more memory.
    let least_rounds = shared.len().div_ceil(16);
    let work = |thread: usize, time: Duration| {
        let start = Instant::now();
        for round in (0..).take_while(|&round| round < least_rounds || start.elapsed() < time) {
            let picks = [0, 17, 31].map(|offset| (thread + 16 * round + offset) % shared.len());
            let fresh = plan(&fixtures()[picks[0]].0);
            let images =
                session.decode_batch_to_host(&[&fresh, &shared[picks[1]], &shared[picks[2]]]).unwrap();
            for (image, pick) in images.into_iter().zip(picks) {
                assert!(image.unwrap().as_bytes() == expected[pick].as_bytes(), "{}", fixtures()[pick].0);
            }
        }
    };
    let held = [(); 2].map(|()| {
        std::thread::scope(|scope| {
            (0..16)
                .for_each(|thread| drop(scope.spawn(move || work(thread, Duration::from_secs(seconds) / 2))))
        });
        session.scratch_bytes() + session.buffer_pool_diagnostics().high_water_bytes
    });
    eprintln!("device bytes held at half time and at the end: {held:?}");
    assert!(held[1] < held[0] + (16 << 20), "{held:?}");
}
