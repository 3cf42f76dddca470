//! Which lines of two texts differ, and in those which words.

use std::time::{Duration, Instant};

use similar::{
    ChangeTag, DiffOp, DiffTag,
    algorithms::{Capture, Compact, Replace, myers},
};

use crate::{base::text, rules::protocol::Mask};

const MAX_LINES_COMPARED: usize = 20_000;
const MAX_LINES_SHOWN: usize = 400;
/// For each side of one change, so that a long page leaves room for the block page that took its place.
const MAX_CHANGED_LINES: usize = 150;
const MAX_LINE_CHARS: usize = 1200;
const DIFF_TIME: Duration = Duration::from_millis(250);
const CONTEXT_LINES: usize = 2;
/// What is kept at each end of a stretch that has not changed.
const CONTEXT_CHARS: usize = 100;
/// Text without spaces is compared in pieces of this size.
const MAX_WORD_CHARS: usize = 40;

/// The changes between two texts, with a little context.
pub struct Diff {
    /// None if the texts are the same.
    pub lines: Vec<Line>,
    /// Whether some were left out.
    pub cut_short: bool,
}

/// A line of a diff.
pub enum Line {
    /// In both texts.
    Both(String),
    /// Only in the first.
    First(Vec<Piece>),
    /// Only in the second.
    Second(Vec<Piece>),
    /// Stands for lines that are the same.
    Gap,
}

/// Some words of a line.
#[derive(Debug, PartialEq)]
pub struct Piece {
    /// With `…` where some are left out.
    pub text: String,
    /// Whether they stand out as the change. In a line that is mostly new, none do.
    pub is_changed: bool,
}

impl Diff {
    /// Addresses are masked first.
    pub(super) fn of(first: &[String], second: &[String]) -> Self {
        let mut is_too_long = first.len().max(second.len()) > MAX_LINES_COMPARED;
        let [first, second] = [first, second].map(|lines| {
            lines.iter().take(MAX_LINES_COMPARED).map(|line| Mask::default().text(line)).collect::<Vec<_>>()
        });
        let deadline = Some(Instant::now() + DIFF_TIME);
        let [old, new] = [&first, &second].map(|lines| lines.iter().map(String::as_str).collect::<Vec<_>>());
        let steps = steps_between(&old, &new, deadline);
        let mut lines = Vec::new();
        for group in similar::group_diff_ops(steps, CONTEXT_LINES) {
            lines.extend((!lines.is_empty()).then_some(Line::Gap));
            for (tag, old, new) in group.iter().map(DiffOp::as_tag_tuple) {
                match tag {
                    _ if lines.len() > MAX_LINES_SHOWN => break,
                    DiffTag::Equal => {
                        lines.extend(first[old].iter().map(|line| Line::Both(with_middle_left_out(line))))
                    }
                    _ => {
                        is_too_long |= old.len().max(new.len()) > MAX_CHANGED_LINES;
                        lines.extend(changed_lines(&first[old], &second[new], deadline));
                    }
                }
            }
        }
        let cut_short = is_too_long || lines.len() > MAX_LINES_SHOWN;
        lines.truncate(MAX_LINES_SHOWN);
        Self { lines, cut_short }
    }
}

/// `similar`'s own shortcut for this would have all of its algorithms compiled.
fn steps_between(old: &[&str], new: &[&str], deadline: Option<Instant>) -> Vec<DiffOp> {
    let mut steps = Compact::new(Replace::new(Capture::new()), old, new);
    let Ok(()) = myers::diff_deadline(&mut steps, old, 0..old.len(), new, 0..new.len(), deadline);
    steps.into_inner().into_inner().into_ops()
}

/// Compares whole blocks word by word, since their lines need not pair up.
fn changed_lines(old: &[String], new: &[String], deadline: Option<Instant>) -> Vec<Line> {
    let [old, new] = [old, new].map(|lines| {
        let lines = lines.iter().take(MAX_CHANGED_LINES);
        lines.flat_map(|line| words(line).chain(["\n"])).collect::<Vec<&str>>()
    });
    let steps = steps_between(&old, &new, deadline);
    let side = |other: ChangeTag| {
        let changes =
            steps.iter().flat_map(|step| step.iter_changes(&old, &new)).filter(|change| change.tag() != other);
        let words: Vec<(&str, bool)> =
            changes.map(|change| (change.value(), change.tag() != ChangeTag::Equal)).collect();
        words.split(|&(word, _)| word == "\n").filter(|line| !line.is_empty()).map(pieces).collect::<Vec<_>>()
    };
    let first = side(ChangeTag::Insert).into_iter().map(Line::First);
    first.chain(side(ChangeTag::Delete).into_iter().map(Line::Second)).collect()
}

/// Each space is a word of its own, and so is each character of Chinese or Japanese.
fn words(mut line: &str) -> impl Iterator<Item = &str> {
    let stands_alone = |c: char| c.is_whitespace() || c >= '\u{2e80}';
    std::iter::from_fn(move || {
        let first = line.chars().next()?;
        let longest = text::cut(line, MAX_WORD_CHARS);
        let end =
            if stands_alone(first) { first.len_utf8() } else { longest.find(stands_alone).unwrap_or(longest.len()) };
        let (word, rest) = line.split_at(end);
        line = rest;
        Some(word)
    })
}

/// Takes a line's words, each with whether it has changed.
fn pieces(words: &[(&str, bool)]) -> Vec<Piece> {
    let length = |words: &[(&str, bool)]| words.iter().map(|(word, _)| word.len()).sum::<usize>();
    let runs = || words.chunk_by(|a, b| a.1 == b.1);
    let is_mostly_new = 2 * runs().filter(|run| run[0].1).map(length).sum::<usize>() > length(words);
    let mut room = MAX_LINE_CHARS;
    let mut pieces = Vec::<Piece>::new();
    for run in runs() {
        let whole: String = run.iter().map(|&(word, _)| word).collect();
        let whole = if run[0].1 { whole } else { with_middle_left_out(&whole) };
        let text = text::shortened(&whole, room);
        room = room.saturating_sub(text.chars().count());
        let is_changed = run[0].1 && !is_mostly_new;
        match pieces.last_mut().filter(|last| last.is_changed == is_changed) {
            Some(last) => last.text.push_str(&text),
            None => pieces.push(Piece { text: text.to_string(), is_changed }),
        }
        if text != whole {
            break;
        }
    }
    pieces
}

fn with_middle_left_out(text: &str) -> String {
    let length = text.chars().count();
    if length <= 3 * CONTEXT_CHARS {
        return text.into();
    }
    format!("{} … {}", text::cut(text, CONTEXT_CHARS), &text[text::cut(text, length - CONTEXT_CHARS).len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_page_leaves_room_for_the_block_page() {
        let Diff { lines, cut_short } = Diff::of(&vec!["A paragraph".into(); 450], &["Access denied".into()]);
        assert!(cut_short && matches!(lines.last(), Some(Line::Second(_))));
    }

    #[test]
    fn a_change_at_the_end_of_a_long_paragraph_is_shown() {
        for start in ["Lorem ipsum dolor. ".repeat(200), "価格について".repeat(500), "x".repeat(4000) + " "] {
            let diff = Diff::of(&[format!("{start}10 euro")], &["A new line".into(), format!("{start}99 euro")]);
            let changed = |line: &Line| match line {
                Line::First(pieces) | Line::Second(pieces) => {
                    pieces.iter().filter(|piece| piece.is_changed).map(|piece| piece.text.clone()).collect::<String>()
                }
                _ => panic!("no line is the same"),
            };
            assert_eq!(diff.lines.iter().map(changed).collect::<Vec<_>>(), ["10", "", "99"]);
        }
    }
}
