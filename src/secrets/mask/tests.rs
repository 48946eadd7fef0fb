use super::*;

const VALUE: &str = "hunter2-é\"x";
const KEY_LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj/gEAAoIBAQC7VJTUt9Us8c+j";

/// In `template`, each secret is delimited by `«` and `»`.
#[track_caller]
fn assert_masked_for_all_chunk_sizes(template: &str) {
    let iter_parts = || template.split(['«', '»']).enumerate();
    let text: String = iter_parts().map(|(_, part)| part).collect();
    let expected: String =
        iter_parts().map(|(index, part)| if index % 2 == 0 { part } else { MASK }).collect();
    let masker = Arc::new(Masker::new([VALUE.to_owned()]));
    assert_eq!(masker.mask_text(&text), expected);
    let characters: Vec<char> = text.chars().collect();
    for chunk_size in 1..characters.len().min(70) {
        let mut stream = MaskedStream::new(masker.clone());
        let masked: String =
            characters.chunks(chunk_size).map(|chunk| stream.push_chunk(&String::from_iter(chunk))).collect();
        assert_eq!(masked + &stream.flush_pending(), expected, "in chunks of {chunk_size}");
    }
}

#[test]
fn masker_masks_values_and_tokens() {
    let random = "aB3".repeat(14);
    assert_masked_for_all_chunk_sizes("key «hunter2-é\"x», «hunter2-é\\\"x» and hunter2");
    assert_masked_for_all_chunk_sizes(&format!("«eyJ{random}.eyJ{random}.x_y» z («AKIAIOSFODNN7EXAMPLE»)"));
    for prefix in
        ["ghp_", "github_pat_1_", "npm_", "hf_", "glpat-", "xoxb-1-", "ya29.c.", "sk-ant-", "pypi-", "AIza"]
    {
        for before in ["a=", "\u{1b}[1;32m", "x%3D", "a\\t", "\\u003d"] {
            assert_masked_for_all_chunk_sizes(&format!("{before}«{prefix}{random}»."));
        }
    }
    assert_masked_for_all_chunk_sizes(&format!("npm_«ghp_{random}»"));
}

#[test]
fn stream_masks_token_inside_word_without_buffering_the_word() {
    let masker = Arc::new(Masker::new([]));
    let text = format!("logghp_{} so far", "aB3".repeat(12));
    assert_eq!(masker.mask_text(&text), "log[secret] so far");
    let mut stream = MaskedStream::new(masker);
    let masked: String = text.chars().map(|character| stream.push_chunk(&character.to_string())).collect();
    assert_eq!(masked, "logg[secret] so far");
}

#[test]
fn masker_ignores_names_with_token_prefixes() {
    assert_masked_for_all_chunk_sizes(
        "task-12345678901234567890123 sk-loading-spinner-container ghp_short ASIA_PACIFIC_REGION_CODE \
         npm_package_devDependencies_typescript hf_hub_download_with_retry_and_cache_v2 \
         sk-learn-0-24-compat-notes.md pypi-publish-workflow-for-python3-packages.yml s",
    );
}

#[test]
fn masker_masks_key_with_any_line_separator() {
    let line = format!("«{KEY_LINE}»");
    let last_line = "«q0Zx1A==»";
    let plain = ["-----BEGIN PRIVATE KEY-----", &line, &line, last_line, "-----END PRIVATE KEY-----"];
    for separator in ["\n", "\r\n    ", "\n-", "\n+", "\n+  ", "\\n", "\\n\" +\n  \"", " "] {
        assert_masked_for_all_chunk_sizes(&plain.join(separator));
    }
    assert_masked_for_all_chunk_sizes(&format!(
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: DES-EDE3-CBC,0A1B2C3D4E5F6071\n\n{line}\n"
    ));
}

#[test]
fn masker_keeps_commands_between_key_boundaries() {
    let commands = "reboot\n/usr/local/share/tools/maintenance/bin/WipeEverything\nrm -rf src\n";
    assert_masked_for_all_chunk_sizes(&format!(
        "# -----BEGIN PRIVATE KEY-----\n{commands}«{KEY_LINE}»\n{commands}# -----END PRIVATE KEY-----\n{KEY_LINE}"
    ));
}

#[test]
fn masker_masks_secret_fragments_after_truncation() {
    let values = ["wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "HORSE BATTERY:STAPLE!TROUT"];
    let masker = Masker::new(values.map(String::from));
    let token = format!("eyJ{0}.eyJ{0}.{0}", "aB3".repeat(9));
    let key = format!("-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----");
    for secret in [values[0], values[1], &token, &key] {
        for before in 0..250 {
            let command = format!("{}{secret}{}", " ".repeat(before), " ".repeat(250 - before));
            let masked = masker.mask_text(&text::truncate_middle(&command, 200)).into_owned();
            let is_harmless = |word| ["", "secret", "BEGIN", "END", "PRIVATE", "KEY"].contains(&word);
            assert!(
                masked.split(|character: char| !character.is_alphanumeric()).all(is_harmless),
                "{masked}"
            );
        }
    }
    let description = " ".repeat(limits::MAX_DESCRIPTION_BYTES - 20) + &values[0][..20];
    assert_eq!(masker.mask_text(&description).trim(), MASK);
}
