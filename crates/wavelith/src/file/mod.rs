//! Open files, with their series, planes, levels and frames.

mod opened;
mod stack;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use wavelith_container::{Format, Level, Metadata, Series, Source, StorageOptions};
use wavelith_core::{
    Backend, DecodeOptions, DecodedImage, DenseCudaBatchLayout, Error, ImageInfo, Result, ensure,
};

pub(crate) use self::opened::Opened;
use crate::{DecodedBatch, Decoder, Item};

/// The extensions of files that are meant as images, in lower case and without a dot.
#[doc(hidden)]
pub fn extensions() -> impl Iterator<Item = &'static str> {
    let of_codecs = wavelith_codecs::CODECS.iter().flat_map(|codec| codec.extensions).copied();
    of_codecs.chain(wavelith_container::extensions())
}

/// Opens a file of any supported format, which is told by its content, or a folder of DICOM files. Only
/// headers are read.
///
/// With the `remote` feature, any path may be an `http`, `https`, `s3`, `gs` or `az` URL.
pub fn open(path: impl AsRef<Path>) -> Result<ImageFile> {
    open_with(path, &StorageOptions::new())
}

/// Like [`open`], with credentials and settings for a URL.
pub fn open_with(path: impl AsRef<Path>, storage: &StorageOptions) -> Result<ImageFile> {
    let path = path.as_ref();
    let as_folder = |refused| Opened::folder(path, storage, refused);
    let opened = Source::open(path, storage).map_or_else(as_folder, Opened::new)?;
    Ok(ImageFile { opened: Arc::new(opened), series: 0, is_chosen: false })
}

/// An open file, seen through one of its series or [scenes](Self::scene): at first, series 0.
///
/// | Term | DICOM | TIFF | CZI |
/// |---|---|---|---|
/// | A *series* is a picture or a stack | the file | a page with its pyramid | a scene |
/// | A *plane* is one picture of the stack | a frame, or a slide's focal plane | a sample that is stored apart | a channel, depth and time |
/// | A *level* is one resolution | | a reduced page | a pyramid level |
/// | A *frame* is one stored codestream | a frame | a tile or strip | a subblock |
///
/// Clones share the file. Threads and forked children can read from it at the same time.
#[derive(Clone, Debug)]
pub struct ImageFile {
    pub(crate) opened: Arc<Opened<'static>>,
    /// An index into the container's list, which has both series and scenes.
    pub(crate) series: usize,
    /// Whether the user has chosen it, and not merely opened the file.
    pub(crate) is_chosen: bool,
}

impl ImageFile {
    fn new(source: Source<'static>) -> Result<Self> {
        Ok(Self { opened: Arc::new(Opened::new(source)?), series: 0, is_chosen: false })
    }

    /// Opens a file that is in memory.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::new(Source::owned(bytes))
    }

    /// Opens the file that takes up `len` bytes from `offset` in another, such as an archive.
    pub fn from_range(path: impl AsRef<Path>, offset: u64, len: u64) -> Result<Self> {
        Self::from_range_with(path, offset, len, &StorageOptions::new())
    }

    /// Like [`from_range`](Self::from_range), with credentials and settings for a URL.
    pub fn from_range_with(
        path: impl AsRef<Path>,
        offset: u64,
        len: u64,
        storage: &StorageOptions,
    ) -> Result<Self> {
        Self::new(Source::open(path.as_ref(), storage)?.part(offset, len)?)
    }

    /// Opens a file of `len` bytes that is read on demand: `read` fills a buffer from an offset.
    ///
    /// Any thread may call it, several at once. Small reads are gathered into blocks, which are cached.
    pub fn from_reader(
        len: u64,
        read: impl Fn(u64, &mut [u8]) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::new(Source::from_reader(len, read))
    }

    /// What tells a remote file from others that have had its URL. Reading fails once it has been replaced.
    #[doc(hidden)]
    pub fn version(&self) -> Option<&str> {
        self.opened.container.version()
    }

    pub(crate) fn current(&self) -> &Series {
        &self.opened.container.series[self.series]
    }

    /// The kind of file.
    pub fn format(&self) -> Format {
        self.opened.container.format
    }

    /// What the container says about this series.
    ///
    /// It is empty while the file is out of reach. [`try_metadata`](Self::try_metadata) says so instead.
    pub fn metadata(&self) -> &Metadata {
        static EMPTY: LazyLock<Metadata> = LazyLock::new(Metadata::default);
        self.try_metadata().unwrap_or(&EMPTY)
    }

    /// Like [`metadata`](Self::metadata), but fails if reading does.
    pub fn try_metadata(&self) -> Result<&Metadata> {
        self.opened.container.metadata(self.series)
    }

    /// Why the file's list of pictures or tiles is incomplete, if it is. Single frames still decode, and
    /// with lenient options so do whole pictures.
    pub fn damage(&self) -> Option<&Error> {
        self.opened.container.damage.as_ref()
    }

    /// The size of level 0, with the coding, channels and components of its first sound frame.
    ///
    /// If there is none, it has what the container states, and [`obstacle`](ImageInfo::obstacle) says why.
    pub fn info(&self) -> Result<&ImageInfo> {
        self.opened.info(self.series).or_else(|obstacle| self.opened.stated_info(self.series, obstacle))
    }

    /// The number of series in the file.
    pub fn series_count(&self) -> usize {
        self.opened.container.series_count()
    }

    /// The same file, seen through another series.
    pub fn series(&self, index: usize) -> Result<Self> {
        let count = self.series_count();
        ensure!(index < count, InvalidArgument, "there is no series {index}: the file has {count}");
        Ok(Self { opened: self.opened.clone(), series: index, is_chosen: true })
    }

    /// What the file calls this series, such as `scene 1`. It may be empty.
    pub fn series_name(&self) -> &str {
        &self.current().name
    }

    /// The `label`, `macro` and `thumbnail` that come with a slide, each with the number of its series.
    pub fn associated(&self) -> impl Iterator<Item = (&str, usize)> {
        let container = &self.opened.container;
        container.associated(self.series).map(|index| (container.series[index].name.as_str(), index))
    }

    /// The resolutions, largest first. There is at least one.
    pub fn levels(&self) -> &[Level] {
        &self.current().levels
    }

    /// The level of this number, or an error that says which there are.
    pub fn level(&self, level: usize) -> Result<&Level> {
        self.opened.level(self.series, level)
    }

    /// The number of frames of level 0: see [`Level::frames`].
    pub fn frames(&self) -> usize {
        self.levels()[0].frames()
    }

    /// The number of planes.
    pub fn planes(&self) -> usize {
        self.current().planes
    }

    /// A plane's coordinates, such as `C=1 Z=4`, where the file gives them.
    pub fn plane_name(&self, plane: usize) -> Option<&str> {
        self.current().plane_names.get(plane).map(String::as_str)
    }

    /// The whole of level 0, as an item to narrow down or to decode.
    pub fn item(&self) -> Item<'_> {
        self.into()
    }

    /// Decodes a patch of `size` at a top left corner, in pixels of the level. Outside the picture it is 0.
    ///
    /// This is [`Decoder::decode`] of [`Item::with_patch`], which can also choose a plane and a fill.
    pub fn read_region(
        &self,
        decoder: &Decoder,
        level: usize,
        corner: (i64, i64),
        size: (u32, u32),
        options: &DecodeOptions,
    ) -> Result<DecodedImage> {
        decoder.decode(self.item().with_level(level).with_patch(corner, size), options)
    }

    /// Decodes a patch of `size` at each top left corner into one dense batch in host memory.
    ///
    /// This is [`Decoder::decode_dense`] of [`Item::patches`].
    pub fn read_regions(
        &self,
        decoder: &Decoder,
        level: usize,
        corners: &[(i64, i64)],
        size: (u32, u32),
        options: &DecodeOptions,
    ) -> Result<DecodedBatch> {
        let item = self.item().with_level(level);
        if corners.is_empty() {
            let layout = DenseCudaBatchLayout::new(item.with_patch((0, 0), size).layout(options)?, 0)?;
            return DecodedBatch::fill(&layout, |_| Ok((Backend::Cpu, Vec::new())));
        }
        decoder.decode_dense(&item.patches(corners, size), options)
    }
}
