//! Scenes, the axes of their planes, and all planes as one array.

use wavelith_core::{DecodeOptions, DenseCudaBatchLayout, Result, ensure};

use crate::{DecodedBatch, Decoder, ImageFile, Item};

/// The planes in one array. Each costs an item and a result, however small it is.
const MAX_PLANES: usize = 1 << 20;

impl ImageFile {
    fn scenes(&self) -> &[usize] {
        self.opened.scenes.get_or_init(|| self.opened.container.scenes())
    }

    /// The number of scenes: OME images, CZI scenes, or the series of a DICOM folder. In other files each
    /// series is a scene, but for a label, macro or thumbnail.
    pub fn scene_count(&self) -> usize {
        self.scenes().len()
    }

    /// The same file, seen through a scene with all its planes.
    pub fn scene(&self, index: usize) -> Result<Self> {
        let scenes = self.scenes();
        let count = scenes.len();
        ensure!(index < count, InvalidArgument, "there is no scene {index}: the file has {count}");
        Ok(Self { opened: self.opened.clone(), series: scenes[index], is_chosen: true })
    }

    /// [`series`](Self::series) or [`scene`](Self::scene), whichever is given. With neither, this view.
    #[doc(hidden)]
    pub fn choose(&self, series: Option<usize>, scene: Option<usize>) -> Result<Self> {
        ensure!(series.and(scene).is_none(), InvalidArgument, "choose a series or a scene, not both");
        match (series, scene) {
            (Some(index), _) => self.series(index),
            (_, Some(index)) => self.scene(index),
            _ => Ok(self.clone()),
        }
    }

    /// The number of this series. For a scene of several, that of the first.
    pub fn series_index(&self) -> usize {
        if self.series < self.series_count() { self.series } else { self.current().first_part.unwrap_or(0) }
    }

    /// The number of this scene. `None` for a series that is no scene, as a label or a page of OME-TIFF.
    pub fn scene_index(&self) -> Option<usize> {
        self.scenes().binary_search(&self.series).ok()
    }

    /// The warning that comes with this view because nobody chose it, if it is only a part of what the file is about.
    #[doc(hidden)]
    pub fn default_warning(&self) -> Option<&str> {
        self.current().partial.as_deref().filter(|_| !self.is_chosen)
    }

    /// The letters and lengths of the axes that the planes run through, slowest first, such as
    /// `[('T', 3), ('Z', 5), ('C', 2)]`. Axes of length 1 are left out, and planes that only have numbers
    /// have none.
    pub fn axes(&self) -> &[(char, usize)] {
        self.current().axes()
    }

    /// What each index of the axis `C` is called. Empty if the file does not say.
    pub fn channel_names(&self) -> &[String] {
        self.opened.container.channel_names(self.series).unwrap_or_default()
    }

    /// The number of the plane at these indices, such as `[('Z', 4), ('C', 1)]`. Other axes are at 0.
    pub fn plane_at(&self, indices: &[(char, usize)]) -> Result<usize> {
        self.current().plane_at(indices)
    }

    /// The layout of all planes of a level as one dense batch. It parses the first, and decodes nothing.
    ///
    /// Decoding applies [`max_bytes`](DecodeOptions::max_bytes) to each image. This applies it to the stack.
    pub fn stack_layout(&self, level: usize, options: &DecodeOptions) -> Result<DenseCudaBatchLayout> {
        let plane = self.item().with_level(level).with_plane(0).layout(options)?;
        let planes = self.planes();
        let bytes = (plane.byte_len() as u64).saturating_mul(planes as u64);
        ensure!(
            planes <= MAX_PLANES,
            LimitExceeded,
            "it has {planes} planes, over the limit of {MAX_PLANES}; choose a plane"
        );
        ensure!(
            bytes <= options.max_bytes,
            LimitExceeded,
            "its {planes} planes take {bytes} bytes, over the limit of {}; choose a plane or raise the limit",
            options.max_bytes
        );
        DenseCudaBatchLayout::new(plane, planes)
    }

    /// An item for each plane of a level. Check their size with [`stack_layout`](Self::stack_layout), and
    /// give them to [`Decoder::submit_dense`] for a stack in the GPU's memory.
    pub fn plane_items(&self, level: usize) -> impl ExactSizeIterator<Item = Item<'_>> {
        let item = self.item().with_level(level);
        (0..self.planes()).map(move |plane| item.with_plane(plane).in_stack(plane == 0))
    }

    /// Decodes all planes of a level into one dense batch in host memory. It fails if any plane does.
    pub fn read(&self, decoder: &Decoder, level: usize, options: &DecodeOptions) -> Result<DecodedBatch> {
        self.stack_layout(level, options)?;
        decoder.decode_dense(&self.plane_items(level).collect::<Vec<_>>(), options)?.check()
    }
}
