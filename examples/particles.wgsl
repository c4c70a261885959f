// The application's own passes: `cull` lists the visible particles, and the other two draw that list once it is sorted.

struct Particle {
    position: vec3f,
    radius: f32,
    colour: vec4f,
}

struct Camera {
    angle: f32,
    aspect: f32,
}

// The arguments of an indirect draw.
struct Draw {
    vertices: u32,
    instances: atomic<u32>,
    first_vertex: u32,
    first_instance: u32,
}

struct Corner {
    @builtin(position) position: vec4f,
    @location(0) offset: vec2f,
    @location(1) colour: vec4f,
}

const DISTANCE = 2.9;
const TILT = 0.6;
const FOCAL_LENGTH = 2.6;
const NEAR = 0.1;

@group(0) @binding(0) var<uniform> camera: Camera;
@group(0) @binding(1) var<storage, read> particles: array<Particle>;
@group(0) @binding(2) var<storage, read_write> depths: array<f32>;
@group(0) @binding(3) var<storage, read_write> visible: array<u32>;
@group(0) @binding(4) var<storage, read_write> draw: Draw;
// The buffer of `visible` again, as a vertex shader may only read.
@group(0) @binding(5) var<storage, read> sorted: array<u32>;

// A point as the camera sees it, with its depth in z.
fn seen(point: vec3f) -> vec3f {
    let x = cos(camera.angle) * point.x + sin(camera.angle) * point.z;
    let z = cos(camera.angle) * point.z - sin(camera.angle) * point.x;
    return vec3f(x, cos(TILT) * point.y + sin(TILT) * z, cos(TILT) * z - sin(TILT) * point.y + DISTANCE);
}

fn lens() -> vec2f {
    return vec2f(FOCAL_LENGTH / camera.aspect, FOCAL_LENGTH);
}

@compute @workgroup_size(64)
fn cull(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&particles) {
        return;
    }
    let particle = particles[id.x];
    let centre = seen(particle.position);
    let in_view = centre.z > NEAR && all((abs(centre.xy) - particle.radius) * lens() < vec2f(centre.z));
    // The sort never reads a culled particle's depth. The 0 is for the host's check.
    depths[id.x] = select(0.0, centre.z, in_view);
    if in_view {
        visible[atomicAdd(&draw.instances, 1u)] = id.x;
    }
}

@vertex
fn place(@builtin(vertex_index) vertex: u32, @builtin(instance_index) instance: u32) -> Corner {
    let particle = particles[sorted[instance]];
    let centre = seen(particle.position);
    let offset = 2.0 * vec2f(f32(vertex & 1u), f32(vertex >> 1u)) - 1.0;
    return Corner(vec4f((centre.xy + particle.radius * offset) * lens(), 0.0, centre.z), offset, particle.colour);
}

@fragment
fn shade(corner: Corner) -> @location(0) vec4f {
    let cover = 1.0 - smoothstep(0.5, 1.0, length(corner.offset));
    return vec4f(corner.colour.rgb, corner.colour.a * cover);
}
