//! Damaged images and a failing device.

use wavelith_core::{DenseCudaBatchLayout, ErrorKind};

use super::*;

/// A copy of a fixture with a few bytes changed, mostly after its headers.
fn mutated(seed: u64) -> (&'static str, Vec<u8>) {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let (name, bytes) = &fixtures()[below(fixtures().len())];
    let mut bytes = bytes.clone();
    for _ in 0..1 + below(4) {
        let first = if below(8) == 0 { 0 } else { bytes.len() / 8 };
        let at = first + below(bytes.len() - first);
        bytes[at] = [below(256) as u8, 0xff, bytes[at] ^ 1 << below(8)][below(3)];
    }
    (name, bytes)
}

/// FF and then 80 to 8F is a carry in an MQ segment. One that no encoder wrote has no defined result: it
/// depends on how far a decoder reads ahead.
fn has_new_carry(bytes: &[u8], original: &[u8]) -> bool {
    bytes
        .windows(2)
        .zip(original.windows(2))
        .any(|(new, old)| new != old && matches!(new, [0xff, 0x80..0x90]))
}

/// `WAVELITH_MUTANTS` sets how many are tried.
#[test]
fn mutated_streams_fail_or_decode_as_on_the_cpu() {
    let session = session();
    let count = mutant_count();
    let (mut tried, mut failed) = (0, 0);
    let mut plans = (0..).filter_map(|seed| {
        let (name, bytes) = mutated(seed);
        let options = DecodeOptions::new().with_lenient(seed % 2 == 1).with_max_bytes(1 << 18);
        let is_defined = !has_new_carry(&bytes, fixture(name));
        Some(((format!("{name}, seed {seed}"), is_defined), CudaDecodePlan::new(bytes, &options).ok()?))
    });
    while tried < count {
        let (names, batch): (Vec<_>, Vec<_>) = plans.by_ref().take(200.min(count - tried)).unzip();
        for (((name, is_defined), plan), result) in
            names.iter().zip(&batch).zip(session.decode_batch_to_host(&batch).unwrap())
        {
            match (result, on_cpu(plan)) {
                _ if !is_defined => {}
                (Ok(image), Ok(expected)) => {
                    assert_eq!(image.warnings().is_empty(), expected.warnings().is_empty(), "{name}");
                    assert_exact(&image, plan, name);
                }
                (Err(error), Err(expected)) => {
                    assert_eq!(error.kind(), expected.kind(), "{name}");
                    failed += 1;
                }
                (result, expected) => panic!("{name}: {result:?} on the GPU, and {expected:?} on the CPU"),
            }
        }
        tried += batch.len();
    }
    assert!(failed > 0 && failed < tried / 2, "{failed} of {tried} failed");
    let good = plan("ht-rgb.j2c");
    assert_exact(&session.decode_to_host(&good).unwrap(), &good, "afterwards");
}

/// A fixture whose last block has an impossible suffix length, which only the block decoder sees.
pub fn bad_block(name: &str) -> Vec<u8> {
    let mut bytes = fixture(name).to_vec();
    let end_marker = bytes.len() - 2;
    bytes[end_marker - 2..end_marker].fill(0);
    bytes
}

#[test]
fn a_bad_image_costs_only_its_slot() {
    let session = session();
    let (good, other) = (plan("ht-rgb.j2c"), plan("mq-16-bit.j2k"));
    let bad = CudaDecodePlan::new(bad_block("ht-rgb.j2c"), &DecodeOptions::new()).unwrap();
    let lenient =
        CudaDecodePlan::new(bad_block("ht-rgb.j2c"), &DecodeOptions::new().with_lenient(true)).unwrap();
    let destination = session
        .allocate_batch_destination(DenseCudaBatchLayout::new(good.layout().clone(), 5).unwrap())
        .unwrap();
    session.context().default_stream().memset(destination.buffer(), 0x55).unwrap();
    let batch = session
        .submit_batch_into(&[&good, &bad, &other, &lenient, &good], destination)
        .unwrap()
        .wait()
        .unwrap();

    let kinds: Vec<_> = batch
        .results()
        .iter()
        .map(|result| result.as_ref().map(Vec::len).map_err(|error| error.kind()))
        .collect();
    assert_eq!(kinds, [Ok(0), Err(ErrorKind::Corrupt), Err(ErrorKind::InvalidArgument), Ok(1), Ok(0)]);
    let (bytes, len) = (batch.buffer().to_vec().unwrap(), good.layout().byte_len());
    assert!(bytes[len..3 * len].iter().all(|&byte| byte == 0));
    for (index, plan) in [(0, &good), (3, &lenient), (4, &good)] {
        assert_exact(&session.readback_batch_image(&batch, index).unwrap(), plan, "a neighbour");
    }
    assert!(session.readback_batch_image(&batch, 1).unwrap_err().to_string().contains("HT code-block"));
    assert!(session.is_usable());
}

#[test]
fn an_error_hands_the_destination_back() {
    let session = session();
    let good = plan("ht-rgb.j2c");
    let bad = CudaDecodePlan::new(bad_block("ht-rgb.j2c"), &DecodeOptions::new()).unwrap();
    let destination = session.allocate_destination(good.layout().clone()).unwrap();
    let misfit = session.submit_into(&plan("mq-16-bit.j2k"), destination).unwrap_err();
    assert_eq!(misfit.error().kind(), ErrorKind::InvalidArgument);
    let damaged = session.submit_into(&bad, misfit.into_destination()).unwrap().wait().unwrap_err();
    assert_eq!(damaged.error().kind(), ErrorKind::Corrupt);
    let image = session.submit_into(&good, damaged.into_destination()).unwrap().wait().unwrap();
    assert_exact(&session.readback(&image).unwrap(), &good, "the third try");
}

#[test]
fn after_a_fault_every_call_says_why() {
    let Some(simulator) = cuda_sim::simulator() else { return };
    let (session, plan) = (session(), plan("mq-gray.j2k"));
    let (image, pending) = (session.submit(&plan).unwrap().wait().unwrap(), session.submit(&plan).unwrap());
    simulator.fail_call(1, cuda_sim::ILLEGAL_ADDRESS);
    let first = pending.wait().unwrap_err();
    assert!(!session.is_usable());
    let later = [
        session.submit_batch(&[&plan]).unwrap_err(),
        session.readback(&image).unwrap_err(),
        session.allocate_destination(plan.layout().clone()).unwrap_err(),
    ];
    for error in later.iter().chain([&first]) {
        assert_eq!(error.kind(), ErrorKind::Device);
        assert!(error.to_string().contains("illegal memory access"), "{error}");
    }
}

#[test]
fn any_failed_driver_call_leaves_the_session_usable() {
    let Some(simulator) = cuda_sim::simulator() else { return };
    let plans = [plan("mq-1-bit.j2k")];
    let run = |session: &CudaDecoderSession| {
        session.readback_batch_image(&session.submit_dense_batch(&plans)?.wait()?, 0)
    };
    let counted = session();
    let calls = simulator.calls(|| drop(run(&counted))).len();
    drop(counted);
    for (number, status) in (1..=calls).zip([cuda_sim::UNKNOWN, cuda_sim::OUT_OF_MEMORY].into_iter().cycle())
    {
        let session = session();
        simulator.fail_call(number, status);
        let first = run(&session);
        simulator.fail_call(0, 0);
        first
            .iter()
            .chain([&run(&session).unwrap()])
            .for_each(|image| assert_exact(image, &plans[0], "after a failure"));
    }
    drop(plans);
    assert_eq!(simulator.live_resources(), 0);
}

#[test]
fn too_little_device_memory_is_an_error() {
    let Some(simulator) = cuda_sim::simulator() else { return };
    let (session, plan) = (session(), plan("mq-rgb.j2k"));
    // The limit is on one thread's allocations, so that thread must do all the staging.
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        simulator.limit_memory(1 << 16);
        assert_eq!(session.submit_batch(&[&plan; 40]).unwrap_err().kind(), ErrorKind::OutOfMemory);
        simulator.limit_memory(usize::MAX);
        assert_exact(&session.decode_to_host(&plan).unwrap(), &plan, "with memory again");
    });
}
