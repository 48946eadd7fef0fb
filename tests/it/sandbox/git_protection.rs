//! Git's hooks and configuration stay read-only whether or not git accepts the repository.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::{find_program, install_script, run_command};
use crate::support::{TestProject, format_sandbox_table};

const MODIFY_REPOSITORY: &str = "chmod 755 .git; mkdir -p .git/hooks; echo x > .git/hooks/pre-commit; \
    echo '# modified' >> .git/config; mv .git moved; echo x > ordinary";

fn create_repository() -> TestProject {
    let project = TestProject::with_config(&format_sandbox_table("bubblewrap"));
    project.run_git("init");
    project
}

#[track_caller]
fn assert_repository_protected(project: &TestProject, server: &mut Command) {
    // The gate would deny these redirections in a command line, but cannot detect them in a script.
    project.write_file("build.sh", MODIFY_REPOSITORY);
    let job = run_command(server, "write", "sh build.sh");
    assert!(project.read_file("ordinary").is_some(), "{job}");
    assert!(!project.project.join("moved").exists(), "`.git` was renamed: {job}");
    assert_eq!(project.read_file(".git/hooks/pre-commit"), None, "{job}");
    assert!(!project.read_file(".git/config").unwrap_or_default().contains("modified"), "{job}");
}

#[test]
fn repository_is_protected_when_git_refuses_its_owner() {
    let project = create_repository();
    // An unprivileged test cannot chown, so a git test variable simulates another owner.
    let script = format!("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {:?} \"$@\"", find_program("git"));
    let search_path = install_script(&project, "git", &script);
    assert_repository_protected(&project, project.build_command().env("PATH", search_path));
}

#[test]
fn repository_is_protected_when_git_is_not_installed() {
    let project = create_repository();
    let directory = project.root.join("bin");
    fs::create_dir(&directory).unwrap();
    for name in ["bwrap", "sh", "chmod", "mkdir", "mv"] {
        symlink(find_program(name), directory.join(name)).unwrap();
    }
    assert_repository_protected(&project, project.build_command().env("PATH", directory));
}

#[test]
fn repository_is_protected_when_its_files_are_invalid() {
    for (path, content) in [(".git/config", "[unterminated"), (".git/HEAD", "invalid")] {
        let project = create_repository();
        project.write_file(path, content);
        assert_repository_protected(&project, &mut project.build_command());
    }
}

#[test]
fn repository_is_protected_when_hooks_and_config_are_missing() {
    for mode in [0o755, 0o555] {
        let project = create_repository();
        let git_directory = project.project.join(".git");
        fs::remove_dir_all(git_directory.join("hooks")).unwrap();
        fs::remove_file(git_directory.join("config")).unwrap();
        fs::set_permissions(&git_directory, Permissions::from_mode(mode)).unwrap();
        assert_repository_protected(&project, &mut project.build_command());
        fs::set_permissions(&git_directory, Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn main_repository_is_protected_inside_writable_directory_when_access_is_staged() {
    let mut project = create_repository();
    project.run_git("commit --allow-empty --message Start");
    project.run_git("worktree add ../linked");
    let main_directory = project.project.clone();
    project.set_project(project.root.join("linked"));
    project.write_config(&format!("{}writable = [{main_directory:?}]", format_sandbox_table("bubblewrap")));
    let line = format!("cd {main_directory:?}; touch .git/hooks/pre-commit ordinary");
    let job = run_command(&mut project.build_command(), "staged", &line);
    assert!(main_directory.join("ordinary").exists(), "{job}");
    assert!(!main_directory.join(".git/hooks/pre-commit").exists(), "{job}");
}

#[test]
fn git_file_is_protected_and_opens_nothing_when_its_target_is_no_repository() {
    let project = TestProject::with_config(&format_sandbox_table("bubblewrap"));
    project.write_file("../home/data/config", "");
    project.write_file(".git", "gitdir: ../home/data\n");
    project.write_file("build.sh", "touch ~/data/added; echo x > .git");
    let job = run_command(&mut project.build_command(), "write", "sh build.sh");
    assert_eq!(fs::read_dir(project.home.join("data")).unwrap().count(), 1, "{job}");
    assert_eq!(project.read_file(".git").unwrap(), "gitdir: ../home/data\n");
}

#[test]
fn hidden_directory_stays_hidden_when_hooks_is_symlink_to_it() {
    let project = create_repository();
    project.write_file("../home/.ssh/notes", "quince");
    fs::remove_dir_all(project.project.join(".git/hooks")).unwrap();
    symlink(project.home.join(".ssh"), project.project.join(".git/hooks")).unwrap();
    let job =
        run_command(&mut project.build_command(), "write", "cat .git/hooks/notes; echo finished").to_string();
    assert!(job.contains("finished") && !job.contains("quince"), "{job}");
}
