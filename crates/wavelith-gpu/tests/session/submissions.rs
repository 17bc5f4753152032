//! The ways to submit, and to wait.

use std::time::{Duration, Instant};

use wavelith_core::{
    ChannelOrder, DenseCudaBatchLayout, ErrorKind, Region, SampleType, SurfaceLayout, error,
};
use wavelith_cuda::{CudaBuffer, Stream};
use wavelith_gpu::Paste;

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

/// The stated sizes are large enough for a wave of each plan.
#[test]
fn planning_in_waves_keeps_the_order_and_the_errors() {
    let session = session();
    let names = ["mq-rgb.j2k", "", "ht-gray.j2c", "", "palette.jp2"];
    let make = |index: usize| {
        if names[index].is_empty() { Err(error!(Io, "no file {index}")) } else { Ok(plan(names[index])) }
    };
    let submission = session.submit_planning(&[64 << 20; 5], make).unwrap();
    assert!(submission.destinations().map(|place| place.is_ok()).eq(names.map(|name| !name.is_empty())));
    for (index, image) in session.readback_all(submission.wait().unwrap()).into_iter().enumerate() {
        match make(index) {
            Ok(plan) => assert_exact(&image.unwrap(), &plan, names[index]),
            Err(error) => assert_eq!(image.unwrap_err(), error),
        }
    }
}

#[test]
fn a_mosaic_pastes_and_fails_with_its_tiles() {
    let session = session();
    let tile = on_cpu(&plan("ht-rgb.j2c")).unwrap();
    let layout = |side, order| SurfaceLayout::new(side, side, 3, SampleType::U8, order).unwrap();
    let gap = DecodedImage::fill(layout(1, ChannelOrder::Last), Backend::Cpu, |pixel| {
        pixel.copy_from_slice(&[7, 8, 9]);
        Ok(Vec::new())
    });
    let make = |index| match index {
        0 => Ok(plan("ht-rgb.j2c")),
        1 => Ok(CudaDecodePlan::from_pixels(gap.clone()?)),
        _ => CudaDecodePlan::new(damage::bad_block("ht-rgb.j2c"), &DecodeOptions::new()),
    };
    let (left, right) = (Region::new(0, 0, 5, 9), Region::new(5, 0, 4, 9));
    let pastes = [
        (1, 0, [0, 0], right),
        (0, 0, [3, 2], left),
        (0, 1, [0, 0], left),
        (2, 1, [0, 0], right),
        (0, 2, [0, 0], left),
    ];
    let pastes = pastes.map(|(plan, image, from, to)| Paste { plan, image, from, to }).to_vec();
    let outcomes = vec![Ok(Vec::new()), Ok(Vec::new()), Err(error!(Io, "unread"))];
    let destination = session
        .allocate_batch_destination(DenseCudaBatchLayout::new(layout(9, ChannelOrder::First), 3).unwrap())
        .unwrap();
    let batch =
        session.submit_mosaic(&[64 << 20; 3], make, pastes, outcomes, destination).unwrap().wait().unwrap();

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
    let work = |thread: usize, time: Duration| {
        let start = Instant::now();
        for round in (0..).take_while(|&round| round == 0 || start.elapsed() < time) {
            let picks = [0, 17, 31].map(|offset| (7 * thread + 3 * round + offset) % shared.len());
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
