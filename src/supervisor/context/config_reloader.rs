//! Provides the active configuration. The user's file is read once. The project's files and the trust record
//! are checked for changes on every request.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::Directories;
use crate::agent::{AgentCatalog, FIXTURE_AGENT_NAME};
use crate::api::{Code, Result, limits};
use crate::config::{Config, ConfigSource, PROJECT_FILE, rebase_rule};
use crate::os::files;
use crate::policy::{Policy, PolicyContext, Preset, Rule, RuleAction, RuleSet};
use crate::secrets::secret_files;
use crate::supervisor::caller_identity::require_human;
use crate::{routing, text};

const TRUST_FILE: &str = "trusted";

/// Rebuilds the [`ConfigSnapshot`] whenever one of its files changes.
pub struct ConfigReloader {
    base: BaseConfig,
    cache: Mutex<CachedSnapshot>,
}

struct CachedSnapshot {
    /// The digests of the project's files and of the trust file from which `result` was built.
    digests: FileDigests,
    result: Result<Arc<ConfigSnapshot>>,
}

type FileDigests = Vec<Option<[u8; 32]>>;

/// The part of the configuration that is never reloaded.
#[derive(Clone)]
pub(super) struct BaseConfig {
    pub user_config: Config,
    pub directories: Directories,
    pub policy_context: PolicyContext,
    pub asks_human: bool,
    /// The agents that project files defined at start-up.
    pub initial_agents: Vec<String>,
}

/// The configuration and the policy for one version of the project's files.
#[doc(hidden)]
pub struct ConfigSnapshot {
    pub policy: Policy,
    pub(crate) config: Config,
    pub project: Option<ProjectFile>,
    pub(crate) guidance: String,
    /// The `ask`, `human` and `deny` rules of the project's file and of the enclosing files.
    restrictions: Vec<Rule>,
    /// The agents that the project's file and the enclosing files define, which `restrictions` may name.
    project_agents: Vec<String>,
}

/// The trust state of the project's configuration file.
pub struct ProjectFile {
    pub digest: String,
    pub is_trusted: bool,
    /// Descriptions of the settings that take effect only after `trust`.
    pub settings_requiring_trust: Vec<String>,
    has_user_only_tables: bool,
    agents: Vec<String>,
    has_servers: bool,
}

impl ConfigReloader {
    pub(super) fn load_config(mut base: BaseConfig) -> Result<Self> {
        let digests = base.compute_digests();
        let initial_snapshot = Arc::new(base.build_snapshot()?);
        // An approved command, such as a checkout, must not be able to remove these restrictions.
        base.user_config.rules.extend(initial_snapshot.restrictions.clone());
        base.initial_agents = initial_snapshot.project_agents.clone();
        Ok(Self { base, cache: Mutex::new(CachedSnapshot { digests, result: Ok(initial_snapshot) }) })
    }

    /// Returns the active snapshot, or an error if a project file is invalid. Performs blocking file I/O.
    pub fn load_snapshot(&self) -> Result<Arc<ConfigSnapshot>> {
        let mut cache = self.cache.lock().expect("the mutex is not poisoned");
        let digests = self.base.compute_digests();
        if cache.digests != digests {
            *cache = CachedSnapshot { digests, result: self.base.build_snapshot().map(Arc::new) };
        }
        cache.result.clone()
    }

    /// Builds the policy that would apply if `candidate` were the user's configuration file.
    pub fn build_candidate_policy(&self, candidate: &Path) -> Result<Policy> {
        let user_config = ConfigSource::read_file(candidate)?.parse_config(
            &AgentCatalog::BUILT_IN,
            candidate.parent().unwrap_or(Path::new("")),
            &self.base.directories.user.home,
        )?;
        let mut policy_context = self.base.policy_context.clone();
        policy_context.allowed_secret_files =
            self.base.directories.resolve_paths(&user_config.allowed_secret_files);
        Ok(BaseConfig { user_config, policy_context, ..self.base.clone() }.build_snapshot()?.policy)
    }

    /// Trusts the project's configuration file while its digest equals `digest`. `None` revokes the trust.
    pub fn set_trust(&self, digest: Option<&str>) -> Result<()> {
        let state_directory = &self.base.directories.state;
        require_human(state_directory)?;
        let path = state_directory.join(TRUST_FILE);
        let result = match digest {
            Some(digest) => files::create_private_directory(state_directory).and_then(|()| {
                files::write_file_atomically(&path, self.base.format_trust_record(digest).as_bytes())
            }),
            None => files::remove_path(&path),
        };
        result.map_err(|error| {
            Code::StorageError.error(format!("Cannot write to {}: {error}.", state_directory.display()))
        })
    }
}

impl BaseConfig {
    /// The record includes the project root, because several projects can share one state directory.
    fn format_trust_record(&self, digest: &str) -> String {
        format!("{digest} {}\n", self.directories.project.display())
    }

    fn compute_digests(&self) -> FileDigests {
        let directories = [&self.directories.project].into_iter().chain(&self.directories.enclosing);
        let paths = directories.map(|directory| directory.join(PROJECT_FILE));
        let paths = paths.chain([self.directories.state.join(TRUST_FILE)]);
        paths.map(|path| files::compute_digest(&fs::canonicalize(path).ok()?, 0)).collect()
    }

    fn build_snapshot(&self) -> Result<ConfigSnapshot> {
        let mut config = self.user_config.clone();
        let mut project = None;
        let mut restrictions = Vec::new();
        let mut project_agents = self.initial_agents.clone();
        // Enclosing files are merged last, so that a trusted nested file cannot raise their limits.
        for directory in [&self.directories.project].into_iter().chain(&self.directories.enclosing) {
            let Some((source, mut file_config)) = self.read_project_config(directory)? else { continue };
            let mut is_trusted = false;
            if *directory == self.directories.project {
                is_trusted = project.insert(self.describe_project_file(&source, &file_config)).is_trusted;
            } else {
                for rule in &mut file_config.rules {
                    rebase_rule(rule, directory, &self.directories.project);
                }
            }
            restrictions
                .extend(file_config.rules.iter().filter(|rule| rule.decision != RuleAction::Allow).cloned());
            project_agents.extend(file_config.agents.keys().cloned());
            config = config.with_project(file_config, is_trusted);
        }
        let guidance = config
            .guidance
            .iter()
            .map(|file| self.read_guidance(file))
            .collect::<Result<Vec<_>>>()?
            .join("\n\n");
        let mut policy_context = self.policy_context.clone();
        policy_context
            .control_files
            .extend(config.guidance.iter().filter_map(|file| files::resolve_path(file).ok()));
        policy_context.control_files.extend(self.list_hook_scripts(&config));
        validate_rule_agents(&config, &project_agents)?;
        let rules =
            RuleSet::compile_rules(std::mem::take(&mut config.rules), policy_context.home.as_deref())?;
        let policy = Policy {
            context: policy_context,
            rules,
            allows_read_only: config.presets.contains(&Preset::ReadOnly),
            escalates_to_human: self.asks_human,
        };
        Ok(ConfigSnapshot { policy, config, project, guidance, restrictions, project_agents })
    }

    /// Lists the files that the hooks' commands name. A hook runs outside the gate, so editing its script
    /// changes the gate.
    fn list_hook_scripts(&self, config: &Config) -> Vec<PathBuf> {
        let arguments = config.hooks.iter().flat_map(|hook| &hook.command);
        let candidates =
            arguments.flat_map(|argument| argument.split([' ', ';', '"', '\'']).chain([argument.as_str()]));
        candidates
            .filter_map(|candidate| self.directories.project.join(candidate).canonicalize().ok())
            .filter(|path| path.is_file())
            .collect()
    }

    fn read_project_config(&self, directory: &Path) -> Result<Option<(ConfigSource, Config)>> {
        let path = directory.join(PROJECT_FILE);
        // A project file that --config names is treated as the user's configuration file.
        if path.symlink_metadata().is_err()
            || files::resolve_path(&path)
                .is_ok_and(|resolved_path| resolved_path == self.directories.user.config_file)
        {
            return Ok(None);
        }
        if !path.is_file() {
            return Err(Code::InvalidArgument
                .error(format!("{}: is not a file. Replace or remove it.", path.display())));
        }
        let source = ConfigSource::read_file(&path)?;
        let known_agents: Vec<&str> = AgentCatalog::BUILT_IN
            .into_iter()
            .chain(self.user_config.agents.keys().map(String::as_str))
            .collect();
        let config = source.parse_config(&known_agents, directory, &self.directories.user.home)?;
        // Validates the rules that are not compiled as written: inherited rules and rules that need trust.
        let is_inherited = directory != self.directories.project;
        let unchecked_rules =
            config.rules.iter().filter(|rule| is_inherited || rule.decision == RuleAction::Allow);
        RuleSet::compile_rules(unchecked_rules.cloned().collect(), self.policy_context.home.as_deref())?;
        Ok(Some((source, config)))
    }

    fn describe_project_file(&self, source: &ConfigSource, config: &Config) -> ProjectFile {
        let digest = source.compute_digest();
        let is_trusted = fs::read_to_string(self.directories.state.join(TRUST_FILE))
            .is_ok_and(|record| record == self.format_trust_record(&digest));
        ProjectFile {
            digest,
            is_trusted,
            settings_requiring_trust: config.list_settings_requiring_trust(&self.user_config),
            has_user_only_tables: config.has_user_only_tables(),
            agents: config.agents.keys().cloned().collect(),
            has_servers: !config.servers.is_empty(),
        }
    }

    fn read_guidance(&self, file: &Path) -> Result<String> {
        let build_error = |reason: &str| {
            Code::InvalidArgument.error(format!("The guidance file {} {reason}", file.display()))
        };
        let resolved_path = files::resolve_path(file).unwrap_or(file.into());
        if secret_files::is_secret(resolved_path.trim_prefix(&self.directories.project), false) {
            return Err(build_error("is a secret file. Set `guidance` to another file."));
        }
        files::read_text(&resolved_path, limits::MAX_GUIDANCE_BYTES)
            .map_err(|error| build_error(&format!("cannot be read: {error}.")))
    }
}

fn validate_rule_agents(config: &Config, project_agents: &[String]) -> Result<()> {
    let configured_names = config.agents.keys().chain(project_agents).map(String::as_str);
    let known_names: Vec<&str> = AgentCatalog::BUILT_IN.into_iter().chain(configured_names).collect();
    for rule in &config.rules {
        for name in &rule.agents {
            if !known_names.contains(&name.as_str()) && name != FIXTURE_AGENT_NAME {
                let suggestion = text::format_suggestion(name, known_names);
                return Err(Code::InvalidArgument
                    .error(format!("{}: unknown agent `{name}`. {suggestion}", rule.origin)));
            }
        }
    }
    Ok(())
}

impl ConfigSnapshot {
    pub fn build_routing_table(&self) -> routing::RoutingTable {
        routing::RoutingTable::new(self.config.routing.clone())
    }

    pub fn requires_sharing_authorized(&self) -> bool {
        self.config.requires_sharing_authorized
    }

    /// Returns a notice if some settings of the project's file have no effect.
    pub fn format_notice(&self) -> Option<String> {
        let project = self.project.as_ref()?;
        if project.is_trusted && project.has_user_only_tables {
            return Some(format!(
                "[secrets] and [retention] in {PROJECT_FILE} are ignored: they apply only in the user's configuration file."
            ));
        }
        if !project.is_trusted && !project.settings_requiring_trust.is_empty() {
            return Some(format!(
                "{PROJECT_FILE} is not trusted, so only its restrictions apply. The human can run `copilot-supervisor trust`."
            ));
        }
        None
    }

    /// Returns the digest of the project's file, if it is trusted and defines agents or MCP servers.
    pub(crate) fn get_agents_digest(&self) -> Option<&str> {
        self.project
            .as_ref()
            .filter(|project| project.is_trusted && (project.has_servers || !project.agents.is_empty()))
            .map(|project| project.digest.as_str())
    }
}
