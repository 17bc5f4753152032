//! Objects behind URLs, read by ranges through `object_store`.
//!
//! Requests run on a few threads of their own, so a caller may be anywhere, even in another async runtime.

mod failures;
mod stores;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use object_store::list::PaginatedListOptions;
use object_store::{GetOptions, ObjectMeta, ObjectStore, RetryConfig};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use wavelith_core::{Error, Result, ensure, error};

use self::failures::Trace;
use self::stores::{Address, Stores};
use super::blocks::{Cached, Span};
use super::process::PerProcess;
use super::waiting::{Pledge, Promise};
use super::{ReadAt, Source, StorageOptions, lock, no_sibling, urls};

/// The first request, which holds all headers of most files.
const HEAD_LEN: u64 = 128 << 10;
/// A longer read is cut into pieces of this size, since one connection is slower than a network.
const PIECE_LEN: usize = 4 << 20;
const PIECES_AT_ONCE: usize = 8;
/// The requests that a process has under way, each of which takes a descriptor.
const MAX_REQUESTS: usize = 96;
/// They only move and decrypt bytes.
const MAX_THREADS: usize = 4;

struct Network {
    runtime: Mutex<Option<Runtime>>,
    permits: Semaphore,
    stores: Mutex<Stores>,
}

impl Default for Network {
    fn default() -> Self {
        Self { runtime: Mutex::default(), permits: Semaphore::new(MAX_REQUESTS), stores: Mutex::default() }
    }
}

static NETWORK: PerProcess<Network> = PerProcess::new();

fn start_runtime() -> Result<Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(threads).thread_name("wavelith-net").enable_all().build();
    runtime.map_err(|error| Error::from(error).context("cannot start the network's threads"))
}

/// A request that is under way, and is cancelled when this is dropped.
struct Request<T> {
    promise: Arc<Promise<Arc<T>>>,
    task: AbortHandle,
}

impl<T: Send + Sync + 'static> Request<T> {
    fn start(answer: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let (network, pledge) = (NETWORK.get(), Pledge::new());
        let promise = pledge.promise();
        let mut runtime = lock(&network.runtime);
        let runtime = match &mut *runtime {
            Some(runtime) => runtime,
            none => none.insert(start_runtime()?),
        };
        let task = runtime.spawn(async move {
            let _permit = network.permits.acquire().await;
            pledge.settle(answer.await.map(Arc::new));
        });
        Ok(Self { promise, task: task.abort_handle() })
    }

    fn wait(self) -> Result<Arc<T>> {
        self.promise.wait()?.ok_or_else(|| error!(Io, "the request ended without an answer"))
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A range of an object, and what the object was at the time.
struct Answer {
    object_len: u64,
    version: String,
    span: Span,
}

/// Servers that give no entity tag still give a time, or at least a length.
fn version_of(meta: &ObjectMeta) -> String {
    match &meta.e_tag {
        Some(tag) if !tag.starts_with("W/") => format!("{} {tag}", meta.size),
        weak => format!(
            "{} {} {}",
            meta.size,
            weak.as_deref().unwrap_or_default(),
            meta.last_modified.timestamp()
        ),
    }
}

/// Gets as much of a range as the object holds. `None` if it holds nothing there.
async fn get(
    store: Arc<dyn ObjectStore>,
    key: object_store::path::Path,
    range: Range<u64>,
    retry: RetryConfig,
) -> Result<Option<Answer>> {
    let (start, mut retries) = (Instant::now(), 0);
    let trace = Trace::default();
    let explain =
        |error| trace.explain(&error, "the server ignores range requests, so download the file first");
    let whole = GetOptions { extensions: trace.extensions(), ..GetOptions::default() };
    let part = GetOptions { range: Some(range.clone().into()), ..whole.clone() };
    loop {
        let mut result = store.get_opts(&key, part.clone()).await;
        // A server may answer with all of a file that lies within the range.
        if range.start == 0 && trace.whole_len().is_some_and(|len| len <= range.end) {
            result = store.get_opts(&key, whole.clone()).await;
        }
        let result = match result {
            Err(_) if trace.is_out_of_range() => return Ok(None),
            result => result.map_err(explain)?,
        };
        let (meta, sent) = (result.meta.clone(), result.range.clone());
        ensure!(sent.end <= range.end, Io, "{CHANGED}");
        let bytes = match result.bytes().await {
            // `object_store` retries everything but a broken body without an entity tag.
            Err(_)
                if meta.e_tag.is_none()
                    && retries < retry.max_retries
                    && start.elapsed() < retry.retry_timeout =>
            {
                tokio::time::sleep(retry.backoff.init_backoff * (1 << retries.min(7))).await;
                retries += 1;
                continue;
            }
            bytes => bytes.map_err(explain)?,
        };
        let (got, wanted) = (bytes.len() as u64, sent.end - sent.start);
        ensure!(got == wanted, Io, "the server sent {got} bytes for a range of {wanted}");
        let span = Span { start: sent.start, bytes: bytes.into() };
        return Ok(Some(Answer { object_len: meta.size, version: version_of(&meta), span }));
    }
}

fn request(address: &Address, range: Range<u64>) -> Result<Request<Option<Answer>>> {
    let store = lock(&NETWORK.get().stores).store(address)?;
    Request::start(get(store, address.key.clone(), range, address.retry()))
}

const CHANGED: &str = "the file has changed since it was opened";

/// One version of an object. It holds nothing of the network, so a forked child can use and drop it.
struct Object {
    address: Address,
    len: u64,
    version: String,
}

impl ReadAt for Object {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut pieces = (offset..).step_by(PIECE_LEN).zip(out.chunks_mut(PIECE_LEN));
        let mut under_way = VecDeque::new();
        loop {
            for (start, piece) in pieces.by_ref().take(PIECES_AT_ONCE - under_way.len()) {
                under_way.push_back((request(&self.address, start..start + piece.len() as u64)?, piece));
            }
            let Some((request, piece)) = under_way.pop_front() else { return Ok(()) };
            let answer = request.wait()?;
            let answer = Option::as_ref(&answer).filter(|answer| answer.version == self.version);
            let bytes = answer.map(|answer| &answer.span.bytes).filter(|bytes| bytes.len() == piece.len());
            piece.copy_from_slice(bytes.ok_or_else(|| error!(Io, "{CHANGED}"))?);
        }
    }

    fn sibling(&self, name: &str) -> Result<Source<'static>> {
        let opened = open_address(self.address.sibling(name).ok_or_else(no_sibling)?, None);
        let is_absent = |error: &Error| error.raw_os_error() == Some(libc::ENOENT);
        opened.map(Source::new).map_err(|error| if is_absent(&error) { no_sibling() } else { error })
    }

    fn version(&self) -> Option<&str> {
        Some(&self.version)
    }
}

/// The names of the objects that lie directly below a prefix.
pub(crate) fn list(url: &Path, options: &StorageOptions) -> Result<Vec<String>> {
    let address = Address::new(url, options)?;
    let bucket = lock(&NETWORK.get().stores).bucket(&address)?;
    let prefix = (!address.key.as_ref().is_empty()).then(|| format!("{}/", address.key));
    let names = Request::start(async move {
        let (trace, mut names) = (Trace::default(), Vec::new());
        let mut options = PaginatedListOptions {
            delimiter: Some("/".into()),
            extensions: trace.extensions(),
            ..Default::default()
        };
        loop {
            let page = bucket.list_paginated(prefix.as_deref(), options.clone()).await;
            let page =
                page.map_err(|error| trace.explain(&error, "the server's list of files is not valid"))?;
            // Consoles mark a folder by an empty object.
            let files = page.result.objects.iter().filter(|object| object.size > 0);
            names.extend(files.filter_map(|object| object.location.filename().map(str::to_owned)));
            if page.page_token.is_none() || page.page_token == options.page_token {
                return Ok(names);
            }
            options.page_token = page.page_token;
        }
    });
    Ok(names?.wait()?.to_vec())
}

/// Opens a URL with one request. That fetches `pinned`, to keep while the file is open, or else its start.
pub(crate) fn open(url: &Path, options: &StorageOptions, pinned: Option<Range<u64>>) -> Result<Arc<Cached>> {
    let address = Address::new(url, options)?;
    if urls::is_prefix(url) {
        return Err(error!(Io, "the URL is that of a folder").with_raw_os_error(libc::EISDIR));
    }
    open_address(address, pinned)
}

fn open_address(address: Address, pinned: Option<Range<u64>>) -> Result<Arc<Cached>> {
    let answer = request(&address, pinned.clone().unwrap_or(0..HEAD_LEN))?.wait()?;
    let Some(Answer { object_len, version, span }) = &*answer else {
        if pinned.is_some_and(|range| range.start > 0) {
            return open_address(address, None);
        }
        return Ok(Cached::new(Object { address, len: 0, version: String::new() }, Span::default()));
    };
    let object = Object { address, len: *object_len, version: version.clone() };
    if pinned.is_some() {
        return Ok(Cached::new(object, Span { start: span.start, bytes: span.bytes.clone() }));
    }
    let file = Cached::new(object, Span::default());
    file.keep_head(&span.bytes);
    Ok(file)
}
