//! Scenes whose planes are the pictures of several pages, in this file or in others.

use std::collections::BTreeMap;
use std::sync::Arc;

use wavelith_core::coding::SampleLayout;
use wavelith_core::{Error, Result, ensure, error};

use super::generic::{self, Pyramid};
use super::page::{Notes, Pixel};
use crate::frames::{FrameTable, Located};
use crate::model::Listed;
use crate::placement::Placement;
use crate::{Level, Series, Source, Tones};

const MAX_PLANES: usize = 1 << 31;

/// A page with its pyramid.
#[derive(Debug)]
pub(super) struct Picture {
    /// The number of its series in its own file.
    pub series: usize,
    pub pixel: Option<Pixel>,
    pub notes: Notes,
    levels: Vec<Level>,
    /// Its file, if that is another.
    sibling: Option<Arc<Source<'static>>>,
}

/// The pictures of a file, by the number of their page.
pub(super) type Pictures = BTreeMap<usize, Arc<Picture>>;

fn with_frames(level: &Level, frames: Arc<dyn FrameTable>) -> Level {
    let (width, height) = level.tile_size();
    Level { placement: Placement::Grid(width, height), frames, ..*level }
}

impl Picture {
    pub fn size(&self) -> (u32, u32) {
        (self.levels[0].width, self.levels[0].height)
    }

    /// A like picture, with only level 0 and these frames for it.
    pub fn with_frames(&self, frames: Arc<dyn FrameTable>) -> Arc<Self> {
        let levels = vec![with_frames(&self.levels[0], frames)];
        Arc::new(Self { notes: Notes::default(), levels, sibling: self.sibling.clone(), ..*self })
    }

    /// The number of its samples if they are stored apart, and else 1.
    pub fn planes(&self) -> usize {
        self.pixel.map_or(1, |pixel| pixel.planes as usize)
    }
}

/// Like [`generic::series`], with the pictures from which scenes are made.
pub(super) fn series_and_pictures(
    mut pyramids: Vec<Pyramid>,
    sibling: Option<&Arc<Source<'static>>>,
) -> Result<(Vec<Series>, Pictures)> {
    generic::sort(&mut pyramids);
    let pages: Vec<_> =
        pyramids.iter().map(|levels| (levels[0].number, levels[0].pixel, levels[0].notes.clone())).collect();
    let series = generic::series(pyramids)?;
    let pictures =
        pages.into_iter().zip(&series).enumerate().map(|(index, ((number, pixel, notes), own))| {
            let levels = own.levels.iter().map(|level| with_frames(level, level.frames.clone())).collect();
            (number, Arc::new(Picture { series: index, pixel, notes, levels, sibling: sibling.cloned() }))
        });
    let pictures = pictures.collect();
    Ok((series, pictures))
}

pub(super) fn picture_of(pictures: &Pictures, page: usize) -> Result<Arc<Picture>> {
    pictures
        .get(&page)
        .cloned()
        .ok_or_else(|| error!(Truncated, "its plane is page {page}, which the file lacks"))
}

/// Finds the picture at a place in a scene, given the scene's own file.
type Find = dyn Fn(&Source, usize) -> Result<Arc<Picture>> + Send + Sync;

/// The frames of one level: those of each picture in turn.
struct Stacked {
    find: Arc<Find>,
    like: Arc<Picture>,
    level: usize,
    pictures: usize,
    first_present: usize,
}

impl Stacked {
    fn model(&self) -> &Level {
        &self.like.levels[self.level]
    }
}

impl std::fmt::Debug for Stacked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stacked({} of {:?})", self.pictures, self.model())
    }
}

impl FrameTable for Stacked {
    fn count(&self) -> usize {
        self.pictures.saturating_mul(self.model().frames())
    }

    fn first_present(&self) -> usize {
        self.first_present.saturating_mul(self.model().frames()).min(self.count())
    }

    fn noun(&self) -> &'static str {
        self.model().frames.noun()
    }

    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>> {
        let each = self.model().frames();
        let picture = (self.find)(source, index / each)?;
        if picture.pixel.is_none() {
            return picture.levels[0].frames.locate(picture.sibling.as_deref().unwrap_or(source), 0);
        }
        let level = picture.levels.get(self.level);
        let level = level.ok_or_else(|| error!(Truncated, "its plane has no level {}", self.level))?;
        let layout = |level: &Level| (level.width, level.height, level.tile_size(), level.frames());
        ensure!(
            layout(level) == layout(self.model()) && picture.pixel == self.like.pixel,
            Unsupported,
            "its plane differs from the scene's others in size, tiles or samples; read its page with series="
        );
        Ok(match &picture.sibling {
            None => level.frames.locate(source, index % each)?,
            Some(sibling) => {
                level.frames.locate(sibling, index % each)?.map(|located| located.within(sibling))
            }
        })
    }

    fn stated(&self) -> Option<SampleLayout> {
        self.model().frames.stated()
    }

    fn tones(&self, source: &Source, _: usize) -> Result<Tones> {
        self.model().frames.tones(self.like.sibling.as_deref().unwrap_or(source), 0)
    }
}

/// What a vendor knows of a scene.
pub(super) struct Scene {
    pub name: String,
    /// The axes that its pictures run through, slowest first.
    pub axes: Vec<(char, usize)>,
    pub channel_names: Vec<String>,
    /// A picture whose size, tiles and levels all should have.
    pub like: Arc<Picture>,
    /// The place of the first picture that is known to be there.
    pub first_present: usize,
    pub notes: Notes,
}

impl Scene {
    /// How many pictures it has.
    pub fn len(&self) -> usize {
        self.axes.iter().fold(1, |product, &(_, len)| len.saturating_mul(product))
    }

    /// `find` gives the picture at each place.
    pub fn into_series(
        self,
        find: impl Fn(&Source, usize) -> Result<Arc<Picture>> + Send + Sync + 'static,
    ) -> Series {
        let (pictures, apart) = (self.len(), self.like.planes());
        let Self { name, mut axes, mut channel_names, like, first_present, notes } = self;
        let planes = pictures.saturating_mul(apart);
        if planes > MAX_PLANES {
            return faulty(name, error!(LimitExceeded, "the scene has over {MAX_PLANES} planes"));
        }
        // Samples that are stored apart run fastest.
        axes.retain(|&(_, len)| len > 1);
        let has_channels = axes.iter().any(|&(letter, _)| letter == 'C');
        axes.push((if has_channels { 'S' } else { 'C' }, apart));
        if axes.iter().find(|axis| axis.0 == 'C').is_some_and(|axis| axis.1 != channel_names.len()) {
            channel_names.clear();
        }
        let find: Arc<Find> = Arc::new(find);
        let levels = like.levels.iter().enumerate().map(|(level, model)| {
            with_frames(
                model,
                Arc::new(Stacked { find: find.clone(), like: like.clone(), level, pictures, first_present }),
            )
        });
        let sibling = like.sibling.clone();
        let describe = move |source: &Source| notes.metadata(sibling.as_deref().unwrap_or(source));
        let mut series = Series::new(name, levels.collect(), planes, Vec::new(), describe).with_axes(axes);
        series.listed = Listed::AsScene;
        series.first_part = like.sibling.is_none().then_some(like.series);
        series.channel_names = Some(channel_names);
        series
    }
}

#[derive(Debug)]
struct Faulty(Error);

impl FrameTable for Faulty {
    fn count(&self) -> usize {
        1
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn locate(&self, _: &Source, _: usize) -> Result<Option<Located>> {
        Err(self.0.clone())
    }
}

/// A scene that cannot be read. It keeps its place, so that the others keep their numbers.
pub(super) fn faulty(name: String, cause: Error) -> Series {
    let frames = Arc::new(Faulty(cause));
    let level = Level { width: 1, height: 1, downsample: 1.0, placement: Placement::Untiled, frames };
    let mut series = Series::new(name, vec![level], 1, Vec::new(), |_| Default::default());
    series.listed = Listed::AsScene;
    series
}

/// Appends scenes that are made of the series, which are then no scenes themselves.
pub(super) fn append(series: &mut Vec<Series>, scenes: Vec<Series>) {
    if !scenes.is_empty() {
        series.iter_mut().for_each(|series| series.listed = Listed::AsSeries);
    }
    series.extend(scenes);
}

/// The warning for those who read one page of a scene without having chosen it.
pub(super) fn partial(pages: usize, scene: usize) -> String {
    format!(
        "this is one of the {pages} pages of an image: read all with scene={scene}, or choose a page with series="
    )
}
