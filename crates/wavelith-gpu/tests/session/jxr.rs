//! What is particular to JPEG XR, whose entropy decoding happens during the submission.

use wavelith_core::{ErrorKind, Region};

use super::*;

#[test]
fn every_reduction_and_some_regions_of_every_fixture() {
    let (session, mut names, mut plans) = (session(), Vec::new(), Vec::new());
    for (name, bytes) in fixtures().iter().filter(|(name, _)| name.ends_with(".jxr") && name != "large.jxr") {
        let info = wavelith_codecs::info(&Frame::plain(bytes)).unwrap();
        let reductions = (1..=info.max_reduce).map(|reduce| DecodeOptions::new().with_reduce(reduce));
        // These start and end on, just before and just after the sides of macroblocks.
        let regions = [(32, 16), (15, 17), (18, 1)].map(|(x, y)| {
            DecodeOptions::new().with_region(Region::new(
                x,
                y,
                (info.width - x).min(16),
                (info.height - y).min(15),
            ))
        });
        for options in reductions.chain(regions) {
            plans.push(CudaDecodePlan::new(bytes, &options).unwrap());
            names.push(format!("{name} {options:?}"));
        }
    }
    for ((image, plan), name) in session.decode_batch_to_host(&plans).unwrap().iter().zip(&plans).zip(names) {
        assert_exact(image.as_ref().unwrap(), plan, &name);
    }
}

#[test]
fn all_eight_orientations() {
    let (session, mut bytes) = (session(), fixture("rgba8_planar.jxr").to_vec());
    let entry = bytes.windows(4).position(|tag| tag == b"\x02\xbc\x04\0").unwrap();
    for code in 0..8 {
        bytes[entry + 8] = code;
        let options = DecodeOptions::new().with_region(Region::new(3, 5, 41, 38)).with_reduce(code % 3);
        let plan = CudaDecodePlan::new(&bytes, &options).unwrap();
        assert_exact(&session.decode_to_host(&plan).unwrap(), &plan, &format!("orientation {code}"));
    }
}

#[test]
fn a_cut_codestream_costs_only_itself_and_is_zeroed() {
    let (session, file) = (session(), fixture("rgb8_444.jxr"));
    let start = file.windows(7).position(|window| window == b"WMPHOTO").unwrap();
    let cut = |lenient| {
        CudaDecodePlan::new(&file[start..file.len() - 100], &DecodeOptions::new().with_lenient(lenient))
    };
    let plans = [cut(false).unwrap(), plan("rgb8_444.jxr"), cut(true).unwrap()];
    for _ in 0..2 {
        let [bad, good, lenient] = session.decode_batch_to_host(&plans).unwrap().try_into().unwrap();
        assert_eq!(bad.unwrap_err().kind(), ErrorKind::Truncated);
        assert_exact(&good.unwrap(), &plans[1], "after a cut image");
        let lenient = lenient.unwrap();
        assert_exact(&lenient, &plans[2], "lenient");
        assert_eq!(lenient.warnings(), ["the coded data ends early"]);
    }
    let batch = session.submit_dense_batch(&plans).unwrap().wait().unwrap();
    assert!(batch.results().iter().map(Result::is_ok).eq([false, true, true]));
    let all = batch.buffer().to_vec().unwrap();
    assert!(all[..plans[0].layout().byte_len()].iter().all(|&byte| byte == 0));
}

#[test]
fn one_launch_serves_any_batch_and_a_plan_is_staged_once() {
    let session = session();
    let plans = ["hard_420.jxr", "channels7.jxr", "rgba_float_planar.jxr"].map(plan);
    let launches = |copies: usize| {
        let before = session.context().statistics().launches;
        let batch: Vec<_> = plans.iter().cycle().take(3 * copies).collect();
        for (image, plan) in session.decode_batch_to_host(&batch).unwrap().iter().zip(batch) {
            assert_exact(image.as_ref().unwrap(), plan, "staged or cached");
        }
        session.context().statistics().launches - before
    };
    assert_eq!(launches(1), 1);
    let first = session.upload_cache_diagnostics();
    assert!(first.entries == 3 && first.misses == 3 && first.uploaded_bytes > 0);
    assert_eq!(launches(5), 1);
    let second = session.upload_cache_diagnostics();
    assert_eq!((second.hits, second.uploaded_bytes), (15, first.uploaded_bytes));
    drop(plans);
    assert_eq!(session.buffer_pool_diagnostics().leased_bytes, 0);
}

#[test]
fn a_batch_over_the_budget_is_split_and_chunks_are_shared() {
    let session = session();
    session.set_upload_cache_budget(0);
    let plans = ["large.jxr", "rgb8_444_tiles.jxr", "large.jxr", "large.jxr"].map(plan);
    let launches = [1 << 30, 1].map(|budget| {
        session.set_scratch_budget(budget);
        let before = session.context().statistics().launches;
        for (image, plan) in session.decode_batch_to_host(&plans).unwrap().iter().zip(&plans) {
            assert_exact(image.as_ref().unwrap(), plan, "within a budget");
        }
        session.context().statistics().launches - before
    });
    assert_eq!(launches, [1, 4]);
}
