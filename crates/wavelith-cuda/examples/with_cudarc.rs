//! Shares buffers and streams with cudarc, both ways, with no copy.
#![allow(unsafe_code, reason = "memory and streams change hands")]

#[allow(dead_code, reason = "only its kernel is used")]
#[path = "vector_add.rs"]
mod vector_add;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cudarc::driver::{self as theirs, DevicePtr};
use vector_add::VectorAdd;
use wavelith_cuda::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Both libraries use the device's primary context.
    let context = CudaContext::system_default()?;
    let (add, config) = (CudaProgram::<VectorAdd>::load(&context)?, CudaLaunchConfig::for_elements(3));
    let our_stream = Stream::new(&context)?;
    let their_stream = theirs::CudaContext::new(0)?.new_stream()?;

    // Their stream and their buffer, in our hands.
    let their_buffer = Arc::new(their_stream.clone_htod(&[1.0f32, 2.0, 3.0])?);
    let address = their_buffer.device_ptr(&their_stream).0;
    // SAFETY: the owners keep both valid, and cudarc uses the memory only on this stream.
    let (borrowed_stream, borrowed) = unsafe {
        let stream = Stream::from_raw(&context, their_stream.cu_stream().cast(), their_stream.clone())?;
        let buffer = CudaBuffer::<f32>::from_raw(&stream, address, 3, their_buffer.clone())?;
        (stream, buffer)
    };
    let ours = our_stream.allocate::<f32>(3)?;
    borrowed_stream.launch(&add, &config, (&borrowed, &borrowed, &ours, 3))?;
    our_stream.launch(&add, &config, (&ours, &ours, &borrowed, 3))?;
    borrowed_stream.order(&[borrowed.read_access()])?;
    assert_eq!(their_stream.clone_dtoh(&*their_buffer)?, [4.0, 8.0, 12.0]);

    // Our buffer, on their stream.
    let seen = borrowed_stream.with_raw(&[ours.read_access()], |_| {
        // SAFETY: the memory holds three floats, and cudarc is not let to free it.
        let mut view =
            ManuallyDrop::new(unsafe { their_stream.upgrade_device_ptr::<f32>(ours.device_ptr(), 3) });
        let seen = their_stream.clone_dtoh(&*view);
        // SAFETY: the view is not used again.
        unsafe { ManuallyDrop::take(&mut view) }.leak();
        seen
    })??;
    assert_eq!(seen, [2.0, 4.0, 6.0]);

    // Our buffer on our stream, in their hands. cudarc's safe layer cannot adopt a stream.
    // SAFETY: these are the first four bytes of the buffer, whose write is declared.
    our_stream.with_raw(&[ours.write_access()], |raw| unsafe {
        theirs::result::memset_d8_async(ours.device_ptr(), 0, 4, raw.cast())
    })??;
    assert_eq!(borrowed_stream.download_vec(&ours)?, [0.0, 4.0, 6.0]);
    println!("cudarc and Wavelith used each other's buffers and streams");
    Ok(())
}
