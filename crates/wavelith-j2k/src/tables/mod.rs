//! The normative tables of the block coders and transforms. The CPU and the GPU derive their look-up tables from these.

pub mod ht;
mod ht_codewords;
pub mod mq;
pub mod transform;
