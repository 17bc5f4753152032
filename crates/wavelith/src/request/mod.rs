//! From what a caller asks for to the one [`BatchPlan`](wavelith_codecs::batch::BatchPlan) that either back
//! end runs: an [`item`]'s [`choice`] becomes a frame's plan or a [`window`], with the [`steps`] of any pixel
//! operations after it, and a batch's windows make a [`mosaic`].

mod choice;
mod item;
mod lowering;
mod mosaic;
mod profiles;
mod resolution;
mod sharing;
mod steps;
mod window;

pub use item::Item;
pub(crate) use lowering::{Interrupt, Lowering};
pub(crate) use profiles::ToSrgb;
