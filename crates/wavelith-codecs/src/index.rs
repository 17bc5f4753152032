//! Plans for a part of a large frame, which read only the bytes that they need.

use wavelith_core::coding::Frame;
use wavelith_core::stored::Stored;
use wavelith_core::{DecodeOptions, Result};

use crate::{ByCodec, Plan, is_bare};

/// The bytes at the start of a frame that tell its codec.
const SIGNATURE_LEN: usize = 16;

/// Where the parts of one frame lie, as far as requests have found out. Any number of threads can share it.
#[derive(Debug)]
pub enum Index {
    /// Tile-parts, packets and code-blocks.
    J2k(wavelith_j2k::Index),
    /// The packets of each tile.
    Jxr(wavelith_jxr::Index),
    /// The codec needs all of the frame for any part.
    None,
}

impl Index {
    /// Reads the headers of `stored`. `frame` describes it, and needs no bytes.
    pub fn new(frame: &Frame, stored: &dyn Stored) -> Result<Self> {
        if is_bare(frame) {
            return Ok(Self::None);
        }
        let index = match stored.read(0..SIGNATURE_LEN)? {
            start if wavelith_j2k::recognises(&start) => wavelith_j2k::Index::new(stored).map(Self::J2k),
            start if wavelith_jxr::recognises(&start) => wavelith_jxr::Index::new(stored).map(Self::Jxr),
            _ => Ok(Self::None),
        };
        index.map_err(|error| frame.cut.clone().unwrap_or(error))
    }

    /// About the memory that it takes. Planning adds to it.
    pub fn byte_len(&self) -> usize {
        match self {
            Self::J2k(index) => index.byte_len(),
            Self::Jxr(index) => index.byte_len(),
            Self::None => 0,
        }
    }

    /// As [`Plan::new`], for the frame that the index was made from.
    pub fn plan(&self, frame: Frame, stored: &dyn Stored, options: &DecodeOptions) -> Result<Plan<'static>> {
        let Frame { coding, cut, .. } = frame;
        let declared = coding.declared;
        match self {
            Self::J2k(index) => {
                Plan::of(cut, options, || index.plan(stored, options, declared).map(ByCodec::J2k))
            }
            Self::Jxr(index) => {
                Plan::of(cut, options, || index.plan(stored, options, declared).map(ByCodec::Jxr))
            }
            Self::None => {
                let bytes = stored.read(0..stored.byte_len())?.into_owned().into();
                Plan::new(Frame { bytes, coding, cut }, options)
            }
        }
    }
}
