//! Operations on an application's own memory, in its own command encoder or stream.
//!
//! A [`Host`] records what a function of tensors would launch, once for each layout of its operands, and replays that
//! on any memory of that layout. It copies nothing, and never waits for the device.
//!
//! ```
//! # #[cfg(feature = "wgpu")] {
//! use cubeops::hosted::{Host, Limits, View};
//! use cubeops::{DType, TopK};
//! # use cubeops::cubecl::future::block_on;
//! # let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
//! # let (device, queue) = block_on(adapter.request_device(&Default::default())).unwrap();
//! # let usage = wgpu::BufferUsages::STORAGE;
//! # let buffer = |size| device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
//! # let (score_buffer, best_buffer) = (buffer(4 * 1001), buffer(4 * 5));
//! let host = Host::wgpu(&device, &queue, Limits::default())?;
//! let scores = View::new(&score_buffer, DType::F32, [1001]);
//! let best = View::new(&best_buffer, DType::U32, [5]);
//!
//! let mut encoder = device.create_command_encoder(&Default::default());
//! host.call([&scores, &best], &TopK::largest(5), |[scores, best], options| {
//!     cubeops::top_k_into(scores, *options, None, Some(best))
//! })?
//! .encode(&mut encoder)?;
//! queue.submit([encoder.finish()]);
//! # }
//! # Ok::<(), cubeops::Error>(())
//! ```

#[cfg(target_family = "wasm")]
compile_error!("the `hosted` feature compiles kernels on threads, which a browser lacks");

mod call;
#[cfg(feature = "hosted-cuda")]
mod cuda;
mod host;
mod parameter;
mod placement;
mod program;
mod recorder;
mod view;
#[cfg(feature = "wgpu")]
mod wgpu;

pub use self::call::Call;
#[cfg(feature = "hosted-cuda")]
pub use self::cuda::{Cuda, Pointer};
pub use self::host::{Backend, Host, Limits};
pub(crate) use self::parameter::Parameter;
pub use self::parameter::number;
pub use self::view::{Memory, View};
#[cfg(feature = "wgpu")]
pub use self::wgpu::Wgpu;
use crate::Error;
use crate::error::Text;

const OP: Text = "call";

/// Turns the failure of a driver or a compiler into ours.
fn cannot<E: std::fmt::Display>(action: Text) -> impl Fn(E) -> Error {
    move |cause| Error::Driver { action, cause: cause.to_string() }
}

/// Says which operand an error is about.
fn of_operand(index: usize) -> impl Fn(Error) -> Error {
    move |cause| Error::Operand { index, cause: Box::new(cause) }
}
