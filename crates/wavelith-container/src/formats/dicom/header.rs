//! The start of a file (PS3.10 section 7): the preamble and the meta group, either of which may be missing.

use std::io::Read;
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use wavelith_core::{Error, ErrorKind, Result, bail, ensure, error, memory};

use super::dataset::DataSet;
use super::elements::{Element, Encoding, is_vr, tag};
use super::syntax::Syntax;
use crate::Source;
use crate::fields::{Fields, text, unsigned};

const PREAMBLE_LEN: usize = 128;
const MAGIC: &[u8] = b"DICM";
const MAX_UID_LEN: u32 = 64;
/// How much of a deflated data set is inflated in search of its pixel data: at first, and at most.
const USUAL_INFLATED_LEN: u64 = 16 << 10;
const MAX_INFLATED_LEN: u64 = 256 << 20;
const INFLATED_CHUNK_LEN: u64 = 1 << 20;

/// Whether the bytes start with two elements of implicit VR, in order, of the groups that come first.
fn starts_implicit(head: &[u8]) -> bool {
    let element = |at: usize| {
        let &[group @ (0 | 2 | 8), 0, low, high, len, 0, 0, 0] = head.get(at..)?.first_chunk()? else {
            return None;
        };
        Some(((group, high, low), usize::from(len)))
    };
    element(0).is_some_and(|(first, len)| len > 0 && element(8 + len).is_some_and(|(next, _)| next > first))
}

/// The position of the first element, if this is a DICOM file.
pub(super) fn first_element(head: &[u8]) -> Option<u64> {
    let magic_at = |at: &usize| head.get(*at..).is_some_and(|rest| rest.starts_with(MAGIC));
    if let Some(at) = [PREAMBLE_LEN, 0].into_iter().find(magic_at) {
        return Some((at + MAGIC.len()) as u64);
    }
    let is_explicit =
        matches!(head, [2 | 8, 0, _, 0, ..] | [0, 8, 0, ..]) && head.get(4..6).is_some_and(is_vr);
    (is_explicit || starts_implicit(head)).then_some(0)
}

/// Reads the meta group, and passes over the command elements that some receivers leave after it.
fn read_meta(fields: &mut Fields) -> Result<Syntax> {
    let mut syntax = Syntax::default();
    let mut meta_end = u64::MAX;
    // A Deflate stream can start with any bytes, so there the stated length counts.
    while fields.remaining() >= 8
        && matches!(fields.peek(2)?, [0 | 2, 0])
        && !(syntax.is_deflated() && fields.position == meta_end)
    {
        let element = Element::read(fields, Encoding::Explicit)?;
        match (element.tag, element.len) {
            (0, 0) => bail!(Corrupt, "the DICOM data set runs into zeros"),
            (tag::META_LENGTH, 4) => meta_end = element.end() + unsigned(fields.peek(4)?, false),
            (tag::TRANSFER_SYNTAX, len @ 1..=MAX_UID_LEN) => {
                syntax = Syntax(Some(text(fields.peek(len as usize)?)).filter(|uid| !uid.is_empty()));
            }
            _ => {}
        }
        fields.skip(element.len.into());
    }
    Ok(syntax)
}

/// The first element tells whether there are VRs, since writers mislabel that.
fn read_set(source: &Source, fields: &mut Fields, syntax: &Syntax) -> Result<(DataSet, Element)> {
    let first = if fields.remaining() >= 6 { fields.peek(6)? } else { &[0; 6] };
    let encoding = match first {
        _ if !is_vr(&first[4..]) => Encoding::Implicit,
        [0, 4..=255, ..] if syntax.0.is_none() => Encoding::BigEndian,
        _ if syntax.is_big_endian() => Encoding::BigEndian,
        _ => Encoding::Explicit,
    };
    DataSet::read(source, fields, encoding)
}

/// Reads a [`Source`] from a position on. Its own error is kept, since `Read` cannot carry it.
struct Stream<'s, 'a> {
    source: &'s Source<'a>,
    position: u64,
    failure: Option<Error>,
}

impl Read for Stream<'_, '_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let len = self.source.byte_len().saturating_sub(self.position).min(out.len() as u64);
        self.failure = self.source.read_into(self.position, &mut out[..len as usize]).err();
        self.position += len;
        Ok(if self.failure.is_some() { 0 } else { len as usize })
    }
}

/// The first `limit` bytes of the deflated data set at `start`, or as many as there are.
pub(super) fn inflate(source: &Source, start: u64, limit: u64) -> Result<Source<'static>> {
    take(&mut DeflateDecoder::new(Stream { source, position: start, failure: None }), limit)
}

/// A deflated data set up to the end of its pixels.
#[derive(Clone, Debug)]
pub(super) struct Inflated {
    pub bytes: Arc<Source<'static>>,
    /// Why they cannot be trusted, though all are there.
    pub fault: Option<Error>,
}

impl Inflated {
    /// Like [`inflate`], and goes on to the stream's end mark: there is no checksum, and zeros inflate too.
    pub fn read(source: &Source, start: u64, limit: u64) -> Result<Self> {
        let mut decoder = DeflateDecoder::new(Stream { source, position: start, failure: None });
        let bytes = Arc::new(take(&mut decoder, limit)?);
        if bytes.byte_len() < limit {
            return Ok(Self { bytes, fault: None });
        }
        let rest = std::io::copy(&mut decoder.by_ref().take(MAX_INFLATED_LEN), &mut std::io::sink());
        if let Some(failure) = decoder.get_mut().failure.take() {
            return Err(failure);
        }
        let cause = match rest {
            Ok(MAX_INFLATED_LEN) => Some(format!("{MAX_INFLATED_LEN} bytes or more follow its pixels")),
            Ok(_) => None,
            Err(error) => Some(error.to_string()),
        };
        let fault = cause.map(|cause| error!(Corrupt, "the deflated DICOM data set is damaged: {cause}"));
        Ok(Self { bytes, fault })
    }
}

fn take(decoder: &mut DeflateDecoder<Stream>, limit: u64) -> Result<Source<'static>> {
    let mut bytes = Vec::new();
    loop {
        let wanted = (limit - bytes.len() as u64).min(INFLATED_CHUNK_LEN);
        memory::reserve(&mut bytes, wanted as usize)?;
        let read = decoder.by_ref().take(wanted).read_to_end(&mut bytes);
        if let Some(failure) = decoder.get_mut().failure.take() {
            return Err(failure);
        }
        match read {
            Ok(1..) => {}
            Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
                bail!(Corrupt, "the deflated DICOM data set is damaged: {error}")
            }
            _ => return Ok(Source::owned(bytes)),
        }
    }
}

/// Everything before the pixel data.
#[derive(Debug)]
pub(super) struct Header {
    pub syntax: Syntax,
    pub set: DataSet,
    pub pixel_data: Element,
    /// Where the Deflate stream starts, if there is one. Elements then count their positions in its output.
    pub deflated_at: Option<u64>,
}

impl Header {
    /// `start` is the position of the first element.
    pub fn read(source: &Source, start: u64) -> Result<Self> {
        let mut fields = Fields::new(source, start);
        let syntax = read_meta(&mut fields)?;
        let deflated_at = syntax.is_deflated().then_some(fields.position);
        let read = match deflated_at {
            Some(start) => Self::read_deflated(source, start, &syntax),
            None => read_set(source, &mut fields, &syntax),
        };
        // A syntax that is not read may have no pixel data, or another encoding.
        let (set, pixel_data) = read.map_err(|error| syntax.compression().err().unwrap_or(error))?;
        Ok(Self { syntax, set, pixel_data, deflated_at })
    }

    fn read_deflated(source: &Source, start: u64, syntax: &Syntax) -> Result<(DataSet, Element)> {
        let mut limit = USUAL_INFLATED_LEN;
        loop {
            let inflated = inflate(source, start, limit)?;
            let has_more = inflated.byte_len() == limit;
            match read_set(&inflated, &mut Fields::new(&inflated, 0), syntax) {
                Err(error)
                    if has_more
                        && matches!(error.kind(), ErrorKind::Truncated | ErrorKind::UnknownFormat) => {}
                read => return read,
            }
            ensure!(
                limit < MAX_INFLATED_LEN,
                LimitExceeded,
                "the deflated DICOM data set has over {MAX_INFLATED_LEN} bytes before its pixel data"
            );
            limit *= 4;
        }
    }
}
