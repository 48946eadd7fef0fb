//! Checks the module boundaries of `docs/architecture.md` against the source text.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each entry is a module and the modules that it may import. Entries may only name earlier entries.
type AllowedEdges = &'static [(&'static str, &'static [&'static str])];

const CRATE_EDGES: AllowedEdges = &[
    ("os", &[]),
    ("text", &[]),
    ("api", &["text"]),
    ("fixture", &["api", "os"]),
    ("gate", &["api", "text"]),
    ("routing", &["api", "text"]),
    ("sandbox", &["api", "os", "text"]),
    ("secrets", &["api", "text"]),
    ("policy", &["api", "gate", "os", "secrets", "text"]),
    ("workspace", &["api", "gate", "os", "secrets", "text"]),
    ("config", &["api", "gate", "os", "policy", "sandbox", "text"]),
    ("agent", &["api", "config", "gate", "os", "policy", "sandbox", "secrets", "text"]),
    ("store", &["api", "config", "gate", "os", "text"]),
    ("helper", &["agent", "os", "sandbox"]),
    (
        "supervisor",
        &[
            "agent",
            "api",
            "config",
            "gate",
            "os",
            "policy",
            "routing",
            "sandbox",
            "secrets",
            "store",
            "text",
            "workspace",
        ],
    ),
    ("console", &["api", "supervisor", "text"]),
    ("workflow", &["api", "gate", "os", "routing", "secrets", "supervisor", "text", "workspace"]),
    ("mcp", &["api", "os", "routing", "supervisor", "text", "workflow"]),
    (
        "setup",
        &[
            "agent",
            "api",
            "config",
            "fixture",
            "os",
            "policy",
            "sandbox",
            "secrets",
            "store",
            "supervisor",
            "text",
            "workflow",
        ],
    ),
    (
        "cli",
        &[
            "agent",
            "api",
            "config",
            "console",
            "fixture",
            "gate",
            "helper",
            "mcp",
            "os",
            "policy",
            "secrets",
            "setup",
            "store",
            "supervisor",
            "text",
            "workflow",
        ],
    ),
];
const AGENT_EDGES: AllowedEdges = &[
    ("base", &[]),
    ("acp", &["base"]),
    ("session_socket", &["acp", "base"]),
    ("profiles", &["acp", "base", "session_socket"]),
    ("catalog", &["base", "profiles"]),
];
const SUPERVISOR_EDGES: AllowedEdges = &[
    ("async_support", &[]),
    ("cleanup_scheduler", &[]),
    ("task", &[]),
    ("types", &[]),
    ("caller_identity", &["async_support"]),
    ("ipc", &["types"]),
    ("context", &["caller_identity"]),
    ("hooks", &["async_support", "context"]),
    (
        "event_loop",
        &["async_support", "caller_identity", "cleanup_scheduler", "context", "hooks", "task", "types"],
    ),
    ("services", &["cleanup_scheduler", "context", "event_loop"]),
    ("changes", &["async_support", "caller_identity", "context", "event_loop", "services"]),
    ("sessions", &["async_support", "context", "event_loop", "services"]),
    ("jobs", &["async_support", "caller_identity", "event_loop", "ipc", "services", "sessions", "types"]),
    ("retention", &["async_support", "context", "event_loop", "ipc", "services", "sessions"]),
    (
        "control_server",
        &["async_support", "caller_identity", "event_loop", "ipc", "jobs", "retention", "services", "types"],
    ),
    ("history", &["async_support", "context", "event_loop", "jobs", "services"]),
    (
        "start",
        &[
            "async_support",
            "context",
            "control_server",
            "event_loop",
            "hooks",
            "services",
            "sessions",
            "task",
        ],
    ),
    (
        "handle",
        &[
            "async_support",
            "caller_identity",
            "changes",
            "cleanup_scheduler",
            "context",
            "control_server",
            "event_loop",
            "history",
            "hooks",
            "ipc",
            "jobs",
            "retention",
            "services",
            "sessions",
            "start",
            "task",
            "types",
        ],
    ),
    (
        "group",
        &[
            "async_support",
            "context",
            "control_server",
            "event_loop",
            "handle",
            "retention",
            "services",
            "sessions",
            "task",
        ],
    ),
];

/// The entry name for a module's `mod.rs`, and for sibling files that have no entry.
const BASE_MODULE: &str = "base";
const MAX_IMPL_FILE_COUNT: usize = 4;

struct SourceFile {
    path: PathBuf,
    /// The module's path from the crate root.
    module: Vec<String>,
    /// The source text without comments and unit tests.
    code: String,
}

fn read_source_files() -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in ignore::Walk::new(&root) {
        let path = entry.unwrap().into_path().strip_prefix(&root).unwrap().to_owned();
        let Some(stem) = path.to_str().unwrap().strip_suffix(".rs") else { continue };
        let module: Vec<String> = stem.trim_suffix("/mod").split('/').map(Into::into).collect();
        if !stem.contains('/') || module.iter().any(|name| name == "tests" || name == "fuzzing") {
            continue;
        }
        let text = fs::read_to_string(root.join(&path)).unwrap();
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        files.push(SourceFile { path, module, code });
    }
    assert!(files.len() > 100);
    files
}

/// Expands the path or use tree at the start of `text`. Returns its paths and the remaining text.
fn parse_use_tree(text: &str) -> (Vec<Vec<String>>, &str) {
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut paths = Vec::new();
        while !rest.trim_start().starts_with('}') {
            let (item_paths, after_item) = parse_use_tree(rest.trim_start());
            paths.extend(item_paths);
            rest = after_item[after_item.find([',', '}']).unwrap()..].trim_prefix(',');
        }
        return (paths, &rest.trim_start()[1..]);
    }
    let length = text.find(|character: char| !character.is_alphanumeric() && character != '_');
    let (name, rest) = text.split_at(length.unwrap_or(text.len()));
    let Some(rest) = rest.strip_prefix("::") else { return (vec![vec![name.into()]], rest) };
    let (mut paths, rest) = parse_use_tree(rest);
    for path in &mut paths {
        path.insert(0, name.into());
    }
    (paths, rest)
}

/// Lists the paths that start with `crate` or `super`, as paths from the crate root.
fn list_imported_paths(file: &SourceFile) -> Vec<Vec<String>> {
    let mut imported_paths = Vec::new();
    for (offset, _) in file.code.match_indices("crate::").chain(file.code.match_indices("super::")) {
        if file.code[..offset].ends_with("::") {
            continue;
        }
        for path in parse_use_tree(&file.code[offset..]).0 {
            let mut absolute_path = file.module.clone();
            for segment in path {
                match segment.as_str() {
                    "crate" => absolute_path.clear(),
                    "super" => _ = absolute_path.pop(),
                    _ => absolute_path.push(segment),
                }
            }
            imported_paths.push(absolute_path);
        }
    }
    imported_paths
}

/// Maps each name that `file` imports from one of its child modules to that child.
fn list_reexports(file: &SourceFile) -> BTreeMap<String, String> {
    let mut owners = BTreeMap::new();
    for (offset, keyword) in file.code.match_indices("use ") {
        for path in parse_use_tree(&file.code[offset + keyword.len()..]).0 {
            if file.code.contains(&format!("mod {};", path[0])) {
                owners.insert(path[path.len() - 1].clone(), path[0].clone());
            }
        }
    }
    owners
}

/// Asserts that the children of the module `parent` import each other exactly as `allowed_edges` specifies.
fn assert_import_edges(parent: &[String], allowed_edges: AllowedEdges) {
    let mut expected = BTreeSet::new();
    for (index, (module, imports)) in allowed_edges.iter().enumerate() {
        for import in *imports {
            assert!(
                allowed_edges[..index].iter().any(|(name, _)| name == import),
                "cycle: {module} -> {import}"
            );
            expected.insert((module.to_string(), import.to_string()));
        }
    }
    let files = read_source_files();
    let reexports = files.iter().find(|file| file.module == parent).map_or_default(list_reexports);
    let find_child = |path: &[String]| {
        let name = path.strip_prefix(parent)?.first()?;
        let name = reexports.get(name).unwrap_or(name);
        let has_entry = parent.is_empty() || allowed_edges.iter().any(|(module, _)| module == name);
        Some(if has_entry { name.clone() } else { BASE_MODULE.into() })
    };
    let mut actual = BTreeMap::new();
    for file in &files {
        let Some(importer) = find_child(&file.module) else { continue };
        for imported in list_imported_paths(file).iter().filter_map(|path| find_child(path)) {
            if imported != importer {
                actual.insert((importer.clone(), imported), &file.path);
            }
        }
    }
    let forbidden: Vec<_> = actual.iter().filter(|(edge, _)| !expected.contains(edge)).collect();
    assert!(forbidden.is_empty(), "imports that are not allowed: {forbidden:?}");
    let unused: Vec<_> = expected.iter().filter(|edge| !actual.contains_key(edge)).collect();
    assert!(unused.is_empty(), "allowed imports that are unused: {unused:?}");
}

#[test]
fn top_level_modules_import_only_allowed_modules() {
    assert_import_edges(&[], CRATE_EDGES);
}

#[test]
fn agent_submodules_import_only_allowed_modules() {
    assert_import_edges(&["agent".into()], AGENT_EDGES);
}

#[test]
fn supervisor_submodules_import_only_allowed_modules() {
    assert_import_edges(&["supervisor".into()], SUPERVISOR_EDGES);
}

#[test]
fn supervisor_types_are_implemented_in_few_files() {
    let mut files_by_type: BTreeMap<String, BTreeSet<PathBuf>> = BTreeMap::new();
    for file in read_source_files().into_iter().filter(|file| file.module[0] == "supervisor") {
        for header in file.code.lines().filter(|line| line.starts_with("impl")) {
            let implemented_type = header.split(" {").next().unwrap().rsplit(' ').next().unwrap();
            let name = implemented_type.split('<').next().unwrap();
            files_by_type.entry(name.into()).or_default().insert(file.path.clone());
        }
    }
    assert!(files_by_type.contains_key("Supervisor"));
    files_by_type.retain(|_, files| files.len() > MAX_IMPL_FILE_COUNT);
    assert!(files_by_type.is_empty(), "{files_by_type:?}");
}

#[test]
fn each_protocol_library_has_one_importing_module() {
    for file in read_source_files() {
        for (library, owner) in
            [("rmcp::", "mcp"), ("rusqlite::", "store"), ("agent_client_protocol::", "agent")]
        {
            assert!(
                file.module[0] == owner || !file.code.contains(library),
                "{:?} uses {library}",
                file.path
            );
        }
    }
}

#[test]
fn pure_modules_perform_no_io() {
    for file in read_source_files() {
        if ["api", "gate", "secrets", "text"].contains(&file.module[0].as_str()) {
            for io_module in ["std::fs", "std::process", "std::net", "tokio::"] {
                assert!(!file.code.contains(io_module), "{:?} uses {io_module}", file.path);
            }
        }
    }
}
