//! Identifies secret files by path. The gate's checks and the agent's searches use the same table.

use std::path::Path;
use std::sync::LazyLock;

/// Directories whose entire content is secret.
const SECRET_DIRECTORIES: [&str; 5] = [".ssh", ".aws", ".gnupg", ".password-store", ".secrets"];

/// Patterns for the last components of a file's path, and whether a match is secret. The last match decides.
/// `*` matches within one component, and `{a,b}` lists alternatives.
const PATTERN_GROUPS: [(&str, bool); 10] = [
    // These prefixes also occur in the names of source files.
    ("credentials* secrets*", true),
    // File names that end in a CI task or a UI component are not secret.
    (
        "*{-,_}{scan,scanner,scanning,check,detect,detection,lint,audit,rotate,rotation,sync,policy,manager}.* \
         *_{dialog,form,view,screen,page,activity,fragment,item,row,layout,menu}.xml",
        false,
    ),
    // The suffix of these names is a cluster or a host, so the exceptions above do not apply.
    ("kubeconfig* id_{rsa,dsa,ecdsa,ed25519}*", true),
    // Data files. A scanner's report contains the secrets that it found.
    (
        "{credentials,secrets}*.{json,txt,csv,log} *{-,_,.}credentials.json *.secrets.{json,yaml,yml,toml} \
         secret.{json,yaml,yml,toml} auth.json \
         secrets/*{password,token,key,secret}{,.txt} .vault{-,_}pass*",
        true,
    ),
    // Source code, documents, and the directories of workflows, templates, layouts and translations.
    (
        "*.{rs,py,pyi,pyx,js,jsx,mjs,cjs,ts,tsx,mts,cts,go,java,kt,kts,scala,groovy,c,h,cc,cpp,cxx,hh,hpp,cs,fs,vb,\
         rb,rbs,rake,php,swift,m,mm,dart,ex,exs,heex,erl,hs,ml,mli,clj,cljs,lua,pl,pm,zig,nim,jl,r,elm,gleam,sol,\
         vue,svelte,astro,razor,cshtml,xaml,qml,ui,xib,storyboard,jsp,erb,ejs,hbs,twig,jelly,html,css,scss,sass,less,\
         proto,graphql,xsd,tf,bicep,rego,cmake,feature,snap,svg,md,mdx,rst,adoc,pub} \
         .github/workflows/*.{yml,yaml} templates/secret*.yaml res/layout*/*.xml \
         {locales,i18n,lang,translations}/{*,*/*}.json",
        false,
    ),
    // Key files that Google Cloud generates. No translation file matches these patterns.
    ("client_secret*.json service{-,_,}account*.json *firebase-adminsdk*.json", true),
    // Private keys and key stores.
    (
        "*.{pem,key,p8,p12,pfx,pkcs12,ppk,jks,jceks,keystore,kdbx,keytab,keychain,keychain-db,ovpn} \
         *_{rsa,dsa,ecdsa,ed25519} ssh_host_*_key secring.gpg age/keys.txt {key,keystore,signing}.properties",
        true,
    ),
    // Environment files and application settings.
    (
        "*.env .env{.,-,_}* *.env.{local,bak} .envrc.{local,private} .dev.vars{,.*} .renviron *.secret{,s,.exs} \
         wp-config.php *.decrypt.private.php local.settings.json *.publishsettings .vscode/sftp.json",
        true,
    ),
    // Credentials and state of package managers, databases, infrastructure tools and shells.
    (
        ".npmrc .pypirc {.,_}netrc .git-credentials .authinfo .m2/settings{,-security}.xml .gradle/gradle.properties \
         .pgpass pgpass.conf .my.cnf .mylogin.cnf .htpasswd .dbt/profiles.yml .databrickscfg .erlang.cookie \
         .kube/config* *.kubeconfig .docker/config.json .dockercfg .dockerconfigjson containers/auth.json \
         *.tfstate{,.*} *.tfvars{,.json} *.tfplan .terraformrc .vault-token .s3cfg .boto rclone.conf .oci/config \
         .azure/{accesstokens,msal_token_cache,service_principal_entries}.* gcloud/access_tokens.db \
         gcloud/legacy_credentials/*/* gh/hosts.yml huggingface/token .sentryclirc token.pickle \
         .{bash,zsh,psql,mysql}_history",
        true,
    ),
    // Samples, templates and declarations, which contain no values.
    (
        "*.{example,sample,template,dist,tpl,tmpl,j2,d.ts,d.mts,schema.json} \
         {,*.}{example,sample,template}.{env,tfvars} \
         *.{example,sample}.{json,yaml,yml,toml} .env{-,_}{example,sample,template} .env.{schema,md,test.ts,spec.ts}",
        false,
    ),
];

struct PathPattern {
    glob: String,
    is_secret: bool,
}

static PATTERNS: LazyLock<Vec<PathPattern>> = LazyLock::new(|| {
    let mut patterns = Vec::new();
    for (group, is_secret) in PATTERN_GROUPS {
        patterns.extend(group.split(' ').flat_map(expand_braces).map(|glob| PathPattern { glob, is_secret }));
    }
    patterns
});

/// Expands braces that are not nested. The `.gitignore` syntax that agents accept has no braces.
fn expand_braces(pattern: &str) -> Vec<String> {
    let Some((prefix, rest)) = pattern.split_once('{') else { return vec![pattern.into()] };
    let (alternatives, suffix) = rest.split_once('}').unwrap_or((rest, ""));
    alternatives
        .split(',')
        .flat_map(|alternative| expand_braces(&format!("{prefix}{alternative}{suffix}")))
        .collect()
}

/// Whether `glob` matches the last components of `path`. Compares from the end, where most paths differ.
/// A compiled glob set would add milliseconds to the first request of each process.
fn matches_suffix(glob: &[u8], path: &[u8]) -> bool {
    match (glob, path) {
        ([], [] | [.., b'/']) => true,
        ([b'*'], _) => true,
        ([glob_prefix @ .., b'*'], _) => {
            let component_start = path.iter().rposition(|byte| *byte == b'/').map_or(0, |index| index + 1);
            (component_start..=path.len()).any(|end| matches_suffix(glob_prefix, &path[..end]))
        }
        ([glob_prefix @ .., expected], [path_prefix @ .., actual]) => {
            *expected == actual.to_ascii_lowercase() && matches_suffix(glob_prefix, path_prefix)
        }
        _ => false,
    }
}

/// Whether the file or directory at `path` is secret. The comparison ignores ASCII case.
pub(crate) fn is_secret(path: &Path, is_directory: bool) -> bool {
    if path
        .iter()
        .any(|component| SECRET_DIRECTORIES.iter().any(|directory| component.eq_ignore_ascii_case(directory)))
    {
        return true;
    }
    if is_directory {
        return false;
    }
    let normalized: std::path::PathBuf = path.components().collect();
    let path = normalized.as_os_str().as_encoded_bytes();
    let matches = |pattern: &PathPattern| matches_suffix(pattern.glob.as_bytes(), path);
    let last_secret_index = PATTERNS.iter().rposition(|pattern| pattern.is_secret && matches(pattern));
    last_secret_index.is_some_and(|index| !PATTERNS[index + 1..].iter().any(matches))
}

/// Lists the patterns as case-insensitive gitignore globs.
pub(crate) fn list_globs() -> impl Iterator<Item = String> {
    let names = PATTERNS.iter().map(|PathPattern { glob, is_secret }| {
        let negation = if *is_secret { "" } else { "!" };
        // Without this prefix, a glob that contains `/` matches only at the root of the search.
        let any_depth = if glob.contains('/') { "**/" } else { "" };
        format!("{negation}{any_depth}{glob}")
    });
    let directories =
        SECRET_DIRECTORIES.into_iter().flat_map(|name| [name.to_owned(), format!("**/{name}/**")]);
    names.chain(directories).map(|glob| {
        let build_case_class = |character: char| match character {
            'a'..='z' => format!("[{character}{}]", character.to_ascii_uppercase()),
            _ => character.into(),
        };
        glob.chars().map(build_case_class).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET_PATHS: &str = ".env a/.ENV .env.local .env.js .ssh/config a/.AWS/x.md id_rsa tls/server.KEY .npmrc \
        credentials Credentials.json secrets.yaml secrets_prod.toml credentials.json.bak credentials.xml secrets.sh \
        secrets-platform.yml secrets-scan.json prod.env .env-prod .dev.vars a/.kube/config kubeconfig.yaml .secrets \
        terraform.tfstate terraform.tfstate.backup prod.tfvars .docker/config.json gcp-credentials.json deploy_rsa \
        serviceAccountKey.json secrets/db_password.txt config/prod.secret.exs .github/workflows/.env auth.json \
        kubeconfig-manager.yaml id_rsa_sync.bak .github/workflows/credentials.json lang/go/service-account.json";
    const ORDINARY_PATHS: &str = ".env.example .env.sample .env.Template .envrc env src/credentials.rs secrets.ts \
        id_rsa.pub secrets/mod.rs docs/secrets.md keyboard.txt credentials_dialog.xml CredentialsForm.astro \
        secrets-scan.yml .env.d.ts .github/workflows/secrets.yml res/layout-land/credentials.xml example.env \
        locales/en/auth.json terraform.tfvars.example kubeconfig.go config x.kube/config .docker/a/config.json \
        secrets.example.yaml chart/templates/secrets.yaml service-account.schema.json credentials.schema.json";

    #[test]
    fn is_secret_distinguishes_secrets_from_source_and_samples() {
        for path in SECRET_PATHS.split(' ') {
            assert!(is_secret(path.as_ref(), false), "{path}");
        }
        for path in ORDINARY_PATHS.split(' ') {
            assert!(!is_secret(path.as_ref(), false), "{path}");
        }
        assert!(is_secret(".ssh".as_ref(), true));
        assert!(!is_secret("src/credentials".as_ref(), true));
    }

    /// `ignore::overrides` is the matcher of ripgrep's `--pre-glob`.
    #[test]
    fn globs_match_the_same_paths_as_is_secret() {
        let mut builder = ignore::overrides::OverrideBuilder::new("/project");
        for glob in list_globs() {
            builder.add(&glob).unwrap();
        }
        let matcher = builder.build().unwrap();
        let samples = SECRET_PATHS.split(' ').chain(ORDINARY_PATHS.split(' ')).map(String::from);
        for path in samples.chain(PATTERNS.iter().map(|pattern| pattern.glob.replace('*', "x"))) {
            for path in [format!("a/{}", path.to_uppercase()), path] {
                assert_eq!(
                    matcher.matched(&path, false).is_whitelist(),
                    is_secret(path.as_ref(), false),
                    "{path}"
                );
            }
        }
    }
}
