//! Budgets, reuse and the upload cache.

use std::thread::sleep;
use std::time::Duration;

use wavelith_core::DenseCudaBatchLayout;
use wavelith_gpu::CudaBatchDestination;

use super::*;

#[test]
fn a_warm_session_allocates_nothing() {
    let session = session();
    let round = || {
        let plans = ["mq-rgb.j2k", "ht-rgb.j2c", "palette.jp2"].map(plan);
        session.decode_batch_to_host(&plans).unwrap().into_iter().for_each(|image| drop(image.unwrap()));
        let statistics = session.context().statistics();
        (statistics.device_allocations, session.buffer_pool_diagnostics().misses, session.scratch_bytes())
    };
    let warm = (round(), round()).1;
    assert!((0..5).all(|_| round() == warm));
    assert!(session.buffer_pool_diagnostics().hits >= 5);
}

#[test]
fn launches_do_not_grow_with_the_batch() {
    let session = session();
    let plans = ["mq-gray.j2k", "ht-gray.j2c", "sycc-420.jp2"].map(plan);
    let launches = |copies: usize| {
        let before = session.context().statistics().launches;
        session
            .submit_batch(&plans.iter().cycle().take(3 * copies).collect::<Vec<_>>())
            .unwrap()
            .wait()
            .unwrap();
        session.context().statistics().launches - before
    };
    assert_eq!(launches(1), launches(20));
}

#[test]
fn a_batch_over_the_scratch_budget_is_split() {
    let session = session();
    let (small, large) = (plan("ht-rgb.j2c"), plan("ht-gray.j2c"));
    session.decode_to_host(&large).unwrap();
    let (one, launches) = (session.scratch_bytes(), session.context().statistics().launches);
    for budget in [16 * one, 2 * one, 1] {
        session.set_scratch_budget(budget);
        let plans: Vec<_> = [&small, &large, &large].into_iter().cycle().take(30).collect();
        for (image, plan) in session.decode_batch_to_host(&plans).unwrap().iter().zip(plans) {
            assert_exact(image.as_ref().unwrap(), plan, "a split batch");
        }
        assert!(
            session.scratch_bytes() <= budget.max(one),
            "{} for a budget of {budget}",
            session.scratch_bytes()
        );
    }
    assert!(session.context().statistics().launches > 30 * launches);
}

#[test]
fn a_plan_is_uploaded_once() {
    let session = session();
    let plans = ["mq-rgb.j2k", "ht-magref.j2c", "palette.jp2"].map(plan);
    session.submit_batch(&plans).unwrap().wait().unwrap();
    let first = session.upload_cache_diagnostics();
    assert_eq!((first.entries, first.hits, first.misses), (3, 0, 3));
    assert!(first.uploaded_bytes > 0 && first.bytes as u64 >= first.uploaded_bytes);

    let fresh = plan("mq-bypass.j2k");
    for batch in [&[&plans[2], &plans[0]][..], &[&plans[1], &fresh, &plans[2]]] {
        assert_eq!(session.upload_cache_diagnostics().uploaded_bytes, first.uploaded_bytes);
        for (image, plan) in session.decode_batch_to_host(batch).unwrap().iter().zip(batch) {
            assert_exact(image.as_ref().unwrap(), plan, "from the cache");
        }
    }
    let second = session.upload_cache_diagnostics();
    assert_eq!((second.entries, second.hits, second.misses, second.evictions), (4, 4, 4, 0));
    drop((plans, fresh));
    let last = session.upload_cache_diagnostics();
    assert_eq!((last.entries, last.bytes, session.buffer_pool_diagnostics().leased_bytes), (0, 0, 0));
}

#[test]
fn the_least_recently_used_plan_goes_first() {
    let session = session();
    let [first, second, third] = [(); 3].map(|()| plan("ht-gray.j2c"));
    let hits = |plan| {
        let before = session.upload_cache_diagnostics().hits;
        assert_exact(&session.decode_to_host(plan).unwrap(), plan, "cached or not");
        session.upload_cache_diagnostics().hits > before
    };
    assert!(!hits(&first));
    let budget = 2 * session.upload_cache_diagnostics().bytes;
    session.set_upload_cache_budget(budget);
    assert_eq!([&second, &first, &third, &first, &second].map(hits), [false, true, false, true, false]);
    let diagnostics = session.upload_cache_diagnostics();
    assert_eq!((diagnostics.entries, diagnostics.bytes, diagnostics.evictions), (2, budget, 2));
}

/// On a GPU the batch is full. The simulator gets a few images far apart, to spare its time and memory.
#[test]
fn a_dense_batch_can_pass_4_gib() {
    let session = session();
    let bytes =
        std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/sample.jp2")).unwrap();
    let layout = if cuda_sim::select() == cuda_sim::Backend::Gpu {
        let plan = CudaDecodePlan::new(
            &bytes,
            &DecodeOptions::new().with_sample_type(wavelith_core::SampleType::F32),
        )
        .unwrap();
        (DenseCudaBatchLayout::new(plan.layout().clone(), (9 << 29) / plan.layout().byte_len()), plan)
    } else {
        let plan = plan("ht-rgb.j2c");
        (DenseCudaBatchLayout::with_stride(plan.layout().clone(), 3, (1 << 31) + 4096), plan)
    };
    let (layout, plan) = (layout.0.unwrap(), layout.1);
    let count = layout.count();
    assert!(layout.byte_len() > 1 << 32);
    let destination = session.allocate_batch_destination(layout).unwrap();
    let batch = session.submit_batch_into(&vec![&plan; count], destination).unwrap().wait().unwrap();
    for index in [0, count / 2, count - 1] {
        assert_exact(&session.readback_batch_image(&batch, index).unwrap(), &plan, "a large batch");
    }
}

#[test]
fn kernels_stay_loaded_until_the_last_session_of_a_context_goes() {
    let Some(sim) = cuda_sim::simulator() else { return };
    let unused = session();
    let used = CudaDecoderSession::from_context(unused.context()).unwrap();
    used.decode_to_host(&plan("ht-gray.j2c")).unwrap();
    assert!(!sim.calls(|| drop(used)).contains(&"cuCtxSynchronize"), "that would ruin a capture");
    assert!(sim.calls(|| drop(unused)).contains(&"cuModuleUnload"));
}

#[test]
fn a_codecs_kernels_are_loaded_on_first_use() {
    let Some(sim) = cuda_sim::simulator() else { return };
    let alone = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    alone.install(|| {
        let loads = |calls: Vec<&str>| calls.iter().filter(|&&call| call == "cuModuleLoadDataEx").count();
        let mut made = None;
        assert_eq!(loads(sim.calls(|| made = Some(session()))), 1, "the kernels that all codecs share");
        let session = made.unwrap();
        let jxr = &fixtures().iter().find(|(name, _)| name.ends_with(".jxr")).unwrap().0;
        let decode = |name| loads(sim.calls(|| drop(session.decode_to_host(&plan(name)).unwrap())));
        assert_eq!(
            [jxr, jxr, "ht-gray.j2c", "ht-gray.j2c"].map(|name| decode(name) > 0),
            [true, false, true, false]
        );
    });
}

/// Decodes many copies of a plan into `out`, and checks some.
fn fill(session: &CudaDecoderSession, out: &CudaBatchDestination) -> Result<()> {
    let plans: Vec<_> = (0..out.layout().count()).map(|_| plan("ht-gray.j2c")).collect();
    let batch = session.submit_batch_into(&plans, out.clone())?.wait()?.check()?;
    for index in (0..plans.len()).step_by(7) {
        assert_exact(&session.readback_batch_image(&batch, index)?, &plans[0], "within memory");
    }
    Ok(())
}

/// Memory of the caller's own for a batch.
fn own_destination(session: &CudaDecoderSession, count: usize) -> CudaBatchDestination {
    let layout = DenseCudaBatchLayout::new(plan("ht-gray.j2c").layout().clone(), count).unwrap();
    CudaBatchDestination::new(session.context().allocate(layout.byte_len()).unwrap(), layout).unwrap()
}

#[test]
fn a_batch_is_split_to_fit_the_free_memory_or_the_budget() {
    const ROOM: usize = 1 << 20;
    let Some(sim) = cuda_sim::simulator() else { return };
    let two = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let session = session();
    let (context, out) = (session.context(), own_destination(&session, 200));
    let (raw, fill) = (context.as_raw().addr(), || two.install(|| fill(&session, &out)));
    fill().unwrap();
    assert!(session.scratch_bytes() > 4 * ROOM, "{}", session.scratch_bytes());

    session.trim();
    sim.leave_free(raw, 1000);
    assert_eq!(fill().unwrap_err().kind(), wavelith_core::ErrorKind::OutOfMemory);
    sim.leave_free(raw, ROOM);
    fill().unwrap();
    sim.leave_free(raw, usize::MAX);
    fill().unwrap();
    assert!(session.scratch_bytes() > 4 * ROOM, "the waves grow again once there is room");

    session.set_memory_budget(2 * ROOM);
    fill().unwrap();
    assert!((1..=2 * ROOM).contains(&session.held_bytes()), "{}", session.held_bytes());
}

#[test]
fn memory_is_freed_on_request_and_when_it_lies_idle() {
    let session = session();
    session.set_idle_timeout(Duration::MAX);
    let cached = plan("ht-gray.j2c");
    let kept = session.submit(&cached).unwrap().wait().unwrap();
    fill(&session, &own_destination(&session, 8)).unwrap();
    assert!(
        session.held_bytes() > session.scratch_bytes() && session.upload_cache_diagnostics().entries == 1
    );
    session.trim();
    assert_eq!(session.held_bytes(), 0);
    assert_exact(&session.readback(&kept).unwrap(), &cached, "a result outlives a trim");

    let becomes_empty = || (0..3000).any(|_| (sleep(Duration::from_millis(10)), session.held_bytes()).1 == 0);
    fill(&session, &own_destination(&session, 8)).unwrap();
    assert!(session.held_bytes() > 0);
    session.set_idle_timeout(Duration::from_millis(5));
    assert!(becomes_empty());
    drop(kept);
    assert!(becomes_empty(), "a result that is dropped later is freed too");
}
