//! Loads the configurations and plans in the documentation. A unit test in `cli::help` parses the documented
//! commands.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::TestProject;

fn read_pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let paths = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "SECURITY.md"].map(|name| root.join(name)));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn list_code_blocks(language: &str) -> Vec<(PathBuf, String)> {
    let opening_fence = format!("```{language}\n");
    let extract_blocks = |(path, text): (PathBuf, String)| {
        text.split(&opening_fence)
            .skip(1)
            .map(|rest| (path.clone(), rest.split("```").next().unwrap().to_owned()))
            .collect::<Vec<_>>()
    };
    let code_blocks: Vec<_> = read_pages().into_iter().flat_map(extract_blocks).collect();
    assert!(!code_blocks.is_empty(), "{language}");
    code_blocks
}

#[test]
fn documented_configurations_are_valid() {
    // A block for another program names that program's file in its first line.
    for (page, text) in list_code_blocks("toml")
        .into_iter()
        .filter(|(_, text)| !text.starts_with("# Cargo.toml") && !text.starts_with("# ~/.codex/"))
    {
        let test_project = TestProject::new();
        let guidance = text.lines().filter_map(|line| line.strip_prefix("guidance = \"")?.split('"').next());
        for name in guidance {
            test_project.write_file(test_project.root.join(name).to_str().unwrap(), "Guidance.");
        }
        fs::write(test_project.get_config_path(), &text).unwrap();
        let output = test_project.run_cli(&["validate"]);
        assert_eq!(output.status, 0, "{}: {}", page.display(), output.stdout);
    }
}

#[test]
fn documented_plans_validate_without_warnings() {
    for (page, text) in list_code_blocks("yaml").into_iter().filter(|(_, text)| text.contains("phases:")) {
        let test_project = TestProject::new();
        for name in text.lines().filter_map(|line| line.strip_prefix("spec: ")?.split(' ').next()) {
            test_project.write_file(name, "A spec.");
        }
        test_project.write_file("plan.yaml", &text);
        let output = test_project.run_cli(&["exec", "plan.yaml", "--dry-run"]);
        assert_eq!((output.status, output.stderr.as_str()), (0, ""), "{}", page.display());
    }
}

#[test]
fn documentation_links_resolve_to_files_and_headings() {
    let build_anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
    };
    for (page, text) in read_pages() {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains(':'))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && build_anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
        }
    }
}
