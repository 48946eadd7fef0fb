//! Tests commands that are started in a subdirectory of the project.

use crate::support::*;

const PROJECT_FILE: &str = ".copilot-supervisor/config.toml";

fn create_repository() -> TestProject {
    let test_project = TestProject::new();
    test_project.write_file("src/app/main.rs", "");
    test_project.run_git("init");
    test_project
}

fn run_in_directory(test_project: &TestProject, directory: &str, arguments: &[&str]) -> CommandOutput {
    let mut command = test_project.build_command();
    command.current_dir(test_project.project.join(directory)).args(arguments).output().unwrap().into()
}

#[test]
fn doctor_does_not_hide_enclosing_jobs() {
    let test_project = create_repository();
    let job = test_project.run_cli(&["run", "--json", "hello"]).parse_json();
    let output = run_in_directory(&test_project, "src", &["doctor", "--fixture"]);
    assert_eq!(output.status, 0, "{}{}", output.stdout, output.stderr);
    let jobs = run_in_directory(&test_project, "src", &["jobs", "list", "--json"]).parse_json();
    assert_eq!(jobs["items"][0]["jobId"], job["jobId"]);
}

#[test]
fn job_receives_memory_stored_in_same_subdirectory() {
    let test_project = create_repository();
    test_project.run_cli(&["run", "hello"]);
    let store = ["memory", "store", "--namespace", "app", "--key", "db", "--value", "SQLite"];
    run_in_directory(&test_project, "src", &store);
    run_in_directory(&test_project, "src", &["run", "--memory-namespace", "app", "hello"]);
    assert!(test_project.read_briefing().contains("SQLite"));
}

#[test]
fn doctor_checks_subdirectory_that_has_own_config() {
    let test_project = create_repository();
    test_project.run_cli(&["run", "hello"]);
    test_project.write_file(&format!("src/{PROJECT_FILE}"), "[limit]");
    let report = run_in_directory(&test_project, "src", &["doctor", "--fixture", "--json"]).parse_json();
    assert_eq!(crate::setup::list_check_statuses(&report, ["configuration"]), ["fail"]);
}

#[test]
fn validate_attributes_error_to_invalid_config_file() {
    for invalid_index in 0..4 {
        let test_project = create_repository();
        let mut config_files = vec![test_project.get_config_path()];
        for directory in [".", "src", "src/app"] {
            let path = test_project.project.join(directory).join(PROJECT_FILE);
            test_project.write_file(path.to_str().unwrap(), "");
            config_files.push(path.canonicalize().unwrap());
        }
        let invalid_file = &config_files[invalid_index];
        // The error quotes this agent name, which is the path of another, valid file.
        let other_file = &config_files[(invalid_index + 1) % config_files.len()];
        std::fs::write(invalid_file, format!("default_agent = {other_file:?}")).unwrap();

        let report = run_in_directory(&test_project, "src/app", &["validate", "--json"]).parse_json();
        let reported_file =
            test_project.project.join("src/app").join(report["files"][0]["file"].as_str().unwrap());
        assert_eq!(report["ok"], false, "{report}");
        assert_eq!(&reported_file, invalid_file, "{report}");
    }
}
