//! Converts Claude Code's path patterns, which follow `.gitignore` with `//` for the root, to rule globs.

/// Returns the narrowest interpretation of `pattern`, or `None` if the glob would match more paths.
pub(super) fn convert_allow_pattern(pattern: &str, anchor: Option<&str>) -> Option<String> {
    let glob =
        resolve_anchored_pattern(pattern, anchor).unwrap_or_else(|| normalize_relative_pattern(pattern));
    // In Claude Code, braces are literal, and a final `/` matches only a directory.
    let is_equivalent =
        !glob.contains(['{', '}']) && !glob.contains("//") && ![".", "./", ""].contains(&glob.as_str());
    if !is_equivalent {
        return None;
    }
    Some(if glob.ends_with('/') { glob + "**" } else { glob })
}

/// Returns a glob for every possible interpretation of `pattern`.
pub(super) fn convert_restriction_pattern(pattern: &str, anchor: Option<&str>) -> Vec<String> {
    let mut globs = match resolve_anchored_pattern(pattern, anchor) {
        // `/etc/x` may denote an absolute path, and a restriction matches both interpretations.
        Some(glob) if anchor.is_some() && pattern.starts_with('/') && !pattern.starts_with("//") => {
            vec![glob, pattern.into()]
        }
        Some(glob) => vec![glob],
        None => {
            let glob = normalize_relative_pattern(pattern);
            let name = glob.trim_end_matches("/**").trim_end_matches('/');
            vec![if name.contains('/') || ["**", "."].contains(&name) { glob } else { format!("**/{glob}") }]
        }
    };
    let literal = globs
        .iter()
        .filter(|glob| glob.contains('{'))
        .map(|glob| glob.replace('{', "[{]").replace('}', "[}]"));
    globs.extend(literal.collect::<Vec<_>>());
    globs
}

fn resolve_anchored_pattern(pattern: &str, anchor: Option<&str>) -> Option<String> {
    if pattern.starts_with("~/") {
        return Some(pattern.into());
    }
    let rest = pattern.strip_prefix('/')?;
    Some(match anchor {
        _ if rest.starts_with('/') => rest.into(),
        Some(directory) => format!("{directory}/{rest}"),
        None => normalize_relative_pattern(&format!("./{rest}")),
    })
}

/// Strips a leading `./`, unless the rest would then start at the root or the home directory.
fn normalize_relative_pattern(pattern: &str) -> String {
    pattern.strip_prefix("./").filter(|rest| !rest.starts_with(['/', '~'])).unwrap_or(pattern).into()
}
