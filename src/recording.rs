//! Recording calls as a graph, and replaying them.

use std::{fmt, marker::PhantomData};

use cubecl::{client::Graph, server::ServerError};

use cubecl_environment::stream::StreamId;

use crate::launch::{order::Turn, uses::Watch};
use crate::{Client, Result, Tensor};

/// Does `work` once, and gives a [`Recording`] that does it again without validating or planning.
///
/// `work` is called twice, and must make the same calls both times. The launches of the first run on the device, which
/// compiles their kernels and sets aside their scratch memory. Those of the second are only recorded. So a step that
/// changes its own state **has been taken once** when this returns.
///
/// `work` may allocate, but must not upload, read, sync, record or replay. It leaves its results in tensors that were made before.
///
/// ```
/// use cubeops::Tensor;
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[1, 3], [2])?;
/// let double = cubeops::record(&client, || (&x * 2).eval_into(&x))?;
/// assert_eq!(x.to_vec::<i32>()?, [2, 6]);
/// double.replay()?;
/// assert_eq!(x.to_vec::<i32>()?, [4, 12]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn record(client: &Client, work: impl Fn() -> Result<()>) -> Result<Recording> {
    let capture = Capture::prepare(client)?;
    work()?;
    client.start_capture()?;
    let watch = Watch::start();
    work()?;
    let mut tensors = watch.survivors();
    tensors.retain(|(tensor, _)| tensor.client().service_id() == client.service_id());
    Ok(Recording {
        client: client.clone(),
        graph: capture.finish()?,
        tensors,
        stream: StreamId::current(),
        thread: PhantomData,
    })
}

/// The launches that [`record`] saw, with their buffers, shapes, options and host numbers.
///
/// It keeps their memory for as long as it lives, and stays on the thread that recorded it:
///
/// ```compile_fail
/// fn elsewhere(recording: cubeops::Recording) {
///     std::thread::spawn(move || recording.replay());
/// }
/// ```
pub struct Recording {
    client: Client,
    graph: Graph,
    /// The buffers that other calls can reach, each with whether the graph writes it.
    tensors: Vec<(Tensor, bool)>,
    /// A graph replays on the stream that recorded it, which its thread alone uses.
    stream: StreamId,
    thread: PhantomData<*const ()>,
}

impl Recording {
    /// Queues the launches again, on what their buffers hold by then. Like any call, it takes effect in the program's
    /// order, and does not wait for the device.
    pub fn replay(&self) -> Result<()> {
        self.stream.executes(|| self.replay_on_its_stream())
    }

    fn replay_on_its_stream(&self) -> Result<()> {
        if self.client.is_capturing() {
            return Err(ServerError::graph_state("a replay cannot be part of another recording").into());
        }
        let uses = self.tensors.iter().map(|(tensor, writes)| (tensor, *writes));
        let turn = self.tensors.first().map(|(lead, _)| Turn::take(lead, uses)).transpose()?;
        // SAFETY: `tensors` holds the operands. The graph guards every page that it touched, so neither its scratch
        // memory nor a buffer of the caller's own kernel is moved or given to another allocation. This is the stream
        // that recorded it, and the turn orders the replay among the calls of other threads, as it does a launch.
        unsafe { self.graph.replay() }?;
        turn.inspect(Turn::queued);
        Ok(())
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("graph", &self.graph).finish_non_exhaustive()
    }
}

/// A capture under way. It is ended after an error or a panic too, as only that frees the stream.
struct Capture<'a>(&'a Client);

impl<'a> Capture<'a> {
    fn prepare(client: &'a Client) -> Result<Self> {
        client.graph_prepare()?;
        Ok(Self(client))
    }

    fn finish(self) -> Result<Graph> {
        Ok(self.0.stop_capture()?)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if self.0.is_capturing() {
            drop(self.0.stop_capture());
        }
    }
}
