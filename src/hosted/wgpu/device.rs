//! What an application's wgpu device can do: only what it enabled, and not all that its adapter has.

use std::sync::mpsc;

use cubecl::features::{AtomicUsage, Plane, TypeUsage};
use cubecl::ir::{
    AddressType, DeviceIdentity, DeviceProperties, ElemType, HardwareProperties, MemoryDeviceProperties,
    PhysicalDevice, Type,
};
use cubecl_common::profile::TimingMethod;
use wgpu::{BufferUsages, Features};

use super::Wgpu;
use crate::device::probe::try_planes;
use crate::hosted::{Host, View, cannot, recorder::NO_HARDWARE};
use crate::kernels::io::VEC128_BYTES;
use crate::{DType, Result};

pub(super) fn properties(device: &wgpu::Device) -> DeviceProperties {
    let (limits, features, adapter) = (device.limits(), device.features(), device.adapter_info());
    let memory = MemoryDeviceProperties::new(
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
        limits.min_storage_buffer_offset_alignment.max(VEC128_BYTES as u32).into(),
    );
    let cubes = limits.max_compute_workgroups_per_dimension;
    let hardware = HardwareProperties {
        plane_size_min: adapter.subgroup_min_size,
        plane_size_max: adapter.subgroup_max_size,
        // One holds the other arguments.
        max_bindings: limits.max_storage_buffers_per_shader_stage.saturating_sub(1),
        max_shared_memory_size: limits.max_compute_workgroup_storage_size as usize,
        max_cube_count: (cubes, cubes, cubes),
        max_units_per_cube: limits.max_compute_invocations_per_workgroup,
        max_cube_dim: (limits.max_compute_workgroup_size_x, 1, 1),
        ..NO_HARDWARE
    };
    let physical = (adapter.device_type != wgpu::DeviceType::Cpu).then(|| {
        let mut card = PhysicalDevice::default();
        card.vendor = (adapter.vendor != 0).then(|| adapter.vendor.into());
        card
    });
    let has_planes = features.contains(Features::SUBGROUP) && physical.is_some();
    let identity = DeviceIdentity { name: adapter.name, fingerprint: String::new(), physical };
    let mut properties = DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::System, identity);

    properties.register_address_type(AddressType::U32);
    properties.register_type_usage(ElemType::Index, TypeUsage::all());
    let types: [(Features, &[DType]); 4] = [
        (Features::empty(), &[DType::Bool, DType::U32, DType::I32, DType::F32]),
        (Features::SHADER_INT64, &[DType::U64, DType::I64]),
        (Features::SHADER_F64, &[DType::F64]),
        (Features::SHADER_F16, &[DType::F16]),
    ];
    for &dtype in types.into_iter().filter(|&(needs, _)| features.contains(needs)).flat_map(|(_, types)| types) {
        properties.register_type_usage(ElemType::from(dtype), TypeUsage::all());
    }
    let atomics = AtomicUsage::LoadStore | AtomicUsage::Exchange | AtomicUsage::Add;
    properties.register_atomic_type_usage(Type::atomic(ElemType::from(DType::U32)), atomics);
    if has_planes {
        properties.features.plane.insert(Plane::Ops);
    }
    properties
}

/// Whether a cube's units really lie in planes of `size`.
pub(super) fn has_planes_of(size: u32, host: &Host<Wgpu>, queue: &wgpu::Queue) -> Result<bool> {
    const UNITS: usize = 256;
    let device = &host.backend.device;
    let [verdicts, readable] =
        [BufferUsages::STORAGE | BufferUsages::COPY_SRC, BufferUsages::MAP_READ | BufferUsages::COPY_DST].map(
            |usage| {
                device.create_buffer(&wgpu::BufferDescriptor {
                    label: None,
                    size: 4 * UNITS as u64,
                    usage,
                    mapped_at_creation: false,
                })
            },
        );
    let mut encoder = device.create_command_encoder(&Default::default());
    let operand = View::new(&verdicts, DType::U32, [UNITS]);
    host.call([&operand], &size, |[verdicts], &size| try_planes(verdicts, size))?.encode(&mut encoder)?;
    encoder.copy_buffer_to_buffer(&verdicts, 0, &readable, 0, None);
    let (sender, mapped) = mpsc::channel();
    encoder.map_buffer_on_submit(&readable, wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
    let submission_index = Some(queue.submit([encoder.finish()]));
    device.poll(wgpu::PollType::Wait { submission_index, timeout: None }).map_err(cannot("wait for the device"))?;
    let is_mapped = mapped.recv() == Ok(Ok(()));
    Ok(is_mapped && readable.get_mapped_range(..).is_ok_and(|bytes| bytes[..] == *bytemuck::bytes_of(&[1u32; UNITS])))
}
