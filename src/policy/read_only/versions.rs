//! Commands that print a tool's version.

use crate::policy::PolicyContext;
use crate::policy::operations::Operation;

/// Programs, their version arguments, and the project files through which a version manager can download
/// or run a substitute program.
const VERSION_COMMANDS: [(&str, &str, &str); 7] = [
    ("ruby perl php git gcc g++ cc clang make cmake bash uv deno bun docker curl jq rg", "--version", ""),
    ("python python3 pip pip3", "--version -V", ""),
    ("node npm", "--version -v", ""),
    ("java javac", "--version -version", ""),
    ("cargo rustc", "--version -V", "rust-toolchain rust-toolchain.toml"),
    ("yarn pnpm", "--version -v", "package.json pnpm-workspace.yaml .yarnrc .yarnrc.yml"),
    ("go", "version", "go.mod go.work"),
];

/// Returns `None` unless `operation` only prints the version of a listed program.
pub(super) fn check_version_command(
    operation: &Operation,
    context: &PolicyContext,
) -> Option<Result<(), String>> {
    let [program, argument] = &operation.argv[..] else { return None };
    let contains = |list: &str, word: &str| list.split(' ').any(|entry| entry == word);
    let (_, _, selectors) = VERSION_COMMANDS
        .iter()
        .find(|(programs, arguments, _)| contains(programs, program) && contains(arguments, argument))?;
    let is_in_workspace = |directory: &&std::path::Path| directory.starts_with(&context.workspace);
    let has_file = |name: &str| {
        operation
            .working_directories
            .iter()
            .flat_map(|directory| directory.resolved_path.ancestors().take_while(is_in_workspace))
            .any(|directory| directory.join(name).exists())
    };
    // With `path:DIRECTORY` in this file, asdf runs any program from the project.
    if has_file(".tool-versions") {
        return Some(Err("may run a toolchain that `.tool-versions` selects.".into()));
    }
    for selector in selectors.split_whitespace() {
        if operation.follows_write || has_file(selector) {
            return Some(Err(format!("may run a toolchain that `{selector}` selects.")));
        }
    }
    Some(Ok(()))
}
