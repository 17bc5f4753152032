//! GMLJP2, versions 1 and 2: a grid with an origin and a vector for each axis.

use roxmltree::Node;

use super::{GeoKeys, Place, epsg, from_corner};
use crate::fields::decimal;
use crate::xml;

/// The first two of a list of numbers.
fn pair(node: Node) -> Option<[f64; 2]> {
    let mut numbers =
        node.text()?.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    Some([decimal(numbers.next()?)?, decimal(numbers.next()?)?])
}

/// The EPSG code in a system's name, and whether coordinates follow EPSG's order of axes.
fn code_in(name: &str) -> Option<(u16, bool)> {
    let name = name.trim().to_ascii_lowercase();
    let (before, code) = name.rsplit_once([':', '/'])?;
    let is_uri =
        before.starts_with("urn:") && before.contains(":crs:epsg") || before.contains("/def/crs/epsg/");
    (is_uri || before == "epsg").then_some((code.parse().ok()?, is_uri))
}

pub fn place(text: &str) -> Option<Place> {
    let document = xml::parse(text)?;
    let first = |name| document.descendants().find(|node| node.tag_name().name() == name);
    let grid = first("RectifiedGrid")?;
    let point = xml::descend(grid, &["origin", "Point"])?;
    let mut origin = pair(xml::children(point, "pos").chain(xml::children(point, "coordinates")).next()?)?;
    let mut vectors = xml::children(grid, "offsetVector").map(pair);
    let mut across = vectors.next()??;
    let mut down = vectors.next()??;

    let name =
        [Some(point), first("Envelope"), Some(grid)].into_iter().find_map(|node| node?.attribute("srsName"));
    let code = name.and_then(code_in);
    // Some writers overrule EPSG's order by naming the axes.
    let axes: Vec<_> = xml::children(grid, "axisName").filter_map(|axis| axis.text()).collect();
    let is_east_first = matches!(axes[..], [east, north] if ["Easting", "Longitude"].contains(&east) && ["Northing", "Latitude"].contains(&north));
    if code.is_some_and(|(code, follows_epsg)| follows_epsg && epsg::is_north_first(code)) && !is_east_first {
        [&mut origin, &mut across, &mut down].into_iter().for_each(|pair| pair.reverse());
        // GDAL says so in a comment if it was told to write the vectors in that order too.
        if text.contains("GDAL_JP2K_ALT_OFFSETVECTOR_ORDER=TRUE") {
            std::mem::swap(&mut across, &mut down);
        }
    }
    let transform = from_corner([across[0], down[0], origin[0], across[1], down[1], origin[1]]);
    Some(Place { transform: Some(transform), keys: code.map(|(code, _)| GeoKeys::of_code(code)) })
}
