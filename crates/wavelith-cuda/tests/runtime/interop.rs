//! Foreign streams, memory and contexts, and DLPack.

use std::ptr::NonNull;
use std::sync::Arc;

use wavelith_cuda::dlpack::{self, DLManagedTensor, DLManagedTensorVersioned, DataType, Owned, Tensor};
use wavelith_cuda::*;

use crate::common::{Rig, Target, mixed, refused};

/// Writes `count` words as another library would: unknown to the runtime, and late.
fn foreign_fill(rig: &Rig, stream: &Stream, address: u64, count: u32, value: u32) -> Result<()> {
    rig.delay(stream, 5000)?;
    stream.launch(&rig.fill, &CudaLaunchConfig::new(1, 64), (Target { address, count, value }, &[]))
}

#[test]
fn borrowed_memory_is_ordered_and_its_owner_outlives_the_work() -> Result<()> {
    let rig = Rig::new()?;
    let [theirs, ours] = rig.streams();
    let owner = Arc::new(theirs.allocate::<u32>(8)?);
    let (address, watch, result) = (owner.device_ptr(), Arc::downgrade(&owner), ours.allocate::<u32>(8)?);
    foreign_fill(&rig, &theirs, address, 8, 4)?;
    // SAFETY: the owners keep both valid, and nothing else uses them from here on.
    let borrowed = unsafe {
        CudaBuffer::<u32>::from_raw(
            &Stream::from_raw(&rig.context, theirs.as_raw(), theirs)?,
            address,
            8,
            owner,
        )?
    };
    rig.mix(&ours, &result, &borrowed, 1)?;
    assert!(watch.upgrade().is_some());
    drop(borrowed);
    assert!(watch.upgrade().is_none());
    assert_eq!(result.to_vec()?, [mixed(0, 4, 1); 8]);
    Ok(())
}

#[test]
fn foreign_work_is_ordered_by_its_declared_accesses() -> Result<()> {
    let rig = Rig::new()?;
    let [a, b] = rig.streams();
    let buffer = a.allocate_from(&[1u32; 8])?;
    b.with_raw(&[buffer.write_access()], |_| foreign_fill(&rig, &b, buffer.device_ptr(), 4, 2))??;
    assert_eq!(buffer.to_vec()?, [2, 2, 2, 2, 1, 1, 1, 1]);
    Ok(())
}

#[test]
fn a_borrowed_context_works_and_is_left_alive() -> Result<()> {
    let (rig, other) = (Rig::new()?, Rig::new()?);
    // SAFETY: the rigs outlive the borrows.
    unsafe {
        let borrowed = CudaContext::from_raw(rig.context.as_raw(), ())?;
        assert_eq!((borrowed.upload(&[1])?.to_vec()?, &borrowed), (vec![1], &rig.context));
        refused(Stream::from_raw(&borrowed, other.context.default_stream().as_raw(), ()), "another context");
    }
    assert_eq!(rig.context.upload(&[2])?.to_vec()?, [2]);
    Ok(())
}

/// `DLManagedTensorVersioned` as `dlpack.h` lays it out, written apart from the runtime's.
#[repr(C)]
struct Header {
    version: [u32; 2],
    manager: usize,
    deleter: usize,
    flags: u64,
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    data_type: [u8; 4],
    shape: *const [i64; 2],
    strides: *mut [i64; 2],
    byte_offset: u64,
}

fn edited(owned: Owned, edit: impl FnOnce(&mut Header)) -> Owned {
    let raw: NonNull<DLManagedTensorVersioned> = owned.into_raw();
    // SAFETY: that is the structure's layout, and it is ours again afterwards.
    unsafe {
        edit(raw.cast().as_mut());
        Owned::from_raw(raw)
    }
}

#[test]
fn an_export_is_ordered_before_the_consumer_and_reused_only_after_it() -> Result<()> {
    let rig = Rig::new()?;
    let ([producer, consumer, next], pool) = (rig.streams(), rig.context.buffer_pool());
    let buffer = pool.take(4096)?.cast::<u32>()?;
    let (address, seen) = (buffer.device_ptr(), consumer.allocate::<u32>(6)?);
    rig.delay(&producer, 5000)?;
    rig.fill(&producer, &buffer, 1)?;
    let owned = edited(Tensor::new(&buffer, &[2, 512])?.export(Some(&consumer))?, |header| {
        assert_eq!((header.version[0], header.flags, header.data + header.byte_offset), (1, 0, address));
        assert_eq!((header.device, header.dimensions, header.data_type), ([2, 0], 2, [1, 32, 1, 0]));
        // SAFETY: it has two dimensions.
        assert_eq!(unsafe { (*header.shape, *header.strides) }, ([2, 512], [512, 1]));
    });
    drop(buffer);

    // The consumer queues a read, and deletes the tensor without waiting.
    // SAFETY: the export keeps the memory for as long as the consumer's work needs it.
    let view = unsafe { CudaBuffer::<u32>::from_raw(&consumer, address, 6, ()) }?;
    rig.delay(&consumer, 5000)?;
    consumer.copy(&seen, &view)?;
    drop(owned);
    // The next export makes it fit for reuse. Where that stalls the host, it must fill half the pool.
    assert_ne!(pool.take(4096)?.device_ptr(), address);
    let next_export = Tensor::new(&pool.take(4096)?, &[24])?;
    pool.set_max_retained_bytes(if driver_version()? < 12050 { 8192 } else { usize::MAX });
    let _exported: Owned = next_export.export(None)?;
    let reused = pool.take(4096)?.cast::<u32>()?;
    assert_eq!(reused.device_ptr(), address);
    rig.fill(&next, &reused, 2)?;
    next.synchronize()?;
    assert_eq!(seen.to_vec()?, [1; 6]);
    Ok(())
}

#[test]
fn tensors_come_back_in_both_forms_and_bad_ones_are_deleted() -> Result<()> {
    let rig = Rig::new()?;
    let ([stream], pool) = (rig.streams(), rig.context.buffer_pool());
    let bytes = pool.take(16)?;
    stream.upload(&bytes, &std::array::from_fn::<u8, 16, _>(|i| i as u8))?;
    let tensor = Tensor::with_strides(&bytes, DataType::of::<i16>(), &[2, 3], &[4, 1])?;
    refused(Tensor::with_strides(&bytes, DataType::of::<i16>(), &[2, 3], &[6, 1]), "needs 18 bytes");
    refused(Tensor::new(&bytes, &[usize::MAX, 9]), "no tensor has shape");
    refused(tensor.clone().read_only().export::<DLManagedTensor>(None), "read-only");
    // SAFETY: each export is ordered before `stream`, and nothing is written.
    unsafe {
        let old = Tensor::import(tensor.export::<DLManagedTensor>(Some(&stream))?, &stream)?;
        assert_eq!(
            (old.shape(), old.strides(), old.data_type()),
            (&[2, 3][..], &[4, 1][..], DataType { code: 0, bits: 16, lanes: 1 })
        );
        assert_eq!((old.buffer().to_vec()?, old.is_contiguous()), ((0..14).collect(), false));

        let import =
            |edit: fn(&mut Header)| Tensor::import(edited(tensor.export(Some(&stream))?, edit), &stream);
        let dense = import(|header| {
            (header.strides, header.byte_offset, header.flags) = (std::ptr::null_mut(), 2, 1)
        })?;
        assert_eq!(
            (dense.buffer().to_vec()?, dense.is_contiguous(), dense.is_read_only()),
            ((2..14).collect(), true, true)
        );
        assert_eq!(import(|header| header.device = [13, 0])?.shape(), [2, 3], "managed memory");
        edited(tensor.export::<DLManagedTensorVersioned>(None)?.marked_as_copy(), |header| {
            assert_eq!(header.flags, 2)
        });
        refused(import(|header| header.version[0] = 2), "version 1");
        refused(import(|header| header.device[0] = 1), "not on CUDA device 0");
        refused(import(|header| (*header.strides)[0] = -1), "negative");
        refused(import(|header| header.data_type[1] = 4), "4 bits");
    }
    drop((tensor, bytes));
    assert_eq!(pool.diagnostics().leased_bytes, 0);
    Ok(())
}

#[test]
fn pythons_stream_numbers_are_understood() -> Result<()> {
    let rig = Rig::new()?;
    let [own] = rig.streams();
    let buffer = own.allocate::<u32>(4)?;
    // SAFETY: the streams are the default ones or outlive the borrow, which ends on this thread.
    let stream = |number| unsafe { dlpack::protocol_stream(&rig.context, number) };
    assert!(stream(Some(-1))?.is_none());
    refused(stream(Some(0)), "not a DLPack stream");
    let handle = dlpack::protocol_number(&own);
    for (number, expected) in [(None, 1), (Some(1), 1), (Some(2), 2), (Some(handle as i64), handle)] {
        let stream = stream(number)?.unwrap();
        assert_eq!(dlpack::protocol_number(&stream), expected);
        rig.delay(&stream, 1000)?;
        rig.fill(&stream, &buffer, expected as u32)?;
        drop(stream);
        assert_eq!(buffer.to_vec()?, [expected as u32; 4]);
    }
    Ok(())
}
