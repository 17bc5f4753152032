//! Writes decoded pictures to files, whole or not at all.

mod numpy;
mod png;
mod tiff;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use wavelith::{ChannelOrder, ColourSpace, DecodedImage, Error, ErrorKind, ImageInfo, Result, SurfaceLayout};

use crate::inputs::has_extension;

type Sink = BufWriter<File>;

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
}

fn unfit(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

impl<'a> Picture<'a> {
    pub fn new(planes: &'a [DecodedImage], info: Option<&'a ImageInfo>) -> Result<Self> {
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
        let write = match self {
            Self::Png => png::check(picture).map(|()| png::write)?,
            Self::Tiff => tiff::write,
            Self::Npy => numpy::write_npy,
            Self::Npz => numpy::write_npz,
        };
        let written = write_atomically(path, |sink| write(picture, sink));
        written.map_err(|error| Error::from(error).context(format!("cannot write {}", path.display())))
    }
}

/// Writes beside `path` and renames, so that a failure leaves whatever was there.
fn write_atomically(path: &Path, write: impl FnOnce(&mut Sink) -> io::Result<()>) -> io::Result<()> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    let fill = |file| {
        let mut sink = BufWriter::with_capacity(64 << 10, file);
        write(&mut sink).and_then(|()| sink.flush())
    };
    let target = match fs::metadata(path) {
        // Renaming would replace a pipe or a device, where it should be written to.
        Ok(existing) if !existing.is_file() => return fill(File::create(path)?),
        Ok(_) => path.canonicalize()?,
        Err(_) => path.to_owned(),
    };
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let temporary = target.with_file_name(format!(".wavelith-{}-{serial}.tmp", std::process::id()));
    let file = File::create_new(&temporary)?;
    fill(file).and_then(|()| fs::rename(&temporary, target)).inspect_err(|_| {
        let _ = fs::remove_file(&temporary);
    })
}
