//! What to decode, and how that becomes work for a back end.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wavelith_codecs::{Plan, recognises};
use wavelith_container::{Opening, Source, StorageOptions, Wanted, is_url, redacted};
use wavelith_core::coding::Frame;
use wavelith_core::pixels::has_operations;
use wavelith_core::{DecodeOptions, Result, SurfaceLayout};

use super::choice::{Choice, Fill, Lowered};
use crate::ImageFile;
use crate::file::Opened;
use crate::indexes::Indexes;

#[derive(Clone, Copy)]
enum Origin<'a> {
    Bytes(&'a [u8]),
    Path(&'a Path),
    Range(&'a Path, u64, u64),
    File(&'a ImageFile),
}

impl std::fmt::Debug for Origin<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::Path(path) => write!(f, "{}", redacted(path).display()),
            Self::Range(path, offset, len) => {
                write!(f, "{len} bytes at {offset} in {}", redacted(path).display())
            }
            Self::File(file) => write!(f, "an open {} file", file.format()),
        }
    }
}

/// One image to decode: where its file is, and which part of the file it is.
///
/// Make one from a path, bytes or an [`ImageFile`] with `into()`. It only borrows, and nothing is
/// read or checked until it is decoded. By default it stands for the whole of level 0.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Item<'a> {
    origin: Origin<'a>,
    choice: Choice<'a>,
    fill: Fill<'a>,
    options: Option<&'a DecodeOptions>,
    /// Whether it carries the warnings about its file's view. Of a stack of planes or patches, the first does.
    speaks_for_view: bool,
    storage: &'a StorageOptions,
}

impl<'a> Item<'a> {
    fn new(origin: Origin<'a>) -> Self {
        let storage = const { &StorageOptions::new() };
        Self {
            origin,
            choice: Choice::default(),
            fill: Fill::All(0.0),
            options: None,
            speaks_for_view: true,
            storage,
        }
    }

    /// The file that takes up `len` bytes from `offset` in another, such as an archive.
    pub fn range(path: &'a (impl AsRef<Path> + ?Sized), offset: u64, len: u64) -> Self {
        Self::new(Origin::Range(path.as_ref(), offset, len))
    }

    /// Chooses a level of the pyramid. Regions and patches are in the pixels of that level.
    pub fn with_level(self, level: usize) -> Self {
        Self { choice: Choice { level, ..self.choice }, ..self }
    }

    /// Chooses a plane. A file with several needs this or [`with_frame`](Self::with_frame).
    pub fn with_plane(self, plane: usize) -> Self {
        Self { choice: Choice { plane: Some(plane), ..self.choice }, ..self }
    }

    /// Chooses planes that become the channels of one image, in this order.
    pub fn with_planes(self, planes: &'a [usize]) -> Self {
        Self { choice: Choice { planes: Some(planes), ..self.choice }, ..self }
    }

    /// Chooses one stored codestream, uncropped: a DICOM frame, a TIFF tile or a CZI subblock.
    pub fn with_frame(self, frame: usize) -> Self {
        Self { choice: Choice { frame: Some(frame), ..self.choice }, ..self }
    }

    /// Chooses `size` pixels from a top left `corner`. Unlike a region, they may leave the picture.
    ///
    /// Reducing divides the corner and the size separately, rounding up, so patches of one size stay so.
    pub fn with_patch(self, corner: (i64, i64), size: (u32, u32)) -> Self {
        Self { choice: Choice { patch: Some((corner, size)), ..self.choice }, ..self }
    }

    /// One patch for each corner. In a dense batch, a tile that several need is decoded once.
    pub fn patches(self, corners: &[(i64, i64)], size: (u32, u32)) -> Vec<Self> {
        let patch = |(index, &corner)| self.with_patch(corner, size).in_stack(index == 0);
        corners.iter().enumerate().map(patch).collect()
    }

    /// Sets the sample value, before any scaling, of pixels that no tile covers. The default is 0.
    pub fn with_fill(self, fill: f64) -> Self {
        Self { fill: Fill::All(fill), ..self }
    }

    /// Like [`with_fill`](Self::with_fill), with a value for each channel.
    pub fn with_fill_colour(self, fill: &'a [f64]) -> Self {
        Self { fill: Fill::Each(fill), ..self }
    }

    /// Gives the patch at `mpp` microns a pixel. Its corner is then in pixels of level 0, and its size in
    /// pixels of the result. It is resized from the coarsest level that is fine enough, within 2%.
    pub fn with_mpp(self, mpp: f64) -> Self {
        Self { choice: Choice { mpp: Some(mpp), ..self.choice }, ..self }
    }

    /// States the microns a pixel of level 0, in place of what the file says.
    pub fn with_source_mpp(self, mpp: f64) -> Self {
        Self { choice: Choice { source_mpp: Some(mpp), ..self.choice }, ..self }
    }

    /// Shrinks the picture to fit in `size`, from the smallest stored resolution that is large enough.
    /// It keeps its shape, and is never enlarged.
    pub fn with_thumbnail(self, size: (u32, u32)) -> Self {
        Self { choice: Choice { thumbnail: Some(size), ..self.choice }, ..self }
    }

    /// Uses these options in place of the ones given for the whole batch.
    pub fn with_options(self, options: &'a DecodeOptions) -> Self {
        Self { options: Some(options), ..self }
    }

    /// The same item, as a window even if it is a whole frame.
    pub(crate) fn in_parts(self) -> Self {
        Self { choice: Choice { is_in_parts: true, ..self.choice }, ..self }
    }

    pub(crate) fn in_stack(self, is_first: bool) -> Self {
        Self { speaks_for_view: is_first, ..self }
    }

    /// Gives the credentials and settings for a URL.
    pub fn with_storage_options(self, storage: &'a StorageOptions) -> Self {
        Self { storage, ..self }
    }

    /// The layout that decoding will give. This reads and parses the item, but decodes nothing.
    pub fn layout(&self, options: &DecodeOptions) -> Result<SurfaceLayout> {
        self.lower(options).map(|lowered| lowered.layout().clone())
    }

    /// About the coded bytes that lowering it reads, if that is known without reading.
    pub(crate) fn known_size(&self) -> Option<usize> {
        match self.origin {
            _ if self.choice.patch.is_some() => Some(0),
            Origin::Bytes(bytes) if self.choice == Choice::default() => Some(bytes.len()),
            _ => None,
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        match self.origin {
            Origin::Bytes(_) => false,
            Origin::Path(path) | Origin::Range(path, ..) => is_url(path),
            Origin::File(file) => file.opened.is_remote(),
        }
    }

    /// Whether lowering it reads remote bytes. A patch only does for the first time that its file is read.
    pub(crate) fn fetches(&self) -> bool {
        let is_known = matches!(self.origin, Origin::File(file) if file.opened.has_info(file.series));
        self.is_remote() && !(is_known && self.choice.patch.is_some())
    }

    /// What lowering it will fetch. Headers that it needs are read now.
    pub(crate) fn wanted(&self, batch_options: &DecodeOptions) -> Wanted {
        let options = self.options.unwrap_or(batch_options);
        let is_whole = self.choice == Choice::default() && options.region.is_none();
        match self.origin {
            Origin::Bytes(_) => Wanted::default(),
            Origin::Path(url) => Wanted::file(url, self.storage, is_whole.then_some((0, u64::MAX))),
            Origin::Range(url, offset, len) => Wanted::file(url, self.storage, Some((offset, len))),
            Origin::File(file) => self.choice.wanted(&file.opened, file.series, options),
        }
    }

    pub(crate) fn lower(&self, batch_options: &'a DecodeOptions) -> Result<Lowered<'a>> {
        let options = self.options.unwrap_or(batch_options);
        // The commonest item is a whole codestream, whose headers need not be parsed twice.
        let is_plain = self.choice == Choice::default() && !has_operations(options);
        let is_read_whole = |len: usize| is_plain && !Indexes::may_help(len, options);
        let plain = |bytes: Cow<'a, [u8]>| Plan::new(Frame::plain(bytes), options).map(Lowered::Frame);
        let source = match self.origin {
            Origin::File(file) => {
                return self.lower_view(file.opened.clone(), file.series, file.is_chosen, options);
            }
            Origin::Bytes(bytes) if is_plain && recognises(bytes) => return plain(bytes.into()),
            Origin::Bytes(bytes) => Source::borrowed(bytes),
            Origin::Path(path) => {
                match Source::open_or_take(path, self.storage, |bytes| {
                    is_read_whole(bytes.len()) && recognises(bytes)
                }) {
                    Ok(Opening::Taken(bytes)) => return plain(bytes.into()),
                    Ok(Opening::Source(source)) => source,
                    Err(refused) => {
                        let folder = Opened::folder(path, self.storage, refused)?;
                        return self.lower_view(Arc::new(folder), 0, false, options);
                    }
                }
            }
            Origin::Range(path, offset, len) => Source::open(path, self.storage)?.part(offset, len)?,
        };
        if is_read_whole(source.byte_len() as usize) && recognises(&source.read_up_to(0, 16)?) {
            return plain(source.read(0, source.byte_len())?);
        }
        self.lower_view(Arc::new(Opened::new(source)?), 0, false, options)
    }

    /// Lowers it in a series, and warns if that is irregular, or was not chosen and is only a part of a scene.
    fn lower_view(
        &self,
        file: Arc<Opened<'a>>,
        series: usize,
        is_chosen: bool,
        options: &'a DecodeOptions,
    ) -> Result<Lowered<'a>> {
        let view = &file.container.series[series];
        let warns = self.speaks_for_view && self.choice.frame.is_none();
        let warnings = view.partial.iter().filter(|_| !is_chosen).chain(&view.warnings);
        let warnings: Vec<_> = warnings.filter(|_| warns).cloned().collect();
        Ok(match self.choice.lower(file, series, self.fill, options)? {
            Lowered::Frame(plan) => Lowered::Frame(warnings.into_iter().fold(plan, Plan::with_warning)),
            Lowered::Window(mut window) => {
                window.warnings.retain(|warning| !warnings.contains(warning));
                window.warnings.extend(warnings);
                Lowered::Window(window)
            }
        })
    }
}

macro_rules! items_from {
    ($($source:ty => $origin:ident,)*) => {$(
        impl<'a> From<&'a $source> for Item<'a> {
            fn from(source: &'a $source) -> Self {
                Self::new(Origin::$origin(source.as_ref()))
            }
        }
    )*};
}
items_from!([u8] => Bytes, Vec<u8> => Bytes, Path => Path, PathBuf => Path, str => Path, String => Path,);

impl<'a, const N: usize> From<&'a [u8; N]> for Item<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::new(Origin::Bytes(bytes))
    }
}

impl<'a> From<&'a ImageFile> for Item<'a> {
    fn from(file: &'a ImageFile) -> Self {
        Self::new(Origin::File(file))
    }
}
