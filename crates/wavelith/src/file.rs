//! Open files, with their series, planes, levels and frames.

use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use wavelith_container::{
    Container, Format, Level, Metadata, Piece, Rect, SIGNATURE_LEN, Series, Source, StorageOptions, Tiling,
    strictly,
};
use wavelith_core::coding::Frame;
use wavelith_core::{
    Backend, Codec, DecodeOptions, DecodedImage, DenseCudaBatchLayout, Error, ErrorKind, ImageInfo, Result,
    bail, ensure, error,
};

use crate::indexes::Indexes;
use crate::request::ToSrgb;
use crate::{DecodedBatch, Decoder, Item};

/// Nearly all headers lie in this many bytes at the start of a codestream.
const USUAL_HEADER_LEN: u64 = 16 << 10;
/// How many damaged frames to pass over in search of one that tells the pixel type.
const FRAMES_TO_TRY: usize = 64;

/// A container, and what its codestreams turn out to hold.
#[derive(Debug)]
pub(crate) struct Opened<'a> {
    pub container: Container<'a>,
    /// [`Container::scenes`], once they are asked for.
    pub scenes: OnceLock<Vec<usize>>,
    pub indexes: Indexes,
    /// For each series, what its first sound frame says.
    infos: Vec<OnceLock<ImageInfo>>,
    /// For each series without a sound frame, what the container says.
    stated_infos: Vec<OnceLock<Box<ImageInfo>>>,
    to_srgb: Vec<OnceLock<Result<ToSrgb>>>,
    /// [`Plan::cpu_rate`](wavelith_codecs::Plan::cpu_rate) of the first frame that was asked.
    pub cpu_rate: OnceLock<f64>,
}

/// Reads the headers of a frame, and as little else as possible. `None` if the frame is absent.
fn frame_info<'a>(read: impl Fn(u64) -> Result<Option<Frame<'a>>>) -> Result<Option<ImageInfo>> {
    let mut limit = USUAL_HEADER_LEN;
    loop {
        let Some(frame) = read(limit)? else { return Ok(None) };
        let has_more = frame.bytes.len() as u64 >= limit;
        match wavelith_codecs::info(&frame) {
            Ok(mut info) => {
                info.sample_type = frame.coding.declared.delivered_type(info.sample_type);
                return Ok(Some(info));
            }
            Err(error) if has_more && error.kind() == ErrorKind::Truncated => {
                limit = limit.saturating_mul(64)
            }
            Err(error) => return Err(frame.cut.filter(|_| !has_more).unwrap_or(error)),
        }
    }
}

impl<'a> Opened<'a> {
    pub fn new(source: Source<'a>) -> Result<Self> {
        let head = source.read_up_to(0, SIGNATURE_LEN as u64)?;
        if !wavelith_codecs::recognises(&head) {
            return Container::open(source, &head, wavelith_codecs::file_codecs()).map(Self::holding);
        }
        let info = frame_info(|limit| Ok(Some(Frame::plain(source.read_up_to(0, limit)?))))?;
        let info = info.expect("a plain file's frame is not absent");
        let container = Container::plain(source, info.width, info.height);
        Ok(Self { infos: vec![info.into()], ..Self::holding(container) })
    }

    fn holding(container: Container<'a>) -> Self {
        let infos = vec![OnceLock::new(); container.series.len()];
        Self {
            stated_infos: vec![OnceLock::new(); infos.len()],
            to_srgb: vec![OnceLock::new(); infos.len()],
            container,
            infos,
            scenes: OnceLock::new(),
            indexes: Indexes::new(),
            cpu_rate: OnceLock::new(),
        }
    }

    /// Opens a path that [`Source::open`] has `refused`, if it is a folder of DICOM files.
    pub fn folder(path: &Path, storage: &StorageOptions, refused: Error) -> Result<Self> {
        if !wavelith_container::is_folder(path) {
            return Err(refused);
        }
        let container = Container::open_folder(path, storage)?;
        let container = container.ok_or_else(|| refused.context("the folder holds no DICOM pictures"))?;
        Ok(Self::holding(container))
    }

    /// Cuts a rectangle of a plane into parts of frames and gaps.
    pub fn cover(&self, level: &Level, plane: usize, area: Rect, reduce: u8) -> Result<Vec<Piece>> {
        let measure = |frame| {
            let info = frame_info(|limit| self.container.read_frame(level, frame, limit)).ok()??;
            Some((info.width, info.height))
        };
        strictly(|| Tiling(level).cover(plane, area, reduce, measure))
    }

    pub fn is_remote(&self) -> bool {
        self.container.version().is_some()
    }

    /// Whether [`info`](Self::info) has nothing left to read.
    pub fn has_info(&self, series: usize) -> bool {
        self.infos[series].get().is_some()
    }

    pub fn info(&self, series: usize) -> Result<&ImageInfo> {
        if let Some(info) = self.infos[series].get() {
            return Ok(info);
        }
        let levels = &self.container.series[series].levels;
        let frames =
            levels.iter().flat_map(|level| Tiling(level).placed_frames().map(move |frame| (level, frame)));
        let infos = frames.filter_map(|(level, frame)| {
            let info = frame_info(|limit| self.container.read_frame(level, frame, limit));
            info.map_err(|error| error.context(Tiling(level).name_frame(frame))).transpose()
        });
        let mut first_error: Option<Error> = None;
        let sound = infos.take(FRAMES_TO_TRY).find_map(|info| match info {
            Ok(info) => Some(Ok(info)),
            // The frame may be sound, and a later one may differ from it.
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::OutOfMemory) => Some(Err(error)),
            Err(error) => {
                first_error.get_or_insert(error);
                None
            }
        });
        let Some(mut info) = sound.transpose()? else {
            return Err(first_error.unwrap_or_else(|| error!(Truncated, "all its tiles are absent")));
        };
        let level = &levels[0];
        if !Tiling(level).is_untiled() {
            (info.width, info.height) = (level.width(), level.height());
        }
        info.icc_profile = self.container.metadata(series)?.icc_profile.clone().or(info.icc_profile);
        Ok(self.infos[series].get_or_init(|| info))
    }

    /// What the container says of a series that `obstacle` keeps from being decoded.
    fn stated_info(&self, series: usize, obstacle: Error) -> Result<&ImageInfo> {
        let level = &self.container.series[series].levels[0];
        let is_lasting = !matches!(obstacle.kind(), ErrorKind::Io | ErrorKind::OutOfMemory);
        let Some((channels, sample_type)) = Tiling(level).stated_pixel().filter(|_| is_lasting) else {
            return Err(obstacle);
        };
        let metadata = self.container.metadata(series)?;
        Ok(self.stated_infos[series].get_or_init(|| {
            let mut info = wavelith_core::info::image(
                Codec::Unknown,
                level.width(),
                level.height(),
                channels,
                sample_type,
            );
            info.icc_profile = metadata.icc_profile.clone();
            info.obstacle = Some(obstacle);
            Box::new(info)
        }))
    }

    /// The largest reduction that a level's first frame allows. Small levels often allow fewer.
    pub fn max_reduce(&self, level: &Level) -> Result<Option<u8>> {
        let info = |frame| frame_info(|limit| self.container.read_frame(level, frame, limit)).ok()?;
        strictly(|| {
            Ok(Tiling(level).placed_frames().take(FRAMES_TO_TRY).find_map(info).map(|info| info.max_reduce))
        })
    }

    /// The way from a series' ICC profile to sRGB, if it has a profile.
    pub fn to_srgb(&self, series: usize) -> Result<Option<&ToSrgb>> {
        let Some(profile) = &self.info(series)?.icc_profile else { return Ok(None) };
        self.to_srgb[series].get_or_init(|| ToSrgb::of(profile)).as_ref().map(Some).map_err(Clone::clone)
    }

    pub fn level(&self, series: usize, level: usize) -> Result<&Level> {
        let levels = &self.container.series[series].levels;
        match levels.get(level) {
            Some(level) => Ok(level),
            None if levels.len() == 1 => {
                bail!(
                    InvalidArgument,
                    "there is no level {level}: the file has no pyramid; reduce it instead"
                )
            }
            None => {
                bail!(InvalidArgument, "there is no level {level}: the levels are 0 to {}", levels.len() - 1)
            }
        }
    }
}

/// The extensions of files that are meant as images, in lower case and without a dot.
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
