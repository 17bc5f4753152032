//! JPEG (ITU-T T.81) with Huffman coding. Internal: use the `wavelith` crate.
//!
//! [`Plan::new`] reads the headers and settles the geometry, for both back ends. It builds no
//! decoding table, and reads no entropy-coded byte of a file that has one scan. The samples are
//! those of libjpeg-turbo with its defaults.
//!
//! A *block* is 8x8 coefficients, or one sample of a lossless image. An *MCU* is the blocks of all
//! components at one place. A scan codes *units*: MCUs, or blocks if it has only one component.
//!
//! # When a scan is damaged
//!
//! Both back ends give the same verdict, by this rule.
//!
//! 1. Each byte of [`Plan::data`] is judged by its neighbours. `FF` is kept if `00` follows, is
//!    dropped if `FF` or nothing follows, and otherwise makes a marker with the byte after it. Any
//!    other byte is kept unless it follows `FF`.
//! 2. Markers cut the kept bytes into *intervals*. Interval `i` holds [`Scan::restart_interval`]
//!    units, from unit `i * restart_interval` on. Without restarts, the first holds all units.
//! 3. A unit is *read* if it, or a later unit of its interval, lies in [`Plan::mcus`]. In a
//!    lossless image those count as whole rows, and in a progressive one as whole rows from the top.
//! 4. The scan is damaged if, for a unit that is read,
//!    - its interval is missing, or the markers before that are not RST0, RST1, ... RST7, RST0, ...;
//!    - it needs more bits than its interval has;
//!    - it has bits that are no code word of the table;
//!    - or it has a coefficient, of a size other than 0, past index 63 or past its scan's band.
//!
//! Nothing else is damage: not spare bytes at the end of an interval, nor anything after the last
//! unit that is read, nor a missing end marker. Sixteen zeros that pass index 63 end the block. In
//! a sequential scan, so does any other symbol of size 0.
//!
//! A parallel decoder may suspect more than this, and leave the verdict, the message and the
//! lenient picture of what it suspects to the host.
//!
//! # Arithmetic
//!
//! Any bits give one result on both back ends.
//!
//! - A coefficient has 16 bits and a sign, and the sum of DC differences wraps to that.
//! - From there on, all arithmetic wraps at 32 bits: the product with the quantiser's step, and
//!   both passes of the inverse DCT (columns, then rows) with their rounding terms, before their
//!   arithmetic shifts. So the order of the sums does not matter. Then half the range is added, and
//!   the sample is clamped to the range. Where nothing wraps, this is libjpeg's `jpeg_idct_islow`,
//!   or `jpeg_idct_4x4`, `2x2` or `1x1`, as [`Component::block_size`] says.
//! - A lossless sample is its prediction plus its difference, modulo 2^16. It is then shifted left
//!   by the point transform, and cut to 8 bits if the precision is 8 or less, and else to 16.
#![forbid(unsafe_code)]

mod codec;
mod cpu;
mod entropy;
mod frame;
mod headers;
mod info;
mod markers;
mod plan;
mod scan;
mod tables;

pub use frame::{Frame, Process};
pub use plan::{Component, Conversion, Plan, Rect};
pub use scan::{Scan, ScanComponent};
pub use tables::{HuffmanTable, Quantiser, TableId, ZIGZAG};
