fn main() -> std::process::ExitCode {
    threadline_ingress::lambda::serve()
}
