//! The flags of `wavelith decode` for pixel operations.

use std::str::FromStr;

use clap::Args;
use wavelith::{
    Channels, ColourSpace, DecodeOptions, Filter, Fit, Icc, ImageInfo, Item, Region, SampleType, Voi,
};

#[derive(Debug, Args)]
#[command(next_help_heading = "Pixel operations")]
pub struct Operations {
    /// Apply each frame's slope and intercept, or its Modality LUT
    #[arg(long)]
    rescale: bool,
    /// Rescale, then map the file's window or this one to 0..1, or to all of an integer --dtype
    #[arg(long, value_name = "file|C,W", value_parser = voi, allow_hyphen_values = true)]
    voi: Option<Voi>,
    /// Convert from the file's ICC profile
    #[arg(long, value_name = "srgb")]
    icc: Option<Icc>,
    /// Convert gray, palette, alpha, RGB and CMYK pictures to these channels
    #[arg(long, value_name = "rgb|gray")]
    channels: Option<Channels>,
    /// The size of the result
    #[arg(long, value_name = "W,H", value_parser = size)]
    resize: Option<(u32, u32)>,
    /// How to resize: bilinear, bicubic, area or nearest
    #[arg(long, default_value = "bilinear")]
    filter: Filter,
    /// What to do with a picture of another shape: stretch, contain or cover
    #[arg(long, default_value = "stretch")]
    fit: Fit,
    /// An overview that fits in this size
    #[arg(long, value_name = "W,H", value_parser = size, conflicts_with = "resize")]
    thumbnail: Option<(u32, u32)>,
    /// Give --region at so many microns a pixel: X,Y in pixels of level 0, and W,H in those of the result
    #[arg(long, value_name = "MICRONS", requires = "region")]
    pub mpp: Option<f64>,
    /// The microns a pixel of level 0, in place of what the file says
    #[arg(long, value_name = "MICRONS", requires = "mpp")]
    source_mpp: Option<f64>,
    /// Planes that become the channels of one picture
    #[arg(long, value_name = "P,...", value_delimiter = ',', conflicts_with_all = ["plane", "frame"])]
    pub planes: Vec<usize>,
    /// The value of gaps and padding, or one for each channel
    #[arg(
        long,
        value_name = "V,...",
        value_delimiter = ',',
        default_value = "0",
        allow_hyphen_values = true
    )]
    fill: Vec<f64>,
    /// float16 or float32; with --rescale also an integer type, and with --voi uint8 or uint16
    #[arg(long, value_name = "TYPE", value_parser = sample_type)]
    dtype: Option<SampleType>,
}

impl Operations {
    pub fn added_to(&self, mut options: DecodeOptions) -> DecodeOptions {
        options.voi = self.voi;
        options.icc = self.icc;
        options.channels = self.channels;
        options.resize = self.resize;
        options.sample_type = self.dtype;
        // A patch takes the region's place.
        options.region = options.region.filter(|_| self.mpp.is_none());
        options.with_file_rescale(self.rescale).with_filter(self.filter).with_fit(self.fit)
    }

    pub fn narrow<'a>(&'a self, item: Item<'a>, region: Option<Region>) -> Item<'a> {
        let mut item = item.with_fill_colour(&self.fill);
        if let (Some(mpp), Some(Region { x, y, width, height, .. })) = (self.mpp, region) {
            item = item.with_patch((x.into(), y.into()), (width, height)).with_mpp(mpp);
        }
        item = self.source_mpp.map_or(item, |mpp| item.with_source_mpp(mpp));
        self.thumbnail.map_or(item, |size| item.with_thumbnail(size))
    }

    /// Whether the result has a size of its own.
    pub fn resizes(&self) -> bool {
        self.resize.or(self.thumbnail).is_some() || self.mpp.is_some()
    }

    /// What still holds of a file's colours after the operations.
    pub fn colours(&self, info: &ImageInfo) -> ImageInfo {
        let mut info = info.clone();
        if self.icc.is_some() || self.channels.is_some() || self.voi.is_some() {
            let is_kept = self.icc.is_none()
                && self.voi.is_none()
                && self.channels == Some(Channels::Rgb)
                && info.channels == 3;
            info.icc_profile = info.icc_profile.filter(|_| is_kept);
        }
        info.colour_space = match self.channels {
            Some(Channels::Gray) => ColourSpace::Gray,
            Some(_) => ColourSpace::Rgb,
            None if self.planes.len() > 1 => ColourSpace::Unknown,
            None => info.colour_space,
        };
        info
    }
}

fn pair<T: FromStr>(text: &str) -> Option<(T, T)> {
    let (first, second) = text.split_once(',')?;
    first.trim().parse().ok().zip(second.trim().parse().ok())
}

fn size(text: &str) -> Result<(u32, u32), &'static str> {
    pair(text)
        .filter(|&(width, height)| width > 0 && height > 0)
        .ok_or("expected a width and a height above 0, such as 224,224")
}

fn voi(text: &str) -> Result<Voi, &'static str> {
    let window = pair(text).map(|(centre, width)| Voi::Window(centre, width));
    window
        .or((text == "file").then_some(Voi::File))
        .ok_or("expected file, or a centre and a width such as 40,400")
}

fn sample_type(text: &str) -> Result<SampleType, String> {
    use SampleType::{F16, F32, I8, I16, I32, U8, U16};
    let all = [U8, I8, U16, I16, I32, F16, F32];
    let unknown = || format!("expected one of {}", all.map(SampleType::name).join(", "));
    all.into_iter().find(|sample| sample.name() == text).ok_or_else(unknown)
}
