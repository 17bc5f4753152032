//! The shape of a launch.

/// A size in up to three dimensions. It converts from a `u32`, a pair, a triple or an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3 {
    /// The width.
    pub x: u32,
    /// The height.
    pub y: u32,
    /// The depth.
    pub z: u32,
}

impl Dim3 {
    /// `x * y * z`, saturating.
    pub fn volume(self) -> u64 {
        (u64::from(self.x) * u64::from(self.y)).saturating_mul(self.z.into())
    }
}

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self { x, y: 1, z: 1 }
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self { x, y, z: 1 }
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self { x, y, z }
    }
}

impl From<[u32; 3]> for Dim3 {
    fn from([x, y, z]: [u32; 3]) -> Self {
        Self { x, y, z }
    }
}

/// The grid, block, cluster and dynamic shared memory of a launch. An empty grid launches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CudaLaunchConfig {
    /// Blocks in the grid.
    pub grid: Dim3,
    /// Threads in a block.
    pub block: Dim3,
    /// Blocks in a cluster, on compute capability 9.0 and later.
    pub cluster: Option<Dim3>,
    /// Bytes of dynamic shared memory for each block. The kernel is opted in if it needs to be.
    pub shared_bytes: u32,
    /// Whether all blocks are resident at once, so that the whole grid can synchronise.
    pub cooperative: bool,
    /// A priority in place of the stream's. Lower numbers run first.
    pub priority: Option<i32>,
}

impl CudaLaunchConfig {
    /// `grid` blocks of `block` threads.
    pub fn new(grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Self {
        Self {
            grid: grid.into(),
            block: block.into(),
            cluster: None,
            shared_bytes: 0,
            cooperative: false,
            priority: None,
        }
    }

    /// Enough blocks of 256 threads to give each of `count` elements a thread.
    pub fn for_elements(count: usize) -> Self {
        const THREADS: u32 = 256;
        // A grid that is too large stays too large, and is refused at launch.
        Self::new(u32::try_from(count.div_ceil(THREADS as usize)).unwrap_or(u32::MAX), THREADS)
    }

    /// The same with dynamic shared memory.
    #[must_use]
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// The same with its blocks grouped in clusters.
    #[must_use]
    pub fn with_cluster(self, cluster: impl Into<Dim3>) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    /// The same as a cooperative launch. The grid may have at most
    /// [`max_active_blocks`](crate::CudaProgram::max_active_blocks) for each multiprocessor.
    #[must_use]
    pub fn with_cooperation(self) -> Self {
        Self { cooperative: true, ..self }
    }

    /// The same with a priority of its own.
    #[must_use]
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority: Some(priority), ..self }
    }
}
