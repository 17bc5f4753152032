//! What follows every codec: composing channels, pasting rectangles, and zeros for images that failed.

mod erase;
pub mod shared;
mod surface;
mod tasks;

use wavelith_cuda::Result;

pub use self::erase::erase;
use self::shared::{COMPOSE_THREADS, EraseArgs, Slice, TaskArgs};
pub use self::surface::{Surface, groups};
pub use self::tasks::Tasks;
use crate::pipeline::wave::{Launcher, Slices};

kernels! {
    COMPOSE = "compose" {
        compose: Compose = "compose"(TaskArgs),
        erase: Erase = "erase"(EraseArgs),
    }
}

/// A bundle's work in each launch of `compose`: first whole images, and then pastes, which may read them.
pub type Staged = [Slice; 2];

/// Queues the tasks of a wave's bundles.
pub fn launch(wave: &mut Launcher, bundles: &[Staged]) -> Result<()> {
    if bundles.is_empty() {
        return Ok(());
    }
    let mut slices = Slices::default();
    let launches = [0, 1].map(|launch| slices.add(bundles.iter().map(|bundle| bundle[launch])));
    let [table] = wave.upload([slices.bytes()], &[])?;
    launches.into_iter().try_for_each(|tasks| {
        let (config, args) = tasks.launch(table, wave.scratch, COMPOSE_THREADS, 1);
        wave.launch_to_output(&wave.engine.pixels.compose, config, args)
    })
}
