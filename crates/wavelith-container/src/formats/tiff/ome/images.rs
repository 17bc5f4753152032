//! What OME-XML says of each image: its axes, channels and pixel size, and where its planes are.

use roxmltree::Node;

use crate::fields::{length, microns_in};
use crate::xml;

const MAX_IMAGES: usize = 1 << 17;

/// Another file of a set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileName {
    pub name: Option<String>,
    pub uuid: String,
}

/// Planes in a row that are pages in a row: one `TiffData`.
#[derive(Debug)]
pub(super) struct Run {
    /// The indices of its first plane along the image's axes.
    pub start: [usize; 3],
    pub first_page: usize,
    /// `None` for all pages.
    pub len: Option<usize>,
    /// `None` for the file that is open.
    pub file: Option<FileName>,
}

#[derive(Debug)]
pub(super) struct Image {
    pub name: String,
    pub size: Option<(u32, u32)>,
    /// Slowest first. `C` counts every sample of a pixel. `None` if the XML is faulty.
    pub axes: Option<[(char, usize); 3]>,
    pub channel_names: Vec<String>,
    pub microns_per_pixel: Option<[f64; 2]>,
    pub slice_microns: Option<f64>,
    pub runs: Vec<Run>,
}

fn number<T: std::str::FromStr>(node: Node, name: &str) -> Option<T> {
    node.attribute(name)?.trim().parse().ok()
}

fn microns(pixels: Node, axis: char) -> Option<f64> {
    let unit = pixels.attribute(&*format!("PhysicalSize{axis}Unit")).unwrap_or("µm");
    Some(length(pixels.attribute(&*format!("PhysicalSize{axis}"))?)? * microns_in(unit)?)
}

fn axes(pixels: Node) -> Option<[(char, usize); 3]> {
    let order = pixels.attribute("DimensionOrder").unwrap_or("XYCZT").strip_prefix("XY")?;
    let &[fast, middle, slow] = order.as_bytes() else { return None };
    let axis = |letter: u8| {
        let letter = char::from(letter);
        let len = pixels.attribute(&*format!("Size{letter}")).unwrap_or("1").trim().parse().ok()?;
        (len > 0).then_some((letter, len))
    };
    "ZCT".chars().all(|letter| order.contains(letter)).then_some([axis(slow)?, axis(middle)?, axis(fast)?])
}

fn run(data: Node, axes: Option<[(char, usize); 3]>) -> Run {
    let first_page = number(data, "IFD");
    let len = number(data, "PlaneCount").or(number(data, "NumPlanes")).or(first_page.map(|_| 1));
    let file = xml::descend(data, &["UUID"]).map(|uuid| FileName {
        name: uuid.attribute("FileName").map(str::to_owned),
        uuid: uuid.text().unwrap_or_default().trim().to_owned(),
    });
    let index = |(letter, _): (char, usize)| number(data, &format!("First{letter}")).unwrap_or(0);
    Run {
        start: axes.map_or([0; 3], |axes| axes.map(index)),
        first_page: first_page.unwrap_or(0),
        len: len.filter(|&len| len > 0),
        file,
    }
}

fn image(node: Node) -> Option<Image> {
    let pixels = xml::descend(node, &["Pixels"])?;
    let axes = axes(pixels);
    let runs: Vec<_> = xml::children(pixels, "TiffData").map(|data| run(data, axes)).collect();
    let names = xml::children(pixels, "Channel").map(|channel| channel.attribute("Name").unwrap_or_default());
    let names: Vec<_> = names.map(str::to_owned).collect();
    (!runs.is_empty()).then(|| Image {
        name: node.attribute("Name").unwrap_or_default().to_owned(),
        size: number(pixels, "SizeX").zip(number(pixels, "SizeY")),
        axes,
        channel_names: if names.iter().all(String::is_empty) { Vec::new() } else { names },
        microns_per_pixel: microns(pixels, 'X').zip(microns(pixels, 'Y')).map(Into::into),
        slice_microns: microns(pixels, 'Z'),
        runs,
    })
}

/// The images that have planes in TIFF files. `own_uuid` is that of the file that is open, if it states one.
pub(super) fn read(root: Node, own_uuid: Option<&str>) -> Vec<Image> {
    let mut images: Vec<_> = xml::children(root, "Image").filter_map(image).take(MAX_IMAGES).collect();
    let mut files = images.iter().flat_map(|image| &image.runs).map(|run| &run.file);
    // A file that is alone is the one that is meant, whatever it has been renamed to.
    let first = files.next();
    let is_alone = files.all(|file| Some(file) == first);
    for run in images.iter_mut().flat_map(|image| &mut image.runs) {
        run.file.take_if(|file| is_alone || Some(&*file.uuid) == own_uuid);
    }
    images
}
