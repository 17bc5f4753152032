//! Capture and replay.

use std::panic::{AssertUnwindSafe, catch_unwind};

use wavelith_cuda::*;

use crate::common::{Rig, mixed, refused};

#[test]
fn a_graph_keeps_its_buffers_and_kernels_and_is_ordered_like_a_launch() -> Result<()> {
    let rig = Rig::new()?;
    let ([a, b], pool) = (rig.streams(), rig.context.buffer_pool());
    let total = a.allocate::<u32>(64)?;
    let graph = a.capture(|stream| {
        let scratch = pool.take(256)?.cast()?;
        stream.upload(&scratch, &[5; 64])?;
        rig.delay(stream, 1000)?;
        rig.mix(stream, &total, &scratch, 1)
    })?;
    drop(rig);
    assert_eq!((total.to_vec()?, pool.diagnostics().leased_bytes > 0), (vec![0; 64], true));
    for stream in [&a, &b, &a, &b] {
        stream.upload(&pool.take(256)?, &[0xFF; 256])?;
        stream.launch_graph(&graph)?;
    }
    drop(graph);
    assert_eq!(pool.diagnostics().leased_bytes, 0);
    assert_eq!(total.to_vec()?, [(0..4).fold(0, |total, _| mixed(total, 5, 1)); 64]);
    Ok(())
}

#[test]
fn calls_that_would_break_a_capture_are_refused_or_postponed() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let (buffer, doomed) = (stream.allocate::<u32>(4)?, stream.allocate::<u32>(4)?);
    let (event, empty) = (stream.record()?, stream.capture(|_| Ok::<_, CudaError>(()))?);
    let exported: dlpack::Owned = dlpack::Tensor::new(&stream.allocate::<u8>(4)?, &[4])?.export(None)?;
    let graph = stream.capture(|capturing| {
        let why = "while a graph is being captured";
        refused(capturing.synchronize(), why);
        refused(capturing.query(), why);
        refused(capturing.record(), why);
        refused(capturing.wait_event(&event), why);
        refused(capturing.download_vec(&buffer), why);
        refused(capturing.upload_pinned(&buffer, rig.context.allocate_pinned(4)?), why);
        refused(capturing.launch_graph(&empty), why);
        refused(rig.context.synchronize(), why);
        drop((doomed, exported));
        assert_eq!(stream.allocate_from(&[1u8])?.to_vec()?, [1]);
        rig.fill(capturing, &buffer, 3)
    })?;
    stream.launch_graph(&graph)?;
    assert_eq!(buffer.to_vec()?, [3; 4]);
    refused(Rig::new()?.context.default_stream().launch_graph(&graph), "another context");
    Ok(())
}

#[test]
fn an_error_or_a_panic_ends_the_capture() -> Result<()> {
    let rig = Rig::new()?;
    let [stream] = rig.streams();
    let buffer = stream.allocate::<u32>(4)?;
    refused(
        stream.capture(|stream| rig.fill(stream, &buffer, 1).and(buffer.slice(9..).map(drop))),
        "not within",
    );
    let panics = |_: &Stream| -> Result<()> { std::panic::resume_unwind(Box::new(())) };
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture(panics))).is_err());
    rig.context.synchronize()?;
    assert_eq!(buffer.to_vec()?, [0; 4]);
    Ok(())
}
