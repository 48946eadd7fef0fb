//! Expands references to environment variables: `${NAME}` and `${NAME:-default}`. `$${` is a literal `${`.

/// The messages never quote the template, which may contain a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ExpansionError {
    #[error(
        "has an invalid variable reference; expected `${{NAME}}`, `${{NAME:-default}}`, or `$${{` for a literal"
    )]
    InvalidReference,
    #[error(
        "refers to the environment variable {0}, which is unset or empty; set it in the supervisor's environment"
    )]
    Unset(String),
}

pub(crate) fn is_valid_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

pub(crate) fn expand_references(
    template: &str,
    mut find_value: impl FnMut(&str) -> Option<String>,
) -> Result<String, ExpansionError> {
    let mut expanded = String::new();
    let mut remainder = template;
    while let Some((prefix, suffix)) = remainder.split_once("${") {
        expanded += prefix;
        if prefix.ends_with('$') {
            expanded.push('{');
            remainder = suffix;
            continue;
        }
        let (reference, suffix) = suffix.split_once('}').ok_or(ExpansionError::InvalidReference)?;
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        if !is_valid_name(name) || reference.contains("${") {
            return Err(ExpansionError::InvalidReference);
        }
        let value = find_value(name).or(default.map(String::from));
        expanded += &value.ok_or_else(|| ExpansionError::Unset(name.into()))?;
        remainder = suffix;
    }
    Ok(expanded + remainder)
}

/// Returns the names of the variables that `template` refers to.
pub(crate) fn list_references(template: &str) -> Result<Vec<String>, ExpansionError> {
    let mut names = Vec::new();
    expand_references(template, |name| {
        names.push(name.into());
        Some(String::new())
    })?;
    Ok(names)
}

pub(crate) fn escape_literal(text: &str) -> String {
    text.replace("${", "$${")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(template: &str) -> Result<String, ExpansionError> {
        expand_references(template, |name| (name == "SET").then(|| "${VALUE}".into()))
    }

    #[test]
    fn expansion_substitutes_values_and_defaults_once() {
        assert_eq!(expand("$1 ${SET} ${SET:-a} ${UNSET:-b}${UNSET:-}").unwrap(), "$1 ${VALUE} ${VALUE} b");
    }

    #[test]
    fn expansion_preserves_escaped_literals() {
        for literal in ["${SET}", "$${SET}", "a${", "$$"] {
            assert_eq!(expand(&escape_literal(literal)).unwrap(), literal);
        }
    }

    #[test]
    fn expansion_rejects_invalid_and_unset_references() {
        for template in ["${", "${}", "${A B}", "${SET*}", "${env:SET}", "${A:-${SET}}"] {
            assert_eq!(expand(template), Err(ExpansionError::InvalidReference), "{template}");
        }
        assert_eq!(expand("${UNSET}"), Err(ExpansionError::Unset("UNSET".into())));
    }
}
