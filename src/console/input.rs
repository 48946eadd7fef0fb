//! Distinguishes typed keys from pasted text.

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};

use super::state::ConsoleEvent;

/// Scroll keys, which key repeat can deliver in batches.
const REPEATABLE_KEYS: &str = "jk ";

/// Translates one batch of terminal events. Not every terminal supports bracketed paste, so several characters
/// in one batch are also treated as a paste.
pub(super) fn translate_input(batch: Vec<Input>) -> Vec<ConsoleEvent> {
    let text: String = batch.iter().filter_map(Input::as_key_press_event).filter_map(get_character).collect();
    let is_paste =
        text.chars().nth(1).is_some() && !text.chars().all(|character| REPEATABLE_KEYS.contains(character));
    let translate = |input| match input {
        Input::Paste(text) => Some(ConsoleEvent::Paste(text)),
        Input::Key(key) if key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL => {
            Some(ConsoleEvent::Interrupt)
        }
        Input::Key(key) if !is_paste && is_unmodified_press(key) => Some(ConsoleEvent::Key(key.code)),
        _ => None,
    };
    let mut events: Vec<_> = batch.into_iter().filter_map(translate).collect();
    if is_paste {
        events.push(ConsoleEvent::Paste(text));
    }
    events
}

fn is_unmodified_press(key: KeyEvent) -> bool {
    key.is_press() && (key.modifiers - KeyModifiers::SHIFT).is_empty()
}

fn get_character(key: KeyEvent) -> Option<char> {
    match key.code {
        KeyCode::Char(character) if is_unmodified_press(key) => Some(character),
        // In raw mode a line feed arrives as Ctrl-J.
        KeyCode::Enter | KeyCode::Char('j') => Some('\n'),
        KeyCode::Tab => Some('\t'),
        _ => None,
    }
}
