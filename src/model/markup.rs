//! Tool calls that a server's parser missed, and so passed on as text.

/// How chat templates open a call.
const OPENERS: [&str; 5] =
    ["<tool_call>", "<function=", "[TOOL_CALLS]", "<|tool_calls_section_begin|>", "<｜tool▁call"];
const DSML: &str = "｜DSML｜";

/// Whether an answer's `text`, or its `reasoning`, makes a call. It may also just speak of one.
pub(super) fn holds_call<'a>(text: &str, mut reasoning: impl Iterator<Item = &'a str>) -> bool {
    // Four spaces make a block of code.
    let opens = |line: &str| {
        !line.starts_with("    ")
            && OPENERS.iter().any(|tag| line.trim_start_matches(' ').starts_with(tag))
    };
    let has_dsml = |line: &str| line.split('`').step_by(2).any(|prose| prose.contains(DSML));
    let opens_dsml = |line: &str| line.starts_with('<') && has_dsml(line);
    let closes = |line: &str| {
        let call = line.strip_suffix("</tool_call>").map(str::trim_end);
        !line.starts_with([' ', '>'])
            && call.is_some_and(|it| it.is_empty() || it.ends_with(['}', '>']))
    };
    unfenced(text).any(|line| opens(line) || has_dsml(line))
        || unfenced(text).last().is_some_and(|last| closes(last) && text.trim_end().ends_with(last))
        || reasoning.any(|reasoning| unfenced(reasoning).any(opens_dsml))
}

/// The lines of `text` outside its code fences.
fn unfenced(text: &str) -> impl Iterator<Item = &str> {
    let mut fence = None;
    text.trim_end().lines().filter(move |line| {
        // A fence may open a list item or stand in a quotation.
        let line =
            line.trim_start_matches(|it: char| it.is_ascii_digit() || " \t-*.>".contains(it));
        let (marks, rest) = line.split_at(line.len() - line.trim_start_matches(['`', '~']).len());
        match fence {
            Some(open) => fence = fence.filter(|_| !marks.starts_with(open)),
            None if marks.len() >= 3 && !rest.contains('`') => fence = Some(marks),
            None => return true,
        }
        false
    })
}
