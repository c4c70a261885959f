//! Hosted calls on an application's `wgpu::Buffer`s, in its command encoder.

mod device;

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Mutex;

use cubecl::prelude::{ExecutionMode, KernelDefinition, Visibility};
use cubecl::{Compiler, WgpuCompilationOptions, future::block_on, wgpu::WgslCompiler};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{Buffer, BufferUsages, ErrorFilter};

use super::program::{Binding, Source};
use super::{Backend, Call, Host, Limits, Memory, OP, cannot, recorder::Recorder};
use crate::Result;
use crate::error::{Text, expect_option};
use crate::sync::lock;

/// The backend of a [`Host`] on a `wgpu::Device`. Its kernels are WGSL.
pub struct Wgpu {
    device: wgpu::Device,
    /// A buffer for each block of scratch memory. All calls share them, since a queue runs one after another.
    pool: Mutex<Vec<Buffer>>,
    max_pooled: u64,
}

impl<'a> Memory for &'a Buffer {
    type Space = &'a Buffer;

    /// A binding has whole words.
    fn place(self) -> Result<(Self, Range<u64>)> {
        let (usage, size) = (self.usage(), self.size());
        expect_option(OP, "usage", usage, usage.contains(BufferUsages::STORAGE), "one with STORAGE")?;
        expect_option(OP, "size", size, size.is_multiple_of(4), "a multiple of 4 bytes, for wgpu to bind the buffer")?;
        Ok((self, 0..size))
    }
}

impl Host<Wgpu> {
    /// A host on an application's device, which needs no more than wgpu's default limits. Kernels use whichever features
    /// it has. If those include subgroups, this waits once for a small kernel on `queue`, which proves their size.
    pub fn wgpu(device: &wgpu::Device, queue: &wgpu::Queue, limits: Limits) -> Result<Self> {
        let recorder = Recorder::new("wgpu<hosted>", device::properties(device));
        let backend = Wgpu { device: device.clone(), pool: Mutex::default(), max_pooled: limits.scratch_bytes };
        Self::new(backend, recorder, limits, |host, size| device::has_planes_of(size, host, queue))
    }

    /// The bytes of scratch memory that it holds.
    pub fn pooled_bytes(&self) -> u64 {
        total(&lock(&self.backend.pool))
    }
}

fn total(buffers: &[Buffer]) -> u64 {
    buffers.iter().map(Buffer::size).sum()
}

impl Backend for Wgpu {
    type Memory<'a> = &'a Buffer;
    /// Asking a pipeline for its layout makes a new one each time.
    type Kernel = (wgpu::ComputePipeline, wgpu::BindGroupLayout);
    /// The words of a program that has no numbers.
    type Kept = Buffer;

    fn compile(&self, definition: KernelDefinition) -> Result<Self::Kernel> {
        let (name, has_words) = (definition.settings.kernel_name.clone(), definition.info.has_info());
        let force_loop_bounding = definition.settings.execution_mode != ExecutionMode::Unchecked;
        let supports_u64 = self.device.features().contains(wgpu::Features::SHADER_INT64);
        let shader = WgslCompiler.compile(definition, &WgpuCompilationOptions { supports_u64, ..Default::default() });
        let shader = shader.map_err(cannot("compile a kernel"))?;
        let read_only =
            shader.buffers.iter().map(|&buffer| buffer == Visibility::Read).chain(has_words.then_some(true));
        let entries = Vec::from_iter((0..).zip(read_only).map(|(binding, read_only)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        }));
        let (label, source) = (Some(name.as_str()), wgpu::ShaderSource::Wgsl(shader.to_string().into()));
        self.checked("compile a kernel", |device| {
            let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding, ..wgpu::ShaderRuntimeChecks::unchecked() };
            // SAFETY: an unchecked launch promises to end and to stay within its bindings, and CubeCL bounds the others.
            let module =
                unsafe { device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };
            let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
            let layout =
                wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&group)], immediate_size: 0 };
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &module,
                entry_point: label,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            (pipeline, group)
        })
    }
}

impl Wgpu {
    /// Makes something, and gives what would have gone to the device's handler of errors.
    fn checked<T>(&self, action: Text, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let made = make(&self.device);
        let error = scopes.into_iter().rev().fold(None, |first, scope| first.or(block_on(scope.pop())));
        error.map_or(Ok(made), |error| Err(cannot(action)(error)))
    }

    /// A buffer for each of some blocks. They stay in the pool as far as its limit allows.
    fn scratch(&self, blocks: &[u64]) -> Result<Vec<Buffer>> {
        let mut pool = lock(&self.pool);
        // With some to spare, so that sizes which creep up seldom allocate.
        let spared = |size: u64| size.next_multiple_of(size.next_power_of_two() / 8);
        let held = |block: usize| pool.get(block).filter(|buffer| buffer.size() >= blocks[block]);
        let sizes = (0..blocks.len()).map(|block| held(block).map_or(spared(blocks[block]), Buffer::size));
        // Past the limit, buffers that are larger than need be make room for the others.
        let has_room = sizes.sum::<u64>() <= self.max_pooled;
        let buffer =
            |block: usize| match held(block).filter(|buffer| has_room || buffer.size() <= spared(blocks[block])) {
                Some(buffer) => Ok(buffer.clone()),
                None => self.checked("allocate scratch memory", |device| {
                    let size = spared(blocks[block]).min(device.limits().max_buffer_size);
                    let (label, usage) = (Some("cubeops scratch"), BufferUsages::STORAGE);
                    device.create_buffer(&wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false })
                }),
            };
        let buffers = (0..blocks.len()).map(buffer).collect::<Result<Vec<_>>>()?;
        if total(&buffers) <= self.max_pooled {
            let replaced = buffers.len().min(pool.len());
            pool.splice(..replaced, buffers.iter().cloned());
            while total(&pool) > self.max_pooled {
                pool.pop();
            }
        }
        Ok(buffers)
    }

    fn upload(&self, words: &[u64]) -> Result<Buffer> {
        let (label, contents) = (Some("cubeops arguments"), bytemuck::cast_slice(words));
        let descriptor = BufferInitDescriptor { label, contents, usage: BufferUsages::STORAGE };
        self.checked("allocate a call's arguments", |device| device.create_buffer_init(&descriptor))
    }
}

impl Call<'_, Wgpu> {
    /// Adds the launches to `encoder`, as one compute pass. After an error it has added nothing.
    pub fn encode(self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let (groups, pass) =
            (self.bind()?, wgpu::ComputePassDescriptor { label: Some("cubeops"), timestamp_writes: None });
        self.add_to(&mut encoder.begin_compute_pass(&pass), &groups);
        Ok(())
    }

    /// As [`encode`](Self::encode), within a pass of the caller's, whose pipeline and first bind group it replaces. Many small
    /// calls end sooner in one pass.
    pub fn dispatch(self, pass: &mut wgpu::ComputePass) -> Result<()> {
        self.bind().map(|groups| self.add_to(pass, &groups))
    }

    /// A bind group for each launch.
    fn bind(&self) -> Result<Vec<wgpu::BindGroup>> {
        let (backend, compiled, program) = (&self.host.backend, &*self.compiled, &self.compiled.program);
        let words = match (self.words()?, compiled.kept.get()) {
            (Cow::Owned(words), _) => backend.upload(&words)?,
            (_, Some(kept)) => kept.clone(),
            (words, None) => backend.upload(&words).inspect(|buffer| drop(compiled.kept.set(buffer.clone())))?,
        };
        let own = self.own_scratch()?;
        let pooled = if own.is_some() { Vec::new() } else { backend.scratch(&program.blocks)? };
        let locate = |Binding { source, bytes }: &Binding| {
            let (buffer, base) = match (*source, own) {
                (Source::Region(region), _) => (self.regions[region].space, self.regions[region].base),
                (Source::Block(block), Some((buffer, start))) => (buffer, start + program.block_start(block)),
                (Source::Block(block), None) => (&pooled[block], 0),
            };
            (buffer, base + bytes.start..base + bytes.end)
        };
        backend.checked("bind a call's buffers", |device| {
            Vec::from_iter(program.launches.iter().zip(&compiled.kernels).map(|(launch, (_, layout))| {
                let arguments = (&words, 8 * launch.words.start as u64..8 * launch.words.end as u64);
                let buffers =
                    launch.bindings.iter().map(locate).chain(Some(arguments).filter(|_| !launch.words.is_empty()));
                let entries = Vec::from_iter((0..).zip(buffers).map(|(binding, (buffer, bytes))| {
                    let bound = wgpu::BufferBinding {
                        buffer,
                        offset: bytes.start,
                        size: NonZeroU64::new(bytes.end - bytes.start),
                    };
                    wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(bound) }
                }));
                device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
            }))
        })
    }

    fn add_to(&self, pass: &mut wgpu::ComputePass, groups: &[wgpu::BindGroup]) {
        let (launches, kernels) = (&self.compiled.program.launches, &self.compiled.kernels);
        for ((launch, (pipeline, _)), group) in launches.iter().zip(kernels).zip(groups) {
            let [x, y, z] = launch.cubes;
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(x, y, z);
        }
    }
}
