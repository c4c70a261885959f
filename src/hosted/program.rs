//! A recorded call: its launches, with no address in them.

use std::ops::Range;

use cubecl::prelude::{CubeCount, CubeKernel};
use cubecl::server::{BufferBinding, Handle};
use cubecl_environment::stream::StreamId;
use cubecl_runtime::memory_management::ManagedMemoryId;

use super::parameter::marking;
use super::placement::Placement;
use super::recorder::{Connection, Log};
use super::{OP, of_operand, view::View};
use crate::tensor::layout::Layout;
use crate::{Error, Result, Tensor};

/// The calls that a function makes of some tensors.
pub(super) type Work<'a> = &'a dyn Fn(&[Tensor]) -> Result<()>;

pub(super) struct Program {
    pub launches: Vec<Launch>,
    /// The sizes of the blocks of scratch memory. Allocations that are never in use at once share one.
    pub blocks: Vec<u64>,
    /// The arguments of all launches other than buffers. Those of each start where the device can bind them.
    pub words: Vec<u64>,
    /// Which halves of those words are [marks](super::parameter).
    pub marks: Vec<usize>,
}

pub(super) struct Launch {
    pub cubes: [u32; 3],
    pub bindings: Vec<Binding>,
    pub words: Range<usize>,
}

pub(super) struct Binding {
    pub source: Source,
    pub bytes: Range<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum Source {
    /// A region of the operands.
    Region(usize),
    /// A block of scratch memory.
    Block(usize),
}

/// A program, and the kernel of each launch.
type Recorded = (Program, Vec<Box<dyn CubeKernel>>);

impl Program {
    pub fn record<M, S>(
        connection: &Connection,
        views: &[&View<M>],
        placement: &Placement<S>,
        work: Work,
    ) -> Result<Recorded> {
        let once = || Self::record_once(connection, views, placement, work);
        let (recorded, has_marks) = marking(false, once);
        let (mut program, kernels) = recorded?;
        if has_marks {
            let (flipped, _) = marking(true, once).0?;
            let [own, other] = [&program, &flipped].map(|program| bytemuck::cast_slice::<u64, u32>(&program.words));
            let marks = Vec::from_iter((0..own.len()).filter(|&at| other.get(at) != Some(&own[at])));
            if own.len() != other.len() || marks.iter().any(|&at| own[at] != !other[at]) {
                return Err(Error::Hosted { reason: "must make the same calls whenever its options are the same" });
            }
            program.marks = marks;
        }
        Ok((program, kernels))
    }

    fn record_once<M, S>(
        connection: &Connection,
        views: &[&View<M>],
        placement: &Placement<S>,
        work: Work,
    ) -> Result<Recorded> {
        let client = &connection.client;
        let stand_in = |size: u64| Handle::new(client.service_id(), StreamId::current(), size);
        let handles = Vec::from_iter(placement.regions.iter().map(|region| stand_in(region.size())));
        let log = connection.record(|client| {
            let regions = handles.iter().map(|handle| Tensor::standing_for(client, handle.clone()));
            let regions = regions.collect::<Result<Vec<_>>>()?;
            let operand = |(view, place): (&&View<M>, &Option<(usize, u64)>)| match *place {
                Some((region, start)) => {
                    regions[region].part(OP, start, view.dtype, Layout { offset: 0, ..view.layout.clone() })
                }
                None => Tensor::empty(client, view.dtype, &view.layout.shape),
            };
            let operands = views.iter().zip(&placement.operands).map(operand).enumerate();
            work(&operands.map(|(index, tensor)| tensor.map_err(of_operand(index))).collect::<Result<Vec<_>>>()?)
        })?;
        let is_operand = |buffer: &BufferBinding| region_of(buffer, &handles).is_some();
        let writes = log.launches.iter().any(|launched| launched.arguments.buffers_written(None).any(is_operand));
        // An output with no elements takes no launch.
        if !writes && !log.launches.is_empty() && placement.operands.iter().all(Option::is_some) {
            return Err(Error::Hosted {
                reason: "wrote none of its operands: leave each result in one, with an `_into` form",
            });
        }
        Self::new(log, &handles, client.properties().memory.alignment as usize)
    }

    fn new(log: Log, regions: &[Handle], alignment: usize) -> Result<Recorded> {
        let mut last_uses = foldhash::HashMap::default();
        for (step, launched) in log.launches.iter().enumerate() {
            last_uses.extend(launched.arguments.memory_ids().map(|id| (id, step)));
        }
        let (mut launches, mut kernels, mut words, mut blocks) =
            (Vec::new(), Vec::new(), Vec::new(), Blocks::default());
        for (step, launched) in log.launches.into_iter().enumerate() {
            let mut bindings = Vec::new();
            for buffer in launched.arguments.buffers() {
                let id = buffer.memory.id();
                let (source, size) = match (region_of(buffer, regions), log.allocations.get(&id)) {
                    (Some(region), _) => (Source::Region(region), regions[region].size()),
                    (None, Some(&size)) => (Source::Block(blocks.assign(id, size, step..last_uses[&id] + 1)), size),
                    (None, None) => return Err(Error::Hosted { reason: "cannot use the tensors of an earlier one" }),
                };
                let bytes = buffer.offset_start.unwrap_or(0)..size - buffer.offset_end.unwrap_or(0);
                bindings.push(Binding { source, bytes });
            }
            let (CubeCount::Static(x, y, z), info) = (launched.cubes, launched.arguments.info) else {
                return Err(Error::Hosted { reason: "cannot take its number of cubes from a buffer" });
            };
            if info.dynamic_metadata_offset < info.data.len() {
                return Err(Error::Hosted { reason: "can give a kernel of yours slices, but no tensors" });
            }
            words.resize(words.len().next_multiple_of(alignment / 8), 0);
            launches.push(Launch { cubes: [x, y, z], bindings, words: words.len()..words.len() + info.data.len() });
            words.extend(info.data);
            kernels.push(launched.kernel);
        }
        let blocks = blocks.0.iter().map(|block| block.size).collect();
        Ok((Self { launches, blocks, words, marks: Vec::new() }, kernels))
    }

    /// Where a block starts if all lie end to end. Each is a multiple of the device's alignment.
    pub fn block_start(&self, block: usize) -> u64 {
        self.blocks[..block].iter().sum()
    }

    pub fn scratch_bytes(&self) -> u64 {
        self.blocks.iter().sum()
    }
}

/// Which of the handles that stand for the `regions` a buffer is part of.
fn region_of(buffer: &BufferBinding, regions: &[Handle]) -> Option<usize> {
    regions.iter().position(|handle| handle.memory.descriptor().id == buffer.memory.id())
}

#[derive(Default)]
struct Blocks(Vec<Block>);

struct Block {
    size: u64,
    /// Its latest allocation, and the first step after that one's last use.
    holds: ManagedMemoryId,
    free_from: usize,
}

impl Blocks {
    /// The block of an allocation that is in use for some `steps`. A new one takes the free block of the nearest size.
    fn assign(&mut self, id: ManagedMemoryId, size: u64, steps: Range<usize>) -> usize {
        if let Some(known) = self.0.iter().position(|block| block.holds == id) {
            return known;
        }
        let free = self.0.iter_mut().enumerate().filter(|(_, block)| block.free_from <= steps.start);
        let new = Block { size, holds: id, free_from: steps.end };
        if let Some((number, block)) = free.min_by_key(|(_, block)| block.size.abs_diff(size)) {
            *block = Block { size: size.max(block.size), ..new };
            return number;
        }
        self.0.push(new);
        self.0.len() - 1
    }
}
