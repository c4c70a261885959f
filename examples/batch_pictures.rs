//! Turns a folder of PNG and JPEG files of any sizes into one `f16` batch, as torchvision's `Resize`, `CenterCrop` and
//! `Normalize` would. Each picture takes one pass, from its interleaved bytes to its place in the batch.
//!
//! ```sh
//! cargo run --release --example batch_pictures -- photos/ batch.safetensors
//! ```

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cubeops::{Client, DType, Interpolate, Tensor};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use safetensors::{Dtype, tensor::TensorView};

/// ImageNet's statistics, which torchvision's models expect.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const STD: [f32; 3] = [0.229, 0.224, 0.225];

/// Makes a normalised batch of pictures on the GPU.
#[derive(Parser)]
struct Arguments {
    /// Its PNG and JPEG files are taken in order of name
    folder: PathBuf,
    /// The safetensors file to write, with `batch` as [N, 3, crop, crop]
    #[arg(default_value = "batch.safetensors")]
    output: PathBuf,
    /// What each picture's shorter side becomes
    #[arg(long, default_value_t = 256)]
    resize: u16,
    /// The side of the square that is kept
    #[arg(long, default_value_t = 224)]
    crop: u16,
    /// auto, cuda, wgpu, vulkan, metal, dx12 or gl, with an optional :N
    #[arg(long, env = "CUBEOPS_DEVICE", default_value = "auto")]
    device: String,
}

fn main() -> Result<()> {
    let Arguments { folder, output, resize, crop, device } = Arguments::parse();
    ensure!((1..=resize).contains(&crop), "--crop is {crop}, but must be from 1 to --resize, which is {resize}");
    let files = pictures_in(&folder).with_context(|| format!("cannot list {}", folder.display()))?;
    ensure!(!files.is_empty(), "{} holds no PNG or JPEG files", folder.display());

    let batch = batch(&cubeops::connect(&device)?, &files, resize.into(), crop.into())?;
    let bytes = batch.to_bytes()?;
    let file = safetensors::serialize([("batch", TensorView::new(Dtype::F16, batch.shape().to_vec(), &bytes)?)], None)?;
    fs::write(&output, file).with_context(|| format!("cannot write {}", output.display()))?;
    files.iter().enumerate().for_each(|(i, file)| println!("{i}: {}", file.display()));
    println!("wrote f16 {:?} to {}", batch.shape(), output.display());
    Ok(())
}

fn batch(client: &Client, files: &[PathBuf], resize: usize, crop: usize) -> Result<Tensor> {
    let (mean, std) = (Tensor::from_slice(client, &MEAN, [3, 1, 1])?, Tensor::from_slice(client, &STD, [3, 1, 1])?);
    let batch = Tensor::empty(client, DType::F16, [files.len(), 3, crop, crop])?;
    for (i, file) in files.iter().enumerate() {
        let picture = decode(file).with_context(|| format!("cannot read {}", file.display()))?;
        let [height, width] = [picture.height(), picture.width()].map(|side| side as usize);
        let pixels = Tensor::from_bytes(client, picture.into_raw(), DType::U8, [1, height, width, 3]);
        let pixels = pixels.with_context(|| format!("cannot upload {}", file.display()))?.permuted(&[0, 3, 1, 2])?;

        let size = [height, width].map(|side| side * resize / height.min(width));
        let [top, left] = size.map(|side| ((side - crop) as f64 / 2.0).round_ties_even() as usize);
        let resized = pixels.interpolated(Interpolate::bilinear().antialias().size(size))?;
        let centre = resized.slice(2, top..top + crop)?.slice(3, left..left + crop)?;
        ((centre / 255.0 - &mean) / &std).cast(DType::F16).eval_into(&batch.slice(0, i..=i)?)?;
    }
    Ok(batch)
}

/// Without hidden files, such as the `._photo.jpg` that macOS leaves beside a photo.
fn pictures_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, is_hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if matches!(ImageFormat::from_path(&path), Ok(ImageFormat::Png | ImageFormat::Jpeg))
            && !is_hidden
            && !path.is_dir()
        {
            files.push(path);
        } else if !is_hidden {
            eprintln!("skipped {}", path.display());
        }
    }
    files.sort();
    Ok(files)
}

/// As RGB bytes, turned the way that its camera noted. Transparency is dropped, as by Pillow's `convert("RGB")`.
fn decode(file: &Path) -> Result<RgbImage> {
    let bytes = fs::read(file)?;
    let format = image::guess_format(&bytes).context("it is no picture")?;
    ensure!(format != ImageFormat::Jpeg || has_end(&bytes), "the file is cut short");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

/// Whether a JPEG's end marker follows the start of its pixels. The decoder would fill in what is missing with grey.
fn has_end(jpeg: &[u8]) -> bool {
    let mut rest = &jpeg[2..];
    loop {
        rest = match *rest {
            [] => return false,
            [0xff, 0xda, ..] => return rest.windows(2).any(|marker| marker == [0xff, 0xd9]),
            // A segment, which may hold a thumbnail with markers of its own.
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &rest[1..],
        };
    }
}

#[test]
fn each_picture_is_resized_cropped_and_normalised() -> Result<()> {
    use cubeops::reference::{self, Array, to_f64};

    let folder = tempfile::tempdir()?;
    // The name, width and height of each, its size once resized, and the corner of its crop.
    let pictures = [
        ("a.PNG", 101, 67, [32, 48], [2, 10]),
        ("b.jpg", 20, 31, [49, 32], [10, 2]),
        ("c.png", 32, 35, [35, 32], [4, 2]),
    ];
    for (name, width, height, ..) in pictures {
        RgbImage::from_fn(width, height, |x, y| [x * 7, y * 5, x * y].map(|value| value as u8).into())
            .save(folder.path().join(name))?;
    }
    fs::write(folder.path().join("._b.jpg"), "no picture")?;
    let files = pictures_in(folder.path())?;
    let got = batch(&cubeops::testing::device().1, &files, 32, 28)?.to_vec::<half::f16>()?;
    assert_eq!(got.len(), 3 * 3 * 28 * 28);
    for (((_, width, height, size, [top, left]), file), got) in
        pictures.into_iter().zip(&files).zip(got.chunks(3 * 28 * 28))
    {
        let (bytes, width, height) = (decode(file)?.into_raw(), width as usize, height as usize);
        let pixels = Array::from_fn(DType::F32, &[bytes.len()], |i| bytes[i].into());
        let planes = pixels.strided(&[1, 3, height, width], &[0, 1, 3 * width, 3], 0);
        let resized = reference::interpolate(planes, &Interpolate::bilinear().antialias().size(size)).to_array();
        for (i, got) in got.iter().enumerate() {
            let (channel, y, x) = (i / (28 * 28), top + i / 28 % 28, left + i % 28);
            let value = to_f64(resized.get((channel * size[0] + y) * size[1] + x)) as f32;
            assert!((got.to_f32() - (value / 255.0 - MEAN[channel]) / STD[channel]).abs() < 2e-3, "{file:?} at {i}");
        }
    }
    let whole = fs::read(&files[1])?;
    fs::write(&files[1], &whole[..whole.len() - 40])?;
    assert_eq!(decode(&files[1]).unwrap_err().to_string(), "the file is cut short");
    Ok(())
}
