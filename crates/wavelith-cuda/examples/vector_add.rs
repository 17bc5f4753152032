//! Adds two vectors with a kernel written in CUDA C++.
use wavelith_cuda::{compute::Device, *};

pub(crate) struct VectorAdd;
#[allow(unsafe_code)]
// SAFETY: the kernel reads `a` and `b` and writes `sum`, below `n`, which `accepts` bounds.
unsafe impl Kernel for VectorAdd {
    const NAME: &str = "vector_add";
    const SOURCE: Source<'_> = Source::Cuda(include_str!("../kernels/vector_add.cu"));
    type Args = (In<f32>, In<f32>, Out<f32>, u32);

    fn accepts(_: &CudaLaunchConfig, &(a, b, sum, n): &Arguments<'_, Self>) -> bool {
        [a, b, sum].iter().all(|buffer| n as usize <= buffer.len())
    }
}

fn main() -> Result<()> {
    let gpu = CudaDevice::try_new(0)?;
    let (a, b, sum) = (gpu.upload(&[1.0, 2.0, 3.0])?, gpu.upload(&[10.0, 20.0, 30.0])?, gpu.buffer(3)?);
    gpu.launch(&gpu.program::<VectorAdd>()?, &CudaLaunchConfig::for_elements(3), (&a, &b, &sum, 3))?;
    assert_eq!(sum.to_vec()?, [11.0, 22.0, 33.0]);
    println!("{:?} on {}", sum.to_vec()?, gpu.info.name);
    Ok(())
}
