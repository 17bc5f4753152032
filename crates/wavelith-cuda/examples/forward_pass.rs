//! Runs a small network from a list of operations, checks it against the CPU, and replays it as a graph.
#![allow(unsafe_code, reason = "kernel declarations")]

use wavelith_cuda::compute::Device;
use wavelith_cuda::*;

const LAYERS: Source<'_> = Source::Cuda(include_str!("../kernels/layers.cu"));
const WIDTHS: [usize; 4] = [64, 128, 32, 10];

struct DenseKernel;
// SAFETY: the kernel writes only `y`, and `accepts` bounds every index.
unsafe impl Kernel for DenseKernel {
    const NAME: &str = "layer_dense";
    const SOURCE: Source<'_> = LAYERS;
    type Args = (In<f32>, In<f32>, In<f32>, Out<f32>, u32, u32);

    fn accepts(_: &CudaLaunchConfig, &(weights, bias, x, y, inputs, outputs): &Arguments<'_, Self>) -> bool {
        let (inputs, outputs) = (inputs as usize, outputs as usize);
        [weights.len(), bias.len(), x.len(), y.len()] == [inputs * outputs, outputs, inputs, outputs]
    }
}

struct ReluKernel;
// SAFETY: the kernel touches only `x`, below `n`.
unsafe impl Kernel for ReluKernel {
    const NAME: &str = "layer_relu";
    const SOURCE: Source<'_> = LAYERS;
    type Args = (Out<f32>, u32);

    fn accepts(_: &CudaLaunchConfig, &(x, n): &Arguments<'_, Self>) -> bool {
        n as usize <= x.len()
    }
}

struct Dense {
    program: CudaProgram<DenseKernel>,
    weights: CudaBuffer<f32>,
    bias: CudaBuffer<f32>,
    x: CudaBuffer<f32>,
    y: CudaBuffer<f32>,
}

impl RuntimeOp for Dense {
    fn program(&self) -> &dyn AnyProgram {
        &self.program
    }

    fn config(&self) -> CudaLaunchConfig {
        CudaLaunchConfig::for_elements(self.y.len())
    }

    fn pack(&self, packer: &mut CudaArgPacker) {
        packer.push_buffer(&self.weights).push_buffer(&self.bias).push_buffer(&self.x).push_buffer(&self.y);
        packer.push(self.x.len() as u32).push(self.y.len() as u32);
    }
}

struct Relu(CudaProgram<ReluKernel>, CudaBuffer<f32>);

impl RuntimeOp for Relu {
    fn program(&self) -> &dyn AnyProgram {
        &self.0
    }

    fn config(&self) -> CudaLaunchConfig {
        CudaLaunchConfig::for_elements(self.1.len())
    }

    fn pack(&self, packer: &mut CudaArgPacker) {
        packer.push_buffer(&self.1).push(self.1.len() as u32);
    }
}

/// Repeatable numbers between -1 and 1.
fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|i| ((i * i + seed * 977) as f32).sin()).collect()
}

/// A layer's weights and biases.
fn parameters(layer: usize) -> (Vec<f32>, Vec<f32>) {
    (numbers(WIDTHS[layer] * WIDTHS[layer + 1], layer), numbers(WIDTHS[layer + 1], layer + 10))
}

fn on_cpu(input: &[f32]) -> Vec<f32> {
    (0..WIDTHS.len() - 1).fold(input.to_vec(), |x, layer| {
        let (weights, bias) = parameters(layer);
        let dot =
            |row: &[f32], bias| row.iter().zip(&x).fold(bias, |sum, (weight, x)| weight.mul_add(*x, sum));
        weights.chunks(x.len()).zip(bias).map(|(row, bias)| dot(row, bias).max(0.0)).collect()
    })
}

fn main() -> Result<()> {
    let gpu = CudaDevice::try_new(0)?;
    let input = gpu.buffer::<f32>(WIDTHS[0])?;
    let mut output = input.clone();
    let mut model: Vec<Box<dyn RuntimeOp>> = Vec::new();
    for layer in 0..WIDTHS.len() - 1 {
        let (weights, bias) = parameters(layer);
        let x = std::mem::replace(&mut output, gpu.buffer(bias.len())?);
        let (weights, bias) = (gpu.upload(&weights)?, gpu.upload(&bias)?);
        model.push(Box::new(Dense { program: gpu.program()?, weights, bias, x, y: output.clone() }));
        model.push(Box::new(Relu(gpu.program()?, output.clone())));
    }

    let mut packer = CudaArgPacker::new();
    let mut forward = |stream: &Stream| model.iter().try_for_each(|op| op.run(stream, &mut packer));

    let sample = numbers(WIDTHS[0], 100);
    input.copy_from_host(&sample)?;
    forward(gpu.stream())?;
    assert_eq!(output.to_vec()?, on_cpu(&sample));

    let graph = gpu.stream().capture(forward)?;
    drop(model); // The graph keeps the weights and the kernels.
    for seed in 101..104 {
        let sample = numbers(WIDTHS[0], seed);
        input.copy_from_host(&sample)?;
        gpu.stream().launch_graph(&graph)?;
        assert_eq!(output.to_vec()?, on_cpu(&sample));
    }
    println!("the launches and the graph both match the CPU: {:.1?}", output.to_vec()?);
    Ok(())
}
