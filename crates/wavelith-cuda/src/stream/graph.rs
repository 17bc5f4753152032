//! Records work once and replays it with one call.

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex};

use crate::context::CudaContext;
use crate::driver::is_forked_child;
use crate::driver::sys::{self, Api, Handle, out};
use crate::error::{CudaError, Result, invalid};
use crate::lock;
use crate::memory::Access;
use crate::order::capture::{Capture, Captured};
use crate::order::history::submit;
use crate::order::native::count;
use crate::stream::Stream;

/// A [captured](Stream::capture) set of launches, copies and fills, from one stream or several.
///
/// It keeps every buffer and kernel that it uses alive. Each [launch](Stream::launch_graph) is ordered
/// with other work like one operation that touches all those buffers.
#[derive(Clone)]
pub struct Graph(Arc<Executable>);

impl Graph {
    /// The `CUgraphExec`, valid while a clone of this handle lives. A launch of it by another library is
    /// ordered only by what is declared to [`Stream::with_raw`].
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.as_ptr()
    }
}

struct Executable {
    raw: Handle,
    /// The driver does not lock a graph against other threads.
    launching: Mutex<()>,
    captured: Captured,
    context: CudaContext,
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: nothing else holds it. The driver lets launches in flight finish.
        self.context.native().release(|api| unsafe { api.cuGraphExecDestroy(self.raw) });
    }
}

/// A stream under capture. Dropping it ends the capture, so an error or a panic leaves none open.
struct Recording {
    origin: Stream,
    capture: Arc<Mutex<Capture>>,
}

impl Recording {
    fn begin(context: &CudaContext, priority: i32) -> Result<Self> {
        let origin = Stream::with_priority(context, priority)?;
        let capture = Arc::new(Mutex::new(Capture::new(&origin.queue, priority)));
        origin.queue.native.begin_capture();
        lock(&origin.queue.state).capture = Some(capture.clone());
        let recording = Self { origin, capture };
        let queue = &recording.origin.queue;
        // The relaxed mode lets all threads allocate and wait on other streams meanwhile. The calls
        // that would still break the capture are refused or postponed by the context.
        // SAFETY: the stream is alive.
        queue.native.run(|api| unsafe {
            api.cuStreamBeginCapture_v2(queue.raw, sys::CU_STREAM_CAPTURE_MODE_RELAXED)
        })?;
        Ok(recording)
    }

    /// Joins the branches and ends the capture, unless that is done. Returns the `CUgraph`.
    fn end(&self) -> Result<Option<Handle>> {
        let origin = &self.origin.queue;
        let mut capture = lock(&self.capture);
        let queues = capture.queues.clone();
        let Some((_, branches)) = queues.split_first() else { return Ok(None) };
        let joined = branches.iter().try_for_each(|branch| capture.follow(origin, branch));
        // SAFETY: the stream is alive, and `out` gives a valid place for the answer.
        let end = |api: &Api| out(|graph| unsafe { api.cuStreamEndCapture(origin.raw, graph) });
        let graph = origin.native.run(end).inspect_err(|_| {
            // SAFETY: the graph, if this second try gives one, is ours.
            origin.native.release(|api| unsafe { api.cuGraphDestroy(end(api)?) });
        });
        capture.queues.clear();
        drop(capture);
        queues.iter().for_each(|queue| lock(&queue.state).capture = None);
        if let (Err(_), Ok(graph)) = (&joined, &graph) {
            // SAFETY: the graph is ours.
            origin.native.release(|api| unsafe { api.cuGraphDestroy(*graph) });
        }
        joined.and(graph).map(Some)
    }

    fn finish(&self) -> Result<Graph> {
        let (queue, context) = (&self.origin.queue, self.origin.context());
        queue.native.usable()?;
        let graph = self.end()?.expect("a capture is finished once");
        let mut captured = std::mem::take(&mut lock(&self.capture).captured);
        Access::drop_repeats(&mut captured.accesses);
        // SAFETY: the graph is ours, and the executable made from it does not need it.
        let raw = unsafe {
            let raw = queue.native.run(|api| out(|raw| api.cuGraphInstantiateWithFlags(raw, graph, 0)));
            queue.native.release(|api| api.cuGraphDestroy(graph));
            raw?
        };
        Ok(Graph(Arc::new(Executable {
            raw,
            launching: Mutex::default(),
            captured,
            context: context.clone(),
        })))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if is_forked_child() {
            return;
        }
        let native = &self.origin.queue.native;
        if let Ok(Some(graph)) = self.end() {
            // SAFETY: the graph is ours.
            native.release(|api| unsafe { api.cuGraphDestroy(graph) });
        }
        native.end_capture();
    }
}

impl Stream {
    /// Records the work that `record` queues on the stream it is given, without running it.
    ///
    /// That stream is a new one of this stream's priority, so this one and all others stay usable.
    /// It takes launches, fills, device copies and uploads; an upload replays the data it was given.
    /// Downloads, events and the host's waits on it fail with [`CudaError::Capturing`], as do calls that
    /// involve the whole context.
    ///
    /// Streams [forked](Self::fork) from it are branches of the graph. As on any streams, work on two
    /// of them runs concurrently unless it conflicts. The graph ends when all of them have.
    pub fn capture<E: From<CudaError>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let recording = Recording::begin(self.context(), self.priority()?)?;
        record(&recording.origin)?;
        Ok(recording.finish()?)
    }

    /// Queues one replay of `graph`, which was captured in this stream's context.
    pub fn launch_graph(&self, graph: &Graph) -> Result<()> {
        let (queue, executable) = (&self.queue, &*graph.0);
        drop(queue.live("launch a graph")?);
        if *self.context() != executable.context {
            return invalid("the graph was captured in another context than the stream's");
        }
        executable.captured.peers.iter().try_for_each(|peer| self.check_peer(peer))?;
        let mut touches: Vec<_> = executable.captured.accesses.iter().map(Access::touch).collect();
        count(&queue.native.counters.launches);
        let _launching = lock(&executable.launching);
        // SAFETY: the graph keeps its buffers and modules alive, and `submit` orders its accesses.
        submit(
            queue,
            &mut touches,
            || None,
            || queue.native.run(|api| unsafe { api.cuGraphLaunch(executable.raw, queue.raw) }),
        )
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({:p})", self.0.raw.as_ptr())
    }
}
