fn main() -> std::process::ExitCode {
    threadline_turn::lambda::serve(Default::default())
}
