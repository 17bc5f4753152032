//! What is particular to JPEG XR, whose entropy coding the host undoes for a few tiles, and the device for many.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use wavelith_core::{ErrorKind, Region};

use super::*;

/// Against this many threads, the device wins with a few tiles, or with none of these tests' batches.
const FEW_THREADS: usize = 1;
const MANY_THREADS: usize = 256;
/// So many tiles are a crowd for [`FEW_THREADS`].
const CROWD: usize = 16;

/// The images, and whether the device undid the entropy coding of any.
fn decode_with(
    threads: usize,
    session: &CudaDecoderSession,
    plans: &[impl Borrow<CudaDecodePlan<'static>> + Sync],
) -> (Vec<Result<DecodedImage>>, bool) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let mut images = Vec::new();
    let stages = session.profile(|| images = pool.install(|| session.decode_batch_to_host(plans)).unwrap());
    (images, stages.unwrap().iter().any(|(name, _)| *name == "jxrTiles"))
}

fn small_fixtures() -> impl Iterator<Item = &'static (String, Vec<u8>)> {
    fixtures().iter().filter(|(name, _)| name.ends_with(".jxr") && name != "large.jxr")
}

#[test]
fn every_reduction_and_some_regions_of_every_fixture() {
    let (session, mut names, mut plans) = (session(), Vec::new(), Vec::new());
    session.set_upload_cache_budget(0);
    for (name, bytes) in small_fixtures() {
        let info = wavelith_codecs::info(&Frame::plain(bytes)).unwrap();
        let reductions = (0..=info.max_reduce).map(|reduce| DecodeOptions::new().with_reduce(reduce));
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
    for threads in [FEW_THREADS, MANY_THREADS] {
        let (images, on_device) = decode_with(threads, &session, &plans);
        assert_eq!(on_device, threads == FEW_THREADS);
        for ((image, plan), name) in images.iter().zip(&plans).zip(&names) {
            assert_exact(image.as_ref().unwrap(), plan, name);
        }
    }
}

#[test]
fn the_device_takes_a_crowd_of_the_kinds_that_it_reads_if_memory_allows() {
    let session = session();
    session.set_upload_cache_budget(0);
    let is_on_device = |name, count| decode_with(FEW_THREADS, &session, &vec![&plan(name); count]).1;
    for name in
        ["gray16_lossless.jxr", "legacy_rgb8_420.jxr", "rgb8_422.jxr", "rgb16.jxr", "rgba8_planar.jxr"]
    {
        assert!(is_on_device(name, CROWD) && !is_on_device(name, 1), "{name}");
    }
    for name in ["cmyk8.jxr", "rgba8_interleaved.jxr", "macroblock_quantisers.jxr"] {
        assert!(!is_on_device(name, CROWD), "{name}");
    }
    let (other, own) = (plan("mq-1-bit.j2k"), plan("rgb16.jxr"));
    let mixed: Vec<_> = std::iter::repeat_n(&other, 2 * CROWD).chain([&own]).collect();
    assert!(!decode_with(FEW_THREADS, &session, &mixed).1);
    session.set_scratch_budget(1 << 16);
    assert!(!is_on_device("rgb16.jxr", CROWD));
}

#[test]
fn pictures_of_many_rows_are_decoded_in_turns() {
    let (session, mut names, mut plans) = (session(), Vec::new(), Vec::new());
    let header = fixture("large.jxr").windows(7).position(|window| window == b"WMPHOTO").unwrap();
    let window = DecodeOptions::new().with_region(Region::new(137, 53, 90, 240));
    // The overlap mode sets how many rows a turn needs of the one before, and has no say in the entropy coding.
    for (overlap, options) in [(2, DecodeOptions::new()), (1, window.clone()), (2, window.with_reduce(2))] {
        let mut bytes = fixture("large.jxr").to_vec();
        bytes[header + 9] = bytes[header + 9] & !3 | overlap;
        plans.push(CudaDecodePlan::new(bytes, &options).unwrap());
        names.push(format!("overlap {overlap}, {options:?}"));
    }
    plans.extend((0..4 * CROWD).map(|_| plan("gray8_lossless.jxr")));
    let before = session.context().statistics().launches;
    let (images, on_device) = decode_with(FEW_THREADS, &session, &plans);
    assert!(on_device);
    assert_eq!(session.context().statistics().launches - before, 2 * 3);
    for (at, (image, plan)) in images.iter().zip(&plans).enumerate() {
        assert_exact(image.as_ref().unwrap(), plan, names.get(at).map_or("a short one", String::as_str));
    }
}

/// Bare codestreams, so that a cut is only found in a packet. `WAVELITH_MUTANTS` sets how many are tried.
#[test]
fn damaged_packets_give_the_verdict_of_the_cpu() {
    let (session, originals) = (session(), small_fixtures().collect::<Vec<_>>());
    let mut plans = (0..).filter_map(|seed: usize| {
        let (name, file) = originals[seed / 8 % originals.len()];
        let start = file.windows(7).position(|window| window == b"WMPHOTO").unwrap();
        let (mut bytes, random) = (file[start..].to_vec(), (seed as u32).wrapping_mul(0x9e37_79b9) as usize);
        let at = (random >> 8) % bytes.len();
        match seed / 2 % 4 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 1 << (random % 8),
            2 => bytes[at..].iter_mut().take(1 + random % 32).for_each(|byte| *byte = 0),
            _ => bytes[at..].iter_mut().for_each(|byte| *byte &= random as u8),
        }
        let options = DecodeOptions::new().with_lenient(seed % 2 == 1).with_max_bytes(1 << 18);
        Some((format!("{name}, seed {seed}"), CudaDecodePlan::new(bytes, &options).ok()?))
    });
    let mut found_by_device = BTreeSet::new();
    for _ in 0..mutant_count().div_ceil(200) {
        let (names, batch): (Vec<_>, Vec<_>) = plans.by_ref().take(200).unzip();
        for ((result, plan), name) in
            decode_with(FEW_THREADS, &session, &batch).0.iter().zip(&batch).zip(names)
        {
            let said = match (result, on_cpu(plan)) {
                (Ok(image), Ok(expected)) => {
                    assert_eq!(image.warnings().is_empty(), expected.warnings().is_empty(), "{name}");
                    assert_exact(image, plan, &name);
                    image.warnings().to_vec()
                }
                (Err(error), Err(expected)) => {
                    assert_eq!(error.kind(), expected.kind(), "{name}");
                    vec![error.to_string()]
                }
                (result, expected) => panic!("{name}: {result:?} on the GPU, and {expected:?} on the CPU"),
            };
            found_by_device.extend(said.into_iter().filter(|text| text.contains("JPEG XR")));
        }
    }
    assert_eq!(found_by_device.len(), 4, "cuts and damage, strict and lenient: {found_by_device:?}");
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
