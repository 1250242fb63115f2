fn main() -> std::process::ExitCode {
    threadline_cli::run(threadline_cli::Program { library_dir: env!("CARGO_MANIFEST_DIR"), extensions: None })
}
