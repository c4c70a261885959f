//! Resizes a PNG or JPEG, and writes a PNG with the same channels, depth and colour profile.
//!
//! ```sh
//! cargo run --release --example upscale -- photo.jpg large.png --scale 2.5
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use cubeops::reference::{self, Array, Tolerance};
use cubeops::{BinaryOp, Client, DType, Interpolate, InterpolateMode, Tensor, binary_into};
use image::codecs::png::PngEncoder;
use image::{ColorType, DynamicImage, ImageDecoder, ImageEncoder, ImageReader};

/// Outputs of each channel that are compared with the reference.
const CHECKS: usize = 200;

/// Resizes a PNG or JPEG on the GPU.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG
    picture: PathBuf,
    /// The PNG to write
    #[arg(default_value = "target/upscale.png")]
    output: PathBuf,
    /// Below 1, the picture shrinks
    #[arg(long, default_value_t = 2.0)]
    scale: f64,
    /// How pixels are mixed
    #[arg(long, value_enum, default_value_t = Filter::Bicubic)]
    filter: Filter,
    /// auto, cuda, wgpu, vulkan, metal, dx12 or gl, with an optional :N
    #[arg(long, env = "CUBEOPS_DEVICE", default_value = "auto")]
    device: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Filter {
    Nearest,
    Bilinear,
    Bicubic,
    Area,
}

impl From<Filter> for Interpolate {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Nearest => Self::new(InterpolateMode::NearestExact),
            Filter::Bilinear => Self::bilinear().antialias(),
            Filter::Bicubic => Self::bicubic().antialias(),
            Filter::Area => Self::new(InterpolateMode::Area),
        }
    }
}

fn main() -> Result<()> {
    let Arguments { picture: input, output, scale, filter, device } = Arguments::parse();
    ensure!(scale > 0.0 && scale.is_finite(), "--scale is {scale}, but must be a positive number");
    let picture = Picture::read(&input).with_context(|| format!("cannot read {}", input.display()))?;
    let (device, client) = cubeops::find(&device)?;

    let scaled = |extent: usize| ((extent as f64 * scale).round() as usize).max(1);
    let resized = picture.resize(&client, filter, scaled(picture.height), scaled(picture.width))?;
    resized.write(&output).with_context(|| format!("cannot write {}", output.display()))?;
    println!("{:?} {}×{} to {}×{}", picture.colour, picture.width, picture.height, resized.width, resized.height);
    println!("resized on {}, wrote {}", device.name, output.display());
    Ok(())
}

/// An upright picture.
struct Picture {
    width: usize,
    height: usize,
    colour: ColorType,
    /// The samples of each channel, alpha last. 8-bit ones keep their range of 0 to 255.
    planes: Vec<Vec<u16>>,
    profile: Option<Vec<u8>>,
}

impl Picture {
    fn read(path: &Path) -> Result<Self> {
        let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
        let (orientation, profile) = (decoder.orientation()?, decoder.icc_profile()?);
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);

        let colour = image.color();
        let channels = usize::from(colour.channel_count());
        let samples: Vec<u16> = if is_deep(colour) {
            bytemuck::pod_collect_to_vec(image.as_bytes())
        } else {
            image.as_bytes().iter().map(|&byte| byte.into()).collect()
        };
        let plane = |channel: usize| samples.iter().copied().skip(channel).step_by(channels).collect();
        // A CMYK JPEG is decoded to RGB, which its profile does not describe.
        let space: &[u8] = if colour.has_color() { b"RGB " } else { b"GRAY" };
        Ok(Self {
            width: image.width() as usize,
            height: image.height() as usize,
            colour,
            planes: (0..channels).map(plane).collect(),
            profile: profile.filter(|profile| profile.get(16..20) == Some(space)),
        })
    }

    /// Goes channel by channel, so that a large photograph stays within a small device's limit for one buffer.
    fn resize(&self, client: &Client, filter: Filter, height: usize, width: usize) -> Result<Self> {
        let options = Interpolate::from(filter).size([height, width]);
        let (colours, alpha) = self.planes.split_at(self.planes.len() - usize::from(self.colour.has_alpha()));
        let alpha = alpha.first().map(|alpha| self.upload(client, alpha)).transpose()?;
        let resized_alpha = alpha.as_ref().map(|alpha| checked_interpolate(alpha, &options)).transpose()?;

        let mut planes = Vec::new();
        for plane in colours {
            let plane = self.upload(client, plane)?;
            // A pixel weighs as much as it is opaque. Otherwise the colour under transparent ones makes dark fringes.
            if let Some(alpha) = &alpha {
                binary_into(BinaryOp::Mul, &plane, alpha, &plane)?;
            }
            let plane = checked_interpolate(&plane, &options)?;
            if let Some(alpha) = &resized_alpha {
                binary_into(BinaryOp::Div, &plane, alpha, &plane)?;
            }
            planes.push(self.download(&plane)?);
        }
        planes.extend(resized_alpha.map(|alpha| self.download(&alpha)).transpose()?);
        Ok(Self { width, height, colour: self.colour, planes, profile: self.profile.clone() })
    }

    /// Opaque 8-bit pictures are resized as bytes, and the others as floats from 0 to 1.
    fn upload(&self, client: &Client, plane: &[u16]) -> cubeops::Result<Tensor> {
        let (shape, white) = ([1, 1, self.height, self.width], self.white());
        if is_deep(self.colour) || self.colour.has_alpha() {
            let values: Vec<f32> = plane.iter().map(|&sample| f32::from(sample) / white).collect();
            Tensor::from_slice(client, &values, shape)
        } else {
            Tensor::from_bytes(client, plane.iter().map(|&sample| sample as u8).collect(), DType::U8, shape)
        }
    }

    fn download(&self, plane: &Tensor) -> cubeops::Result<Vec<u16>> {
        if plane.dtype() == DType::U8 {
            return Ok(plane.to_bytes()?.into_iter().map(u16::from).collect());
        }
        // A cubic filter overshoots. Where nothing is visible the colour is 0 / 0, which the cast makes 0.
        let white = self.white();
        Ok(plane.to_vec::<f32>()?.into_iter().map(|value| (value.clamp(0.0, 1.0) * white).round() as u16).collect())
    }

    fn white(&self) -> f32 {
        if is_deep(self.colour) { u16::MAX.into() } else { u8::MAX.into() }
    }

    fn write(&self, path: &Path) -> Result<()> {
        let samples = (0..self.width * self.height).flat_map(|at| self.planes.iter().map(move |plane| plane[at]));
        let bytes: Vec<u8> = if is_deep(self.colour) {
            samples.flat_map(u16::to_ne_bytes).collect()
        } else {
            samples.map(|sample| sample as u8).collect()
        };
        let mut png = Vec::new();
        let mut encoder = PngEncoder::new(&mut png);
        if let Some(profile) = &self.profile {
            encoder.set_icc_profile(profile.clone())?;
        }
        encoder.write_image(&bytes, self.width.try_into()?, self.height.try_into()?, self.colour.into())?;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(fs::write(path, png)?)
    }
}

/// Whether a sample has 16 bits.
fn is_deep(colour: ColorType) -> bool {
    colour.bytes_per_pixel() > colour.channel_count()
}

/// `interpolate`, with a sample of its outputs compared with the host's reference.
fn checked_interpolate(x: &Tensor, options: &Interpolate) -> Result<Tensor> {
    let out = cubeops::interpolate(x, options)?;
    let read = |tensor: &Tensor| -> cubeops::Result<Array> {
        Ok(Array { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), bytes: tensor.to_bytes()? })
    };
    let (x, got) = (read(x)?, read(&out)?);
    let want = reference::interpolate(x.view(), options);
    for at in (0..out.len()).step_by((out.len() / CHECKS) | 1) {
        let (got, want) = (got.bits(at), want.bits(at));
        let close = match x.dtype {
            // A byte may round the other way when it is very near a tie.
            DType::U8 => got.abs_diff(want) <= 1,
            dtype => reference::matches(dtype, got, want, Some(Tolerance { rtol: 0.0, atol: 1e-4 })),
        };
        ensure!(close, "output {at} has the bits {got:#x}, but the reference has {want:#x}");
    }
    Ok(out)
}
