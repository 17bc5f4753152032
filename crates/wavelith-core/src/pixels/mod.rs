//! What happens to samples after a codec, on the CPU. Each step has a twin among the kernels, which
//! does the same arithmetic in the same order.

mod compose;
mod paste;

pub use compose::{ChannelSource, Compose};
pub use paste::Canvas;
