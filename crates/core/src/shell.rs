//! Text in a shell's command line.

/// One word, whatever it holds. The digests of AWS instances depend on this spelling.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_reaches_the_program_as_it_is() {
        let words = ["it's", "$(id) `id` \"a\"", "two\nlines", "", "*", "\\"];
        let line = format!("printf '%s|' {}", words.map(quoted).join(" "));
        let printed = std::process::Command::new("sh").args(["-c", &line]).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), words.map(|word| format!("{word}|")).concat());
    }
}
