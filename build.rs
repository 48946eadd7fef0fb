//! Stops a build for Windows with advice, in place of hundreds of errors about missing Unix calls.

// This needs no dependency to be built. `main` runs only after SQLite's C code has been.
#[cfg(windows)]
compile_error!("copilot-supervisor does not run on Windows. Build and run it inside WSL 2: `wsl --install`.");

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        println!("cargo::error=copilot-supervisor does not run on Windows. Build and run it inside WSL 2.");
    }
}
