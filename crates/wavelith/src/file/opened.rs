//! What the views of one file share: its container, and what has been learnt from its frames.

use std::path::Path;
use std::sync::OnceLock;

use wavelith_container::{
    Container, Level, Piece, Rect, SIGNATURE_LEN, Source, StorageOptions, Tiling, strictly,
};
use wavelith_core::coding::Frame;
use wavelith_core::{Codec, Error, ErrorKind, ImageInfo, Result, bail, error};

use crate::indexes::Indexes;
use crate::request::ToSrgb;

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
    pub fn stated_info(&self, series: usize, obstacle: Error) -> Result<&ImageInfo> {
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
