//! Claiming operations in Burn's search.
//!
//! Burn deals a *segment* of its queue into *blocks*, and lets fusers bid for the head of each. An operation that is not at
//! a head may then run unfused: if it closes the last fuser, if it trails at a sync, or if the search for the rest of the
//! blocks ends in a cycle. So once a segment holds an operation of ours, this fuser claims all of its blocks, whole. In any
//! other segment it never bids, and holds no block open.

use std::sync::{Arc, Mutex, MutexGuard};

use burn_cubecl::{CubeDevice, fusion::CubeOptimization};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::OperationIr;

use super::{block::Block, call::Call};
use crate::sync::lock;

#[derive(Default)]
struct Segment {
    /// In the order of the queue.
    operations: Vec<OperationIr>,
    has_ours: bool,
}

/// Burn clones one for each block, and resets the original for each segment.
#[derive(Clone)]
pub(super) struct Fuser {
    device: CubeDevice,
    segment: Arc<Mutex<Segment>>,
    block: Vec<OperationIr>,
}

impl Fuser {
    pub fn new(device: CubeDevice) -> Self {
        Self { device, segment: Arc::default(), block: Vec::new() }
    }

    fn segment(&self) -> MutexGuard<'_, Segment> {
        lock(&self.segment)
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        self.block.push(operation.clone());
        let mut segment = self.segment();
        // A merge of two blocks shows their operations again.
        if !segment.operations.contains(operation) {
            segment.has_ours |= Call::is(operation);
            segment.operations.push(operation.clone());
        }
    }

    fn finish(&mut self) -> CubeOptimization {
        let whole = Block::new(&self.device, self.block.clone());
        // What ends the segment may fuse with operations yet to come, so it stays in the queue.
        let (head, tail) = self.block.split_at(whole.last_step());
        let stays = !head.is_empty() && self.segment().operations.ends_with(tail) && !tail.iter().any(Call::is);
        CubeOptimization::new(if stays { Block::new(&self.device, head.to_vec()) } else { whole })
    }

    fn reset(&mut self) {
        *self = Self::new(self.device.clone());
    }

    fn status(&self) -> FuserStatus {
        FuserStatus::Closed
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties { score: u64::MAX, ready: self.segment().has_ours }
    }

    fn len(&self) -> usize {
        self.block.len()
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}
