use threadline_cli::{Prebuilt, Program};

/// The system's allocator takes an eighth of a local turn.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(prebuilt)]
const PREBUILT: Option<Prebuilt> = Some(Prebuilt(include_bytes!(env!("THREADLINE_FUNCTIONS_ZIP"))));
#[cfg(not(prebuilt))]
const PREBUILT: Option<Prebuilt> = None;

fn main() -> std::process::ExitCode {
    threadline_cli::run(Program {
        library_dir: env!("CARGO_MANIFEST_DIR"),
        extensions: None,
        prebuilt: PREBUILT,
    })
}
