//! All that the GPU knows of codecs. A [`Stage`] takes the plans of one codec to finished samples, and
//! [`pixels`] does what follows for all of them.

mod host;
mod j2k;
mod jpeg;
mod jxr;
pub mod pixels;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use wavelith_codecs::Plan;
use wavelith_core::{ErrorKind, ensure};
use wavelith_cuda::{CudaContext, Result};

use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::cache::Residence;
use crate::pipeline::engine::Engine;
use crate::pipeline::wave::Launcher;

/// Kernels count scratch memory in 32-bit words, with 32 bits, and leave some room for alignment.
pub const MAX_SCRATCH_WORDS: usize = (1 << 32) - (1 << 16);
/// Kernels hold coordinates in 32-bit signed integers.
const MAX_SIDE: u32 = 1 << 30;

/// Bits of a status word, each with its kind, its cause, and what a lenient picture has instead. A kernel
/// also sets `FATAL` unless it has made that picture.
pub type Faults = &'static [(u32, ErrorKind, &'static str, &'static str)];

/// The device memory that one image takes while it is decoded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// Words of the wave's scratch memory, from [`Image::scratch`] on. A multiple of 8.
    pub scratch: usize,
    /// Words that the stage places only when it launches, from [`Launcher::workspace`] on.
    pub workspace: usize,
    /// Bytes at [`Image::held`], for samples that a task of [`pixels`] reads.
    pub held: usize,
    /// About the bytes that it uploads, if that is much more than its coded bytes.
    pub uploaded: usize,
    /// Whether it keeps the device busy for longer than the host. Then a batch gets fewer, fuller waves.
    pub is_heavy: bool,
    /// Whether planning and decoding it cost so little that driver calls and copies set the pace.
    pub is_light: bool,
    /// Whether its stage may know a better way for it, if the round has many like it.
    pub gains_from_crowds: bool,
    /// Whether its kernels stay on the device for long, and hold up those of other waves. Then a batch gets one.
    pub is_lasting: bool,
}

/// What a round is likely to hold, as one of its plans sees it.
pub struct Crowd<'c> {
    pub engine: &'c Engine,
    /// The plan's entry in the upload cache, if it may have one.
    pub residence: Option<&'c Residence>,
    /// All the plans that [gain from crowds](Needs::gains_from_crowds) are worth this many of it.
    pub copies: f32,
    /// The scratch budget, and the bytes of it that the round itself needs for the plan.
    pub budget: usize,
    pub held: usize,
}

/// The kernels of a codec. It is called for each image, bundle or wave, and never for each block.
pub trait Stage: Sized {
    /// What its kernels can find wrong with an image.
    const FAULTS: Faults = &[];
    /// What it works out once for a plan.
    type Work;
    /// What it keeps of a bundle until the launch.
    type Staged;

    /// Appends what it shares with its kernels to their header.
    fn declare(_header: &mut String) {}

    /// Loads its kernels and constant tables, when a session first needs them.
    fn load(context: &CudaContext) -> Result<Self>;

    /// `None` if it does not take this plan.
    fn needs(plan: &Plan) -> Option<(Needs, Self::Work)>;

    /// What replaces those needs in one round, if the plan [gains from crowds](Needs::gains_from_crowds).
    fn needs_among(_plan: &Plan, _crowd: &Crowd) -> Option<(Needs, Self::Work)> {
        None
    }

    /// Uploads the tables and coded bytes of its images in a bundle. Many threads do so at once.
    fn write(&self, bundle: &mut Bundle, images: &[Image<Self::Work>]) -> Result<Self::Staged>;

    /// Queues its kernels for the bundles of a wave.
    fn launch(&self, wave: &mut Launcher, bundles: Vec<Self::Staged>) -> Result<()>;
}

/// A plan's stage, and what it needs there.
pub struct Assigned {
    pub needs: Needs,
    pub faults: Faults,
    pub work: Work,
}

impl Assigned {
    pub fn new(plan: &Plan) -> wavelith_core::Result<Self> {
        let layout = plan.output().layout();
        let check = |fits: bool| {
            ensure!(
                fits,
                LimitExceeded,
                "the image ({layout}) is too large for the GPU path; decode it in regions, or on the CPU"
            );
            Ok(())
        };
        let samples = layout.byte_len() / layout.sample_type().size();
        check(layout.width().max(layout.height()) <= MAX_SIDE && samples <= MAX_SCRATCH_WORDS)?;
        let assigned = Self::to_first_taker(plan);
        check(assigned.needs.scratch + assigned.needs.workspace <= MAX_SCRATCH_WORDS)?;
        Ok(assigned)
    }
}

/// What `load` has given for this slot. After a failure it is tried again.
fn loaded<T>(slot: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(loaded) => Ok(loaded),
        None => load().map(|loaded| slot.get_or_init(|| loaded)),
    }
}

impl Stages {
    /// Those that all sessions of a context share. Unloading a kernel would ruin a graph that another
    /// library is capturing, so it waits for the last session to go.
    pub fn of(context: &CudaContext) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<u64, Weak<Stages>>> = Mutex::new(BTreeMap::new());
        let mut all = crate::lock(&ALL);
        let stages = all.get(&context.id()).and_then(Weak::upgrade).unwrap_or_default();
        all.retain(|_, stages| stages.strong_count() > 0);
        all.insert(context.id(), Arc::downgrade(&stages));
        stages
    }

    /// The kernel of the pixel operations.
    pub fn operate(&self, context: &CudaContext) -> Result<&pixels::operate::Programs> {
        loaded(&self.operate, || pixels::operate::Programs::load(context))
    }
}

/// Gathers the stages into the types that the pipeline handles.
macro_rules! stages {
    ($($field:ident::$stage:ident,)*) => {
        /// The [`Stage::Work`] of whichever stage has a plan.
        #[allow(clippy::large_enum_variant, reason = "a box would cost each of thousands of tiles an allocation")]
        pub enum Work {
            $($stage(<$field::$stage as Stage>::Work),)*
        }

        /// The [`Stage::Staged`] of some bundles.
        #[derive(Default)]
        pub struct Staged {
            $($field: Vec<<$field::$stage as Stage>::Staged>,)*
        }

        /// The stages of a context, each loaded on first use.
        #[derive(Debug, Default)]
        pub struct Stages {
            operate: OnceLock<pixels::operate::Programs>,
            $($field: OnceLock<$field::$stage>,)*
        }

        impl Assigned {
            fn to_first_taker(plan: &Plan) -> Self {
                $(if let Some((needs, work)) = $field::$stage::needs(plan) {
                    return Self { needs, faults: $field::$stage::FAULTS, work: Work::$stage(work) };
                })*
                unreachable!("the host stage takes any plan")
            }

            /// See [`Stage::needs_among`].
            pub fn among(&self, plan: &Plan, crowd: &Crowd) -> Option<Box<Self>> {
                let (needs, work) = match self.work {
                    $(Work::$stage(_) => {
                        $field::$stage::needs_among(plan, crowd).map(|(needs, work)| (needs, Work::$stage(work)))?
                    })*
                };
                Some(Box::new(Self { needs, faults: self.faults, work }))
            }
        }

        impl Staged {
            pub fn append(&mut self, mut other: Self) {
                $(self.$field.append(&mut other.$field);)*
            }
        }

        impl Stages {
            pub fn write(&self, bundle: &mut Bundle, images: &[Image<Work>]) -> Result<Staged> {
                let mut staged = Staged::default();
                $(
                    let own = images.iter().filter_map(|image| match image.work {
                        Work::$stage(work) => Some(image.with_work(work)),
                        _ => None,
                    });
                    let own: Vec<_> = own.collect();
                    if !own.is_empty() {
                        let stage = loaded(&self.$field, || $field::$stage::load(bundle.engine.context()))?;
                        staged.$field.push(stage.write(bundle, &own)?);
                    }
                )*
                Ok(staged)
            }

            pub fn launch(&self, wave: &mut Launcher, staged: Staged) -> Result<()> {
                $(if !staged.$field.is_empty() {
                    self.$field.get().expect("it has written").launch(wave, staged.$field)?;
                })*
                Ok(())
            }
        }

        /// The text of `kernels/generated/shared.cuh`.
        pub fn cuda_header() -> String {
            let mut header = "// Generated by `cargo xtask kernels` from src/stages, where everything is explained. \
                Do not edit.\n#pragma once\n#include \"../portable.cuh\"\n"
                .to_owned();
            pixels::shared::declare(&mut header);
            pixels::operate::declare(&mut header);
            $($field::$stage::declare(&mut header);)*
            header
        }
    };
}

// A plan goes to the first stage that takes it.
stages! {
    j2k::J2k,
    jpeg::Jpeg,
    jxr::Jxr,
    host::Host,
}
