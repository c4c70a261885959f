//! Hosted calls on candle's storage and stream.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::cuda::CudaStorageSlice as Slice;
use candle_core::cuda::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
use candle_core::op::BackpropOp;
use candle_core::{CudaStorage, DType, Device, Error, Result, Shape, Storage, Tensor, bail};
use cubeops::hosted::{Cuda, Host, Limits, Pointer, View};
use serde::Serialize;

/// A result that is not yet a tensor of candle's.
pub(crate) struct Output {
    pub storage: CudaStorage,
    pub shape: Shape,
}

impl Output {
    pub fn into_tensor(self) -> Tensor {
        Tensor::from_storage(Storage::Cuda(self.storage), self.shape, BackpropOp::none(), false)
    }
}

/// A device's host. It lives as long as the program, as graphs that captured its calls may.
fn host(ordinal: usize) -> Result<&'static Host<Cuda>> {
    static HOSTS: Mutex<BTreeMap<usize, &Host<Cuda>>> = Mutex::new(BTreeMap::new());
    let mut hosts = HOSTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(host) = hosts.get(&ordinal) {
        return Ok(host);
    }
    let host = Box::leak(Box::new(Host::cuda(ordinal, Limits::default()).map_err(Error::wrap)?));
    Ok(hosts.entry(ordinal).or_insert(host))
}

/// Some memory, and what tells candle's other streams of its use once that is queued.
type Loan<'a> = (Pointer, SyncOnDrop<'a>);

fn to_read<'a, T>(slice: &'a CudaSlice<T>, stream: &'a CudaStream) -> Loan<'a> {
    let (address, record) = slice.device_ptr(stream);
    (Pointer::new(address, slice.num_bytes()), record)
}

fn to_write<'a, T>(slice: &'a mut CudaSlice<T>, stream: &'a CudaStream) -> Loan<'a> {
    let (bytes, (address, record)) = (slice.num_bytes(), slice.device_ptr_mut(stream));
    (Pointer::new(address, bytes), record)
}

/// The type of a storage's slice, and that slice as `$lend` gives it.
macro_rules! lend {
    ($dtype:expr, $slice:expr, $lend:ident, $stream:expr) => {
        lend!($dtype, $slice, $lend, $stream; U8 U32 I16 I32 I64 BF16 F16 F32 F64)
    };
    ($dtype:expr, $slice:expr, $lend:ident, $stream:expr; $($known:ident)*) => {
        match $slice {
            $(Slice::$known(slice) => (cubeops::DType::$known, $lend(slice, $stream)),)*
            _ => bail!("cubeops takes no {:?} tensor: convert it with `to_dtype`", $dtype),
        }
    };
}

/// Allocates `results`, and queues what `work` does with the `N` tensors that are the `inputs` and then those.
pub(crate) fn run<const R: usize, const N: usize, O: Serialize>(
    inputs: &[&Tensor],
    results: [(DType, &Shape); R],
    options: &O,
    work: fn(&[cubeops::Tensor; N], &O) -> cubeops::Result<()>,
) -> Result<[Output; R]> {
    let Device::Cuda(device) = inputs[0].device() else {
        bail!(
            "cubeops takes tensors on a CUDA device, and this is on {:?}: use `to_device`",
            inputs[0].device().location()
        )
    };
    let stream = &*device.cuda_stream();
    let locked = Vec::from_iter(inputs.iter().map(|x| x.storage_and_layout()));
    let mut outputs = Vec::with_capacity(R);
    let (mut views, mut records) = (Vec::with_capacity(N), Vec::with_capacity(N));
    for (x, (storage, layout)) in inputs.iter().zip(&locked) {
        let (Storage::Cuda(storage), true) = (&**storage, x.device().same_device(inputs[0].device())) else {
            bail!("cubeops takes tensors of one device, and these are of {:?} and {:?}", inputs[0].device(), x.device())
        };
        let (dtype, (memory, record)) = lend!(x.dtype(), &storage.slice, to_read, stream);
        views.push(View::new(memory, dtype, layout.dims()).strides(layout.stride()).offset(layout.start_offset()));
        records.push(record);
    }

    for (dtype, shape) in results {
        // SAFETY: the call writes every element, or fails.
        outputs.push(Output { storage: unsafe { device.alloc_uninit(shape, dtype) }?, shape: shape.clone() });
    }
    for Output { storage, shape } in &mut outputs {
        let own = storage.dtype();
        let (dtype, (memory, record)) = lend!(own, &mut storage.slice, to_write, stream);
        views.push(View::new(memory, dtype, shape.dims()));
        records.push(record);
    }
    let call = host(stream.context().ordinal())?.call(std::array::from_fn(|which| &views[which]), options, work);
    // SAFETY: candle frees its memory in the order of this stream, and the records order its other streams.
    call.and_then(|call| unsafe { call.launch(stream.cu_stream().cast()) }).map_err(Error::wrap)?;
    drop(records);
    Ok(outputs.try_into().unwrap_or_else(|_| unreachable!("each result has an output")))
}
