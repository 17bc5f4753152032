//! The one list of container formats.

mod czi;
mod dicom;
mod tiff;

use wavelith_core::{Result, bail, ensure};

pub(crate) use self::tiff::place_of_tiff;
use crate::{Container, Source};

/// Bytes at the start of a file that tell its format.
pub const SIGNATURE_LEN: usize = 144;

/// How to recognise and open one format.
struct Reader {
    name: &'static str,
    /// Whether a file that starts with these [`SIGNATURE_LEN`] bytes is of the format.
    detect: fn(&[u8]) -> bool,
    /// Reads the headers of a file that was detected, given the same bytes.
    open: for<'a> fn(Source<'a>, &[u8]) -> Result<Container<'a>>,
    /// The extensions that promise a picture which Wavelith reads.
    extensions: fn() -> Vec<&'static str>,
}

/// DICOM comes first, as its preamble may be a TIFF header (PS3.10 7.5).
const FORMATS: [Reader; 3] = [
    Reader { name: "DICOM", detect: dicom::detect, open: dicom::open, extensions: || vec!["dcm"] },
    Reader { name: "TIFF", detect: tiff::detect, open: tiff::open, extensions: tiff::extensions },
    Reader { name: "CZI", detect: czi::detect, open: czi::open, extensions: || vec!["czi"] },
];

/// The extensions of container files that are meant as pictures, in lower case and without a dot.
pub fn extensions() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().flat_map(|format| (format.extensions)())
}

/// Slide formats that are not read. Only the extension tells them: an MRXS file is itself a JPEG preview.
const REFUSED: [(&str, &str); 3] =
    [("mrxs", "3DHISTECH MIRAX (MRXS)"), ("isyntax", "Philips iSyntax"), ("vsi", "Olympus VSI")];

pub(crate) fn check_extension(path: &std::path::Path) -> Result<()> {
    let extension = path.extension().unwrap_or_default();
    match REFUSED.iter().find(|(refused, _)| extension.eq_ignore_ascii_case(refused)) {
        Some((_, name)) => bail!(Unsupported, "{name} files are not supported"),
        None => Ok(()),
    }
}

impl<'a> Container<'a> {
    /// Reads the headers of the container that starts with `head`. If it is none, the error also names
    /// the `codecs` whose own files have been ruled out.
    pub fn open(source: Source<'a>, head: &[u8], codecs: impl Iterator<Item = &'static str>) -> Result<Self> {
        ensure!(!head.is_empty(), UnknownFormat, "the file is empty");
        let Some(format) = FORMATS.iter().find(|format| (format.detect)(head)) else {
            let [others @ .., last] = FORMATS.map(|format| format.name);
            let others: Vec<_> = codecs.chain(others).collect();
            bail!(UnknownFormat, "not a {} or {last} file", others.join(", "))
        };
        crate::strictly(|| (format.open)(source, head))
    }
}
