//! Ordering the calls of different threads.
//!
//! Each thread launches on its own stream, where its other CubeCL work and its graphs are. CubeCL orders a stream only
//! after a buffer's allocation. So each allocation remembers the streams that have used it since they were last
//! ordered.

use std::sync::{Mutex, MutexGuard};

use cubecl_environment::stream::StreamId;
use smallvec::SmallVec;

use super::failure::claim;
use crate::sync::lock;
use crate::{DType, Error, Result, Tensor};

/// Streams that an allocation remembers. One more reader takes over from them all, as a writer would.
const MAX_STREAMS: usize = 64;

/// Who has used an allocation. Times count its uses, from 1.
#[derive(Default)]
pub(crate) struct History(Mutex<Uses>);

#[derive(Default)]
struct Uses {
    now: u64,
    streams: SmallVec<[Use; 1]>,
}

/// When a stream last used the allocation, when it last wrote it, and up to when it is ordered after others' writes.
struct Use {
    stream: StreamId,
    used: u64,
    wrote: u64,
    follows: u64,
}

impl History {
    fn lock(&self) -> MutexGuard<'_, Uses> {
        lock(&self.0)
    }

    /// Notes that this thread may have queued a write that did not come through the door.
    pub fn note_write(&self) {
        self.lock().note(StreamId::current(), true, 0);
    }
}

impl Uses {
    fn note(&mut self, stream: StreamId, writes: bool, follows: u64) {
        self.now += 1;
        let earlier = self.streams.iter().position(|entry| entry.stream == stream).map(|at| self.streams.remove(at));
        let (wrote, followed) = earlier.map_or((0, 0), |entry| (entry.wrote, entry.follows));
        let wrote = if writes { self.now } else { wrote };
        self.streams.push(Use { stream, used: self.now, wrote, follows: follows.max(followed) });
    }
}

/// A stream's right to queue work on some allocations, after all that conflicts with it so far.
///
/// It holds no lock: work that other threads queue meanwhile is unordered, and stays in the history for later calls.
pub(crate) struct Turn<'a> {
    stream: StreamId,
    /// Each history, whether the work writes there, and its time when the turn was taken.
    uses: SmallVec<[(&'a History, bool, u64); 8]>,
}

impl<'a> Turn<'a> {
    /// Orders this thread's stream for some tensors, each with whether it is to be written.
    pub fn take(lead: &Tensor, tensors: impl IntoIterator<Item = (&'a Tensor, bool)>) -> Result<Self> {
        let mut turn = Self { stream: StreamId::current(), uses: SmallVec::new() };
        let mut ahead = SmallVec::<[StreamId; 2]>::new();
        for (tensor, writes) in tensors {
            super::uses::note(tensor, writes);
            let uses = tensor.history().lock();
            let writes = writes || uses.streams.len() > MAX_STREAMS;
            let follows = uses.streams.iter().find(|entry| entry.stream == turn.stream).map_or(0, |own| own.follows);
            for entry in uses.streams.iter().filter(|entry| entry.stream != turn.stream) {
                if (writes || entry.wrote > follows) && !ahead.contains(&entry.stream) {
                    ahead.push(entry.stream);
                }
            }
            turn.uses.push((tensor.history(), writes, uses.now));
        }
        ahead.into_iter().try_for_each(|stream| follow(lead, stream))?;
        Ok(turn)
    }

    /// Call it once the work is in the stream.
    pub fn queued(&self) {
        for &(history, writes, taken) in &self.uses {
            let mut uses = history.lock();
            uses.streams.retain(|entry| !writes || entry.used > taken);
            uses.note(self.stream, writes, taken);
        }
    }

    /// Call it once the stream has finished all that it held when the turn was taken.
    pub fn finished(&self) {
        for &(history, _, taken) in &self.uses {
            let mut uses = history.lock();
            uses.streams.iter_mut().filter(|entry| entry.wrote <= taken).for_each(|entry| entry.wrote = 0);
            uses.streams.retain(|entry| entry.stream != self.stream || entry.used > taken + 1);
        }
    }
}

/// Makes this thread's stream wait, on the device, for all that `other` holds.
fn follow(lead: &Tensor, other: StreamId) -> Result<()> {
    let client = lead.client();
    if client.name().starts_with("wgpu") {
        // All of wgpu's streams submit to one queue.
        Ok(other.executes(|| client.flush())?)
    } else if other.executes(|| client.is_capturing()) {
        Err(Error::Recording)
    } else {
        // CubeCL orders a launch after the allocation of its buffers, even one that failed.
        claim(&other.executes(|| lead.allocate("order", DType::U32, &[1]))?)
    }
}
