//! Mistakes of typing and pasting, which a YAML parser names only by their effect.

/// What web pages and word processors put where a space was, or between letters. To YAML these are letters.
pub(crate) fn is_false_blank(c: char) -> bool {
    matches!(c, '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{2060}' | '\u{3000}')
}

pub(crate) fn false_blank(c: char) -> String {
    format!("U+{:04X}, which only looks like a space or like nothing", u32::from(c))
}

/// The likely cause of a syntax error on a line, counted from 1. A parser often notices it a line late.
pub(super) fn near(text: &str, line: usize) -> Option<String> {
    let lines = text.lines().zip(1..).take(line).skip(line.saturating_sub(2));
    let found = lines.filter_map(|(text, number)| Some((number, in_line(text)?))).last();
    found.map(|(number, typo)| format!("{} {typo}", if number == line { "this line" } else { "the line before" }))
}

fn in_line(line: &str) -> Option<String> {
    let content = line.trim();
    if content.starts_with('#') {
        return None;
    }
    if let Some(c) = line.chars().find(|c| is_false_blank(*c)) {
        return Some(format!("has {}", false_blank(c)));
    }
    let starts = |marks: &[&str]| marks.iter().any(|mark| content.starts_with(mark));
    let item = content.trim_start_matches("- ");
    let value = item.split_once(": ").map_or(item, |(_, value)| value.trim_start());
    let is_word = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphabetic());
    let is_joined = |(key, rest): (&str, &str)| is_word(key) && rest.starts_with(|c| !" \t/".contains(c));
    let typo = match content {
        _ if line.contains('\0') => "has a zero byte; if the file is UTF-16 or UTF-32, save it as UTF-8",
        _ if line.contains('\u{1b}') => "has a terminal's colour codes",
        _ if starts(&["```"]) => "is a Markdown fence; remove it",
        _ if starts(&["<<<<<<<", "=======", ">>>>>>>"]) => "marks a merge conflict",
        _ if starts(&["cat <<", "cat >", "$ "]) || content == "EOF" => "is for a shell; remove it",
        _ if starts(&["–", "—"]) => "has a typographic dash in place of - or ---",
        _ if starts(&["---"]) && (!line.starts_with("---") || starts(&["----"])) => {
            "does not separate documents; that takes three dashes with no indentation"
        }
        _ if starts(&["{{"]) || value.starts_with("{{") => "has an unfilled {{ template }}",
        _ if value == "*" || value.starts_with("*.") => "has a value that starts with *; put it in quotes",
        _ if value.starts_with('"') && value.get(2..4) == Some(":\\") => "has a path with \\; put it in single quotes",
        _ if item.split_once(':').is_some_and(is_joined) => "needs a space after its colon",
        _ if content.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c| !" \t-".contains(c))) => {
            "needs a space after its dash"
        }
        _ if starts(&["<!DOCTYPE", "<html", "<head", "<meta", "<body"]) => {
            "is HTML; was a web page saved in place of the file?"
        }
        _ => return None,
    };
    Some(typo.to_owned())
}
