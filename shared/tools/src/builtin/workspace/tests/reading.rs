//! Long texts, other encodings, documents and images.

use threadline_workspace::ImageLimits;

use super::*;
use crate::testing::pdf;

/// A grey BMP, which no provider takes. The width must divide by four.
fn bitmap(width: u32, height: u32) -> Vec<u8> {
    let pixel_bytes = 3 * width * height;
    let header = [54 + pixel_bytes, 0, 54, 40, width, height, 1 | 24 << 16, 0, pixel_bytes, 0, 0, 0, 0];
    let header = b"BM".iter().copied().chain(header.into_iter().flat_map(u32::to_le_bytes));
    header.chain(std::iter::repeat_n(128, pixel_bytes as usize)).collect()
}

#[tokio::test]
async fn read_file_pages_through_long_files_and_explains_binary_ones() {
    let rig = rig();
    rig.sh("seq 3000 > n; head -c 9 /dev/zero > bin; : > empty; ln -s loop loop").await;
    assert!(rig.read("n").await.unwrap().ends_with("2000\n[More follows. Read on with offset 2001.]"));
    let end =
        rig.call(&ana(), "read_file", json!({ "path": "/workspace/n", "offset": 2999, "limit": 2 })).await;
    assert_eq!(end.unwrap(), "2999\n3000\n");
    assert_eq!(rig.read("empty").await.unwrap(), "[The file is empty.]");
    assert_has(failure(rig.read("bin").await), "Cannot read /workspace/bin (9 bytes): ");
    assert_has(failure(rig.read("loop").await), "Too many levels");
}

#[tokio::test]
async fn one_long_line_can_be_read_to_its_end_however_large_the_file() {
    let rig = rig();
    for (name, padding) in [("small", 0), ("large", 3_000_000)] {
        rig.write(name, &format!("{}end\n{}", "é".repeat(30_000), "x".repeat(padding))).await.unwrap();
        assert!(rig.read(name).await.unwrap().ends_with("Read on with offset 1 and column 40001.]"));
        let rest = rig.call(&ana(), "read_file", json!({ "path": name, "column": 40_001 })).await.unwrap();
        assert!(rest.starts_with(&format!("{}end\n", "é".repeat(10_000))));
    }
}

#[tokio::test]
async fn text_in_another_encoding_is_decoded_and_the_encoding_is_named() {
    let rig = rig();
    let utf16: Vec<_> = "\u{feff}café;3\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (encoding, bytes) in [("UTF-16LE", utf16), ("windows-1252", b"caf\xe9;3\n".to_vec())] {
        let (path, _) = rig.attach(encoding, bytes).await;
        assert_eq!(rig.read(&path).await.unwrap(), format!("[Decoded from {encoding}.]\ncafé;3\n"));
    }
}

#[tokio::test]
async fn a_document_is_parsed_once_and_its_text_goes_when_it_does() {
    let rig = rig();
    let puts = rig.watch_puts();
    let pages = ["Revenue rose sharply in the first quarter"; 8];
    rig.write("report.pdf", &pdf(&pages)).await.unwrap();
    let whole = rig.read("report.pdf").await.unwrap();
    assert!(whole.matches(pages[0]).count() == 8 && !whole.contains("endobj"), "{whole}");
    let start = rig.call(&ana(), "read_file", json!({ "path": "report.pdf", "limit": 1 })).await.unwrap();
    assert!(start.ends_with("Read on with offset 2.]"));
    assert_eq!(rig.sizes(&puts).await, [pdf(&pages).len(), whole.len()]);

    rig.write("report.pdf", &pdf(&["Costs fell in the second quarter"])).await.unwrap();
    assert_has(rig.read("report.pdf").await.unwrap(), "Costs fell");
    assert!(rig.sizes(&puts).await.is_empty());
}

#[tokio::test]
async fn a_fetched_documents_text_leaves_nothing_stored() {
    let rig = rig();
    let (context, puts) = (rig.context(&ana()), rig.watch_puts());
    let text = context.document_text("a.pdf", pdf(&["Costs fell in the second quarter"]).into()).await;
    assert_has(text.unwrap(), "Costs fell");
    assert_has(
        failure(context.document_text("b.pdf", "%PDF-1.4\nrubbish".into()).await),
        "Cannot read b.pdf: ",
    );
    assert!(rig.sizes(&puts).await.is_empty());
}

#[tokio::test]
async fn an_image_is_scaled_and_shown_and_the_copy_outlasts_the_file() {
    let rig = rig();
    let (path, _) = rig.attach("wide.bmp", bitmap(4_000, 8)).await;
    rig.sh(&format!("cp {path} wide.bmp")).await;
    let context = rig.context(&ana());
    let result = rig.tool("read_file").run(json!({ "path": "wide.bmp" }), context.clone()).await.unwrap();
    assert_eq!(result.0, "[/workspace/wide.bmp is an image of 4000 x 8 pixels, scaled to 2000 x 4.]");
    rig.sh("rm wide.bmp").await;
    let [shown] = &context.take_shown()[..] else { panic!("not one image") };
    assert!(["image/png", "image/jpeg"].contains(&shown.media_type.as_str()));
    assert_eq!(rig.local.blobs.get(&shown.blob).await.unwrap().unwrap().len() as u64, shown.size_bytes);
}

#[tokio::test]
async fn an_attachment_is_fitted_or_refused_once() {
    let (rig, limits) = (rig(), ImageLimits { max_bytes: 100_000, max_side_px: 100 });
    let (_, image) = rig.attach("a.bmp", bitmap(400, 8)).await;
    let (_, broken) = rig.attach("b.bmp", bitmap(400, 8)[..100].to_vec()).await;
    let (_, report) = rig.attach("c.pdf", pdf(&["One", "Two"])).await;
    for invokes in [3, 0] {
        rig.local.probe.take_counts();
        let fitted = rig.services.fit_image(&image, limits).await.unwrap().unwrap();
        assert!(rig.local.blobs.get(&fitted.blob).await.unwrap().is_some());
        assert!(rig.services.fit_image(&broken, limits).await.unwrap().is_err());
        assert_eq!(rig.services.check_pdf(&report).await.unwrap(), Ok(2));
        assert_eq!(rig.local.probe.take_counts().of("Invoke"), invokes);
    }
}

#[tokio::test]
async fn a_provider_gets_to_try_a_file_that_only_our_parsers_may_be_unable_to_read() {
    let (rig, limits) = (rig(), ImageLimits { max_bytes: 100, max_side_px: 100 });
    let (path, image) = rig.attach("a.png", &b"\x89PNG\r\n\x1a\nrubbish"[..]).await;
    let passed_on = rig.services.fit_image(&image, limits).await.unwrap().unwrap();
    assert_eq!((&*passed_on.media_type, passed_on.size_bytes), ("image/png", image.size_bytes));
    assert_has(failure(rig.read(&path).await), "damaged");
    let (_, report) = rig.attach("b.pdf", "%PDF-1.4\nrubbish").await;
    assert_eq!(rig.services.check_pdf(&report).await.unwrap(), Ok(0));
}

#[tokio::test]
async fn an_outage_is_not_remembered_as_a_files_fault() {
    let rig = rig();
    let (_, report) = rig.attach("c.pdf", pdf(&["One"])).await;
    rig.local
        .probe
        .set_hook(|call| if call.operation == "Invoke" { Fault::Before.into() } else { Verdict::default() });
    assert!(rig.services.check_pdf(&report).await.is_err());
    rig.local.probe.clear_hook();
    assert_eq!(rig.services.check_pdf(&report).await.unwrap(), Ok(1));
}

#[tokio::test]
async fn detaching_takes_a_moved_file_and_all_that_was_made_from_it() {
    let rig = rig();
    let (kept, _) = rig.attach("kept.txt", "kept").await;
    let puts = rig.watch_puts();
    let (report_path, report) = rig.attach("c.pdf", pdf(&["Costs fell in the second quarter"])).await;
    let (image_path, image) = rig.attach("a.bmp", bitmap(400, 8)).await;
    rig.sh(&format!("mv {report_path} moved.pdf")).await;
    for path in ["moved.pdf", &image_path] {
        rig.read(path).await.unwrap();
    }
    rig.services.check_pdf(&report).await.unwrap().unwrap();
    assert_eq!(rig.sizes(&puts).await.len(), 5);

    let files = [report, image];
    for _ in 0..2 {
        Toolkit::detach(&rig.services, &ana().workspace, &files).await.unwrap();
    }
    assert!(rig.services.check_pdf(&files[0]).await.unwrap().is_err());
    assert!(rig.sizes(&puts).await.is_empty());
    assert_eq!(rig.sh("find /workspace -type f").await, format!("{kept}\n"));
}
