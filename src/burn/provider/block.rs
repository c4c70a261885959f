//! Running a claimed block: our operations by our kernels, and the others as Burn's own fusers would have them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use burn_cubecl::CubeDevice;
use burn_cubecl::fusion::{CubeFusionHandle, CubeOptimization, FallbackOperation, FusedOperation};
use burn_cubecl_fusion::optim::reduce::{ReduceFuser, ReduceSettings};
use burn_cubecl_fusion::optim::{
    elemwise::ElementWiseFuser, matmul::MatmulFuser, nhwc_relayout::NHWCRelayoutFuser,
    reduce_broadcasted::ReduceBroadcastedFuser,
};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser, stream::Context};
use burn_ir::OperationIr;

use super::call::Call;

pub(super) struct Block {
    operations: Vec<OperationIr>,
    /// Beside each of those.
    calls: Vec<Option<Arc<Call>>>,
    /// Each one's first operation, and their fusion unless that runs alone.
    steps: Vec<(usize, Option<CubeOptimization>)>,
}

impl Block {
    pub fn new(device: &CubeDevice, operations: Vec<OperationIr>) -> Self {
        let (mut steps, mut first) = (Vec::new(), 0);
        while first < operations.len() {
            let fusion = best_fusion(device, &operations[first..]);
            let len = fusion.as_ref().map_or(1, CubeOptimization::num_ops_fused);
            steps.push((first, fusion));
            first += len;
        }
        let calls = operations.iter().map(|operation| Call::of(operation).map(Arc::new)).collect();
        Self { operations, calls, steps }
    }

    /// The first operation of the last step.
    pub fn last_step(&self) -> usize {
        self.steps.last().map_or(0, |&(first, _)| first)
    }
}

/// What Burn's own fusers make of the head of some operations.
fn best_fusion(device: &CubeDevice, operations: &[OperationIr]) -> Option<CubeOptimization> {
    let fusers: [Box<dyn OperationFuser<CubeOptimization>>; 5] = [
        Box::new(ElementWiseFuser::new(device.clone())),
        Box::new(MatmulFuser::new(device.clone())),
        Box::new(ReduceFuser::new(device.clone(), ReduceSettings::Always)),
        Box::new(ReduceBroadcastedFuser::new(device.clone())),
        Box::new(NHWCRelayoutFuser::new(device.clone())),
    ];
    let bid = |mut fuser: Box<dyn OperationFuser<CubeOptimization>>| {
        for operation in operations {
            fuser.fuse(operation);
            if matches!(fuser.status(), FuserStatus::Closed) {
                break;
            }
        }
        let FuserProperties { score, ready } = fuser.properties();
        (ready && score > 0).then(|| (score, fuser.finish()))
    };
    // Some panic on sequences that Burn's own search might never have shown them.
    let bids = fusers.into_iter().filter_map(|fuser| catch_unwind(AssertUnwindSafe(|| bid(fuser))).ok()?);
    // Of equal bids, Burn takes the first.
    bids.rev().max_by_key(|&(score, _)| score).map(|(_, fusion)| fusion)
}

/// One operation of ours, with Burn's way to run it.
struct TakenOver {
    call: Arc<Call>,
    burns: Box<dyn FallbackOperation>,
}

impl FallbackOperation for TakenOver {
    fn run(&self, context: &mut Context<CubeFusionHandle>) {
        if self.call.run(context).is_none() {
            self.burns.run(context);
        }
    }
}

impl FusedOperation for Block {
    const NAME: &'static str = "cubeops";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn run(&mut self, context: &mut Context<CubeFusionHandle>, fallback: &dyn Fn(usize) -> Box<dyn FallbackOperation>) {
        let alone = |index: usize| match &self.calls[index] {
            Some(call) => Box::new(TakenOver { call: Arc::clone(call), burns: fallback(index) }),
            None => fallback(index),
        };
        for (first, fusion) in &mut self.steps {
            match fusion {
                // A fusion runs some of its operations alone, such as the `interpolate` whose input it lays out.
                Some(fusion) => fusion.run(context, &|index| alone(*first + index)),
                None => alone(*first).run(context),
            }
        }
    }

    fn to_state(&self) -> Self::State {
        self.operations.clone()
    }

    fn from_state(device: &CubeDevice, operations: Self::State) -> Self {
        Self::new(device, operations)
    }
}
