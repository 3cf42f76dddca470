//! Counts words in text of any script.

use unicode_script::{Script, UnicodeScript};

/// A word is a run between white space that holds a letter or a digit, or one Han, Hiragana or Katakana character.
pub fn count_words(text: &str) -> u32 {
    let (mut words, mut run_counted) = (0, false);
    for c in text.chars() {
        let (separates, counts) = if c.is_ascii() {
            (matches!(c, ' ' | '\t'..='\r'), c.is_ascii_alphanumeric())
        } else if stands_alone(c) {
            words += 1;
            (true, false)
        } else {
            (c.is_whitespace(), !run_counted && c.is_alphanumeric())
        };
        words += u32::from(counts & !run_counted);
        run_counted = (run_counted | counts) & !separates;
    }
    words
}

fn stands_alone(c: char) -> bool {
    // None of the three scripts starts earlier, and the table is slow to search.
    c >= '\u{2e80}' && matches!(c.script(), Script::Han | Script::Hiragana | Script::Katakana)
}
