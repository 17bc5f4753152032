//! The kernels as the host sees them: the structs and constants that both share, and the entry points.

pub mod blocks;
pub mod wavelet;

use self::blocks::BlockArgs;
use crate::stages::pixels::shared::TaskArgs;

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
}
