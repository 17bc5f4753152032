//! Uploads, computes and downloads at the same time, on three streams and with no event in sight.

#[allow(dead_code, reason = "only its kernel is used")]
#[path = "vector_add.rs"]
mod vector_add;

use std::time::Instant;

use vector_add::VectorAdd;
use wavelith_cuda::*;

const PIECES: usize = 16;
const PIECE: usize = 1 << 19;

async fn double(
    data: &[f32],
    [up, work, down]: [&Stream; 3],
    add: &CudaProgram<VectorAdd>,
    pool: &CudaBufferPool,
) -> Result<Vec<PinnedBuffer<f32>>> {
    let mut transfers = Vec::new();
    // Buffers are kept to the end, since a reused one would have to wait for its last use.
    let mut buffers = Vec::new();
    for piece in data.chunks(PIECE) {
        let take = || pool.take(size_of_val(piece))?.cast::<f32>();
        let (x, y) = (take()?, take()?);
        up.upload(&x, piece)?;
        work.launch(add, &CudaLaunchConfig::for_elements(x.len()), (&x, &x, &y, x.len() as u32))?;
        transfers.push(down.download_async(&y)?);
        buffers.extend([x, y]);
    }
    let mut results = Vec::new();
    for transfer in transfers {
        results.push(transfer.await?);
    }
    Ok(results)
}

fn main() -> Result<()> {
    let context = CudaContext::system_default()?;
    let (add, pool) = (CudaProgram::load(&context)?, context.buffer_pool());
    let [a, b, c] = [Stream::new(&context)?, Stream::new(&context)?, Stream::new(&context)?];
    let data: Vec<f32> = (0..PIECES * PIECE).map(|i| i as f32).collect();

    for (name, streams) in
        [("warming up", [&a, &b, &c]), ("one stream", [&a; 3]), ("three streams", [&a, &b, &c])]
    {
        let start = Instant::now();
        let results = pollster::block_on(double(&data, streams, &add, &pool))?;
        println!("{name}: {:.1?}", start.elapsed());
        assert!(results.iter().flat_map(|piece| piece.iter().copied()).eq(data.iter().map(|x| 2.0 * x)));
    }
    Ok(())
}
