//! After any changes in the copy and an apply, the project equals the copy.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use super::{commit_all_files, create_repository, get_result_text, read_directory_tree};
use crate::support::{build_echo_action, get_job_id};

/// The set of names is small, so that files, directories and symlinks often replace each other.
const NAMES: [&[u8]; 6] = [b"a", b"b", b"with space", b"-line\nbreak", "\u{e9}*".as_bytes(), NON_UTF8_NAME];
const NON_UTF8_NAME: &[u8] = if cfg!(target_os = "linux") { b"latin\xe9" } else { b"latin" };
const CONTENT_FRAGMENTS: [&[u8]; 6] = [b"line\n", b"line\r\n", b"\r", b"\0\xff", b"no end", b"$Id$\n"];

struct ChangeGenerator(TestRng);

impl ChangeGenerator {
    fn pick_index(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    /// Returns a path below `root` that does not exist, and whose ancestors are all directories.
    fn prepare_free_path(&mut self, root: &Path) -> PathBuf {
        let mut path = root.to_owned();
        for _ in 0..=self.pick_index(3) {
            if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                _ = fs::remove_file(&path);
                fs::create_dir(&path).unwrap();
            }
            path.push(OsStr::from_bytes(NAMES[self.pick_index(NAMES.len())]));
        }
        _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        path
    }

    fn make_changes(&mut self, root: &Path, change_count: usize) {
        for _ in 0..change_count {
            self.make_change(root);
        }
    }

    fn make_change(&mut self, root: &Path) {
        let target_path = self.prepare_free_path(root);
        let files = read_directory_tree(root).into_keys().filter(|path| !path.starts_with(".gitattributes"));
        let files: Vec<_> = files.map(|path| root.join(path)).filter(|path| !path.is_symlink()).collect();
        let bytes: Vec<u8> = (0..self.pick_index(5))
            .flat_map(|_| CONTENT_FRAGMENTS[self.pick_index(CONTENT_FRAGMENTS.len())].to_vec())
            .collect();
        let mode = fs::Permissions::from_mode([0o644, 0o755, 0o600][self.pick_index(3)]);
        match (self.pick_index(8), files.get(self.pick_index(files.len().max(1)))) {
            (0, _) => symlink(["a", "../b", "/etc", "nowhere"][self.pick_index(4)], target_path).unwrap(),
            (1, Some(file)) => fs::rename(file, target_path).unwrap(),
            (2, Some(file)) => fs::set_permissions(file, mode).unwrap(),
            (3, Some(file)) => fs::write(file, bytes).unwrap(),
            (4, Some(file)) => fs::remove_file(file).unwrap(),
            _ => fs::write(target_path, bytes).unwrap(),
        }
    }
}

#[test]
fn project_equals_copy_after_apply() {
    for seed in 0..8 {
        let mut generator = ChangeGenerator(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
        let scratch = create_repository();
        // With these attributes, a file's blob differs from its bytes in the work tree.
        scratch.write_file(".gitattributes", if seed % 2 == 0 { "* text=auto eol=crlf ident\n" } else { "" });
        generator.make_changes(&scratch.project, 25);
        commit_all_files(&scratch);
        generator.make_changes(&scratch.project, 4);
        let mut lead = scratch.connect_client();
        let first = lead.run_staged_command("pwd");
        let copy = Path::new(get_result_text(&first).trim_end());
        assert_eq!(read_directory_tree(copy), read_directory_tree(&scratch.project), "seed {seed}");
        for round in 0..4 {
            generator.make_changes(copy, 10);
            let expected_tree = read_directory_tree(copy);
            let view = lead.send_follow_up(&first, build_echo_action("done"));
            if round == 3 {
                lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
            }
            assert!(lead.read_changes(&view).starts_with("changeSetHash"), "job {}", get_job_id(&view));
            lead.apply_changes(&view);
            assert_eq!(read_directory_tree(&scratch.project), expected_tree, "seed {seed}, round {round}");
        }
    }
}
