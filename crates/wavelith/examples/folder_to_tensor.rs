//! Decodes a folder of RGB images into one normalised NCHW `f16` buffer, which a kernel of our own then
//! reads on a stream of our own. The host waits only at the very end.
//!
//!     cargo run --release --example folder_to_tensor -- FOLDER [SIZE]
//!
//! The kernel is CUDA C++, so this needs NVRTC: the toolkit, or `pip install nvidia-cuda-nvrtc-cu12`.
#![allow(unsafe_code, reason = "declaring a kernel is a promise about its code")]

use std::error::Error;
use std::path::PathBuf;

use wavelith::cuda::{CudaLaunchConfig, CudaProgram, In, Kernel, Out, Source, Stream};
use wavelith::{ChannelOrder, DecodeOptions, Decoder, Device, Item, SampleType};

const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

struct ChannelMeans;

// SAFETY: `Args` lists the kernel's parameters. Block `b` reads plane `b` of the tensor and adds to
// `means[b]`, and the one launch below has a block for each.
unsafe impl Kernel for ChannelMeans {
    const NAME: &str = "channel_means";
    const SOURCE: Source<'_> = Source::Cuda(include_str!("../kernels/channel_means.cu"));
    type Args = (In<u16>, u32, Out<f32>);
}

fn options() -> DecodeOptions {
    let scale = DEVIATION.map(|deviation| 1.0 / (255.0 * deviation));
    let offset: [f32; 3] = std::array::from_fn(|channel| -MEAN[channel] / DEVIATION[channel]);
    DecodeOptions::new()
        .with_order(ChannelOrder::First)
        .with_sample_type(SampleType::F16)
        .with_scale_offset(&scale, &offset)
}

/// The top left `size` x `size` pixels of each file.
fn corners(paths: &[PathBuf], size: u32) -> Vec<Item<'_>> {
    paths.iter().map(|path| Item::from(path).with_patch((0, 0), (size, size))).collect()
}

/// The mean of each channel of each item, or why it could not be decoded.
fn means_of(items: &[Item]) -> Result<Vec<wavelith::Result<Vec<f32>>>, Box<dyn Error>> {
    let decoder = Decoder::new(Device::Cuda(0))?;
    let context = decoder.session()?.context();
    let (stream, program) = (Stream::new(context)?, CudaProgram::<ChannelMeans>::load(context)?);

    let submission = decoder.submit_dense(items, &options())?;
    let tensor = submission.destination().buffer().cast::<u16>()?;
    let planes = items.len() * MEAN.len();
    let means = context.upload_f32(&vec![0.0; planes])?.cast::<f32>()?;
    // The runtime sees that the kernel reads what the decoder writes, and orders the two streams.
    let config = CudaLaunchConfig::new(planes as u32, 256);
    stream.launch(&program, &config, (&tensor, (tensor.len() / planes) as u32, &means))?;

    let (means, batch) = (means.to_vec()?, submission.wait()?);
    let each = batch.results().iter().zip(means.chunks(MEAN.len()));
    Ok(each.map(|(result, means)| result.clone().map(|_| means.to_vec())).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: folder_to_tensor FOLDER [SIZE]")?;
    let size = arguments.next().map_or(Ok(224), |size| size.parse())?;
    let mut paths =
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    for (path, means) in paths.iter().zip(means_of(&corners(&paths, size))?) {
        match means {
            Ok(means) => println!("{}: {means:.3?}", path.display()),
            Err(error) => eprintln!("{}: {error}", path.display()),
        }
    }
    Ok(())
}

#[test]
fn the_kernel_sees_what_the_cpu_decodes() {
    cuda_sim::select();
    let fixtures = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/j2k"));
    let paths = ["mq-rgb.j2k", "mq-gray.j2k", "ht-97-rgb.j2c"].map(|name| fixtures.join(name));
    let items = corners(&paths, 24);
    let means = means_of(&items).unwrap();
    assert!(means[1].is_err(), "a gray image has no three channels");
    for index in [0, 2] {
        let image = Decoder::new(Device::Cpu).unwrap().decode(items[index], &options()).unwrap();
        for (channel, got) in means[index].as_ref().unwrap().iter().enumerate() {
            let sum: f32 = image.channel::<wavelith::f16>(channel).unwrap().map(f32::from).sum();
            assert!((got - sum / (24.0 * 24.0)).abs() < 1e-3, "{got} for a sum of {sum}");
        }
    }
}
