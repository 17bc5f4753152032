//! The items of one call, as a plan for either back end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use wavelith_codecs::Plan;
use wavelith_codecs::batch::{BatchPlan, Image, Pasted, Tiles};
use wavelith_container::{Prefetch, Watch, interruptibly};
use wavelith_core::outcome::check_batch;
use wavelith_core::{DecodeOptions, DenseCudaBatchLayout, Result, bail, ensure};

use super::Item;
use super::choice::Lowered;
use super::mosaic::Mosaic;
use super::window::Window;

/// So many items stand for a batch where a guess about it is needed.
const SAMPLE_LEN: usize = 16;

/// Once it is set, the frames and tiles that have not started fail.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn watch(&self) -> Watch {
        let interrupt = self.clone();
        Arc::new(move || interrupt.is_set())
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_set(), Io, "the call was interrupted");
        Ok(())
    }
}

/// Each item is lowered once: when a back end asks for it, unless a question about the batch came first.
pub(crate) struct Lowering<'b, 'a> {
    items: &'b [Item<'a>],
    options: &'a DecodeOptions,
    interrupt: &'b Interrupt,
    is_background: bool,
    /// Its jobs are the items.
    prefetch: Prefetch,
    /// The items that were lowered to answer such a question, until a back end takes them.
    early: BTreeMap<usize, Mutex<Option<Result<Lowered<'a>>>>>,
    /// The items that have turned out to be windows.
    windows: Vec<OnceLock<Box<Window<'a>>>>,
    /// The coded bytes of the items that tell them, and a guess for the others.
    known_sizes: Vec<Option<usize>>,
    usual_size: usize,
}

impl<'b, 'a> Lowering<'b, 'a> {
    /// Call it on the pool.
    pub fn new(
        items: &'b [Item<'a>],
        options: &'a DecodeOptions,
        interrupt: &'b Interrupt,
        is_background: bool,
    ) -> Self {
        let windows = items.iter().map(|_| OnceLock::new()).collect();
        let mut prefetch = Prefetch::default();
        // One pass, since the other threads wait for it.
        let mut has_remote = false;
        let noted = items.iter().inspect(|item| has_remote |= item.is_remote());
        let known_sizes = noted.map(Item::known_size).collect();
        if has_remote {
            let jobs: Vec<_> = (0..items.len()).filter(|&index| items[index].fetches()).collect();
            prefetch = Prefetch::new(interrupt.watch(), &jobs, |index| items[index].wanted(options));
        }
        let mut lowering = Self {
            items,
            options,
            interrupt,
            is_background,
            prefetch,
            early: BTreeMap::new(),
            windows,
            known_sizes,
            usual_size: 0,
        };
        if lowering.known_sizes.contains(&None) {
            lowering.usual_size = lowering.mean_of_sample(|lowered| lowered.coded_len() as f64) as usize;
        }
        lowering
    }

    fn lower(&self, index: usize) -> Result<Lowered<'a>> {
        self.interrupt.check()?;
        self.prefetch.during(index, || self.items[index].lower(self.options))
    }

    /// Keeps an item's window for the second round.
    fn keep(&self, index: usize, window: Box<Window<'a>>) -> (Pasted, Vec<String>) {
        let window = self.windows[index].get_or_init(|| window);
        (window.pasted.clone(), window.warnings.clone())
    }

    /// Lowers some items now, in parallel, and shows them.
    fn look_at(&mut self, indices: Vec<usize>) -> impl Iterator<Item = &Result<Lowered<'a>>> {
        let new = indices.par_iter().filter(|index| !self.early.contains_key(index));
        let new: Vec<_> = new.map(|&index| (index, Mutex::new(Some(self.lower(index))))).collect();
        self.early.extend(new);
        let asked = self.early.iter_mut().filter(move |(index, _)| indices.binary_search(index).is_ok());
        asked.filter_map(|(_, slot)| slot.get_mut().unwrap_or_else(PoisonError::into_inner).as_ref())
    }

    /// The mean of a figure over a few items that are spread evenly. One that fails counts as 0.
    pub fn mean_of_sample(&mut self, figure: impl Fn(&Lowered) -> f64) -> f64 {
        let count = self.items.len();
        let len = count.min(SAMPLE_LEN);
        let watch = self.interrupt.watch();
        let sample = self.look_at((0..len).map(|at| at * count / len).collect());
        interruptibly(watch, || sample.flatten().map(figure).sum::<f64>()) / len.max(1) as f64
    }

    /// The layout of a dense batch of the items: that of the first one that is sound.
    pub fn dense_layout(&mut self) -> Result<DenseCudaBatchLayout> {
        let count = self.items.len();
        let mut failures: Vec<Result<()>> = Vec::new();
        while failures.len() < count {
            // Nearly always the first will do. After a failure, look at more and more at once.
            let next = failures.len()..count.min(2 * failures.len() + 1);
            for lowered in self.look_at(next.collect()) {
                match lowered {
                    Ok(lowered) => return DenseCudaBatchLayout::new(lowered.layout().clone(), count),
                    Err(error) => failures.push(Err(error.clone())),
                }
            }
        }
        check_batch(&failures)?;
        bail!(InvalidArgument, "a dense batch needs at least one item")
    }
}

impl<'a> BatchPlan<'a> for Lowering<'_, 'a> {
    fn count(&self) -> usize {
        self.items.len()
    }

    fn sizes(&self) -> Vec<usize> {
        self.known_sizes.iter().map(|size| size.unwrap_or(self.usual_size)).collect()
    }

    fn image(&self, index: usize) -> Result<Image<Plan<'a>>> {
        let early = self
            .early
            .get(&index)
            .and_then(|slot| slot.lock().unwrap_or_else(PoisonError::into_inner).take());
        Ok(match early.unwrap_or_else(|| self.lower(index))? {
            Lowered::Frame(plan) => Image::Whole(plan),
            Lowered::Window(window) => {
                let (pasted, warnings) = self.keep(index, window);
                Image::Pasted(pasted, warnings)
            }
        })
    }

    fn in_parts(&self, index: usize, whole: &Plan) -> Option<(Pasted, Vec<String>)> {
        let Ok(Lowered::Window(window)) = self.items[index].in_parts().lower(self.options) else {
            return None;
        };
        let serves = window.min_strip_rows().is_some() && window.layout() == whole.output().layout();
        serves.then(|| self.keep(index, window))
    }

    fn tiles(&self, images: &[usize], most_samples: usize) -> Result<impl Tiles<'a>> {
        let windows = images.iter().filter_map(|&image| Some((image, &**self.windows[image].get()?)));
        Mosaic::new(windows, most_samples, self.interrupt)
    }

    fn is_background(&self) -> bool {
        self.is_background
    }
}
