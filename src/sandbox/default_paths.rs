//! The paths in a user's home directory that every sandbox makes writable or hides.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::os::files;

/// Paths that share a base directory.
struct PathGroup {
    /// The environment variable that can override the base directory.
    variable: Option<&'static str>,
    /// The default base directory, relative to the home directory.
    default_directory: &'static str,
    entries: &'static [&'static str],
}

/// The writable build caches, which contain no tool configuration and no executables on `PATH`.
const CACHES: &[PathGroup] = &[
    PathGroup {
        variable: Some("CARGO_HOME"),
        default_directory: ".cargo",
        entries: &["registry", "git", ".package-cache", ".package-cache-mutate", ".global-cache"],
    },
    PathGroup { variable: None, default_directory: ".npm", entries: &["_cacache", "_logs"] },
    PathGroup {
        variable: Some("XDG_CACHE_HOME"),
        default_directory: ".cache",
        entries: &["pip", "uv", "go-build", "yarn", "pnpm", "sccache", "ccache"],
    },
    PathGroup {
        variable: Some("XDG_DATA_HOME"),
        default_directory: ".local/share",
        entries: &["pnpm/store"],
    },
    PathGroup {
        variable: None,
        default_directory: "Library/Caches",
        entries: &["pip", "go-build", "Yarn", "pnpm"],
    },
    PathGroup { variable: Some("GOPATH"), default_directory: "go", entries: &["pkg/mod", "pkg/sumdb"] },
    PathGroup {
        variable: Some("GRADLE_USER_HOME"),
        default_directory: ".gradle",
        entries: &["caches", "daemon", "native", ".tmp"],
    },
    PathGroup { variable: None, default_directory: ".m2", entries: &["repository"] },
    PathGroup { variable: None, default_directory: ".nuget", entries: &["packages"] },
];
/// Environment variables whose value is the path of a cache.
const CACHE_VARIABLES: [&str; 3] = ["CARGO_TARGET_DIR", "GOCACHE", "GOMODCACHE"];
/// These caches are created if their base directory exists, because a tool cannot create them in the sandbox.
const CREATED_CACHE_NAMES: [&str; 5] = ["registry", "git", "_cacache", "_logs", "repository"];

const CREDENTIALS: &[PathGroup] = &[
    PathGroup {
        variable: None,
        default_directory: "",
        entries: &[
            ".ssh",
            ".aws",
            ".gnupg",
            ".azure",
            ".kube",
            ".docker",
            ".password-store",
            ".netrc",
            ".npmrc",
            ".pypirc",
            ".pgpass",
            ".git-credentials",
            ".vault-token",
            ".claude/.credentials.json",
            ".codex/auth.json",
        ],
    },
    PathGroup {
        variable: Some("XDG_CONFIG_HOME"),
        default_directory: ".config",
        entries: &["gh", "gcloud", "github-copilot", "op", "git/credentials"],
    },
    PathGroup { variable: Some("XDG_DATA_HOME"), default_directory: ".local/share", entries: &["keyrings"] },
    PathGroup {
        variable: Some("CARGO_HOME"),
        default_directory: ".cargo",
        entries: &["credentials", "credentials.toml"],
    },
    PathGroup { variable: Some("GH_CONFIG_DIR"), default_directory: ".config/gh", entries: &["."] },
];

const BROWSER_PROFILES: &[PathGroup] = &[
    PathGroup {
        variable: Some("XDG_CONFIG_HOME"),
        default_directory: ".config",
        entries: &[
            "google-chrome",
            "google-chrome-beta",
            "google-chrome-unstable",
            "chromium",
            "BraveSoftware",
            "microsoft-edge",
            "vivaldi",
            "opera",
            "mozilla",
        ],
    },
    PathGroup { variable: None, default_directory: "", entries: &[".mozilla", ".librewolf"] },
    PathGroup {
        variable: None,
        default_directory: "snap",
        entries: &["firefox/common/.mozilla", "chromium/common/chromium"],
    },
    PathGroup {
        variable: None,
        default_directory: ".var/app",
        entries: &[
            "org.mozilla.firefox",
            "com.google.Chrome",
            "org.chromium.Chromium",
            "com.brave.Browser",
            "com.microsoft.Edge",
        ],
    },
    PathGroup {
        variable: None,
        default_directory: "Library",
        entries: &["Cookies", "Safari", "Containers/com.apple.Safari"],
    },
    PathGroup {
        variable: None,
        default_directory: "Library/Application Support",
        entries: &[
            "Google/Chrome",
            "Google/Chrome Beta",
            "Google/Chrome Dev",
            "Google/Chrome Canary",
            "Chromium",
            "Firefox",
            "BraveSoftware",
            "Microsoft Edge",
            "Arc",
            "Vivaldi",
            "com.operasoftware.Opera",
        ],
    },
];

fn read_path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Lists the existing build caches, except any that contains `home_directory` or a directory on `PATH`.
pub(crate) fn list_build_caches(home_directory: &Path) -> Vec<PathBuf> {
    let mut caches = Vec::new();
    for group in CACHES {
        let base_directory = group
            .variable
            .and_then(read_path_variable)
            .unwrap_or_else(|| home_directory.join(group.default_directory));
        for name in group.entries {
            let cache = base_directory.join(name);
            if CREATED_CACHE_NAMES.contains(name)
                && let Err(error) = fs::create_dir(&cache)
                && !matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound)
            {
                tracing::debug!("cannot create the build cache {}: {error}", cache.display());
            }
            caches.push(cache);
        }
    }
    caches.extend(CACHE_VARIABLES.into_iter().filter_map(read_path_variable));

    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut protected_directories: Vec<PathBuf> =
        std::env::split_paths(&search_path).filter_map(|directory| directory.canonicalize().ok()).collect();
    protected_directories.push(home_directory.into());
    caches
        .iter()
        .filter_map(|cache| cache.canonicalize().ok())
        .filter(|cache| !protected_directories.iter().any(|directory| directory.starts_with(cache)))
        .collect()
}

/// Lists the resolved paths of credentials and browser profiles, including nonexistent paths.
pub(crate) fn list_credential_paths(home_directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for group in CREDENTIALS.iter().chain(BROWSER_PROFILES) {
        // The default directory can still contain credentials, stored by a process that lacked the variable.
        let mut base_directories = vec![home_directory.join(group.default_directory)];
        base_directories.extend(group.variable.and_then(read_path_variable));
        for directory in base_directories {
            paths.extend(
                group.entries.iter().filter_map(|name| files::resolve_path(&directory.join(name)).ok()),
            );
        }
    }
    paths
}
