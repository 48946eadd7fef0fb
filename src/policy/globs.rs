//! A rule's path pattern. `*` matches within one component, and a directory covers its descendants.

use std::borrow::Cow;
use std::path::Path;
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};

use super::error::RuleError;
use crate::os::files;

const WILDCARDS: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

pub(super) struct PathGlob {
    glob: Glob,
    /// The matcher is compiled lazily, because few of thousands of rules pass the `prefix` and `fragment`
    /// checks.
    matcher: OnceLock<GlobMatcher>,
    /// Every matching path starts with `prefix` and contains `fragment`.
    prefix: String,
    fragment: String,
    is_absolute: bool,
    is_restriction: bool,
    /// The first component, if this is the workspace-relative interpretation of an absolute glob.
    first_component: Option<String>,
}

impl PathGlob {
    /// Compiles `source`. If `is_restriction`, the paths to match must be in lower case.
    pub(super) fn new(source: &str, home: Option<&Path>, is_restriction: bool) -> Result<Self, RuleError> {
        let mut pattern = Cow::Borrowed(source);
        if source.starts_with("~/")
            && let Some(home) = home
            && let Some(path) =
                files::expand_home(source.as_ref(), globset::escape(&home.to_string_lossy()).as_ref())
        {
            pattern = Cow::Owned(path.to_string_lossy().into_owned());
        }
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        let pattern = if pattern == "." {
            "**".into()
        } else if is_restriction {
            pattern.to_lowercase()
        } else {
            pattern.to_owned()
        };
        let has_backslash_separator =
            pattern.split('\\').skip(1).any(|rest| !rest.starts_with(WILDCARDS) || rest.starts_with("**"));
        if pattern.is_empty()
            || pattern.starts_with('!')
            || pattern.contains("//")
            || has_backslash_separator
            || pattern.split('/').any(|component| component == ".." || component == ".")
        {
            return Err(RuleError::UnmatchableGlob { pattern: source.into() });
        }
        let glob = GlobBuilder::new(&pattern)
            .literal_separator(true)
            .build()
            .map_err(|error| RuleError::InvalidGlob { pattern: source.into(), source: error })?;
        let prefix = pattern.split(WILDCARDS).next().unwrap_or_default().to_owned();
        // Text inside brackets or braces is optional, and `**/` can match the empty string.
        let required_text = pattern.split(['[', '{', '\\']).next().unwrap_or_default();
        let fragment = required_text
            .split(['*', '?'])
            .skip(1)
            .map(|literal| literal.trim_matches('/'))
            .max_by_key(|literal| literal.len())
            .unwrap_or_default()
            .to_owned();
        let is_absolute = pattern.starts_with('/');
        Ok(Self {
            glob,
            matcher: OnceLock::new(),
            is_absolute,
            prefix,
            fragment,
            is_restriction,
            first_component: None,
        })
    }

    /// Compiles each possible meaning of `source`. In `.gitignore` syntax, a leading `/` means the workspace.
    pub(super) fn list_interpretations(
        source: &str,
        home: Option<&Path>,
        is_restriction: bool,
    ) -> Result<Vec<Self>, RuleError> {
        let mut interpretations = vec![Self::new(source, home, is_restriction)?];
        let Some(rest) = source.strip_prefix('/') else { return Ok(interpretations) };
        let root_entry = rest.split('/').next().unwrap_or_default();
        if is_restriction {
            let first_component = if root_entry.contains(WILDCARDS) { None } else { Some(root_entry.into()) };
            interpretations.push(Self { first_component, ..Self::new(rest, None, is_restriction)? });
        } else if root_entry != "**" && !root_entry.contains('{') && !Path::new("/").join(root_entry).exists()
        {
            return Err(RuleError::MissingRootEntry {
                relative_pattern: rest.into(),
                first_component: root_entry.into(),
            });
        }
        Ok(interpretations)
    }

    pub(super) fn is_absolute(&self) -> bool {
        self.is_absolute
    }

    pub(super) fn matches_path(&self, path: &str) -> bool {
        if !path.starts_with(&self.prefix) || !path.contains(&self.fragment) {
            return false;
        }
        let pattern = self.glob.glob();
        match pattern.strip_prefix(&self.prefix) {
            Some("") => path.len() == pattern.len() || path[pattern.len()..].starts_with('/'),
            Some("**") if self.prefix.is_empty() || self.prefix.ends_with('/') => true,
            _ => {
                let matcher = self.matcher.get_or_init(|| self.glob.compile_matcher());
                // An allow rule covers descendants only of a literal name such as `**/tests`; `src/*` covers
                // one level.
                let name = pattern.rsplit('/').next().filter(|name| !name.contains(WILDCARDS));
                let mut directories = Path::new(path)
                    .ancestors()
                    .skip(1)
                    .filter(|ancestor| name.map_or(self.is_restriction, |name| ancestor.ends_with(name)));
                matcher.is_match(path) || directories.any(|directory| matcher.is_match(directory))
            }
        }
    }

    /// Whether any descendant of `directory` could match.
    pub(super) fn can_match_below(&self, directory: &str, workspace: &Path) -> bool {
        let directory = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        let spans_components =
            self.glob.glob()[self.prefix.len()..].contains(['/', '{']) || self.glob.glob().ends_with("**");
        // A restriction on `/etc` must not affect the searches of a project that has no `etc`.
        (self.prefix.starts_with(&directory) || (directory.starts_with(&self.prefix) && spans_components))
            && self.first_component.as_ref().is_none_or(|root_entry| workspace.join(root_entry).exists())
    }
}
