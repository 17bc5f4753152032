//! What a CZI file's XML says about all its scenes.

use roxmltree::Node;

use crate::fields::{length, spacing};
use crate::{Metadata, xml};

#[derive(Debug, Default)]
pub(super) struct Notes {
    microns_per_pixel: Option<[f64; 2]>,
    slice_microns: Option<f64>,
    /// By the index of the dimension C.
    channel_names: Vec<String>,
}

/// The distance of pixels along an axis, which the XML gives in metres.
fn microns(metadata: Node, axis: &str) -> Option<f64> {
    let items = xml::descend(metadata, &["Scaling", "Items"])?;
    let distance =
        xml::children(items, "Distance").find(|distance| distance.attribute("Id") == Some(axis))?;
    Some(length(xml::descend(distance, &["Value"])?.text()?)? * 1e6)
}

/// `None` unless some channel at this place in the XML has a name.
fn channel_names(metadata: Node, path: &[&'static str]) -> Option<Vec<String>> {
    let channels = xml::children(xml::descend(metadata, path)?, "Channel");
    let names: Vec<_> =
        channels.map(|channel| channel.attribute("Name").unwrap_or_default().to_owned()).collect();
    names.iter().any(|name| !name.is_empty()).then_some(names)
}

impl Notes {
    pub fn read(text: &str) -> Option<Self> {
        let document = xml::parse(text)?;
        let metadata = xml::descend(document.root_element(), &["Metadata"])?;
        let acquired = channel_names(metadata, &["Information", "Image", "Dimensions", "Channels"]);
        let names = acquired.or_else(|| channel_names(metadata, &["DisplaySetting", "Channels"]));
        Some(Self {
            microns_per_pixel: microns(metadata, "X").zip(microns(metadata, "Y")).map(Into::into),
            slice_microns: microns(metadata, "Z"),
            channel_names: names.unwrap_or_default(),
        })
    }

    /// That of a series with these indices of C.
    pub fn metadata(&self, channels: &[i32]) -> Metadata {
        let name = |&index: &i32| self.channel_names.get(usize::try_from(index).ok()?).cloned();
        Metadata {
            microns_per_pixel: self.microns_per_pixel,
            spacing: spacing(self.microns_per_pixel, self.slice_microns),
            channel_names: channels.iter().map(name).collect::<Option<_>>().unwrap_or_default(),
            ..Metadata::default()
        }
    }
}
