//! What follows every codec: composing channels, pasting rectangles, the pixel operations, and
//! zeros for images that failed.

mod erase;
pub mod operate;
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

/// A bundle's work in each launch: `compose` of whole images and then of pastes, and `operate`. Each may read
/// what the one before has written.
pub type Staged = [Slice; 3];

/// Queues the tasks of a wave's bundles.
pub fn launch(wave: &mut Launcher, bundles: &[Staged]) -> Result<()> {
    if bundles.is_empty() {
        return Ok(());
    }
    let engine = wave.engine;
    let mut slices = Slices::default();
    let [whole, pastes, operations] =
        [0, 1, 2].map(|launch| slices.add(bundles.iter().map(|bundle| bundle[launch])));
    let [table] = wave.upload([slices.bytes()], &[])?;
    for tasks in [whole, pastes] {
        let (config, args) = tasks.launch(table, wave.scratch, COMPOSE_THREADS, 1);
        wave.launch_to_output(&engine.pixels.compose, config, args)?;
    }
    let (config, args) = operations.launch(table, wave.scratch, operate::OPERATE_THREADS, 1);
    if config.grid.volume() > 0 {
        wave.launch_to_output(&engine.stages.operate(engine.context())?.operate, config, args)?;
    }
    Ok(())
}
