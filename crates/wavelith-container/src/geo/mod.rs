//! Where a picture lies on the earth, from GeoTIFF's tags or a JP2 file's boxes. The rules are GDAL's.

mod epsg;
mod gml;
mod jp2;
mod keys;

pub(crate) use self::jp2::of_jp2;
pub use self::keys::GeoKeys;
use crate::Metadata;

/// The rows `a b c` and `d e f` of the matrix from (column, row, 1) to x and y.
pub(crate) type Transform = [f64; 6];

/// What one description says.
#[derive(Debug, Default)]
pub(crate) struct Place {
    /// From the corner of the first pixel.
    pub transform: Option<Transform>,
    pub keys: Option<GeoKeys>,
}

impl Place {
    /// The metadata that says this and nothing else.
    pub fn metadata(self) -> Metadata {
        Metadata {
            crs: self.keys.as_ref().and_then(GeoKeys::name),
            transform: self.transform.filter(|transform| transform.iter().all(|value| value.is_finite())),
            geo_keys: self.keys,
            ..Metadata::default()
        }
    }
}

/// Counts from the corner of the first pixel, where `transform` counts from its centre.
pub(crate) fn from_corner([a, b, c, d, e, f]: Transform) -> Transform {
    [a, b, c - (a * 0.5 + b * 0.5), d, e, f - (d * 0.5 + e * 0.5)]
}
