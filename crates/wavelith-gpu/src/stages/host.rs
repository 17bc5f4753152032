//! Any codec without kernels. The host decodes its components, in their own type, straight into pinned
//! memory. The device does all that follows.

use std::sync::Mutex;

use wavelith_codecs::Plan;
use wavelith_core::SurfaceLayout;
use wavelith_cuda::{CudaContext, Result};

use super::pixels::Surface;
use super::{Needs, Stage};
use crate::lock;
use crate::pipeline::bundle::{Bundle, Image};
use crate::pipeline::upload::{Portion, Upload};
use crate::pipeline::wave::Launcher;

#[derive(Debug)]
pub struct Host;

/// What the host decodes.
fn components<'p>(plan: &'p Plan) -> &'p SurfaceLayout {
    plan.compose().map_or(plan.output().layout(), |compose| compose.components.layout())
}

impl Stage for Host {
    type Work = ();
    type Staged = ();

    fn load(_: &CudaContext) -> Result<Self> {
        Ok(Self)
    }

    fn needs(plan: &Plan) -> Option<(Needs, ())> {
        Some((Needs { uploaded: components(plan).byte_len(), ..Needs::default() }, ()))
    }

    fn write(&self, bundle: &mut Bundle, images: &[Image<()>]) -> Result<()> {
        let len = |image: &Image<()>| components(image.plan).byte_len();
        // Nothing is cached, since only decoding tells an image's outcome.
        let upload = Upload::new(bundle, 0, images.iter().map(|image| (None, len(image))))?;
        let portions =
            images.iter().enumerate().map(|(at, image)| Portion { image: at, bytes: 0..len(image) });
        let outcomes = Mutex::new(Vec::with_capacity(images.len()));
        upload.send(bundle, &portions.collect::<Vec<_>>(), |_, pieces| {
            pieces.write(drop, |(), at, out| {
                let outcome = images[at].plan.decode_components(out);
                lock(&outcomes).push((at, outcome));
            })
        })?;

        for (at, outcome) in lock(&outcomes).drain(..) {
            let image = &images[at];
            bundle.report(image, &outcome);
            let uploaded = Surface { address: upload.payload(at), layout: components(image.plan) };
            match image.plan.compose() {
                _ if outcome.is_err() => {}
                Some(compose) => bundle.pixels.compose(compose, uploaded, image.surface, image.plan.output()),
                None => bundle.pixels.copy(uploaded, image.surface),
            }
        }
        Ok(())
    }

    fn launch(&self, _: &mut Launcher, _: Vec<()>) -> Result<()> {
        Ok(())
    }
}
