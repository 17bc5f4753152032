//! cuBLAS, through cudarc, multiplies our buffers in our streams' order. The host waits only at the end.
#![allow(unsafe_code, reason = "cuBLAS takes raw streams and addresses")]

#[allow(dead_code, reason = "only its kernel is used")]
#[path = "vector_add.rs"]
mod vector_add;

use cudarc::cublas::result as cublas;
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use vector_add::VectorAdd;
use wavelith_cuda::*;

const SIDE: usize = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // cuBLAS works in the thread's current context, which this sets.
    let gpu = GpuDeviceCtx::for_device(0)?;
    // SAFETY: this only opens the library.
    if !unsafe { cudarc::cublas::sys::is_culib_present() } {
        println!("SKIPPED: cuBLAS is not on the library path");
        return Ok(());
    }
    let (stream, other) = (&gpu.stream, Stream::new(gpu.context())?);
    let (add, config) =
        (CudaProgram::<VectorAdd>::load(gpu.context())?, CudaLaunchConfig::for_elements(SIDE * SIDE));
    let handle = cublas::create_handle()?;

    // Our kernel doubles `a` on one stream, cuBLAS multiplies on another, and the first doubles the product.
    let values: Vec<_> = (0..SIDE * SIDE).map(|index| (index % 7) as f32).collect();
    let (a, b, product) =
        (other.allocate_from(&values)?, other.allocate_from(&values)?, other.allocate(values.len())?);
    other.launch(&add, &config, (&a, &a, &a, a.len() as u32))?;
    // SAFETY: the stream is alive, and these are the three matrices' accesses and sizes.
    stream.with_raw(&[a.read_access(), b.read_access(), product.write_access()], |raw| unsafe {
        let ([a, b, c], n) = ([&a, &b, &product].map(|matrix| matrix.device_ptr() as *mut f32), SIDE as i32);
        cublas::set_stream(handle, raw.cast())?;
        cublas::sgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &1.0, a, n, b, n, &0.0, c, n)
    })??;
    other.launch(&add, &config, (&product, &product, &product, a.len() as u32))?;

    // cuBLAS keeps a matrix column by column.
    let at = |row: usize, column: usize| values[column * SIDE + row];
    let expected =
        |index: usize| 4.0 * (0..SIDE).map(|k| at(index % SIDE, k) * at(k, index / SIDE)).sum::<f32>();
    assert_eq!(product.to_vec()?, (0..SIDE * SIDE).map(expected).collect::<Vec<_>>());
    // SAFETY: the handle is not used again.
    unsafe { cublas::destroy_handle(handle) }?;
    println!("cuBLAS multiplied two {SIDE} x {SIDE} matrices between two of our kernels");
    Ok(())
}
