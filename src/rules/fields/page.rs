//! From a body and its `Content-Type` to the facts that depend on it.

use std::{borrow::Cow, sync::Arc};

use encoding_rs::UTF_8;
use quick_cache::sync::Cache;

use super::{
    Blocker, Indexing, blockers, count_words,
    main_text::{MainText, block_hash, without_link_targets},
    markup::{charset_parameter, meta_charset},
    outline::Outline,
    pieces::{Digested, Pieces},
    visible::{BREAK, visible},
};
use crate::base::{body::Body, crypto::Digest};

/// A page with more words than this is never an empty app shell, so it is not parsed a second time to find out.
const MAX_WORDS_OF_A_SHELL: u32 = 600;

struct Page<'a> {
    source: Cow<'a, str>,
    is_html: bool,
}

impl<'a> Page<'a> {
    /// `None` for what is neither HTML nor text.
    fn decode(body: &'a [u8], content_type: &str) -> Option<Self> {
        let essence = content_type.split([';', ',']).next().unwrap_or_default().trim().to_ascii_lowercase();
        let is_html = matches!(&*essence, "" | "text/html" | "application/xhtml+xml");
        if !is_html && !essence.starts_with("text/") {
            return None;
        }
        let declared = charset_parameter(content_type.as_bytes()).or_else(|| is_html.then(|| meta_charset(body))?);
        Some(Self { source: declared.unwrap_or(UTF_8).decode(body).0, is_html })
    }

    fn visible(&self) -> Cow<'_, str> {
        if self.is_html {
            visible(&self.source, &mut Indexing::default()).text.into()
        } else {
            Cow::Borrowed(&self.source)
        }
    }
}

/// What the rules need to know about one body.
#[derive(Debug, Default, PartialEq)]
pub struct PageFacts {
    /// The number of visible words, or `None` if the body is neither HTML nor text.
    pub words: Option<u32>,
    /// The challenge or block page that the body shows, leaving headers and redirects aside.
    pub blocker: Option<Blocker>,
    /// What its tags tell crawlers.
    pub indexing: Indexing,
    /// It is HTML with next to no text, or empty text.
    pub no_text: bool,
    /// The same for two pages with the same visible text.
    pub text_hash: u64,
}

impl PageFacts {
    /// Parses the whole body, without the cache. [`PageCache::facts`] must give the same result.
    pub fn of(body: &[u8], content_type: &str, status: u16) -> Self {
        Self::digesting_by(Digested::of, body, content_type, status)
    }

    fn digesting_by(digest: impl Fn(&str) -> Digested, body: &[u8], content_type: &str, status: u16) -> Self {
        let Some(Page { source, is_html }) = Page::decode(body, content_type) else {
            return Self { blocker: blockers::from_data(status, body), ..Self::default() };
        };
        let blocker = |words| blockers::from_page(status, source.as_bytes(), words);
        if !is_html {
            let words = count_words(&source);
            return Self {
                words: Some(words),
                blocker: blocker(words),
                no_text: (200..300).contains(&status) && source.trim().is_empty(),
                text_hash: block_hash(&source),
                ..Self::default()
            };
        }
        let Digested { words, blocks, indexing, .. } = digest(&source);
        Self {
            words: Some(words),
            blocker: blocker(words),
            indexing,
            no_text: (200..300).contains(&status)
                && words <= MAX_WORDS_OF_A_SHELL
                && Outline::of(&source).has_no_text(&source),
            text_hash: blocks.into_iter().fold(0, u64::wrapping_add),
        }
    }
}

/// The visible text, a line for each block of it.
pub fn visible_lines(body: &[u8], content_type: &str) -> Option<Vec<String>> {
    let page = Page::decode(body, content_type)?;
    let visible = page.visible();
    let blocks = visible.split(if page.is_html { BREAK } else { '\n' });
    let lines = blocks.map(|block| block.split_whitespace().collect::<Vec<_>>().join(" "));
    Some(lines.filter(|line| !line.is_empty()).collect())
}

/// Caches the facts of bodies, since most arrive once for each identity and each observer.
pub struct PageCache {
    whole: Cache<Digest, Arc<PageFacts>>,
    pieces: Pieces,
}

impl Default for PageCache {
    fn default() -> Self {
        Self { whole: Cache::new(20_000), pieces: Pieces::default() }
    }
}

impl PageCache {
    /// A body is parsed only if it is not in the cache.
    pub fn facts(&self, body: &Body, content_type: &str, status: u16) -> Arc<PageFacts> {
        let key = Digest::of_parts(&[&body.sha256().0, &status.to_be_bytes(), content_type.as_bytes()]);
        self.whole.get(&key).unwrap_or_else(|| {
            let digest = |html: &str| self.pieces.digest(html);
            let facts = Arc::new(PageFacts::digesting_by(digest, &body.bytes(), content_type, status));
            self.whole.insert(key, facts.clone());
            facts
        })
    }

    /// The percentage of `main` that a body holds, if that is less than half.
    pub(super) fn shortfall(&self, main: &MainText, body: &[u8], content_type: &str) -> Option<u8> {
        let percent = match Page::decode(body, content_type) {
            Some(page) if page.is_html => {
                if main.is_mostly_among(&self.pieces.digest(&page.source).blocks.into_iter().collect()) {
                    return None;
                }
                main.percent_in(&page.visible())
            }
            // Markdown, and also JSON or XML, may hold the same text.
            Some(page) => main.percent_in(&without_link_targets(&page.source)),
            None => main.percent_in(&String::from_utf8_lossy(body)),
        };
        (percent < 50).then_some(percent)
    }
}

/// None for what is not HTML, or has too little text to compare.
pub(super) fn main_text(body: &[u8], content_type: &str) -> Option<MainText> {
    MainText::of_html(&Page::decode(body, content_type).filter(|page| page.is_html)?.source)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(body: impl AsRef<[u8]>, content_type: &str) -> Option<u32> {
        facts(body.as_ref(), content_type, &PageCache::default()).words
    }

    /// The facts from the cache, after checking that they equal the uncached ones.
    fn facts(body: &[u8], content_type: &str, pages: &PageCache) -> Arc<PageFacts> {
        let facts = pages.facts(&Body::new(body.to_vec()), content_type, 200);
        assert_eq!(*facts, PageFacts::of(body, content_type, 200));
        facts
    }

    #[test]
    fn only_what_a_reader_would_see_is_counted() {
        let cases = [
            ("<b>he</b>llo <td>a</td><td>b</td>", 3),
            ("a - &amp; b&nbsp;c &#x41;", 4),
            ("<head><style>a{}</style><title>no</title><p>yes", 1),
            ("<svg><title/><text>no</text></svg><svg/>yes", 1),
            ("<script>'</p>' + '<\\/script>'</script>yes<!-- no -->", 1),
            ("<template><template>no</template>no</template><noscript>no</noscript><iframe>no</iframe>yes", 1),
            ("你好，世界", 4),
            ("abc日本語def ひらがな 한국어 문장", 11),
        ];
        for (html, count) in cases {
            assert_eq!(words(html, ""), Some(count), "{html}");
        }
    }

    #[test]
    fn the_declared_charset_and_type_decide() {
        let gbk = b"\xd6\xd0\xce\xc4";
        let shift_jis =
            b"<meta http-equiv=Content-Type content='text/html; charset=Shift_JIS'>\x93\xfa\x96\x7b\x8c\xea";
        assert_eq!([words(gbk, "text/html; charset=\"GBK\""), words(shift_jis, "text/html")], [Some(2), Some(3)]);
        assert_eq!(words("<meta charset=gbk>中文字", "TEXT/HTML;charset=utf-8"), Some(3));
        assert_eq!([words("<b>one</b><p>two", "text/plain"), words("one", "image/png")], [Some(1), None]);
    }

    /// A piece of a page, with the text that it shows.
    fn piece() -> impl Strategy<Value = (String, String)> {
        let text = "[ab1 \n.é\u{a0}\u{3000}中あ，-]{0,12}";
        prop_oneof![
            4 => text.prop_map(|text| (text.clone(), text)),
            1 => "</?(b|SPAN|a)( title='x > y')?>".prop_map(|tag| (tag, String::new())),
            1 => "</?(p|DIV|td|br)( class=x)?>".prop_map(|tag| (tag, " ".into())),
            1 => text.prop_map(|text| (format!("<!--x{text}x-->"), String::new())),
            1 => ("script|style|noscript|template|title|iframe", text)
                .prop_map(|(name, text)| (format!("<{name}>{text}</{name}>"), " ".into())),
            1 => Just(("&eacute;&#32;".into(), "é ".into())),
        ]
    }

    /// Markup that opens and closes at random, with enough filler before some tags to have the page cut there.
    fn tag_soup() -> impl Strategy<Value = String> {
        let opening =
            "<!--|<!x |<!DOCTYPE |<\\?x |<\\?x|<\\?xml |<!\\[CDATA\\[|<a title=|<p title='|<|</|</>|&am|\r|\u{feff}";
        prop_oneof![
            4 => "w?</(div|p|li|tr)>w?",
            3 => ("</?(p|b|svg)>|w|", opening, any::<bool>()).prop_map(|(tag, opening, is_open)| {
                format!("{}{tag}{}</div>w", "w".repeat(4096), if is_open { &*opening } else { "" })
            }),
            2 => "</?(script|style|title|textarea|xmp|template|svg|desc|foreignObject|b|button)/?>",
            2 => "-->|\\]\\]>|'>|</script>|</svg>|</template>| w |中",
            1 => opening,
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_page_that_comes_again_with_changes_is_counted_as_if_it_were_new(
            mut parts in prop::collection::vec(tag_soup(), 1..14),
            changes in prop::collection::vec((any::<prop::sample::Index>(), tag_soup()), 3),
        ) {
            let pages = PageCache::default();
            for (place, part) in changes {
                parts.insert(place.index(parts.len()), part);
                let html = parts.concat();
                let found = pages.facts(&Body::new(html.clone()), "", 403);
                prop_assert_eq!(&*found, &PageFacts::of(html.as_bytes(), "", 403));
            }
        }

        #[test]
        fn the_count_is_what_the_plain_rule_gives(pieces in prop::collection::vec(piece(), 0..60)) {
            let (html, shown): (String, String) = pieces.into_iter().unzip();
            let spaced = shown.replace('中', " 中 ").replace('あ', " あ ");
            let expected = spaced.split_whitespace().filter(|run| run.chars().any(char::is_alphanumeric)).count();
            prop_assert_eq!(words(html, "text/html"), Some(expected as u32));
        }
    }
}
