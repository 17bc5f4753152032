//! Records work once and replays it with one call.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::context::CudaContext;
use crate::driver::is_forked_child;
use crate::driver::sys::{self, Handle, out};
use crate::error::{CudaError, Result, invalid};
use crate::lock;
use crate::memory::Access;
use crate::order::history::submit;
use crate::order::native::count;
use crate::order::queue::Captured;
use crate::stream::Stream;

/// A [captured](Stream::capture) sequence of launches, copies and fills.
///
/// It keeps every buffer and kernel that it uses alive. Each [launch](Stream::launch_graph) is ordered
/// with other work like one operation that touches all those buffers.
#[derive(Clone)]
pub struct Graph(Arc<Executable>);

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
struct Recording(Stream);

impl Recording {
    fn begin(stream: Stream) -> Result<Self> {
        stream.queue.native.begin_capture();
        lock(&stream.queue.state).capture = Some(Captured::default());
        let recording = Self(stream);
        let queue = &recording.0.queue;
        // The relaxed mode lets all threads allocate and wait on other streams meanwhile. The calls
        // that would still break the capture are refused or postponed by the context.
        // SAFETY: the stream is alive.
        queue.native.run(|api| unsafe {
            api.cuStreamBeginCapture_v2(queue.raw, sys::CU_STREAM_CAPTURE_MODE_RELAXED)
        })?;
        Ok(recording)
    }

    fn finish(&self) -> Result<Graph> {
        let (queue, context) = (&self.0.queue, self.0.context());
        queue.native.usable()?;
        let mut state = lock(&queue.state);
        // SAFETY: the stream is alive, and `out` gives a valid place for the answer.
        let graph =
            queue.native.run(|api| out(|graph| unsafe { api.cuStreamEndCapture(queue.raw, graph) }))?;
        let mut captured = state.capture.take().unwrap_or_default();
        drop(state);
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
        let queue = &self.0.queue;
        let mut state = lock(&queue.state);
        let abandoned = state.capture.take();
        if abandoned.is_some() {
            // SAFETY: the stream is alive, and the graph, if there is one, is ours.
            queue.native.release(|api| unsafe {
                api.cuGraphDestroy(out(|graph| api.cuStreamEndCapture(queue.raw, graph))?)
            });
        }
        drop(state);
        queue.native.end_capture();
    }
}

impl Stream {
    /// Records the work that `record` queues on the stream it is given, without running it.
    ///
    /// That stream is a new one of this stream's priority, so this one and all others stay usable.
    /// It takes launches, fills, device copies and uploads; an upload replays the data it was given.
    /// Downloads, events and waits on it fail with [`CudaError::Capturing`], as do calls that involve
    /// the whole context.
    pub fn capture<E: From<CudaError>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let recording = Recording::begin(Self::with_priority(self.context(), self.priority()?)?)?;
        record(&recording.0)?;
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
        touches.iter().try_for_each(|touch| touch.span.block().native.usable())?;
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
