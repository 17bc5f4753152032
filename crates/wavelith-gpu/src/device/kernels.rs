//! The entry points, and their compiled code.
#![allow(unsafe_code, reason = "a kernel's declaration is where its safety is promised")]

use wavelith_cuda::{CudaContext, CudaProgram, Indirect, Kernel, Source};

use super::blocks::BlockArgs;
use super::jxr::JxrArgs;
use super::pixels::{EraseArgs, TaskArgs};

/// Declares a type for each kernel, and [`Programs`], which holds them all.
macro_rules! kernels {
    ($($module:ident = $file:literal { $($field:ident: $type:ident = $name:literal($args:ty),)* })*) => {
        $(
            static $module: Source = Source::Precompiled {
                ptx: include_str!(concat!("../../kernels/generated/", $file, ".ptx")),
                cubins: &[(90, include_bytes!(concat!("../../kernels/generated/", $file, ".sm_90.cubin")))],
            };
            $(
                #[derive(Debug)]
                pub struct $type;

                // SAFETY: the type is private to this crate, which writes every table from validated plans
                // and orders every buffer that they name. Kernels bound their reads of coded bytes.
                unsafe impl Kernel for $type {
                    const NAME: &str = $name;
                    const SOURCE: Source<'_> = $module;
                    type Args = ($args, Indirect);
                }
            )*
        )*

        /// Every kernel, loaded.
        #[derive(Debug)]
        pub struct Programs {
            $($(pub $field: CudaProgram<$type>,)*)*
        }

        impl Programs {
            pub fn load(context: &CudaContext) -> wavelith_cuda::Result<Self> {
                Ok(Self { $($($field: CudaProgram::load(context)?,)*)* })
            }
        }
    };
}

kernels! {
    MQ = "mq" {
        mq_rounds: MqRounds = "mqRounds"(BlockArgs),
        mq_solo: MqSolo = "mqSolo"(BlockArgs),
        mq_assemble: MqAssemble = "mqAssemble"(BlockArgs),
    }
    HT = "ht" {
        ht_quads: HtQuads = "htQuads"(BlockArgs),
        ht_refine: HtRefine = "htRefine"(BlockArgs),
        ht_samples: HtSamples = "htSamples"(BlockArgs),
    }
    WAVELET = "wavelet" {
        wavelet_level: WaveletLevel = "waveletLevel"(TaskArgs),
        finish_one: FinishOne = "finishOne"(TaskArgs),
        finish_three: FinishThree = "finishThree"(TaskArgs),
    }
    JXR = "jxr" {
        jxr_pixels: JxrPixels = "jxrPixels"(JxrArgs),
    }
    COMPOSE = "compose" {
        compose: Compose = "compose"(TaskArgs),
        erase: Erase = "erase"(EraseArgs),
    }
}
