//! Gaussian splatting by tiles, in an application that owns its wgpu device, buffers and encoder.
//!
//! The application's passes project the Gaussians, expand them into (tile, depth) pairs, and draw. Between those,
//! cubeops lists the visible ones, scans their numbers of tiles, sorts the pairs and finds each tile's range. No list
//! and no count leaves the GPU, and a frame is one command buffer.
//!
//! ```sh
//! cargo run --release --features hosted --example splats [OUTPUT.png]
//! ```
//!
//! wgpu's own `WGPU_BACKEND` and `WGPU_ADAPTER_NAME` choose the adapter.

use std::f32::consts::TAU;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cubeops::cubecl::future::block_on;
use cubeops::hosted::{Host, Limits, View, Wgpu};
use cubeops::{DType, Expr, ScanOp, Side, SortInPlace, Tensor};
use image::{ImageFormat, RgbaImage};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{Buffer, BufferUsages};

const GAUSSIANS: usize = 40_000;
const FRAMES: u16 = 3;
/// A row is a multiple of 256 bytes, as a copy from a texture needs.
const SIZE: wgpu::Extent3d = wgpu::Extent3d { width: 768, height: 512, depth_or_array_layers: 1 };
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8UnormSrgb;
/// The shader's `@workgroup_size`.
const WORKGROUP: usize = 64;
/// As in the shader: the side of a tile in pixels, and the bits of a key below its tile.
const TILE: u32 = 16;
const DEPTH_BITS: u32 = 21;
const TILES: usize = (SIZE.width / TILE * (SIZE.height / TILE)) as usize;
/// Room for pairs. The sort's work follows their count, and not this.
const MAX_PAIRS: usize = 1 << 19;
/// The size of the shader's `Splat`.
const SPLAT_BYTES: usize = 64;

fn main() -> Result<()> {
    let path = env::args_os().nth(1).map_or_else(|| PathBuf::from("target/splats.png"), PathBuf::from);
    let (device, queue) = block_on(open_device())?;
    println!("on {} ({})", device.adapter_info().name, device.adapter_info().backend);
    let scene = Scene::new(device, queue)?;
    for frame in 0..FRAMES {
        scene.frame(0.1 * f32::from(frame))?;
    }

    let (visible, pairs) = scene.check()?;
    let picture = scene.picture()?;
    ensure!(picture.pixels().any(|pixel| pixel != picture.get_pixel(0, 0)), "nothing was drawn");
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    picture.save_with_format(&path, ImageFormat::Png).with_context(|| format!("cannot write {}", path.display()))?;
    println!("{FRAMES} frames; the last drew {visible} of {GAUSSIANS} Gaussians, as {pairs} pairs in {TILES} tiles");
    println!("wrote {}", path.display());
    Ok(())
}

async fn open_device() -> Result<(wgpu::Device, wgpu::Queue)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = wgpu::util::initialize_adapter_from_env_or_default(&instance, None).await?;
    // cubeops needs no feature, and sorts sooner with this one.
    let required_features = adapter.features() & wgpu::Features::SUBGROUP;
    Ok(adapter.request_device(&wgpu::DeviceDescriptor { required_features, ..Default::default() }).await?)
}

/// A whole buffer as a list of `u32`s.
fn list(buffer: &Buffer) -> View<&Buffer> {
    View::new(buffer, DType::U32, [buffer.size() as usize / 4])
}

/// Lists the visible Gaussians, and gives each a range of the pairs.
fn count_pairs([touched, visible, count, dispatch, ends, keys]: &[Tensor; 6], (): &()) -> cubeops::Result<()> {
    cubeops::nonzero_into(touched, visible, count)?;
    ((count + (WORKGROUP - 1)) / WORKGROUP).eval_into(&dispatch.slice(0, ..1)?)?;
    cubeops::scan_into(touched, ScanOp::Sum.along(0), ends)?;
    // The spare keys stay past every tile's, so that the whole list can be searched.
    Expr::from(u32::MAX).eval_into(keys)
}

/// Orders the pairs by tile and then by depth, and finds where each tile's start.
fn sort_pairs([keys, owners, ends, starts]: &[Tensor; 4], (): &()) -> cubeops::Result<()> {
    // The last Gaussian's end is the count of all pairs.
    cubeops::sort_pairs_in_place(
        keys,
        owners,
        Some(ends),
        SortInPlace { count_at: GAUSSIANS - 1, ..Default::default() },
    )?;
    let least_keys = Tensor::empty(keys.client(), DType::U32, [TILES + 1])?;
    (Expr::index(0) * (1 << DEPTH_BITS)).eval_into(&least_keys)?;
    cubeops::search_sorted_into(keys, &least_keys, Side::Left, starts)
}

/// A pipeline of the application's, and what it binds.
type Pass<Pipeline> = (Pipeline, wgpu::BindGroup);

struct Scene {
    device: wgpu::Device,
    queue: wgpu::Queue,
    host: Host<Wgpu>,
    camera: Buffer,
    /// For each Gaussian: the tiles that it touches, which are none if it is culled, and where its pairs end.
    touched: Buffer,
    ends: Buffer,
    /// The Gaussians that are not culled, how many they are, and the workgroups that expand them.
    visible: Buffer,
    visible_count: Buffer,
    dispatch: Buffer,
    /// For each pair: its tile above its depth, and its Gaussian.
    keys: Buffer,
    owners: Buffer,
    /// Where the pairs of each tile, and of one more, start among the sorted ones.
    starts: Buffer,
    project: Pass<wgpu::ComputePipeline>,
    expand: Pass<wgpu::ComputePipeline>,
    blend: Pass<wgpu::RenderPipeline>,
    target: wgpu::Texture,
}

impl Scene {
    fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let buffer =
            |contents: &[u8], usage| device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage });
        let camera = buffer(&[0; 16], BufferUsages::UNIFORM | BufferUsages::COPY_DST);
        let gaussians = buffer(bytemuck::cast_slice(&knot()), BufferUsages::STORAGE);
        let splats = buffer(&vec![0; GAUSSIANS * SPLAT_BYTES], BufferUsages::STORAGE);
        let dispatch = buffer(bytemuck::cast_slice(&[0u32, 1, 1]), BufferUsages::INDIRECT | BufferUsages::STORAGE);
        let [touched, ends, visible, visible_count, keys, owners, starts] =
            [GAUSSIANS, GAUSSIANS, GAUSSIANS, 1, MAX_PAIRS, MAX_PAIRS, TILES + 1]
                .map(|len| buffer(&vec![0; 4 * len], BufferUsages::STORAGE | BufferUsages::COPY_SRC));

        let bind = |layout: wgpu::BindGroupLayout, buffers: &[(u32, &Buffer)]| {
            let entry =
                |&(binding, buffer)| wgpu::BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
            let entries = Vec::from_iter([(0, &camera)].iter().chain(buffers).map(entry));
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries })
        };
        let (project, expand, blend) = pipelines(&device);
        let projected = bind(project.get_bind_group_layout(0), &[(1, &gaussians), (2, &splats), (3, &touched)]);
        let lists = [(2, &splats), (4, &visible), (5, &visible_count), (6, &ends), (7, &keys), (8, &owners)];
        let expanded = bind(expand.get_bind_group_layout(0), &lists);
        let blended = bind(blend.get_bind_group_layout(0), &[(9, &splats), (10, &owners), (11, &starts)]);
        let (project, expand, blend) = ((project, projected), (expand, expanded), (blend, blended));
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
        Ok(Self {
            host: Host::wgpu(&device, &queue, Limits::default())?,
            device,
            queue,
            camera,
            touched,
            ends,
            visible,
            visible_count,
            dispatch,
            keys,
            owners,
            starts,
            project,
            expand,
            blend,
            target,
        })
    }

    /// The application and cubeops take turns in one encoder. Nothing here waits for the device.
    fn frame(&self, angle: f32) -> Result<()> {
        self.queue.write_buffer(&self.camera, 0, bytemuck::cast_slice(&[SIZE.width as f32, SIZE.height as f32, angle]));
        let mut encoder = self.device.create_command_encoder(&Default::default());
        compute(&mut encoder, &self.project).dispatch_workgroups(GAUSSIANS.div_ceil(WORKGROUP) as u32, 1, 1);

        let lists =
            [&self.touched, &self.visible, &self.visible_count, &self.dispatch, &self.ends, &self.keys].map(list);
        self.host.call(lists.each_ref(), &(), count_pairs)?.encode(&mut encoder)?;
        compute(&mut encoder, &self.expand).dispatch_workgroups_indirect(&self.dispatch, 0);

        let lists = [&self.keys, &self.owners, &self.ends, &self.starts].map(list);
        self.host.call(lists.each_ref(), &(), sort_pairs)?.encode(&mut encoder)?;
        self.draw(&mut encoder);
        self.queue.submit([encoder.finish()]);
        Ok(())
    }

    fn draw(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.target.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            ..Default::default()
        });
        pass.set_pipeline(&self.blend.0);
        pass.set_bind_group(0, &self.blend.1, &[]);
        pass.draw(0..3, 0..1);
    }

    /// Checks the last frame's lists against each other, and counts its visible Gaussians and its pairs.
    fn check(&self) -> Result<(usize, usize)> {
        let read = |list: &Buffer| {
            let bytes = self.read(list.size(), |encoder, to| encoder.copy_buffer_to_buffer(list, 0, to, 0, None));
            bytes.map(|bytes| bytemuck::pod_collect_to_vec::<u8, u32>(&bytes))
        };
        let (touched, keys, starts) = (read(&self.touched)?, read(&self.keys)?, read(&self.starts)?);
        let (visible, pairs) = (read(&self.visible_count)?[0] as usize, starts[TILES] as usize);
        let mut listed = vec![0; GAUSSIANS];
        read(&self.owners)?[..pairs].iter().for_each(|&owner| listed[owner as usize] += 1);
        ensure!(listed == touched, "the pairs are not those of the visible Gaussians");
        ensure!(touched.iter().filter(|&&tiles| tiles > 0).count() == visible, "the count of visible ones is wrong");
        let is_own = |tile: usize| {
            keys[starts[tile] as usize..starts[tile + 1] as usize]
                .iter()
                .all(|key| (key >> DEPTH_BITS) as usize == tile)
        };
        ensure!(keys.is_sorted() && (0..TILES).all(is_own), "the pairs are out of order");
        Ok((visible, pairs))
    }

    /// Reads the last frame back.
    fn picture(&self) -> Result<RgbaImage> {
        let row = 4 * SIZE.width;
        let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(row), ..Default::default() };
        let pixels = self.read((row * SIZE.height).into(), |encoder, buffer| {
            encoder.copy_texture_to_buffer(
                self.target.as_image_copy(),
                wgpu::TexelCopyBufferInfo { buffer, layout },
                SIZE,
            );
        })?;
        RgbaImage::from_raw(SIZE.width, SIZE.height, pixels).context("the frame is too short")
    }

    /// What `copy` puts in a buffer of `size` bytes.
    fn read(&self, size: u64, copy: impl FnOnce(&mut wgpu::CommandEncoder, &Buffer)) -> Result<Vec<u8>> {
        let usage = BufferUsages::COPY_DST | BufferUsages::MAP_READ;
        let buffer =
            self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        copy(&mut encoder, &buffer);
        self.queue.submit([encoder.finish()]);

        let (sender, mapped) = mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        mapped.recv()??;
        Ok(buffer.get_mapped_range(..)?.to_vec())
    }
}

fn compute<'a>(encoder: &'a mut wgpu::CommandEncoder, own: &Pass<wgpu::ComputePipeline>) -> wgpu::ComputePass<'a> {
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&own.0);
    pass.set_bind_group(0, &own.1, &[]);
    pass
}

/// Those that project, expand and blend. There is no depth buffer: order alone puts one Gaussian over another.
fn pipelines(device: &wgpu::Device) -> (wgpu::ComputePipeline, wgpu::ComputePipeline, wgpu::RenderPipeline) {
    let module = &device.create_shader_module(wgpu::include_wgsl!("splats.wgsl"));
    let [project, expand] = ["project", "expand"].map(|name| {
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: None,
            module,
            entry_point: Some(name),
            compilation_options: Default::default(),
            cache: None,
        })
    });
    let blend = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: Some("blend"),
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: Some("cover"),
            compilation_options: Default::default(),
            buffers: &[],
        },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: Some("blend"),
            compilation_options: Default::default(),
            targets: &[Some(FORMAT.into())],
        }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    });
    (project, expand, blend)
}

/// The shader's `Gaussian`s: a trefoil knot, whose crossings show a wrong order at once, in a wide cloud of dust.
fn knot() -> Vec<[f32; 12]> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut signed = move || 2.0 * rng.random::<f32>() - 1.0;
    let gaussian = |index: usize| {
        if index.is_multiple_of(4) {
            return [4.0 * signed(), 4.0 * signed(), 4.0 * signed(), 0.002, 0.0, 0.0, 0.0, 0.0, 0.7, 0.8, 1.0, 0.5];
        }
        let along = TAU * index as f32 / GAUSSIANS as f32;
        let (up, around) = (signed(), TAU * signed());
        let (tube, ring) = (0.13, 0.75 + 0.33 * (3.0 * along).cos());
        let across = tube * (1.0 - up * up).sqrt();
        let x = ring * (2.0 * along).cos() + across * around.cos();
        let y = 0.33 * (3.0 * along).sin() + tube * up;
        let z = ring * (2.0 * along).sin() + across * around.sin();
        let light = 0.55 + 0.45 * up;
        let [r, g, b] =
            [0.0, 1.0, 2.0].map(|third| (light * (0.55 + 0.45 * (along + TAU * third / 3.0).cos())).powi(2));
        // Each is drawn out along the knot, as a fibre.
        let (turn, rise) = (2.0 * ring, (3.0 * along).cos());
        let ((sin, cos), outward) = ((2.0 * along).sin_cos(), -(3.0 * along).sin());
        let [u, v, w] = [outward * cos - turn * sin, rise, outward * sin + turn * cos].map(|part| 0.012 * part);
        [x, y + 0.1, z, 0.004, u, v, w, 0.0, r, g, b, 0.8]
    };
    (0..GAUSSIANS).map(gaussian).collect()
}
