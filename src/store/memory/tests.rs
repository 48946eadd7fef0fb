use super::*;

const TEXTS: [&str; 7] = [
    "認証はトークンを使う",
    "トーク、そしてクン",
    "新APIの鍵",
    "旧SDKの鍵はAPI",
    "ภาษาไทยไม่มีช่องว่าง",
    "a <=> b -> \"c\" * 🔑",
    "plain words",
];

fn search_keys(database: &Database, query: &str) -> Vec<String> {
    let mut keys: Vec<_> =
        database.search_memory("n", query, 100, false).unwrap().into_iter().map(|entry| entry.key).collect();
    keys.sort();
    keys
}

#[test]
fn search_finds_every_substring_of_unspaced_text() {
    let directory = tempfile::tempdir().unwrap();
    let mut database = Database::open_directory(directory.path()).unwrap();
    let entries: Vec<_> = (0..).zip(TEXTS).map(|(key, text)| Memory::new(format!("{key}"), text)).collect();
    database.update_memory("n", &[], &entries).unwrap();
    database.update_memory("other", &[], &[Memory::new("elsewhere", TEXTS.concat())]).unwrap();
    let substrings = TEXTS[..4].iter().flat_map(|text| {
        let boundaries: Vec<_> = text.char_indices().map(|(offset, _)| offset).chain([text.len()]).collect();
        let list_substrings_from =
            |start: &usize| boundaries.iter().filter_map(|end| text.get(*start..*end)).collect::<Vec<_>>();
        boundaries.iter().flat_map(list_substrings_from).collect::<Vec<_>>()
    });
    let other_queries = ["ไทย", "ช่อง", "<=>", ">", "-> \"", "*", "🔑", "鍵を"];
    for query in substrings.filter(|substring| !substring.is_ascii()).chain(other_queries) {
        let expected_entries = entries.iter().filter(|entry| entry.value.contains(query));
        assert_eq!(
            search_keys(&database, query),
            expected_entries.map(|entry| entry.key.clone()).collect::<Vec<_>>(),
            "{query}"
        );
    }
}

#[test]
fn ngram_index_tracks_replaced_and_deleted_entries() {
    let directory = tempfile::tempdir().unwrap();
    let mut database = Database::open_directory(directory.path()).unwrap();
    // Each replacement reuses the row ID of the entry that it replaces.
    for (value, expected_counts) in
        [("古い値", [1, 0]), ("新しい値", [0, 1]), ("plain", [0, 0]), ("古い値", [1, 0])]
    {
        database.update_memory("n", &[], &[Memory::new("設定キー", value)]).unwrap();
        assert_eq!(
            ["古", "新し"].map(|query| search_keys(&database, query).len()),
            expected_counts,
            "{value}"
        );
        assert_eq!(search_keys(&database, "キー"), ["設定キー"]);
    }
    database.update_memory("n", &["設定キー".into()], &[]).unwrap();
    let count_query = "SELECT count(*) FROM memory_letters";
    assert_eq!(database.connection.query_row(count_query, [], |row| row.get(0)), Ok(0));
}
