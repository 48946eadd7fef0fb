//! The profiles of the built-in agents.

mod claude;
mod codex;
pub(crate) mod copilot;
mod gemini;
mod normalization;
mod opencode;
mod private_home;
mod ripgrep;

use super::profile::ProfileDescriptor;
use crate::policy::GATE_CONTROL_PATHS;

/// To add a built-in agent, write its module with a descriptor, and list the descriptor here.
pub(super) const BUILT_IN_PROFILES: [&ProfileDescriptor; 5] = [
    &copilot::DESCRIPTOR,
    &claude::DESCRIPTOR,
    &codex::DESCRIPTOR,
    &gemini::DESCRIPTOR,
    &opencode::DESCRIPTOR,
];

const _: () = {
    let mut descriptors = BUILT_IN_PROFILES.as_slice();
    while let [descriptor, remaining_descriptors @ ..] = descriptors {
        let mut paths = descriptor.control_paths;
        while let [path, remaining_paths @ ..] = paths {
            assert!(
                contains_path(&GATE_CONTROL_PATHS, path),
                "a profile's `control_paths` has an entry that `policy::GATE_CONTROL_PATHS` lacks"
            );
            paths = remaining_paths;
        }
        descriptors = remaining_descriptors;
    }
};

const fn contains_path(paths: &[&[&str]], expected_path: &[&str]) -> bool {
    let [path, remaining_paths @ ..] = paths else { return false };
    is_same_path(path, expected_path) || contains_path(remaining_paths, expected_path)
}

/// Compares path components as the policy does, ignoring ASCII case.
const fn is_same_path(left: &[&str], right: &[&str]) -> bool {
    match (left, right) {
        ([], []) => true,
        ([left_name, left_rest @ ..], [right_name, right_rest @ ..]) => {
            left_name.eq_ignore_ascii_case(right_name) && is_same_path(left_rest, right_rest)
        }
        _ => false,
    }
}
