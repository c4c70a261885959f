//! An application on wgpu.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use cubecl::future::block_on;
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{Backends, Buffer, BufferUsages, Features};

use super::Application;
use crate::hosted::{Call, Host, Limits, Wgpu};
use crate::{Result, testing::job::POISON};

pub struct WgpuApplication {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    host: Host<Wgpu>,
}

impl WgpuApplication {
    /// With wgpu's default limits, and no features.
    pub fn plain(name: &str) -> Self {
        Self::on(&adapter(name), &wgpu::DeviceDescriptor::default(), Limits::default())
    }

    fn on(adapter: &wgpu::Adapter, descriptor: &wgpu::DeviceDescriptor, limits: Limits) -> Self {
        let (device, queue) = block_on(adapter.request_device(descriptor)).unwrap();
        Self { host: Host::wgpu(&device, &queue, limits).unwrap(), device, queue }
    }
}

fn adapter(name: &str) -> wgpu::Adapter {
    let backends = if name.starts_with("gl") { Backends::GL } else { Backends::PRIMARY };
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let options =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    block_on(instance.request_adapter(&options)).unwrap()
}

impl Application for WgpuApplication {
    type Backend = Wgpu;
    type Buffer = Buffer;

    fn open(name: &str, limits: Limits) -> Self {
        let adapter = adapter(name);
        let wanted = Features::SUBGROUP | Features::SHADER_F16 | Features::SHADER_F64 | Features::SHADER_INT64;
        let (required_features, required_limits) = (adapter.features() & wanted, adapter.limits());
        Self::on(&adapter, &wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() }, limits)
    }

    fn host(&self) -> &Host<Wgpu> {
        &self.host
    }

    fn pooled_bytes(&self) -> u64 {
        self.host.pooled_bytes()
    }

    fn upload(&self, bytes: &[u8]) -> Buffer {
        let contents = &[bytes, &[POISON; 3][..bytes.len().wrapping_neg() % 4]].concat();
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        self.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
    }

    fn download(&self, buffer: &Buffer) -> Vec<u8> {
        if buffer.size() == 0 {
            return Vec::new();
        }
        let (sender, read) = mpsc::channel();
        wgpu::util::DownloadBuffer::read_buffer(&self.device, &self.queue, &buffer.slice(..), move |bytes| {
            sender.send(bytes.unwrap().to_vec()).unwrap();
        });
        self.wait();
        read.recv().unwrap()
    }

    fn memory(buffer: &Buffer) -> &Buffer {
        buffer
    }

    fn queue<'a>(&self, calls: impl IntoIterator<Item = Result<Call<'a, Wgpu>>>) -> Result<()> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        calls.into_iter().try_for_each(|call| call?.encode(&mut encoder))?;
        self.queue.submit([encoder.finish()]);
        Ok(())
    }

    fn wait(&self) {
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    }

    fn time_batch<'a>(&self, calls: impl IntoIterator<Item = Result<Call<'a, Wgpu>>>) -> Result<Duration> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        calls.into_iter().try_for_each(|call| call?.dispatch(&mut pass))?;
        drop(pass);
        let commands = encoder.finish();
        self.wait();
        let started = Instant::now();
        self.queue.submit([commands]);
        self.wait();
        Ok(started.elapsed())
    }
}
