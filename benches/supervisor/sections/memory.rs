//! Times `memory search` in large namespaces, from spawn to exit.

use copilot_supervisor::internal::Memory;
use copilot_supervisor::{Helper, Options, Supervisor};
use serde_json::Value;

use crate::Result;
use crate::harness::environment::{BINARY, BenchEnvironment, capture_stdout};
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 20;
const ENTRY_COUNT: usize = 100_000;
const NAMESPACE: &str = "bench";
/// The entries of this namespace have one kanji for each word of the other entries, and no spaces.
const JAPANESE_NAMESPACE: &str = "japanese";
const KANJI_COUNT: usize = 2000;
const VOCABULARY_SIZE: f64 = 50_000.0;
const WORDS_PER_ENTRY: usize = 20;
/// Default result limit of `memory search`.
const PAGE_SIZE: usize = 20;

pub fn measure_memory_search() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::new()?;
    populate_namespaces(&environment)?;
    let words = |ranks: &mut dyn Iterator<Item = usize>| ranks.map(format_word).collect::<Vec<_>>().join(" ");
    // Each case has a label, a query, and whether the query matches any entry.
    let queries = [
        ("rare words", words(&mut [4000, 9000].into_iter()), true),
        ("a common word", format_word(1), true),
        ("five common words", words(&mut (1..=5)), true),
        ("common words that never meet", "even odd".into(), true),
        ("24 common words", words(&mut (1..=24)), true),
        ("24 words in 300 entries each", words(&mut (600..624)), true),
        ("no match", "absent".into(), false),
        ("Japanese, a common letter", get_kanji(1).into(), true),
        ("Japanese, three common letters", [1, 2, 1].map(get_kanji).iter().collect(), true),
        ("Japanese, no match", [1, 2, 3, 4, 5, 6, 7, 8, 9, 10].map(get_kanji).iter().collect(), false),
    ];
    let search = |(_, query, has_matches): &(&str, String, bool)| {
        let namespace = if query.is_ascii() { NAMESPACE } else { JAPANESE_NAMESPACE };
        let arguments = ["memory", "search", "--json", "--namespace", namespace, "--query", query];
        let (time, stdout) =
            measure_duration(|| capture_stdout(environment.build_supervisor_command().args(arguments)))?;
        let result_count = serde_json::from_slice::<Value>(&stdout)?["items"].as_array().map(Vec::len);
        if result_count != Some(if *has_matches { PAGE_SIZE } else { 0 }) {
            return Err(format!("the search for {query:?} found {result_count:?} entries").into());
        }
        Ok(time)
    };
    let times = Samples::collect_interleaved_list(RUN_COUNT, |_| queries.iter().map(search).collect())?;
    let names = queries.iter().map(|(name, ..)| format!("`memory search`, {name}"));
    Ok(names.zip(&times).map(|(name, times)| Row::from_durations(name, times).with_maximum(20.0)).collect())
}

/// Stores the entries in batches of 1,000, so that the index has several segments.
fn populate_namespaces(environment: &BenchEnvironment) -> Result<()> {
    let options = Options {
        project_root: Some(environment.get_project_directory().into()),
        state_dir: Some(environment.get_state_directory()),
        config_file: Some(environment.write_user_config("")?),
        fixture: true,
        ..Options::default()
    };
    let mut seed = 1_u64;
    // A word's frequency is inversely proportional to its rank (Zipf's law).
    let mut rank = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        VOCABULARY_SIZE.powf((seed >> 32) as f64 / 2_f64.powi(32)) as usize
    };
    let mut entries = (0..ENTRY_COUNT).map(|index| {
        let ranks: Vec<_> = (0..WORDS_PER_ENTRY).map(|_| rank()).collect();
        let words: Vec<_> = ranks.iter().copied().map(format_word).collect();
        let entry = |value: String| Memory::new(format!("note-{index}"), value);
        (
            entry(format!("{} {}", words.join(" "), ["even", "odd"][index % 2])),
            entry(ranks.into_iter().map(get_kanji).collect()),
        )
    });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let supervisor = Supervisor::open(Helper::at(BINARY), &options)?;
        for _ in 0..ENTRY_COUNT / 1000 {
            let (word_entries, kanji_entries) = entries.by_ref().take(1000).unzip();
            supervisor.revise_memory(NAMESPACE, Vec::new(), word_entries).await?;
            supervisor.revise_memory(JAPANESE_NAMESPACE, Vec::new(), kanji_entries).await?;
        }
        supervisor.shut_down().await;
        Ok(())
    })
}

fn format_word(rank: usize) -> String {
    format!("word{rank}")
}

fn get_kanji(rank: usize) -> char {
    ('一'..).nth(rank % KANJI_COUNT).expect("Unicode has that many kanji")
}
