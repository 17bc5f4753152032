//! From what a caller asks for to the one [`BatchPlan`](wavelith_codecs::batch::BatchPlan) that either back
//! end runs: an [`item`] becomes a frame's plan or a [`window`], and a batch's windows make a [`mosaic`].

mod item;
mod lowering;
mod mosaic;
mod window;

pub use item::Item;
pub(crate) use lowering::{Interrupt, Lowering};
