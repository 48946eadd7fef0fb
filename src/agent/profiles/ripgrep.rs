//! Prevents an agent's ripgrep from reading secret files.

use crate::os::files;
use crate::secrets::secret_files;

/// Builds a ripgrep configuration that preprocesses each secret file with `true`, which prints nothing.
/// Unlike an exclusion, this also applies when a search names the file or specifies a glob.
pub(crate) fn build_config() -> String {
    let true_program = files::find_program("true", "/usr/bin:/bin".as_ref()).unwrap_or("/bin/true".into());
    let globs = secret_files::list_globs().map(|glob| format!("--pre-glob={glob}\n"));
    std::iter::once(format!("--pre={}\n", true_program.display())).chain(globs).collect()
}
