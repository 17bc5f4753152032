//! Buffers, pools and copies.

use wavelith_cuda::*;

use crate::common::{Rig, refused};

const MIB: usize = 1 << 20;

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i ^ i >> 8 ^ i >> 19) as u8).collect()
}

#[test]
fn data_of_any_size_makes_the_round_trip() -> Result<()> {
    let context = Rig::new()?.context;
    for len in [0, 1, 4097, 2 * MIB, 2 * MIB + 1, 21 * MIB + 3] {
        let data = pattern(len);
        assert!(
            context.upload(&data)?.to_vec()? == data && context.upload_pinned(&data)?.to_vec()? == data,
            "{len}"
        );
    }
    for buffer in [context.upload_f32(&[1.5, -2.0])?, context.upload_f32_pinned(&[1.5, -2.0])?] {
        assert_eq!(buffer.cast::<f32>()?.to_vec()?, [1.5, -2.0]);
    }
    Ok(())
}

#[test]
fn sizes_ranges_and_casts_are_checked() -> Result<()> {
    let context = Rig::new()?.context;
    let (stream, buffer) = (context.default_stream(), context.upload(&[0, 1, 2, 3, 4, 5, 6, 7])?);
    assert_eq!(buffer.slice(2..)?.slice(1..=2)?.to_vec()?, [3, 4]);
    refused(buffer.slice(4..9), "4..9 is not within a buffer of 8");
    refused(buffer.slice(..=usize::MAX), "is not within");
    refused(buffer.slice(1..5)?.cast::<u32>(), "no array of u32");
    refused(buffer.slice(..6)?.cast::<u32>(), "no array of u32");
    refused(buffer.copy_from_host(&[0; 9]), "cannot copy 9 elements to a place for 8");
    refused(buffer.copy_to_host(&mut [0; 9]), "cannot copy 8 elements to a place for 9");
    refused(stream.upload_with(&buffer, usize::MAX, 2, |_| ()), "do not fit");
    refused(stream.copy(&buffer.slice(..4)?, &buffer.slice(3..7)?), "overlap");
    stream.copy(&buffer.slice(..4)?, &buffer.slice(4..)?)?;
    stream.memset(&buffer.slice(7..)?, 9)?;
    assert_eq!(buffer.to_vec()?, [4, 5, 6, 7, 4, 5, 6, 9]);
    Ok(())
}

#[test]
fn new_memory_is_never_uninitialised() -> Result<()> {
    let context = Rig::new()?.context;
    assert_eq!(*context.allocate_pinned::<u32>(1000)?, [0; 1000]);
    let buffer = context.allocate(1000)?;
    assert_eq!(buffer.to_vec()?, [0; 1000]);
    assert!(
        context
            .default_stream()
            .upload_with(&buffer, 0, 1000, |staged| staged.iter().all(|&byte| byte == 0))?
    );
    Ok(())
}

#[test]
fn host_memory_that_a_copy_still_uses_is_not_handed_out() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u8>(4 * 4096)?;
    rig.delay(&stream, 5000)?;
    for (index, value) in (0..4).zip(1..) {
        let part = buffer.slice(index * 4096..(index + 1) * 4096)?;
        let mut host = rig.context.allocate_pinned::<u8>(4096)?;
        host.fill(value);
        if index % 2 == 0 { drop(stream.upload_pinned(&part, host)?) } else { stream.upload(&part, &host)? }
    }
    let transfer = stream.download_async(&buffer)?;
    // Moving the event that it lends out must not release the transfer early.
    transfer.event().record(&Stream::new(&rig.context)?)?;
    assert!(transfer.wait()?.chunks(4096).zip(1..).all(|(part, value)| part == [value; 4096]));
    Ok(())
}

#[test]
fn threads_fill_one_buffer_in_place_and_allocate_nothing_once_warm() -> Result<()> {
    const PIECE: usize = 300_000;
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let data = pattern(16 * PIECE);
    let buffer = stream.allocate::<u8>(data.len())?;
    let all_filling = std::sync::Barrier::new(16);
    let upload = |index: usize| {
        stream.upload_with(&buffer, index * PIECE, PIECE, |staged| {
            all_filling.wait();
            staged.copy_from_slice(&data[index * PIECE..][..PIECE]);
        })
    };
    let mut allocations = Vec::new();
    for _ in 0..6 {
        stream.memset(&buffer, 0)?;
        std::thread::scope(|scope| {
            (0..16).for_each(|index| drop(scope.spawn(move || upload(index).unwrap())))
        });
        assert!(buffer.to_vec()? == data);
        allocations.push(rig.context.statistics().pinned_allocations);
    }
    assert_eq!(allocations[0], allocations[5]);
    Ok(())
}

#[test]
fn a_pooled_buffer_is_reused_at_once_and_in_order() -> Result<()> {
    let rig = Rig::new()?;
    let ([old, new], pool) = (rig.streams(), rig.context.buffer_pool());
    let (first, result) = (pool.take(1024)?.cast::<u32>()?, old.allocate::<u32>(256)?);
    let address = first.device_ptr();
    rig.fill(&old, &first, 1)?;
    rig.delay(&old, 5000)?;
    old.copy(&result, &first)?;
    drop(first);
    let second = pool.take(1000)?.cast::<u32>()?;
    assert_eq!((second.device_ptr(), second.len()), (address, 250));
    rig.fill(&new, &second, 2)?;
    new.synchronize()?;
    assert_eq!(result.to_vec()?, [1; 256]);
    if let cuda_sim::Backend::Simulator = cuda_sim::select() {
        drop(second);
        assert_eq!(cuda_sim::simulator().unwrap().calls(|| drop(pool.take(1024).unwrap())), [""; 0]);
    }
    Ok(())
}

#[test]
fn pools_choose_by_their_fit_and_bound_waste() -> Result<()> {
    let rig = Rig::new()?;
    for (pool, expected) in [(rig.context.buffer_pool(), 1), (rig.context.best_fit_buffer_pool(), 0)] {
        let buffers = [pool.take(MIB)?, pool.take(3 * MIB / 2)?, pool.take(4 * MIB)?];
        let addresses = buffers.each_ref().map(CudaBuffer::device_ptr);
        drop(buffers);
        assert_eq!(pool.take(MIB - 5)?.device_ptr(), addresses[expected]);
        assert!(!addresses.contains(&pool.take(MIB / 4)?.device_ptr()));
        let seen = pool.diagnostics();
        assert_eq!((seen.hits, seen.misses, seen.retained_buffers, seen.leased_bytes), (1, 4, 4, 0));
        assert_eq!((seen.retained_bytes, seen.high_water_bytes), (27 * MIB / 4, 27 * MIB / 4));
    }
    Ok(())
}

#[test]
fn a_stream_is_given_the_buffer_that_it_need_not_wait_for() -> Result<()> {
    let rig = Rig::new()?;
    let (streams, pool) = (rig.streams::<2>(), rig.context.buffer_pool());
    let take =
        |stream| pool.take_for(stream, 4096).and_then(|buffer| stream.memset(&buffer, 0).map(|()| buffer));
    drop([take(&streams[0])?, take(&streams[1])?]);
    streams.iter().cycle().take(10).try_for_each(|stream| take(stream).map(drop))?;
    assert_eq!((rig.context.statistics().stream_waits, pool.diagnostics().misses), (0, 2));
    Ok(())
}

#[test]
fn a_pool_keeps_within_its_cap() -> Result<()> {
    let pool = Rig::new()?.context.buffer_pool();
    pool.set_max_retained_bytes(2 * MIB);
    drop([pool.take(MIB)?, pool.take(MIB)?, pool.take(MIB)?, pool.take(3 * MIB)?]);
    let seen = pool.diagnostics();
    assert_eq!((seen.retained_bytes, seen.evictions, seen.high_water_bytes), (2 * MIB, 2, 6 * MIB));
    pool.trim();
    assert_eq!((pool.diagnostics().retained_buffers, pool.diagnostics().evictions), (0, 4));
    let orphan = pool.take(8)?;
    drop(pool);
    orphan.copy_from_host(&[1; 8])?;
    assert_eq!(orphan.to_vec()?, [1; 8]);
    Ok(())
}

#[test]
fn running_out_of_memory_is_recoverable() -> Result<()> {
    let context = Rig::new()?.context;
    let pool = context.buffer_pool();
    for len in [2 * context.device().total_memory()?, usize::MAX] {
        assert!(
            context.allocate(len).unwrap_err().is_out_of_memory()
                && pool.take(len).unwrap_err().is_out_of_memory()
        );
    }
    assert!(context.default_stream().allocate::<u64>(usize::MAX / 2).unwrap_err().is_out_of_memory());
    assert_eq!(context.upload(&[1])?.to_vec()?, [1]);
    Ok(())
}

#[test]
fn every_pool_is_trimmed_before_an_allocation_fails() -> Result<()> {
    let Some(sim) = cuda_sim::simulator() else { return Ok(()) };
    let context = Rig::new()?.context;
    let (first, second) = (context.buffer_pool(), context.best_fit_buffer_pool());
    sim.limit_memory(4 * MIB + 1);
    context.default_stream().memset(&first.take(3 * MIB)?, 1)?;
    // It fits only unrounded.
    let large = second.take(4 * MIB + 1)?;
    assert_eq!(first.diagnostics().evictions, 1);
    assert!(first.take(MIB).unwrap_err().is_out_of_memory());
    drop(large);
    assert_eq!(context.allocate(MIB)?.len(), MIB);
    sim.limit_memory(usize::MAX);
    Ok(())
}
