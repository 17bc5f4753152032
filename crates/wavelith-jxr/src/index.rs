//! The headers and index tables of a file, which serve every request.

use std::ops::Range;
use std::sync::Arc;

use wavelith_core::Result;
use wavelith_core::stored::Stored;

use crate::bits::Bits;
use crate::container::Container;
use crate::header::Header;
use crate::packets::Packets;
use crate::plan::planar_alpha;

/// The header of a codestream and its index table mostly lie in this many bytes.
const USUAL_HEAD_LEN: usize = 4 << 10;

/// What comes before the packets of a codestream.
#[derive(Clone, Debug)]
pub struct Head {
    pub header: Header,
    pub packets: Arc<Packets>,
    /// The codestream's place in the file.
    pub bytes: Range<usize>,
}

impl Head {
    /// The outer error is one of reading, and the inner one is the codestream's.
    fn read(file: &dyn Stored, bytes: Range<usize>) -> Result<Result<Self>> {
        let mut len = USUAL_HEAD_LEN;
        loop {
            let start = file.read(bytes.start..bytes.end.min(bytes.start.saturating_add(len)))?;
            let mut bits = Bits::new(&start);
            let head = Header::read(&mut bits).and_then(|header| {
                let packets = Arc::new(Packets::read(&mut bits, &header, bytes.len())?);
                Ok(Self { header, packets, bytes: bytes.clone() })
            });
            if !bits.overran() || len >= bytes.len() {
                return match head {
                    Err(error) if error.kind() == wavelith_core::ErrorKind::OutOfMemory => Err(error),
                    head => Ok(head),
                };
            }
            len = len.saturating_mul(8);
        }
    }
}

/// Where the packets of a file lie. What is wrong with it is told when a plan is made.
#[derive(Debug)]
pub struct Index {
    pub(crate) container: Container,
    pub(crate) image: Result<Head>,
    /// That of a separate alpha plane.
    pub(crate) alpha: Option<Result<Head>>,
}

impl Index {
    /// Reads the directory, and the head of each codestream.
    pub fn new(file: &dyn Stored) -> Result<Self> {
        let container = Container::parse(file)?;
        let image = Head::read(file, container.image.clone())?;
        let alpha = image.as_ref().ok().and_then(|image| planar_alpha(&container, &image.header));
        let alpha = alpha.map(|bytes| Head::read(file, bytes)).transpose()?;
        Ok(Self { container, image, alpha })
    }

    /// About the memory that it takes.
    pub fn byte_len(&self) -> usize {
        let heads = self.image.iter().chain(self.alpha.iter().flatten());
        size_of::<Self>() + heads.map(|head| head.packets.byte_len()).sum::<usize>()
    }
}
