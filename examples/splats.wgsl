// The application's own passes: `project` culls the Gaussians, `expand` lists their (tile, depth) pairs, and the other
// two blend each tile's sorted list.

// Its covariance is radius² times the identity, plus the outer product of `stretch`.
struct Gaussian {
    position: vec3f,
    radius: f32,
    stretch: vec3f,
    colour: vec4f,
}

// A Gaussian on the screen, in pixels. `conic` is the inverse of its covariance, and `tiles` has a first and an end.
struct Splat {
    centre: vec2f,
    depth: f32,
    conic: vec3f,
    tiles: vec4u,
    colour: vec4f,
}

struct Camera {
    size: vec2f,
    angle: f32,
}

// The host has these two too.
const TILE = 16u;
const DEPTH_BITS = 21u;

const DISTANCE = 2.9;
const TILT = 0.6;
const FOCAL_LENGTH = 1.3;
const NEAR = 0.5;
const FAR = 12.0;
const NIGHT = vec3f(0.004, 0.005, 0.012);

@group(0) @binding(0) var<uniform> camera: Camera;
@group(0) @binding(1) var<storage, read> gaussians: array<Gaussian>;
@group(0) @binding(2) var<storage, read_write> splats: array<Splat>;
@group(0) @binding(3) var<storage, read_write> touched: array<u32>;
@group(0) @binding(4) var<storage, read_write> visible: array<u32>;
@group(0) @binding(5) var<storage, read_write> visible_count: u32;
@group(0) @binding(6) var<storage, read_write> ends: array<u32>;
@group(0) @binding(7) var<storage, read_write> keys: array<u32>;
@group(0) @binding(8) var<storage, read_write> owners: array<u32>;
// The render pass only reads: `splats` and `owners` again, and where each tile's pairs start.
@group(0) @binding(9) var<storage, read> drawn: array<Splat>;
@group(0) @binding(10) var<storage, read> sorted: array<u32>;
@group(0) @binding(11) var<storage, read> starts: array<u32>;

// A vector as the camera sees it, with y down.
fn turned(v: vec3f) -> vec3f {
    let x = cos(camera.angle) * v.x + sin(camera.angle) * v.z;
    let z = cos(camera.angle) * v.z - sin(camera.angle) * v.x;
    return vec3f(x, -cos(TILT) * v.y - sin(TILT) * z, cos(TILT) * z - sin(TILT) * v.y);
}

fn grid() -> vec2u {
    return vec2u(camera.size) / TILE;
}

@compute @workgroup_size(64)
fn project(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&gaussians) {
        return;
    }
    let gaussian = gaussians[id.x];
    let seen = turned(gaussian.position) + vec3f(0.0, 0.0, DISTANCE);
    let scale = FOCAL_LENGTH * camera.size.y / max(seen.z, NEAR);
    let centre = 0.5 * camera.size + scale * seen.xy;
    let stretch = scale * turned(gaussian.stretch).xy;
    // A third of a pixel more keeps the smallest from flickering.
    let variance = stretch * stretch + pow(scale * gaussian.radius, 2.0) + 0.3;
    let covariance = stretch.x * stretch.y;
    let conic = vec3f(variance.y, -covariance, variance.x) / (variance.x * variance.y - covariance * covariance);

    let reach = 3.0 * sqrt(variance);
    let first = vec2u(clamp(floor((centre - reach) / f32(TILE)), vec2f(0.0), vec2f(grid())));
    let end = vec2u(clamp(ceil((centre + reach) / f32(TILE)), vec2f(0.0), vec2f(grid())));
    splats[id.x] = Splat(centre, seen.z, conic, vec4u(first, end), gaussian.colour);
    touched[id.x] = select(0u, (end.x - first.x) * (end.y - first.y), seen.z > NEAR && seen.z < FAR);
}

@compute @workgroup_size(64)
fn expand(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= visible_count {
        return;
    }
    let owner = visible[id.x];
    let tiles = splats[owner].tiles;
    let depth = u32(splats[owner].depth / FAR * f32((1u << DEPTH_BITS) - 1u));
    var pair = ends[owner] - (tiles.z - tiles.x) * (tiles.w - tiles.y);
    for (var y = tiles.y; y < tiles.w; y++) {
        for (var x = tiles.x; x < tiles.z && pair < arrayLength(&keys); x++) {
            keys[pair] = ((y * grid().x + x) << DEPTH_BITS) | depth;
            owners[pair] = owner;
            pair++;
        }
    }
}

// One triangle over the whole screen.
@vertex
fn cover(@builtin(vertex_index) vertex: u32) -> @builtin(position) vec4f {
    return vec4f(4.0 * vec2f(f32(vertex & 1u), f32(vertex >> 1u)) - 1.0, 0.0, 1.0);
}

// Front to back, until nothing more shows through.
@fragment
fn blend(@builtin(position) pixel: vec4f) -> @location(0) vec4f {
    let tile = u32(pixel.y) / TILE * grid().x + u32(pixel.x) / TILE;
    var colour = vec3f(0.0);
    var through = 1.0;
    for (var pair = starts[tile]; pair < starts[tile + 1u] && through > 0.004; pair++) {
        let splat = drawn[sorted[pair]];
        let d = pixel.xy - splat.centre;
        let falloff = exp(-0.5 * dot(splat.conic, vec3f(d.x * d.x, 2.0 * d.x * d.y, d.y * d.y)));
        // Less what is left at three deviations, where its tiles end.
        let alpha = splat.colour.a * max(falloff - 0.0112, 0.0);
        colour += through * alpha * splat.colour.rgb;
        through *= 1.0 - alpha;
    }
    return vec4f(colour + through * NIGHT, 1.0);
}
