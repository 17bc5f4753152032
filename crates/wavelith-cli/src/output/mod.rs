//! Writes decoded pictures to files, whole or not at all.

mod numpy;
mod png;
mod tiff;
mod whole;

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use wavelith::{ChannelOrder, ColourSpace, DecodedImage, Error, ErrorKind, ImageInfo, Result, SurfaceLayout};

pub use self::tiff::is_own_tiff;
use crate::georeference::Georeference;
use crate::inputs::has_extension;
use crate::strips::Extent;

const BUFFER_LEN: usize = 64 << 10;

type Sink<'a> = BufWriter<&'a mut dyn Write>;

pub fn is_standard_output(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path.as_os_str() == *name)
}

/// Whether `path` is a pipe, a device or an inherited descriptor, which must be written to and not replaced.
fn is_stream(path: &Path) -> bool {
    ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|start| path.starts_with(start))
        || fs::metadata(path).is_ok_and(|existing| !existing.is_file())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    /// 8 or 16 unsigned bits, up to four channels
    Png,
    /// Any sample type; a page for each plane
    #[value(alias = "tif")]
    Tiff,
    /// One NumPy array
    Npy,
    /// A NumPy array for each channel: c0, c1, ...
    Npz,
}

/// One or more planes of the same layout.
pub struct Picture<'a> {
    planes: &'a [DecodedImage],
    layout: &'a SurfaceLayout,
    colour_space: ColourSpace,
    icc_profile: Option<&'a [u8]>,
    georeference: Georeference<'a>,
}

/// Planes that arrive as strips of whole rows.
pub struct Streamed<'a> {
    pub extent: Extent,
    pub strips: &'a mut dyn Iterator<Item = Result<DecodedImage>>,
    pub info: Option<&'a ImageInfo>,
    pub georeference: Georeference<'a>,
}

impl Streamed<'_> {
    /// Hands `write` each strip of the next plane, with the number of its first row.
    fn for_each_strip(&mut self, mut write: impl FnMut(&Picture, u32) -> io::Result<()>) -> io::Result<()> {
        let mut top = 0;
        while top < self.extent.height {
            let strip =
                [self.strips.next().expect("the strips cover the planes").map_err(io::Error::other)?];
            write(&Picture::new(&strip, self.info, self.georeference).map_err(io::Error::other)?, top)?;
            top += strip[0].layout().height();
        }
        Ok(())
    }
}

fn unfit(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

impl<'a> Picture<'a> {
    pub fn new(
        planes: &'a [DecodedImage],
        info: Option<&'a ImageInfo>,
        georeference: Georeference<'a>,
    ) -> Result<Self> {
        let layout = planes[0].layout();
        if let Some(other) = planes.iter().find(|plane| plane.layout() != layout) {
            return Err(unfit(format!(
                "its planes differ, {layout} and {}; choose one with --plane",
                other.layout()
            )));
        }
        let colour_space = info.map_or(ColourSpace::Unknown, |info| info.colour_space);
        Ok(Self {
            planes,
            layout,
            colour_space,
            icc_profile: info.and_then(|info| info.icc_profile.as_deref()),
            georeference,
        })
    }

    /// Row `y` of a plane with its channels interleaved. `spare` holds it if the plane does not.
    fn row<'r>(&self, plane: &'r DecodedImage, y: u32, spare: &'r mut Vec<u8>) -> &'r [u8] {
        let (channels, size) = (self.layout.channels(), self.layout.sample_type().size());
        let row_of = |channel: usize| {
            let place = channels[channel];
            &plane.as_bytes()[place.offset + y as usize * place.row_stride..][..place.row_stride]
        };
        if self.layout.order() == ChannelOrder::Last || channels.len() == 1 {
            return row_of(0);
        }
        spare.resize(self.layout.width() as usize * channels.len() * size, 0);
        for channel in 0..channels.len() {
            let places = spare[channel * size..].chunks_mut(channels.len() * size);
            places
                .zip(row_of(channel).chunks(size))
                .for_each(|(place, sample)| place[..size].copy_from_slice(sample));
        }
        spare
    }

    /// Hands each interleaved row of a plane to `write`.
    fn rows<E>(&self, plane: &DecodedImage, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut spare = Vec::new();
        (0..self.layout.height()).try_for_each(|y| write(self.row(plane, y, &mut spare)))
    }
}

impl OutputFormat {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Png => "png",
            Self::Tiff => "tiff",
            Self::Npy => "npy",
            Self::Npz => "npz",
        }
    }

    /// The format that a file's name stands for.
    pub fn of(path: &Path) -> Option<Self> {
        let named = |format: &Self| has_extension(path, &[format.extension()]);
        let all = [Self::Png, Self::Tiff, Self::Npy, Self::Npz];
        all.into_iter().find(named).or(has_extension(path, &["tif"]).then_some(Self::Tiff))
    }

    pub fn write(self, picture: &Picture, path: &Path) -> Result<()> {
        if self != Self::Npz && picture.layout.shape().is_none() {
            return Err(unfit("its raw components differ in size, which only npz can hold".into()));
        }
        if self == Self::Png {
            png::check(picture)?;
        }
        match self {
            Self::Png => write_in_order(path, |sink| png::write(picture, sink)),
            Self::Npy => write_in_order(path, |sink| numpy::write_npy(picture, sink)),
            Self::Npz => write_in_order(path, |sink| numpy::write_npz(picture, sink)),
            Self::Tiff => write_with_seeking(path, |file| tiff::write(picture, file)),
        }
    }

    /// Whether [`stream`](Self::stream) can write it.
    pub fn can_stream(self) -> bool {
        matches!(self, Self::Tiff | Self::Npy)
    }

    pub fn stream(self, mut streamed: Streamed, path: &Path) -> Result<()> {
        match self {
            Self::Tiff => write_with_seeking(path, |file| tiff::stream(&mut streamed, file)),
            _ => write_in_order(path, |sink| numpy::stream_npy(&mut streamed, sink)),
        }
    }
}

/// Names the output in an error of writing. An error of decoding comes through as it is.
fn failure(error: io::Error, path: &Path) -> Error {
    error
        .downcast()
        .unwrap_or_else(|error| Error::from(error).context(format!("cannot write {}", path.display())))
}

/// Writes an output of any kind from its first byte to its last.
fn write_in_order(path: &Path, fill: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    let buffered = |stream: &mut dyn Write| {
        let mut sink = BufWriter::with_capacity(BUFFER_LEN, stream as &mut dyn Write);
        fill(&mut sink).and_then(|()| sink.flush())
    };
    let written = if is_standard_output(path) {
        buffered(&mut io::stdout().lock())
    } else if is_stream(path) {
        File::options().append(true).open(path).and_then(|mut file| buffered(&mut file))
    } else {
        whole::write(path, |file| buffered(file))
    };
    written.map_err(|error| failure(error, path))
}

/// The same for an encoder that goes back to fill in offsets, which a stream does not allow.
fn write_with_seeking(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    if !is_standard_output(path) && !is_stream(path) {
        return whole::write(path, fill).map_err(|error| failure(error, path));
    }
    write_in_order(path, |sink| {
        let mut file = tempfile::tempfile()?;
        fill(&mut file)?;
        file.rewind()?;
        io::copy(&mut file, sink).map(drop)
    })
}
