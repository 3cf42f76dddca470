//! The text of an HTML page that a client without script or CSS would show, found without building a tree.

use html5gum::{Emitter, Error, State, Tokenizer};

/// Stands where a tag breaks the text. It is white space, and pages themselves hardly ever hold it.
pub(super) const BREAK: char = '\u{b}';

pub(super) struct Visible {
    pub text: String,
    /// The HTML ends with a tag that breaks the text, outside any script, template or SVG. What follows can then be
    /// parsed separately.
    pub ends_at_rest: bool,
}

/// A tag of the page itself, as opposed to one in a template or an SVG.
pub(super) struct Tag<'a> {
    /// In lower case.
    pub name: &'a [u8],
    pub is_end: bool,
    /// Whether it ends a block of text.
    pub breaks: bool,
    attributes: &'a [(Vec<u8>, Vec<u8>)],
}

impl Tag<'_> {
    /// Empty if the tag has no such attribute.
    pub fn attribute(&self, name: &str) -> &str {
        let found = self.attributes.iter().find(|(found, _)| found == name.as_bytes());
        found.and_then(|(_, value)| str::from_utf8(value).ok()).unwrap_or_default()
    }
}

/// Learns something more from a page's tags while its text is collected.
pub(super) trait Watcher {
    /// Whether [`Self::see`] needs the attributes of this tag. Collecting them for every tag would be slow.
    fn wants_attributes(&self, name: &[u8]) -> bool;
    /// Called for each tag, with the visible text before it.
    fn see(&mut self, tag: &Tag, text: &[u8]);
}

pub(super) fn visible(html: &str, watcher: &mut dyn Watcher) -> Visible {
    let mut text = Vec::with_capacity(html.len() / 8);
    let mut at_rest = false;
    let collector = Collector {
        text: &mut text,
        at_rest: &mut at_rest,
        watcher,
        attributes: Vec::new(),
        name: Vec::new(),
        last_start_tag: Vec::new(),
        is_end_tag: false,
        self_closing: false,
        in_hidden_raw_text: false,
        templates: 0,
        svgs: 0,
        html_islands: 0,
    };
    let Ok(()) = Tokenizer::new_with_emitter(html, collector).finish();
    let text = String::from_utf8_lossy_owned(text);
    Visible { text, ends_at_rest: at_rest }
}

#[rustfmt::skip]
fn is_inline(name: &[u8]) -> bool {
    matches!(name,
        b"a" | b"abbr" | b"b" | b"bdi" | b"bdo" | b"big" | b"cite" | b"code" | b"data" | b"del" | b"dfn" | b"em"
        | b"font" | b"i" | b"ins" | b"kbd" | b"mark" | b"q" | b"s" | b"samp" | b"small" | b"span" | b"strike"
        | b"strong" | b"sub" | b"sup" | b"time" | b"tt" | b"u" | b"var" | b"wbr")
}

/// The tags at which an HTML parser gives up on an `<svg>` that was never closed.
#[rustfmt::skip]
fn ends_svg(name: &[u8]) -> bool {
    matches!(name,
        b"b" | b"big" | b"blockquote" | b"body" | b"br" | b"center" | b"code" | b"dd" | b"div" | b"dl" | b"dt" | b"em"
        | b"embed" | b"h1" | b"h2" | b"h3" | b"h4" | b"h5" | b"h6" | b"head" | b"hr" | b"i" | b"img" | b"li"
        | b"listing" | b"menu" | b"meta" | b"nobr" | b"ol" | b"p" | b"pre" | b"ruby" | b"s" | b"small" | b"span"
        | b"strong" | b"strike" | b"sub" | b"sup" | b"table" | b"tt" | b"u" | b"ul" | b"var")
}

struct Collector<'a> {
    watcher: &'a mut dyn Watcher,
    attributes: Vec<(Vec<u8>, Vec<u8>)>,
    text: &'a mut Vec<u8>,
    at_rest: &'a mut bool,
    name: Vec<u8>,
    last_start_tag: Vec<u8>,
    is_end_tag: bool,
    self_closing: bool,
    in_hidden_raw_text: bool,
    templates: u32,
    svgs: u32,
    /// Open elements inside SVG that may hold HTML.
    html_islands: u32,
}

impl Collector<'_> {
    fn begin_tag(&mut self, is_end_tag: bool) {
        self.name.clear();
        self.attributes.clear();
        self.is_end_tag = is_end_tag;
        self.self_closing = false;
        *self.at_rest = false;
    }

    /// How many elements are open once this tag has opened or closed one.
    fn nested(&self, open: u32) -> u32 {
        if self.is_end_tag { open.saturating_sub(1) } else { open + u32::from(!self.self_closing) }
    }

    fn svg_tag(&mut self) {
        match &self.name[..] {
            b"svg" => self.svgs = self.nested(self.svgs),
            b"foreignobject" | b"desc" | b"title" => self.html_islands = self.nested(self.html_islands),
            name if self.html_islands == 0 && (ends_svg(name) || name == b"button") => self.svgs = 0,
            _ => {}
        }
    }

    fn html_tag(&mut self) -> Option<State> {
        self.in_hidden_raw_text = false;
        self.html_islands = 0;
        let (state, hidden) = match (&self.name[..], self.is_end_tag) {
            (b"template", _) => {
                // HTML ignores the slash in `<template/>`.
                self.self_closing = false;
                self.templates = self.nested(self.templates);
                return None;
            }
            (b"svg", false) => {
                self.svgs = self.nested(0);
                return None;
            }
            (b"script", false) => (State::ScriptData, true),
            (b"style" | b"noscript" | b"iframe" | b"noembed" | b"noframes", false) => (State::RawText, true),
            (b"title", false) => (State::RcData, true),
            (b"textarea", false) => (State::RcData, false),
            (b"xmp", false) => (State::RawText, false),
            (b"plaintext", false) => (State::PlainText, false),
            _ => return None,
        };
        self.in_hidden_raw_text = hidden;
        self.last_start_tag.clone_from(&self.name);
        Some(state)
    }
}

impl Emitter for Collector<'_> {
    type Token = std::convert::Infallible;

    fn emit_string(&mut self, text: &[u8]) {
        *self.at_rest = false;
        if !self.in_hidden_raw_text && self.templates == 0 && self.svgs == 0 {
            self.text.extend_from_slice(text);
        }
    }

    fn emit_current_tag(&mut self) -> Option<State> {
        let breaks = !is_inline(&self.name);
        if self.templates == 0 && self.svgs == 0 {
            self.watcher.see(
                &Tag { name: &self.name, is_end: self.is_end_tag, breaks, attributes: &self.attributes },
                self.text,
            );
        }
        if breaks && self.text.last() != Some(&(BREAK as u8)) {
            self.text.push(BREAK as u8);
        }
        if self.svgs > 0 {
            self.svg_tag();
            return None;
        }
        let state = self.html_tag();
        *self.at_rest = breaks && state.is_none() && self.templates == 0 && self.svgs == 0;
        state
    }

    fn init_comment(&mut self) {
        *self.at_rest = false;
    }

    fn init_doctype(&mut self) {
        *self.at_rest = false;
    }

    fn init_processing_instruction(&mut self) {
        *self.at_rest = false;
    }

    fn init_start_tag(&mut self) {
        self.begin_tag(false);
    }

    fn init_end_tag(&mut self) {
        self.begin_tag(true);
    }

    fn push_tag_name(&mut self, name: &[u8]) {
        self.name.extend_from_slice(name);
    }

    fn init_attribute(&mut self) {
        if self.watcher.wants_attributes(&self.name) {
            self.attributes.push(Default::default());
        }
    }

    fn push_attribute_name(&mut self, part: &[u8]) {
        if let Some((name, _)) = self.attributes.last_mut() {
            name.extend_from_slice(part);
        }
    }

    fn push_attribute_value(&mut self, part: &[u8]) {
        if let Some((_, value)) = self.attributes.last_mut() {
            value.extend_from_slice(part);
        }
    }

    fn set_self_closing(&mut self) {
        self.self_closing = true;
    }

    fn current_is_appropriate_end_tag_token(&mut self) -> bool {
        self.is_end_tag && self.name == self.last_start_tag
    }

    fn adjusted_current_node_present_but_not_in_html_namespace(&mut self) -> bool {
        self.svgs > 0
    }

    fn should_emit_errors(&mut self) -> bool {
        false
    }

    fn pop_token(&mut self) -> Option<Self::Token> {
        None
    }

    fn set_last_start_tag(&mut self, _: Option<&[u8]>) {}
    fn emit_eof(&mut self) {}
    fn emit_error(&mut self, _: Error) {}
    fn push_comment(&mut self, _: &[u8]) {}
    fn emit_current_comment(&mut self) {}

    fn push_doctype_name(&mut self, _: &[u8]) {}
    fn set_force_quirks(&mut self) {}
    fn set_doctype_public_identifier(&mut self, _: &[u8]) {}
    fn set_doctype_system_identifier(&mut self, _: &[u8]) {}
    fn push_doctype_public_identifier(&mut self, _: &[u8]) {}
    fn push_doctype_system_identifier(&mut self, _: &[u8]) {}
    fn emit_current_doctype(&mut self) {}
    fn push_processing_instruction_target(&mut self, _: &[u8]) {}
    fn push_processing_instruction_data(&mut self, _: &[u8]) {}
    fn emit_current_processing_instruction(&mut self) {}
}
