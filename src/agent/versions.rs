//! Rejects an agent that is older than the first version on which its safeguards were tested.

use semver::Version;

use crate::api::{Code, Result};

pub(super) struct VersionRequirement {
    /// The npm package that provides the agent.
    pub package: &'static str,
    pub min_version: Version,
}

impl VersionRequirement {
    /// Fails if `reported_version` is missing, is not a semantic version, or precedes `min_version`.
    pub(super) fn check_version(&self, reported_version: Option<&str>) -> Result<()> {
        let Self { package, min_version } = self;
        let reported_version = reported_version.unwrap_or("of unknown version");
        if Version::parse(reported_version).is_ok_and(|version| version.cmp_precedence(min_version).is_ge()) {
            return Ok(());
        }
        Err(Code::AgentUnavailable.error(format!(
            "{package} {reported_version} cannot be supervised: {min_version} or later is needed. Upgrade with `npm install -g {package}@latest`."
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_check_orders_prereleases_before_their_release() {
        let requirement = VersionRequirement { package: "agent", min_version: Version::new(1, 0, 89) };
        let is_accepted = |version| requirement.check_version(Some(version)).is_ok();
        assert_eq!(["1.0.89", "1.0.89+build", "1.0.90-0", "1.0.100"].map(is_accepted), [true; 4]);
        assert_eq!(["1.0.88", "1.0.89-5", "1.0", "unknown"].map(is_accepted), [false; 4]);
    }
}
