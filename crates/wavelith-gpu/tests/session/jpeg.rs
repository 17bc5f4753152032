//! What is particular to JPEG. The tests of all fixtures, and of their mutants, include it too.

use wavelith_core::colour::DeclaredColour;
use wavelith_core::{ErrorKind, Region, SampleType};

use super::*;

fn all() -> impl Iterator<Item = &'static (String, Vec<u8>)> {
    fixtures().iter().filter(|(name, _)| name.ends_with(".jpg"))
}

/// Decodes a batch, and checks that each image fails or decodes as on the CPU. Returns how many failed.
fn compare(session: &CudaDecoderSession, named: &[(String, CudaDecodePlan)]) -> usize {
    let plans: Vec<_> = named.iter().map(|(_, plan)| plan).collect();
    let mut failed = 0;
    for ((name, plan), result) in named.iter().zip(session.decode_batch_to_host(&plans).unwrap()) {
        match (result, on_cpu(plan)) {
            (Ok(image), Ok(expected)) if image.warnings().len() == expected.warnings().len() => {
                if image.as_bytes() != expected.as_bytes() {
                    assert_exact(&image, plan, name);
                }
            }
            (Err(error), Err(expected)) if error.kind() == expected.kind() => failed += 1,
            (result, expected) => panic!("{name}: {result:?} on the GPU, and {expected:?} on the CPU"),
        }
    }
    failed
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// Any reduction, and half the time a region.
    fn options(&mut self, bytes: &[u8]) -> DecodeOptions {
        let options = DecodeOptions::new()
            .with_reduce(self.below(7).saturating_sub(3) as u8)
            .with_raw(self.below(8) == 0);
        let Ok(info) = wavelith_codecs::info(&Frame::plain(bytes)) else { return options };
        let [(x, width), (y, height)] = [info.width, info.height].map(|side| {
            let start = self.below(side as usize) as u32;
            (start, 1 + self.below((side - start) as usize) as u32)
        });
        if self.below(2) == 0 { options } else { options.with_region(Region::new(x, y, width, height)) }
    }
}

/// Where the first scan's coded bytes start.
fn scan_start(bytes: &[u8]) -> usize {
    let marker = bytes.windows(2).position(|pair| pair == [0xFF, 0xDA]).unwrap();
    marker + 2 + usize::from(bytes[marker + 3])
}

/// Whether the kernels decode a plan's entropy. If they do not, one launch copies what the host decoded.
fn takes_kernels(session: &CudaDecoderSession, plan: &CudaDecodePlan) -> bool {
    let before = session.context().statistics().launches;
    session.decode_to_host(plan).unwrap();
    session.context().statistics().launches - before > 2
}

#[test]
fn the_usual_kinds_are_decoded_by_kernels() {
    let session = session();
    for (name, bytes) in all() {
        let is_rare = name.starts_with("progressive")
            || name.starts_with("scans")
            || if name.starts_with("lossless") {
                !name.starts_with("lossless_1")
            } else {
                name.ends_with("_12.jpg")
            };
        for lenient in [false, true] {
            let plan = CudaDecodePlan::new(bytes, &DecodeOptions::new().with_lenient(lenient)).unwrap();
            assert_eq!(takes_kernels(&session, &plan), !is_rare, "{name}");
        }
    }
}

#[test]
fn reductions_and_regions_of_every_fixture() {
    let mut random = Random(1);
    let mut named = Vec::new();
    for (name, bytes) in all() {
        let reductions = (1..=3).map(|reduce| DecodeOptions::new().with_reduce(reduce));
        for options in reductions.chain((0..6).map(|_| random.options(bytes))) {
            let planned = CudaDecodePlan::new(bytes, &options).ok();
            named.extend(planned.map(|plan| (format!("{name} {options:?}"), plan)));
        }
    }
    assert!(named.len() > 7 * all().count());
    assert_eq!(compare(&session(), &named), 0);
}

/// A fixture as a container may hold it: with its tables in a stream of their own.
fn abbreviated(name: &str) -> Frame<'static> {
    let mut rest = &fixture(name)[2..];
    let mut image = vec![0xFF, 0xD8];
    let mut tables = image.clone();
    while let &[0xFF, marker, high, low, ..] = rest
        && marker != 0xDA
    {
        let segment = rest.split_off(..2 + usize::from(u16::from_be_bytes([high, low]))).unwrap();
        if matches!(marker, 0xC4 | 0xDB) { &mut tables } else { &mut image }.extend(segment);
    }
    let mut frame = Frame::plain([&image, rest].concat());
    frame.coding.tables = Some(tables.into());
    frame
}

#[test]
fn a_container_can_hold_the_tables_and_declare_colours_and_signs() {
    let cases = [
        ("ycc_420.jpg", DeclaredColour::NotStated, None),
        ("quality_2.jpg", DeclaredColour::NotStated, None),
        ("ycc_444.jpg", DeclaredColour::Rgb, None),
        ("rgb.jpg", DeclaredColour::Ycc, None),
        ("gray.jpg", DeclaredColour::NotStated, Some(SampleType::I8)),
        ("lossless_1_12.jpg", DeclaredColour::NotStated, Some(SampleType::I16)),
        ("lossless_1_16.jpg", DeclaredColour::NotStated, Some(SampleType::I16)),
        ("lossless_1_rgb.jpg", DeclaredColour::Ycc, None),
    ];
    let named = cases.map(|(name, colour, sample_type)| {
        let mut frame = abbreviated(name);
        frame.coding.declared.colour = colour;
        frame.coding.declared.sample_type = sample_type;
        let plan = wavelith_codecs::Plan::new(frame, &DecodeOptions::new()).unwrap();
        (name.to_owned(), wavelith_gpu::plan::wrap(plan))
    });
    assert_eq!(compare(&session(), &named), 0);
}

#[test]
fn the_launches_do_not_grow_with_the_batch() {
    let session = session();
    let plans = ["ycc_420.jpg", "restarts_422.jpg", "gray.jpg", "lossless_1_16.jpg"].map(plan);
    let launches = [1, 10].map(|copies| {
        let before = session.context().statistics().launches;
        let batch: Vec<_> = plans.iter().cycle().take(plans.len() * copies).collect();
        for (image, plan) in session.decode_batch_to_host(&batch).unwrap().iter().zip(batch) {
            assert_exact(image.as_ref().unwrap(), plan, "staged or cached");
        }
        session.context().statistics().launches - before
    });
    assert_eq!(launches, [9, 9]);
}

/// A fixture with another height, and the scan that `edit` makes of its own.
fn rebuilt(name: &str, height: u16, edit: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let bytes = fixture(name);
    let (header, scan) = bytes[..bytes.len() - 2].split_at(scan_start(bytes));
    let frame = header.windows(2).position(|pair| matches!(pair, [0xFF, 0xC0 | 0xC3])).unwrap();
    [&header[..frame + 5], &height.to_be_bytes(), &header[frame + 7..], &edit(scan)].concat()
}

/// Scans of several segments, which the fixtures are too small for.
#[test]
fn long_scans_of_flat_repeating_and_restarting_data() {
    // With the standard tables, these 32 bits are a flat MCU of 4:2:0.
    let flat = |units: usize| [0x28, 0xA2, 0x8A, 0x00].repeat(units);
    // Here each block of luma has two AC coefficients, so no flat pattern shows the phase.
    let stripes = |units: usize| [0x09, 0xA0, 0x9A, 0x09, 0xA0, 0x9A, 0x00].repeat(units);
    let restarting = |scan: &[u8]| {
        let is_marker = |at: usize| matches!(scan[at..], [0xFF, 0xD0..=0xD7, ..]);
        let first = &scan[..(0..scan.len()).find(|&at| is_marker(at)).unwrap()];
        (0..400).flat_map(|interval| [first, &[0xFF, 0xD0 + (interval % 8) as u8]].concat()).collect()
    };
    let mut random = Random(2);
    // Any bits without five ones in a row are short code words.
    let noise = (0..150_000).map(|_| random.below(256) as u8 & 0x77).collect();
    let files = [
        ("flat", rebuilt("large_420.jpg", 8000, |_| flat(12_500))),
        ("stripes", rebuilt("large_420.jpg", 8000, |_| stripes(12_500))),
        ("restarts", rebuilt("large_restarts.jpg", 6400, restarting)),
        ("lossless", rebuilt("lossless_1_12.jpg", 1000, |_| noise)),
    ];
    let mut named = Vec::new();
    for (name, bytes) in &files {
        let region = DecodeOptions::new().with_region(Region::new(33, 901, 50, 70));
        for options in [DecodeOptions::new().with_reduce(if *name == "lossless" { 0 } else { 2 }), region] {
            named.push((format!("{name} {options:?}"), CudaDecodePlan::new(bytes, &options).unwrap()));
        }
    }
    let session = session();
    cuda_sim::in_both_orders(|| assert_eq!(compare(&session, &named), 0));
}

/// Every difference has three bits and any bits are valid, so no wrong guess is ever corrected.
#[test]
fn a_lossless_scan_that_never_falls_into_step() {
    let mut random = Random(4);
    let mut coded =
        |rows: usize| (0..rows * 512 * 3 / 8).map(|_| random.below(255) as u8).collect::<Vec<_>>();
    let frame = [0xFF, 0xD8, 0xFF, 0xC3, 0, 11, 16, 1, 0x90, 2, 0, 1, 1, 0x11, 0];
    let table = [&[0xFF, 0xC4, 0, 21, 0, 2][..], &[0; 15], &[2, 2]].concat();
    let scan = [0xFF, 0xDA, 0, 8, 1, 1, 0, 1, 0, 0];
    let restart_after_250_rows_of_256 = [0xFF, 0xDD, 0, 4, 0xFA, 0];
    let mut narrow = frame;
    narrow[9] = 1;
    let files = [
        [&frame[..], &table, &scan, &coded(400)].concat(),
        [&narrow[..], &table, &restart_after_250_rows_of_256, &scan, &coded(125), &[0xFF, 0xD0], &coded(75)]
            .concat(),
    ];
    let named = files
        .map(|bytes| ("three bits".to_owned(), CudaDecodePlan::new(bytes, &DecodeOptions::new()).unwrap()));
    assert_eq!(compare(&session(), &named), 0);
}

#[test]
fn damage_is_named_and_costs_only_its_image() {
    let session = session();
    let second_restart = |scan: &[u8]| scan.windows(2).position(|pair| pair == [0xFF, 0xD1]).unwrap();
    let cases = [
        (
            rebuilt("large_420.jpg", 290, |scan| scan[..scan.len() - 5].to_vec()),
            ErrorKind::Truncated,
            "ends early",
        ),
        (
            rebuilt("lossless_1_12.jpg", 64, |scan| scan[..scan.len() - 2].to_vec()),
            ErrorKind::Truncated,
            "ends early",
        ),
        (
            rebuilt("restarts_420.jpg", 70, |scan| scan[..second_restart(scan)].to_vec()),
            ErrorKind::Truncated,
            "where a restart marker",
        ),
        (
            rebuilt("restarts_420.jpg", 70, |scan| {
                [&scan[..second_restart(scan)], &scan[second_restart(scan) + 2..]].concat()
            }),
            ErrorKind::Corrupt,
            "out of turn",
        ),
        (
            rebuilt("large_420.jpg", 290, |scan| [&[0xFF, 0x00, 0xFF, 0x00], scan].concat()),
            ErrorKind::Corrupt,
            "invalid Huffman code",
        ),
    ];
    for (bytes, kind, cause) in cases {
        let [strict, lenient] = [false, true]
            .map(|lenient| CudaDecodePlan::new(&bytes, &DecodeOptions::new().with_lenient(lenient)).unwrap());
        let good = plan("large_420.jpg");
        let [failed, warned, sound] =
            session.decode_batch_to_host(&[&strict, &lenient, &good]).unwrap().try_into().unwrap();
        let error = failed.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        assert_eq!(on_cpu(&strict).unwrap_err().kind(), kind, "{cause}");
        let warned = warned.unwrap();
        assert!(!warned.warnings().is_empty());
        assert_exact(&warned, &lenient, cause);
        assert_exact(&sound.unwrap(), &good, cause);
    }
}

/// A copy with a few changes, mostly to the scan: bytes changed, added or removed, markers, or a cut.
fn mutated(random: &mut Random, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..1 + random.below(2) {
        let first = if random.below(6) == 0 { 2 } else { scan_start(original) };
        let at = (first + random.below(original.len() - first)).min(bytes.len() - 1);
        match random.below(12) {
            0 => bytes.truncate(at.max(2)),
            1 => drop(bytes.remove(at)),
            2 => bytes.insert(at, random.below(256) as u8),
            3 => drop(
                bytes.splice(at..at, [0xFF, [0x00, 0xFF, 0xD0 + random.below(10) as u8][random.below(3)]]),
            ),
            4 | 5 => bytes[at] = random.below(256) as u8,
            _ => bytes[at] ^= 1 << random.below(8),
        }
    }
    bytes
}

/// `WAVELITH_MUTANTS` sets how many are tried.
#[test]
fn mutants_get_the_verdict_and_the_samples_of_the_cpu() {
    let session = session();
    let originals: Vec<_> = all().filter(|(name, _)| takes_kernels(&session, &plan(name))).collect();
    let mut random = Random(3);
    let mut mutants = (0..).filter_map(|number| {
        let (name, bytes) = originals[random.below(originals.len())];
        let bytes = mutated(&mut random, bytes);
        let options = random.options(&bytes).with_max_bytes(1 << 20).with_lenient(number % 3 == 0);
        Some((format!("{name}, mutant {number}, {options:?}"), CudaDecodePlan::new(bytes, &options).ok()?))
    });
    let count = mutant_count();
    let batches =
        (0..count).step_by(200).map(|done| mutants.by_ref().take(200.min(count - done)).collect::<Vec<_>>());
    let failed: usize = batches.map(|batch| compare(&session, &batch)).sum();
    assert!(failed > count / 10 && failed < count * 9 / 10, "{failed} of {count} failed");
}
