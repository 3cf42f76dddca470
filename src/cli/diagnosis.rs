//! A page's problems for a terminal, and as Markdown.

use std::collections::BTreeSet;

use anstyle::{AnsiColor, Style};

use super::output;
use crate::{
    app::reports::SiteReport,
    base::{idn, text, timestamp::Timestamp},
    rules::{
        problems::{Access, AccessState, Diagnosis, Problem, Standing, State},
        protocol::{BROWSER, Crawler, Purpose},
    },
};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const GREEN: Style = AnsiColor::Green.on_default().bold();
const MAX_WIDTH: usize = 100;
const INDENT: &str = "    ";

/// How much of a diagnosis to show.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The state, and any problems that need attention. For a list of many pages.
    Brief,
    /// Also what is intended, the notes, and who gets in.
    Full,
}

/// A sign goes with every colour, so that nothing depends on colour.
fn mark(state: State) -> (Style, &'static str) {
    match state {
        state if state.alarm().is_some() => (RED, "✕"),
        state if state.is_healthy() => (GREEN, "✓"),
        _ => (YELLOW, "!"),
    }
}

fn needs_attention(problem: &Problem) -> bool {
    problem.standing <= Standing::Unconfirmed
}

fn heading(problem: &Problem) -> String {
    match problem.standing {
        Standing::Alarm => problem.code.to_string(),
        standing => format!("{} ({standing})", problem.code),
    }
}

pub fn paragraph(text: &str, first_indent: &str, indent: &str) -> String {
    let columns = terminal_size::terminal_size_of(std::io::stdout()).map_or(MAX_WIDTH, |(width, _)| width.0.into());
    let options = textwrap::Options::new(columns.min(MAX_WIDTH)).initial_indent(first_indent).subsequent_indent(indent);
    textwrap::fill(
        &text::printable(text),
        options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}

/// With `now`, each problem says how long it has lasted.
pub fn print(url: &str, diagnosis: &Diagnosis, detail: Detail, now: Option<Timestamp>) -> std::io::Result<()> {
    let finding = &diagnosis.finding;
    let mut lines = vec![title(url, finding.state)];
    if !diagnosis.problems.iter().any(needs_attention) && (detail == Detail::Full || !finding.state.is_healthy()) {
        lines.push(paragraph(&finding.sentence, "  ", "  "));
    }
    for problem in diagnosis.problems.iter().filter(|problem| needs_attention(problem)) {
        lines.extend((detail == Detail::Full).then(String::new));
        lines.extend(problem_lines(problem, None, now));
    }
    if detail == Detail::Full {
        let asides: Vec<String> =
            diagnosis.problems.iter().filter(|problem| !needs_attention(problem)).map(aside).collect();
        // The table is left out when the problem hits every crawler.
        let is_for_all = finding.state.alarm().is_some()
            && diagnosis.problems.first().is_some_and(|worst| worst.identities.len() + 1 >= diagnosis.access.len());
        let table = if is_for_all { Vec::new() } else { by_purpose(diagnosis) };
        for section in [asides, table].into_iter().filter(|section| !section.is_empty()) {
            lines.push(String::new());
            lines.extend(section);
        }
    }
    output::styled(&lines)
}

/// A site's state and its problems, each once however many pages it is on.
pub fn print_site(report: &SiteReport) -> std::io::Result<()> {
    let mut lines = vec![title(&idn::display(&report.site), report.state)];
    if !report.problems.iter().any(|spread| needs_attention(&spread.problem)) {
        lines.push(paragraph(&report.sentence, "  ", "  "));
    }
    for spread in &report.problems {
        lines.push(String::new());
        let extent = spread.extent(report.page_count());
        match needs_attention(&spread.problem) {
            true => {
                lines.extend(problem_lines(&spread.problem, Some(&extent), Some(report.now)));
                let pages = spread.pages.iter().map(|url| text::short_url(url));
                let more = if spread.page_count > spread.pages.len() { ", …" } else { "" };
                lines.push(paragraph(
                    &format!("Pages: {}{more}", pages.collect::<Vec<_>>().join(", ")),
                    INDENT,
                    INDENT,
                ));
            }
            false => lines.extend([aside(&spread.problem), format!("{INDENT}{extent}.")]),
        }
    }
    for note in report.pace.behind.iter().chain(&report.notes) {
        lines.extend([String::new(), paragraph(&format!("Note: {note}"), "  ", INDENT)]);
    }
    output::styled(&lines)
}

fn title(name: &str, state: State) -> String {
    let (style, sign) = mark(state);
    format!("{style}{sign}{style:#} {BOLD}{}{BOLD:#}  {style}{}{style:#}", text::printable(name), state.label())
}

fn problem_lines(problem: &Problem, extent: Option<&str>, now: Option<Timestamp>) -> [String; 4] {
    let style = if problem.standing == Standing::Alarm { RED } else { YELLOW };
    let extent = extent.map_or(String::new(), |extent| format!(" {}", extent.to_lowercase()));
    let since =
        now.map_or(String::new(), |now| format!("{DIM}, first seen {}{DIM:#}", text::ago(now.since(problem.since))));
    [
        format!("  {style}{}{style:#}{extent}{since}", heading(problem)),
        paragraph(&problem.sentence, INDENT, INDENT),
        paragraph(&format!("Fix: {}", problem.fix), INDENT, INDENT),
        format!("{INDENT}{DIM}More: observer-hub explain {}{DIM:#}", problem.code),
    ]
}

fn aside(problem: &Problem) -> String {
    match problem.standing {
        Standing::Intended => paragraph(&format!("Intended: {}", problem.sentence), "  ", INDENT),
        _ => paragraph(
            &format!("Note: {} {} More: observer-hub explain {}", problem.sentence, problem.fix, problem.code),
            "  ",
            INDENT,
        ),
    }
}

/// Pages with the same problems are listed together above them, and the healthy ones are only counted.
/// What is taken as intended is said once, in case it is not.
pub fn print_many(mut pages: Vec<(&str, &Diagnosis)>) -> std::io::Result<()> {
    const URLS_SHOWN: usize = 5;
    const INTENTIONS_SHOWN: usize = 10;

    let story = |found: &Diagnosis| {
        let problems = found.problems.iter().filter(|problem| needs_attention(problem));
        (
            found.finding.state,
            found.finding.sentence.clone(),
            problems.map(|problem| problem.sentence.clone()).collect::<Vec<_>>(),
        )
    };
    let total = pages.len();
    let intended = pages.iter().flat_map(|(_, found)| &found.problems).filter(|p| p.standing == Standing::Intended);
    let intended: BTreeSet<String> = intended.map(aside).collect();

    pages.retain(|(_, found)| !found.finding.state.is_healthy());
    pages.sort_by_cached_key(|(_, found)| story(found));
    for alike in pages.chunk_by(|a, b| story(a.1) == story(b.1)) {
        print(alike[0].0, alike[0].1, Detail::Brief, None)?;
        let others: Vec<&str> = alike[1..].iter().map(|(url, _)| *url).take(URLS_SHOWN).collect();
        if !others.is_empty() {
            let more = alike.len() - 1 - others.len();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            output::styled(&[paragraph(&format!("The same on {}{more}", others.join(", ")), "  ", INDENT)])?;
        }
        output::line("")?;
    }
    if !intended.is_empty() {
        output::styled(&intended.into_iter().take(INTENTIONS_SHOWN).chain([String::new()]).collect::<Vec<_>>())?;
    }
    let alarms = pages.iter().filter(|(_, found)| found.finding.state.alarm().is_some()).count();
    let healthy = total - pages.len();
    output::line(format!(
        "{}: {healthy} healthy, {alarms} with an alarm, {} in doubt.",
        text::count(total, "page"),
        pages.len() - alarms
    ))
}

/// For each purpose, a line for each way in which its crawlers fare.
fn by_purpose(diagnosis: &Diagnosis) -> Vec<String> {
    let is_crawler = |access: &&Access| access.identity != BROWSER;
    let tokens = diagnosis.robots_tokens.iter().filter(|token| token.problem.is_some());
    let mut all: Vec<&Access> = diagnosis.access.iter().filter(is_crawler).chain(tokens).collect();
    all.sort_by_key(|access| {
        (
            access.purpose.is_none(),
            access.purpose,
            access.standing,
            access.label(),
            Crawler::position_of(&access.identity),
        )
    });
    let mut lines = Vec::new();
    for group in all
        .chunk_by(|a, b| a.purpose == b.purpose)
        .filter(|group| group.iter().any(|access| access.state != AccessState::Unread))
    {
        let mut title = group[0].purpose.map_or("Others", Purpose::label);
        for alike in group.chunk_by(|a, b| (a.standing, a.label()) == (b.standing, b.label())) {
            let label = alike[0].label();
            let (style, sign, fate) = match alike[0].standing {
                None if alike[0].state == AccessState::Open => (GREEN, "✓", String::new()),
                Some(Standing::Alarm) => (RED, "✕", format!("{label}: ")),
                Some(Standing::Intended) => (DIM, "–", format!("{label}, as intended: ")),
                _ => (YELLOW, "!", format!("{label}: ")),
            };
            let names = alike.iter().map(|access| &*access.name).collect::<Vec<_>>().join(", ");
            let indent = " ".repeat(24);
            let wrapped = paragraph(&format!("{fate}{names}"), &indent, &indent);
            lines.push(format!("  {:<20}{style}{sign}{style:#} {}", std::mem::take(&mut title), wrapped.trim_start()));
        }
    }
    lines
}

/// A section for a CI job's summary.
pub fn markdown(url: &str, diagnosis: &Diagnosis) -> Vec<String> {
    let finding = &diagnosis.finding;
    let mut lines =
        vec![format!("### {} {}: {}", mark(finding.state).1, escaped(url), finding.state.label()), String::new()];
    if !diagnosis.problems.iter().any(needs_attention) {
        lines.extend([escaped(&finding.sentence), String::new()]);
    }
    if !diagnosis.problems.is_empty() {
        lines.extend(["| Problem | What was seen | What to do |".into(), "|---|---|---|".into()]);
        let row = |problem: &Problem| {
            let advice = format!("{} More: `observer-hub explain {}`", escaped(&problem.fix), problem.code);
            format!("| `{}` | {} | {advice} |", heading(problem), escaped(&problem.sentence))
        };
        lines.extend(diagnosis.problems.iter().map(row));
        lines.push(String::new());
    }
    lines
}

/// A site's own text must not become a link, an image, a mention or the end of a cell.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text::printable(text).chars() {
        escaped.extend("\\`*_[]<>|&~#@$!".contains(c).then_some('\\'));
        escaped.push(c);
    }
    escaped
}
