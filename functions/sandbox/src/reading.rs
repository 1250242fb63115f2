//! The jobs that parse a document or an image.

use threadline_documents::{self as documents, Error, Format};
use threadline_protocol::BlobKey;
use threadline_workspace::job::{Failure, Fitted, Pixels, Shown};
use threadline_workspace::{Content, ImageLimits, Page, plain_text};

use crate::shell;
use crate::storage::Granted;

/// The types of image that model providers accept.
const ACCEPTED_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(crate) async fn read(
    file: &Content,
    page: Page,
    cache: Option<BlobKey>,
    blobs: &Granted,
) -> Result<Shown, Failure> {
    if let Some(cache) = &cache {
        match blobs.get(cache).await {
            Err(Failure::Missing) => {}
            cached => return Ok(Shown::Text(page.of(&String::from_utf8_lossy(&cached?)))),
        }
    }
    let bytes = blobs.bytes_of(file).await?;
    if let Some(text) = plain_text(&bytes) {
        return Ok(Shown::Text(page.of(text)));
    }
    if documents::image_type(&bytes).is_some() {
        return Ok(Shown::Image);
    }
    let document = capped(move || documents::read(&bytes)).await?.map_err(refused)?;
    let shown = page.of(&document.text);
    match (document.format, cache) {
        // The shell and Python see the bytes, so the model needs the encoding's name.
        (Format::Text { encoding }, _) => {
            return Ok(Shown::Text(format!("[Decoded from {encoding}.]\n{shown}")));
        }
        (_, Some(cache)) => blobs.put(&cache, document.text.into()).await?,
        (_, None) => {}
    }
    Ok(Shown::Text(shown))
}

pub(crate) async fn text(file: &Content, blobs: &Granted) -> Result<String, Failure> {
    let bytes = blobs.bytes_of(file).await?;
    Ok(capped(move || documents::read(&bytes)).await?.map_err(refused)?.text)
}

pub(crate) async fn fit_image(
    file: &Content,
    limits: ImageLimits,
    into: &BlobKey,
    blobs: &Granted,
) -> Result<Fitted, Failure> {
    let bytes = blobs.bytes_of(file).await?;
    let limits =
        documents::ImageLimits { max_bytes: limits.max_bytes as usize, max_side_pixels: limits.max_side_px };
    let source = bytes.clone();
    let (media_type, bytes, pixels) = match capped(move || documents::fit_image(&source, limits)).await? {
        Ok(image) => {
            let pixels = Pixels { original: image.original, fitted: (image.width, image.height) };
            (image.media_type, image.bytes.into(), Ok(pixels))
        }
        Err(why) => {
            let is_worth_trying = matches!(why, Error::Damaged(_)) && bytes.len() <= limits.max_bytes;
            let taken = documents::image_type(&bytes)
                .filter(|name| is_worth_trying && ACCEPTED_IMAGES.contains(name));
            (taken.ok_or_else(|| refused(&why))?, bytes, Err(why.to_string()))
        }
    };
    let fitted = Fitted { media_type: media_type.to_owned(), size_bytes: bytes.len() as u64, pixels };
    blobs.put(into, bytes).await?;
    Ok(fitted)
}

pub(crate) async fn count_pages(file: &Content, blobs: &Granted) -> Result<usize, Failure> {
    let bytes = blobs.bytes_of(file).await?;
    match capped(move || documents::pdf_pages(&bytes)).await? {
        Err(why @ Error::Locked) => Err(refused(why)),
        counted => Ok(counted.unwrap_or(0)),
    }
}

/// Runs the work under the same limits of time and memory as a script.
async fn capped<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    shell::run_capped(work).await.map_err(refused)
}

fn refused(why: impl ToString) -> Failure {
    Failure::Refused(why.to_string())
}
