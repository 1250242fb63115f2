fn main() -> std::process::ExitCode {
    threadline_delivery::lambda::serve(Default::default())
}
