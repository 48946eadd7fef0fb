//! The `copilot-supervisor` program.

fn main() -> std::process::ExitCode {
    copilot_supervisor::internal::main()
}
