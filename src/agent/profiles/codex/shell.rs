//! Extracts the model's command from the shell invocation that newer versions of `codex-acp` report.

/// The model can name any program as its shell, so only a shell in one of these directories is omitted.
const SHELL_DIRECTORIES: [&str; 5] =
    ["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/run/current-system/sw/bin"];
const SHELL_NAMES: [&str; 3] = ["bash", "zsh", "sh"];

/// Returns `SCRIPT` if `command` is `SHELL -c SCRIPT`, quoted as Codex quotes it.
pub(super) fn extract_script(command: &str) -> Option<String> {
    let [shell, flag, script] = <[String; 3]>::try_from(shlex::split(command)?).ok()?;
    let (directory, name) = shell.rsplit_once('/')?;
    // Older adapters report the model's raw command, in which other quoting can hide an expansion.
    let has_canonical_quoting = shlex::try_join([&*shell, &flag, &script]).ok()? == command;
    let is_system_shell = SHELL_DIRECTORIES.contains(&directory) && SHELL_NAMES.contains(&name);
    (is_system_shell && flag == "-c" && has_canonical_quoting).then_some(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extract_script_unwraps_system_shell() {
        assert_eq!(extract_script(r#"/usr/bin/bash -c "sed -n '1,2p' a""#).unwrap(), "sed -n '1,2p' a");
        assert_eq!(extract_script("/bin/zsh -c 'echo $HOME'").unwrap(), "echo $HOME");
    }

    #[test]
    fn extract_script_rejects_other_programs_and_quoting() {
        for command in [
            "./bash -c ls",
            "/project/bin/bash -c ls",
            "/usr/bin/python3 -c ls",
            "/bin/bash -lc ls",
            "/bin/bash -c ls extra",
            r#"/bin/bash -c "echo '$(date)'""#,
        ] {
            assert_eq!(extract_script(command), None, "{command}");
        }
    }
}
