//! Bounds on the work and memory that one image's headers can ask for.

use wavelith_core::{Result, bail};

/// The most bit planes in a coefficient: with its half step, a magnitude fills 32 bits.
pub const MAX_PLANES: u32 = 31;
pub const MAX_MAPPED_CHANNELS: usize = 256;
/// For one tile.
pub const MAX_PROGRESSIONS: usize = 4096;
/// Further comments are left out of an image's details.
pub const MAX_COMMENTS: usize = 256;

/// A count that is limited over all the tiles of a request. Each tile gets an equal share.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    left: u64,
    limit: u64,
    what: &'static str,
}

impl Allowance {
    /// Uses up `count`, before the work is done or the memory taken.
    #[inline]
    pub fn spend(&mut self, count: u64) -> Result<()> {
        let Some(left) = self.left.checked_sub(count) else {
            bail!(LimitExceeded, "the image has too many {}: the limit is {}", self.what, self.limit);
        };
        self.left = left;
        Ok(())
    }
}

/// One tile's share of each limit.
#[derive(Clone, Copy, Debug)]
pub struct Allowances {
    pub resolutions: Allowance,
    pub precincts: Allowance,
    /// Blocks in the plan.
    pub blocks: Allowance,
    /// Blocks in precincts that have data, wanted or not.
    pub block_states: Allowance,
    /// Packets, and blocks in the headers of those that are not empty.
    pub visits: Allowance,
}

impl Allowances {
    /// For one of `tiles`, whose packets take `len` bytes.
    pub fn for_one_of(tiles: usize, len: usize) -> Self {
        let share = |limit: u64, what| Allowance { left: limit / tiles.max(1) as u64, limit, what };
        // An entry can cost no bits at all, so a short file could otherwise ask for minutes.
        let (visits, earned) = (share(1 << 25, "packets and entries in their headers"), 64 * len as u64);
        Self {
            resolutions: share(1 << 22, "resolutions over its tiles and components"),
            precincts: share(1 << 23, "precincts"),
            blocks: share(1 << 24, "code-blocks"),
            block_states: share(1 << 24, "code-blocks"),
            visits: Allowance { left: visits.left + earned, limit: visits.limit + earned, ..visits },
        }
    }
}
