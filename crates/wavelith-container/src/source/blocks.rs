//! The block cache, for sources where each read is a round trip.
//!
//! Headers and offset tables are read a few bytes at a time. One cache serves all files of a process, and
//! threads that miss the same block wait for one fetch.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use wavelith_core::Result;

use super::process::PerProcess;
use super::waiting::{Pledge, Promise, concurrently};
use super::{ReadAt, Source, buffer, faults, lock, prefetch};

const BLOCK_LEN: u64 = 32 << 10;
/// The cache holds at most twice this many blocks: 64 MiB.
const GENERATION_LEN: usize = 1024;
/// A longer read is of pixels, which would only push the headers out.
const MAX_CACHED_READ: u64 = 256 << 10;
/// A directory's values usually follow it within this many bytes.
const MIN_AHEAD: u64 = 8 << 10;
/// A walk through a file is read further and further ahead, up to this.
const MAX_AHEAD: u64 = 2 << 20;
/// The blocks that are fetched for one announcement of reads, so that they do not push each other out.
const MAX_ANNOUNCED: usize = GENERATION_LEN / 4;

/// A file's number, and a block's within it.
type Key = (u64, u64);
type Block = Arc<Promise<Arc<[u8]>>>;

/// Blocks that were used lately, and those that go next.
#[derive(Default)]
struct Cache {
    young: HashMap<Key, Block>,
    old: HashMap<Key, Block>,
}

static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new();

impl Cache {
    fn holds(&self, key: Key) -> bool {
        self.young.contains_key(&key) || self.old.contains_key(&key)
    }

    fn get(&mut self, key: Key) -> Option<Block> {
        if let Some(block) = self.old.remove(&key) {
            self.insert(key, block);
        }
        self.young.get(&key).cloned()
    }

    fn insert(&mut self, key: Key, block: Block) {
        if self.young.len() >= GENERATION_LEN {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, block);
    }

    fn claim(&mut self, key: Key) -> Pledge<Arc<[u8]>> {
        let pledge = Pledge::new();
        self.insert(key, pledge.promise());
        pledge
    }

    fn remove(&mut self, key: Key) {
        self.young.remove(&key);
        self.old.remove(&key);
    }
}

/// Bytes of a file, with their place in it.
#[derive(Default)]
pub(super) struct Span {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Span {
    pub fn get(&self, range: &Range<u64>) -> Option<&[u8]> {
        let index = |offset: u64| usize::try_from(offset.checked_sub(self.start)?).ok();
        self.bytes.get(index(range.start)?..index(range.end)?)
    }
}

/// A source whose reads go through the cache.
pub(crate) struct Cached {
    /// No other has the same.
    pub number: u64,
    inner: Box<dyn ReadAt>,
    /// Bytes that stay for as long as the source does.
    pinned: Span,
    /// Where the last fetch of blocks ended, and how far it read ahead.
    last_end: AtomicU64,
    last_ahead: AtomicU64,
}

impl Cached {
    pub fn new(inner: impl ReadAt + 'static, pinned: Span) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Relaxed);
        let (last_end, last_ahead) = (0.into(), MIN_AHEAD.into());
        Arc::new(Self { number, inner: Box::new(inner), pinned, last_end, last_ahead })
    }

    /// Puts the start of the file into the cache. `head` is whole blocks, or the whole file.
    #[cfg(feature = "remote")]
    pub fn keep_head(&self, head: &[u8]) {
        let mut cache = lock(CACHE.get());
        for (index, bytes) in (0..).zip(head.chunks(BLOCK_LEN as usize)) {
            cache.claim((self.number, index)).settle(Ok(bytes.into()));
        }
        self.last_end.store(head.len() as u64, Relaxed);
    }

    /// Whether reading the range would fetch nothing.
    pub fn holds(&self, range: &Range<u64>) -> bool {
        let cache = lock(CACHE.get());
        self.pinned.get(range).is_some() || blocks_of(range).all(|index| cache.holds((self.number, index)))
    }

    /// Fetches ranges that are about to be read into the cache, all at once.
    pub fn announce(&self, ranges: impl Iterator<Item = Range<u64>>) -> Result<()> {
        let is_new = |range: &Range<u64>| {
            self.pinned.get(range).is_none() && !prefetch::is_foreseen(self.number, range)
        };
        let blocks = ranges.filter(is_new).flat_map(|range| blocks_of(&range));
        let blocks = blocks.filter(|&index| !lock(CACHE.get()).holds((self.number, index)));
        let blocks = Vec::from_iter(blocks.take(MAX_ANNOUNCED).collect::<BTreeSet<_>>());
        let runs: Vec<_> = blocks.chunk_by(|a, b| a + 1 == *b).collect();
        let job = prefetch::Job::current();
        // Its own reading ahead completes a run's last block.
        let fetch = |run: &&[u64]| job.enter(|| self.block(run[0], run[run.len() - 1] * BLOCK_LEN).map(drop));
        concurrently(&runs, fetch).map(drop)
    }

    /// Reads past the cache.
    pub fn fetch(&self, range: Range<u64>) -> Result<Span> {
        let mut bytes = buffer(range.end - range.start)?;
        self.fetch_into(range.start, &mut bytes)?;
        Ok(Span { start: range.start, bytes })
    }

    fn fetch_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        faults::check()?;
        prefetch::unless_failed(self.number, || self.inner.read_at(offset, out))
    }

    /// A block. If it is missing, so are probably those up to `end`, and they are fetched with it.
    fn block(&self, index: u64, end: u64) -> Result<Arc<[u8]>> {
        loop {
            let mut cache = lock(CACHE.get());
            let Some(block) = cache.get((self.number, index)) else { return self.fill(cache, index, end) };
            drop(cache);
            match block.wait()? {
                Some(bytes) => return Ok(bytes),
                None => lock(CACHE.get()).remove((self.number, index)),
            }
        }
    }

    /// Fetches the missing blocks from `first` on, and returns that one.
    fn fill(&self, mut cache: MutexGuard<Cache>, first: u64, end: u64) -> Result<Arc<[u8]>> {
        let (start, len) = (first * BLOCK_LEN, self.inner.len());
        let goes_on = self.last_end.load(Relaxed) == start;
        let ahead = if goes_on { (4 * self.last_ahead.load(Relaxed)).min(MAX_AHEAD) } else { MIN_AHEAD };
        let wanted = blocks_of(&(start..end.saturating_add(ahead).min(len)));
        let keys = wanted.map(|index| (self.number, index));
        let keys: Vec<_> = keys.take_while(|&key| !cache.holds(key)).collect();
        let pledges: Vec<_> = keys.iter().map(|&key| cache.claim(key)).collect();
        drop(cache);
        let end = start.saturating_add(keys.len() as u64 * BLOCK_LEN).min(len);
        self.last_end.store(end, Relaxed);
        self.last_ahead.store(ahead, Relaxed);
        match self.fetch(start..end) {
            Ok(span) => {
                let blocks: Vec<Arc<[u8]>> = span.bytes.chunks(BLOCK_LEN as usize).map(Into::into).collect();
                pledges.into_iter().zip(&blocks).for_each(|(pledge, block)| pledge.settle(Ok(block.clone())));
                Ok(blocks[0].clone())
            }
            Err(error) => {
                keys.into_iter().for_each(|key| lock(CACHE.get()).remove(key));
                pledges.into_iter().for_each(|pledge| pledge.settle(Err(error.clone())));
                Err(error)
            }
        }
    }
}

fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / BLOCK_LEN..range.end.div_ceil(BLOCK_LEN)
}

impl ReadAt for Arc<Cached> {
    fn len(&self) -> u64 {
        self.inner.len()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let range = offset..offset + out.len() as u64;
        let pinned_end = self.pinned.start + self.pinned.bytes.len() as u64;
        if let Some(bytes @ [_, ..]) = self.pinned.get(&(offset..range.end.min(pinned_end))) {
            let (now, rest) = out.split_at_mut(bytes.len());
            now.copy_from_slice(bytes);
            return self.read_at(offset + bytes.len() as u64, rest);
        }
        if out.is_empty() || prefetch::copy(self.number, &range, out)? {
            return Ok(());
        }
        if out.len() as u64 > MAX_CACHED_READ && !self.holds(&range) {
            return self.fetch_into(offset, out);
        }
        for index in blocks_of(&range) {
            let (block, start) = (self.block(index, range.end)?, index * BLOCK_LEN);
            let (from, to) = (start.max(offset), start.saturating_add(BLOCK_LEN).min(range.end));
            out[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&block[(from - start) as usize..(to - start) as usize]);
        }
        Ok(())
    }

    fn sibling(&self, name: &str) -> Result<Source<'static>> {
        self.inner.sibling(name)
    }

    fn version(&self) -> Option<&str> {
        self.inner.version()
    }

    fn remote(&self) -> Option<&Arc<Cached>> {
        self.version().map(|_| self)
    }
}
