//! GeoTIFF's keys, which define a coordinate reference system (OGC 19-008).

use super::epsg;

const MODEL_TYPE: u16 = 1024;
const RASTER_TYPE: u16 = 1025;
const GEOGRAPHIC_CRS: u16 = 2048;
const PROJECTED_CRS: u16 = 3072;
const VERTICAL_CRS: u16 = 4096;

const PROJECTED: u16 = 1;
const GEOGRAPHIC: u16 = 2;
const PIXEL_IS_AREA: u16 = 1;
const PIXEL_IS_POINT: u16 = 2;
/// From here on, codes are not EPSG's.
const USER_DEFINED: u16 = 32767;

/// A coordinate reference system as the values of GeoTIFF's three tags, for writing them again.
///
/// They can also define a system that has no EPSG code. The raster type is always `PixelIsArea`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GeoKeys {
    /// `GeoKeyDirectoryTag`, 34735.
    pub directory: Vec<u16>,
    /// `GeoDoubleParamsTag`, 34736. It may be empty.
    pub doubles: Vec<f64>,
    /// `GeoAsciiParamsTag`, 34737. It may be empty.
    pub ascii: Vec<u8>,
}

impl GeoKeys {
    /// The keys of a system that has an EPSG code.
    pub(crate) fn of_code(code: u16) -> Self {
        let (model, key) =
            if epsg::is_geographic(code) { (GEOGRAPHIC, GEOGRAPHIC_CRS) } else { (PROJECTED, PROJECTED_CRS) };
        let entries =
            [[1, 1, 0, 3], [MODEL_TYPE, 0, 1, model], [RASTER_TYPE, 0, 1, PIXEL_IS_AREA], [key, 0, 1, code]];
        Self { directory: entries.concat(), doubles: Vec::new(), ascii: Vec::new() }
    }

    /// The place in the directory of a key's value, if it is a number that stands there.
    fn place(&self, key: u16) -> Option<usize> {
        let (header, entries) = self.directory.as_chunks::<4>().0.split_first()?;
        let index = entries.iter().take(header[3].into()).position(|entry| entry[..2] == [key, 0])?;
        Some(4 * (index + 1) + 3)
    }

    fn number(&self, key: u16) -> Option<u16> {
        Some(self.directory[self.place(key)?])
    }

    /// Makes the raster type `PixelIsArea`. Returns whether it was `PixelIsPoint`.
    pub(crate) fn take_pixel_is_point(&mut self) -> bool {
        let place = self.place(RASTER_TYPE);
        place.is_some_and(|place| {
            std::mem::replace(&mut self.directory[place], PIXEL_IS_AREA) == PIXEL_IS_POINT
        })
    }

    /// Such as `EPSG:32631`, unless the keys define a system of their own.
    pub(crate) fn name(&self) -> Option<String> {
        let code = |key| self.number(key).filter(|code| (1..USER_DEFINED).contains(code));
        let horizontal = match self.number(MODEL_TYPE) {
            Some(GEOGRAPHIC) => code(GEOGRAPHIC_CRS)?,
            Some(PROJECTED | USER_DEFINED) | None => code(PROJECTED_CRS)?,
            Some(_) => return None,
        };
        // Before revision 1.1, writers put all sorts of things here.
        Some(match code(VERTICAL_CRS).filter(|_| self.directory[1..3] == [1, 1]) {
            Some(solid) if epsg::is_geographic(solid) && epsg::is_geographic(horizontal) => {
                format!("EPSG:{solid}")
            }
            Some(vertical) if !epsg::is_geographic(vertical) => format!("EPSG:{horizontal}+{vertical}"),
            _ => format!("EPSG:{horizontal}"),
        })
    }
}
