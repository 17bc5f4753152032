//! The boxes that place a JP2 file: GeoJP2's, which holds a TIFF file of one pixel, and GMLJP2's.

use std::borrow::Cow;
use std::ops::Range;

use super::{Place, gml};
use crate::Source;
use crate::fields::{text, unsigned};
use crate::formats::place_of_tiff;

const SIGNATURE: &[u8] = b"\0\0\0\x0CjP  ";
const GEOJP2_UUID: &[u8] = b"\xB1\x4B\xF8\xBD\x08\x3D\x4B\x43\xA5\xAE\x8C\xD7\xD5\xA6\xCE\x03";
/// Further boxes of one level are not looked at.
const MAX_BOXES: usize = 256;
/// Longer boxes are not read.
const MAX_BOX_LEN: u64 = 16 << 20;

/// The type of each box in a range, and the place of its contents.
fn boxes(source: &Source, mut rest: Range<u64>) -> Vec<([u8; 4], Range<u64>)> {
    let next = || {
        let header = source.read_up_to(rest.start, (rest.end - rest.start).min(16)).ok()?;
        let kind = *header.get(4..)?.first_chunk()?;
        let (len, header_len) = match unsigned(&header[..4], true) {
            0 => (rest.end - rest.start, 8),
            1 => (unsigned(header.get(8..16)?, true), 16),
            len => (len, 8),
        };
        (header_len..=rest.end - rest.start).contains(&len).then(|| {
            rest.start += len;
            (kind, rest.start - len + header_len..rest.start)
        })
    };
    std::iter::from_fn(next).take(MAX_BOXES).collect()
}

fn contents<'a>(source: &Source<'a>, range: &Range<u64>) -> Option<Cow<'a, [u8]>> {
    let len = range.end - range.start;
    (len <= MAX_BOX_LEN).then(|| source.read(range.start, len).ok())?
}

fn starts_with(source: &Source, range: &Range<u64>, start: &[u8]) -> bool {
    source
        .read_up_to(range.start, (range.end - range.start).min(start.len() as u64))
        .is_ok_and(|own| *own == *start)
}

/// The boxes in the first of `outer` that is an association with this label.
fn labelled(
    source: &Source,
    outer: &[([u8; 4], Range<u64>)],
    label: &str,
) -> Option<Vec<([u8; 4], Range<u64>)>> {
    let mut associations =
        outer.iter().filter(|(kind, _)| kind == b"asoc").map(|(_, range)| boxes(source, range.clone()));
    associations.find(|inner| matches!(inner.first(), Some((kind, own)) if kind == b"lbl " && starts_with(source, own, label.as_bytes())))
}

/// GeoJP2 goes before GMLJP2. Either may come after the codestream.
pub fn of_jp2(source: &Source) -> Place {
    let whole = 0..source.byte_len();
    if !starts_with(source, &whole, SIGNATURE) {
        return Place::default();
    }
    let top = boxes(source, whole);
    let tiff = top.iter().find(|(kind, range)| kind == b"uuid" && starts_with(source, range, GEOJP2_UUID));
    let of_tiff = tiff.and_then(|(_, range)| place_of_tiff(&contents(source, range)?[GEOJP2_UUID.len()..]));
    let of_gml = || {
        let root = labelled(source, &labelled(source, &top, "gml.data")?, "gml.root-instance")?;
        gml::place(&text(&contents(source, &root.iter().find(|(kind, _)| kind == b"xml ")?.1)?))
    };
    match of_tiff {
        Some(place @ Place { transform: Some(_), keys: Some(_) }) => place,
        Some(Place { transform, keys }) => {
            let gml = of_gml().unwrap_or_default();
            Place { transform: transform.or(gml.transform), keys: keys.or(gml.keys) }
        }
        None => of_gml().unwrap_or_default(),
    }
}
