//! Telling candle the gradient of a result that has been computed.

use std::sync::{Mutex, PoisonError};

use candle_core::{CpuStorage, CudaStorage, CustomOp1, Layout, Result, Shape, Tensor, bail};

use crate::launch::Output;

/// candle records a gradient only with an operation. This one's forward pass hands over its result.
struct Computed<F> {
    result: Mutex<Option<Output>>,
    backward: F,
}

impl Output {
    /// The tensor, as a function of `x`. `backward` takes its gradient and the shape of `x`.
    pub(crate) fn with_gradient(
        self,
        x: &Tensor,
        backward: impl Fn(&Tensor, &Shape) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        x.apply_op1(Computed { result: Mutex::new(Some(self)), backward })
    }
}

impl<F: Fn(&Tensor, &Shape) -> Result<Tensor>> CustomOp1 for Computed<F> {
    fn name(&self) -> &'static str {
        "cubeops"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("cubeops takes tensors on a CUDA device")
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        let result = self.result.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Output { storage, shape } = result.expect("candle runs a forward pass once");
        Ok((storage, shape))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        (self.backward)(grad, x.shape()).map(Some)
    }
}
