//! Translates the rules of an enclosing directory's configuration for a project root below it.

use std::collections::BTreeSet;
use std::path::Path;

use globset::GlobBuilder;

use crate::policy::Rule;

/// Rewrites the relative globs of `rule`, which start at `ancestor`, to match the same files from `project_root`.
pub(crate) fn rebase_rule(rule: &mut Rule, ancestor: &Path, project_root: &Path) {
    let relative_root = project_root.strip_prefix(ancestor).unwrap_or(project_root);
    let ancestor = globset::escape(&ancestor.to_string_lossy());
    let mut paths = BTreeSet::new();
    for glob in std::mem::take(&mut rule.paths) {
        // In a restriction, a leading `/` means both the file system's root and the configuration's directory.
        if glob.starts_with(['/', '~']) {
            paths.insert(glob.clone());
        }
        let relative_glob = match glob.trim_start_matches("./").trim_matches('/') {
            _ if glob.starts_with("~/") => continue,
            "" | "." => "**",
            relative_glob => relative_glob,
        };
        // The absolute glob covers files outside the project root. Relative globs also cover staged copies.
        paths.insert(format!("{ancestor}/{relative_glob}"));
        for alternative in expand_braces(relative_glob) {
            paths.extend(list_remainders(&alternative, relative_root));
        }
    }
    if !paths.is_empty() {
        // The examples were checked against the globs as written.
        rule.examples.clear();
        rule.not_examples.clear();
    }
    rule.paths = paths.into_iter().collect();
}

/// Expands the brace groups that contain a `/`, so that the glob can be split into components.
fn expand_braces(glob: &str) -> Vec<String> {
    let mut depth = 0_usize;
    let mut delimiters = Vec::new();
    for (index, character) in glob.char_indices() {
        match character {
            '{' => depth += 1,
            '}' | ',' => {}
            _ => continue,
        }
        if depth == 1 {
            delimiters.push(index);
        }
        if character != '}' || depth == 0 {
            continue;
        }
        depth -= 1;
        if depth == 0 && glob[delimiters[0]..index].contains('/') {
            let (prefix, suffix) = (&glob[..delimiters[0]], &glob[index + 1..]);
            let alternatives = delimiters.array_windows().map(|[start, end]| &glob[start + 1..*end]);
            return alternatives.flat_map(|text| expand_braces(&format!("{prefix}{text}{suffix}"))).collect();
        }
        if depth == 0 {
            delimiters.clear();
        }
    }
    vec![glob.into()]
}

/// Lists the possible suffixes of `glob` after matching the components of `directory`.
fn list_remainders(glob: &str, directory: &Path) -> Vec<String> {
    let components: Vec<&str> = glob.split('/').filter(|component| !component.is_empty()).collect();
    let mut indexes = BTreeSet::from([0]);
    for name in directory {
        let mut next_indexes = BTreeSet::new();
        while let Some(index) = indexes.pop_first() {
            match components.get(index) {
                // A glob that matches a directory covers its descendants.
                None => return vec![".".into()],
                Some(&"**") => {
                    next_indexes.insert(index);
                    indexes.insert(index + 1);
                }
                Some(component) if is_match(component, name.as_ref()) => {
                    next_indexes.insert(index + 1);
                }
                Some(_) => {}
            }
        }
        indexes = next_indexes;
    }
    // `./` keeps a remainder that starts with `~` relative.
    indexes
        .into_iter()
        .map(|index| format!("./{}", components[index..].join("/")))
        .map(fill_empty_glob)
        .collect()
}

fn fill_empty_glob(glob: String) -> String {
    if glob == "./" { ".".into() } else { glob }
}

/// Treats a `component` that is not a valid glob as a match, which can only broaden a restriction.
fn is_match(component: &str, name: &Path) -> bool {
    let glob = GlobBuilder::new(component).case_insensitive(true).build();
    glob.map_or(true, |glob| glob.compile_matcher().is_match(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rebased_globs_match_the_same_files() {
        for (glob, expected) in [
            ("src/app/keys/**", &["./keys/**"][..]),
            ("./SRC/*/keys", &["./keys"]),
            ("src", &["."]),
            ("src/app/", &["."]),
            ("src/**", &["."]),
            ("**/*.lock", &["./**/*.lock"]),
            ("**/app/a", &["./**/app/a", "./a"]),
            ("{src/app,docs}/{a,b}", &["./{a,b}"]),
            ("*.lock", &[]),
            ("docs/**", &[]),
            ("/src/app/a", &["./a"]),
        ] {
            let mut rule = Rule { paths: vec![glob.into()], ..Rule::default() };
            rebase_rule(&mut rule, "/repo".as_ref(), "/repo/src/app".as_ref());
            let (absolute, relative): (Vec<_>, Vec<_>) =
                rule.paths.iter().partition(|path| path.starts_with('/'));
            assert_eq!(relative, expected, "{glob}");
            assert!(absolute.iter().any(|path| path.starts_with("/repo/")), "{glob}");
        }
    }
}
