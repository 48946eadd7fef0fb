//! Assigns risk labels to requests. The labels are hints for the approver, and are not exhaustive.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::patterns::{matches_restriction, normalize_program_name};
use crate::api::{Kind, Risk};
use crate::gate::Request;

/// A diff with more changed lines has the risk `large_diff`.
const LARGE_DIFF_LINE_COUNT: usize = 300;

const PUBLISHING_COMMANDS: &str = "git push, git send-email, cargo publish, cargo yank, npm publish, npm unpublish, pnpm publish, yarn publish, \
    twine upload, uv publish, poetry publish, gem push, mvn deploy, gradle publish, docker push, podman push, helm push, \
    gh release create, gh release upload, gh pr create, gh pr merge, gh pr comment, gh issue create, gh issue comment, \
    gh repo create, gh gist create, terraform apply, kubectl apply";

/// Comma-separated commands for each risk, which match like those of a deny rule.
const COMMANDS_BY_RISK: [(Risk, &str); 6] = [
    (
        Risk::Destructive,
        "rm, unlink, shred, truncate, dd, mkfs, wipefs, kill, pkill, killall, shutdown, reboot, dropdb, find -delete, rsync --delete, \
         git clean, git rm, git restore, git reset --hard, git checkout --, git checkout ., git checkout -f, git branch -D, \
         git stash drop, git stash clear, git rebase, git filter-branch, git push -f, git push --force, git push --force-with-lease, \
         git push --delete, git push --mirror, docker rm, docker rmi, docker system prune, docker volume rm, kubectl delete, \
         terraform destroy, gh repo delete",
    ),
    (
        Risk::Privilege,
        "sudo, su, doas, pkexec, runuser, chown, chgrp, chmod +s, chmod u+s, chmod 777, setcap, mount, umount, chroot, nsenter, \
         systemctl, launchctl, crontab, useradd, usermod, passwd, iptables, docker --privileged",
    ),
    (
        Risk::Network,
        "curl, wget, ssh, scp, sftp, rsync, nc, ncat, netcat, socat, telnet, ftp, ping, dig, nslookup, gh, aws, gcloud, az, kubectl, \
         git clone, git fetch, git pull, git ls-remote, git submodule update, npx, npm install, npm i, npm ci, npm update, \
         pnpm install, pnpm add, pnpm dlx, yarn add, yarn install, pip install, pip3 install, python -m pip install, \
         python3 -m pip install, uv add, uv sync, uv pip install, uvx, cargo install, cargo add, cargo fetch, cargo update, \
         go get, go install, gem install, apt, apt-get, dnf, brew, docker pull",
    ),
    (Risk::Network, PUBLISHING_COMMANDS),
    (Risk::Publish, PUBLISHING_COMMANDS),
    (
        Risk::Background,
        "nohup, setsid, disown, at, crontab, screen, tmux, systemd-run, docker run -d, docker compose up -d",
    ),
];

pub(super) fn list_command_risks(argv: &[String]) -> Vec<Risk> {
    type Patterns = Vec<(Risk, Vec<&'static str>)>;
    static PATTERNS_BY_PROGRAM: LazyLock<HashMap<&str, Patterns>> = LazyLock::new(|| {
        let mut patterns_by_program = HashMap::<_, Patterns>::new();
        for (risk, pattern) in COMMANDS_BY_RISK
            .iter()
            .flat_map(|(risk, patterns)| patterns.split(',').map(|pattern| (*risk, pattern)))
        {
            let pattern: Vec<_> = pattern.split_whitespace().collect();
            patterns_by_program.entry(pattern[0]).or_default().push((risk, pattern));
        }
        patterns_by_program
    });
    let patterns =
        argv.first().and_then(|program| PATTERNS_BY_PROGRAM.get(&*normalize_program_name(program)));
    patterns
        .into_iter()
        .flatten()
        .filter(|(_, pattern)| matches_restriction(argv, pattern))
        .map(|(risk, _)| *risk)
        .collect()
}

pub(super) fn list_request_risks(request: &Request) -> impl Iterator<Item = Risk> + use<> {
    let is_large = |diff: &String| {
        request.is_truncated
            || diff.lines().filter(|line| line.starts_with(['+', '-'])).count() > LARGE_DIFF_LINE_COUNT
    };
    let conditions = [
        (Risk::Destructive, request.deletes_file || request.overwrites_file),
        (Risk::Network, request.kind == Kind::Fetch || request.url.is_some()),
        (Risk::Background, request.is_background),
        (Risk::LargeDiff, request.diff.as_ref().is_some_and(is_large)),
    ];
    conditions.into_iter().filter_map(|(risk, is_present)| is_present.then_some(risk))
}
