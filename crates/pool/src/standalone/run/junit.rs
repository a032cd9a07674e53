//! A run as a JUnit report. A broken cluster is an `error`, and a failed command is a `failure`.

use std::time::Duration;

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) took: Duration,
    pub(super) verdict: Verdict,
}

pub(super) enum Verdict {
    Passed,
    Failed(String),
    ClusterBroken(String),
    Skipped(String),
}

impl Verdict {
    fn element(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::Passed => None,
            Self::Failed(why) => Some(("failure", why)),
            Self::ClusterBroken(why) => Some(("error", why)),
            Self::Skipped(why) => Some(("skipped", why)),
        }
    }
}

pub(super) fn report(cluster: &str, command: &str, cases: &[Case]) -> String {
    let count = |tag| cases.iter().filter(|case| case.verdict.element().is_some_and(|(own, _)| own == tag)).count();
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
    let (tests, time) = (cases.len(), cases.iter().map(|case| case.took).sum::<Duration>().as_secs_f64());
    let totals =
        format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#);
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        "<testsuites>".into(),
        format!(r#"  <testsuite name="careen run" {totals}>"#),
        "    <properties>".into(),
        format!(r#"      <property name="cluster" value="{}"/>"#, escaped(cluster)),
        format!(r#"      <property name="command" value="{}"/>"#, escaped(command)),
        "    </properties>".into(),
    ];
    for Case { name, took, verdict } in cases {
        let head = format!(r#"    <testcase classname="careen" name="{name}" time="{:.3}""#, took.as_secs_f64());
        lines.push(match verdict.element() {
            None => format!("{head}/>"),
            Some((tag, why)) => {
                let summary = escaped(why.lines().next().unwrap_or_default());
                format!("{head}>\n      <{tag} message=\"{summary}\">{}</{tag}>\n    </testcase>", escaped(why))
            }
        });
    }
    lines.join("\n") + "\n  </testsuite>\n</testsuites>\n"
}

fn escaped(text: &str) -> String {
    // XML 1.0 cannot hold these at all, and a component's log may have colours.
    let is_illegal = |c: char| (c < ' ' && !matches!(c, '\t' | '\n' | '\r')) || matches!(c, '\u{fffe}' | '\u{ffff}');
    let text = text.replace(is_illegal, "\u{fffd}").replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_cluster_is_an_error_and_any_text_stays_text() {
        let case = |name, verdict| Case { name, took: Duration::from_millis(1500), verdict };
        let broken = Verdict::ClusterBroken("no \"<flag>\"\n\x1b[31m]]> &".into());
        let cases =
            [case("up", broken), case("command", Verdict::Skipped("no cluster".into())), case("down", Verdict::Passed)];
        insta::assert_snapshot!(report("run-1", "a && b", &cases));
    }
}
