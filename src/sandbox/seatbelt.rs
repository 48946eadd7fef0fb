//! The Seatbelt back end, which uses macOS's `sandbox-exec`. It is untested on macOS.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::{Layer, PathAccess};

pub(super) const PROGRAM: &str = "/usr/bin/sandbox-exec";

const BASE_PROFILE: &str =
    r#"(version 1)(allow default)(deny file-write*)(allow file-write* (subpath "/dev"))"#;
/// Matches the parent of `DARWIN_USER_TEMP_DIR` (`T`) and `DARWIN_USER_CACHE_DIR` (`C`).
const USER_DIRECTORY_PATTERN: &str = "^/private/var/folders/[^/]+/[^/]+/";
/// Path prefixes that Apple's tools write in that directory regardless of `TMPDIR`. `/usr/bin/git` and `cc`
/// run through xcrun. The rest of `T` holds other programs' temporary files, and stays read-only.
const DEVELOPER_TOOL_PATTERNS: [&str; 6] = [
    "T/xcrun_db",
    "T/TemporaryItems",
    "C/xcrun_db",
    "C/clang",
    "C/org[.]llvm[.]clang",
    "C/com[.]apple[.]DeveloperTools",
];

/// Builds the prefix. Later rules take precedence. Paths are parameters, so they are not parsed as syntax.
pub(super) fn build_command_prefix(layers: &[Layer<'_>]) -> Vec<OsString> {
    let mut profile = String::from(BASE_PROFILE);
    for pattern in DEVELOPER_TOOL_PATTERNS {
        profile += &format!("(allow file-write* (regex #\"{USER_DIRECTORY_PATTERN}{pattern}\"))");
    }
    let mut argv = vec![OsString::from(PROGRAM)];
    for (index, Layer { path, access }) in layers.iter().enumerate() {
        let rules: &[&str] = match access {
            // Programs read the metadata of ancestor directories, so only contents are hidden.
            PathAccess::Hidden => &["deny file-read-data file-write*"],
            PathAccess::Writable => &["allow file-read-data file-write*"],
            PathAccess::Readable | PathAccess::Protected | PathAccess::ReplacedBy(_) => {
                &["allow file-read-data", "deny file-write*"]
            }
        };
        profile.extend(rules.iter().map(|rule| format!("({rule} (subpath (param \"P{index}\")))")));
        argv.extend(build_parameter_arguments(&format!("P{index}"), path));
    }
    for (index, directory) in list_unmovable_directories(layers).into_iter().enumerate() {
        profile += &format!("(deny file-write-unlink (literal (param \"D{index}\")))");
        argv.extend(build_parameter_arguments(&format!("D{index}"), directory));
    }
    argv.extend(["-p".into(), profile.into(), "--".into()]);
    argv
}

fn build_parameter_arguments(name: &str, path: &Path) -> [OsString; 2] {
    let mut definition = OsString::from(format!("{name}="));
    definition.push(path);
    ["-D".into(), definition]
}

/// Lists the writable ancestors of restricted paths. Rules match paths, not inodes, so renaming such
/// an ancestor, like `.git`, would move its contents out of the rules.
fn list_unmovable_directories<'a>(layers: &[Layer<'a>]) -> BTreeSet<&'a Path> {
    layers
        .iter()
        .filter(|layer| layer.access != PathAccess::Writable)
        .flat_map(|layer| layer.path.ancestors().skip(1))
        .filter(|ancestor| super::find_path_access(layers, ancestor) == PathAccess::Writable)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::SandboxPolicy;

    #[test]
    fn profile_orders_outer_paths_first_as_parameters() {
        let policy = SandboxPolicy {
            writable: vec!["/w/a\")".into()],
            hidden: vec!["/w".into()],
            ..SandboxPolicy::default()
        };
        let argv = build_command_prefix(&crate::sandbox::build_layers(&policy));
        assert_eq!(argv[1..5], ["-D", "P0=/w", "-D", "P1=/w/a\")"]);
        let rules = "(deny file-read-data file-write* (subpath (param \"P0\")))(allow file-read-data file-write* (subpath (param \"P1\")))";
        assert!(argv[6].to_str().unwrap().ends_with(rules));
    }

    fn build_arguments(policy: &SandboxPolicy) -> Vec<String> {
        let arguments = build_command_prefix(&crate::sandbox::build_layers(policy));
        arguments.into_iter().map(|argument| argument.into_string().unwrap()).collect()
    }

    #[test]
    fn profile_denies_renaming_writable_ancestors_of_protected_paths() {
        let arguments = build_arguments(&SandboxPolicy {
            writable: vec!["/w/project".into(), "/w/project/.git".into(), "/w/cache".into()],
            protected: vec!["/w/project/.git/modules/library/hooks".into()],
            hidden: vec!["/home/.ssh".into()],
            ..SandboxPolicy::default()
        });
        let definitions: Vec<_> = arguments.iter().filter(|argument| argument.starts_with('D')).collect();
        let expected = [
            "D0=/w/project",
            "D1=/w/project/.git",
            "D2=/w/project/.git/modules",
            "D3=/w/project/.git/modules/library",
        ];
        assert_eq!(definitions, expected);
        let rules: String =
            (0..4).map(|index| format!(r#"(deny file-write-unlink (literal (param "D{index}")))"#)).collect();
        assert!(arguments[arguments.len() - 2].ends_with(&rules), "{arguments:?}");
    }

    #[test]
    fn profile_allows_xcrun_cache_before_session_rules() {
        let arguments =
            build_arguments(&SandboxPolicy { hidden: vec!["/state".into()], ..SandboxPolicy::default() });
        let profile = &arguments[arguments.len() - 2];
        let rule = r##"(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db"))"##;
        let offsets = ["(deny file-write*)", rule, "P0"].map(|text| profile.find(text).expect(text));
        assert!(offsets.is_sorted(), "{profile}");
    }
}
