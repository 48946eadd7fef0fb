//! Reads a workspace's changes through the git CLI, and manages staged copies of the workspace.

mod attached_diff;
mod baseline;
mod git;
mod git_config;
mod staging;

pub(crate) use attached_diff::read_project_diff;
pub(crate) use baseline::Baseline;
pub(crate) use git::Repository;
pub(crate) use staging::{
    Change, ChangeSet, CopyOptions, Patch, PatchStore, Stage, acquire_shared_apply_lock,
    recover_interrupted_apply,
};
