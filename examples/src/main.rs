fn main() -> std::process::ExitCode {
    threadline::cli(threadline_examples::app())
}
