//! The Landlock back end, which needs no installation. Its rules can only grant access, so a path is hidden
//! by granting the siblings of each of its ancestors, and nothing inside a writable directory can be protected.

use std::fs;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};

use super::{BackendError, SandboxPolicy, wsl};

/// ABI 1 denies every rename between directories, which compilers and package managers need.
const MIN_ABI: ABI = ABI::V2;
/// The newest ABI whose rights are requested. An older kernel enforces the subset that it supports.
const TARGET_ABI: ABI = ABI::V9;
const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

fn require_abi(abi: ABI) -> Result<Ruleset, RulesetError> {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(abi))
}

fn create_ruleset() -> Result<RulesetCreated, RulesetError> {
    require_abi(MIN_ABI)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(get_handled_access())?
        .scope(Scope::Signal | Scope::AbstractUnixSocket)?
        .create()
}

/// Returns the access rights that the ruleset restricts, which exclude device ioctls.
fn get_handled_access() -> BitFlags<AccessFs> {
    AccessFs::from_all(TARGET_ABI) & !AccessFs::IoctlDev
}

pub(super) fn probe_support() -> Result<(), BackendError> {
    if create_ruleset().is_err() {
        return Err(BackendError::LandlockUnsupported);
    }
    if wsl::is_wsl() && require_abi(ABI::V9).is_err() {
        return Err(BackendError::LandlockInsufficientInWsl);
    }
    Ok(())
}

/// Irreversibly restricts the calling thread, and the programs that it executes, to `policy`.
pub(crate) fn enforce_policy(policy: &SandboxPolicy) -> Result<(), RulesetError> {
    let mut ruleset = create_ruleset()?;
    // A socket is reachable wherever files are readable, as under bubblewrap.
    let read_access = AccessFs::from_read(TARGET_ABI) | AccessFs::ResolveUnix;
    // Root could otherwise create a device node for the disk.
    let write_access = get_handled_access() & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    for path in policy.readable.iter().map(AsRef::as_ref).chain([Path::new("/")]) {
        add_path_rules(&mut ruleset, path, read_access, policy)?;
    }
    for path in policy.writable.iter().map(AsRef::as_ref).chain(DEVICES.map(Path::new)) {
        add_path_rules(&mut ruleset, path, write_access, policy)?;
    }
    ruleset.restrict_self()?;
    Ok(())
}

/// Grants `access` to `path`, except to the hidden paths below it.
fn add_path_rules(
    ruleset: &mut RulesetCreated,
    path: &Path,
    access: BitFlags<AccessFs>,
    policy: &SandboxPolicy,
) -> Result<(), RulesetError> {
    if policy.hidden.iter().any(|hidden_path| hidden_path != path && hidden_path.starts_with(path)) {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let entry_path = entry.path();
            // A symlink gets no rule, because Landlock checks its target.
            if entry.file_type().is_ok_and(|file_type| !file_type.is_symlink())
                && !policy.hidden.contains(&entry_path)
            {
                add_path_rules(ruleset, &entry_path, access, policy)?;
            }
        }
        return Ok(());
    }
    let Ok(descriptor) = PathFd::new(path) else { return Ok(()) };
    let access = if path.is_dir() { access } else { access & AccessFs::from_file(TARGET_ABI) };
    match ruleset.add_rule(PathBeneath::new(descriptor, access)) {
        // `AddRules` means that `path` was replaced after it was listed. The path stays inaccessible.
        Ok(_) | Err(RulesetError::AddRules(_)) => Ok(()),
        Err(error) => Err(error),
    }
}
