//! Sorted transparency in an application that owns its wgpu device.
//!
//! Each frame, the application's compute pass lists the visible particles, `sort_indices` orders that list back to
//! front, and the application's render pass draws from it. The list and its length never leave the GPU.
//!
//! ```sh
//! cargo run --release --example particles [OUTPUT.png]
//! ```
//!
//! wgpu's own `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` choose the adapter.

use std::any::Any;
use std::f32::consts::TAU;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cubeops::cubecl::wgpu::{AutoCompiler, RuntimeOptions, WgpuResource, WgpuServer, WgpuSetup, try_init_device};
use cubeops::cubecl::{self, future::block_on};
use cubeops::{Client, DType, SortIndices, Tensor};
use image::{ImageFormat, RgbaImage};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const PARTICLES: usize = 40_000;
const FRAMES: u16 = 8;
/// A row is a multiple of 256 bytes, as a copy from a texture needs.
const SIZE: wgpu::Extent3d = wgpu::Extent3d { width: 768, height: 512, depth_or_array_layers: 1 };
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8UnormSrgb;
/// The shader's `@workgroup_size`.
const WORKGROUP: usize = 64;
/// An indirect draw of no instances of four vertices.
const EMPTY_DRAW: [u32; 4] = [4, 0, 0, 0];
/// Where a draw's arguments hold its number of instances.
const INSTANCES_AT: usize = 1;

fn main() -> Result<()> {
    let path = env::args_os().nth(1).map_or_else(|| PathBuf::from("target/particles.png"), PathBuf::from);
    let setup = block_on(open_device())?;
    println!("on {} ({})", setup.adapter.get_info().name, setup.backend);
    // CubeCL adopts the application's device and queue.
    let client = cubecl::Device::Wgpu(try_init_device(setup.clone(), RuntimeOptions::default())?).client();

    let scene = Scene::new(setup.device, setup.queue, &client)?;
    for frame in 0..FRAMES {
        scene.frame(0.1 * f32::from(frame))?;
    }

    let visible = scene.check()?;
    let picture = scene.picture()?;
    ensure!(picture.pixels().any(|pixel| pixel != picture.get_pixel(0, 0)), "nothing was drawn");
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    picture.save_with_format(&path, ImageFormat::Png).with_context(|| format!("cannot write {}", path.display()))?;
    println!("{FRAMES} frames; the last drew {visible} of {PARTICLES} particles, back to front");
    println!("wrote {}", path.display());
    Ok(())
}

async fn open_device() -> Result<WgpuSetup> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = wgpu::util::initialize_adapter_from_env_or_default(&instance, None).await?;
    let backend = adapter.get_info().backend;
    // SPIR-V kernels need Vulkan extensions that wgpu does not ask for.
    #[cfg(feature = "spirv")]
    if backend == wgpu::Backend::Vulkan
        && let Some((device, queue)) = cubecl::wgpu::vulkan::try_request_vulkan_device(&adapter).await?
    {
        return Ok(WgpuSetup { instance, adapter, device, queue, backend });
    }
    // Kernels may use whatever the adapter has, so the device must enable it.
    let unwanted = wgpu::Features::MAPPABLE_PRIMARY_BUFFERS | wgpu::Features::all_experimental_mask();
    let descriptor = wgpu::DeviceDescriptor {
        required_features: adapter.features() - unwanted,
        required_limits: adapter.limits(),
        ..Default::default()
    };
    let (device, queue) = adapter.request_device(&descriptor).await?;
    Ok(WgpuSetup { instance, adapter, device, queue, backend })
}

/// A tensor that the application's passes bind too. CubeCL allocates it, as it cannot take a foreign buffer.
struct Shared {
    tensor: Tensor,
    place: WgpuResource,
    /// While this lives, CubeCL neither moves nor reuses the memory. CubeCL does not export its type.
    _loan: Box<dyn Any>,
}

impl Shared {
    fn new(client: &Client, dtype: DType, len: usize) -> Result<Self> {
        let tensor = Tensor::empty(client, dtype, [len])?;
        let loan = client.get_resource::<WgpuServer<AutoCompiler>>(tensor.to_handle()?.handle)?;
        Ok(Self { tensor, place: loan.resource().clone(), _loan: Box::new(loan) })
    }

    /// The tensor's part of a buffer that may hold others.
    fn binding(&self) -> wgpu::BufferBinding<'_> {
        let WgpuResource { buffer, offset, size, .. } = &self.place;
        wgpu::BufferBinding { buffer, offset: *offset, size: NonZeroU64::new(*size) }
    }
}

struct Scene {
    device: wgpu::Device,
    queue: wgpu::Queue,
    camera: wgpu::Buffer,
    depths: Shared,
    visible: Shared,
    draw: Shared,
    cull: wgpu::ComputePipeline,
    cull_bindings: wgpu::BindGroup,
    blend: wgpu::RenderPipeline,
    blend_bindings: wgpu::BindGroup,
    target: wgpu::Texture,
}

impl Scene {
    fn new(device: wgpu::Device, queue: wgpu::Queue, client: &Client) -> Result<Self> {
        let buffer = |contents: &[f32], usage: wgpu::BufferUsages| {
            let contents = bytemuck::cast_slice(contents);
            device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
        };
        let camera = buffer(&[0.0; 4], wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST);
        let particles = buffer(knot().as_flattened(), wgpu::BufferUsages::STORAGE);
        let depths = Shared::new(client, DType::F32, PARTICLES)?;
        let visible = Shared::new(client, DType::U32, PARTICLES)?;
        let draw = Shared::new(client, DType::U32, EMPTY_DRAW.len())?;

        let (cull, blend) = pipelines(&device);
        let bind = |layout: wgpu::BindGroupLayout, shared: &[(u32, &Shared)]| {
            let own = [(0, camera.as_entire_buffer_binding()), (1, particles.as_entire_buffer_binding())];
            let entries: Vec<wgpu::BindGroupEntry<'_>> = own
                .into_iter()
                .chain(shared.iter().map(|&(binding, shared)| (binding, shared.binding())))
                .map(|(binding, buffer)| wgpu::BindGroupEntry {
                    binding,
                    resource: wgpu::BindingResource::Buffer(buffer),
                })
                .collect();
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries })
        };
        let cull_bindings = bind(cull.get_bind_group_layout(0), &[(2, &depths), (3, &visible), (4, &draw)]);
        let blend_bindings = bind(blend.get_bind_group_layout(0), &[(5, &visible)]);
        let target = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: SIZE,
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
            view_formats: &[],
        });
        Ok(Self { device, queue, camera, depths, visible, draw, cull, cull_bindings, blend, blend_bindings, target })
    }

    /// Three submissions to one queue, which runs them in order. Nothing here waits for the GPU.
    fn frame(&self, angle: f32) -> Result<()> {
        let draw = self.draw.binding();
        let camera = [angle, SIZE.width as f32 / SIZE.height as f32];
        self.queue.write_buffer(&self.camera, 0, bytemuck::cast_slice(&camera));
        self.queue.write_buffer(draw.buffer, draw.offset, bytemuck::cast_slice(&EMPTY_DRAW));
        self.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&self.cull);
            pass.set_bind_group(0, &self.cull_bindings, &[]);
            pass.dispatch_workgroups(PARTICLES.div_ceil(WORKGROUP) as u32, 1, 1);
        });

        let farthest_first = SortIndices { count_at: INSTANCES_AT, descending: true, ..Default::default() };
        cubeops::sort_indices(&self.depths.tensor, &self.visible.tensor, Some(&self.draw.tensor), farthest_first)?;
        // CubeCL gathers launches into batches, and this one must reach the queue before the draw.
        self.visible.tensor.client().flush()?;

        self.submit(|encoder| {
            let night = wgpu::Color { r: 0.004, g: 0.005, b: 0.012, a: 1.0 };
            let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
                color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                    view: &self.target.create_view(&Default::default()),
                    depth_slice: None,
                    resolve_target: None,
                    ops: wgpu::Operations { load: wgpu::LoadOp::Clear(night), store: wgpu::StoreOp::Store },
                })],
                ..Default::default()
            });
            pass.set_pipeline(&self.blend);
            pass.set_bind_group(0, &self.blend_bindings, &[]);
            pass.draw_indirect(draw.buffer, draw.offset);
        });
        Ok(())
    }

    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    /// Checks that the last frame's list holds each visible particle once, farthest first, and counts them.
    fn check(&self) -> Result<usize> {
        let count = self.draw.tensor.to_vec::<u32>()?[INSTANCES_AT] as usize;
        let depths = self.depths.tensor.to_vec::<f32>()?;
        let list = self.visible.tensor.slice(0, 0..count)?.to_vec::<u32>()?;

        let mut listed = list.clone();
        listed.sort_unstable();
        let survivors = (0..).zip(&depths).filter(|&(_, &depth)| depth > 0.0).map(|(index, _)| index);
        ensure!(listed.into_iter().eq(survivors), "the list is not that of the visible particles");
        ensure!(list.is_sorted_by(|&a, &b| depths[a as usize] >= depths[b as usize]), "the list is out of order");
        Ok(count)
    }

    /// Reads the last frame back.
    fn picture(&self) -> Result<RgbaImage> {
        let row = 4 * SIZE.width;
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: (row * SIZE.height).into(),
            usage: wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ,
            mapped_at_creation: false,
        });
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(row), ..Default::default() };
        let destination = wgpu::TexelCopyBufferInfo { buffer: &buffer, layout };
        self.submit(|encoder| encoder.copy_texture_to_buffer(self.target.as_image_copy(), destination, SIZE));

        let (sender, mapped) = mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        mapped.recv()??;
        let pixels = buffer.get_mapped_range(..)?.to_vec();
        RgbaImage::from_raw(SIZE.width, SIZE.height, pixels).context("the frame is too short")
    }
}

/// The culling pass, and the one that blends. There is no depth buffer: order alone puts one particle over another.
fn pipelines(device: &wgpu::Device) -> (wgpu::ComputePipeline, wgpu::RenderPipeline) {
    let module = &device.create_shader_module(wgpu::include_wgsl!("particles.wgsl"));
    let cull = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("cull"),
        layout: None,
        module,
        entry_point: Some("cull"),
        compilation_options: Default::default(),
        cache: None,
    });
    let target = wgpu::ColorTargetState { blend: Some(wgpu::BlendState::ALPHA_BLENDING), ..FORMAT.into() };
    let blend = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: Some("blend"),
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: Some("place"),
            compilation_options: Default::default(),
            buffers: &[],
        },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: Some("shade"),
            compilation_options: Default::default(),
            targets: &[Some(target)],
        }),
        primitive: wgpu::PrimitiveState { topology: wgpu::PrimitiveTopology::TriangleStrip, ..Default::default() },
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    });
    (cull, blend)
}

/// The shader's `Particle`s: a trefoil knot, whose crossings show a wrong order at once, in a wide cloud of dust.
fn knot() -> Vec<[f32; 8]> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut signed = move || 2.0 * rng.random::<f32>() - 1.0;
    let particle = |index: usize| {
        if index.is_multiple_of(4) {
            return [4.0 * signed(), 4.0 * signed(), 4.0 * signed(), 0.005, 0.7, 0.8, 1.0, 0.3];
        }
        let along = TAU * index as f32 / PARTICLES as f32;
        let (up, around) = (signed(), TAU * signed());
        let (tube, ring) = (0.13, 0.75 + 0.33 * (3.0 * along).cos());
        let across = tube * (1.0 - up * up).sqrt();
        let x = ring * (2.0 * along).cos() + across * around.cos();
        let y = 0.33 * (3.0 * along).sin() + tube * up;
        let z = ring * (2.0 * along).sin() + across * around.sin();
        let light = 0.55 + 0.45 * up;
        let [r, g, b] =
            [0.0, 1.0, 2.0].map(|third| (light * (0.55 + 0.45 * (along + TAU * third / 3.0).cos())).powi(2));
        [x, y + 0.1, z, 0.016, r, g, b, 0.6]
    };
    (0..PARTICLES).map(particle).collect()
}
