//! [`Tensor`]: a view of a CubeCL buffer.

mod buffer;
#[cfg(not(target_family = "wasm"))]
mod display;
pub(crate) mod layout;
mod overlap;
mod read;
pub(crate) mod views;
mod window;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, atomic::AtomicBool};

use cubecl::bytes::Bytes;

use self::buffer::Buffer;
pub(crate) use self::buffer::WeakBuffer;
#[cfg(feature = "burn")]
pub(crate) use self::buffer::dtype_of;
use self::layout::{Layout, count};
use crate::error::expect_within;
use crate::kernels::io::VEC128_BYTES;
use crate::ops::elementwise::fill;
use crate::{Capabilities, Client, DType, Element, Error, Expr, MAX_RANK, Result, Scalar, Tuning};

/// A client, and what plans may assume of it.
#[derive(Clone)]
struct Context {
    client: Client,
    capabilities: Capabilities,
    tuning: Tuning,
    /// Calls only check their operands and plan: nothing is allocated or launched.
    dry_run: bool,
}

/// A view of a device buffer: a type, a shape, element strides and an element offset.
///
/// Cloning, slicing, permuting and broadcasting share the buffer and launch nothing.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1, 2, 3, 4, 5, 6], [2, 3])?;
/// let corner = x.permuted(&[1, 0])?.slice(0, 1..3)?;
/// assert_eq!(corner.to_vec::<i32>()?, [2, 5, 3, 6]);
/// # Ok::<(), cubeops::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    context: Arc<Context>,
    buffer: Arc<Buffer>,
    /// See [`window`].
    window: Range<u64>,
    pub(crate) dtype: DType,
    /// Its offset counts from the window's start.
    pub(crate) layout: Layout,
    /// The buffer holds `f16`, which its bindings convert to and from this view's `f32`.
    pub(crate) converts: bool,
    /// Present within a call that rewrites the whole window, and true until its first launch.
    rewrite: Option<Arc<AtomicBool>>,
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?}, strides {:?}, offset {})", self.dtype, self.shape(), self.strides(), self.offset())
    }
}

impl Context {
    fn new(client: &Client, capabilities: Capabilities) -> Result<Arc<Self>> {
        capabilities.expect_minimum()?;
        Ok(Arc::new(Self { client: client.clone(), capabilities, tuning: Tuning::of(client), dry_run: false }))
    }

    /// The bytes of a dense tensor, if the device can hold it.
    fn bytes(&self, op: &'static str, dtype: DType, shape: &[usize]) -> Result<usize> {
        let size = shape.iter().fold(dtype.size() as u128, |size, &extent| size.saturating_mul(extent as u128));
        let limit = u128::from(self.capabilities.max_buffer) / VEC128_BYTES as u128 * VEC128_BYTES as u128;
        expect_within(op, size, "bytes in a buffer", limit)?;
        self.check_shape(op, shape)?;
        Ok(size as usize)
    }

    fn check_shape(&self, op: &'static str, shape: &[usize]) -> Result<()> {
        expect_within(op, shape.len() as u128, "axes", MAX_RANK as u128)?;
        let size = shape.iter().copied().fold(count(shape), usize::max);
        expect_within(op, size as u128, "elements", self.capabilities.max_elements() as u128)
    }

    fn allocate(self: Arc<Self>, op: &'static str, dtype: DType, layout: Layout) -> Result<Tensor> {
        let bytes = self.bytes(op, dtype, &layout.shape)?;
        let buffer = if self.dry_run {
            Buffer::unbacked(&self.client, bytes)
        } else {
            Buffer::new(self.client.empty(bytes.max(1)))
        };
        Ok(Tensor::of(self, buffer, dtype, layout))
    }
}

impl Tensor {
    /// A row-major tensor with unspecified contents.
    pub fn empty(client: &Client, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::assuming(client, Capabilities::of(client), dtype, shape.as_ref())
    }

    /// A row-major tensor of zeros. Like [`full`](Self::full) and [`arange`](Self::arange), it is filled on the device.
    pub fn zeros(client: &Client, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::full(client, dtype, shape, 0)
    }

    /// A row-major tensor of one `value`, which a float type rounds and any other must hold.
    pub fn full(client: &Client, dtype: DType, shape: impl AsRef<[usize]>, value: impl Into<Scalar>) -> Result<Self> {
        let (x, value) = (Self::empty(client, dtype, shape)?, value.into());
        fill(&x, value.to_bits(dtype).ok_or(Error::Scalar { op: "full", value, dtype })?, &x).map(|()| x)
    }

    /// The numbers from 0 to `len - 1`, which a float type rounds and any other must hold.
    pub fn arange(client: &Client, dtype: DType, len: usize) -> Result<Self> {
        let value = Scalar::from(len.saturating_sub(1));
        value.to_bits(dtype).ok_or(Error::Scalar { op: "arange", value, dtype })?;
        let x = Self::empty(client, dtype, [len])?;
        Expr::index(0).cast(dtype).eval_into(&x).map(|()| x)
    }

    /// Uploads row-major elements.
    pub fn from_slice<T: Element>(client: &Client, data: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::from_bytes(client, bytemuck::cast_slice(data).to_vec(), T::DTYPE, shape)
    }

    /// Uploads the little-endian bytes of row-major elements.
    pub fn from_bytes(client: &Client, mut bytes: Vec<u8>, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let context = Context::new(client, Capabilities::of(client))?;
        let (op, layout) = ("upload", Layout::contiguous(shape.as_ref()));
        if context.bytes(op, dtype, &layout.shape)? != bytes.len() {
            return Err(Self::no_view(op, &layout, bytes.len() / dtype.size()));
        }
        bytes.resize(bytes.len().max(1), 0);
        let buffer = Buffer::new(client.create(Bytes::from_bytes_vec(bytes)));
        buffer.allocation.history.note_write();
        Ok(Self::of(context, buffer, dtype, layout))
    }

    /// This view, planned for with another tuning. An operation follows its first tensor operand, and its results
    /// inherit it.
    pub fn with_tuning(&self, tuning: Tuning) -> Self {
        let tuning = Tuning {
            parallelism: tuning.parallelism.clamp(1, if usize::BITS < 64 { 1 << 10 } else { 1 << 16 }),
            ..tuning
        };
        Self { context: Arc::new(Context { tuning, ..Context::clone(&self.context) }), ..self.clone() }
    }

    /// As [`with_tuning`](Self::with_tuning), for tests, which so reach the kernels that other devices run.
    ///
    /// # Safety
    ///
    /// The device must really have whatever `capabilities` claims beyond [`Capabilities::of`] its client, and they
    /// must allow at least WebGPU's 256 units and 16 KiB of shared memory.
    #[doc(hidden)]
    pub unsafe fn with_capabilities(&self, capabilities: Capabilities) -> Self {
        Self { context: Arc::new(Context { capabilities, ..Context::clone(&self.context) }), ..self.clone() }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.layout.strides
    }

    /// The first element's place in the buffer, in elements.
    pub fn offset(&self) -> usize {
        self.byte_range().start.saturating_sub(self.buffer.start()) as usize / self.stored_size()
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether some axis has extent 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the view is dense and row-major.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// The client that owns the buffer.
    pub fn client(&self) -> &Client {
        &self.context.client
    }

    /// What plans assume of the device.
    pub fn capabilities(&self) -> &Capabilities {
        &self.context.capabilities
    }

    /// What plans prefer on the device.
    pub fn tuning(&self) -> Tuning {
        self.context.tuning
    }

    /// A dense view from the start of a buffer.
    fn of(context: Arc<Context>, buffer: Arc<Buffer>, dtype: DType, layout: Layout) -> Self {
        let window = 0..(layout.len() * dtype.size()) as u64;
        Self { context, buffer, window, dtype, layout, converts: false, rewrite: None }
    }

    /// A new tensor, on a device whose capabilities are not yet proved.
    pub(crate) fn assuming(client: &Client, capabilities: Capabilities, dtype: DType, shape: &[usize]) -> Result<Self> {
        Context::new(client, capabilities)?.allocate("empty", dtype, Layout::contiguous(shape))
    }

    /// A row-major tensor with no memory, for a dry run. The results of a call on it are placeholders too.
    #[cfg(feature = "burn")]
    pub(crate) fn placeholder(client: &Client, elem: cubecl::ir::ElemType, shape: &[usize]) -> Result<Self> {
        let (op, context) = ("from_handle", Context::new(client, Capabilities::of(client))?);
        let (dtype, context) = (dtype_of(op, elem)?, Context { dry_run: true, ..Arc::unwrap_or_clone(context) });
        context.check_shape(op, shape)?;
        let buffer = Buffer::unbacked(client, count(shape) * dtype.size());
        Ok(Self::of(Arc::new(context), buffer, dtype, Layout::contiguous(shape)))
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        self.context.dry_run
    }

    /// Another view of the window, which the caller knows to lie inside it.
    pub(crate) fn with(&self, layout: Layout) -> Self {
        Self { layout, ..self.clone() }
    }

    /// This view, with the capabilities of `lead`.
    pub(crate) fn planned_as(self, lead: &Self) -> Self {
        Self { context: lead.context.clone(), ..self }
    }

    /// The same bits, as another type of the same size.
    pub(crate) fn retyped(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// Undoes [`for_arithmetic`](Self::for_arithmetic).
    pub(crate) fn as_stored(&self) -> Self {
        Self { dtype: if self.converts { DType::F16 } else { self.dtype }, converts: false, ..self.clone() }
    }

    /// The view that arithmetic uses: an `f16` one as `f32`, where the device converts `f16` but hides its bits.
    pub(crate) fn for_arithmetic(&self, capabilities: &Capabilities) -> Cow<'_, Self> {
        if self.dtype == DType::F16 && capabilities.rounds_halves && !capabilities.narrow {
            Cow::Owned(Self { dtype: DType::F32, converts: true, ..self.clone() })
        } else {
            Cow::Borrowed(self)
        }
    }

    /// Bytes that an element takes in memory.
    pub(crate) fn stored_size(&self) -> usize {
        if self.converts { DType::F16 } else { self.dtype }.size()
    }

    /// A new row-major tensor on the same device.
    pub(crate) fn allocate(&self, op: &'static str, dtype: DType, shape: &[usize]) -> Result<Self> {
        self.allocate_as(op, dtype, Layout::contiguous(shape))
    }

    /// A new tensor on the same device, with a dense layout.
    pub(crate) fn allocate_as(&self, op: &'static str, dtype: DType, layout: Layout) -> Result<Self> {
        self.context.clone().allocate(op, dtype, layout)
    }

    /// Refuses a shape that no view on the device may have.
    pub(crate) fn check_shape(&self, op: &'static str, shape: &[usize]) -> Result<()> {
        self.context.check_shape(op, shape)
    }

    /// Refuses a dense tensor that the device could not hold.
    pub(crate) fn check_room(&self, op: &'static str, dtype: DType, shape: &[usize]) -> Result<()> {
        self.context.bytes(op, dtype, shape).map(drop)
    }

    /// The view with a layout whose offset counts from the buffer's start.
    fn checked_view(&self, op: &'static str, mut layout: Layout) -> Result<Self> {
        self.context.check_shape(op, &layout.shape)?;
        let capacity = self.buffer.handle.size_in_used() as usize / self.dtype.size();
        if layout.strides.len() != layout.shape.len() || layout.end() > capacity {
            return Err(Self::no_view(op, &layout, capacity));
        }
        self.context.bytes(op, self.dtype, &[capacity])?;
        if layout.len() == 0 {
            layout = Layout::contiguous(&layout.shape);
        }
        let start = self.buffer.start();
        Ok(Self { window: start..start, ..self.with(layout) }.trimmed())
    }

    fn no_view(op: &'static str, view: &Layout, capacity: usize) -> Error {
        Error::View { op, shape: view.shape.to_vec(), strides: view.strides.to_vec(), offset: view.offset, capacity }
    }
}
