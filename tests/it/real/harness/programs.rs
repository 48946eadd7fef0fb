//! Locates the real programs that `scripts/test-real` installs.

use std::path::{Path, PathBuf};

/// Returns the directories of the programs and of Node.js, in PATH order.
pub fn list_bin_directories() -> [PathBuf; 3] {
    [get_bin_directory(&get_copilot_prefix()), get_bin_directory("npm"), get_tool_path("node/bin")]
}

/// Returns the npm prefix in `.tools` whose Copilot is tested. `scripts/test-real` selects the prefix.
fn get_copilot_prefix() -> String {
    std::env::var("TEST_COPILOT_PREFIX").unwrap_or("npm".into())
}

fn get_bin_directory(prefix: &str) -> PathBuf {
    get_tool_path(prefix).join("node_modules/.bin")
}

pub fn get_tool_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools").join(path)
}

/// Returns the pinned program, ignoring the user's PATH.
pub fn find_pinned_program(name: &str) -> PathBuf {
    find_installed(&if name == "copilot" { get_copilot_prefix() } else { "npm".into() }, name)
}

/// Returns the program `name` of the npm prefix `.tools/PREFIX`.
pub fn find_installed(prefix: &str, name: &str) -> PathBuf {
    let program = get_bin_directory(prefix).join(name);
    assert!(program.exists(), "{} is missing: run scripts/test-real", program.display());
    program
}

/// Copilot unpacks over 200 MB on its first start, so all tests share one cache.
pub fn get_shared_cache_directory() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}
