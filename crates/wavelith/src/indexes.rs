//! The indexes of large frames, in one bounded cache for all open files.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use wavelith_codecs::{Index, Plan};
use wavelith_container::{Level, StoredFrame};
use wavelith_core::stored::Stored;
use wavelith_core::{DecodeOptions, Result};

/// A smaller frame is read whole, which takes no longer than finding its parts.
const MIN_FRAME_LEN: usize = 512 << 10;
/// The memory of all indexes. One takes about 1% of its frame for each quality layer.
const BUDGET: usize = 256 << 20;
/// What the cache itself takes for an index.
const ENTRY_LEN: usize = 512;
/// How often a thread asks for the cache before it goes on without.
const LOCK_TRIES: usize = 200;

/// An open file's number, the address of one of its levels, and a frame of that.
type Key = (u64, usize, usize);

struct Entry {
    index: Arc<Index>,
    /// Its share of [`Cache::len`].
    len: usize,
    last_use: u64,
}

struct Cache {
    entries: BTreeMap<Key, Entry>,
    len: usize,
    uses: u64,
}

impl Cache {
    const fn new() -> Self {
        Self { entries: BTreeMap::new(), len: 0, uses: 0 }
    }

    /// Notes a use of an index, which may be new or have grown. Returns the one that is kept under the key.
    fn note(&mut self, key: Key, index: Arc<Index>, budget: usize) -> Arc<Index> {
        let entry = self.entries.entry(key).or_insert(Entry { index, len: 0, last_use: 0 });
        let len = ENTRY_LEN + entry.index.byte_len();
        self.len = self.len - entry.len + len;
        self.uses += 1;
        (entry.len, entry.last_use) = (len, self.uses);
        let index = entry.index.clone();
        if self.len > budget {
            self.shrink_to(budget / 4 * 3);
        }
        index
    }

    /// Drops the indexes that were used longest ago.
    fn shrink_to(&mut self, len: usize) {
        let mut by_age: Vec<_> = self.entries.iter().map(|(&key, entry)| (entry.last_use, key)).collect();
        by_age.sort_unstable();
        for (_, key) in by_age {
            if self.len > len {
                self.remove(key);
            }
        }
    }

    fn remove(&mut self, key: Key) {
        self.len -= self.entries.remove(&key).map_or(0, |entry| entry.len);
    }
}

/// Nobody waits long for it: in a forked child, its holder may be gone.
fn cache() -> Option<MutexGuard<'static, Cache>> {
    static CACHE: Mutex<Cache> = Mutex::new(Cache::new());
    (0..LOCK_TRIES).find_map(|_| CACHE.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
}

/// One open file's part of the cache, which goes when this is dropped.
#[derive(Debug)]
pub(crate) struct Indexes {
    file: u64,
    is_used: AtomicBool,
}

impl Indexes {
    pub fn new() -> Self {
        static FILES: AtomicU64 = AtomicU64::new(0);
        Self { file: FILES.fetch_add(1, Relaxed), is_used: false.into() }
    }

    /// Whether a request may need only some of a frame's `len` bytes, and finding them is worth it.
    pub fn may_help(len: usize, options: &DecodeOptions) -> bool {
        len >= MIN_FRAME_LEN && (options.region.is_some() || options.reduce > 0)
    }

    /// Reads what the options need of frame `number` of a level, and plans it.
    pub fn plan<'a>(
        &self,
        level: &Level,
        number: usize,
        stored: StoredFrame<'_, 'a>,
        options: &DecodeOptions,
    ) -> Result<Plan<'a>> {
        let area = |(width, height): (u32, u32)| u64::from(width) * u64::from(height);
        let is_most = |size| options.reduce == 0 && area(size) > area(level.tile_size()) / 2;
        let is_worth_it = Self::may_help(stored.byte_len(), options)
            && !options.region.is_some_and(|region| is_most((region.width, region.height)));
        let Some(frame) = is_worth_it.then(|| stored.description()).flatten() else {
            return Plan::new(stored.read_whole()?, options);
        };
        let key = (self.file, std::ptr::from_ref(level).addr(), number);
        let note =
            |index: Arc<Index>| cache().map_or(index.clone(), |mut cache| cache.note(key, index, BUDGET));
        let index = match cache().and_then(|cache| Some(cache.entries.get(&key)?.index.clone())) {
            Some(index) => index,
            None => {
                self.is_used.store(true, Relaxed);
                note(Arc::new(Index::new(&frame, &stored)?))
            }
        };
        let plan = index.plan(frame, &stored, options);
        note(index);
        plan
    }
}

impl Drop for Indexes {
    fn drop(&mut self) {
        if let Some(mut cache) = self.is_used.get_mut().then(cache).flatten() {
            let own = cache.entries.range((self.file, 0, 0)..(self.file + 1, 0, 0));
            own.map(|(&key, _)| key).collect::<Vec<_>>().into_iter().for_each(|key| cache.remove(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_to_its_budget_and_spares_what_is_in_use() {
        let mut cache = Cache::new();
        let first = cache.note((0, 0, 0), Arc::new(Index::None), 8 * ENTRY_LEN);
        for file in 1..100 {
            cache.note((file, 0, 0), Arc::new(Index::None), 8 * ENTRY_LEN);
            assert!(Arc::ptr_eq(&cache.note((0, 0, 0), Arc::new(Index::None), 8 * ENTRY_LEN), &first));
            assert!(cache.entries.len() <= 8 && cache.len == cache.entries.len() * ENTRY_LEN);
        }
    }
}
