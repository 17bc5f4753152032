//! OME-TIFF differs from plain TIFF in these ways:
//!
//! - The first description is XML that lists the images, which are the scenes, and the pages of each. Such a
//!   page is at full resolution, so it is never a level of a larger one. Levels are in SubIFDs.
//! - The XML gives each image's pixel size, which holds over the resolution tags.
//! - In a set of files, the XML lists the pages of all of them, or only points to a file that does.

mod files;
mod images;

use std::collections::BTreeMap;
use std::sync::Arc;

use wavelith_core::{Result, ensure, error};

use self::files::Files;
use self::images::{Image, Run};
use super::directory::{Encoding, MAX_BLOB_LEN};
use super::page::{Page, tag};
use super::scene::{self, Picture, Scene};
use super::{Directory, generic};
use crate::fields::text;
use crate::{Series, Source, xml};

pub(super) fn detect(_: &Source, _: &Page, description: &str) -> bool {
    description.contains("<OME") || description.trim_end().ends_with("OME>")
}

/// The XML of a set, from a file that is that XML or a TIFF file that has it.
fn companion(source: &Source, name: &str) -> Result<String> {
    let sibling = source.sibling(name)?;
    let Some(encoding) = Encoding::of(&sibling.read_up_to(0, 4)?) else {
        ensure!(sibling.byte_len() <= MAX_BLOB_LEN, LimitExceeded, "it has over {MAX_BLOB_LEN} bytes");
        return Ok(text(&sibling.read(0, sibling.byte_len())?));
    };
    let first = Directory::read(&sibling, encoding, encoding.first_directory(&sibling)?)?;
    Ok(first.find(tag::DESCRIPTION).and_then(|values| values.text(&sibling)).unwrap_or_default())
}

/// The images of the file or of its set.
fn read_images(source: &Source, description: &str) -> Result<Vec<Image>> {
    let faulty = || error!(Corrupt, "the OME-XML is not well formed, has a DTD, or is over the limits");
    let document = xml::parse(description).ok_or_else(faulty)?;
    let root = document.root_element();
    let own_uuid = root.attribute("UUID");
    let Some(name) = xml::descend(root, &["BinaryOnly"]).and_then(|node| node.attribute("MetadataFile"))
    else {
        return Ok(images::read(root, own_uuid));
    };
    let named = |error: wavelith_core::Error| error.context(format!("the OME-XML is in {name:?}"));
    let text = companion(source, name).map_err(named)?;
    Ok(images::read(xml::parse(&text).ok_or_else(faulty).map_err(named)?.root_element(), own_uuid))
}

/// Tells which image a page of the open file belongs to.
struct Owners<'i>(BTreeMap<usize, (usize, &'i Run)>);

impl<'i> Owners<'i> {
    fn new(images: &'i [Image]) -> Self {
        let mut by_first_page = BTreeMap::new();
        for (index, image) in images.iter().enumerate() {
            for run in image.runs.iter().filter(|run| run.file.is_none()) {
                by_first_page.entry(run.first_page).or_insert((index, run));
            }
        }
        Self(by_first_page)
    }

    fn image_of(&self, page: &Page) -> Option<usize> {
        let (first, &(image, run)) = self.0.range(..=page.number).next_back()?;
        // A run of all pages does not mean those that are flagged as reduced.
        run.len.map_or(!page.is_reduced, |len| page.number - first < len).then_some(image)
    }
}

/// The name of a slide's label, overview or thumbnail, by that of its image.
fn role(image: &Image) -> Option<&'static str> {
    let name = image.name.to_lowercase();
    match name.strip_suffix(" image").unwrap_or(&name) {
        "label" => Some("label"),
        "macro" | "overview" => Some("macro"),
        "thumbnail" => Some("thumbnail"),
        _ => None,
    }
}

/// A picture that shows how an image's planes are stored, and the run that it is from, if any. Other files
/// are opened only if the first picture of this one has another size.
fn model<'i>(source: &Source, image: &'i Image, files: &Files) -> Result<(Arc<Picture>, Option<&'i Run>)> {
    let mut own = image.runs.iter().filter(|run| run.file.is_none());
    let sound =
        |run: &'i Run| Some((files.own.get(&run.first_page).filter(|picture| picture.pixel.is_some())?, run));
    if let Some((picture, run)) = own.find_map(sound) {
        return Ok((picture.clone(), Some(run)));
    }
    let run = &image.runs[0];
    match files.own.values().next() {
        Some(first) if run.file.is_some() && Some(first.size()) == image.size => Ok((first.clone(), None)),
        _ => Ok((files.picture(source, run.file.as_ref(), run.first_page)?, Some(run))),
    }
}

fn scene(source: &Source, name: String, image: Image, files: &Arc<Files>) -> Result<Series> {
    let mut axes = image.axes.ok_or_else(|| error!(Corrupt, "the OME-XML gives the image no valid axes"))?;
    let (like, first_run) = model(source, &image, files)?;
    let samples = like.pixel.map_or(1, |pixel| pixel.samples as usize);
    for (_, len) in axes.iter_mut().filter(|(letter, len)| *letter == 'C' && len.is_multiple_of(samples)) {
        *len /= samples;
    }
    let place = |run: &Run| {
        let step = |place: usize, (&index, &(_, len))| {
            (index < len).then(|| place.checked_mul(len)?.checked_add(index))?
        };
        run.start.iter().zip(&axes).try_fold(0, step)
    };
    let first_present = first_run.and_then(place).unwrap_or(0);
    let mut notes = like.notes.clone();
    notes.microns_per_pixel =
        image.microns_per_pixel.or(notes.microns_per_pixel.filter(|_| first_run.is_some()));
    notes.slice_microns = image.slice_microns;
    notes.vendor = Some("ome");
    let runs: BTreeMap<_, _> = image.runs.into_iter().filter_map(|run| Some((place(&run)?, run))).collect();
    let files = files.clone();
    let scene =
        Scene { name, axes: axes.into(), channel_names: image.channel_names, like, first_present, notes };
    Ok(scene.into_series(move |source, place| {
        let run = runs.range(..=place).next_back().map(|(first, run)| (place - first, run));
        let run = run.filter(|(step, run)| run.len.is_none_or(|len| *step < len));
        let (step, run) = run.ok_or_else(|| error!(Truncated, "the OME-XML lists no page for its plane"))?;
        files.picture(source, run.file.as_ref(), run.first_page.saturating_add(step))
    }))
}

pub(super) fn open(source: &Source, mut pages: Vec<Page>, description: &str) -> Result<Vec<Series>> {
    let (images, fault) = match read_images(source, description) {
        Ok(images) => (images, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    let owners = Owners::new(&images);
    let mut image_of_page = BTreeMap::new();
    for page in &mut pages {
        let Some(index) = owners.image_of(page) else { continue };
        page.notes.microns_per_pixel = images[index].microns_per_pixel.or(page.notes.microns_per_pixel);
        page.role = role(&images[index]);
        image_of_page.insert(page.number, index);
    }
    let pyramids = generic::group(pages, |page, above| {
        // Where the images are not known, tiles alone do not make a level.
        let is_marked =
            if owners.0.is_empty() { page.is_reduced } else { generic::is_marked_as_level(page, above) };
        is_marked && !image_of_page.contains_key(&page.number)
    })?;
    let (mut series, pictures) = scene::series_and_pictures(pyramids, None)?;
    let files = Arc::new(Files::new(pictures, &images));
    let scenes = images.into_iter().enumerate().map(|(index, image)| {
        // Only the page is the label, so that there is one series of that name.
        let name = if role(&image).is_some() {
            format!("image {index}: {}", image.name)
        } else {
            image.name.clone()
        };
        scene(source, name.clone(), image, &files).unwrap_or_else(|error| scene::faulty(name, error))
    });
    let mut scenes: Vec<_> = scenes.collect();
    for (page, picture) in &files.own {
        let Some(&index) = image_of_page.get(page) else { continue };
        match scenes[index].planes / picture.planes() {
            count @ 2.. => series[picture.series].partial = Some(scene::partial(count, index)),
            _ => series[picture.series].channel_names.clone_from(&scenes[index].channel_names),
        }
    }
    scenes.extend(fault.map(|error| scene::faulty(String::new(), error)));
    scene::append(&mut series, scenes);
    Ok(series)
}
