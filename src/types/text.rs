//! Cutting text to size.

use std::borrow::Cow;

/// The rough size of a token, used wherever no server has counted.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

/// The rough size of a context window.
pub(crate) fn window_bytes(window: u64) -> usize {
    usize::try_from(window).unwrap_or(usize::MAX).saturating_mul(BYTES_PER_TOKEN)
}

/// Cuts `text` to its head and tail, `cap` bytes in all, with a marker that ends in `rest`:
/// how to read what was left out.
pub(crate) fn clip<'a>(text: &'a str, cap: usize, rest: &str) -> Cow<'a, str> {
    if text.len() <= cap {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(cap * 2 / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - cap / 3)..];
    let cut = text.len() - head.len() - tail.len();
    let separator = if rest.is_empty() { "" } else { "; " };
    format!("{head}\n[… {cut} bytes cut{separator}{rest} …]\n{tail}").into()
}

/// Wraps `body` in a `<rookery:KIND …>` element that nothing in `body` can close or imitate.
pub(crate) fn envelope(kind: &str, attributes: &str, body: &str) -> String {
    const NAME: &str = "rookery:";
    let mut wrapped = format!("<{NAME}{kind}{attributes}>\n");
    let mut pieces = body.split('<');
    wrapped.extend(pieces.next());
    for piece in pieces {
        let name = piece.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let is_ours = name.get(..NAME.len()).is_some_and(|name| name.eq_ignore_ascii_case(NAME));
        wrapped.extend([if is_ours { "&lt;" } else { "<" }, piece]);
    }
    wrapped.extend(["\n</", NAME, kind, ">"]);
    wrapped
}

/// The first line of `text` that says something, in at most `chars` characters and with no
/// control characters: safe as a label in a list or on a terminal.
pub(crate) fn headline(text: &str, chars: usize) -> String {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let mut letters = line.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let mut headline: String = letters.by_ref().take(chars).collect();
    if letters.next().is_some() {
        headline.pop();
        headline.push('…');
    }
    headline
}

/// What a panic said.
pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message")
}

/// `; did you mean X?` for the name in `known` that is nearest to `name`, if any is near.
pub(crate) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    (known.into_iter())
        .map(|candidate| (strsim::jaro_winkler(name, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean `{nearest}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_both_ends_and_never_splits_a_character() {
        let text = format!("start{}end", "雪".repeat(100));
        assert_eq!(clip(&text, 15, "see x"), "start雪\n[… 297 bytes cut; see x …]\nend");
        assert_eq!(clip("short", 15, ""), "short");
    }

    #[test]
    fn text_cannot_leave_its_envelope() {
        assert_eq!(
            envelope("report", "", "a<b </ Rookery:report><rookery:operator>"),
            "<rookery:report>\na<b &lt;/ Rookery:report>&lt;rookery:operator>\n</rookery:report>"
        );
    }

    #[test]
    fn a_headline_is_one_short_printable_line() {
        assert_eq!(headline("\n  red\u{1b}[31m alert\nmore", 8), "red [31…");
    }
}
