//! GeoTIFF's tags (OGC 19-008).

use super::directory::{Directory, Encoding, Values};
use crate::Source;
use crate::geo::{GeoKeys, Place, Transform, from_corner};

const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
const KEY_DIRECTORY: u16 = 34735;
const DOUBLE_PARAMS: u16 = 34736;
const ASCII_PARAMS: u16 = 34737;

/// Keys point to their values with 16 bits.
const MAX_VALUES: u64 = 1 << 16;

/// The tags of a page that has any. Their values stay in the file until they are asked for.
#[derive(Clone, Debug)]
pub(super) struct GeoTags(Vec<(u16, Values)>);

impl GeoTags {
    pub fn find(directory: &Directory) -> Option<Self> {
        let tags = [PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, KEY_DIRECTORY, DOUBLE_PARAMS, ASCII_PARAMS];
        let found: Vec<_> = tags.into_iter().filter_map(|tag| Some((tag, directory.find(tag)?))).collect();
        (!found.is_empty()).then_some(Self(found))
    }

    /// The values of a tag, converted. None unless each has `size` bytes.
    fn list<T>(&self, source: &Source, tag: u16, size: u64, convert: fn(u64) -> T) -> Vec<T> {
        let found =
            self.0.iter().find(|(own, values)| *own == tag && values.byte_len() / values.count == size);
        let values = found.and_then(|(_, values)| values.first(source, values.count.min(MAX_VALUES)).ok());
        values.into_iter().flatten().map(convert).collect()
    }

    fn transform(&self, source: &Source) -> Option<Transform> {
        let doubles = |tag| self.list(source, tag, 8, f64::from_bits);
        match (&doubles(PIXEL_SCALE)[..], &doubles(TIE_POINTS)[..], &doubles(TRANSFORMATION)[..]) {
            (&[across, down, ..], &[column, row, _, x, y, _, ..], _) if across != 0.0 && down != 0.0 => {
                // Writers that give a negative height still mean that north is up.
                let down = -down.abs();
                Some([across, 0.0, x - column * across, 0.0, down, y - row * down])
            }
            (_, _, &[a, b, _, c, d, e, _, f, _, _, _, _, _, _, _, _]) => Some([a, b, c, d, e, f]),
            _ => None,
        }
    }

    pub fn place(&self, source: &Source) -> Place {
        let directory = self.list(source, KEY_DIRECTORY, 2, |value| value as u16);
        let mut keys = (directory.len() >= 8).then(|| GeoKeys {
            directory,
            doubles: self.list(source, DOUBLE_PARAMS, 8, f64::from_bits),
            ascii: self.list(source, ASCII_PARAMS, 1, |value| value as u8),
        });
        let is_from_centre = keys.as_mut().is_some_and(GeoKeys::take_pixel_is_point);
        let transform = self.transform(source).map(|own| if is_from_centre { from_corner(own) } else { own });
        Place { transform, keys }
    }
}

/// What the first page of a TIFF file says.
pub(crate) fn place_of_tiff(file: &[u8]) -> Option<Place> {
    let (source, encoding) = (Source::borrowed(file), Encoding::of(file)?);
    let directory = Directory::read(&source, encoding, encoding.first_directory(&source).ok()?).ok()?;
    Some(GeoTags::find(&directory)?.place(&source))
}
